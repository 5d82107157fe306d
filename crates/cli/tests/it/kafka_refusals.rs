//! A broker refuses a batch whole. Only the records at fault may be skipped, and the others must
//! arrive in order, in full batches, and without being read again.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use base64::prelude::{BASE64_STANDARD, Engine};
use offtake_testkit::brokers::{self, Resource, Right, WORKER};
use offtake_testkit::kafka::Topic;
use offtake_testkit::kinesis::Stream;
use offtake_testkit::kinesis_proxy::{Action, KinesisProxy};
use offtake_testkit::process::{Sandbox, json_lines};
use offtake_testkit::pubsub::Message;
use offtake_testkit::pubsub::fake::FakeSubscription;
use offtake_testkit::{merged, orders, services, unique};
use serde_json::{Value, json};

use crate::{TO_KAFKA, with_kafka};

const AT_MOST_AN_HOUR_OLD: (&str, &str) = ("message.timestamp.before.max.ms", "3600000");

#[derive(Clone, Copy)]
enum Mode {
    Plain,
    Transactions,
}

impl Mode {
    /// The worker's settings for writing to `topic`.
    fn worker(self, topic: &Topic) -> String {
        match self {
            Self::Plain => String::new(),
            Self::Transactions => format!(
                "exactly.once.source.support=enabled\noffset.storage.topic={}-offsets\n\
                 offset.storage.partitions=1\noffset.storage.replication.factor=1",
                topic.name
            ),
        }
    }
}

/// One shard of orders, which are edited on their way to the worker.
struct Shard {
    stream: Stream,
    total: u64,
    served: Arc<AtomicU64>,
}

impl Shard {
    async fn of(total: u64, edit: fn(u64, &mut Value)) -> Self {
        let stream = Stream::local(1).await;
        stream.put_orders(0..total).await;
        let served = Arc::<AtomicU64>::default();
        let counter = served.clone();
        let proxy = KinesisProxy::start(&stream.endpoint, move |call| {
            let counter = counter.clone();
            let edit_page = move |reply: &mut Value| {
                for record in
                    reply.get_mut("Records").and_then(Value::as_array_mut).into_iter().flatten()
                {
                    counter.fetch_add(1, Ordering::Relaxed);
                    edit(id_in(&record["Data"]), record);
                }
            };
            Action::Rewrite(call.request.clone(), Box::new(edit_page))
        })
        .await;
        Self { stream: Stream::existing(&proxy.endpoint, &stream.name), total, served }
    }

    fn connector(&self, page: u32, more: Value) -> Value {
        let settings = json!({"output.value.field": "data", "kinesis.record.limit": page});
        self.stream.connector(merged(settings, more))
    }

    /// Runs the worker in `sandbox`, and checks that it read each order once.
    async fn deliver(&self, sandbox: &Sandbox, topic: &Topic, is_bad: fn(u64) -> bool) {
        let (bad, good): (Vec<_>, Vec<_>) = (0..self.total).partition(|id| is_bad(*id));
        let exit = sandbox.catch_up(TO_KAFKA).await.success();
        assert_ids("the dead letters", dead_letters(sandbox), &bad);
        assert_ids("the topic", topic.order_ids().await, &good);
        assert_eq!(self.served.swap(0, Ordering::Relaxed), self.total, "records read");
        let exit = exit.failure(0, &[&format!("skipped={}", bad.len())]);
        assert!(!exit.stderr.contains("task: "), "the task started again:\n{}", exit.stderr);
    }
}

fn id_in(base64: &Value) -> u64 {
    orders::id(&BASE64_STANDARD.decode(base64.as_str().unwrap()).unwrap())
}

fn backdate(record: &mut Value) {
    let arrival = &mut record["ApproximateArrivalTimestamp"];
    *arrival = (arrival.as_f64().unwrap() - 7200.0).into();
}

fn pad(id: u64, record: &mut Value, bytes: usize) {
    let payload = json!({"id": id, "pad": "x".repeat(bytes)}).to_string();
    record["Data"] = BASE64_STANDARD.encode(payload).into();
}

fn tolerant() -> Value {
    json!({"errors.tolerance": "all", "errors.deadletterqueue.file": "dead.jsonl"})
}

/// From the file itself, since a listing hides repeats. They are sorted, as letters have no order.
fn dead_letters(sandbox: &Sandbox) -> Vec<u64> {
    let letters = json_lines(&sandbox.read("dead.jsonl"));
    let mut ids: Vec<_> = letters.iter().map(|letter| id_in(&letter["payload"])).collect();
    ids.sort_unstable();
    ids
}

/// As `assert_eq`, with a message that stays short for long lists.
#[track_caller]
fn assert_ids(what: &str, found: Vec<u64>, expected: &[u64]) {
    let runs = |ids: &[u64]| {
        let runs = ids.chunk_by(|earlier, later| earlier + 1 == *later);
        runs.map(|run| run[0]..=run[run.len() - 1]).take(40).collect::<Vec<_>>()
    };
    assert!(found == expected, "{what}: {:?}, and not {:?}", runs(&found), runs(expected));
}

/// Checks the batches that hold the later half of the topic, when any search for a size is over.
async fn assert_batches_average(topic: &Topic, least_bytes: usize) {
    let mut batches = topic.batches().await;
    batches.retain(|batch| !batch.is_marker);
    let half = batches.iter().map(|batch| batch.records).sum::<usize>() / 2;
    let (mut records, mut bytes, mut count) = (0, 0, 0);
    while records < half {
        let batch = batches.pop().unwrap();
        (records, bytes, count) = (records + batch.records, bytes + batch.bytes, count + 1);
    }
    assert!(bytes / count >= least_bytes, "{records} records, {bytes} bytes, in {count} batches");
}

async fn topic_with(setting: (&str, &str)) -> Topic {
    Topic::create(&services::address("kafka"), &unique("topic"), 1, &[setting]).await
}

async fn skips_only_old_records(mode: Mode) {
    fn is_old(id: u64) -> bool {
        id % 300 == 150
    }
    let shard = Shard::of(3000, |id, record| {
        if is_old(id) {
            backdate(record);
        }
    })
    .await;
    let topic = topic_with(AT_MOST_AN_HOUR_OLD).await;
    let sandbox = with_kafka(shard.connector(300, tolerant()), &topic, &mode.worker(&topic));
    shard.deliver(&sandbox, &topic, is_old).await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs kafka"]
async fn only_the_records_too_old_for_the_topic_are_skipped() {
    skips_only_old_records(Mode::Plain).await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs kafka"]
async fn only_the_records_too_old_for_the_topic_are_skipped_under_transactions() {
    skips_only_old_records(Mode::Transactions).await;
}

async fn skips_only_keyless_messages(mode: Mode) {
    let (keyless, keyed): (Vec<_>, Vec<_>) = (0..3000).partition(|id| id % 500 == 250);
    let (fake, topic) =
        (FakeSubscription::start().await, topic_with(("cleanup.policy", "compact")).await);
    let settings = json!({"output.value.field": "", "kafka.key.attribute": "key"});
    let sandbox =
        with_kafka(fake.connector(merged(settings, tolerant())), &topic, &mode.worker(&topic));
    fake.publish((0..3000).map(|id| {
        let key = id.to_string();
        let attributes: &[_] = if keyless.contains(&id) { &[] } else { &[("key", key.as_str())] };
        Message::new(&orders::payload(id), attributes)
    }));
    let exit = sandbox.catch_up(TO_KAFKA).await.success();
    assert_ids("the dead letters", dead_letters(&sandbox), &keyless);
    assert_ids("the topic", topic.order_ids().await, &keyed);
    exit.failure(0, &["skipped=6"]);
    let state = fake.state();
    assert_eq!((state.backlog(), state.redeliveries), (0, 0));
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs kafka"]
async fn only_the_keyless_messages_for_a_compacted_topic_are_skipped() {
    skips_only_keyless_messages(Mode::Plain).await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs kafka"]
async fn only_the_keyless_messages_for_a_compacted_topic_are_skipped_under_transactions() {
    skips_only_keyless_messages(Mode::Transactions).await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs kafka"]
async fn one_key_keeps_its_order_past_a_refused_record() {
    let shard = Shard::of(30_000, |id, record| {
        record["PartitionKey"] = "the-key".into();
        if id == 7 {
            backdate(record);
        }
    })
    .await;
    for mode in [Mode::Plain, Mode::Transactions] {
        let topic = topic_with(AT_MOST_AN_HOUR_OLD).await;
        let sandbox = with_kafka(shard.connector(10_000, tolerant()), &topic, &mode.worker(&topic));
        shard.deliver(&sandbox, &topic, |id| id == 7).await;
        assert_batches_average(&topic, 30_000).await;
    }
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs kafka"]
async fn records_too_large_for_the_topic_cost_a_transaction_one_dead_letter_each() {
    fn is_large(id: u64) -> bool {
        id % 170 == 85
    }
    let shard = Shard::of(2000, |id, record| {
        if is_large(id) {
            pad(id, record, 30_000);
        }
    })
    .await;
    assert_eq!((0..2000).filter(|id| is_large(*id)).count(), 12);
    for boundary in ["poll", "interval"] {
        let topic = topic_with(("max.message.bytes", "20000")).await;
        // Under a timer, each refusal aborts the pages that came before it too.
        let timer =
            json!({"transaction.boundary": boundary, "transaction.boundary.interval.ms": 60_000});
        let connector = shard.connector(500, merged(tolerant(), timer));
        let sandbox = with_kafka(connector, &topic, &Mode::Transactions.worker(&topic));
        shard.deliver(&sandbox, &topic, is_large).await;
    }
}

const LIMIT: usize = 262_144;

/// Each page is more than twice the limit, and each record far below it.
async fn shard_of_large_pages() -> Shard {
    Shard::of(6000, |id, record| pad(id, record, 1000)).await
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs brokers"]
async fn batches_shrink_to_a_limit_that_the_worker_may_not_ask_for() {
    let shard = shard_of_large_pages().await;
    let topic = brokers::topic(&[("max.message.bytes", &LIMIT.to_string())]).await;
    WORKER.grant(Right::Write, Resource::Topic(&topic.name)).await;
    let sandbox = with_kafka(shard.connector(600, json!({})), &topic, "");
    sandbox.write("w.properties", WORKER.login());
    shard.deliver(&sandbox, &topic, |_| false).await;
    assert_batches_average(&topic, LIMIT / 8).await;
}

async fn fills_batches_for_a_routed_topic(mode: Mode) {
    let shard = shard_of_large_pages().await;
    let topic = topic_with(("max.message.bytes", &LIMIT.to_string())).await;
    let routing = json!({
        "transforms": "route",
        "transforms.route.type": "org.apache.kafka.connect.transforms.RegexRouter",
        "transforms.route.regex": ".+",
        "transforms.route.replacement": topic.name,
    });
    let named = Topic::shared(1).await;
    let sandbox = with_kafka(shard.connector(600, routing), &named, &mode.worker(&named));
    shard.deliver(&sandbox, &topic, |_| false).await;
    assert_batches_average(&topic, LIMIT / 8).await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs kafka"]
async fn batches_shrink_to_the_limit_of_a_routed_topic() {
    fills_batches_for_a_routed_topic(Mode::Plain).await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs kafka"]
async fn a_transactions_batches_stay_full_after_one_that_was_merely_too_large() {
    fills_batches_for_a_routed_topic(Mode::Transactions).await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs kafka"]
async fn refusals_on_several_partitions_leave_no_abort_waiting() {
    let is_large = |id| id % 20 == 0;
    let shard =
        Shard::of(400, |id, record| pad(id, record, if id % 20 == 0 { 3000 } else { 100 })).await;
    let limit = [("max.message.bytes", "2000")];
    let topic = Topic::create(&services::address("kafka"), &unique("topic"), 3, &limit).await;
    let sandbox =
        with_kafka(shard.connector(400, tolerant()), &topic, &Mode::Transactions.worker(&topic));
    let exit = sandbox.catch_up(TO_KAFKA).await.success();
    assert!(!exit.stderr.contains("has no answer"), "{}", exit.stderr);

    let (bad, good): (Vec<_>, Vec<_>) = (0..400).partition(|id| is_large(*id));
    let mut delivered = topic.order_ids().await;
    delivered.sort_unstable();
    assert_ids("the topic", delivered, &good);
    assert_ids("the dead letters", dead_letters(&sandbox), &bad);
}
