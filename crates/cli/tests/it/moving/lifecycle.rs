//! What scripts and operators that were written for Connect expect of a connector's life.

use offtake_testkit::cluster::Cluster;
use offtake_testkit::kafka::Topic;
use offtake_testkit::kinesis::Stream;
use offtake_testkit::orders::{self, Audit};
use offtake_testkit::rest::Rest;
use offtake_testkit::{services, unique, until};
use serde_json::{Value, json};

use crate::api::serving;
use crate::cluster::handover::JvmWorker;
use crate::jvm::worker::JSON_CONVERTERS;
use crate::sandbox;

const PROVIDER: &str = "config.providers=dir\nconfig.providers.dir.class=DirectoryConfigProvider";

/// Restarted tasks count from zero again.
async fn records_read(rest: &Rest) -> u64 {
    let rows = rest.get("/offtake/status").await;
    rows.as_array().unwrap().iter().filter_map(|row| row["progress"]["records"].as_u64()).sum()
}

#[tokio::test(flavor = "multi_thread")]
async fn the_same_config_restarts_tasks_only_if_a_reference_has_changed() {
    let (stream, sandbox) = (Stream::local(1).await, sandbox());
    sandbox.write("w.properties", PROVIDER);
    sandbox.write("mount/topic", "first");
    sandbox.write("mount/stream", "missing");
    let (mut worker, rest) = serving(&sandbox, &["w.properties"]).await;
    let references =
        json!({"kafka.topic": "${dir:mount:topic}", "kinesis.stream": "${dir:mount:stream}"});
    let put =
        async || rest.ok("PUT /connectors/c/config", stream.connector(references.clone())).await;
    put().await;
    rest.status_when("c", |status| status["tasks"][0]["state"] == "FAILED").await;

    sandbox.write("mount/stream", &stream.name);
    put().await;
    stream.put_orders(0..1).await;
    worker.until("the failed task to work", async |_| records_read(&rest).await == 1).await;
    put().await;
    assert_eq!(records_read(&rest).await, 1);

    sandbox.write("mount/topic", "second");
    put().await;
    worker.until("a new task", async |_| records_read(&rest).await == 0).await;
    stream.put_orders(1..2).await;
    worker.until_printed(2).await;
    let printed = worker.terminate().await.success().documents();
    assert_eq!(printed.iter().map(|own| &own["topic"]).collect::<Vec<_>>(), ["first", "second"]);
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs kafka"]
async fn the_same_config_has_every_worker_of_a_cluster_read_its_references() {
    let stream = Stream::local(2).await;
    let (first, second) = (Topic::shared(1).await, Topic::shared(1).await);
    let mut cluster = Cluster::new(sandbox(), &first.servers, PROVIDER);
    cluster.sandbox.write("mount/topic", &first.name);
    cluster.grow_to(2).await;
    let config = stream.connector(
        json!({"kafka.topic": "${dir:mount:topic}", "tasks.max": 2, "output.value.field": "data"}),
    );
    cluster.rest(0).create("c", config.clone()).await;
    cluster.until_balanced("c", 2).await;
    stream.put_orders(0..100).await;
    let counts =
        async || [records_read(cluster.rest(0)).await, records_read(cluster.rest(1)).await];
    until("the first orders", async || counts().await.iter().sum::<u64>() == 100).await;

    cluster.sandbox.write("mount/topic", &second.name);
    cluster.rest(0).ok("PUT /connectors/c/config", config).await;
    for (worker, rest) in &mut cluster.workers {
        worker.until("a new task", async |_| records_read(rest).await == 0).await;
    }
    stream.put_orders(100..200).await;
    until("the next orders", async || second.count().await >= 100).await;
    Audit::of(0..100, first.order_ids().await).assert_exactly_once();
    Audit::of(100..200, second.order_ids().await).assert_exactly_once();
}

#[tokio::test(flavor = "multi_thread")]
async fn a_connector_created_paused_has_no_tasks_until_it_is_resumed() {
    let (stream, sandbox) = (Stream::local(1).await, sandbox());
    stream.put_orders(0..3).await;
    let (mut worker, rest) = serving(&sandbox, &[]).await;
    let config = stream.connector(json!({"output.value.field": "data"}));
    let body = json!({"name": "c", "config": config, "initial_state": "PAUSED"});
    assert_eq!(rest.ok("POST /connectors", body).await["tasks"], json!([]));
    rest.until_state("c", "PAUSED", 0).await;
    assert_eq!(rest.get("/connectors/c/tasks").await, json!([]));
    assert_eq!(rest.call("GET /connectors/c/tasks/0/status", Value::Null).await.0, 404);

    rest.tell("PUT /connectors/c/resume").await;
    worker.until_printed(3).await;
    rest.tell("PUT /connectors/c/pause").await;
    rest.until_state("c", "PAUSED", 1).await;
    assert_eq!(orders::ids(&worker.stdout()), [0, 1, 2]);
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs connect and kinesis"]
async fn paused_connectors_of_a_jvm_cluster_keep_the_tasks_that_they_had() {
    let stream = Stream::create(&services::address("kinesis"), &unique("stream"), 2).await;
    let topic = Topic::shared(1).await;
    let config = stream.connector(json!({"kafka.topic": topic.name, "tasks.max": "2"}));
    let mut cluster = Cluster::new(sandbox(), &topic.servers, JSON_CONVERTERS);
    let jvm = JvmWorker::start(&cluster).await;
    jvm.rest.create("ran", config.clone()).await;
    jvm.rest.until_state("ran", "RUNNING", 2).await;
    jvm.rest.tell("PUT /connectors/ran/pause").await;
    jvm.rest.until_state("ran", "PAUSED", 2).await;
    let body = json!({"name": "new", "config": config, "initial_state": "PAUSED"});
    // It answers 409 while it rebalances.
    until("its creation", async || jvm.rest.call("POST /connectors", body.clone()).await.0 == 201)
        .await;
    jvm.rest.until_state("new", "PAUSED", 0).await;
    jvm.stop().await;

    cluster.grow_to(1).await;
    cluster.rest(0).until_state("ran", "PAUSED", 2).await;
    cluster.rest(0).until_state("new", "PAUSED", 0).await;
}
