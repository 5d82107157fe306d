//! The clients that internal topics share, and the creating and checking of those topics.

use std::sync::Arc;
use std::time::Duration;

use offtake_core::config::{Config, Key, Problems};
use offtake_core::{Error, Result, blocking};
use rdkafka::admin::{NewTopic, TopicReplication};
use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::error::{KafkaError, RDKafkaErrorCode as Code};
use rdkafka::producer::{DeliveryFuture, FutureProducer, FutureRecord, Producer};
use rdkafka::{Offset, TopicPartitionList};

use super::keys;
use crate::admin;
use crate::client::ClientSettings;
use crate::context::Context;
use crate::settings::Role;

pub const TIMEOUT: Duration = Duration::from_secs(10);
const COMPACT: (&str, &str) = ("cleanup.policy", "compact");

#[derive(Clone)]
pub struct InternalTopic {
    pub name: String,
    partitions: i32,
    replicas: i32,
    settings: Config,
    /// Configs must have one order, so their topic must have one partition.
    is_single: bool,
    may_create: bool,
    /// Whether its reader notes when a broker last answered.
    pub(super) tracks_contact: bool,
}

impl InternalTopic {
    pub fn of_worker(worker: &Config, key: &Key) -> Self {
        let mut settings = worker.under(key.name.trim_end_matches("topic"));
        let is_single = *key == keys::CONFIG_TOPIC;
        let partitions = match key {
            _ if is_single => 1,
            _ if settings.is_set(&keys::PARTITIONS) => settings.int(&keys::PARTITIONS),
            key if *key == keys::STATUS_TOPIC => 5,
            _ => 25,
        };
        let replicas = settings.int(&keys::REPLICAS);
        for own in ["topic", "file.filename", keys::PARTITIONS.name, keys::REPLICAS.name] {
            settings.remove(own);
        }
        settings.set(COMPACT.0, COMPACT.1);
        let name = worker.string(key).unwrap_or_default();
        Self {
            name,
            partitions,
            replicas,
            settings,
            is_single,
            may_create: worker.flag(&keys::CREATE_TOPICS),
            tracks_contact: *key == keys::STATUS_TOPIC,
        }
    }
}

/// Whose settings, and so whose principals, a connection's clients have.
#[derive(Clone, Copy)]
pub(crate) enum Owner {
    Worker,
    Connector,
}

/// What an ACL allows on a topic.
#[derive(Clone, Copy, Debug)]
pub(super) enum Right {
    Describe,
    Read,
    Write,
}

impl Owner {
    pub(super) fn lacks(self, right: Right, topic: &str) -> Error {
        let grant = match (self, right) {
            (Self::Worker, Right::Describe) => "this worker Read and Write, which include it",
            (Self::Worker, _) => "it to this worker",
            (Self::Connector, Right::Describe) => {
                "this connector's consumer Read and its producer Write, which include it"
            }
            (Self::Connector, Right::Read) => "it to this connector's consumer",
            (Self::Connector, Right::Write) => "it to this connector's producer",
        };
        Error::fatal(format!("Kafka denies {right:?} on topic {topic}; grant {grant}"))
    }
}

pub struct Connection {
    pub(super) owner: Owner,
    pub consumer: ClientSettings,
    admin: ClientSettings,
    producer: FutureProducer<Context>,
    /// Reads uncommitted, so that the ends it finds lie past any open transaction.
    metadata_client: Arc<BaseConsumer<Context>>,
}

impl Connection {
    /// Nothing is contacted yet.
    pub(crate) fn new(
        owner: Owner,
        mut producer: ClientSettings,
        mut consumer: ClientSettings,
        admin: ClientSettings,
    ) -> Result<Arc<Self>> {
        // A write that its worker has given up on must not land much later.
        producer.set("message.timeout.ms", TIMEOUT.as_millis());
        producer.set("linger.ms", 0);
        producer.set("acks", "all");
        producer.set("partitioner", "murmur2_random");
        producer.set("allow.auto.create.topics", false);
        consumer.set("enable.auto.commit", false);
        let mut metadata_client = consumer.clone();
        metadata_client.set("isolation.level", "read_uncommitted");
        Ok(Arc::new(Self {
            owner,
            producer: producer.create(Context::default())?,
            metadata_client: Arc::new(metadata_client.create(Context::default())?),
            consumer,
            admin,
        }))
    }

    /// With the worker's own, unprefixed settings.
    pub fn of_worker(worker: &Config) -> Result<Arc<Self>> {
        Self::new(
            Owner::Worker,
            own_settings(Role::Producer, worker)?,
            own_settings(Role::Consumer, worker)?,
            own_settings(Role::Admin, worker)?,
        )
    }

    /// Creates the topic if it is missing, checks it, and returns its number of partitions.
    pub async fn ensure(&self, topic: &InternalTopic) -> Result<i32> {
        let name = &topic.name;
        let mut partitions = self.partitions(name).await?;
        if partitions == 0 {
            if !topic.may_create {
                return Err(Error::fatal(format!(
                    "topic {name} does not exist; create it with cleanup.policy=compact, or set {}=true",
                    keys::CREATE_TOPICS.name
                )));
            }
            let mut new =
                NewTopic::new(name, topic.partitions, TopicReplication::Fixed(topic.replicas));
            new.config = topic
                .settings
                .values()
                .iter()
                .map(|(key, value)| (key.as_str(), value.trim()))
                .collect();
            admin::create_topic(&self.admin, &new, "*.storage.*").await?;
            for _ in 0..100 {
                partitions = self.partitions(name).await?;
                if partitions > 0 {
                    break;
                }
                tokio::time::sleep(Duration::from_millis(50)).await;
            }
        }
        // As in Connect, a worker that may not look takes the topic on trust.
        match admin::topic_setting(&self.admin, name, COMPACT.0).await {
            Some(policy) if policy != COMPACT.1 => Err(Error::fatal(format!(
                "topic {name} has cleanup.policy={policy}, which would delete the worker's state; set it to compact"
            ))),
            _ if partitions == 0 => {
                Err(Error::transient(format!("topic {name} is still being created")))
            }
            _ if topic.is_single && partitions > 1 => Err(Error::fatal(format!(
                "topic {name} has {partitions} partitions, and the config topic must have exactly one"
            ))),
            _ => Ok(partitions),
        }
    }

    /// Zero if the topic does not exist.
    async fn partitions(&self, topic: &str) -> Result<i32> {
        let (metadata_client, owner, topic) =
            (self.metadata_client.clone(), self.owner, topic.to_owned());
        blocking(move || {
            let metadata = metadata_client.fetch_metadata(Some(&topic), TIMEOUT);
            // Nothing else reads this client's errors, and they say more than a timeout does.
            let cause = std::iter::from_fn(|| metadata_client.poll(Duration::ZERO)?.err())
                .last()
                .and(metadata_client.context().last_error());
            let metadata = metadata.map_err(|error| {
                cause.map_or_else(|| cannot_reach(&topic, &error), Error::transient)
            })?;
            let found = metadata.topics().first();
            match found.and_then(|found| found.error()).map(Code::from) {
                None => Ok(found.map_or(0, |found| found.partitions().len() as i32)),
                Some(Code::UnknownTopicOrPartition) => Ok(0),
                Some(Code::TopicAuthorizationFailed) => Err(owner.lacks(Right::Describe, &topic)),
                Some(code) => Err(cannot_reach(&topic, &KafkaError::MetadataFetch(code))),
            }
        })
        .await
    }

    /// Each partition's `Offset::Beginning` or `Offset::End`.
    pub(super) async fn bounds(
        &self,
        topic: &str,
        partitions: i32,
        which: Offset,
    ) -> Result<Vec<i64>> {
        let (metadata_client, owner, topic) =
            (self.metadata_client.clone(), self.owner, topic.to_owned());
        blocking(move || {
            while metadata_client.poll(Duration::ZERO).is_some() {}
            let mut asked = TopicPartitionList::new();
            asked.add_partition_range(&topic, 0, partitions - 1);
            let found = asked
                .set_all_offsets(which)
                .and_then(|()| metadata_client.offsets_for_times(asked, TIMEOUT));
            let found = found.map_err(|error| match error.rdkafka_error_code() {
                Some(Code::TopicAuthorizationFailed) => owner.lacks(Right::Describe, &topic),
                _ => cannot_reach(&topic, &error),
            })?;
            let mut bounds = vec![None; partitions as usize];
            for element in found.elements().iter().filter(|element| element.error().is_ok()) {
                bounds[element.partition() as usize] =
                    element.offset().to_raw().filter(|offset| *offset >= 0);
            }
            bounds.into_iter().collect::<Option<_>>().ok_or_else(|| {
                Error::transient(format!("a partition of topic {topic} has no leader"))
            })
        })
        .await
    }

    pub(super) async fn send(
        &self,
        message: FutureRecord<'_, Vec<u8>, Vec<u8>>,
    ) -> Result<DeliveryFuture> {
        let topic = message.topic;
        let queued = match self.producer.send_result(message) {
            // librdkafka repeats a denial until it next reads the topic's metadata, and the right
            // may have been granted since.
            Err((KafkaError::MessageProduction(Code::TopicAuthorizationFailed), message)) => {
                let (producer, name) = (self.producer.clone(), topic.to_owned());
                blocking(move || {
                    let metadata = producer.client().fetch_metadata(Some(&name), TIMEOUT);
                    metadata.map(drop).map_err(|error| cannot_reach(&name, &error))
                })
                .await?;
                self.producer.send_result(message)
            }
            queued => queued,
        };
        queued.map_err(|(error, _)| self.write_failure(topic, &error))
    }

    pub(super) fn write_failure(&self, topic: &str, error: &KafkaError) -> Error {
        // A principal that may write to no topic at all is refused its producer id, for good.
        if let Some((Code::ClusterAuthorizationFailed, _)) = self.producer.client().fatal_error() {
            let restart = match self.owner {
                Owner::Worker => "the worker",
                Owner::Connector => "the connector",
            };
            let denial = self.owner.lacks(Right::Write, topic);
            return Error::fatal(format!("{denial}, and restart {restart}"));
        }
        match error.rdkafka_error_code() {
            Some(Code::TopicAuthorizationFailed) => self.owner.lacks(Right::Write, topic),
            Some(Code::MessageSizeTooLarge) => {
                Error::fatal(format!("a record is too large for topic {topic}"))
            }
            _ => cannot_reach(topic, error),
        }
    }
}

fn own_settings(role: Role, worker: &Config) -> Result<ClientSettings> {
    // The worker's config has been checked already.
    ClientSettings::of_worker(role, worker, &mut Problems::default())
        .ok_or_else(|| Error::fatal("the worker has no bootstrap.servers"))
}

/// The id of the worker's Kafka cluster, as soon as that answers.
pub async fn cluster_id(worker: &Config) -> Option<String> {
    let client: Arc<BaseConsumer<Context>> =
        Arc::new(own_settings(Role::Consumer, worker).ok()?.create(Context::default()).ok()?);
    loop {
        let client = client.clone();
        let ask = move || {
            while client.poll(Duration::ZERO).is_some() {}
            Ok(client.client().fetch_cluster_id(TIMEOUT))
        };
        match blocking(ask).await.ok()? {
            Some(id) => return Some(id),
            None => tokio::time::sleep(TIMEOUT).await,
        }
    }
}

pub(super) fn cannot_reach(topic: &str, error: &KafkaError) -> Error {
    Error::transient(format!("cannot reach topic {topic}: {error}"))
}
