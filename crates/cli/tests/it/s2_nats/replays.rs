//! Crashes and replays leave each record in the stream once.

use std::ops::Range;

use async_nats::jetstream::stream::Config;
use offtake_testkit::conformance::{self, Flaw, Guarantee, SIZE_LIMIT, Setup};
use offtake_testkit::kinesis::Stream;
use offtake_testkit::merged;
use offtake_testkit::orders::Audit;
use offtake_testkit::pubsub::{Message, Subscription, short_lease};
use offtake_testkit::tripwire::{Loss, Tripwire};
use serde_json::{Value, json};

use super::support::{JetStream, S2Stream, bare, rows, s2_to_nats, saboteur};
use crate::{ALONE, with_connector};

const SHARE: u64 = 500;
const TOTAL: u64 = 10 * SHARE;

fn a_row_a_message(target: &JetStream) -> Value {
    target.destination(rows(json!({
        "output.format.update_format": "raw",
        "output.format.buffer_size_records": 1,
        "tasks.max": 2,
    })))
}

/// Kills the worker ten times, each when it has stored something new and has more in flight.
async fn ten_kills(connector: Value, target: &JetStream, feed: impl AsyncFn(Range<u64>)) {
    let (tripwire, url) = Tripwire::before_url(&target.url).await;
    let sandbox = with_connector(&merged(connector, json!({"destination.nats.url": url})));
    for round in 0..10 {
        let [first, middle, end] = [0, SHARE / 2, SHARE].map(|id| round * SHARE + id);
        feed(first..middle).await;
        let before = target.count().await;
        let mut worker = sandbox.start(ALONE);
        worker.until("progress", async |_| target.count().await > before).await;
        tripwire.arm(Loss::in_round(round));
        feed(middle..end).await;
        tripwire.kill(worker).await;
    }
    let mut worker = sandbox.start(ALONE);
    worker.until("the rest", async |_| target.count().await >= TOTAL).await;
    worker.terminate().await.success();
    sandbox.catch_up(ALONE).await.success();
    let audit = Audit::of(0..TOTAL, target.order_ids().await);
    assert_eq!((audit.lost, audit.repeated), (0, 0));
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs s2 and nats"]
async fn ten_kills_from_s2() {
    let (source, target) = (S2Stream::shared().await, JetStream::shared().await);
    ten_kills(source.connector(a_row_a_message(&target)), &target, async |ids| {
        source.put_orders(ids).await
    })
    .await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs nats"]
async fn ten_kills_from_kinesis() {
    let (source, target) = (Stream::local(3).await, JetStream::shared().await);
    ten_kills(source.connector(a_row_a_message(&target)), &target, async |ids| {
        source.put_orders(ids).await
    })
    .await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs pubsub and nats"]
async fn ten_kills_from_pubsub() {
    let (source, target) = (Subscription::shared().await, JetStream::shared().await);
    ten_kills(source.connector(short_lease(a_row_a_message(&target))), &target, async |ids| {
        source.publish_orders(ids).await
    })
    .await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs pubsub and nats"]
async fn a_redelivered_pubsub_message_keeps_its_id_under_another_count() {
    let (source, target) = (Subscription::shared().await, JetStream::shared().await);
    source.publish_orders(0..50).await;
    let unacknowledged =
        saboteur(
            &target.url,
            |frame| if frame.contains(r#""seq":"#) { String::new() } else { frame },
        )
        .await;
    let deaf = with_connector(
        &source
            .connector(target.destination(bare(json!({"destination.nats.url": unacknowledged})))),
    );
    deaf.write("w.properties", "task.shutdown.graceful.timeout.ms=0");
    let mut worker = deaf.start(&["w.properties", "c.json"]);
    worker.until("the orders", async |_| target.count().await == 50).await;
    worker.terminate().await.failure(1, &["still unconfirmed"]);

    source.publish_orders(50..60).await;
    let sandbox = with_connector(&source.connector(target.destination(bare(json!({})))));
    let all = json!({source.path(): "60"});
    let mut worker = sandbox.start(ALONE);
    worker
        .until("redelivery", async |_| {
            sandbox.offsets().await.iter().any(|row| row["value"] == all)
        })
        .await;
    Audit::of(0..60, target.order_ids().await).assert_exactly_once();
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs s2 and nats"]
async fn a_whole_replay_is_stored_again_only_without_ids() {
    let source = S2Stream::shared().await;
    source.put_orders(0..20).await;
    for (message_id, stored) in [("content_hash", 20), ("none", 40)] {
        let target = JetStream::shared().await;
        for _ in 0..2 {
            let fresh =
                s2_to_nats(&source, &target, json!({"destination.nats.message_id": message_id}));
            fresh.catch_up(ALONE).await.success();
        }
        assert_eq!(target.count().await, stored);
    }
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs s2, pubsub and nats"]
async fn equal_payloads_of_other_records_shards_tasks_and_connectors_are_all_kept() {
    let (kinesis, pubsub, target) =
        (Stream::local(4).await, Subscription::shared().await, JetStream::shared().await);
    let (s2, other_s2) =
        (S2Stream::holding(&["{}"; 20]).await, S2Stream::holding(&["{}"; 20]).await);
    for key in 0..20 {
        kinesis.put(&key.to_string(), b"{}").await;
        pubsub.publish(vec![Message::new(b"{}", &[])]).await;
    }
    let named = |name| merged(a_row_a_message(&target), json!({"name": name}));
    let connectors = [
        kinesis.connector(named("a")),
        kinesis.connector(named("b")),
        pubsub.connector(named("a")),
        s2.connector(named("a")),
        s2.connector(named("b")),
        other_s2.connector(named("a")),
    ];
    for connector in connectors {
        let expected = target.count().await + 20;
        let sandbox = with_connector(&connector);
        sandbox.start(ALONE).until("20 more", async |_| target.count().await == expected).await;
    }
    assert_eq!(target.texts().await, ["{}\n"; 120]);
}

async fn nats_conforms(guarantee: Guarantee, settings: Value) {
    for case in conformance::cases(&[Flaw::TooLarge]) {
        let limits = Config { max_message_size: SIZE_LIMIT as i32, ..Config::default() };
        let target = JetStream::limited(limits).await;
        let config = target.destination(settings.clone());
        let mut setup = Setup::new(&[offtake_nats::NATS, offtake_file::FILE], config);
        if settings["input.format"].is_string() {
            setup.config["output.value.field"] = Value::Null;
        }
        case.check(setup, guarantee, async || target.order_ids().await).await;
    }
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs nats"]
async fn nats_conforms_exactly_once_at_a_record_a_message() {
    // Told of a higher limit than the stream's, the worker leaves the refusing to the server.
    let settings = json!({"destination.nats.max_message_size": "100000"});
    nats_conforms(Guarantee::ExactlyOnce, settings).await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs nats"]
async fn nats_conforms_with_rows_packed_into_messages() {
    let settings = rows(json!({"output.format.update_format": "raw"}));
    nats_conforms(Guarantee::AtLeastOnce, settings).await;
}
