//! The commands in the Dockerfile and the compose file. There is no Docker engine here, so the built
//! binary runs them.

use offtake_testkit::kafka::Topic;
use offtake_testkit::kinesis::Stream;
use offtake_testkit::process::{Exit, NOWHERE, Process, Sandbox};
use offtake_testkit::rest::Rest;
use offtake_testkit::services::{self, repository};
use offtake_testkit::tcp::{Relay, free_port};
use offtake_testkit::{serve, unique};
use serde_json::Value;
use tokio::process::Command;

use crate::sandbox;

/// What follows this instruction in the Dockerfile.
fn instruction(name: &str) -> String {
    let file = std::fs::read_to_string(repository().join("Dockerfile")).unwrap();
    file.lines().find_map(|line| line.strip_prefix(name)).unwrap().trim().to_owned()
}

fn words(json: &str) -> Vec<String> {
    serde_json::from_str(json).unwrap()
}

fn spawn(container: &Sandbox, command: &[String]) -> Process {
    assert_eq!(command[0], "offtake");
    container.spawn(&command[1..].iter().map(String::as_str).collect::<Vec<_>>())
}

/// As `docker run IMAGE ARGUMENT...`.
fn start(container: &Sandbox, arguments: Vec<String>) -> Process {
    let arguments = if arguments.is_empty() { words(&instruction("CMD")) } else { arguments };
    spawn(container, &[words(&instruction("ENTRYPOINT")), arguments].concat())
}

async fn check_health(container: &Sandbox) -> Exit {
    spawn(container, &words(instruction("HEALTHCHECK").split_once("CMD").unwrap().1)).wait().await
}

async fn until_healthy(container: &Sandbox, worker: &mut Process) {
    Rest::announced_by(worker).await;
    worker.until("health", async |_| check_health(container).await.code == Some(0)).await;
}

/// The variables that Confluent's image demands.
fn container(servers: &str) -> Sandbox {
    let group = unique("group");
    let mut container = sandbox()
        .env("CONNECT_BOOTSTRAP_SERVERS", servers)
        .env("CONNECT_GROUP_ID", &group)
        .env("CONNECT_REST_ADVERTISED_HOST_NAME", "connect")
        .env("CONNECT_KEY_CONVERTER", "org.apache.kafka.connect.storage.StringConverter")
        .env("CONNECT_VALUE_CONVERTER", "org.apache.kafka.connect.json.JsonConverter")
        .env("CONNECT_OFFSET_STORAGE_PARTITIONS", "2");
    for kind in ["CONFIG", "OFFSET", "STATUS"] {
        container = container
            .env(&format!("CONNECT_{kind}_STORAGE_TOPIC"), format!("{group}-{kind}"))
            .env(&format!("CONNECT_{kind}_STORAGE_REPLICATION_FACTOR"), "1");
    }
    container
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs kafka"]
async fn with_no_command_it_joins_a_cluster_and_is_healthy_only_then() {
    let (broker, port) = (Relay::before_kafka(&services::address("kafka")).await, free_port());
    broker.set_up(false);
    let container = container(&broker.address).env("CONNECT_REST_PORT", port.to_string());
    let mut worker = start(&container, Vec::new());
    // On loopback, a published port would not reach it.
    assert_eq!(Rest::announced_by(&mut worker).await.url, format!("http://0.0.0.0:{port}"));
    check_health(&container).await.failure(1, &["503", "still starting"]);

    broker.set_up(true);
    until_healthy(&container, &mut worker).await;
    worker.terminate().await.success();
    let gone = container.env("CONNECT_LISTENERS", format!("http://{NOWHERE}"));
    check_health(&gone).await.failure(1, &["cannot reach the worker"]);
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs kafka"]
async fn behind_https_and_a_login_the_check_uses_the_probe_listener() {
    let certificates = services::address("certs");
    let read = |name| std::fs::read_to_string(format!("{certificates}/server.{name}")).unwrap();
    let container = container(&services::address("kafka"))
        .env("CONNECT_LISTENERS", format!("https://127.0.0.1:{}", free_port()))
        .env("CONNECT_LISTENERS_HTTPS_SSL_KEYSTORE_TYPE", "PEM")
        .env("CONNECT_LISTENERS_HTTPS_SSL_KEYSTORE_LOCATION", "server.pem")
        .env("CONNECT_REST_EXTENSION_CLASSES", "BasicAuthSecurityRestExtension")
        .env("KAFKA_OPTS", "-Djava.security.auth.login.config=jaas.conf")
        .env("CONNECT_PROBE_LISTENERS", format!("http://127.0.0.1:{}", free_port()));
    container.write("server.pem", read("key") + &read("pem"));
    container
        .write("jaas.conf", r#"KafkaConnect { PropertyFileLoginModule required file="users"; };"#);
    container.write("users", "admin: hunter2");
    let mut worker = start(&container, Vec::new());
    until_healthy(&container, &mut worker).await;

    let without = container.env("CONNECT_PROBE_LISTENERS", "");
    check_health(&without).await.failure(1, &["probe.listeners"]);
}

#[tokio::test(flavor = "multi_thread")]
async fn the_check_takes_a_workers_file_and_is_not_fooled_by_another_server() {
    let sandbox = sandbox().env("PORT", free_port().to_string());
    sandbox.write("w.properties", "listeners=http://localhost:${env:PORT}");
    let mut worker = sandbox.spawn(&["standalone", "w.properties"]);
    Rest::of(&mut worker).await;
    assert_eq!(sandbox.run(&["health", "w.properties"]).await.success().stdout(), "healthy\n");

    let other = serve(axum::Router::new().fallback(async || "welcome")).await;
    sandbox.run(&["health", "--worker", &other]).await.failure(1, &["no worker"]);
    sandbox.run(&["health", "absent.properties"]).await.failure(2, &["absent.properties"]);
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs deployment and kafka"]
async fn the_compose_worker_delivers_and_its_console_is_published() {
    let host = sandbox();
    let output = Command::new(services::address("compose"))
        .args(["config", "--format=json"])
        .current_dir(repository())
        .env_clear()
        .env("HOME", host.path(""))
        .output()
        .await
        .unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    let project: Value = serde_json::from_slice(&output.stdout).unwrap();
    let service = &project["services"]["worker"];
    let (exposed, published) = (instruction("EXPOSE"), &service["ports"][0]);
    assert_eq!(published["target"].to_string(), exposed);
    assert_eq!(published["host_ip"], "127.0.0.1", "the API has no login");

    // The same files and arguments, with this test's servers in place of the other containers.
    let (topic, port) = (Topic::shared(1).await, free_port());
    let kinesis = serve(offtake_testkit::kinesis::emulator()).await;
    Stream::create(&kinesis, "orders", 2).await.put_orders(0..3).await;
    let mut container = sandbox();
    for (name, value) in service["environment"].as_object().unwrap() {
        container = container.env(name, value.as_str().unwrap());
    }
    let container = container
        .env("AWS_ENDPOINT_URL", &kinesis)
        .env("PUBSUB_EMULATOR_HOST", NOWHERE)
        .env("OFFTAKE_HEALTH_URL", format!("http://127.0.0.1:{port}"));
    let localised = |argument: String| {
        let Some(file) = argument.strip_prefix('/') else {
            return argument.replace(&exposed, &port.to_string());
        };
        let content = std::fs::read_to_string(repository().join(file))
            .unwrap()
            .replace("kafka:9092", &topic.servers)
            .replace(r#""kafka.topic": "orders""#, &format!(r#""kafka.topic": "{}""#, topic.name));
        container.write(file, content);
        file.to_owned()
    };
    let arguments = words(&service["command"].to_string()).into_iter().map(localised).collect();
    let mut worker = start(&container, arguments);
    assert_eq!(Rest::announced_by(&mut worker).await.url, format!("http://0.0.0.0:{port}"));
    until_healthy(&container, &mut worker).await;
    let console = Rest::new(&format!("http://127.0.0.1:{port}")).get("/ui").await;
    assert!(console.as_str().unwrap().contains("<title>"), "{console}");
    worker.until("the orders", async |_| topic.count().await == 3).await;
}
