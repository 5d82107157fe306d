//! The API's own security.

use offtake_testkit::kinesis::Stream;
use offtake_testkit::rest::{Rest, answer};
use offtake_testkit::{merged, services};
use serde_json::{Value, json};

use super::{BASIC, JAAS, serving};
use crate::sandbox;

const WORKER: &[&str] = &["w.properties"];

#[tokio::test(flavor = "multi_thread")]
async fn a_web_page_cannot_drive_a_loopback_worker() {
    let sandbox = sandbox();
    sandbox.write(
        "w.properties",
        "access.control.allow.origin=https://console.example\nrest.allowed.hosts=sidecar",
    );
    let (_worker, rest) = serving(&sandbox, WORKER).await;
    let cases = [
        ("GET /connectors", "host", "rebound.example:8083", 403),
        ("GET /connectors", "host", "localhost.example", 403),
        ("GET /connectors", "host", "Sidecar:80", 200),
        ("GET /connectors", "host", "localhost:8083", 200),
        ("POST /connectors/c/restart", "origin", "https://other.example", 403),
        ("POST /connectors/c/restart", "origin", "null", 403),
        ("POST /connectors/c/restart", "origin", &rest.url, 404),
        ("GET /connectors", "origin", "https://console.example", 200),
        ("DELETE /connectors/c", "origin", "https://console.example", 403),
        ("POST /connectors", "content-type", "text/plain", 415),
        ("POST /connectors/c/restart", "content-type", "application/x-www-form-urlencoded", 415),
    ];
    for (line, name, value, expected) in cases {
        assert_eq!(
            answer(rest.request(line).header(name, value)).await.0,
            expected,
            "{line} with {name}: {value}"
        );
    }
    let post = |body: String| {
        answer(
            rest.request("POST /connectors").header("content-type", "application/json").body(body),
        )
    };
    assert_eq!(post(" ".repeat((1 << 20) + 1)).await.0, 413);
    assert_eq!(post("[".repeat(500_000)).await.0, 400);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_config_from_rest_reaches_only_allowed_files_and_providers() {
    let stream = Stream::local(1).await;
    stream.put_orders(0..3).await;
    let sandbox = sandbox().env("PRIVATE", "hunter2");
    sandbox.write("w.properties", "rest.allowed.paths=allowed");
    sandbox.write("allowed/.keep", "");
    std::os::unix::fs::symlink(sandbox.path(""), sandbox.path("allowed/up")).unwrap();
    std::os::unix::fs::symlink(sandbox.path("new"), sandbox.path("allowed/dangling")).unwrap();
    let (mut worker, rest) = serving(&sandbox, WORKER).await;
    let file = |path| json!({"destination.type": "file", "destination.file.path": path});
    let federated =
        json!({"type": "external_account", "credential_source": {"file": "w.properties"}});
    let outside = [
        file("new"),
        file("allowed-not/new"),
        file("allowed/../new"),
        file("allowed/missing/../../new"),
        file("allowed/up/new"),
        file("allowed/dangling"),
        json!({"destination.type": "sql", "destination.sql.url": "sqlite:new", "destination.sql.table": "t"}),
        json!({"gcp.credentials.file.path": "w.properties"}),
        json!({"gcp.credentials.json": federated.to_string()}),
        json!({"producer.override.ssl.truststore.location": "w.properties"}),
    ];
    for settings in outside {
        let (status, reply) =
            rest.call("PUT /connectors/c/config", stream.connector(settings.clone())).await;
        assert!(
            status == 400 && reply["message"].as_str().unwrap().contains("rest.allowed.paths"),
            "{settings}: {reply}"
        );
    }
    let (status, reply) = rest
        .call(
            "PUT /connectors/c/config",
            stream.connector(json!({"kafka.topic": "${env:PRIVATE}"})),
        )
        .await;
    assert!(status == 400 && !reply.to_string().contains("hunter2"), "{reply}");

    rest.create("../../up", stream.connector(file("allowed/sub/out"))).await;
    worker
        .until("the records", async |_| sandbox.read("allowed/sub/out").lines().count() == 3)
        .await;
    assert_eq!(rest.get("/connectors/..%2F..%2Fup").await["name"], "../../up");
    assert!(!sandbox.path("new").exists());
}

#[tokio::test(flavor = "multi_thread")]
async fn basic_authentication_follows_connects_extension_and_fails_closed() {
    let sandbox = sandbox().env("KAFKA_OPTS", "-Xmx1g -Djava.security.auth.login.config=jaas.conf");
    sandbox.write("w.properties", BASIC);
    sandbox.run(&["validate", "w.properties"]).await.failure(2, &["jaas.conf cannot be read"]);
    sandbox.write("jaas.conf", JAAS);
    sandbox.write("users", "# nobody");
    sandbox.run(&["validate", "w.properties"]).await.failure(2, &["lists no users"]);
    sandbox.write("users", "admin: hunter2\n");

    let mut worker = sandbox.spawn(&["standalone", "w.properties", "--listen", "127.0.0.1:0"]);
    let rest = Rest::announced_by(&mut worker).await;
    let status = async |password| {
        answer(rest.request("GET /connectors").basic_auth("admin", password)).await.0
    };
    worker
        .until("the right password to work", async |_| status(Some("hunter2")).await == 200)
        .await;
    assert_eq!(
        [
            status(Some("hunter")).await,
            status(None).await,
            rest.call("GET /admin/loggers", Value::Null).await.0
        ],
        [401; 3]
    );
    sandbox
        .run(&["offsets", "--worker", &rest.url.replace("://", "://admin:hunter2@")])
        .await
        .success();
    let refused = sandbox
        .run(&["offsets", "--worker", &rest.url.replace("://", "://admin:hunter3@")])
        .await
        .failure(1, &["401"]);
    assert!(!(refused.stderr + &worker.stderr()).contains("hunter"));

    sandbox.write("w.properties", "rest.extension.classes=com.example.Sso");
    sandbox
        .run(&["validate", "w.properties"])
        .await
        .failure(2, &["com.example.Sso", "BasicAuthSecurityRestExtension"]);
}

#[tokio::test(flavor = "multi_thread")]
async fn validation_hides_secrets_and_a_busy_port_is_explained() {
    let (sandbox, other) = (sandbox(), sandbox());
    let (_worker, rest) = serving(&sandbox, &[]).await;
    let config = merged(
        Stream::local(1).await.connector(json!({"aws.secret.access.key": "hunter2"})),
        json!({"name": "c", "kinesis.regoin": "x"}),
    );
    let report = rest.ok("PUT /connector-plugins/KinesisSource/config/validate", config).await;
    assert!(
        report["error_count"] == 1
            && report.to_string().contains("did you mean")
            && !report.to_string().contains("hunter2")
    );
    other
        .run(&["standalone", "--listen", rest.worker_id()])
        .await
        .failure(1, &["cannot listen", "--listen"]);
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs kafka's certificates"]
async fn https_serves_clients_with_a_certificate() {
    let read =
        |name: &str| std::fs::read(format!("{}/{name}", services::address("certs"))).unwrap();
    let sandbox = sandbox();
    sandbox.write("server.pem", [read("server.key"), read("server.pem")].concat());
    sandbox.write("ca.pem", read("ca.pem"));
    sandbox.write(
        "w.properties",
        "listeners=https://127.0.0.1:0\nadmin.listeners=\nlisteners.https.ssl.client.auth=required\n\
         listeners.https.ssl.keystore.location=server.pem\nlisteners.https.ssl.truststore.location=ca.pem",
    );
    let mut worker = sandbox.spawn(&["standalone", "w.properties"]);
    let url = Rest::announced_by(&mut worker).await.url;
    let client = || {
        reqwest::Client::builder()
            .no_proxy()
            .tls_certs_only([reqwest::Certificate::from_pem(&read("ca.pem")).unwrap()])
    };
    let identity =
        reqwest::Identity::from_pem(&[read("client.key"), read("client.pem")].concat()).unwrap();
    let known = Rest { url: url.clone(), client: client().identity(identity).build().unwrap() };
    worker.until("its health", async |_| known.is_healthy().await).await;
    assert_eq!(known.call("GET /admin/loggers", Value::Null).await.0, 404);
    assert!(!Rest { url, client: client().build().unwrap() }.is_healthy().await);
}
