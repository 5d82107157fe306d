//! The records of Confluent's Kinesis connector, self-managed and in its cloud.

use futures::future::join_all;
use offtake_testkit::kafka::Topic;
use offtake_testkit::kinesis::{CLASS, Stream};
use offtake_testkit::kinesis_proxy::Action;
use offtake_testkit::merged;
use offtake_testkit::process::NOWHERE;
use offtake_testkit::registry::Registry;
use serde_json::{Value, json};

use crate::kinesis_faults::behind;
use crate::sources::aggregate_of_orders;
use crate::{ALONE, TO_KAFKA, with_connector, with_kafka};

const CONFLUENT: &str = "io.confluent.connect.kinesis.KinesisSourceConnector";
const BYTE_ARRAY: &str = "org.apache.kafka.connect.converters.ByteArrayConverter";
const WORKER: &str = "key.converter=org.apache.kafka.connect.json.JsonConverter\n\
                      value.converter=org.apache.kafka.connect.json.JsonConverter";

/// The key and the value of each message, under Confluent's class unless `more` names another.
async fn delivered(stream: &Stream, more: Value) -> Vec<[Vec<u8>; 2]> {
    let topic = Topic::shared(1).await;
    let connector = stream.connector(merged(json!({"connector.class": CONFLUENT}), more));
    with_kafka(connector, &topic, WORKER).catch_up(TO_KAFKA).await.success();
    let messages = topic.read().await.into_iter();
    messages.map(|message| [message.key.unwrap(), message.value.unwrap()]).collect()
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs kafka"]
async fn converters_get_a_string_and_bytes_from_confluents_class_and_structs_from_others() {
    let stream = Stream::local(1).await;
    stream.put("ké", "pay€".as_bytes()).await;
    let bare = json!({"key.converter": "StringConverter", "value.converter": BYTE_ARRAY});
    let bare_with = |more| merged(bare.clone(), more);
    let with_schemas = [
        r#"{"schema":{"type":"string","optional":false},"payload":"ké"}"#,
        r#"{"schema":{"type":"bytes","optional":false},"payload":"cGF54oKs"}"#,
    ];
    let of_struct = |more| {
        let extract = json!({
            "transforms": "data",
            "transforms.data.type": "org.apache.kafka.connect.transforms.ExtractField$Value",
            "transforms.data.field": "data",
        });
        (bare_with(merged(extract, more)), ["Struct{partitionKey=ké}", "pay€"])
    };
    let cases = [
        (bare.clone(), ["ké", "pay€"]),
        (bare_with(json!({"value.converter": "StringConverter"})), ["ké", "pay€"]),
        (
            bare_with(
                json!({"value.converter": "io.confluent.connect.replicator.util.ByteArrayConverter"}),
            ),
            ["ké", "pay€"],
        ),
        (json!({}), with_schemas),
        // A transform takes the record by another path.
        (
            json!({
                "transforms": "mark", "transforms.mark.header": "h", "transforms.mark.value.literal": "v",
                "transforms.mark.type": "org.apache.kafka.connect.transforms.InsertHeader",
            }),
            with_schemas,
        ),
        (
            bare_with(
                json!({"value.converter": "JsonConverter", "value.converter.schemas.enable": false}),
            ),
            ["ké", r#""cGF54oKs""#],
        ),
        (
            bare_with(json!({"connector.class": CLASS, "kinesis.record.shape": "bytes"})),
            ["ké", "pay€"],
        ),
        (
            bare_with(
                json!({"connector.class": "KinesisSource", "kafka.auth.mode": "KAFKA_API_KEY", "kinesis.region": "us-east-1"}),
            ),
            ["ké", "pay€"],
        ),
        of_struct(json!({"kinesis.record.shape": "struct"})),
        of_struct(json!({"connector.class": "KinesisSource"})),
    ];
    join_all(cases.map(async |(settings, expected)| {
        let found = delivered(&stream, settings.clone()).await;
        assert_eq!(found, [expected.map(Vec::from)], "{settings}");
    }))
    .await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs kafka"]
async fn avro_registers_the_two_primitives_and_the_envelope_keeps_its_struct() {
    let (stream, registry) = (Stream::local(1).await, Registry::empty().await);
    stream.put("key", b"\xff\x00").await;
    let avro = json!({
        "key.converter": "io.confluent.connect.avro.AvroConverter",
        "key.converter.schema.registry.url": registry.url,
        "value.converter": "io.confluent.connect.avro.AvroConverter",
        "value.converter.schema.registry.url": registry.url,
    });
    let messages = delivered(&stream, avro).await;
    let unframed = messages[0].each_ref().map(|bytes| {
        let (entry, body) = registry.unframe(bytes);
        (entry.schema.parse::<Value>().unwrap(), body)
    });
    assert_eq!(unframed, [(json!("string"), &b"\x06key"[..]), (json!("bytes"), &b"\xff\x00"[..])]);

    let envelope = &delivered(&stream, json!({"output.format": "json"})).await[0][1];
    assert_eq!(serde_json::from_slice::<Value>(envelope).unwrap()["value"]["data"], "/wA=");
}

#[tokio::test(flavor = "multi_thread")]
async fn transforms_that_need_the_structs_are_refused_with_the_key_that_brings_them_back() {
    for (side, field) in [("Key", "partitionKey"), ("Value", "data")] {
        let sandbox = with_connector(&json!({
            "connector.class": CONFLUENT, "kinesis.stream": "orders", "kafka.topic": "orders",
            "errors.tolerance": "all",
            "transforms": "take", "transforms.take.field": field,
            "transforms.take.type": format!("org.apache.kafka.connect.transforms.ExtractField${side}"),
        }));
        sandbox.write("w.properties", format!("bootstrap.servers={NOWHERE}\n{WORKER}"));
        let exit = sandbox.run(&["validate", "w.properties", "c.json"]).await;
        exit.failure(2, &["transform take", "kinesis.record.shape=struct"]);
    }
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs kafka and python"]
async fn aggregates_are_split_when_confluents_key_says_so() {
    let stream = Stream::local(1).await;
    stream.put("a", &aggregate_of_orders(0..5, None).await).await;
    for (setting, messages) in [(Value::Null, 1), (json!("true"), 5)] {
        let settings = json!({"kinesis.record.deaggregation.enable": setting});
        assert_eq!(delivered(&stream, settings).await.len(), messages);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_config_from_confluent_cloud_runs_in_clouds_default_region() {
    let settings = json!({
        "connector.class": "KinesisSource",
        "kafka.auth.mode": "KAFKA_API_KEY",
        "authentication.method": "Access Keys",
        "aws.secret.key.id": "test",
        "datapreview.schemas.enable": "false",
        "kinesis.position": "TRIM_HORIZON",
        "kinesis.record.deaggregation.enable": "false",
        "kinesis.record.limit": "500",
        "kinesis.throughput.exceeded.backoff.ms": "10000",
        "regex.timeout.ms": "100",
    });
    let (sandbox, proxy) = behind(1, settings, |_| Action::Forward).await;
    let exit = sandbox.catch_up(ALONE).await.success();
    assert!(!exit.stderr.contains("not a known key"), "{}", exit.stderr);
    assert_eq!(exit.documents().len(), 100);
    let signature = &proxy.calls("GetRecords")[0].headers["authorization"];
    assert!(signature.to_str().unwrap().contains("/us-west-2/kinesis/"));
}
