//! OAUTHBEARER with OIDC, against a real broker that checks tokens with Kafka's own validator and a JWKS.

use std::collections::BTreeMap;

use futures::future::join_all;
use offtake_testkit::cluster::Cluster;
use offtake_testkit::http_proxy::HttpProxy;
use offtake_testkit::kafka::Topic;
use offtake_testkit::kinesis::Stream;
use offtake_testkit::oidc::{CLIENT, Issuer, SECRET};
use offtake_testkit::process::{NOWHERE, Sandbox};
use offtake_testkit::rest::Rest;
use offtake_testkit::tls::TlsFront;
use offtake_testkit::{services, unique, until};
use serde_json::{Value, json};

use crate::{TO_KAFKA, sandbox, with_kafka};

const KAFKA: &str = "org.apache.kafka.common.security.oauthbearer.OAuthBearerLoginCallbackHandler";
const KAFKA_3: &str =
    "org.apache.kafka.common.security.oauthbearer.secured.OAuthBearerLoginCallbackHandler";
const STRIMZI: &str = "io.strimzi.kafka.oauth.client.JaasClientOauthLoginCallbackHandler";
const MODULE: &str = "org.apache.kafka.common.security.oauthbearer.OAuthBearerLoginModule required";
const ENDPOINT: &str = "sasl.oauthbearer.token.endpoint.url";

pub fn login(handler: &str, options: &str, more: &str) -> String {
    format!(
        "security.protocol=SASL_PLAINTEXT\nsasl.mechanism=OAUTHBEARER\n\
         sasl.login.callback.handler.class={handler}\nsasl.jaas.config={MODULE} {options};\n{more}\n"
    )
}

fn with_secret(url: &str, secret: &str) -> String {
    login(
        KAFKA,
        &format!("clientId={CLIENT} clientSecret='{secret}'"),
        &format!("{ENDPOINT}={url}"),
    )
}

/// A worker that is to deliver one order through `listener`, and its topic as tests reach it.
pub async fn one_order(listener: &str, login: &str) -> (Sandbox, Topic) {
    let (stream, topic) = (Stream::local(1).await, Topic::shared(1).await);
    stream.put_orders(0..1).await;
    let secure = Topic { servers: services::address(listener), ..topic.clone() };
    (with_kafka(stream.connector(json!({"output.value.field": "data"})), &secure, login), topic)
}

async fn is_denied(login: &str, causes: &[&str]) {
    let (sandbox, topic) = one_order("kafka_oidc", login).await;
    let exit = sandbox.catch_up(TO_KAFKA).await.failure(1, &["no access: "]).failure(1, causes);
    assert!(!exit.stderr.contains("hunter") && !exit.stderr.contains(SECRET), "{}", exit.stderr);
    assert_eq!(topic.count().await, 0);
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs kafka"]
async fn a_cluster_outlives_its_tokens() {
    let (issuer, stream) = (Issuer::of_broker().await, Stream::local(1).await);
    issuer.contents().lifetime = 15;
    let worker = with_secret(&issuer.url, SECRET) + "exactly.once.source.support=enabled";
    let mut cluster = Cluster::new(sandbox(), &services::address("kafka_oidc"), &worker);
    cluster.grow_to(1).await;
    let topic = Topic { servers: services::address("kafka"), name: unique("topic"), partitions: 1 };
    let connector = stream.connector(json!({
        "kafka.topic": topic.name,
        "output.value.field": "data",
        "topic.creation.default.partitions": 1,
        "topic.creation.default.replication.factor": 1,
    }));
    cluster.rest(0).create("c", connector).await;
    stream.put_orders(0..1).await;
    cluster.rest(0).until_offsets("c", 1).await;

    // Every client has logged in by now, with this token or an older one.
    let (used, mut sent) = (issuer.contents().issued.last().unwrap().clone(), 1);
    while !used.has_expired() {
        stream.put_orders(sent..sent + 1).await;
        sent += 1;
        tokio::time::sleep(std::time::Duration::from_millis(250)).await;
    }
    let replaying = Issuer::of_broker().await;
    replaying.contents().fixed_token = Some(used.token);
    is_denied(&with_secret(&replaying.url, SECRET), &["invalid_token"]).await;

    stream.put_orders(sent..sent + 1).await;
    until("the last order", async || topic.order_ids().await.contains(&sent)).await;
    assert_eq!(topic.order_ids().await, Vec::from_iter(0..=sent));
    // This takes the worker's own producer and consumers, which are never made anew.
    cluster.rest(0).tell("PUT /connectors/c/pause").await;
    cluster.rest(0).until_state("c", "PAUSED", 1).await;
    let log = cluster.workers[0].0.stderr();
    assert!(!log.contains("no access") && !log.contains(SECRET), "{log}");
    cluster.stop_all().await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs kafka"]
async fn each_way_to_write_a_login_gets_its_token() {
    let plain = format!("{CLIENT}:{SECRET}");
    let by_secret = json!({"grant_type": "client_credentials", "login": plain});
    let scoped = json!({"grant_type": "client_credentials", "login": plain, "scope": "a b"});
    let client = format!("clientId=\"{CLIENT}\" clientSecret=\"{SECRET}\"");
    let strimzi = |more: &str| {
        let options = format!("oauth.client.id=\"{CLIENT}\" oauth.token.endpoint.uri=\"TLS_URL\"");
        login(STRIMZI, &format!("{options} oauth.ssl.truststore.location=\"ca.pem\" {more}"), "")
    };
    let of_kafka_4 = format!(
        "{ENDPOINT}=HTTP_URL\nsasl.oauthbearer.client.credentials.client.id={CLIENT}\n\
         sasl.oauthbearer.client.credentials.client.secret={SECRET}\nsasl.oauthbearer.header.urlencode=true"
    );
    let cases = [
        (login(KAFKA_3, &format!("{client} scope='a b'"), &format!("{ENDPOINT}=HTTP_URL")), scoped),
        (
            login(
                KAFKA,
                &format!("{client} ssl.truststore.location=ca.pem"),
                &format!("{ENDPOINT}=TLS_URL"),
            ),
            by_secret,
        ),
        (
            login(KAFKA, "", &of_kafka_4),
            json!({"grant_type": "client_credentials", "login": "offtake:s3cret%2Bof%2Fofftake"}),
        ),
        (login(KAFKA, "", &format!("{ENDPOINT}=file://FOLDER/token")), Value::Null),
        (
            strimzi(&format!(
                "oauth.client.secret=\"{SECRET}\" oauth.audience=\"kafka\" oauth.http.retries=\"3\""
            )),
            json!({"grant_type": "client_credentials", "login": plain, "audience": "kafka"}),
        ),
        (
            strimzi(&format!("oauth.refresh.token=\"{SECRET}\"")),
            json!({"grant_type": "refresh_token", "client_id": CLIENT, "refresh_token": SECRET}),
        ),
        (
            strimzi(&format!(
                "oauth.password.grant.username=ann oauth.password.grant.password='{SECRET}'"
            )),
            json!({"grant_type": "password", "client_id": CLIENT, "username": "ann", "password": SECRET}),
        ),
        (
            strimzi("oauth.client.assertion.location=assertion"),
            json!({
                "grant_type": "client_credentials", "client_id": CLIENT, "client_assertion": SECRET,
                "client_assertion_type": "urn:ietf:params:oauth:client-assertion-type:jwt-bearer",
            }),
        ),
        (login(STRIMZI, "oauth.access.token.location=token", ""), Value::Null),
    ];
    join_all(cases.map(async |(login, expected)| {
        let issuer = Issuer::of_broker().await;
        let front = TlsFront::start(issuer.url.trim_end_matches("/token"), "http/1.1").await;
        let (sandbox, topic) = one_order("kafka_oidc", &login).await;
        sandbox.write("ca.pem", &front.certificate);
        sandbox.write("assertion", format!("{SECRET}\n"));
        sandbox.write("token", format!("\u{feff}{}\r\n", issuer.contents().issue().token));
        let worker = sandbox
            .read("w.properties")
            .replace("HTTP_URL", &issuer.url)
            .replace("TLS_URL", &format!("{}/token", front.url()))
            .replace("FOLDER", sandbox.path("").to_str().unwrap());
        sandbox.write("w.properties", worker);
        let proxy = HttpProxy::start().await;
        sandbox.env("HTTPS_PROXY", &proxy.url).catch_up(TO_KAFKA).await.success();
        assert_eq!(proxy.targets().contains(&front.address), login.contains("TLS_URL"));
        assert_eq!(topic.order_ids().await, [0], "{login}");
        assert_eq!(json!(issuer.contents().requests.first()), expected, "{login}");
    }))
    .await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs kafka"]
async fn a_refused_login_says_why_and_shows_no_secret() {
    let (issuer, stranger) = (Issuer::of_broker().await, Issuer::unknown_to_broker().await);
    let front = TlsFront::start(issuer.url.trim_end_matches("/token"), "http/1.1").await;
    let from_file =
        login(KAFKA, "", &format!("{ENDPOINT}=file://{}", sandbox().path("t").display()));
    let cases = [
        (
            with_secret(&issuer.url, "hunter"),
            [issuer.url.as_str(), "401 Unauthorized invalid_client"],
        ),
        (with_secret(&format!("{}s", issuer.url), SECRET), ["404", "check the URL"]),
        (with_secret(&format!("{}/token", front.url()), SECRET), ["certificate", "trust store"]),
        (with_secret(&stranger.url, SECRET), ["cannot log in to Kafka", "invalid_token"]),
        (from_file, ["the token in", "cannot be read"]),
    ];
    join_all(cases.iter().map(|(login, causes)| is_denied(login, causes))).await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs kafka"]
async fn an_issuer_that_is_down_is_waited_for() {
    let issuer = Issuer::of_broker().await;
    issuer.contents().is_down = true;
    let (sandbox, topic) = one_order("kafka_oidc", &with_secret(&issuer.url, SECRET)).await;
    let mut worker = sandbox.start(TO_KAFKA);
    worker.until_logged("503 Service Unavailable").await;
    issuer.contents().is_down = false;
    worker.until("the order", async |_| topic.count().await == 1).await;
    assert!(!worker.terminate().await.success().stderr.contains("no access"));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_login_that_cannot_be_honoured_is_refused() {
    let client = "clientId=a clientSecret=hunter2";
    let url = format!("{ENDPOINT}=http://{NOWHERE}/token");
    let strimzi = format!("oauth.client.id=a oauth.token.endpoint.uri='http://{NOWHERE}/token'");
    let secret = "oauth.client.secret=hunter2";
    for (worker, cause) in [
        (
            login(KAFKA, &format!("{client} extension_logicalCluster=lkc-1"), &url),
            "SASL extensions",
        ),
        (
            login(STRIMZI, &format!("{strimzi} {secret} oauth.sasl.extension.a=b"), ""),
            "SASL extensions",
        ),
        (login(KAFKA, client, ""), "token.endpoint.url: is required"),
        (login(KAFKA, client, &format!("{ENDPOINT}=issuer/token")), "expected an https://"),
        (login(KAFKA, "clientId=a", &url), "unless sasl.jaas.config has clientSecret"),
        (login(KAFKA, &format!("{client} ssl.truststore.location=absent"), &url), "cannot be read"),
        (
            login(KAFKA, client, &format!("{url}\nsasl.oauthbearer.assertion.file=a")),
            "not supported",
        ),
        (login(STRIMZI, &strimzi, ""), "oauth.client.secret: is required"),
        (login(STRIMZI, &format!("{strimzi} {secret} oauth.scpoe=a"), ""), "did you mean scope?"),
        (login("com.example.Handler", client, &url), "handler.class: found"),
        (login(KAFKA, client, &url).replace("=OAUTHBEARER", "=GSSAPI"), "sasl.mechanism: found"),
    ] {
        let sandbox = sandbox();
        sandbox.write("w.properties", format!("bootstrap.servers={NOWHERE}\n{worker}"));
        let exit = sandbox.run(&["validate", "w.properties"]).await;
        let report = exit.stdout() + &exit.stderr;
        assert!(exit.code == Some(2) && report.contains(cause), "{worker}\n{report}");
        assert!(!report.contains("hunter2"), "{report}");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_login_from_rest_reads_only_allowed_files() {
    let (sandbox, stream) = (sandbox(), Stream::local(1).await);
    let worker = format!("bootstrap.servers={NOWHERE}\nrest.allowed.paths=allowed\n");
    sandbox.write("w.properties", worker + &with_secret(&format!("http://{NOWHERE}"), "a"));
    sandbox.write("allowed/token", "a");
    sandbox.write("private", "a");
    let mut worker = sandbox.spawn(&["standalone", "w.properties", "--listen", "127.0.0.1:0"]);
    let rest = Rest::of(&mut worker).await;
    let folder = sandbox.path("").display().to_string();
    for (path, is_allowed) in
        [("allowed/token", true), ("private", false), ("allowed/../private", false)]
    {
        let (url, jaas) = (format!("file://{folder}{path}"), "producer.override.sasl.jaas.config");
        for (key, value) in [
            ("producer.override.sasl.oauthbearer.token.endpoint.url", url.clone()),
            ("admin.override.sasl.oauthbearer.token.endpoint.url", url.replace("file", "FILE")),
            ("value.converter.bearer.auth.issuer.endpoint.url", url.replace("..", "%2E%2E")),
            (jaas, format!("{MODULE} ssl.truststore.location=' {path}';")),
            (jaas, format!("{MODULE} oauth.access.token.location='{path}';")),
            ("key.converter.sasl.jaas.config", format!("{MODULE} ssl.keystore.location={path};")),
        ] {
            let config = stream.connector(json!(BTreeMap::from([(key, &value)])));
            // With no topic it is refused in any case, so nothing starts.
            let (status, reply) = rest.call("PUT /connectors/c/config", config).await;
            let is_confined = reply.to_string().contains("rest.allowed.paths");
            assert!(status == 400 && is_confined != is_allowed, "{key}={value}: {reply}");
        }
    }
}
