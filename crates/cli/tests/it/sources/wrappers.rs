//! KPL aggregates, gzip and CloudWatch Logs.

use offtake_testkit::kafka::Topic;
use offtake_testkit::kinesis::Stream;
use offtake_testkit::orders::{self, Audit};
use serde_json::{Value, json};

use super::{aggregate, aggregate_of_orders, decoded, gzip};
use crate::kinesis::{printed_ids, printing};
use crate::{ALONE, TO_KAFKA, with_connector, with_kafka};

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs python"]
async fn an_aggregate_gives_its_parts_and_one_with_a_bad_checksum_is_passed_on() {
    let stream = Stream::local(1).await;
    let mut record =
        aggregate([("é".into(), None, vec![0, 255]), ("b".into(), Some(7), b"two".into())]).await;
    let sequence = stream.put("outer", &record).await;
    *record.last_mut().unwrap() ^= 1;
    stream.put("outer", &record).await;
    let sandbox = with_connector(&stream.connector(json!({})));
    let documents = sandbox.catch_up(ALONE).await.success().documents();
    let found: Vec<_> = documents
        .iter()
        .map(|document| &document["value"])
        .map(|value| (value["partitionKey"].as_str().unwrap(), decoded(&value["data"])))
        .collect();
    assert_eq!(found, [("é", vec![0, 255]), ("b", b"two".into()), ("outer", record)]);
    assert_eq!(documents[1]["value"]["sequenceNumber"], sequence);
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs python"]
async fn a_kill_after_the_first_commit_splits_no_aggregate() {
    let stream = Stream::local(1).await;
    stream.put("a", &aggregate_of_orders(0..100, None).await).await;
    // The budget has room for about 30 orders.
    let sandbox =
        printing(&stream, json!({"kinesis.record.limit": 30, "task.buffer.bytes": 22_000}));
    let mut worker = sandbox.start(ALONE);
    worker.until("a commit", async |_| !sandbox.offsets().await.is_empty()).await;
    let mut ids = orders::ids(&worker.kill().await.stdout());
    for first in [100, 200, 300] {
        stream.put("a", &aggregate_of_orders(first..first + 100, None).await).await;
    }
    ids.extend(printed_ids(&sandbox).await);
    assert_eq!(ids, Vec::from_iter(0..400));
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs kafka and python"]
async fn converters_see_aggregates_whole_unless_told_otherwise() {
    let stream = Stream::local(1).await;
    stream.put("a", &aggregate_of_orders(0..5, None).await).await;
    let converters = "key.converter=org.apache.kafka.connect.json.JsonConverter\n\
                      value.converter=org.apache.kafka.connect.json.JsonConverter";
    for (setting, messages) in [(Value::Null, 1), (json!(true), 5)] {
        let topic = Topic::shared(1).await;
        let connector = stream.connector(json!({"kinesis.kpl.deaggregate": setting}));
        with_kafka(connector, &topic, converters).catch_up(TO_KAFKA).await.success();
        assert_eq!(topic.count().await, messages);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn log_events_become_records_and_control_messages_none() {
    let batch = |kind: &str, events: &str| {
        format!(
            r#"{{"messageType":"{kind}","owner":"1","logGroup":"g","logStream":"s","subscriptionFilters":["f"],"logEvents":[{events}]}}"#
        )
    };
    let events = [1, 2, 3].map(|n| format!(r#"{{"id":"{n}","timestamp":1.50,"message":"m{n}"}}"#));
    let (data, control) =
        (batch("DATA_MESSAGE", &events.join(" , ")), batch("CONTROL_MESSAGE", &events[0]));
    let stream = Stream::local(1).await;
    for payload in [gzip(&data), b"[\"plain\"]".into(), gzip("[\"zipped\"]")] {
        stream.put("a", &payload).await;
    }
    let last = stream.put("a", &gzip(&control)).await;

    let sandbox = printing(&stream, json!({"kinesis.unpack": "cloudwatch_logs"}));
    let origin = r#"{"owner":"1","logGroup":"g","logStream":"s","#;
    let split = events.map(|event| event.replacen('{', origin, 1)).join("\n");
    let others = "[\"plain\"]\n[\"zipped\"]";
    assert_eq!(sandbox.catch_up(ALONE).await.success().stdout(), format!("{split}\n{others}\n"));
    assert_eq!(sandbox.offsets().await[0]["value"], json!({"sequenceNumber": last}));

    let inflated = printing(&stream, json!({"kinesis.unpack": "gzip"})).catch_up(ALONE).await;
    assert_eq!(inflated.success().stdout(), format!("{data}\n{others}\n{control}\n"));
}

#[tokio::test(flavor = "multi_thread")]
async fn gzip_that_is_damaged_or_inflates_too_far_is_a_bad_record() {
    let whole = gzip(orders::payload(9));
    let cases =
        [(gzip(vec![b' '; 100_001]), "kinesis.unpack.max.bytes"), (whole[..30].into(), "damaged")];
    for (payload, cause) in cases {
        let stream = Stream::local(1).await;
        let good = stream.put("a", &gzip(orders::payload(0))).await;
        let bad = stream.put("a", &payload).await;
        stream.put_orders(1..2).await;
        let settings = |tolerance| json!({"kinesis.unpack": "gzip", "kinesis.unpack.max.bytes": 100_000, "errors.tolerance": tolerance});
        let sandbox = printing(&stream, settings("none"));
        let exit = sandbox.catch_up(ALONE).await.failure(1, &[&bad, cause]);
        assert_eq!(orders::ids(&exit.stdout()), [0]);
        assert_eq!(sandbox.offsets().await[0]["value"], json!({"sequenceNumber": good}));
        Audit::of(0..2, printed_ids(&printing(&stream, settings("all"))).await)
            .assert_exactly_once();
    }
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs kafka and python"]
async fn an_aggregate_that_a_transaction_leaves_out_is_dead_lettered_whole() {
    let (stream, topic) = (Stream::local(1).await, Topic::shared(1).await);
    let parts = [
        orders::payload(7),
        json!({"pad": "x".repeat(5000)}).to_string().into(),
        orders::payload(8),
    ];
    stream.put("a", &aggregate(parts.map(|part| ("a".into(), None, part))).await).await;
    stream.put("a", &orders::payload(0)).await;
    let connector = stream.connector(json!({"output.value.field": "data", "errors.tolerance": "all", "errors.deadletterqueue.file": "letters"}));
    let worker = format!(
        "exactly.once.source.support=enabled\nproducer.max.request.size=2000\n\
         offset.storage.topic={}-offsets\noffset.storage.replication.factor=1\noffset.storage.partitions=1",
        topic.name
    );
    let sandbox = with_kafka(connector, &topic, &worker);
    sandbox.catch_up(TO_KAFKA).await.failure(0, &["skipped=3"]);
    assert_eq!((topic.order_ids().await, sandbox.read("letters").lines().count()), (vec![0], 3));
}
