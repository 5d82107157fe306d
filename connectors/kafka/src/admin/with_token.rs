//! The admin calls of a client that logs in with a token. The rdkafka crate's admin client never
//! serves librdkafka's request for one, so these go over connections of our own.

use std::time::Duration;

use kafka_protocol::messages::create_topics_request::{CreatableTopic, CreatableTopicConfig};
use kafka_protocol::messages::describe_configs_request::DescribeConfigsResource;
use kafka_protocol::messages::metadata_request::MetadataRequestTopic;
use kafka_protocol::messages::{
    CreateTopicsRequest, DescribeConfigsRequest, MetadataRequest, TopicName,
};
use offtake_core::config::split_list;
use offtake_core::{Error, Result, blocking};
use offtake_oauth::Token;
use rdkafka::admin::{NewTopic, TopicReplication};
use rdkafka::error::RDKafkaErrorCode as Code;
use rdkafka::types::RDKafkaRespErr;
use tokio::time::timeout;

use super::broker::Broker;
use super::{CREATION_TIMEOUT, refusal};
use crate::client::ClientSettings;
use crate::security::bearer;

// Every broker from Kafka 2.4 to 4 takes these versions.
const METADATA_VERSION: i16 = 4;
const CREATE_TOPICS_VERSION: i16 = 4;
const DESCRIBE_CONFIGS_VERSION: i16 = 1;

const TOPIC_RESOURCE: i8 = 2;
const DESCRIBE_TIMEOUT: Duration = Duration::from_secs(10);

pub async fn topic_setting(settings: &ClientSettings, topic: &str, name: &str) -> Option<String> {
    let (mut broker, _) = any_broker(settings).await.ok()?;
    let resource = DescribeConfigsResource::default()
        .with_resource_type(TOPIC_RESOURCE)
        .with_resource_name(topic.to_owned().into())
        .with_configuration_keys(Some(vec![name.to_owned().into()]));
    let request = DescribeConfigsRequest::default().with_resources(vec![resource]);
    let reply = timeout(DESCRIBE_TIMEOUT, broker.ask(&request, DESCRIBE_CONFIGS_VERSION)).await;
    let configs = reply.ok()?.ok()?.results.pop()?.configs;
    Some(configs.into_iter().find(|config| config.name.as_str() == name)?.value?.to_string())
}

pub async fn create_topic(
    settings: &ClientSettings,
    topic: &NewTopic<'_>,
    keys: &'static str,
) -> Result<()> {
    let cannot = |cause: &dyn std::fmt::Display| {
        format!("cannot create topic {}: {cause}; check the brokers and admin.*", topic.name)
    };
    let create = async {
        let (broker, token) = any_broker(settings).await?;
        let outcome = timeout(CREATION_TIMEOUT, create(broker, settings, &token, topic)).await;
        outcome.unwrap_or(Ok(Code::RequestTimedOut))
    };
    match create.await {
        Ok(Code::NoError | Code::TopicAlreadyExists) => Ok(()),
        Ok(code) => {
            Err(refusal(topic.name, code, keys).unwrap_or_else(|| Error::transient(cannot(&code))))
        }
        Err(error) if error.is_transient() => Err(Error::transient(cannot(&error))),
        Err(error) => Err(error),
    }
}

async fn create(
    mut broker: Broker,
    settings: &ClientSettings,
    token: &Token,
    topic: &NewTopic<'_>,
) -> Result<Code> {
    let name = TopicName(topic.name.to_owned().into());
    let request = MetadataRequest::default()
        .with_topics(Some(vec![MetadataRequestTopic::default().with_name(Some(name.clone()))]))
        .with_allow_auto_topic_creation(false);
    let cluster = broker.ask(&request, METADATA_VERSION).await?;
    if cluster.topics.iter().any(|found| found.error_code == 0) {
        return Ok(Code::TopicAlreadyExists);
    }
    // In a cluster with ZooKeeper, no other broker creates topics.
    let Some(controller) = cluster.brokers.iter().find(|one| one.node_id == cluster.controller_id)
    else {
        return Ok(Code::NotController);
    };
    let address = format!("{}:{}", controller.host, controller.port);
    let mut controller = Broker::connect(&address, settings, token).await?;

    let config = |(name, value): &(&str, &str)| {
        CreatableTopicConfig::default()
            .with_name(name.to_string().into())
            .with_value(Some(value.to_string().into()))
    };
    let TopicReplication::Fixed(replicas) = topic.replication else {
        return Ok(Code::InvalidReplicationFactor);
    };
    let new = CreatableTopic::default()
        .with_name(name)
        .with_num_partitions(topic.num_partitions)
        .with_replication_factor(replicas.try_into().unwrap_or(i16::MAX))
        .with_configs(topic.config.iter().map(config).collect());
    let request = CreateTopicsRequest::default()
        .with_topics(vec![new])
        .with_timeout_ms((CREATION_TIMEOUT / 2).as_millis() as i32);
    let reply = controller.ask(&request, CREATE_TOPICS_VERSION).await?;
    let code = reply.topics.first().map(|outcome| i32::from(outcome.error_code));
    Ok(code.and_then(|code| RDKafkaRespErr::try_from(code).ok()).map_or(Code::Unknown, Code::from))
}

/// The first of the bootstrap servers that answers, and the token that it took.
async fn any_broker(settings: &ClientSettings) -> Result<(Broker, Token)> {
    let own = settings.clone();
    let token = blocking(move || bearer::token_for(&own)).await?;
    let mut addresses = split_list(settings.get("bootstrap.servers").unwrap_or_default());
    // A broker that is silent must not cost every call its timeout.
    fastrand::shuffle(&mut addresses);
    let mut fault = Error::fatal("bootstrap.servers names no broker");
    for address in addresses {
        match Broker::connect(address, settings, &token).await {
            Ok(broker) => return Ok((broker, token)),
            Err(error) if error.is_transient() => fault = error,
            Err(error) => return Err(error),
        }
    }
    Err(fault)
}
