//! Kinesis enhanced fan-out.

use std::time::Duration;

use offtake_testkit::kinesis::{Stream, shard_id, short_lived_emulator};
use offtake_testkit::kinesis_proxy::{Action, KinesisProxy};
use offtake_testkit::orders::{self, Audit};
use offtake_testkit::tls::TlsFront;
use offtake_testkit::{merged, serve, unique};
use serde_json::{Value, json};

use super::{Pipe, aggregate_of_orders, to_pipe, wire_record};
use crate::ALONE;
use crate::kinesis::{printed_ids, printing};
use crate::kinesis_faults::{assert_all_arrive, behind};

fn fanned(more: Value) -> Value {
    merged(json!({"kinesis.fanout.consumer": "offtake"}), more)
}

#[tokio::test(flavor = "multi_thread")]
async fn it_gives_the_records_order_and_offsets_of_two_polling_readers_beside_it() {
    let stream = Stream::local(1).await;
    stream.put_orders(0..300).await;
    stream.split(0).await;
    stream.put_orders(300..600).await;
    stream.merge(1, 2).await;
    stream.put_orders(600..900).await;
    let sandboxes =
        [fanned(json!({"tasks.max": 3})), json!({}), json!({})].map(|more| printing(&stream, more));
    let positions = futures::future::join_all(sandboxes.iter().map(async |sandbox| {
        Audit::of(0..900, printed_ids(sandbox).await).assert_exactly_once();
        let rows = sandbox.offsets().await;
        rows.iter().map(|row| json!([row["key"], row["value"]])).collect::<Vec<_>>()
    }))
    .await;
    assert_eq!((positions[0].len(), &positions[0]), (4, &positions[1]));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_connector_can_switch_to_it_and_back_and_reuses_its_consumer() {
    let stream = Stream::local(2).await;
    let proxy = KinesisProxy::start(&stream.endpoint, |_| Action::Forward).await;
    let sandbox = printing(&stream, json!({}));
    let run = async |round: u64, consumer: Option<&str>| {
        let ids = round * 50..(round + 1) * 50;
        stream.put_orders(ids.clone()).await;
        let more = json!({"output.value.field": "data", "kinesis.fanout.consumer": consumer, "kinesis.base.url": proxy.endpoint});
        sandbox.write_json("c.json", &stream.connector(more));
        Audit::of(ids.clone(), printed_ids(&sandbox).await).assert_exactly_once();
    };
    for (round, consumer) in (0..).zip([None, Some("mine"), None, Some("mine")]) {
        run(round, consumer).await;
    }
    run(4, proxy.calls("SubscribeToShard")[0].request["ConsumerARN"].as_str()).await;
    assert_eq!(proxy.calls("RegisterStreamConsumer").len(), 1);
}

#[tokio::test(flavor = "multi_thread")]
async fn subscriptions_that_run_out_are_renewed_with_no_gap_or_repeat() {
    let endpoint = serve(short_lived_emulator(Duration::from_millis(900))).await;
    let stream = Stream::create(&endpoint, &unique("stream"), 1).await;
    stream.put_orders(0..300).await;
    let proxy = KinesisProxy::start(&endpoint, |_| Action::Forward).await;
    let sandbox = printing(&stream, fanned(json!({"kinesis.base.url": proxy.endpoint})));
    let mut worker = sandbox.start(ALONE);
    worker.until_printed(100).await;
    stream.split(0).await;
    stream.put_orders(300..600).await;
    worker.until_printed(600).await;
    Audit::of(0..600, orders::ids(&worker.terminate().await.success().stdout()))
        .assert_exactly_once();
    let mut calls = proxy.calls("SubscribeToShard");
    calls.retain(|call| call.request["ShardId"] == shard_id(0));
    assert!(calls.len() >= 3, "{calls:?}");
    assert!(calls[2].at - calls[0].at > Duration::from_millis(1500), "over one call a second");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_continuation_may_name_the_last_record_and_the_last_event_may_have_none() {
    let event = |sequences: &[u64], continuation: Value, children: Value| {
        let records = Value::from_iter(sequences.iter().copied().map(wire_record));
        Ok(
            json!({"Records": records, "ContinuationSequenceNumber": continuation, "MillisBehindLatest": 5, "ChildShards": children}),
        )
    };
    let (sandbox, proxy) = behind(1, fanned(json!({"kinesis.shard.id": "-0+$"})), move |call| {
        let child = json!([{"ShardId": shard_id(1), "ParentShards": [shard_id(0)]}]);
        Action::Events(match (call.operation.as_str(), call.number) {
            ("SubscribeToShard", 0) => vec![event(&[8, 9], json!("9"), Value::Null)],
            ("SubscribeToShard", 1) => vec![
                event(&[9, 10], json!("10"), Value::Null),
                event(&[], json!("50"), Value::Null),
                Err("InternalFailureException"),
            ],
            ("SubscribeToShard", _) => vec![event(&[51], Value::Null, child)],
            _ => return Action::Forward,
        })
    })
    .await;
    assert_eq!(printed_ids(&sandbox).await, [8, 9, 10, 51]);
    let calls = proxy.calls("SubscribeToShard");
    let starts =
        calls.iter().map(|call| call.request["StartingPosition"]["SequenceNumber"].clone());
    assert_eq!(Value::from_iter(starts), json!([null, "9", "50"]));
    assert_eq!(sandbox.offsets().await[0]["value"], json!({"sequenceNumber": "51"}));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_consumer_in_use_a_quota_and_a_hang_are_outlasted_and_a_kms_error_is_not() {
    let settings = fanned(json!({"kinesis.request.timeout.ms": 2000}));
    let (sandbox, _) = behind(1, settings, |call| match (call.operation.as_str(), call.number) {
        ("RegisterStreamConsumer", 0) => Action::Fail(400, "LimitExceededException"),
        ("SubscribeToShard", 0..3) => Action::Fail(400, "ResourceInUseException"),
        ("SubscribeToShard", 3) => Action::Hang,
        ("SubscribeToShard", 4) => Action::HangInBody,
        ("SubscribeToShard", 5) => Action::Reply(json!("no event stream")),
        ("SubscribeToShard", 6) => Action::Events(vec![Err("KMSThrottlingException")]),
        _ => Action::Forward,
    })
    .await;
    assert_all_arrive(&sandbox).await;

    let (sandbox, _) = behind(1, fanned(json!({})), |call| match call.operation.as_str() {
        "SubscribeToShard" => Action::Events(vec![Err("KMSAccessDeniedException")]),
        _ => Action::Forward,
    })
    .await;
    sandbox.catch_up(ALONE).await.failure(1, &["KMSAccessDenied", "kms:Decrypt"]);
}

#[tokio::test(flavor = "multi_thread")]
async fn shards_that_wait_long_for_room_unsubscribe_and_miss_nothing() {
    let stream = Stream::local(2).await;
    let proxy = KinesisProxy::start(&stream.endpoint, |_| Action::Forward).await;
    let settings = fanned(json!({"kinesis.base.url": proxy.endpoint, "task.buffer.bytes": 1024}));
    let sandbox = printing(&stream, to_pipe(settings)).env("OFFTAKE_LOG", "debug");
    let pipe = Pipe::make(&sandbox);
    let mut worker = sandbox.start(ALONE);
    worker.until("both shards", async |_| proxy.calls("SubscribeToShard").len() >= 2).await;
    stream.put_orders(0..6000).await;
    worker.until_logged("unsubscribed").await;
    Audit::of(0..6000, pipe.order_ids(6000).await).assert_exactly_once();
    worker.terminate().await.success();
    assert!(proxy.calls("SubscribeToShard").len() > 2);
}

#[tokio::test(flavor = "multi_thread")]
async fn it_runs_over_tls_and_http2() {
    let stream = Stream::local(2).await;
    stream.put_orders(0..100).await;
    let front = TlsFront::start(&stream.endpoint, "h2").await;
    let settings = fanned(json!({"kinesis.base.url": format!("https://{}", front.address)}));
    let sandbox = printing(&stream, settings).env("SSL_CERT_FILE", "ca.pem");
    sandbox.write("ca.pem", &front.certificate);
    assert_all_arrive(&sandbox).await;
    let protocols = front.protocols();
    assert!(protocols.len() >= 3 && protocols.iter().all(|one| one == "h2"), "{protocols:?}");
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs python"]
async fn a_first_aggregate_that_leaves_nothing_still_moves_the_offset() {
    let stream = Stream::local(2).await;
    // The key "a" hashes to the lower half, which is shard 0.
    let emptied = stream.put("a", &aggregate_of_orders(50..60, Some(u128::MAX)).await).await;
    let from_a_time = json!({"kinesis.position": "AT_TIMESTAMP", "kinesis.shard.timestamp": 1000});
    let settings = fanned(merged(from_a_time, json!({"kinesis.kpl.drop.misrouted": true})));
    let sandbox = printing(&stream, settings);
    assert_eq!(printed_ids(&sandbox).await, [0; 0]);
    assert_eq!(sandbox.offsets().await[0]["value"], json!({"sequenceNumber": emptied}));
    stream.put("a", &aggregate_of_orders(0..10, Some(1)).await).await;
    Audit::of(0..10, printed_ids(&sandbox).await).assert_exactly_once();
    assert_eq!(printed_ids(&printing(&stream, json!({}))).await.len(), 20, "kept by default");
}
