//! Distributed workers, and exactly-once delivery to Kafka.

mod destinations;
mod faults;
pub mod handover;
mod membership;
mod secrets;
mod transactions;

use std::collections::BTreeMap;

use offtake_testkit::cluster::Cluster;
use offtake_testkit::kafka::Topic;
use offtake_testkit::process::Process;
use offtake_testkit::rest::Rest;
use serde_json::Value;

use crate::sandbox;

const EXACTLY_ONCE: &str = "exactly.once.source.support=enabled";

/// A cluster that notices a dead worker as soon as the broker allows.
fn cluster(servers: &str, more: &str) -> Cluster {
    Cluster::new(
        sandbox(),
        servers,
        &format!("session.timeout.ms=6000\nheartbeat.interval.ms=500\n{more}"),
    )
}

/// Takes a worker out of the cluster's list, and asserts that it has read records that are not
/// confirmed. A tripwire must be holding its tasks, so that this stays true.
async fn remove_busy(cluster: &mut Cluster, index: usize) -> (Process, Rest) {
    let metrics = cluster.rest(index).get("/metrics").await;
    let total = |name: &str| -> u64 {
        let samples = metrics.as_str().unwrap().lines().filter(|line| line.starts_with(name));
        samples.map(|line| line.rsplit(' ').next().unwrap().parse::<u64>().unwrap()).sum()
    };
    let (read, committed) =
        (total("offtake_records_read_total"), total("offtake_records_committed_total"));
    assert!(read > committed, "the worker has nothing in flight");
    cluster.workers.remove(index)
}

/// The last value of each key of a topic of JSON.
async fn compacted(topic: &Topic) -> BTreeMap<String, Value> {
    let entry = |message: offtake_testkit::kafka::Consumed| {
        let value = message.value.and_then(|value| serde_json::from_slice(&value).ok());
        (
            String::from_utf8_lossy(&message.key.unwrap_or_default()).into_owned(),
            value.unwrap_or_default(),
        )
    };
    topic.read().await.into_iter().map(entry).collect()
}

pub async fn produce(topic: &Topic, key: &str, value: &str) {
    let producer: rdkafka::producer::FutureProducer =
        topic.client().set("partitioner", "murmur2_random").create().unwrap();
    let record = rdkafka::producer::FutureRecord::to(&topic.name).key(key).payload(value);
    producer.send(record, offtake_testkit::WAIT_LIMIT).await.unwrap();
}
