//! The Schema Registry's logins and network settings, against the fake registry.

use futures::future::join_all;
use offtake_testkit::http_proxy::HttpProxy;
use offtake_testkit::kafka::Topic;
use offtake_testkit::kinesis::Stream;
use offtake_testkit::merged;
use offtake_testkit::oidc::{CLIENT, Issuer, SECRET};
use offtake_testkit::process::{NOWHERE, Sandbox};
use offtake_testkit::registry::{Contents, Registry};
use offtake_testkit::services;
use offtake_testkit::tls::TlsFront;
use serde_json::{Value, json};

use super::oauth::login;
use crate::{ALONE, TO_KAFKA, with_connector, with_kafka};

const PASSWORD_LOGIN: &str = "org.apache.kafka.common.security.plain.PlainLoginModule required username=ann password=hunter2;";
const OF_PASSWORD: &str = "Basic YW5uOmh1bnRlcjI=";

async fn registry(authorization: &'static str) -> Registry {
    Registry::start(Contents { authorization: Some(authorization), ..Contents::default() }).await
}

async fn issuer_of(token: &str) -> Issuer {
    let issuer = Issuer::unknown_to_broker().await;
    issuer.contents().fixed_token = Some(token.into());
    issuer
}

/// Puts a row under a new schema, so that reading it takes a call.
async fn put(stream: &Stream, registry: &Registry) {
    let schema = json!({"type": "record", "name": "Row", "fields": [{"name": "n", "type": "int"}]});
    let id = registry.add("rows", "AVRO", &schema.to_string()) as u32;
    stream.put("key", &[&[0][..], &id.to_be_bytes(), &[2]].concat()).await;
}

fn under(prefix: &str, settings: Value) -> Value {
    let settings = settings.as_object().unwrap().clone();
    Value::Object(
        settings.into_iter().map(|(key, value)| (format!("{prefix}{key}"), value)).collect(),
    )
}

/// A connector that prints rows, with these settings for its registry.
fn reading(stream: &Stream, settings: Value) -> Sandbox {
    let format = json!({"input.format": "avro", "destination.type": "stdout"});
    with_connector(
        &stream.connector(merged(format, under("input.format.schema.registry.", settings))),
    )
}

fn own_client(issuer: &str, secret: &str) -> Value {
    json!({
        "bearer.auth.credentials.source": "OAUTHBEARER",
        "bearer.auth.issuer.endpoint.url": issuer,
        "bearer.auth.client.id": CLIENT,
        "bearer.auth.client.secret": secret,
    })
}

#[tokio::test(flavor = "multi_thread")]
async fn a_token_is_fetched_and_renewed_and_calls_carry_their_headers_through_the_proxy() {
    let (stream, registry) = (Stream::local(1).await, registry("Bearer first").await);
    let (issuer, proxy) = (issuer_of("first").await, HttpProxy::start().await);
    issuer.contents().lifetime = 1;
    let (host, port) = proxy.address.split_once(':').unwrap();
    let settings = json!({
        "url": registry.url,
        "bearer.auth.scope": "schemas",
        "bearer.auth.logical.cluster": "lsrc-1",
        "bearer.auth.identity.pool.id": "pool-1",
        "request.header.X-Team": "payments",
        "proxy.host": host,
        "proxy.port": port,
    });
    let sandbox = reading(&stream, merged(own_client(&issuer.url, SECRET), settings.clone()));
    put(&stream, &registry).await;
    let mut worker = sandbox.start(ALONE);
    worker.until_printed(1).await;
    issuer.contents().fixed_token = Some("second".into());
    registry.contents().authorization = Some("Bearer second");
    put(&stream, &registry).await;
    worker.until_printed(2).await;
    assert_eq!(issuer.contents().requests[0]["scope"], "schemas");
    let head = &proxy.heads()[0];
    for line in
        ["target-sr-cluster: lsrc-1", "confluent-identity-pool-id: pool-1", "x-team: payments"]
    {
        assert!(head.contains(line), "{head}");
    }

    let wrong = reading(&stream, merged(own_client(&issuer.url, "hunter2"), settings));
    let exit = wrong.catch_up(ALONE).await.failure(1, &["no access: ", "invalid_client"]);
    assert!(!exit.stderr.contains("hunter2"), "{}", exit.stderr);
}

#[tokio::test(flavor = "multi_thread")]
async fn the_versions_of_tls_and_the_host_check_follow_the_settings() {
    let cases = [
        (json!({}), "localhost", Some("TLSv1_3")),
        (json!({"ssl.protocol": "TLSv1.2"}), "localhost", Some("TLSv1_2")),
        (json!({"ssl.enabled.protocols": "TLSv1.2,TLSv1.1"}), "localhost", Some("TLSv1_2")),
        (json!({"ssl.endpoint.identification.algorithm": ""}), "127.0.0.1", Some("TLSv1_3")),
        (json!({}), "127.0.0.1", None),
    ];
    join_all(cases.map(async |(settings, host, version)| {
        let (stream, registry) = (Stream::local(1).await, Registry::empty().await);
        put(&stream, &registry).await;
        let front = TlsFront::start(&registry.url, "http/1.1").await;
        let url = front.url().replace("localhost", host);
        let trust = json!({"url": url, "ssl.truststore.certificates": front.certificate});
        let sandbox = reading(&stream, merged(trust, settings));
        let mut worker = sandbox.start(ALONE);
        match version {
            Some(_) => worker.until_printed(1).await,
            None => worker.until_logged("not valid for name").await,
        }
        assert_eq!(front.versions().first().map(String::as_str), version);
    }))
    .await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs kafka"]
async fn every_place_of_a_registry_inherits_the_login_of_kafka() {
    let issuer = Issuer::of_broker().await;
    let token: &str = issuer.contents().issue().token.leak();
    issuer.contents().fixed_token = Some(token.into());
    let bearer: &str = format!("Bearer {token}").leak();
    let oidc = login(
        "org.apache.kafka.common.security.oauthbearer.OAuthBearerLoginCallbackHandler",
        &format!("clientId={CLIENT} clientSecret='{SECRET}'"),
        &format!("sasl.oauthbearer.token.endpoint.url={}", issuer.url),
    );
    let avro = "io.confluent.connect.avro.AvroConverter";
    let source = "bearer.auth.credentials.source";
    let inherit = json!({source: "SASL_OAUTHBEARER_INHERIT", "schema.registry.url": "URL"});
    let of_worker = format!(
        "value.converter={avro}\nvalue.converter.schema.registry.url=URL\n\
         value.converter.{source}=SASL_OAUTHBEARER_INHERIT"
    );
    let output = json!({
        "output.format": "avro", "output.value.schema": "com.singlestore.kafka.connect.kinesis.KinesisValue",
        "output.schema.registry.url": "URL",
        "output.schema.registry.bearer.auth.credentials.source": "SASL_OAUTHBEARER_INHERIT",
    });
    let beside = json!({
        "schema.registry.url": "URL",
        "basic.auth.credentials.source": "SASL_INHERIT",
        "sasl.jaas.config": PASSWORD_LOGIN,
    });
    let converter =
        |settings| merged(json!({"value.converter": avro}), under("value.converter.", settings));
    let cases = [
        (of_worker.as_str(), json!({}), bearer),
        ("", converter(inherit), bearer),
        ("", output, bearer),
        ("", converter(beside), OF_PASSWORD),
    ];
    join_all(cases.map(async |(worker, settings, authorization)| {
        let (stream, plain) = (Stream::local(1).await, Topic::shared(1).await);
        let registry = registry(authorization).await;
        stream.put_orders(0..1).await;
        let located = |text: &str| text.replace("URL", &registry.url);
        let connector = stream.connector(located(&settings.to_string()).parse().unwrap());
        let topic = Topic { servers: services::address("kafka_oidc"), ..plain.clone() };
        let sandbox = with_kafka(connector, &topic, &(located(worker) + "\n" + &oidc));
        sandbox.catch_up(TO_KAFKA).await.success();
        let (entry, _) = registry.unframe(plain.read().await[0].value.as_ref().unwrap());
        assert_eq!(entry.subject, format!("{}-value", plain.name));
    }))
    .await;
}

#[tokio::test(flavor = "multi_thread")]
async fn the_workers_password_is_lent_only_where_connectors_may_choose_their_brokers() {
    let (stream, registry) = (Stream::local(1).await, registry(OF_PASSWORD).await);
    put(&stream, &registry).await;
    let settings = json!({"url": registry.url, "basic.auth.credentials.source": "SASL_INHERIT"});
    let sandbox = reading(&stream, settings);
    let worker = |policy| {
        let login = format!("producer.sasl.jaas.config={PASSWORD_LOGIN}");
        format!("{login}\nconnector.client.config.override.policy={policy}")
    };
    sandbox.write("w.properties", worker("None"));
    sandbox.catch_up(TO_KAFKA).await.failure(2, &["finds no login that it may inherit"]);
    assert_eq!(registry.contents().calls, 0);
    sandbox.write("w.properties", worker("All"));
    assert_eq!(sandbox.catch_up(TO_KAFKA).await.success().documents().len(), 1);
}

#[tokio::test(flavor = "multi_thread")]
async fn the_identity_pool_comes_with_an_inherited_login() {
    let (stream, registry) = (Stream::local(1).await, registry("Bearer first").await);
    let (issuer, proxy) = (issuer_of("first").await, HttpProxy::start().await);
    put(&stream, &registry).await;
    let options = "extension_logicalCluster=lkc-1 extension_identityPoolId=pool-1";
    let settings = json!({
        "url": registry.url,
        "bearer.auth.credentials.source": "SASL_OAUTHBEARER_INHERIT",
        "bearer.auth.client.secret": SECRET,
        "sasl.oauthbearer.token.endpoint.url": issuer.url,
        "sasl.jaas.config": format!("OAuthBearerLoginModule required clientId=a clientSecret=b {options};"),
        "proxy.host": "localhost",
        "proxy.port": proxy.address.split_once(':').unwrap().1,
    });
    assert_eq!(reading(&stream, settings).catch_up(ALONE).await.success().documents().len(), 1);
    let head = &proxy.heads()[0];
    assert!(head.contains("identity-pool-id: pool-1") && !head.contains("lkc-1"), "{head}");
}

#[tokio::test(flavor = "multi_thread")]
async fn settings_that_cannot_work_are_named() {
    let url = format!("http://{NOWHERE}");
    let client = |more| merged(own_client(&url, "hunter2"), more);
    for (settings, cause) in [
        (client(json!({"bearer.auth.client.id": null})), "bearer.auth.client.id: is required"),
        (
            client(json!({"bearer.auth.issuer.endpoint.url": "a"})),
            "bearer.auth.issuer.endpoint.url: found",
        ),
        (
            client(json!({"bearer.auth.credentials.source": null})),
            "bearer.auth.credentials.source: must be",
        ),
        (
            client(json!({"basic.auth.user.info": "a:hunter2"})),
            "bearer.auth.credentials.source: cannot be",
        ),
        (json!({"proxy.host": "http://a", "proxy.port": 1}), "proxy.host: found"),
        (json!({"request.header.A": "hunter2\nB: c"}), "request.header.A: must be one line"),
        (json!({"ssl.enabled.protocols": "TLSv1"}), "ssl.enabled.protocols: found"),
    ] {
        let sandbox = reading(&Stream::existing(&url, "s"), merged(json!({"url": url}), settings));
        let exit = sandbox.run(&["validate", "c.json"]).await;
        let (report, cause) =
            (exit.stdout() + &exit.stderr, format!("format.schema.registry.{cause}"));
        assert!(exit.code == Some(2) && report.contains(&cause), "{cause}\n{report}");
        assert!(!report.contains("hunter2"), "{report}");
    }
}
