//! The configs that SingleStore documents for Connector Pipelines, and what each delivers to Kafka.

use base64::prelude::{BASE64_STANDARD, Engine};
use offtake_testkit::kafka::{Consumed, Topic};
use offtake_testkit::kinesis::{self, Stream};
use offtake_testkit::process::{Sandbox, json_lines};
use offtake_testkit::pubsub::{self, Message, Subscription};
use offtake_testkit::services::{self, python, repository};
use offtake_testkit::{merged, unique};
use serde_json::{Value, json};

use crate::{ALONE, TO_KAFKA, with_connector, with_kafka};

const ORDER: &str = r#"{"id": 1, "event": "order_placed", "amount": 99.95}"#;
const BINARY: &[u8] = b"\x00\xff\xfe not UTF-8 \n";
const KINESIS_KEY: &str = "com.singlestore.kafka.connect.kinesis.KinesisKey";
const KINESIS_VALUE: &str = "com.singlestore.kafka.connect.kinesis.KinesisValue";

/// Runs `connector` to a new topic, and returns the one message that arrives.
async fn deliver(connector: Value) -> (Sandbox, Topic, Consumed) {
    let topic = Topic::shared(1).await;
    let sandbox = with_kafka(connector, &topic, "");
    sandbox.catch_up(TO_KAFKA).await.success();
    let [message] = topic.read().await.try_into().unwrap();
    (sandbox, topic, message)
}

async fn assert_offset(sandbox: &Sandbox, key: Value, value: Value) {
    let [row] = sandbox.offsets().await.try_into().unwrap();
    assert_eq!(
        row,
        json!({"connector": "c", "task_id": 0, "batch_id": 1, "key": key, "value": value})
    );
}

fn merge_mode(field: &str) -> Value {
    json!({"output.value.merge": field, "output.value": "true", "output.timestamp": "true", "output.key": "false", "output.topic": "false"})
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs kafka and kinesalite"]
async fn kinesis_in_each_json_mode() {
    let stream =
        Stream::create(&services::address("kinesalite"), &unique("orders-stream"), 1).await;
    let sequence = stream.put("key-1", ORDER.as_bytes()).await;
    let base = json!({
        "connector.class": kinesis::CLASS,
        "kinesis.stream": stream.name,
        "kinesis.region": "us-east-1",
        "tasks.max": "3",
        "aws.access.key.id": "<ACCESS_KEY>",
        "aws.secret.access.key": "<SECRET_KEY>",
        "kinesis.base.url": stream.endpoint,
    });
    let value = |data: Value, arrival: Option<i64>| {
        json!({
            "data": data, "partitionKey": "key-1", "sequenceNumber": sequence, "shardId": "shardId-000000000000",
            "streamName": stream.name, "approximateArrivalTimestamp": arrival.unwrap(),
        })
    };

    let (sandbox, topic, message) = deliver(base.clone()).await;
    let data = "eyJpZCI6IDEsICJldmVudCI6ICJvcmRlcl9wbGFjZWQiLCAiYW1vdW50IjogOTkuOTV9".into();
    assert_eq!(
        message.json(),
        json!({"topic": topic.name, "timestamp": message.timestamp, "value": value(data, message.timestamp)})
    );
    assert_eq!(message.key.unwrap(), b"key-1");
    assert_offset(
        &sandbox,
        json!({"shardId": "shardId-000000000000"}),
        json!({"sequenceNumber": sequence}),
    )
    .await;

    let (.., message) = deliver(merged(base.clone(), json!({"output.value.field": "data"}))).await;
    assert_eq!(message.value.unwrap(), ORDER.as_bytes());

    let (.., message) = deliver(merged(base, merge_mode("data"))).await;
    assert_eq!(
        message.json(),
        json!({"timestamp": message.timestamp, "value": value(ORDER.parse().unwrap(), message.timestamp)})
    );
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs kafka and pubsub"]
async fn pubsub_in_each_json_mode() {
    let subscription =
        Subscription::create(&services::address("pubsub"), "my-gcp-project", &unique("events-sub"))
            .await;
    let deliver = async |mode: Value| {
        subscription.publish(vec![Message::new(ORDER.as_bytes(), &[])]).await;
        let base = json!({
            "connector.class": pubsub::CLASS,
            "tasks.max": "1",
            "cps.project": "my-gcp-project",
            "cps.subscription": subscription.name,
            "gcp.credentials.json": "<SERVICE_ACCOUNT_JSON>",
            "cps.endpoint": subscription.host,
            "cps.useEmulator": "true",
        });
        deliver(merged(base, mode)).await
    };

    let (sandbox, topic, message) = deliver(json!({"output.key": "true"})).await;
    assert_eq!(
        message.json(),
        json!({"topic": topic.name, "timestamp": message.timestamp, "key": null, "value": BASE64_STANDARD.encode(ORDER)})
    );
    assert_offset(&sandbox, Value::Null, json!({subscription.path(): "1"})).await;

    let (.., message) = deliver(json!({"output.value.field": ""})).await;
    assert_eq!((message.key, message.value.unwrap()), (None, ORDER.into()));

    let (.., message) = deliver(merge_mode("")).await;
    assert_eq!(
        message.json(),
        json!({"timestamp": message.timestamp, "value": ORDER.parse::<Value>().unwrap()})
    );
}

/// Prints the records of a container file, or of a single object with the schema of that name.
const READ_AVRO: &str = r#"
import fastavro, json, sys
from fastavro.schema import fingerprint, to_parsing_canonical_form
with open(sys.argv[1], "rb") as file:
    if len(sys.argv) == 2:
        records = list(fastavro.reader(file))
    else:
        schema = json.load(open(sys.argv[2]))
        assert file.read(10).hex() == "c301" + fingerprint(to_parsing_canonical_form(schema), "CRC-64-AVRO")
        records = [fastavro.schemaless_reader(file, schema)]
        assert file.read() == b""
for record in records:
    print(json.dumps(record, default=lambda v: list(v) if isinstance(v, bytes) else round(v.timestamp() * 1000)))
"#;

async fn read_single_object(sandbox: &Sandbox, message: &Consumed, schema: &str) -> Value {
    let datum = sandbox.write("datum", message.value.as_ref().unwrap());
    let schema = repository().join("schemas").join(schema);
    python(READ_AVRO, &[datum.to_str().unwrap(), schema.to_str().unwrap()]).await.parse().unwrap()
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs kafka and python"]
async fn fastavro_reads_kinesis_records_from_kafka_stdout_and_a_continued_file() {
    let stream = Stream::local(1).await;
    let sequence = stream.put("key-1", BINARY).await;
    let avro = stream.connector(json!({
        "output.format": "avro", "output.key": "true", "output.key.schema": KINESIS_KEY, "output.value.schema": KINESIS_VALUE,
        "output.sourcePartition": "true", "output.sourceOffset": "true",
    }));
    let (sandbox, topic, message) = deliver(avro.clone()).await;
    let expected = json!({
        "topic": topic.name, "timestamp": message.timestamp, "key": {"partitionKey": "key-1"}, "headers": null,
        "value": {
            "sequenceNumber": sequence, "approximateArrivalTimestamp": message.timestamp, "data": BINARY,
            "partitionKey": "key-1", "shardId": "shardId-000000000000", "streamName": stream.name,
        },
        "sourcePartition": {"shardId": "shardId-000000000000"}, "sourceOffset": {"sequenceNumber": sequence},
    });
    assert_eq!(read_single_object(&sandbox, &message, "KinesisEnvelope.avsc").await, expected);

    let sandbox = with_connector(&merged(
        avro.clone(),
        json!({"destination.type": "file", "destination.file.path": "out.avro"}),
    ));
    sandbox.catch_up(ALONE).await.success();
    stream.put("key-2", b"").await;
    sandbox.catch_up(ALONE).await.success();
    sandbox.write_json("printed.json", &merged(avro, json!({"tasks.max": 2})));
    sandbox.write("printed.avro", sandbox.catch_up(&["printed.json"]).await.success().bytes);
    for file in ["out.avro", "printed.avro"] {
        let records = json_lines(&python(READ_AVRO, &[sandbox.path(file).to_str().unwrap()]).await);
        assert_eq!(
            records.iter().map(|record| record["value"]["data"].clone()).collect::<Vec<_>>(),
            [json!(BINARY), json!([])]
        );
    }
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs kafka, pubsub and python"]
async fn fastavro_reads_pubsub_records() {
    let subscription = Subscription::shared().await;
    subscription.publish(vec![Message::new(BINARY, &[("id", "k"), ("region", "eu")])]).await;
    let (sandbox, topic, message) = deliver(subscription.connector(json!({
        "output.format": "avro", "output.value.schema": "bytes", "output.key.schema": "string",
        "output.key": true, "output.headers": true, "kafka.key.attribute": "id",
    })))
    .await;
    let expected = json!({
        "topic": topic.name, "timestamp": message.timestamp, "key": "k", "value": BINARY,
        "headers": [{"key": "region", "value": b"eu"}], "sourcePartition": null, "sourceOffset": null,
    });
    assert_eq!(read_single_object(&sandbox, &message, "BytesEnvelope.avsc").await, expected);
}
