//! Kinesis records that are gone before they are read.

use offtake_testkit::kinesis::{Stream, shard_id};
use offtake_testkit::kinesis_proxy::{Action, KinesisProxy};
use offtake_testkit::orders::{self, Audit};
use offtake_testkit::process::Sandbox;
use offtake_testkit::until;
use serde_json::{Value, json};

use super::change;
use crate::ALONE;
use crate::kinesis::{printed_ids, printing};
use crate::kinesis_faults::behind;

const HOUR: i64 = 3_600_000;
const WAY_OUT: &str = "kinesis.on.data.loss=continue";

fn now() -> i64 {
    chrono::Utc::now().timestamp_millis()
}

fn set_policy(sandbox: &Sandbox, policy: &str) {
    change(sandbox, json!({"kinesis.on.data.loss": policy}));
}

/// Turns back the time that each shard is read up to, as if the worker had been stopped so long.
pub fn let_hours_pass(sandbox: &Sandbox, hours: i64) {
    let stored = sandbox.read("offtake-state/offsets.json");
    let note = regex::Regex::new(r#"(readTo\\":)(\d+)"#).unwrap();
    assert!(note.is_match(&stored), "{stored}");
    let aged = note.replace_all(&stored, |found: &regex::Captures| {
        format!("{}{}", &found[1], found[2].parse::<i64>().unwrap() - hours * HOUR)
    });
    sandbox.write("offtake-state/offsets.json", &*aged);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_stop_longer_than_retention_fails_the_task_until_the_gap_is_accepted() {
    for (first, consumer) in [(0, None), (5, None), (5, Some("offtake"))] {
        let stream = Stream::local(1).await;
        stream.put_orders(0..first).await;
        let sandbox = printing(&stream, json!({"kinesis.fanout.consumer": consumer}));
        assert_eq!(printed_ids(&sandbox).await.len() as u64, first);
        let_hours_pass(&sandbox, 23);
        assert_eq!(printed_ids(&sandbox).await, [0; 0]);

        let_hours_pass(&sandbox, 25);
        stream.put_orders(first..10).await;
        let exit = sandbox.catch_up(ALONE).await.failure(1, &[&shard_id(0), "retention", WAY_OUT]);
        assert_eq!(exit.stdout(), "");
        set_policy(&sandbox, "continue");
        let exit = sandbox.catch_up(ALONE).await.failure(0, &["gaps=1"]);
        Audit::of(first..10, orders::ids(&exit.stdout())).assert_exactly_once();
        set_policy(&sandbox, "fail");
        assert_eq!(printed_ids(&sandbox).await, [0; 0]);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn empty_pages_pinned_at_retention_are_no_loss_and_take_no_idle_pause() {
    let stream = Stream::local(1).await;
    stream.put_orders(0..5).await;
    let proxy = KinesisProxy::start(&stream.endpoint, |call| match call.number {
        0..20 if call.operation == "GetRecords" => Action::Reply(
            json!({"Records": [], "MillisBehindLatest": 24 * HOUR, "NextShardIterator": call.request["ShardIterator"]}),
        ),
        _ => Action::Forward,
    })
    .await;
    let settings =
        json!({"kinesis.base.url": proxy.endpoint, "kinesis.empty.records.backoff.ms": HOUR});
    Audit::of(0..5, printed_ids(&printing(&stream, settings)).await).assert_exactly_once();
}

#[tokio::test(flavor = "multi_thread")]
async fn retention_is_looked_up_again_before_a_loss_is_reported() {
    for raised_to in [24, 48] {
        let stream = Stream::local(1).await;
        stream.put_orders(0..5).await;
        let sandbox = printing(&stream, json!({}));
        printed_ids(&sandbox).await;
        let_hours_pass(&sandbox, 24);

        let proxy =
            KinesisProxy::start(&stream.endpoint, move |call| match call.operation.as_str() {
                "DescribeStreamSummary" => {
                    let hours = if call.number == 0 { 24 } else { raised_to };
                    let edit = move |reply: &mut Value| {
                        reply["StreamDescriptionSummary"]["RetentionPeriodHours"] = hours.into();
                    };
                    Action::Rewrite(call.request.clone(), Box::new(edit))
                }
                _ => Action::Forward,
            })
            .await;
        change(&sandbox, json!({"kinesis.base.url": proxy.endpoint}));
        sandbox.catch_up(ALONE).await.failure(i32::from(raised_to == 24), &[]);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_parent_that_expired_unfinished_is_a_gap() {
    let stream = Stream::local(1).await;
    stream.put_orders(0..5).await;
    let sandbox = printing(&stream, json!({"tasks.max": 2}));
    printed_ids(&sandbox).await;
    stream.split(0).await;
    stream.put_orders(5..20).await;
    let_hours_pass(&sandbox, 30);
    let proxy = KinesisProxy::start(&stream.endpoint, |call| match call.operation.as_str() {
        "ListShards" => {
            let unlist =
                |reply: &mut Value| drop(reply["Shards"].as_array_mut().unwrap().remove(0));
            Action::Rewrite(call.request.clone(), Box::new(unlist))
        }
        _ => Action::Forward,
    })
    .await;
    change(&sandbox, json!({"kinesis.base.url": proxy.endpoint}));
    sandbox.catch_up(ALONE).await.failure(1, &[&shard_id(0), "expired", WAY_OUT]);
    set_policy(&sandbox, "continue");
    let exit = sandbox.catch_up(ALONE).await.failure(0, &["gaps=1"]);
    Audit::of(5..20, orders::ids(&exit.stdout())).assert_exactly_once();
    set_policy(&sandbox, "fail");
    assert_eq!(printed_ids(&sandbox).await, [0; 0]);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_stream_that_is_recreated_under_a_running_task_is_named_as_the_cause() {
    let (sandbox, _) = behind(1, json!({}), |call| match (call.operation.as_str(), call.number) {
        ("GetRecords", 1..) => Action::Fail(400, "InvalidArgumentException"),
        ("DescribeStreamSummary", 1..) => {
            let edit = |reply: &mut Value| {
                reply["StreamDescriptionSummary"]["StreamCreationTimestamp"] = 5.into();
            };
            Action::Rewrite(call.request.clone(), Box::new(edit))
        }
        _ => Action::Forward,
    })
    .await;
    sandbox.start(ALONE).until_logged("deleted and recreated").await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_recreated_stream_is_read_from_its_start_once_the_gap_is_accepted() {
    let stream = Stream::local(3).await;
    stream.put_orders(0..50).await;
    let sandbox = printing(&stream, json!({"tasks.max": 2}));
    printed_ids(&sandbox).await;
    stream.delete().await;
    let deleted = now();
    until("the next second", async || now() > deleted + 1000).await;
    Stream::create(&stream.endpoint, &stream.name, 2).await;
    sandbox.catch_up(ALONE).await.failure(1, &["deleted and recreated", WAY_OUT]);

    set_policy(&sandbox, "continue");
    assert_eq!(sandbox.catch_up(ALONE).await.failure(0, &["gaps=1"]).stdout(), "");
    set_policy(&sandbox, "fail");
    for ids in [50..100, 100..150] {
        stream.put_orders(ids.clone()).await;
        Audit::of(ids, printed_ids(&sandbox).await).assert_exactly_once();
    }
}
