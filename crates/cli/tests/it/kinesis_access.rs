//! Credentials, regions, proxies and TLS.

use offtake_testkit::kinesis::Stream;
use offtake_testkit::kinesis_proxy::{Action, KinesisProxy};
use offtake_testkit::process::NOWHERE;
use offtake_testkit::serve;
use offtake_testkit::tls::TlsFront;
use serde_json::{Value, json};

use crate::kinesis::printing;
use crate::kinesis_faults::{assert_all_arrive, behind};
use crate::{ALONE, with_connector};

async fn forwarding(settings: Value) -> (offtake_testkit::process::Sandbox, KinesisProxy) {
    behind(1, settings, |_| Action::Forward).await
}

fn header(proxy: &KinesisProxy, name: &str) -> String {
    proxy.calls("GetRecords")[0].headers[name].to_str().unwrap().into()
}

#[tokio::test(flavor = "multi_thread")]
async fn confluents_spellings_and_a_session_token_sign_the_calls_and_reach_no_log() {
    let (sandbox, proxy) = forwarding(json!({
        "connector.class": "io.confluent.connect.kinesis.KinesisSourceConnector",
        "kinesis.region": "US_WEST_2",
        "aws.access.key.id": "AKIDEXAMPLE",
        "aws.secret.key.id": "test",
        "aws.session.token": "hunter2",
        "confluent.topic.bootstrap.servers": NOWHERE,
    }))
    .await;
    let sandbox = sandbox.env("OFFTAKE_LOG", "trace");
    let exit = sandbox
        .catch_up(ALONE)
        .await
        .failure(0, &["confluent.topic.bootstrap.servers: has no effect"]);
    let authorization = header(&proxy, "authorization");
    assert!(
        authorization.contains("=AKIDEXAMPLE/") && authorization.contains("/us-west-2/kinesis/"),
        "{authorization}"
    );
    assert_eq!(header(&proxy, "x-amz-security-token"), "hunter2");
    assert!(!(exit.stderr + &sandbox.read("offtake-state/offsets.json")).contains("hunter2"));
}

#[tokio::test(flavor = "multi_thread")]
async fn the_default_chain_and_the_sdks_endpoint_variable_are_used() {
    let (configured, proxy) = forwarding(json!({})).await;
    let stream = configured.read("c.json").parse::<Value>().unwrap()["kinesis.stream"].take();
    let sandbox = with_connector(
        &json!({"connector.class": "KinesisSource", "kinesis.stream": stream, "output.value.field": "data"}),
    );
    let sandbox = sandbox.env("AWS_ENDPOINT_URL", &proxy.endpoint);
    sandbox.catch_up(ALONE).await.failure(1, &["default credential chain"]);
    sandbox.write(
        ".aws/credentials",
        "[default]\naws_access_key_id=FROMPROFILE\naws_secret_access_key=test\n",
    );
    assert_all_arrive(&sandbox).await;
    assert!(header(&proxy, "authorization").contains("=FROMPROFILE/"));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_role_is_assumed_or_its_refusal_reported() {
    let sts = serve(axum::Router::new().fallback(async |form: String| match form.contains("ExternalId=right") && form.contains("reader") {
        true => Ok("<AssumeRoleResponse><AssumeRoleResult><Credentials><AccessKeyId>ASSUMED</AccessKeyId>\
            <SecretAccessKey>s</SecretAccessKey><SessionToken>t</SessionToken><Expiration>2999-01-01T00:00:00Z</Expiration>\
            </Credentials></AssumeRoleResult></AssumeRoleResponse>"),
        false => Err((axum::http::StatusCode::FORBIDDEN, "<ErrorResponse><Error><Code>AccessDenied</Code></Error></ErrorResponse>")),
    }))
    .await;
    let role = |id| json!({"aws.role.arn": "arn:aws:iam::123456789012:role/reader", "aws.role.external.id": id, "aws.sts.endpoint": sts});
    let (sandbox, proxy) = forwarding(role("right")).await;
    assert_all_arrive(&sandbox).await;
    assert!(header(&proxy, "authorization").contains("=ASSUMED/"));
    forwarding(role("wrong"))
        .await
        .0
        .catch_up(ALONE)
        .await
        .failure(1, &["AccessDenied", "aws.role.arn"]);
}

#[tokio::test(flavor = "multi_thread")]
async fn calls_go_through_the_configured_proxy() {
    let stream = Stream::local(1).await;
    stream.put_orders(0..100).await;
    let proxy = KinesisProxy::start(&stream.endpoint, |_| Action::Forward).await;
    let settings = json!({
        "kinesis.base.url": format!("http://{NOWHERE}"),
        "kinesis.proxy.url": proxy.endpoint, "kinesis.proxy.username": "user", "kinesis.proxy.password": "pass",
    });
    assert_all_arrive(&printing(&stream, settings)).await;
    assert_eq!(header(&proxy, "proxy-authorization"), "Basic dXNlcjpwYXNz");
    let bypassed = json!({"kinesis.proxy.url": format!("http://{NOWHERE}"), "kinesis.non.proxy.hosts": "127.0.0.1"});
    assert_all_arrive(&printing(&stream, bypassed)).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn tls_works_with_a_trusted_certificate_only() {
    let stream = Stream::local(1).await;
    stream.put_orders(0..100).await;
    let (front, stranger) =
        (TlsFront::start(&stream.endpoint, "http/1.1").await, TlsFront::start(NOWHERE, "h2").await);
    let sandbox =
        printing(&stream, json!({"kinesis.base.url": format!("https://{}", front.address)}))
            .env("SSL_CERT_FILE", "ca.pem");
    sandbox.write("ca.pem", &stranger.certificate);
    sandbox.start(ALONE).until_logged("invalid peer certificate").await;
    sandbox.write("ca.pem", &front.certificate);
    assert_all_arrive(&sandbox).await;
}
