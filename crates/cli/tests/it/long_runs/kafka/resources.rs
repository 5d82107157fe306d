//! The threads and descriptors that connectors take, and what happens when there are too few.

use std::collections::BTreeSet;
use std::fs;

use offtake_testkit::kafka::Topic;
use offtake_testkit::kinesis::Stream;
use offtake_testkit::merged;
use offtake_testkit::process::{Process, Sandbox};
use offtake_testkit::rest::Rest;
use serde_json::{Value, json};

use super::{Mode, STANDALONE};

/// Workers in it run under the limits that `start` is given.
fn limited_sandbox(topic: &Topic, mode: Mode) -> Sandbox {
    let sandbox = Sandbox::new("prlimit");
    sandbox.write("w.properties", topic.worker(&mode.worker(topic)));
    sandbox
}

/// Starts a worker with the connectors `c0`, `c1` and so on. `limits` are options of `prlimit`.
fn start(sandbox: &Sandbox, limits: &[&str], connectors: &[Value]) -> Process {
    let files: Vec<_> = (0..connectors.len()).map(|number| format!("c{number}.json")).collect();
    for (file, connector) in files.iter().zip(connectors) {
        sandbox.write_json(file, connector);
    }
    let files: Vec<_> = files.iter().map(String::as_str).collect();
    sandbox.spawn(&[limits, &["--", env!("CARGO_BIN_EXE_offtake")], STANDALONE, &files].concat())
}

fn connector(stream: &Stream, topic: &Topic) -> Value {
    stream.connector(json!({
        "kafka.topic": topic.name,
        "output.value.field": "data",
        "errors.retry.delay.max.ms": 1000,
    }))
}

/// For a stream that has its record already. Many connectors that poll it would take much CPU.
fn one_read(stream: &Stream, topic: &Topic) -> Value {
    merged(connector(stream, topic), json!({"kinesis.empty.records.backoff.ms": 60_000}))
}

/// The threads of librdkafka, and those that poll producers.
fn kafka_threads(worker: &Process) -> usize {
    let threads = fs::read_dir(format!("/proc/{}/task", worker.id())).unwrap();
    let names =
        threads.filter_map(|thread| fs::read_to_string(thread.ok()?.path().join("comm")).ok());
    names.filter(|name| name.starts_with("rdk:") || name.starts_with("producer")).count()
}

async fn until_count(worker: &mut Process, topic: &Topic, count: u64) {
    let has_all = async |_: &_| topic.count().await >= count;
    worker.until(&format!("{count} messages"), has_all).await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs kafka"]
async fn a_connector_has_no_kafka_thread_until_its_first_record_nor_after_an_idle_spell() {
    let (quiet, busy, topic) = tokio::join!(Stream::local(1), Stream::local(1), Topic::shared(1));
    let mut soon_idle = connector(&busy, &topic);
    soon_idle["producer.override.connections.max.idle.ms"] = json!(1500);
    let connectors = [vec![connector(&quiet, &topic); 5], vec![soon_idle; 5]].concat();
    let sandbox = limited_sandbox(&topic, Mode::Plain);
    let mut worker = start(&sandbox, &[], &connectors);

    for round in 0..2 {
        busy.put_orders(round..round + 1).await;
        until_count(&mut worker, &topic, 5 * (round + 1)).await;
        worker.until("no Kafka thread", async |worker| kafka_threads(worker) == 0).await;
    }
    quiet.put_orders(2..3).await;
    until_count(&mut worker, &topic, 15).await;
    assert!(kafka_threads(&worker) >= 5, "the threads of five producers were not found");
    worker.terminate().await.success();
    assert_eq!(topic.order_ids().await, [[0; 5], [1; 5], [2; 5]].concat());
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs kafka"]
async fn a_hundred_connectors_deliver_under_a_soft_limit_of_1024_descriptors() {
    let (stream, topic) = tokio::join!(Stream::local(1), Topic::shared(1));
    stream.put_orders(0..1).await;
    let sandbox = limited_sandbox(&topic, Mode::Plain);
    let mut worker = start(&sandbox, &["--nofile=1024:"], &vec![one_read(&stream, &topic); 100]);
    until_count(&mut worker, &topic, 100).await;
    let log = worker.terminate().await.success().stderr;
    assert!(!log.contains("Too many open files"), "{log}");
}

/// Each connector that has delivered its record is deleted, until all have had their turn.
async fn takes_turns(sandbox: Sandbox, topic: &Topic, limits: &[&str], cause: &str) {
    const CONNECTORS: usize = 24;
    let stream = Stream::local(1).await;
    stream.put_orders(0..1).await;
    let mut worker = start(&sandbox, limits, &vec![one_read(&stream, topic); CONNECTORS]);
    let rest = Rest::of(&mut worker).await;
    let is_short = async |_: &_| {
        let statuses = rest.get("/connectors?expand=status").await;
        let mut tasks =
            statuses.as_object().unwrap().values().map(|one| &one["status"]["tasks"][0]);
        tasks.any(|task| task["state"] == "RUNNING" && task["trace"].to_string().contains(cause))
    };
    worker.until(cause, is_short).await;

    let mut waiting: BTreeSet<_> =
        (0..CONNECTORS).map(|number| format!("/connectors/c{number}")).collect();
    let have_delivered = async |_: &_| {
        for path in waiting.clone() {
            let (_, offsets) = rest.call(&format!("GET {path}/offsets"), Value::Null).await;
            if offsets["offsets"][0].is_object()
                && rest.call(&format!("DELETE {path}"), Value::Null).await.0 == 204
            {
                waiting.remove(&path);
            }
        }
        waiting.is_empty()
    };
    worker.until("every connector's record", have_delivered).await;
    worker.terminate().await.success();
    assert!(topic.order_ids().await.len() >= CONNECTORS);
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs kafka"]
async fn tasks_without_descriptors_wait_until_others_are_deleted() {
    let topic = Topic::shared(1).await;
    let sandbox = limited_sandbox(&topic, Mode::Plain).env("TOKIO_WORKER_THREADS", "2");
    takes_turns(sandbox, &topic, &["--nofile=200"], "Too many open files").await;
}

/// The limit on processes does not bind root. With stacks this large, the one on address space
/// allows about 100 threads, and starting one more fails in the same way.
#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs kafka"]
async fn tasks_without_threads_wait_until_others_are_deleted() {
    const STACK: u64 = 1 << 30;
    let topic = Topic::shared(1).await;
    let sandbox = limited_sandbox(&topic, Mode::Transactions)
        .env("RUST_MIN_STACK", STACK.to_string())
        .env("TOKIO_WORKER_THREADS", "2");
    let limits = [format!("--stack={STACK}"), format!("--as={}", 100 * STACK)];
    takes_turns(sandbox, &topic, &[&limits[0], &limits[1]], "Resource temporarily unavailable")
        .await;
}
