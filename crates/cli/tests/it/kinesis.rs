//! Start positions, shard lineage and bad records.

use std::time::{SystemTime, UNIX_EPOCH};

use offtake_testkit::kinesis::{Stream, shard_id};
use offtake_testkit::kinesis_proxy::{Action, KinesisProxy};
use offtake_testkit::orders::{self, Audit};
use offtake_testkit::process::Sandbox;
use offtake_testkit::{merged, until};
use serde_json::{Value, json};

use crate::{ALONE, with_connector};

/// A sandbox whose connector prints bare payloads.
pub fn printing(stream: &Stream, more: Value) -> Sandbox {
    with_connector(&merged(stream.connector(json!({"output.value.field": "data"})), more))
}

pub async fn printed_ids(sandbox: &Sandbox) -> Vec<u64> {
    orders::ids(&sandbox.catch_up(ALONE).await.success().stdout())
}

/// Lets the clock pass the next two whole seconds, and returns the first in epoch milliseconds.
async fn seconds_pass() -> u64 {
    let now = || SystemTime::now().duration_since(UNIX_EPOCH).unwrap().as_secs();
    let next = now() + 1;
    until("the clock", async || now() > next).await;
    next * 1000
}

#[tokio::test(flavor = "multi_thread")]
async fn parents_come_before_children_across_tasks_and_ended_shards_are_left_alone() {
    let stream = Stream::local(1).await;
    stream.put_orders(0..300).await;
    stream.split(0).await;
    stream.split(1).await;
    stream.put_orders(300..600).await;
    stream.merge(4, 2).await;
    stream.put_orders(600..900).await;
    let proxy = KinesisProxy::start(&stream.endpoint, |_| Action::Forward).await;
    let sandbox = printing(
        &stream,
        json!({"tasks.max": 4, "kinesis.record.limit": 100, "kinesis.base.url": proxy.endpoint}),
    );
    Audit::of(0..900, printed_ids(&sandbox).await).assert_exactly_once();

    let earlier = proxy.calls("GetShardIterator").len();
    assert_eq!(printed_ids(&sandbox).await, [0; 0]);
    let mut opened: Vec<_> = proxy.calls("GetShardIterator")[earlier..]
        .iter()
        .map(|call| call.request["ShardId"].to_string())
        .collect();
    opened.sort();
    assert_eq!(opened, [3, 5].map(|open| json!(shard_id(open)).to_string()));
}

#[tokio::test(flavor = "multi_thread")]
async fn shards_born_while_running_are_read() {
    let stream = Stream::local(1).await;
    let sandbox =
        printing(&stream, json!({"tasks.max": 2, "kinesis.shard.discovery.ms": 3_600_000}));
    let mut worker = sandbox.start(ALONE);
    stream.put_orders(0..50).await;
    worker.until_printed(50).await;
    stream.split(0).await;
    stream.put_orders(50..100).await;
    worker.until_printed(100).await;
    worker.until("offsets while it runs", async |_| sandbox.offsets().await.len() == 3).await;
    Audit::of(0..100, orders::ids(&worker.terminate().await.success().stdout()))
        .assert_exactly_once();
}

#[tokio::test(flavor = "multi_thread")]
async fn latest_is_fixed_once_even_if_no_record_was_read() {
    let stream = Stream::local(2).await;
    stream.put_orders(0..20).await;
    seconds_pass().await;
    seconds_pass().await;
    let sandbox = printing(&stream, json!({"kinesis.position": " latest ", "tasks.max": 2}));
    assert_eq!(printed_ids(&sandbox).await, [0; 0]);
    assert_eq!(sandbox.offsets().await, [Value::Null; 0]);

    stream.put_orders(20..60).await;
    stream.split(0).await;
    stream.put_orders(60..100).await;
    seconds_pass().await;
    Audit::of(20..100, printed_ids(&sandbox).await).assert_exactly_once();
}

#[tokio::test(flavor = "multi_thread")]
async fn at_timestamp_skips_what_came_before() {
    let stream = Stream::local(2).await;
    stream.put_orders(0..20).await;
    let millis = seconds_pass().await;
    stream.put_orders(20..40).await;
    let sandbox = printing(
        &stream,
        json!({"kinesis.position": "AT_TIMESTAMP", "kinesis.shard.timestamp": millis}),
    );
    Audit::of(20..40, printed_ids(&sandbox).await).assert_exactly_once();
}

#[tokio::test(flavor = "multi_thread")]
async fn a_parent_that_is_filtered_out_blocks_no_child() {
    let stream = Stream::local(1).await;
    stream.put_orders(0..20).await;
    stream.split(0).await;
    stream.put_orders(20..40).await;
    let sandbox = printing(&stream, json!({"kinesis.shard.id": "SHARDID-0+[12]"}));
    Audit::of(20..40, printed_ids(&sandbox).await).assert_exactly_once();
    printing(&stream, json!({"kinesis.shard.id": "nothing"}))
        .catch_up(ALONE)
        .await
        .failure(1, &["matches kinesis.shard.id"]);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_bad_record_stops_the_task_just_before_it_unless_tolerated() {
    let stream = Stream::local(1).await;
    let good = stream.put("a", &orders::payload(0)).await;
    let bad = stream.put("a", b"top secret, and not JSON").await;
    stream.put("a", &orders::payload(1)).await;
    let sandbox = printing(&stream, json!({}));
    for expected in [&[0][..], &[]] {
        let exit = sandbox
            .catch_up(ALONE)
            .await
            .failure(1, &[&shard_id(0), &bad, "not JSON", "errors.tolerance=all"]);
        assert_eq!(orders::ids(&exit.stdout()), expected);
        assert!(!exit.stderr.contains("top secret"));
        assert_eq!(sandbox.offsets().await[0]["value"], json!({"sequenceNumber": good}));
    }
    sandbox.write_json(
        "c.json",
        &stream.connector(json!({"output.value.field": "data", "errors.tolerance": "ALL"})),
    );
    assert_eq!(
        orders::ids(&sandbox.catch_up(ALONE).await.failure(0, &[&bad, "skipped=1"]).stdout()),
        [1]
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn offsets_of_a_recreated_stream_are_refused() {
    let stream = Stream::local(1).await;
    stream.put_orders(0..5).await;
    let sandbox = printing(&stream, json!({}));
    assert_eq!(printed_ids(&sandbox).await.len(), 5);
    stream.delete().await;
    sandbox
        .catch_up(ALONE)
        .await
        .failure(1, &["ResourceNotFoundException", "check kinesis.stream"]);
    seconds_pass().await;
    Stream::create(&stream.endpoint, &stream.name, 1).await;
    sandbox
        .catch_up(ALONE)
        .await
        .failure(1, &["deleted and recreated", "reset the connector's offsets"]);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_preview_follows_the_lineage_and_commits_nothing() {
    let stream = Stream::local(1).await;
    stream.put_orders(0..3).await;
    stream.split(0).await;
    stream.put_orders(3..30).await;
    let sandbox = printing(
        &stream,
        json!({"tasks.max": 3, "destination.type": "file", "destination.file.path": "out"}),
    );
    let shown =
        orders::ids(&sandbox.run(&["preview", "c.json", "--limit", "5"]).await.success().stdout());
    assert_eq!((shown.len(), &shown[..3]), (5, &[0, 1, 2][..]));
    assert_eq!(
        sandbox.run(&["preview", "c.json", "--limit", "99"]).await.success().documents().len(),
        30
    );
    assert!(!sandbox.path("offtake-state").exists() && !sandbox.path("out").exists());
}

#[tokio::test(flavor = "multi_thread")]
async fn one_connectors_failure_leaves_the_others_running() {
    let stream = Stream::local(1).await;
    let sandbox = printing(&stream, json!({"task.buffer.bytes": 1024}));
    sandbox.write_json("broken.json", &stream.connector(json!({"kinesis.stream": "missing"})));
    let mut worker = sandbox.start(&["c.json", "broken.json"]);
    worker.until_logged("ResourceNotFoundException").await;
    stream.put_orders(0..100).await;
    worker.until_printed(100).await;
    worker.terminate().await.success();
}
