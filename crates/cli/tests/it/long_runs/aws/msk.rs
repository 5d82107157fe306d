//! MSK IAM with temporary credentials, against a broker whose plug-in checks each token.

use offtake_testkit::http_proxy::HttpProxy;
use offtake_testkit::kafka::Topic;
use offtake_testkit::kinesis::Stream;
use offtake_testkit::process::Sandbox;
use offtake_testkit::services;
use serde_json::json;

use super::{ROLE, Sts, trust};
use crate::{TO_KAFKA, with_kafka};

/// Delivers an order with these JAAS options and what `prepare` sets up. STS is behind a proxy and a
/// private authority. Returns the names of the sessions that it was asked for.
async fn sessions(options: &str, prepare: impl FnOnce(Sandbox) -> Sandbox) -> Vec<String> {
    let (stream, plain, sts) = (Stream::local(1).await, Topic::shared(1).await, Sts::start().await);
    let proxy = HttpProxy::start().await;
    stream.put_orders(0..1).await;
    let secure = Topic { servers: services::address("kafka_sasl"), ..plain.clone() };
    let login = format!(
        "security.protocol=SASL_SSL\nssl.truststore.location={}/ca.pem\nsasl.mechanism=AWS_MSK_IAM\n\
         sasl.jaas.config=software.amazon.msk.auth.iam.IAMLoginModule required {options};",
        services::address("certs")
    );
    let sandbox =
        with_kafka(stream.connector(json!({"output.value.field": "data"})), &secure, &login)
            .env("AWS_REGION", "eu-west-3")
            .env("AWS_ENDPOINT_URL_STS", sts.front.0.url())
            .env("AWS_CA_BUNDLE", "ca.pem")
            .env("HTTPS_PROXY", &proxy.url);
    trust(&sandbox, &sts.front);
    prepare(sandbox).catch_up(TO_KAFKA).await.success();
    assert_eq!(plain.order_ids().await, [0]);
    assert!(proxy.targets().contains(&sts.front.0.address));

    let forms = sts.forms.lock().unwrap();
    let fields = forms.iter().flat_map(|form| form.split('&'));
    let mut names: Vec<_> = fields
        .filter_map(|field| field.strip_prefix("RoleSessionName="))
        .map(String::from)
        .collect();
    names.dedup();
    names
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs kafka"]
async fn a_profile_with_a_role_signs_in_under_one_session_name() {
    let profiles = |sandbox: Sandbox| {
        let role = format!("role_arn={ROLE}\nsource_profile=base");
        sandbox.write(".aws/credentials", "[base]\naws_access_key_id=a\naws_secret_access_key=b\n");
        sandbox.write(".aws/config", format!("[default]\n{role}\n[profile plain]\n{role}\n[profile named]\n{role}\nrole_session_name=mine\n"));
        sandbox
    };
    let found = tokio::join!(
        sessions("awsProfileName=plain", profiles),
        sessions("awsProfileName=named", profiles),
        sessions("", profiles),
    );
    assert_eq!(<[_; 3]>::from(found), [["offtake"], ["mine"], ["offtake"]]);
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs kafka"]
async fn a_web_identity_signs_in_under_one_session_name() {
    let identity = |sandbox: Sandbox| {
        let token = sandbox.write("token", "a.b.c");
        sandbox.env("AWS_WEB_IDENTITY_TOKEN_FILE", token).env("AWS_ROLE_ARN", ROLE)
    };
    let found = tokio::join!(
        sessions("", identity),
        sessions("", |sandbox| identity(sandbox).env("AWS_ROLE_SESSION_NAME", "mine")),
    );
    assert_eq!(<[_; 2]>::from(found), [["offtake"], ["mine"]]);
}
