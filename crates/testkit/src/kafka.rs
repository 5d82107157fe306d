//! A topic on a real broker.

use std::time::{Duration, Instant};

use rdkafka::admin::{AdminClient, AdminOptions, NewTopic, TopicReplication};
use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::error::KafkaError;
use rdkafka::message::{Headers, OwnedMessage};
use rdkafka::{ClientConfig, Message, Offset, TopicPartitionList};
use serde_json::Value;

pub use crate::kafka_wire::Batch;
use crate::{WAIT_LIMIT, kafka_wire, orders, services, unique, until};

#[derive(Clone)]
pub struct Topic {
    pub servers: String,
    pub name: String,
    pub partitions: i32,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Consumed {
    pub partition: i32,
    pub key: Option<Vec<u8>>,
    pub value: Option<Vec<u8>>,
    pub timestamp: Option<i64>,
    pub headers: Vec<(String, Option<Vec<u8>>)>,
}

impl Consumed {
    pub fn json(&self) -> Value {
        serde_json::from_slice(self.value.as_ref().unwrap()).unwrap()
    }

    fn new(message: &OwnedMessage) -> Self {
        let headers = message.headers().into_iter().flat_map(Headers::iter);
        Self {
            partition: message.partition(),
            key: message.key().map(Vec::from),
            value: message.payload().map(Vec::from),
            timestamp: message.timestamp().to_millis(),
            headers: headers
                .map(|header| (header.key.into(), header.value.map(Vec::from)))
                .collect(),
        }
    }
}

impl Topic {
    /// A new topic on the shared broker.
    pub async fn shared(partitions: i32) -> Self {
        Self::create(&services::address("kafka"), &unique("topic"), partitions, &[]).await
    }

    pub async fn create(
        servers: &str,
        name: &str,
        partitions: i32,
        settings: &[(&str, &str)],
    ) -> Self {
        let topic = Self { servers: servers.into(), name: name.into(), partitions };
        let admin: AdminClient<_> = topic.client().create().unwrap();
        // The brokers' default is a replica on each of them.
        let mut new = NewTopic::new(name, partitions, TopicReplication::Fixed(-1));
        new.config = settings.to_vec();
        let options = AdminOptions::new().request_timeout(Some(WAIT_LIMIT));
        admin.create_topics([&new], &options).await.unwrap().remove(0).unwrap();
        until("the topic's leaders", async || topic.try_count().await.is_some()).await;
        topic
    }

    /// A worker's properties for this broker.
    pub fn worker(&self, more: &str) -> String {
        format!("bootstrap.servers={}\n{more}", self.servers)
    }

    pub fn client(&self) -> ClientConfig {
        let mut config = ClientConfig::new();
        config.set("bootstrap.servers", &self.servers).set("fetch.wait.max.ms", "20");
        config
    }

    /// The sum of the end offsets.
    pub async fn count(&self) -> u64 {
        crate::eventually("the end offsets", async || self.try_count().await).await
    }

    async fn try_count(&self) -> Option<u64> {
        let topic = self.clone();
        let count = move || {
            let consumer: BaseConsumer = topic.client().create().unwrap();
            let end = |partition| {
                consumer.fetch_watermarks(&topic.name, partition, Duration::from_secs(10)).ok()
            };
            (0..topic.partitions).map(|partition| Some(end(partition)?.1 as u64)).sum()
        };
        tokio::task::spawn_blocking(count).await.unwrap()
    }

    /// Every committed message, a partition at a time.
    pub async fn read(&self) -> Vec<Consumed> {
        self.until_commits_are_visible().await;
        let topic = self.clone();
        tokio::task::spawn_blocking(move || topic.read_blocking()).await.unwrap()
    }

    /// Kafka confirms a commit first and writes its markers afterwards. A consumer that came in
    /// between would miss records that a worker has rightly counted as delivered.
    async fn until_commits_are_visible(&self) {
        for broker in self.servers.split(',') {
            // A test may have killed this broker.
            let committing = async || kafka_wire::committing_producers(broker).await;
            let mut awaited = committing().await.unwrap_or_default();
            while !awaited.is_empty() {
                tokio::time::sleep(Duration::from_millis(5)).await;
                awaited = &awaited & &committing().await.unwrap_or_default();
            }
        }
    }

    /// The id and the address of the broker that leads partition 0.
    pub async fn leader(&self) -> (i32, String) {
        let find = |topic: Self| {
            let consumer: BaseConsumer = topic.client().create().unwrap();
            let metadata = consumer.fetch_metadata(Some(&topic.name), WAIT_LIMIT).unwrap();
            let partitions = metadata.topics()[0].partitions();
            let id = partitions.iter().find(|partition| partition.id() == 0)?.leader();
            let broker = metadata.brokers().iter().find(|broker| broker.id() == id)?;
            Some((id, format!("{}:{}", broker.host(), broker.port())))
        };
        crate::eventually("the topic's leader", async || {
            let topic = self.clone();
            tokio::task::spawn_blocking(move || find(topic)).await.unwrap()
        })
        .await
    }

    /// The batches of partition 0, with those of open and aborted transactions.
    pub async fn batches(&self) -> Vec<Batch> {
        kafka_wire::fetch_batches(&self.leader().await.1, &self.name, 0).await
    }

    /// The ids of messages that are bare orders.
    pub async fn order_ids(&self) -> Vec<u64> {
        self.read()
            .await
            .iter()
            .map(|message| orders::id(message.value.as_ref().unwrap()))
            .collect()
    }

    fn read_blocking(&self) -> Vec<Consumed> {
        let mut config = self.client();
        config
            .set("group.id", "unused")
            .set("enable.auto.commit", "false")
            .set("enable.partition.eof", "true");
        let consumer: BaseConsumer = config.create().unwrap();
        let mut assignment = TopicPartitionList::new();
        assignment.add_partition_range(&self.name, 0, self.partitions - 1);
        assignment.set_all_offsets(Offset::Beginning).unwrap();
        consumer.assign(&assignment).unwrap();
        let (mut messages, mut ended) = (Vec::new(), std::collections::BTreeSet::new());
        let deadline = Instant::now() + WAIT_LIMIT;
        while ended.len() < self.partitions as usize {
            assert!(Instant::now() < deadline, "could not read {} to its end", self.name);
            match consumer.poll(Duration::from_millis(100)) {
                Some(Ok(message)) => messages.push(Consumed::new(&message.detach())),
                Some(Err(KafkaError::PartitionEOF(partition))) => _ = ended.insert(partition),
                _ => {}
            }
        }
        messages.sort_by_key(|message| message.partition);
        messages
    }
}
