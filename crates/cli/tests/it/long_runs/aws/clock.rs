//! A local clock that is wrong, and positions in time.

use chrono::{TimeDelta, Utc};
use offtake_testkit::kinesis_proxy::Action;
use offtake_testkit::orders::Audit;
use serde_json::{Value, json};

use super::{CONSUMERS, Kinesis, assert_printed_once};
use crate::ALONE;
use crate::kinesis::printed_ids;
use crate::kinesis_faults::assert_all_arrive;
use crate::sources::expiry::let_hours_pass;

#[tokio::test(flavor = "multi_thread")]
async fn a_clock_that_is_seven_minutes_off_costs_one_retry() {
    for (consumer, minutes) in CONSUMERS.into_iter().zip([7, -7]) {
        let kinesis = Kinesis::healthy(2).await;
        kinesis.proxy.set_clock(TimeDelta::minutes(minutes));
        kinesis.stream.put_orders(0..100).await;
        assert_all_arrive(&kinesis.sandbox(json!({"kinesis.fanout.consumer": consumer}))).await;
        assert!(kinesis.proxy.calls("DescribeStreamSummary").len() <= 2);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_wrong_key_is_still_refused_under_a_wrong_clock() {
    let kinesis = Kinesis::start(1, |_| Action::Fail(400, "InvalidSignatureException")).await;
    kinesis.proxy.set_clock(TimeDelta::minutes(7));
    let exit = kinesis.sandbox(json!({})).catch_up(ALONE).await;
    exit.failure(1, &["clock is 4", "InvalidSignatureException", "check aws.access.key.id"]);
}

#[tokio::test(flavor = "multi_thread")]
async fn the_services_clock_decides_what_has_expired() {
    for consumer in CONSUMERS {
        let kinesis = Kinesis::healthy(1).await;
        let sandbox = kinesis.sandbox(json!({"kinesis.fanout.consumer": consumer}));
        printed_ids(&sandbox).await;
        // With the service's time and the stored one turned back, the local clock has jumped ahead.
        let_hours_pass(&sandbox, 48);
        kinesis.proxy.set_clock(TimeDelta::hours(-48));
        let mut worker = sandbox.start(ALONE);
        kinesis.feed(&mut worker, 0, 10).await;
        assert_printed_once(worker, 10).await;

        // Two days pass for the service, and a local clock that has stood still does not hide it.
        kinesis.proxy.set_clock(TimeDelta::hours(48));
        sandbox.catch_up(ALONE).await.failure(1, &["have expired"]);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_step_between_the_clocks_is_survived_while_reading() {
    let kinesis = Kinesis::healthy(1).await;
    let sandbox = kinesis.sandbox(json!({}));
    let mut worker = sandbox.start(ALONE);
    kinesis.feed(&mut worker, 0, 10).await;
    kinesis.proxy.set_clock(TimeDelta::days(-2));
    worker.until_logged("off the service's").await;
    kinesis.feed(&mut worker, 10, 20).await;
    assert!(!assert_printed_once(worker, 20).await.contains("aws.access.key.id"));
}

/// How the shard was last opened: the kind of position, and its time.
fn last_opening(kinesis: &Kinesis) -> (Value, Value) {
    let [mut polls, mut subscriptions] =
        ["GetShardIterator", "SubscribeToShard"].map(|name| kinesis.proxy.calls(name));
    match (polls.pop(), subscriptions.pop()) {
        (Some(call), _) => {
            (call.request["ShardIteratorType"].clone(), call.request["Timestamp"].clone())
        }
        (_, call) => {
            let position = &call.unwrap().request["StartingPosition"];
            (position["Type"].clone(), position["Timestamp"].clone())
        }
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_quiet_shard_reopens_a_little_before_the_time_it_was_read_up_to() {
    for (consumer, first) in [(None, 5), (Some("offtake"), 5), (None, 0)] {
        let kinesis = Kinesis::healthy(1).await;
        let sandbox = kinesis.sandbox(json!({"kinesis.fanout.consumer": consumer}));
        kinesis.stream.put_orders(0..first).await;
        let began = Utc::now().timestamp();
        assert_eq!(printed_ids(&sandbox).await.len() as u64, first);
        let_hours_pass(&sandbox, 2);
        assert_eq!(printed_ids(&sandbox).await, [0; 0]);
        let stopped = Utc::now().timestamp();

        // The first records truly arrived after that time, so they come again and must be dropped.
        kinesis.stream.put_orders(first..10).await;
        Audit::of(first..10, printed_ids(&sandbox).await).assert_exactly_once();
        let (kind, time) = last_opening(&kinesis);
        assert_eq!(kind, "AT_TIMESTAMP");
        assert!((began - 301..=stopped - 300).contains(&(time.as_f64().unwrap() as i64)), "{time}");

        // A shard that has just had a record opens after it, even once it has been seen empty.
        for _ in 0..2 {
            assert_eq!(printed_ids(&sandbox).await, [0; 0]);
            assert_eq!(last_opening(&kinesis).0, "AFTER_SEQUENCE_NUMBER");
        }
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn an_empty_page_with_lag_does_not_make_a_shard_quiet() {
    let kinesis = Kinesis::start(1, |call| match (call.operation.as_str(), call.number) {
        ("GetRecords", 1..) => Action::Reply(
            json!({"Records": [], "MillisBehindLatest": 1, "NextShardIterator": call.request["ShardIterator"]}),
        ),
        _ => Action::Forward,
    })
    .await;
    kinesis.stream.put_orders(0..5).await;
    let sandbox = kinesis.sandbox(json!({}));
    printed_ids(&sandbox).await;
    let_hours_pass(&sandbox, 2);
    for _ in 0..2 {
        let calls = kinesis.proxy.calls("GetRecords").len();
        let mut worker = sandbox.start(ALONE);
        worker.until("pages", async |_| kinesis.proxy.calls("GetRecords").len() > calls + 2).await;
        worker.terminate().await.success();
    }
    assert_eq!(last_opening(&kinesis).0, "AFTER_SEQUENCE_NUMBER");
}
