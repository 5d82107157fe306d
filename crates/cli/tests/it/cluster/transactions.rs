//! Exactly-once delivery to Kafka from a standalone worker.

use offtake_testkit::kafka::Topic;
use offtake_testkit::kinesis::Stream;
use offtake_testkit::orders::Audit;
use offtake_testkit::process::{NOWHERE, Sandbox};
use offtake_testkit::tripwire::{Loss, Tripwire};
use offtake_testkit::{merged, pubsub, services, unique};
use serde_json::{Value, json};

use super::EXACTLY_ONCE;
use crate::s2_nats::support::S2Stream;
use crate::{TO_KAFKA, with_kafka};

fn exactly_once(stream: &Stream, topic: &Topic, more: Value) -> Sandbox {
    let connector = stream.connector(merged(
        json!({"output.value.field": "data", "exactly.once.support": "required"}),
        more,
    ));
    let storage = format!(
        "offset.storage.topic={}-offsets\noffset.storage.replication.factor=1\noffset.storage.partitions=2",
        topic.name
    );
    with_kafka(connector, topic, &format!("{EXACTLY_ONCE}\n{storage}"))
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs kafka"]
async fn kills_and_a_change_of_tasks_repeat_nothing_under_either_boundary() {
    for boundary in ["poll", "interval"] {
        let (stream, topic) = (Stream::local(3).await, Topic::shared(2).await);
        let tripwire = Tripwire::before_kafka(&topic.servers).await;
        let through = Topic { servers: tripwire.address.clone(), ..topic.clone() };
        let settings = |tasks| json!({"tasks.max": tasks, "kinesis.record.limit": 200, "transaction.boundary": boundary, "transaction.boundary.interval.ms": 300});
        let sandbox = exactly_once(&stream, &through, settings(1));
        for (tasks, round) in [3, 3, 2, 1].into_iter().zip(0_u64..) {
            let [first, late, end] = [0, 1000, 1500].map(|id| round * 1500 + id);
            stream.put_orders(first..late).await;
            if round == 1 {
                stream.split(0).await;
            }
            sandbox
                .write("c.json", exactly_once(&stream, &through, settings(tasks)).read("c.json"));
            let before = topic.order_ids().await.len();
            let mut worker = sandbox.start(TO_KAFKA);
            worker.until("a commit", async |_| topic.order_ids().await.len() > before).await;
            tripwire.arm(Loss::in_round(round));
            stream.put_orders(late..end).await;
            tripwire.kill(worker).await;
        }
        sandbox.catch_up(TO_KAFKA).await.success();
        Audit::of(0..6000, topic.order_ids().await).assert_exactly_once();
        assert_eq!(sandbox.offsets().await.len(), 5);
    }
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs kafka"]
async fn a_refused_record_is_found_within_its_transaction() {
    let stream = Stream::local(1).await;
    stream.put_orders(0..150).await;
    let large =
        stream.put("k", json!({"id": 999, "pad": "x".repeat(5000)}).to_string().as_bytes()).await;
    stream.put_orders(150..300).await;
    for boundary in ["poll", "interval"] {
        let topic = Topic::create(
            &services::address("kafka"),
            &unique("topic"),
            1,
            &[("max.message.bytes", "2000")],
        )
        .await;
        let settings = |tolerance| json!({"errors.tolerance": tolerance, "kinesis.record.limit": 100, "transaction.boundary": boundary, "transaction.boundary.interval.ms": 60_000});
        exactly_once(&stream, &topic, settings("none"))
            .catch_up(TO_KAFKA)
            .await
            .failure(1, &[&large]);
        Audit::of(0..150, topic.order_ids().await).assert_exactly_once();
        exactly_once(&stream, &topic, settings("all"))
            .catch_up(TO_KAFKA)
            .await
            .failure(0, &["skipped=1"]);
        Audit::of(0..300, topic.order_ids().await).assert_exactly_once();
    }
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs kafka"]
async fn a_second_worker_fences_the_first() {
    let (stream, topic) = (Stream::local(1).await, Topic::shared(1).await);
    let sandboxes =
        [(); 2].map(|()| exactly_once(&stream, &topic, json!({})).env("OFFTAKE_LOG", "debug"));
    let mut old = sandboxes[0].start(TO_KAFKA);
    stream.put_orders(0..10).await;
    old.until("the orders", async |_| topic.order_ids().await.len() == 10).await;
    let mut new = sandboxes[1].start(TO_KAFKA);
    new.until_logged("reading shardId-").await;
    stream.put_orders(10..20).await;
    old.until_logged("another worker has started this task").await;
    stream.put_orders(20..30).await;
    new.until("the rest", async |_| topic.order_ids().await.len() >= 30).await;
    Audit::of(0..30, topic.order_ids().await).assert_exactly_once();
    assert!(!new.stderr().contains("another worker"), "{}", new.stderr());
}

#[tokio::test]
async fn a_promise_that_cannot_be_kept_is_refused() {
    let topic = Topic { servers: NOWHERE.into(), name: "t".into(), partitions: 1 };
    let kinesis = json!({"connector.class": "KinesisSource", "kinesis.stream": "s", "exactly.once.support": "required"});
    let queue = json!({"connector.class": pubsub::CLASS, "cps.project": "p", "cps.subscription": "s", "exactly.once.support": "required"});
    let enabled = format!("{EXACTLY_ONCE}\noffset.storage.topic=offsets");
    let cases = [
        (kinesis.clone(), "", "is not enabled"),
        (kinesis, EXACTLY_ONCE, "set offset.storage.topic"),
        (queue, &enabled, "can redeliver"),
    ];
    for (connector, worker, complaint) in cases {
        with_kafka(connector, &topic, worker)
            .run(&["validate", "w.properties", "c.json"])
            .await
            .failure(2, &[complaint]);
    }
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs kafka and s2"]
async fn s2_may_require_exactly_once() {
    let (stream, topic) = (S2Stream::shared().await, Topic::shared(1).await);
    stream.put_orders(0..10).await;
    let required = json!({"output.value.field": "", "exactly.once.support": "required"});
    let storage = format!(
        "offset.storage.topic={}-offsets\noffset.storage.replication.factor=1\noffset.storage.partitions=1",
        topic.name
    );
    let sandbox =
        with_kafka(stream.connector(required), &topic, &format!("{EXACTLY_ONCE}\n{storage}"));
    for _ in 0..2 {
        sandbox.catch_up(TO_KAFKA).await.success();
    }
    Audit::of(0..10, topic.order_ids().await).assert_exactly_once();
}
