//! Topics are created and checked over MSK IAM. MSK is a fake plugged into a real broker.

use futures::future::join_all;
use offtake_testkit::cluster::Cluster;
use offtake_testkit::kafka::Topic;
use offtake_testkit::kinesis::Stream;
use offtake_testkit::process::{NOWHERE, Sandbox};
use offtake_testkit::tls::TlsFront;
use offtake_testkit::{merged, services, unique};
use rdkafka::admin::{AdminClient, AdminOptions, ResourceSpecifier};
use serde_json::{Value, json};

use crate::{TO_KAFKA, sandbox, with_kafka};

const IAM: &str = "software.amazon.msk.auth.iam.IAMLoginModule required";

/// The settings of the client that has this prefix.
fn login(prefix: &str) -> String {
    let roots = services::address("certs") + "/ca.pem";
    format!(
        "{prefix}security.protocol=SASL_SSL\n{prefix}ssl.truststore.location={roots}\n\
         {prefix}sasl.mechanism=AWS_MSK_IAM\n{prefix}sasl.jaas.config={IAM};\n"
    )
}

fn signed_in(sandbox: Sandbox) -> Sandbox {
    let profile =
        |name, secret| format!("[{name}]\naws_access_key_id=K\naws_secret_access_key={secret}\n");
    sandbox.write(".aws/credentials", profile("default", "secret-of-K") + &profile("wrong", "x"));
    sandbox.env("AWS_REGION", "eu-west-3")
}

fn creating(stream: &Stream, more: Value) -> Value {
    let settings = json!({
        "output.value.field": "data",
        "topic.creation.default.partitions": 3,
        "topic.creation.default.replication.factor": -1,
        "topic.creation.default.retention.ms": 123_456_789,
    });
    stream.connector(merged(settings, more))
}

/// The topic's number of partitions, and one of its settings.
async fn describe(name: &str, setting: &str) -> (usize, String) {
    let topic = Topic { servers: services::address("kafka"), name: name.into(), partitions: 1 };
    let admin: AdminClient<_> = topic.client().create().unwrap();
    let (resources, options) = ([ResourceSpecifier::Topic(name)], AdminOptions::new());
    let configs = admin.describe_configs(&resources, &options).await.unwrap().remove(0).unwrap();
    let metadata = admin.inner().fetch_metadata(Some(name), offtake_testkit::WAIT_LIMIT).unwrap();
    (metadata.topics()[0].partitions().len(), configs.get(setting).unwrap().value.clone().unwrap())
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs kafka"]
async fn a_cluster_creates_its_own_topics_and_its_connectors() {
    let servers = format!("{NOWHERE},{}", services::address("kafka_sasl"));
    let mut cluster = Cluster::new(signed_in(sandbox()), &servers, &login(""));
    cluster.grow_to(1).await;
    let (stream, topic) = (Stream::local(1).await, unique("topic"));
    stream.put_orders(0..1).await;
    cluster.rest(0).create("c", creating(&stream, json!({"kafka.topic": topic}))).await;
    cluster.rest(0).until_offsets("c", 1).await;
    assert_eq!(describe(&topic, "retention.ms").await, (3, "123456789".into()));
    for internal in ["config", "offset", "status"].map(|kind| cluster.internal(kind)) {
        let expected = (internal.partitions as usize, "compact".into());
        assert_eq!(describe(&internal.name, "cleanup.policy").await, expected);
    }
    cluster.stop_all().await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs kafka"]
async fn an_internal_topic_that_would_lose_state_is_refused() {
    let cluster = Cluster::new(signed_in(sandbox()), &services::address("kafka_sasl"), &login(""));
    Topic::create(&services::address("kafka"), &cluster.internal("config").name, 1, &[]).await;
    cluster.spawn().wait().await.failure(1, &["has cleanup.policy=delete"]);
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs kafka"]
async fn a_topic_that_cannot_be_created_fails_its_task() {
    let stream = Stream::local(1).await;
    stream.put_orders(0..1).await;
    let stranger = TlsFront::start(NOWHERE, "h2").await;
    let by_address = stranger.address.replace("localhost", "127.0.0.1");
    let cases = [
        // With no trust store, the system's roots let the request reach the broker.
        (
            json!({"topic.creation.default.replication.factor": 3, "admin.override.ssl.truststore.location": ""}),
            "correct the topic.creation.*",
        ),
        (
            json!({"admin.override.sasl.jaas.config": format!("{IAM} awsProfileName=wrong;")}),
            "access_denied",
        ),
        (
            json!({"admin.override.ssl.truststore.location": "other.pem"}),
            "certificate verify failed",
        ),
        // Its authority is trusted here, but its certificate is for another name.
        (
            json!({"admin.override.ssl.truststore.location": "other.pem", "admin.override.bootstrap.servers": by_address}),
            "certificate verify failed",
        ),
    ];
    join_all(cases.map(async |(settings, cause)| {
        let servers = services::address("kafka_sasl");
        let topic = Topic { servers, name: unique("topic"), partitions: 3 };
        let worker = login("producer.") + &login("admin.");
        let sandbox = signed_in(with_kafka(creating(&stream, settings), &topic, &worker));
        let sandbox = sandbox.env("SSL_CERT_FILE", services::address("certs") + "/ca.pem");
        sandbox.write("other.pem", &stranger.certificate);
        sandbox.catch_up(TO_KAFKA).await.failure(1, &[cause]);
    }))
    .await;
}
