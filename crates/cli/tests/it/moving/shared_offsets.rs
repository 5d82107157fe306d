//! One connector moves while its JVM cluster goes on, as the migration guide describes.

use offtake_testkit::cluster::Cluster;
use offtake_testkit::kafka::Topic;
use offtake_testkit::kinesis::Stream;
use offtake_testkit::{services, unique, until};
use serde_json::json;

use crate::cluster::handover::JvmWorker;
use crate::jvm::worker::JSON_CONVERTERS;
use crate::sandbox;

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs connect and kinesis"]
async fn another_cluster_resumes_from_the_jvms_offsets_topic() {
    let stream = Stream::create(&services::address("kinesis"), &unique("stream"), 1).await;
    let topic = Topic::shared(1).await;
    let config = stream.connector(json!({"kafka.topic": topic.name}));
    let settings = format!("{JSON_CONVERTERS}\noffset.flush.interval.ms=200");
    let old = Cluster::new(sandbox(), &topic.servers, &settings);
    let jvm = JvmWorker::start(&old).await;
    let mut sent = vec![stream.put("a", b"before").await];
    jvm.rest.create("orders", config.clone()).await;
    jvm.rest.until_offsets("orders", 1).await;

    let shared = format!("{settings}\noffset.storage.topic={}", old.internal("offset").name);
    let mut new = Cluster::new(sandbox(), &topic.servers, &shared);
    new.grow_to(1).await;
    jvm.rest.tell("PUT /connectors/orders/stop").await;
    jvm.rest.until_state("orders", "STOPPED", 0).await;
    sent.push(stream.put("a", b"between").await);
    new.rest(0).create("orders", config).await;

    // From the start of the stream, the second message would be the first record again.
    until("the second record", async || topic.count().await >= 2).await;
    let messages = topic.read().await;
    let arrived = messages.iter().map(|one| one.json()["payload"]["sequenceNumber"].clone());
    assert_eq!(arrived.collect::<Vec<_>>(), sent);
}
