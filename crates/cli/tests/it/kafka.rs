//! The Kafka destination, against a real broker.

use offtake_testkit::kafka::Topic;
use offtake_testkit::kinesis::Stream;
use offtake_testkit::orders::{self, Audit};
use offtake_testkit::{services, unique};
use serde_json::json;

use crate::{TO_KAFKA, with_kafka};

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs kafka"]
async fn keys_land_where_javas_murmur2_puts_them_under_every_codec() {
    // The hashes that Kafka's own tests expect for these keys.
    let hashes = [
        ("21", -973_932_308),
        ("foobar", -790_332_482),
        ("a-little-bit-long-string", -985_981_536),
        ("abc", 479_470_107),
    ];
    let stream = Stream::local(1).await;
    for (key, _) in hashes {
        stream.put(key, b"{}").await;
    }
    for codec in ["gzip", "snappy", "lz4", "ZSTD"] {
        let topic = Topic::shared(12).await;
        let connector = stream.connector(json!({"producer.override.compression.type": codec}));
        with_kafka(connector, &topic, "producer.linger.ms=1").catch_up(TO_KAFKA).await.success();
        let messages = topic.read().await;
        for (key, hash) in hashes {
            let message = messages
                .iter()
                .find(|message| message.key.as_deref() == Some(key.as_bytes()))
                .unwrap();
            assert_eq!(message.partition, (hash & 0x7fff_ffff) % 12, "{key}");
        }
    }
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs kafka"]
async fn a_stock_worker_file_gives_connects_json() {
    let (stream, topic) = (Stream::local(1).await, Topic::shared(1).await);
    stream.put("k", b"hi").await;
    let worker = "key.converter=org.apache.kafka.connect.json.JsonConverter\n\
                  value.converter=org.apache.kafka.connect.json.JsonConverter\n\
                  key.converter.schemas.enable=false\nvalue.converter.schemas.enable=true\n\
                  offset.storage.file.filename=connect.offsets\noffset.flush.interval.ms=10000\nplugin.path=/usr/share/java";
    let sandbox = with_kafka(stream.connector(json!({})), &topic, worker);
    sandbox.catch_up(TO_KAFKA).await.failure(0, &["plugin.path: has no effect"]);
    sandbox.catch_up(TO_KAFKA).await.success();
    let [message] = topic.read().await.try_into().unwrap();
    assert_eq!(
        message.json()["schema"]["name"],
        "com.singlestore.kafka.connect.kinesis.KinesisValue"
    );
    assert_eq!(message.json()["payload"]["data"], "aGk=");
    assert_eq!(message.key.unwrap(), br#"{"partitionKey":"k"}"#);
    assert!(
        sandbox.read("connect.offsets").contains(r#"["c",{"shardId":"shardId-000000000000"}]"#)
    );
    assert_eq!(sandbox.offsets().await.len(), 1);
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs kafka"]
async fn a_record_too_large_for_the_client_or_the_topic_is_the_only_one_refused() {
    let stream = Stream::local(1).await;
    stream.put_orders(0..200).await;
    let large =
        stream.put("k", json!({"id": 999, "pad": "x".repeat(5000)}).to_string().as_bytes()).await;
    stream.put_orders(200..400).await;
    for (worker, limit) in [("producer.max.request.size=2000", "1000000"), ("", "2000")] {
        let topic = Topic::create(
            &services::address("kafka"),
            &unique("topic"),
            1,
            &[("max.message.bytes", limit)],
        )
        .await;
        let connector = |tolerance| {
            stream.connector(json!({"output.value.field": "data", "errors.tolerance": tolerance, "kafka.topic": topic.name}))
        };
        let sandbox = with_kafka(connector("none"), &topic, worker);
        sandbox.catch_up(TO_KAFKA).await.failure(1, &[&large, "max.message.bytes"]);
        assert_eq!(topic.order_ids().await[..200], (0..200).collect::<Vec<_>>());
        assert!(
            sandbox.offsets().await[0]["value"]["sequenceNumber"].as_str().unwrap()
                < large.as_str()
        );

        sandbox.write_json("c.json", &connector("all"));
        sandbox.catch_up(TO_KAFKA).await.failure(0, &["skipped=1"]);
        Audit::of(0..400, topic.order_ids().await).assert_at_least_once();
    }
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs kafka"]
async fn tls_takes_pem_files_and_a_client_certificate() {
    let (stream, topic) = (Stream::local(1).await, Topic::shared(1).await);
    stream.put("k", &orders::payload(7)).await;
    let certs = services::address("certs");
    let secure = Topic { servers: services::address("kafka_ssl"), ..topic.clone() };
    let worker = |trusted| {
        format!(
            "producer.security.protocol=SSL\nproducer.ssl.truststore.type=PEM\nproducer.ssl.truststore.location={certs}/{trusted}\n\
             producer.ssl.keystore.type=PEM\nproducer.ssl.keystore.location=client.pem"
        )
    };
    let sandbox = with_kafka(
        stream.connector(json!({"output.value.field": "data"})),
        &secure,
        &worker("client.pem"),
    );
    sandbox.write(
        "client.pem",
        ["key", "pem"]
            .map(|kind| std::fs::read(format!("{certs}/client.{kind}")).unwrap())
            .concat(),
    );
    sandbox.start(TO_KAFKA).until_logged("certificate verify failed").await;
    sandbox.write("w.properties", secure.worker(&worker("ca.pem")));
    sandbox.catch_up(TO_KAFKA).await.success();
    assert_eq!(topic.order_ids().await, [7]);
}
