//! Strimzi's config providers, against a stand-in for the Kubernetes API. What all providers that ask
//! a service have in common is tested here too.

use std::sync::{Arc, Mutex};
use std::time::Instant;

use axum::extract::State;
use axum::http::{HeaderMap, StatusCode, Uri};
use axum::{Json, Router};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use offtake_testkit::process::Sandbox;
use offtake_testkit::serve;
use offtake_testkit::tls::TlsFront;
use serde_json::{Value, json};

use super::file_stream::source;
use crate::api::serving;
use crate::{TO_KAFKA, sandbox};

const WORKER: &str = "config.providers=secrets,maps,old
config.providers.secrets.class=io.strimzi.kafka.KubernetesSecretConfigProvider
config.providers.secrets.param.service.account.dir=account
config.providers.maps.class=io.strimzi.kafka.KubernetesConfigMapConfigProvider
config.providers.maps.param.service.account.dir=${old:ACCOUNT}
config.providers.old.class=io.strimzi.kafka.EnvVarConfigProvider
rest.readable.paths=.
";
const PASSWORD: &str = "Hunter2-from-the-cluster";

#[derive(Default)]
struct Cluster {
    token: &'static str,
    /// The `file` of the secret `shop/app`.
    file: &'static str,
    is_down: bool,
    /// The last part of each call's path.
    calls: Vec<String>,
}

type Shared = Arc<Mutex<Cluster>>;

async fn answer(
    State(cluster): State<Shared>,
    uri: Uri,
    headers: HeaderMap,
) -> Result<Json<Value>, StatusCode> {
    let path = uri.path().strip_prefix("/api/v1/namespaces/").unwrap();
    cluster.lock().unwrap().calls.push(path.rsplit('/').next().unwrap().into());
    if path == "shop/secrets/slow" {
        std::future::pending::<()>().await;
    }
    let cluster = cluster.lock().unwrap();
    if headers["authorization"] != format!("Bearer {}", cluster.token) {
        return Err(StatusCode::UNAUTHORIZED);
    }
    let encode = |bytes: &[u8]| BASE64_STANDARD.encode(bytes);
    let data = match path {
        _ if cluster.is_down => return Err(StatusCode::SERVICE_UNAVAILABLE),
        "shop/secrets/app" => json!({
            "file": encode(cluster.file.as_bytes()), "size": encode(b"7"),
            "password": encode(PASSWORD.as_bytes()), "store.p12": encode(b"\xfe\xed"),
        }),
        "other/configmaps/names" => json!({"topic": "orders"}),
        "other/secrets/app" => return Err(StatusCode::FORBIDDEN),
        _ => return Err(StatusCode::NOT_FOUND),
    };
    Ok(Json(json!({"apiVersion": "v1", "data": data})))
}

/// A sandbox that looks like a pod of the namespace `shop`.
async fn pod() -> (Sandbox, Shared) {
    let cluster =
        Arc::new(Mutex::new(Cluster { token: "first", file: "in.txt", ..Cluster::default() }));
    let url = serve(Router::new().fallback(answer).with_state(cluster.clone())).await;
    let front = TlsFront::start(&url, "http/1.1").await;
    let (host, port) = front.address.split_once(':').unwrap();
    let sandbox = sandbox()
        .env("KUBERNETES_SERVICE_HOST", host)
        .env("KUBERNETES_SERVICE_PORT", port)
        .env("ACCOUNT", "account");
    sandbox.write("account/ca.crt", &front.certificate);
    sandbox.write("account/token", "first");
    sandbox.write("account/namespace", "shop");
    sandbox.write("w.properties", WORKER);
    sandbox.write("in.txt", "one\n");
    (sandbox, cluster)
}

fn calls_for(cluster: &Shared, name: &str) -> usize {
    cluster.lock().unwrap().calls.iter().filter(|own| *own == name).count()
}

#[tokio::test(flavor = "multi_thread")]
async fn secrets_and_config_maps_are_read_by_a_worker_and_never_by_validate() {
    let (sandbox, cluster) = pod().await;
    let own =
        "offset.flush.interval.ms=${secrets:app:size}\nbootstrap.servers=${maps:kafka:servers}";
    sandbox.write("w.properties", format!("{WORKER}{own}"));
    let references = json!({
        "file": "${secrets:shop/app:file}", "batch.size": "${secrets:shop/app:size}",
        "topic": "${maps:other/names:topic}-${old:ACCOUNT}",
    });
    sandbox.write_json("c.json", &source(references));
    let login = json!({
        "topic": "t", "producer.override.security.protocol": "SASL_SSL",
        "producer.override.sasl.mechanism": "PLAIN", "producer.override.sasl.jaas.config": "${secrets:app:jaas}",
    });
    sandbox.write_json("login.json", &source(login));
    let unchecked = [
        "w.properties: bootstrap.servers: was not checked, since the provider maps needs the network",
        "w.properties: offset.flush.interval.ms: was not checked",
        "c.json: batch.size: was not checked",
        "login.json: producer.override.sasl.jaas.config: was not checked",
    ];
    sandbox.run(&["validate", "w.properties", "c.json", "login.json"]).await.failure(0, &unchecked);
    assert!(cluster.lock().unwrap().calls.is_empty());

    sandbox.write("w.properties", WORKER);
    let exit = sandbox.catch_up(TO_KAFKA).await.success();
    assert_eq!(exit.documents()[0]["topic"], "orders-account");
    assert_eq!(calls_for(&cluster, "app"), 1, "one call gives all of a secret's keys");

    for (reference, message) in [
        ("${secrets:app:absent}", "it has no such key"),
        ("${secrets:app:store.p12}", "is not UTF-8"),
        ("${secrets:absent:key}", "absent is not among the secrets of namespace shop"),
        ("${secrets:other/app:key}", "needs a Role that may get secrets/app in namespace other"),
        ("${secrets:../app:key}", "expected <namespace>/<name>:<key>"),
        ("${secrets:app:password}", "batch.size: found a hidden value"),
    ] {
        sandbox.write_json("c.json", &source(json!({"batch.size": reference})));
        let exit = sandbox.run(&["preview", "w.properties", "c.json"]).await.failure(2, &[message]);
        assert!(!exit.stderr.contains(PASSWORD));
    }

    // The worker's own references are looked up before it starts.
    sandbox.write_json("c.json", &source(json!({})));
    sandbox.write(
        "w.properties",
        format!("{WORKER}offset.storage.file.filename=${{maps:other/names:topic}}"),
    );
    sandbox.catch_up(TO_KAFKA).await.success();
    assert!(sandbox.path("orders").exists());

    // The token goes only to a server that the account's own authority vouches for.
    let stranger = TlsFront::start("127.0.0.1:1", "http/1.1").await;
    sandbox.write("account/ca.crt", stranger.certificate);
    sandbox
        .run(&["preview", "w.properties", "c.json"])
        .await
        .failure(2, &["invalid peer certificate"]);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_service_that_is_slow_or_down_holds_up_only_its_connector() {
    let (sandbox, cluster) = pod().await;
    cluster.lock().unwrap().is_down = true;
    sandbox.write_json("slow.json", &source(json!({"topic": "${secrets:slow:key}"})));
    sandbox.write_json("down.json", &source(json!({"batch.size": "${secrets:app:size}"})));
    sandbox.write_json("plain.json", &source(json!({})));
    let (mut worker, rest) =
        serving(&sandbox, &["w.properties", "slow.json", "down.json", "plain.json"]).await;
    worker.until_printed(1).await;
    let is_down =
        |status: &Value| status["connector"]["trace"].to_string().contains("answered 503");
    assert_eq!(rest.status_when("down", is_down).await["connector"]["state"], "FAILED");

    // Meanwhile the kubelet has replaced the token.
    sandbox.write("account/token", "second");
    *cluster.lock().unwrap() = Cluster { token: "second", ..Cluster::default() };
    worker.until_printed(2).await;
    rest.until_state("down", "RUNNING", 1).await;
    let printed = worker.terminate().await.success().documents();
    assert_eq!([&printed[0]["topic"], &printed[1]["topic"]], ["plain", "down"]);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_task_that_retries_gets_a_changed_secret_and_asks_ever_more_seldom() {
    let (sandbox, cluster) = pod().await;
    cluster.lock().unwrap().file = "absent.txt";
    let began = Instant::now();
    sandbox.write_json("c.json", &source(json!({"file": "${secrets:app:file}"})));
    let mut worker = sandbox.start(TO_KAFKA);
    worker.until("a renewal", async |_| calls_for(&cluster, "app") == 2).await;
    cluster.lock().unwrap().file = "in.txt";
    worker.until_printed(1).await;
    // The pauses are 2 s and then 4 s, where a file is read each second.
    assert!(began.elapsed().as_secs() >= 6);
    assert_eq!(calls_for(&cluster, "app"), 3);
    worker.terminate().await.success();
}
