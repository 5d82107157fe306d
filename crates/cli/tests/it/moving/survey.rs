//! `offtake validate --worker`.

use axum::extract::Path;
use axum::http::{HeaderMap, StatusCode};
use axum::routing::get;
use axum::{Json, Router};
use offtake_testkit::cluster::Cluster;
use offtake_testkit::kafka::Topic;
use offtake_testkit::kinesis::Stream;
use offtake_testkit::process::{Exit, NOWHERE};
use offtake_testkit::tcp::Recorder;
use offtake_testkit::{merged, serve, services, unique};
use serde_json::{Value, json};

use crate::cluster::handover::JvmWorker;
use crate::sandbox;

const SECRET: &str = "Hunter2-hunter2";
const CONVERTERS: &str = "key.converter=org.apache.kafka.connect.storage.StringConverter\n\
                          value.converter=org.apache.kafka.connect.json.JsonConverter";

/// Asserts that the lines about connector `name` begin with `verdict`, and hold each of `mentions`.
#[track_caller]
fn assert_reports(exit: &Exit, name: &str, verdict: &str, mentions: &[&str]) {
    let report = exit.stdout().replace("\n  ", " | ");
    assert!(!report.contains(SECRET) && !exit.stderr.contains(SECRET), "{report}{}", exit.stderr);
    let start = format!("{name}: {verdict} | ");
    let lines = report.lines().find(|lines| lines.starts_with(&start));
    let lines = lines.unwrap_or_else(|| panic!("no {start:?} in:\n{report}"));
    for text in mentions {
        assert!(lines.contains(text), "no {text:?} in:\n{lines}");
    }
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs connect and kinesis"]
async fn each_connector_of_a_jvm_cluster_is_reported_rightly_and_nothing_is_changed() {
    let stream = Stream::create(&services::address("kinesis"), &unique("stream"), 1).await;
    stream.put_orders(0..3).await;
    let topic = Topic::shared(1).await;
    let settings = format!("{CONVERTERS}\noffset.flush.interval.ms=200");
    let cluster = Cluster::new(sandbox(), &topic.servers, &settings);
    let jvm = JvmWorker::start(&cluster).await;
    let kinesis =
        stream.connector(json!({"kafka.topic": topic.name, "aws.secret.access.key": SECRET}));
    jvm.rest.create("good", kinesis.clone()).await;
    let google = |class| {
        json!({
            "connector.class": class, "cps.endpoint": NOWHERE, "cps.useEmulator": "true",
            "cps.project": "p", "cps.subscription": "s", "cps.topic": "t",
        })
    };
    let (foreign, sink) = (
        google("offtake.test.PubSubReplayConnector"),
        google("com.google.pubsub.kafka.sink.CloudPubSubSinkConnector"),
    );
    let stopped = [
        ("moved", kinesis),
        ("foreign", merged(foreign, json!({"kafka.topic": topic.name}))),
        ("sink", merged(sink, json!({"topics": topic.name}))),
    ];
    for (name, config) in stopped {
        let body = json!({"name": name, "config": config, "initial_state": "STOPPED"});
        jvm.rest.ok("POST /connectors", body).await;
    }
    jvm.rest.until_state("moved", "STOPPED", 0).await;
    let entry =
        json!({"partition": {"shard": "shardId-000000000000"}, "offset": {"position": "7"}});
    jvm.rest.ok("PATCH /connectors/moved/offsets", json!({"offsets": [entry]})).await;
    jvm.rest.until_offsets("good", 1).await;

    let recorder = Recorder::before_url(&jvm.rest.url).await;
    let command = ["validate", "--worker", &recorder.url, "w.properties"];
    let exit = cluster.sandbox.run(&command).await.failure(2, &["3 of 4 connectors would not run"]);
    let good = ["can be resumed; 1 stored", "KinesisValue, for the worker's org.apache"];
    assert_reports(&exit, "good", "would run", &good);
    let moved = ["cannot be resumed", r#"{"position":"7"}"#, "offsets translate"];
    assert_reports(&exit, "moved", "would not run", &moved);
    assert_reports(&exit, "foreign", "would not run", &["PubSubReplayConnector is a Java plugin"]);
    assert_reports(&exit, "sink", "would not run", &["is a sink connector"]);

    let exit = cluster.sandbox.run(&["validate", "--worker", &recorder.url, "--json"]).await;
    let findings = exit.failure(2, &["does not show the worker's own settings"]).documents();
    let summary = |one: &Value| json!([one["name"], one["would_run"], one["offsets"]["state"]]);
    assert_eq!(
        findings[0].as_array().unwrap().iter().map(summary).collect::<Value>(),
        json!([
            ["foreign", false, null],
            ["good", true, "resumable"],
            ["moved", false, "foreign"],
            ["sink", false, null],
        ])
    );

    let sent = String::from_utf8(recorder.sent().concat()).unwrap();
    let requests: Vec<_> = sent.split_terminator("\r\n\r\n").collect();
    assert!(requests.len() > 4 && requests.iter().all(|one| one.starts_with("GET ")), "{sent}");

    for name in ["moved", "foreign", "sink"] {
        jvm.rest.tell(&format!("DELETE /connectors/{name}")).await;
    }
    cluster.sandbox.run(&command).await.success();
}

/// A Connect behind a login, for configs that a real one would refuse without their plugins and
/// secrets. A connector that `offsets` leaves out has no such route, as before Kafka 3.5.
async fn fake_connect(connectors: Value, offsets: Value) -> String {
    let names: Vec<_> = connectors.as_object().unwrap().keys().cloned().collect();
    let list = move |headers: HeaderMap| async move {
        // admin:p@ss
        match headers.get("authorization") {
            Some(login) if login == "Basic YWRtaW46cEBzcw==" => Ok(Json(names)),
            _ => Err(StatusCode::UNAUTHORIZED),
        }
    };
    let info = move |Path(name): Path<String>| async move {
        Json(json!({"name": name, "type": "source", "config": connectors[&name]}))
    };
    let stored = move |Path(name): Path<String>| async move {
        match &offsets[&name] {
            Value::Null => (StatusCode::NOT_FOUND, Json(json!({"message": "HTTP 404 Not Found"}))),
            Value::String(message) => {
                (StatusCode::INTERNAL_SERVER_ERROR, Json(json!({"message": message})))
            }
            entries => (StatusCode::OK, Json(json!({"offsets": entries}))),
        }
    };
    let routes = Router::new()
        .route("/connectors", get(list))
        .route("/connectors/{name}", get(info))
        .route("/connectors/{name}/offsets", get(stored));
    serve(routes).await.replace("://", "://admin:p%40ss@")
}

fn kinesis(more: Value) -> Value {
    let keys = json!({"kafka.topic": "orders", "aws.secret.access.key": SECRET});
    Stream::existing(&format!("http://{NOWHERE}"), "orders").connector(merged(keys, more))
}

#[tokio::test(flavor = "multi_thread")]
async fn what_cannot_be_seen_from_here_is_named_and_hides_no_other_problem() {
    let references = json!({
        "aws.secret.access.key": "${file:/run/aws.properties:secret}",
        "kinesis.region": "${file:/run/aws.properties:region}",
        "tasks.max": "${file:/run/aws.properties:tasks}",
        "producer.override.security.protocol": "SASL_SSL",
        "producer.override.sasl.mechanism": "PLAIN",
        "producer.override.sasl.jaas.config": "${file:/run/kafka.properties:jaas}",
        "producer.override.ssl.keystore.location": "/run/keys/client.jks",
        "producer.override.ssl.keystore.password": "${file:/run/kafka.properties:keystore}",
        "value.converter": "io.confluent.connect.avro.AvroConverter",
        "value.converter.schema.registry.url": "${file:/run/registry.properties:url}",
    });
    let transform = json!({"transforms": "own", "transforms.own.type": "com.example.Own"});
    let pubsub = |path| {
        json!({
            "connector.class": "com.google.pubsub.kafka.source.CloudPubSubSourceConnector",
            "cps.project": "p", "cps.subscription": "s", "kafka.topic": "t",
            "gcp.credentials.file.path": path,
        })
    };
    let connectors = json!({
        "references": kinesis(references.clone()),
        "transform": kinesis(merged(references, transform)),
        "vault": kinesis(json!({"aws.secret.access.key": "${vault:aws:secret}"})),
        "unlisted": kinesis(json!({"aws.secret.access.key": "${other:aws:secret}"})),
        "inside": pubsub("/run/keys/google.json"),
        "outside": pubsub("/run/other/google.json"),
        "confluent": kinesis(json!({
            "connector.class": "io.confluent.connect.kinesis.KinesisSourceConnector",
            "confluent.license": SECRET,
        })),
        "exact": kinesis(json!({"exactly.once.support": "required"})),
        "old": kinesis(json!({})),
        "cloud": kinesis(json!({"kafka.api.key": "alice", "kafka.api.secret": SECRET})),
        "token": kinesis(json!({
            "producer.override.security.protocol": "SASL_SSL",
            "producer.override.sasl.mechanism": "OAUTHBEARER",
            "producer.override.sasl.login.callback.handler.class": "io.strimzi.kafka.oauth.client.JaasClientOauthLoginCallbackHandler",
            "producer.override.sasl.jaas.config":
                r#"org.apache.kafka.common.security.oauthbearer.OAuthBearerLoginModule required oauth.access.token.location="/run/other/token";"#,
        })),
        "a/b \u{1b}[2J": kinesis(json!({})),
    });
    let ours = json!([
        {"partition": {"shardId": "shardId-000000000000"}, "offset": {"sequenceNumber": "7"}},
        {"partition": {"offtake.notes": "connector"}, "offset": {"version": 1, "offset": "null", "notes": "{}", "task": 0, "batch": 1}},
    ]);
    let offsets = json!({
        "references": ours, "transform": ours, "vault": [], "unlisted": [], "confluent": [], "exact": [], "outside": [],
        "a/b \u{1b}[2J": format!("cannot sign in with {SECRET}"),
    });
    let url = fake_connect(connectors, offsets).await;
    let (runs, partly, fails) =
        ("would run", "would run, as far as could be checked", "would not run");

    let sandbox = sandbox();
    let exit = sandbox.run(&["validate", "--worker", &url]).await.failure(2, &["2 of 12"]);
    let unseen = "unchecked: key.converter: comes from the worker's settings";
    let unread = "unchecked: kinesis.region: comes from the provider file";
    assert_reports(&exit, "references", partly, &[unseen, unread, "AvroConverter", "; 1 stored"]);
    assert_reports(&exit, "transform", fails, &["com.example.Own", "can be resumed"]);
    assert_reports(&exit, "vault", partly, &["provider vault", "none are stored"]);
    assert_reports(&exit, "outside", partly, &["rest.allowed.paths", "holds the position"]);
    assert_reports(&exit, "confluent", partly, &["warning: confluent.", "value is the payload"]);
    assert_reports(&exit, "exact", partly, &[]);
    assert_reports(&exit, "token", partly, &["sasl.jaas.config: names a file"]);
    assert_reports(&exit, "cloud", partly, &["value is the payload, for Cloud's", "ByteArray"]);
    assert_reports(&exit, "old", partly, &["too old to list offsets"]);
    assert_reports(&exit, "a/b  [2J", fails, &["500", "cannot sign in with [hidden]"]);

    let worker = format!(
        "bootstrap.servers={NOWHERE}\n{CONVERTERS}\nrest.allowed.paths=/run/keys\nconfig.providers=file,vault,pod\n\
         config.providers.pod.class=io.strimzi.kafka.KubernetesSecretConfigProvider\n\
         security.protocol=SASL_PLAINTEXT\nsasl.mechanism=PLAIN\nsasl.jaas.config=${{pod:data/login:jaas}}\n\
         config.providers.file.class=org.apache.kafka.common.config.provider.FileConfigProvider\n\
         config.providers.vault.class=com.example.VaultConfigProvider"
    );
    sandbox.write("w.properties", worker);
    let exit = sandbox.run(&["validate", "--worker", &url, "w.properties"]).await;
    let exit = exit.failure(2, &["7 of 12"]);
    assert_reports(&exit, "references", partly, &[unread]);
    assert_reports(&exit, "vault", fails, &["error: aws.secret.access.key", "vault"]);
    assert_reports(&exit, "unlisted", fails, &["config.providers does not list"]);
    assert_reports(&exit, "inside", partly, &["unchecked: gcp.credentials.file.path"]);
    assert_reports(&exit, "outside", fails, &["error: gcp.credentials", "rest.allowed.paths"]);
    assert_reports(&exit, "token", fails, &["sasl.jaas.config: names a file outside"]);
    assert_reports(&exit, "confluent", runs, &["for the worker's org.apache"]);
    assert_reports(&exit, "exact", fails, &["exactly.once.source.support"]);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_wrong_address_login_or_file_is_explained() {
    let url = fake_connect(json!({"c": kinesis(json!({}))}), json!({"c": []})).await;
    let web_page = serve(Router::new().fallback(async || "welcome")).await;
    let sandbox = sandbox()
        .env("CONNECT_BOOTSTRAP_SERVERS", NOWHERE)
        .env("CONNECT_KEY_CONVERTER", "StringConverter")
        .env("CONNECT_VALUE_CONVERTER", "JsonConverter");
    sandbox.write_json("c.json", &kinesis(json!({})));
    let cases: [(&[&str], _, _); 5] = [
        (&[&url.replace("p%40ss", SECRET)], 1, "401"),
        (&[NOWHERE], 1, "cannot reach the worker"),
        (&[&web_page], 1, "is not what Connect answers"),
        (&[&format!("{url}/ui")], 1, "no /connectors"),
        (&[&url, "c.json"], 2, "only the worker's settings"),
    ];
    for (arguments, code, mention) in cases {
        let exit = sandbox.run(&[&["validate", "--worker"], arguments].concat()).await;
        assert!(!exit.failure(code, &[mention]).stderr.contains(SECRET));
    }
    let exit = sandbox.run(&["validate", "--worker", &url, "--env"]).await.success();
    assert_reports(&exit, "c", "would run", &["for the worker's JsonConverter"]);
}
