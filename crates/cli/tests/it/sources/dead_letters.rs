//! Keeping, listing and replaying bad records.

use offtake_testkit::kafka::Topic;
use offtake_testkit::kinesis::{Stream, shard_id};
use offtake_testkit::process::{Exit, Sandbox};
use offtake_testkit::pubsub::Message;
use offtake_testkit::pubsub::fake::FakeSubscription;
use offtake_testkit::{merged, orders, services, unique};
use serde_json::{Value, json};

use super::{aggregate, change, decoded, gzip};
use crate::kinesis::{printed_ids, printing};
use crate::{ALONE, TO_KAFKA, with_connector, with_kafka};

fn to_file(more: Value) -> Value {
    merged(json!({"errors.tolerance": "all", "errors.deadletterqueue.file": "dead.jsonl"}), more)
}

async fn listed(sandbox: &Sandbox, files: &[&str]) -> Vec<Value> {
    sandbox.run(&[&["dead-letters", "list", "--json"], files].concat()).await.success().documents()
}

async fn replay(sandbox: &Sandbox, files: &[&str]) -> Exit {
    sandbox.run(&[&["dead-letters", "replay"], files].concat()).await
}

#[tokio::test(flavor = "multi_thread")]
async fn a_letter_has_the_bytes_position_and_reason_and_is_replayed_once() {
    let stream = Stream::local(1).await;
    stream.put_orders(0..1).await;
    let text = stream.put("k", b"not JSON").await;
    stream.put("k", b"\xff\x00").await;
    stream.put_orders(1..2).await;
    let sandbox = printing(&stream, to_file(json!({})));
    sandbox.run(&["preview", "c.json"]).await.success();
    assert!(!sandbox.path("dead.jsonl").exists());
    // Reading the stream twice is what a crash before the commit comes to.
    sandbox.run(&["standalone", "c.json", "--until-idle", "--state-dir", "lost"]).await.success();
    assert_eq!(printed_ids(&sandbox).await, [0, 1]);
    let offsets = sandbox.offsets().await;

    let [first, second] = listed(&sandbox, ALONE).await.try_into().unwrap();
    assert_eq!((&first["shard"], &first["position"]), (&json!(shard_id(0)), &json!(text)));
    assert!(first["reason"].as_str().unwrap().contains("not JSON"));
    assert_eq!(decoded(&second["payload"]), b"\xff\x00");
    assert!(
        sandbox.run(&["dead-letters", "list", "c.json"]).await.success().stdout().contains(&text)
    );

    change(&sandbox, json!({"output.payload": "text"}));
    assert_eq!(
        replay(&sandbox, ALONE).await.failure(1, &["1 records are still bad"]).documents(),
        ["not JSON"]
    );
    assert_eq!(listed(&sandbox, ALONE).await.len(), 1);

    change(
        &sandbox,
        json!({"output.payload": null, "output.value.field": null, "output.sourcePartition": true}),
    );
    let [document] = replay(&sandbox, ALONE).await.success().documents().try_into().unwrap();
    assert_eq!(document["sourcePartition"], json!({"shardId": shard_id(0)}));
    assert_eq!(
        (decoded(&document["value"]["data"]), &document["timestamp"]),
        (b"\xff\x00".into(), &second["timestamp"])
    );
    assert_eq!(replay(&sandbox, ALONE).await.success().stdout(), "");
    assert_eq!((listed(&sandbox, ALONE).await.len(), sandbox.offsets().await), (0, offsets));
}

#[tokio::test(flavor = "multi_thread")]
async fn nothing_passes_a_record_whose_letter_cannot_be_kept() {
    let stream = Stream::local(1).await;
    let good = stream.put("k", &orders::payload(0)).await;
    stream.put("k", b"not JSON").await;
    let full_disk = to_file(
        json!({"errors.deadletterqueue.file": "/dev/full", "errors.retry.access.timeout.ms": 0}),
    );
    let sandbox = printing(&stream, full_disk.clone());
    sandbox.catch_up(ALONE).await.failure(1, &["cannot keep a dead letter", "No space left"]);
    assert_eq!(sandbox.offsets().await[0]["value"], json!({"sequenceNumber": good}));

    let fake = FakeSubscription::start().await;
    fake.publish([Message::new(b"not JSON", &[("from", "ann")])]);
    let sandbox =
        with_connector(&fake.connector(merged(full_disk, json!({"output.value.field": ""}))));
    sandbox.catch_up(ALONE).await.failure(1, &["cannot keep a dead letter"]);
    assert_eq!(fake.state().backlog(), 1);

    change(&sandbox, to_file(json!({})));
    sandbox.catch_up(ALONE).await.success();
    assert_eq!(fake.state().backlog(), 0);
    change(&sandbox, json!({"output.value.field": null, "output.headers": true}));
    let [document] = replay(&sandbox, ALONE).await.success().documents().try_into().unwrap();
    assert_eq!(decoded(&document["value"]), b"not JSON");
    assert!(document["headers"].to_string().contains("from"));
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs python"]
async fn an_aggregate_is_kept_whole_and_a_record_too_large_to_inflate_is_kept_packed() {
    let stream = Stream::local(1).await;
    let parts = [orders::payload(0), b"oops".into(), orders::payload(1)];
    stream.put("a", &aggregate(parts.map(|data| ("k".into(), None, data))).await).await;
    let packed = gzip(orders::payload(2));
    stream.put("a", &packed).await;
    let sandbox = printing(
        &stream,
        to_file(json!({"kinesis.unpack": "gzip", "kinesis.unpack.max.bytes": 10})),
    );
    assert_eq!(sandbox.catch_up(ALONE).await.failure(0, &["skipped=4"]).stdout(), "");
    let letters = listed(&sandbox, ALONE).await;
    assert!(letters.iter().any(|letter| decoded(&letter["payload"]) == packed));

    change(&sandbox, json!({"kinesis.unpack.max.bytes": null}));
    let mut ids = orders::ids(&replay(&sandbox, ALONE).await.failure(1, &["still bad"]).stdout());
    ids.sort_unstable();
    assert_eq!(ids, [0, 1, 2]);
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs kafka"]
async fn a_record_too_large_for_kafka_is_kept_in_a_topic_with_the_same_limit() {
    let transactional = format!(
        "exactly.once.source.support=enabled\noffset.storage.topic={}\n\
         offset.storage.partitions=1\noffset.storage.replication.factor=1",
        unique("offsets")
    );
    tokio::join!(
        keep_and_replay_a_large_record(""),
        keep_and_replay_a_large_record(&transactional)
    );
}

async fn keep_and_replay_a_large_record(worker: &str) {
    let servers = services::address("kafka");
    let small = async || {
        Topic::create(&servers, &unique("topic"), 2, &[("max.message.bytes", "20000")]).await
    };
    let (topic, dead, roomy) = (small().await, small().await, Topic::shared(1).await);
    let stream = Stream::local(1).await;
    let noise: String = std::iter::repeat_with(fastrand::alphanumeric).take(90_000).collect();
    let large = json!({"id": 7, "pad": noise}).to_string();
    stream.put("k", large.as_bytes()).await;
    stream.put_orders(0..1).await;
    let connector = stream.connector(json!({
        "output.value.field": "data", "errors.tolerance": "all", "errors.deadletterqueue.topic.name": dead.name,
    }));
    let sandbox = with_kafka(connector, &topic, worker);
    assert_eq!(listed(&sandbox, TO_KAFKA).await.len(), 0);
    sandbox.catch_up(TO_KAFKA).await.failure(0, &["skipped=1"]);
    assert_eq!(topic.order_ids().await, [0]);
    let [letter] = listed(&sandbox, TO_KAFKA).await.try_into().unwrap();
    assert!(letter["reason"].as_str().unwrap().contains("Kafka refused"));

    change(&sandbox, json!({"kafka.topic": roomy.name}));
    for _ in 0..2 {
        replay(&sandbox, TO_KAFKA).await.success();
    }
    let [message] = roomy.read().await.try_into().unwrap();
    assert!(message.key.unwrap() == b"k" && message.value.unwrap() == large.as_bytes());
}

#[tokio::test(flavor = "multi_thread")]
async fn a_letter_of_version_one_is_read_past_a_torn_line_and_not_past_a_damaged_one() {
    const LETTER: &str = r#"{"version":1,"id":"1","connector":"c","keptAt":5,"reason":"r","stream":"s","shard":"a","position":"12","part":0,"slot":"{\"shardId\":\"a\"}","offsetField":"sequenceNumber","key":"k","timestamp":null,"headers":[],"targetPartition":null,"packed":false,"payload":"eyJpZCI6M30="}"#;
    let sandbox = printing(&Stream::local(1).await, to_file(json!({})));
    sandbox.write("dead.jsonl", format!("\u{feff}{LETTER}\r\n\r\n{}", &LETTER[..50]));
    assert_eq!(orders::ids(&replay(&sandbox, ALONE).await.success().stdout()), [3]);
    for (line, fault) in [(&LETTER[..50], "is damaged"), (r#"{"version":2}"#, "newer Offtake")] {
        sandbox.write("dead.jsonl", format!("{LETTER}\n{line}\n"));
        replay(&sandbox, ALONE).await.failure(1, &["line 2 of dead.jsonl", fault]);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_queue_that_cannot_work_is_refused_before_anything_starts() {
    let stream = Stream::local(1).await;
    let topic = "errors.deadletterqueue.topic.name";
    let cases = [
        (to_file(json!({topic: "dead"})), 2, "keep one"),
        (
            to_file(json!({"destination.type": "file", "destination.file.path": "./dead.jsonl"})),
            2,
            "apart",
        ),
        (json!({"errors.tolerance": "all", topic: "dead"}), 2, "bootstrap.servers"),
        (to_file(json!({"errors.tolerance": "none"})), 0, "unless errors.tolerance=all"),
    ];
    for (settings, code, mention) in cases {
        printing(&stream, settings).run(&["validate", "c.json"]).await.failure(code, &[mention]);
    }
    replay(&printing(&stream, json!({})), ALONE).await.failure(2, &["keeps no dead letters"]);
}
