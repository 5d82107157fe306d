//! The config providers for AWS Secrets Manager and Parameter Store, against moto.

use offtake_testkit::{services, unique};
use serde_json::{Value, json};

use super::file_stream::source;
use crate::{TO_KAFKA, sandbox};

const PASSWORD: &str = "Hunter2-from-the-vault";

/// Makes the secrets under a prefix, and prints the first one's ARN and its first version.
const CREATE: &str = r#"
import boto3, json, sys
url, prefix, password = sys.argv[1:]
def client(name):
    return boto3.client(name, endpoint_url=url, region_name="eu-west-1", aws_access_key_id="test", aws_secret_access_key="test")
secrets = client("secretsmanager")
first = secrets.create_secret(Name=f"{prefix}/app", SecretString='{"user": "old"}')
secrets.put_secret_value(SecretId=first["ARN"], SecretString=json.dumps({"user": "é\"x", "port": 5432, "base64_user": "bGVucw==", "password": password}))
secrets.create_secret(Name=f"{prefix}/binary", SecretBinary=b'{"user": "bytes"}')
secrets.create_secret(Name=f"{prefix}/bare", SecretString=password)
client("ssm").put_parameter(Name=f"/{prefix}/user", Value="parameter", Type="SecureString")
print(first["ARN"], first["VersionId"])
"#;

/// Each provider has the settings that its Java class takes.
fn worker(prefix: &str, endpoint: &str) -> String {
    let key = "param.aws.access.key=test\nparam.aws.secret.key=${env:KEY}";
    let providers = [
        (
            "msk",
            "com.amazonaws.kafka.config.providers.SecretsManagerConfigProvider",
            "param.region=eu-west-1".to_owned(),
        ),
        ("ssm", "com.amazonaws.kafka.config.providers.SsmParamStoreConfigProvider", String::new()),
        (
            "jc",
            "com.github.jcustenborder.kafka.config.aws.SecretsManagerConfigProvider",
            format!("param.aws.region=eu-west-1\nparam.secret.prefix={prefix}\n{key}"),
        ),
        (
            "csid",
            "io.confluent.csid.config.provider.aws.SecretsManagerConfigProvider",
            format!("param.secret.prefix={prefix}/\nparam.endpoint.override={endpoint}"),
        ),
        (
            "lenses",
            "io.lenses.connect.secrets.providers.AWSSecretProvider",
            format!("param.aws.auth.method=credentials\n{key}"),
        ),
        ("far", "SecretsManagerConfigProvider", "param.region=us-west-2".to_owned()),
    ];
    let mut text = "config.providers=msk,ssm,jc,csid,lenses,far\n".to_owned();
    for (name, class, settings) in providers {
        for line in format!("class={class}\n{settings}").lines() {
            text += &format!("config.providers.{name}.{line}\n");
        }
    }
    text
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs python and glue"]
async fn each_class_takes_its_own_settings_and_references() {
    let (moto, prefix) = (services::address("glue"), unique("shop"));
    let created = services::python(CREATE, &[&moto, &prefix, PASSWORD]).await;
    let (arn, version) = created.trim().split_once(' ').unwrap();
    let sandbox = sandbox()
        .env("AWS_ENDPOINT_URL", &moto)
        .env("AWS_REGION", "eu-west-1")
        .env("AWS_ACCESS_KEY_ID", "test")
        .env("AWS_SECRET_ACCESS_KEY", "test")
        .env("KEY", "test");
    sandbox.write("w.properties", worker(&prefix, &moto));
    sandbox.write("in.txt", "one\n");
    let preview = async |connector: Value| {
        sandbox.write_json("c.json", &connector);
        sandbox.run(&["preview", "w.properties", "c.json"]).await
    };

    let (references, values): (Vec<_>, Vec<_>) = [
        (format!("${{msk:{prefix}/app:user}}"), "é\"x"),
        (format!("${{msk:{}:port?ttl=300000}}", arn.replace(':', "%3A")), "5432"),
        (format!("${{ssm::/{prefix}/user}}"), "parameter"),
        ("${jc:binary:user}".into(), "bytes"),
        (format!("${{csid:app?version={version}:user}}"), "old"),
        (format!("${{lenses:{prefix}/app:base64_user}}"), "lens"),
    ]
    .into_iter()
    .unzip();
    let exit = preview(source(json!({"topic": references.join(" ")}))).await.success();
    assert_eq!((&exit.documents()[0]["topic"], &*exit.stderr), (&json!(values.join(" ")), ""));

    for (reference, message) in [
        ("${jc:app:absent}".to_owned(), "it has no such key"),
        ("${jc:bare:key}".into(), "is not a JSON object"),
        ("${ssm::/absent}".into(), "AWS has nothing of that name"),
        (format!("${{far:{prefix}/app:user}}"), "AWS has nothing of that name"),
        (format!("${{msk:{arn}:user}}"), "write each as %3A"),
        ("${lenses:app:base64_file_store}".into(), "no secret is written to a file"),
    ] {
        let exit = preview(source(json!({"topic": reference}))).await.failure(2, &[message]);
        assert!(!exit.stderr.contains(PASSWORD));
    }

    sandbox.write_json("c.json", &source(json!({"output.value.field": "${jc:app:password}"})));
    let exit = sandbox.catch_up(TO_KAFKA).await.failure(1, &["found a hidden value"]);
    assert!(!exit.stderr.contains(PASSWORD));
}
