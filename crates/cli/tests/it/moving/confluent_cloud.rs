//! A connector's config as Confluent Cloud holds it.

use offtake_testkit::kafka::Topic;
use offtake_testkit::kinesis::Stream;
use offtake_testkit::process::NOWHERE;
use offtake_testkit::{merged, services};
use serde_json::{Value, json};

use crate::{TO_KAFKA, with_kafka};

/// The broker's PLAIN password for alice.
const SECRET: &str = r#"plain "secret"; x"#;

fn from_cloud(stream: &Stream, more: Value) -> Value {
    let cloud = json!({
        "connector.class": "KinesisSource", "kafka.auth.mode": "KAFKA_API_KEY",
        "kafka.api.key": "alice", "kafka.api.secret": SECRET, "output.data.format": "BYTES",
        "kafka.endpoint": format!("SASL_SSL://{}", services::address("kafka_sasl")),
    });
    stream.connector(merged(cloud, more))
}

/// The worker's own brokers are down, so records can arrive only by the connector's endpoint and login.
fn elsewhere(topic: &Topic) -> (Topic, String) {
    let worker = format!(
        "producer.ssl.truststore.location={}/ca.pem\nkey.converter=JsonConverter\nvalue.converter=JsonConverter",
        services::address("certs")
    );
    (Topic { servers: NOWHERE.into(), ..topic.clone() }, worker)
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs kafka"]
async fn the_api_key_signs_in_and_records_are_written_as_cloud_wrote_them() {
    let stream = Stream::local(1).await;
    stream.put("k", b"\xffnot JSON").await;
    for mode in [json!("KAFKA_API_KEY"), Value::Null] {
        let topic = Topic::shared(1).await;
        let (down, worker) = elsewhere(&topic);
        let connector = from_cloud(&stream, json!({"kafka.auth.mode": mode}));
        with_kafka(connector, &down, &worker).catch_up(TO_KAFKA).await.success();
        let [message] = topic.read().await.try_into().unwrap();
        assert_eq!(
            (message.key.unwrap(), message.value.unwrap()),
            (b"k".into(), b"\xffnot JSON".into())
        );
    }
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs kafka"]
async fn the_api_key_serves_each_client_of_the_connector_and_a_wrong_one_is_denied() {
    let (stream, letters) = (Stream::local(1).await, Topic::shared(1).await);
    stream.put_orders(0..1).await;
    stream.put("k", b"not JSON").await;
    let new = Topic { name: format!("{}-new", letters.name), partitions: 2, ..letters.clone() };
    let (down, worker) = elsewhere(&new);
    let worker =
        format!("{worker}\noffset.storage.replication.factor=1\noffset.storage.partitions=1");
    let connector = json!({
        "output.value.field": "data", "errors.tolerance": "all",
        "errors.deadletterqueue.topic.name": letters.name,
        "offsets.storage.topic": format!("{}-offsets", letters.name),
        "topic.creation.default.partitions": 2, "topic.creation.default.replication.factor": 1,
    });
    with_kafka(from_cloud(&stream, connector), &down, &worker).catch_up(TO_KAFKA).await.success();
    assert_eq!((new.order_ids().await, letters.count().await), (vec![0], 1));

    let wrong = json!({"kafka.api.secret": "hunter2\\", "output.value.field": "data"});
    let exit = with_kafka(from_cloud(&stream, wrong), &down, &worker).catch_up(TO_KAFKA).await;
    assert!(!exit.failure(1, &["no access: ", "Authentication failed"]).stderr.contains("hunter2"));
    assert_eq!(new.count().await, 1);
}

#[tokio::test]
async fn what_only_cloud_can_do_is_refused_with_the_way_out() {
    let stream = Stream::existing(&format!("http://{NOWHERE}"), "s");
    let topic = Topic { servers: NOWHERE.into(), name: "t".into(), partitions: 1 };
    let keyless = json!({"kafka.api.key": null, "kafka.api.secret": null});
    let account = json!({"kafka.auth.mode": "SERVICE_ACCOUNT", "kafka.service.account.id": "sa-1"});
    let cases = [
        ("All", account, 0, ""),
        ("All", keyless, 0, "warning: c.json: kafka.auth.mode: comes without"),
        (
            "All",
            json!({"kafka.service.account.id": "sa-1", "kafka.api.key": null, "kafka.api.secret": null}),
            2,
            "create an API key",
        ),
        ("All", json!({"kafka.api.secret": null}), 2, "kafka.api.secret: is required"),
        ("All", json!({"kafka.api.secret": "****************"}), 2, "put the secret back"),
        ("All", json!({"kafka.endpoint": "broker"}), 2, "kafka.endpoint: found \"broker\""),
        (
            "All",
            json!({"output.data.format": "BYTES", "kafka.auth.mode": null, "kafka.api.key": null, "kafka.api.secret": null}),
            2,
            "output.data.format: is Confluent Cloud's key",
        ),
        ("All", json!({"output.data.format": "AVRO"}), 2, "set `value.converter`"),
        (
            "All",
            json!({"provider.integration.id": "cspi-1"}),
            2,
            "provider.integration.id: is not supported",
        ),
        ("All", json!({"csfle.enabled": true}), 2, "csfle.enabled: is not supported"),
        ("Principal", json!({}), 0, ""),
        (
            "Principal",
            json!({"kafka.endpoint": NOWHERE}),
            2,
            "kafka.endpoint: may not be overridden",
        ),
        ("None", json!({}), 2, "kafka.api.key: may not be overridden"),
    ];
    let base = json!({"kafka.auth.mode": "KAFKA_API_KEY", "kafka.api.key": "k", "kafka.api.secret": "hunter2", "output.value.field": "data"});
    for (policy, more, code, report) in cases {
        let worker = format!("connector.client.config.override.policy={policy}");
        let sandbox = with_kafka(stream.connector(merged(base.clone(), more)), &topic, &worker);
        let exit = sandbox.run(&["validate", "w.properties", "c.json"]).await;
        assert!(!exit.failure(code, &[report]).stderr.contains("hunter2"));
    }
}
