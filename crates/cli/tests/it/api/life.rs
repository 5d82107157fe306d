//! A connector's life over REST.

use offtake_testkit::kafka::Topic;
use offtake_testkit::kinesis::Stream;
use offtake_testkit::orders::{self, Audit};
use offtake_testkit::services::python;
use offtake_testkit::tcp::Relay;
use serde_json::{Value, json};

use super::serving;
use crate::{ALONE, sandbox, with_connector};

fn printing(stream: &Stream) -> Value {
    stream.connector(json!({"output.value.field": "data", "tasks.max": 2}))
}

#[tokio::test(flavor = "multi_thread")]
async fn connectors_and_their_states_survive_a_restart_but_those_of_files_are_not_kept() {
    let stream = Stream::local(2).await;
    let quiet = Stream::local(1).await;
    let sandbox = with_connector(&json!({"config": printing(&quiet), "initial_state": "stopped"}));
    let (mut worker, rest) = serving(&sandbox, ALONE).await;
    rest.until_state("c", "STOPPED", 0).await;
    rest.create("orders", printing(&stream)).await;
    stream.put_orders(0..50).await;
    worker.until_printed(50).await;
    rest.tell("PUT /connectors/orders/pause").await;
    rest.until_state("orders", "PAUSED", 2).await;
    stream.put_orders(50..100).await;
    assert_eq!(rest.get("/connectors").await, json!(["c", "orders"]));
    let before = worker.kill().await.stdout();

    let (mut worker, rest) = serving(&sandbox, &[]).await;
    assert_eq!(rest.get("/connectors").await, json!(["orders"]));
    rest.until_state("orders", "PAUSED", 2).await;
    rest.tell("PUT /connectors/orders/resume").await;
    worker.until_printed(50).await;
    rest.tell("DELETE /connectors/orders").await;
    let after = worker.terminate().await.success().stdout();
    Audit::of(0..100, orders::ids(&(before + &after))).assert_exactly_once();
    assert_eq!(serving(&sandbox, &[]).await.1.get("/connectors").await, json!([]));
}

#[tokio::test(flavor = "multi_thread")]
async fn offsets_are_rewound_and_reset_even_past_the_end_of_a_shard() {
    let stream = Stream::local(1).await;
    let first = stream.put("k", &orders::payload(0)).await;
    stream.put("k", &orders::payload(1)).await;
    stream.split(0).await;
    stream.put("k", &orders::payload(2)).await;
    let sandbox = sandbox();
    let (mut worker, rest) = serving(&sandbox, &[]).await;
    rest.create("c", printing(&stream)).await;
    rest.until_offsets("c", 2).await;
    let remote =
        sandbox.run(&["offsets", "--json", "--worker", &rest.url]).await.success().documents();
    assert_eq!(remote, [json!(sandbox.offsets().await)]);

    let edit = |offset| json!({"offsets": [{"partition": {"shardId": "shardId-000000000000"}, "offset": offset}]});
    rest.tell("PUT /connectors/c/stop").await;
    assert_eq!(
        rest.call("PATCH /connectors/c/offsets", edit(json!({"sequenceNumber": "soon"}))).await.0,
        400
    );
    rest.ok("PATCH /connectors/c/offsets", edit(json!({"sequenceNumber": first}))).await;
    rest.tell("PUT /connectors/c/resume").await;
    worker.until_printed(4).await;

    rest.tell("PUT /connectors/c/stop").await;
    rest.tell("DELETE /connectors/c/offsets").await;
    assert_eq!(sandbox.read("offtake-state/offsets.json").trim(), r#"{"version":1,"entries":[]}"#);
    rest.tell("PUT /connectors/c/resume").await;
    worker.until_printed(7).await;
    assert_eq!(orders::ids(&worker.stdout()), [0, 1, 2, 1, 0, 1, 2]);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_status_says_why_a_task_is_retrying_or_has_failed() {
    let stream = Stream::local(1).await;
    let relay = Relay::start(stream.endpoint.trim_start_matches("http://")).await;
    relay.set_up(false);
    let sandbox = sandbox();
    let (mut worker, rest) = serving(&sandbox, &[]).await;
    rest.create("c", stream.connector(json!({"kinesis.stream": "later", "kinesis.base.url": format!("http://{}", relay.address)}))).await;
    let has = |state: &'static str, cause: &'static str| {
        move |status: &Value| {
            status["tasks"][0]["state"] == state
                && status["tasks"][0]["trace"].as_str().unwrap_or_default().contains(cause)
        }
    };
    rest.status_when("c", has("RUNNING", "ListShards")).await;
    relay.set_up(true);
    rest.status_when("c", has("FAILED", "ResourceNotFoundException")).await;

    Stream::create(&stream.endpoint, "later", 1).await.put_orders(0..1).await;
    let restarting =
        rest.ok("POST /connectors/c/restart?includeTasks=true&onlyFailed=true", Value::Null).await;
    assert_eq!(
        (&restarting["connector"]["state"], &restarting["tasks"][0]["state"]),
        (&json!("RUNNING"), &json!("RESTARTING"))
    );
    worker.until_printed(1).await;
    assert_eq!(rest.until_state("c", "RUNNING", 1).await["tasks"][0].get("trace"), None);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_destination_that_blocks_does_not_look_healthy() {
    let stream = Stream::local(1).await;
    stream.put_orders(0..2000).await;
    let sandbox = with_connector(
        &stream.connector(json!({"destination.type": "file", "destination.file.path": "pipe"})),
    );
    assert!(
        std::process::Command::new("mkfifo").arg(sandbox.path("pipe")).status().unwrap().success()
    );
    let (_worker, rest) = serving(&sandbox, ALONE).await;
    rest.status_when("c", |status| {
        status["tasks"][0]["trace"].to_string().contains("has not answered")
    })
    .await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_change_of_config_repeats_nothing_and_log_levels_take_effect() {
    let stream = Stream::local(4).await;
    stream.put_orders(0..2000).await;
    let sandbox = sandbox();
    let (mut worker, rest) = serving(&sandbox, &[]).await;
    rest.create(
        "c",
        offtake_testkit::merged(printing(&stream), json!({"kinesis.record.limit": 50})),
    )
    .await;
    worker.until_printed(1).await;
    assert!(!worker.stderr().contains("DEBUG"));
    rest.ok("PUT /admin/loggers/root", json!({"level": "debug"})).await;
    rest.ok("PATCH /connectors/c/config", json!({"tasks.max": 3, "kinesis.record.limit": null}))
        .await;
    rest.until_state("c", "RUNNING", 3).await;
    worker.until_printed(2000).await;
    Audit::of(0..2000, orders::ids(&worker.terminate().await.failure(0, &["DEBUG"]).stdout()))
        .assert_exactly_once();
}

const DRIVE: &str = r#"
import json, sys, time
from kafka_connect import KafkaConnect

connect, config = KafkaConnect(url=sys.argv[1]), json.loads(sys.argv[2])

def until(condition):
    deadline = time.time() + 120
    while not condition():
        assert time.time() < deadline
        time.sleep(0.05)

def states():
    status = connect.get_connector_status("py")
    return [status["connector"]["state"]] + [task["state"] for task in status["tasks"]]

assert connect.get_cluster_info()["version"].startswith("4.")
assert config["connector.class"] in [plugin["class"] for plugin in connect.list_connector_plugins()]
assert connect.validate_connector_config(config["connector.class"], dict(config, name="py"))["error_count"] == 0
connect.create_connector({"name": "py", "config": config})
assert connect.list_connectors() == ["py"]
until(lambda: connect.list_connector_topics("py") == {"py": {"topics": [config["kafka.topic"]]}})
connect.pause_connector("py")
until(lambda: states() == ["PAUSED"] * 2)
connect.resume_connector("py")
connect.update_connector("py", dict(config, **{"tasks.max": "2"}))
until(lambda: states() == ["RUNNING"] * 3)
assert connect.get_connector_config("py")["tasks.max"] == "2"
assert len(connect.get_connector("py")["tasks"]) == len(connect.list_connector_tasks("py")) == 2
connect.restart_connector("py", include_tasks=True)
connect.restart_connector_task("py", 1)
until(lambda: connect.get_connector_task_status("py", 1)["state"] == "RUNNING")
connect.reset_connector_topics("py")
assert connect.list_connector_topics("py") == {"py": {"topics": []}}
connect.stop_connector("py")
until(lambda: states() == ["STOPPED"])
connect.delete_connector("py")
print(json.dumps(connect.list_connectors()))
"#;

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs kafka and python"]
async fn kafka_connect_py_drives_a_connectors_whole_life() {
    let (stream, topic) = (Stream::local(1).await, Topic::shared(1).await);
    stream.put_orders(0..10).await;
    let sandbox = sandbox();
    sandbox.write("w.properties", topic.worker(""));
    let (_worker, rest) = serving(&sandbox, &["w.properties"]).await;
    let config = stream.connector(json!({"kafka.topic": topic.name, "output.value.field": "data"}));
    assert_eq!(python(DRIVE, &[&rest.url, &config.to_string()]).await.trim(), "[]");
    Audit::of(0..10, topic.order_ids().await).assert_exactly_once();
}
