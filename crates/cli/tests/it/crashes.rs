//! Kills and stops in the middle of a stream.

use nix::sys::signal::Signal;
use offtake_testkit::kafka::Topic;
use offtake_testkit::kinesis::Stream;
use offtake_testkit::orders::Audit;
use offtake_testkit::process::Sandbox;
use offtake_testkit::pubsub::{Subscription, short_lease};
use offtake_testkit::services::{self, Private};
use offtake_testkit::tripwire::{Loss, Tripwire};
use offtake_testkit::unique;
use serde_json::{Value, json};

use crate::{TO_KAFKA, with_kafka};

const TOTAL: u64 = 100_000;
const ROUNDS: u64 = 10;

/// A sandbox whose worker reaches `topic` through a tripwire.
async fn wired(connector: Value, topic: &Topic, worker: &str) -> (Sandbox, Tripwire) {
    let tripwire = Tripwire::before_kafka(&topic.servers).await;
    let through = Topic { servers: tripwire.address.clone(), ..topic.clone() };
    (with_kafka(connector, &through, worker), tripwire)
}

/// Feeds `TOTAL` orders across a split and a merge, and sends the worker `signal` ten times while
/// it has orders in flight.
async fn interrupted_run(stream: Stream, signal: Signal) -> Audit {
    let topic = Topic::shared(4).await;
    let connector = stream.connector(
        json!({"tasks.max": 3, "output.value.field": "data", "kinesis.record.limit": 1000}),
    );
    let (sandbox, tripwire) = wired(connector, &topic, "offset.flush.interval.ms=100").await;
    let share = TOTAL / ROUNDS;
    for round in 0..ROUNDS {
        let (first, end) = (round * share, (round + 1) * share);
        let late = end - share / 5;
        stream.put_orders(first..late).await;
        let before = topic.count().await;
        let mut worker = sandbox.start(TO_KAFKA);
        match round {
            3 => stream.split(0).await,
            6 => stream.merge(3, 1).await,
            _ => {}
        }
        worker.until("progress", async |_| topic.count().await > before + share / 2).await;
        let is_kill = signal == Signal::SIGKILL;
        tripwire.arm(if is_kill { Loss::in_round(round) } else { Loss::Confirmation });
        stream.put_orders(late..end).await;
        if is_kill {
            tripwire.kill(worker).await;
        } else {
            tripwire.terminate(worker).await.success();
        }
    }
    sandbox.catch_up(TO_KAFKA).await.success();
    assert_eq!(sandbox.offsets().await.len(), 5, "every shard, old and new, has an offset");
    Audit::of(0..TOTAL, topic.order_ids().await)
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs kafka and kinesalite"]
async fn ten_kills_lose_nothing_and_keep_each_keys_order() {
    let stream = Stream::create(&services::address("kinesalite"), &unique("stream"), 2).await;
    interrupted_run(stream, Signal::SIGKILL).await.assert_at_least_once();
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs kafka and kinesis"]
async fn ten_clean_stops_repeat_nothing() {
    let stream = Stream::create(&services::address("kinesis"), &unique("stream"), 2).await;
    interrupted_run(stream, Signal::SIGTERM).await.assert_exactly_once();
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs kafka and pubsub"]
async fn nothing_is_acknowledged_or_committed_while_kafka_is_frozen() {
    let mut broker = Private::start("kafka").await;
    let (subscription, stream) = (Subscription::shared().await, Stream::local(1).await);
    let queued = Topic::create(broker.address(), "queued", 1, &[]).await;
    let logged = Topic::create(broker.address(), "logged", 1, &[]).await;
    let from_queue = with_kafka(
        subscription.connector(short_lease(json!({"output.value.field": ""}))),
        &queued,
        "",
    );
    let from_log = with_kafka(
        stream.connector(json!({"output.value.field": "data"})),
        &logged,
        "task.shutdown.graceful.timeout.ms=500\noffset.flush.interval.ms=600000",
    );
    let (mut killed, mut stopped) = (from_queue.start(TO_KAFKA), from_log.start(TO_KAFKA));
    tokio::join!(subscription.publish_orders(0..10), stream.put_orders(0..10));
    killed.until("the first orders", async |_| queued.count().await == 10).await;
    stopped.until("the first orders", async |_| logged.count().await == 10).await;

    broker.freeze();
    tokio::join!(subscription.publish_orders(10..110), stream.put_orders(10..110));
    killed.until_logged("Kafka has confirmed nothing").await;
    stopped.until_logged("Kafka has confirmed nothing").await;
    killed.kill().await;
    stopped.terminate().await.failure(1, &["task.shutdown.graceful.timeout.ms"]);
    // What waits in the frozen broker's sockets must not make up for a loss.
    broker.kill().await;
    broker.revive().await;

    from_log.catch_up(TO_KAFKA).await.success();
    Audit::of(0..110, logged.order_ids().await).assert_at_least_once();
    let mut worker = from_queue.start(TO_KAFKA);
    worker
        .until("redelivery", async |_| Audit::of(0..110, queued.order_ids().await).lost == 0)
        .await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs kafka and pubsub"]
async fn clean_stops_under_load_repeat_no_pubsub_message() {
    let (subscription, topic) = (Subscription::shared().await, Topic::shared(1).await);
    let connector = subscription.connector(json!({"output.value.field": ""}));
    let (sandbox, tripwire) = wired(connector, &topic, "").await;
    for round in 0..5 {
        let [first, late, end] = [0, 800, 1000].map(|id| round * 1000 + id);
        subscription.publish_orders(first..late).await;
        let before = topic.count().await;
        let mut worker = sandbox.start(TO_KAFKA);
        worker.until("progress", async |_| topic.count().await > before).await;
        tripwire.arm(Loss::Confirmation);
        subscription.publish_orders(late..end).await;
        tripwire.terminate(worker).await.success();
    }
    let mut worker = sandbox.start(TO_KAFKA);
    worker.until("the rest", async |_| Audit::of(0..5000, topic.order_ids().await).lost == 0).await;
    worker.terminate().await.success();
    assert_eq!(Audit::of(0..5000, topic.order_ids().await).repeated, 0);
    assert_eq!(sandbox.offsets().await[0]["value"], json!({subscription.path(): "5000"}));
}
