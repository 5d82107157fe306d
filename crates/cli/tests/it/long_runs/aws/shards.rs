//! Shards that expire, and the calls that draw on shared quotas.

use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicUsize};

use chrono::Utc;
use offtake_testkit::kafka::Topic;
use offtake_testkit::kinesis::shard_id;
use offtake_testkit::kinesis_proxy::{Action, Call};
use offtake_testkit::orders::{self, Audit};
use offtake_testkit::process::Sandbox;
use offtake_testkit::rest::Rest;
use offtake_testkit::{merged, unique};
use serde_json::{Value, json};

use super::{CONSUMERS, Kinesis, assert_printed_once};
use crate::ALONE;
use crate::kinesis::printed_ids;
use crate::sources::change;

const HOUR: i64 = 3_600_000;

fn edited(call: &Call, edit: impl FnOnce(&mut Value) + Send + 'static) -> Action {
    Action::Rewrite(call.request.clone(), Box::new(edit))
}

/// Forwards `call` as if the first `count` shards had expired.
fn without_first(count: usize, call: &Call) -> Action {
    match call.operation.as_str() {
        "ListShards" => {
            edited(call, move |reply| drop(reply["Shards"].as_array_mut().unwrap().drain(..count)))
        }
        _ => Action::Forward,
    }
}

async fn stored_shards(sandbox: &Sandbox) -> Vec<Value> {
    sandbox.offsets().await.iter().map(|row| row["key"]["shardId"].clone()).collect()
}

/// Reads 90 orders from four shards, lets three expire, and runs the connector once more.
/// Returns what was printed.
async fn expire_three_shards(settings: Value, worker_file: &str) -> (Sandbox, String) {
    let expired = Arc::new(AtomicUsize::new(0));
    let count = expired.clone();
    let kinesis = Kinesis::start(1, move |call| without_first(count.load(SeqCst), call)).await;
    kinesis.stream.put_orders(0..30).await;
    kinesis.stream.split(0).await;
    kinesis.stream.put_orders(30..60).await;
    kinesis.stream.merge(1, 2).await;
    kinesis.stream.put_orders(60..90).await;
    let sandbox = kinesis
        .sandbox(merged(json!({"tasks.max": 2, "kinesis.shard.discovery.ms": 100}), settings));
    sandbox.write("w.properties", format!("offset.flush.interval.ms=100\n{worker_file}"));
    rusqlite::Connection::open(sandbox.path("db"))
        .unwrap()
        .execute_batch("CREATE TABLE t (id INT)")
        .unwrap();

    let mut worker =
        sandbox.spawn(&["standalone", "--listen", "127.0.0.1:0", "w.properties", "c.json"]);
    let rest = Rest::of(&mut worker).await;
    let shown = async || rest.call("GET /offtake/connectors/c", Value::Null).await.1;
    let count = |list: &Value| list.as_array().map(Vec::len);
    worker.until("four offsets", async |_| count(&shown().await["offsets"]) == Some(4)).await;
    expired.store(3, SeqCst);
    worker.until("one offset", async |_| count(&shown().await["offsets"]) == Some(1)).await;
    let shown = shown().await;
    assert_eq!(shown["offsets"][0]["key"]["shardId"], shard_id(3));
    assert_eq!(shown["ended"], json!([]));
    assert_eq!(shown["lineage"], json!({shard_id(3): [shard_id(1), shard_id(2)]}));
    let printed = worker.terminate().await.success().stdout();
    let again = sandbox.catch_up(&["w.properties", "c.json"]).await.success().stdout();
    (sandbox, printed + &again)
}

#[tokio::test(flavor = "multi_thread")]
async fn expired_shards_leave_the_state_file_and_a_databases_ledger() {
    let (_, printed) = expire_three_shards(json!({}), "").await;
    Audit::of(0..90, orders::ids(&printed)).assert_exactly_once();

    let table = json!({"destination.type": "sql", "destination.sql.url": "sqlite:db", "destination.sql.table": "t"});
    let (sandbox, _) = expire_three_shards(table, "").await;
    let database = rusqlite::Connection::open(sandbox.path("db")).unwrap();
    let rows = ["t", "offtake_offsets"].map(|table| {
        database.query_row(&format!("SELECT count(*) FROM {table}"), [], |row| row.get::<_, i64>(0))
    });
    assert_eq!(rows.map(Result::unwrap), [90, 1]);
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs kafka"]
async fn expired_shards_leave_the_offsets_topic() {
    futures::future::join_all(["disabled", "enabled"].map(async |exactly_once| {
        let topic = Topic::shared(1).await;
        let worker = topic.worker(&format!(
            "exactly.once.source.support={exactly_once}\ngroup.id={0}\noffset.storage.topic={0}\n\
             offset.storage.partitions=1\noffset.storage.replication.factor=1\n",
            unique("offsets")
        ));
        expire_three_shards(json!({"kafka.topic": topic.name}), &worker).await;
        Audit::of(0..90, topic.order_ids().await).assert_exactly_once();
    }))
    .await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_child_is_still_read_whole_once_its_parent_is_forgotten() {
    const HANGING: usize = 1;
    const BEHIND: usize = 2;
    let phase = Arc::new(AtomicUsize::new(0));
    let now = phase.clone();
    let kinesis = Kinesis::start(1, move |call| match (call.operation.as_str(), now.load(SeqCst)) {
        ("GetRecords", HANGING) => Action::Hang,
        ("GetRecords", BEHIND) => Action::Reply(
            json!({"Records": [], "MillisBehindLatest": HOUR, "NextShardIterator": call.request["ShardIterator"]}),
        ),
        (_, phase) => without_first(phase.min(1), call),
    })
    .await;
    kinesis.stream.put_orders(0..10).await;
    kinesis.stream.split(0).await;
    kinesis.stream.put_orders(10..50).await;
    let sandbox =
        kinesis.sandbox(json!({"kinesis.shard.id": "-0+$", "kinesis.shard.discovery.ms": 100}));
    Audit::of(0..10, printed_ids(&sandbox).await).assert_exactly_once();

    // As after a migration, the start is later than the records that are left.
    let later = Utc::now().timestamp_millis() + HOUR;
    change(
        &sandbox,
        json!({"kinesis.shard.id": null, "kinesis.position": "AT_TIMESTAMP", "kinesis.shard.timestamp": later}),
    );
    phase.store(HANGING, SeqCst);
    let listings = kinesis.proxy.calls("ListShards").len();
    let mut worker = sandbox.start(ALONE);
    worker
        .until("listings", async |_| kinesis.proxy.calls("ListShards").len() > listings + 3)
        .await;
    worker.terminate().await.success();
    assert_eq!(stored_shards(&sandbox).await, [shard_id(0)]);

    phase.store(BEHIND, SeqCst);
    let mut worker = sandbox.start(ALONE);
    worker.until("the parent forgotten", async |_| stored_shards(&sandbox).await.is_empty()).await;
    worker.terminate().await.success();
    phase.store(BEHIND + 1, SeqCst);
    Audit::of(10..50, printed_ids(&sandbox).await).assert_exactly_once();
}

#[tokio::test(flavor = "multi_thread")]
async fn shards_that_are_filtered_out_or_too_new_for_a_listing_are_not_forgotten() {
    let is_stale = Arc::new(AtomicBool::new(false));
    let stale = is_stale.clone();
    let kinesis = Kinesis::start(3, move |call| match call.operation.as_str() {
        "ListShards" if stale.load(SeqCst) => {
            edited(call, |reply| drop(reply["Shards"].as_array_mut().unwrap().pop()))
        }
        _ => Action::Forward,
    })
    .await;
    kinesis.stream.put_orders(0..100).await;
    let sandbox = kinesis.sandbox(json!({}));
    printed_ids(&sandbox).await;
    is_stale.store(true, SeqCst);
    change(&sandbox, json!({"kinesis.shard.id": "[12]$"}));
    printed_ids(&sandbox).await;
    assert_eq!(stored_shards(&sandbox).await, [0, 1, 2].map(shard_id));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_closed_shard_that_expires_as_it_is_opened_gives_way_to_its_children() {
    for consumer in CONSUMERS {
        let mut refusals = 0;
        let kinesis = Kinesis::start(1, move |call| {
            if call.request["ShardId"] == shard_id(0) {
                refusals += 1;
                return Action::Fail(400, "ResourceNotFoundException");
            }
            // The listing takes a moment to agree.
            without_first(usize::from(refusals >= 2), call)
        })
        .await;
        kinesis.stream.split(0).await;
        kinesis.stream.put_orders(0..20).await;
        let sandbox = kinesis.sandbox(json!({"kinesis.fanout.consumer": consumer, "tasks.max": 2}));
        Audit::of(0..20, printed_ids(&sandbox).await).assert_exactly_once();
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_closed_shard_that_vanishes_with_records_unread_is_a_loss() {
    for policy in ["fail", "continue"] {
        // The reader is 30 hours behind when the retention is lowered from 48 hours to 24.
        let mut is_lowered = false;
        let kinesis = Kinesis::start(1, move |call| match (call.operation.as_str(), call.number) {
            ("GetRecords", 0) => Action::Reply(
                json!({"Records": [], "MillisBehindLatest": 30 * HOUR, "NextShardIterator": "gone"}),
            ),
            ("GetRecords", 1) => {
                is_lowered = true;
                Action::Fail(400, "ResourceNotFoundException")
            }
            ("DescribeStreamSummary", _) if !is_lowered => edited(call, |reply| {
                reply["StreamDescriptionSummary"]["RetentionPeriodHours"] = 48.into();
            }),
            _ => without_first(is_lowered.into(), call),
        })
        .await;
        kinesis.stream.split(0).await;
        kinesis.stream.put_orders(0..20).await;
        let exit = kinesis.sandbox(json!({"kinesis.on.data.loss": policy})).catch_up(ALONE).await;
        if policy == "fail" {
            exit.failure(1, &[&shard_id(0), "have expired", "kinesis.on.data.loss=continue"]);
        } else {
            let exit = exit.failure(0, &["gaps=1"]);
            Audit::of(0..20, orders::ids(&exit.stdout())).assert_exactly_once();
        }
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn an_open_shard_that_is_not_found_still_fails_the_task() {
    let kinesis = Kinesis::start(1, |call| match call.operation.as_str() {
        "SubscribeToShard" => Action::Fail(400, "ResourceNotFoundException"),
        _ => Action::Forward,
    })
    .await;
    let sandbox = kinesis.sandbox(json!({"kinesis.fanout.consumer": "offtake"}));
    sandbox.catch_up(ALONE).await.failure(1, &["check kinesis.fanout.consumer"]);
}

#[tokio::test(flavor = "multi_thread")]
async fn samples_of_a_fan_out_connector_poll_and_register_nothing() {
    let kinesis = Kinesis::healthy(1).await;
    kinesis.stream.put_orders(0..5).await;
    let sandbox = kinesis.sandbox(json!({"kinesis.fanout.consumer": "offtake"}));
    let shown = sandbox.run(&["preview", "c.json"]).await.success().stdout();
    assert_eq!(orders::ids(&shown), [0, 1, 2, 3, 4]);
    change(
        &sandbox,
        json!({"output.value.field": null, "input.format": "json", "input.format.update_format": "raw"}),
    );
    assert!(sandbox.run(&["infer", "c.json"]).await.success().stdout().contains(r#""id""#));
    for call in ["DescribeStreamConsumer", "RegisterStreamConsumer", "SubscribeToShard"] {
        assert_eq!(kinesis.proxy.calls(call).len(), 0, "{call}");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn tasks_share_a_description_and_known_children_need_no_listing() {
    // The emulator names no children.
    let mut opened = std::collections::HashMap::new();
    let kinesis = Kinesis::start(1, move |call| match call.operation.as_str() {
        "GetShardIterator" => {
            let number: usize = call.request["ShardId"].as_str().unwrap()[8..].parse().unwrap();
            if number == 0 || number % 2 == 1 && number < 19 {
                let child = if number == 0 { 1 } else { number + 2 };
                opened.insert(number.to_string(), child);
                return Action::Reply(json!({"ShardIterator": number.to_string()}));
            }
            Action::Forward
        }
        "GetRecords" => match opened.get(call.request["ShardIterator"].as_str().unwrap()) {
            Some(child) => Action::Reply(json!({
                "Records": [], "MillisBehindLatest": 0,
                "ChildShards": [{"ShardId": shard_id(*child)}, {"ShardId": shard_id(child + 1)}],
            })),
            None => Action::Forward,
        },
        _ => Action::Forward,
    })
    .await;
    for parent in std::iter::once(0).chain((1..19).step_by(2)) {
        kinesis.stream.split(parent).await;
    }
    kinesis.stream.put_orders(0..50).await;
    let sandbox = kinesis.sandbox(json!({"tasks.max": 8, "kinesis.shard.discovery.ms": HOUR}));
    Audit::of(0..50, printed_ids(&sandbox).await).assert_exactly_once();
    assert_eq!(kinesis.proxy.calls("DescribeStreamSummary").len(), 1);
    let listings = kinesis.proxy.calls("ListShards").len();
    assert!(listings <= 8, "{listings} listings, where only a task's start needs one");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_stream_of_many_shards_is_mostly_asked_for_new_ones() {
    let kinesis = Kinesis::healthy(100).await;
    let settings = json!({"kinesis.shard.id": "-0+$|10[01]$", "kinesis.shard.discovery.ms": 300});
    let sandbox = kinesis.sandbox(settings);
    let mut worker = sandbox.start(ALONE);
    let listed_after = |shard| {
        let calls = kinesis.proxy.calls("ListShards");
        calls.iter().any(|call| call.request["ExclusiveStartShardId"] == shard_id(shard))
    };
    worker.until("a look for new shards", async |_| listed_after(99)).await;
    // Its parent is not read, so only a listing can show the child that takes the key "a".
    kinesis.stream.split(4).await;
    kinesis.stream.put("a", &orders::payload(0)).await;
    worker.until_printed(1).await;
    worker.until("a look past them", async |_| listed_after(101)).await;
    assert_printed_once(worker, 1).await;
}
