//! Kinesis streams at the service's limits, and readers that are held up for long.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use offtake_testkit::kinesis::{Stream, short_lived_emulator};
use offtake_testkit::kinesis_proxy::{Action, KinesisProxy};
use offtake_testkit::orders::{self, Audit};
use offtake_testkit::{serve, unique};
use serde_json::json;

use super::decoded;
use crate::kinesis::{printed_ids, printing};
use crate::kinesis_faults::assert_all_arrive;
use crate::{ALONE, with_connector};

#[tokio::test(flavor = "multi_thread")]
async fn an_arn_names_the_stream_and_its_region_in_every_call() {
    let stream = Stream::local(1).await;
    let arn = stream.arn().await.replace("us-east-1", "eu-west-2");
    stream.put_orders(0..1).await;
    // The emulator knows streams only by name.
    let by_name = json!({"StreamARN": null, "StreamName": stream.name});
    let proxy = KinesisProxy::start(&stream.endpoint, move |call| {
        let request = offtake_testkit::merged(call.request.clone(), by_name.clone());
        Action::Rewrite(request, Box::new(|_| {}))
    })
    .await;
    let by_arn = |region: Option<&str>| {
        with_connector(&stream.connector(
            json!({"kinesis.stream": arn, "kinesis.region": region, "kinesis.base.url": proxy.endpoint}),
        ))
    };
    let documents = by_arn(None).catch_up(ALONE).await.success().documents();
    assert_eq!(documents[0]["value"]["streamName"], stream.name);
    for operation in ["DescribeStreamSummary", "ListShards", "GetShardIterator", "GetRecords"] {
        let call = &proxy.calls(operation)[0];
        assert_eq!(
            (&call.request["StreamARN"], call.request.get("StreamName")),
            (&json!(arn), None)
        );
        assert!(call.headers["authorization"].to_str().unwrap().contains("/eu-west-2/"));
    }
    by_arn(Some("us-west-1"))
        .catch_up(ALONE)
        .await
        .failure(2, &["eu-west-2, as in the stream's ARN"]);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_record_of_ten_mebibytes_arrives_by_either_feed_under_a_smaller_budget() {
    use base64::Engine;
    let payload: Vec<_> = (0..10 << 20).map(|n: u32| (n % 251) as u8).collect();
    let data = base64::prelude::BASE64_STANDARD.encode(&payload);
    let page = json!({
        "Records": [{"SequenceNumber": "1", "Data": data}], "MillisBehindLatest": 0,
        "ChildShards": [{"ShardId": "left-out", "ParentShards": []}],
    });
    let stream = Stream::local(1).await;
    let proxy = KinesisProxy::start(&stream.endpoint, move |call| match call.operation.as_str() {
        "GetRecords" => Action::Reply(page.clone()),
        "SubscribeToShard" => Action::Events(vec![Ok(page.clone())]),
        _ => Action::Forward,
    })
    .await;
    for consumer in [None, Some("offtake")] {
        let sandbox = with_connector(&stream.connector(json!({
            "kinesis.base.url": proxy.endpoint, "kinesis.shard.id": "shardId",
            "kinesis.fanout.consumer": consumer, "task.buffer.bytes": 1 << 20,
        })));
        let [document] = sandbox.catch_up(ALONE).await.success().documents().try_into().unwrap();
        assert!(decoded(&document["value"]["data"]) == payload);
    }
}

/// The emulator is slow with so many shards, so the proxy plays them.
#[tokio::test(flavor = "multi_thread")]
async fn over_a_thousand_shards_are_all_read() {
    const SHARDS: u64 = 1100;
    let stream = Stream::local(1).await;
    let proxy = KinesisProxy::start(&stream.endpoint, |call| {
        let listed = |numbers: std::ops::Range<u64>| -> Vec<_> {
            numbers.map(|number| json!({"ShardId": format!("shardId-{number:012}")})).collect()
        };
        Action::Reply(match call.operation.as_str() {
            "ListShards" if call.request == json!({"NextToken": "more"}) => {
                json!({"Shards": listed(1000..SHARDS)})
            }
            "ListShards" => json!({"Shards": listed(0..1000), "NextToken": "more"}),
            "GetShardIterator" => json!({"ShardIterator": call.request["ShardId"]}),
            "GetRecords" => {
                let number = call.request["ShardIterator"].as_str().unwrap()[8..].parse().unwrap();
                json!({"Records": [super::wire_record(number)], "MillisBehindLatest": 0})
            }
            _ => return Action::Forward,
        })
    })
    .await;
    let sandbox = printing(&stream, json!({"kinesis.base.url": proxy.endpoint, "tasks.max": 2}));
    let audit = Audit::of(0..SHARDS, printed_ids(&sandbox).await);
    assert_eq!(
        (audit.lost, audit.repeated, sandbox.offsets().await.len()),
        (0, 0, SHARDS as usize)
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn a_quiet_stream_outlives_its_iterators() {
    let endpoint = serve(short_lived_emulator(Duration::from_secs(2))).await;
    let stream = Stream::create(&endpoint, &unique("stream"), 1).await;
    let proxy = KinesisProxy::start(&endpoint, |_| Action::Forward).await;
    let sandbox = printing(&stream, json!({"kinesis.base.url": proxy.endpoint}));
    let mut worker = sandbox.start(ALONE);
    worker.until("ten idle seconds", async |_| proxy.calls("GetRecords").len() > 20).await;
    stream.put_orders(0..1).await;
    worker.until_printed(1).await;
    assert_eq!(orders::ids(&worker.terminate().await.success().stdout()), [0]);
}

#[tokio::test(flavor = "multi_thread")]
async fn two_readers_report_lasting_throttling_and_recover() {
    let stream = Stream::local(1).await;
    stream.put_orders(0..100).await;
    let is_throttling = Arc::new(AtomicBool::new(true));
    let switch = is_throttling.clone();
    let proxy = KinesisProxy::start(&stream.endpoint, move |call| {
        if call.operation == "GetRecords" && switch.load(Ordering::Relaxed) {
            return Action::Fail(400, "ProvisionedThroughputExceededException");
        }
        Action::Forward
    })
    .await;
    let [first, second] =
        [(); 2].map(|()| printing(&stream, json!({"kinesis.base.url": proxy.endpoint})));
    let until_reported = async {
        let mut worker = first.spawn(&["standalone", "c.json", "--until-idle"]);
        worker.until_logged("ProvisionedThroughputExceededException").await;
        is_throttling.store(false, Ordering::Relaxed);
        worker.wait().await.failure(0, &["recovered"])
    };
    let (exit, ()) = tokio::join!(until_reported, assert_all_arrive(&second));
    Audit::of(0..100, orders::ids(&exit.stdout())).assert_exactly_once();
}
