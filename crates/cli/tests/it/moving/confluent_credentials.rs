//! Confluent's ways to say who signs in to Kinesis.

use axum::Json;
use axum::http::HeaderMap;
use axum::routing::{get, post};
use futures::future::join_all;
use offtake_testkit::kinesis_proxy::{Action, KinesisProxy};
use offtake_testkit::process::{NOWHERE, Sandbox};
use offtake_testkit::{merged, serve};
use serde_json::{Value, json};

use crate::ALONE;
use crate::kinesis_faults::{assert_all_arrive, behind};
use crate::sources::change;

const PROVIDER: &str = "kinesis.credentials.provider.class";
const ROLE: &str = "arn:aws:iam::123456789012:role/reader";
const EXPIRY: &str = "2999-01-01T00:00:00Z";

fn signer(headers: &HeaderMap) -> &str {
    let signature = headers["authorization"].to_str().unwrap();
    signature.split_once("Credential=").unwrap().1.split('/').next().unwrap()
}

/// An assumed role's key is named after the key that asked for it.
async fn sts(headers: HeaderMap, form: String) -> String {
    let (call, key) = if form.contains("WebIdentityToken=a.b.c") {
        ("AssumeRoleWithWebIdentity", "WEB".to_owned())
    } else {
        ("AssumeRole", format!("ROLEBY{}", signer(&headers)))
    };
    format!(
        "<{call}Response><{call}Result><Credentials><AccessKeyId>{key}</AccessKeyId>\
         <SecretAccessKey>hunter2</SecretAccessKey><SessionToken>hunter3</SessionToken>\
         <Expiration>{EXPIRY}</Expiration></Credentials></{call}Result></{call}Response>"
    )
}

async fn container() -> Json<Value> {
    Json(
        json!({"AccessKeyId": "CONTAINER", "SecretAccessKey": "hunter2", "Token": "hunter3", "Expiration": EXPIRY}),
    )
}

/// A machine where every source but the instance has credentials, and the connector has no key.
async fn machine(settings: Value) -> (Sandbox, KinesisProxy) {
    let routes = axum::Router::new().route("/", post(sts)).route("/container", get(container));
    let url = serve(routes).await;
    let (sandbox, proxy) = behind(1, json!({}), |_| Action::Forward).await;
    change(&sandbox, json!({"aws.access.key.id": null, "aws.secret.access.key": null}));
    change(&sandbox, settings);
    let profile = "[default]\naws_access_key_id=PROFILE\naws_secret_access_key=hunter2\n";
    sandbox.write(".aws/credentials", profile);
    let token = sandbox.write("token", "a.b.c");
    let sandbox = sandbox
        .env("AWS_ENDPOINT_URL", &url)
        .env("AWS_ACCESS_KEY_ID", "ENVIRONMENT")
        .env("AWS_SECRET_ACCESS_KEY", "hunter2")
        .env("AWS_WEB_IDENTITY_TOKEN_FILE", token)
        .env("AWS_ROLE_ARN", ROLE)
        .env("AWS_CONTAINER_CREDENTIALS_FULL_URI", format!("{url}/container"))
        .env("AWS_EC2_METADATA_SERVICE_ENDPOINT", format!("http://{NOWHERE}"));
    (sandbox, proxy)
}

#[tokio::test(flavor = "multi_thread")]
async fn each_provider_class_signs_in_from_its_own_source() {
    let v1 = |class| json!({PROVIDER: format!("com.amazonaws.auth.{class}")});
    let v2 = |class| json!({PROVIDER: format!("software.amazon.awssdk.auth.credentials.{class}")});
    let role = json!({"kinesis.credentials.provider.sts.role.arn": ROLE});
    let with_own_key = json!({
        PROVIDER: "com.example.AwsAssumeRoleCredentialsProvider",
        "kinesis.credentials.provider.sts.aws.access.key.id": "STSKEY",
        "kinesis.credentials.provider.sts.aws.secret.key.id": "hunter2",
    });
    let cases = [
        (v1("DefaultAWSCredentialsProviderChain"), "ENVIRONMENT"),
        (v1("EnvironmentVariableCredentialsProvider"), "ENVIRONMENT"),
        (v1("WebIdentityTokenCredentialsProvider"), "WEB"),
        (v2("WebIdentityTokenFileCredentialsProvider"), "WEB"),
        (v2("ProfileCredentialsProvider"), "PROFILE"),
        (v2("ContainerCredentialsProvider"), "CONTAINER"),
        (v1("EC2ContainerCredentialsProviderWrapper"), "CONTAINER"),
        (merged(v1("WebIdentityTokenCredentialsProvider"), role.clone()), "ROLEBYWEB"),
        (merged(with_own_key, role), "ROLEBYSTSKEY"),
    ];
    join_all(cases.map(async |(settings, key)| {
        let (sandbox, proxy) = machine(settings.clone()).await;
        assert_all_arrive(&sandbox).await;
        assert_eq!(signer(&proxy.calls("GetRecords")[0].headers), key, "{settings}");
    }))
    .await;
}

/// The sandbox turns the instance's metadata service off.
#[tokio::test(flavor = "multi_thread")]
async fn the_instance_profile_is_asked_and_no_other_source_stands_in_for_it() {
    let class = "com.amazonaws.auth.InstanceProfileCredentialsProvider";
    let (sandbox, proxy) = machine(json!({PROVIDER: class})).await;
    sandbox.catch_up(ALONE).await.failure(1, &["IMDS disabled", PROVIDER]);
    assert!(proxy.calls("ListShards").is_empty());
}

#[tokio::test(flavor = "multi_thread")]
async fn a_key_for_sts_needs_a_role_and_an_unknown_class_is_refused() {
    let (sandbox, _) = machine(json!({
        PROVIDER: "com.example.VaultCredentialsProvider",
        "kinesis.credentials.provider.sts.aws.access.key.id": "STSKEY",
        "kinesis.credentials.provider.sts.aws.secret.key.id": "hunter2",
    }))
    .await;
    let complaints = ["aws.role.arn: is required", "InstanceProfileCredentialsProvider"];
    let exit = sandbox.run(&["validate", "c.json"]).await.failure(2, &complaints);
    assert!(!exit.stderr.contains("hunter2"));
}
