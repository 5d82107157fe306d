//! The service's polling rules, which emulators do not enforce.

use std::time::Duration;

use offtake_testkit::kinesis::Stream;
use offtake_testkit::kinesis_proxy::{Action, Call, KinesisProxy};
use offtake_testkit::merged;
use offtake_testkit::orders::Audit;
use offtake_testkit::process::Sandbox;
use serde_json::{Value, json};

use crate::ALONE;
use crate::kinesis::{printed_ids, printing};

/// A stream of 100 orders behind a proxy that follows `script`.
pub async fn behind(
    shards: i32,
    more: Value,
    script: impl FnMut(&Call) -> Action + Send + 'static,
) -> (Sandbox, KinesisProxy) {
    let stream = Stream::local(shards).await;
    stream.put_orders(0..100).await;
    let proxy = KinesisProxy::start(&stream.endpoint, script).await;
    (printing(&stream, merged(json!({"kinesis.base.url": proxy.endpoint}), more)), proxy)
}

pub async fn assert_all_arrive(sandbox: &Sandbox) {
    Audit::of(0..100, printed_ids(sandbox).await).assert_exactly_once();
}

#[tokio::test(flavor = "multi_thread")]
async fn throttling_server_errors_and_hangs_are_outlasted() {
    let settings =
        json!({"kinesis.throughput.exceeded.backoff.ms": 1, "kinesis.request.timeout.ms": 2000});
    let (sandbox, _) = behind(1, settings, |call| match (call.operation.as_str(), call.number) {
        ("GetRecords", 0..12) => Action::Fail(400, "ProvisionedThroughputExceededException"),
        ("GetRecords", 12) => Action::Fail(400, "KMSThrottlingException"),
        ("GetRecords", 13) => Action::Fail(400, "InternalFailure"),
        ("GetRecords", 14) => Action::Hang,
        ("GetRecords", 15) => Action::HangInBody,
        ("GetRecords", 16) => Action::Reply(json!({})),
        ("ListShards" | "GetShardIterator", 0) => Action::Fail(500, "InternalFailureException"),
        ("ListShards" | "DescribeStreamSummary", 0..2) => {
            Action::Fail(400, "LimitExceededException")
        }
        _ => Action::Forward,
    })
    .await;
    assert_all_arrive(&sandbox).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn an_expired_iterator_reopens_after_the_last_record() {
    let (sandbox, proxy) = behind(1, json!({"kinesis.record.limit": 30}), |call| {
        match (call.operation.as_str(), call.number) {
            ("GetRecords", 0 | 2) => Action::Fail(400, "ExpiredIteratorException"),
            _ => Action::Forward,
        }
    })
    .await;
    assert_all_arrive(&sandbox).await;
    let kinds: Vec<_> = proxy
        .calls("GetShardIterator")
        .iter()
        .map(|call| call.request["ShardIteratorType"].clone())
        .collect();
    assert_eq!(kinds, ["TRIM_HORIZON", "TRIM_HORIZON", "AFTER_SEQUENCE_NUMBER"]);
}

#[tokio::test(flavor = "multi_thread")]
async fn empty_pages_with_lag_are_followed_without_the_idle_pause_and_within_the_call_limit() {
    let mut first = Value::Null;
    let (sandbox, proxy) = behind(1, json!({"kinesis.empty.records.backoff.ms": 3_600_000}), move |call| {
        if call.operation != "GetRecords" {
            return Action::Forward;
        }
        match call.number {
            0 => first = call.request.clone(),
            number if call.request["ShardIterator"] != format!("page-{number}") => return Action::Fail(400, "InvalidArgumentException"),
            10 => return Action::Rewrite(first.clone(), Box::new(|_| {})),
            _ => {}
        }
        Action::Reply(json!({"Records": [], "MillisBehindLatest": 86_400_000, "NextShardIterator": format!("page-{}", call.number + 1)}))
    })
    .await;
    assert_all_arrive(&sandbox).await;
    let calls = proxy.calls("GetRecords");
    assert!(
        calls[10].at - calls[0].at >= Duration::from_millis(1800),
        "more than five calls a second"
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn the_poll_interval_spaces_the_calls_of_a_shard_that_is_behind() {
    let settings = json!({"kinesis.poll.interval.ms": 1500, "kinesis.record.limit": 40});
    let (sandbox, proxy) = behind(1, settings, |_| Action::Forward).await;
    assert_all_arrive(&sandbox).await;
    // The first GetRecords begins after this call has arrived, however slow the machine is.
    let opened_at = proxy.calls("GetShardIterator")[0].at;
    assert!(proxy.calls("GetRecords")[2].at - opened_at >= Duration::from_secs(3));
}

#[tokio::test(flavor = "multi_thread")]
async fn shards_are_listed_page_by_page_with_the_token_alone() {
    let mut first = Value::Null;
    let (sandbox, _) = behind(5, json!({"tasks.max": 1}), move |call| {
        if call.operation != "ListShards" {
            return Action::Forward;
        }
        let page = match call.request["NextToken"].as_str() {
            Some(_) if call.request.as_object().unwrap().len() > 1 => return Action::Fail(400, "InvalidArgumentException"),
            Some(token) => token.parse().unwrap(),
            None => {
                first = call.request.clone();
                0usize
            }
        };
        let keep_one = move |reply: &mut Value| *reply = json!({"Shards": [reply["Shards"][page]], "NextToken": (page < 4).then(|| (page + 1).to_string())});
        Action::Rewrite(first.clone(), Box::new(keep_one))
    })
    .await;
    assert_all_arrive(&sandbox).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_stuck_shard_holds_up_neither_the_others_nor_a_stop() {
    let (sandbox, _) = behind(2, json!({"kinesis.request.timeout.ms": 3_600_000}), |call| {
        match (call.operation.as_str(), call.number) {
            ("GetRecords", 0) => Action::Hang,
            _ => Action::Forward,
        }
    })
    .await;
    let mut worker = sandbox.start(ALONE);
    worker.until_printed(1).await;
    worker.terminate().await.success();

    let (sandbox, proxy) = behind(1, json!({}), |_| Action::Hang).await;
    let mut worker = sandbox.start(ALONE);
    worker.until("the listing", async |_| !proxy.calls("ListShards").is_empty()).await;
    worker.terminate().await.success();
}

#[tokio::test(flavor = "multi_thread")]
async fn a_refusal_fails_the_task_with_the_way_out() {
    for (code, advice) in
        [("AccessDeniedException", "IAM policy"), ("KMSDisabledException", "KMS key")]
    {
        let (sandbox, _) = behind(1, json!({}), move |call| match call.operation.as_str() {
            "GetRecords" => Action::Fail(400, code),
            _ => Action::Forward,
        })
        .await;
        sandbox.catch_up(ALONE).await.failure(1, &[code, advice]);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn records_may_lack_a_key_a_time_and_data_and_times_keep_their_milliseconds() {
    let long = "9".repeat(129);
    let page = json!({"MillisBehindLatest": 0, "Records": [
        {"SequenceNumber": "1", "Data": "", "PartitionKey": "k", "ApproximateArrivalTimestamp": 1_787_208_784.705},
        {"SequenceNumber": long, "Data": ""},
    ]});
    let settings = json!({"output.value.field": null, "output.key": true});
    let stream = Stream::local(1).await;
    let proxy = KinesisProxy::start(&stream.endpoint, move |call| match call.operation.as_str() {
        "GetRecords" => Action::Reply(page.clone()),
        _ => Action::Forward,
    })
    .await;
    let sandbox = printing(&Stream { endpoint: proxy.endpoint, ..stream }, settings);
    let documents = sandbox.catch_up(ALONE).await.success().documents();
    let found: Vec<_> =
        documents.iter().map(|d| json!([d["key"], d["timestamp"], d["value"]["data"]])).collect();
    assert_eq!(found, [json!(["k", 1_787_208_784_705u64, ""]), json!([null, null, ""])]);
    assert_eq!(sandbox.offsets().await[0]["value"], json!({"sequenceNumber": long}));
}

#[tokio::test(flavor = "multi_thread")]
async fn an_expired_page_token_starts_the_listing_again() {
    let (sandbox, _) = behind(2, json!({}), |call| match (call.operation.as_str(), call.number) {
        ("ListShards", 0) => Action::Reply(json!({"Shards": [], "NextToken": "stale"})),
        _ if call.request["NextToken"] == "stale" => Action::Fail(400, "ExpiredNextTokenException"),
        _ => Action::Forward,
    })
    .await;
    assert_all_arrive(&sandbox).await;
}
