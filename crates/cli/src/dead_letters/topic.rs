//! Reads dead letters back from Kafka.

use std::time::{Duration, Instant};

use offtake_core::config::{Config, Problems};
use offtake_core::{Error, Result};
use offtake_kafka::{ClientSettings, Role};
use offtake_runtime::dead_letters::{Assembler, Letter};
use rdkafka::consumer::{BaseConsumer, Consumer, DefaultConsumerContext};
use rdkafka::error::{KafkaError, RDKafkaErrorCode as Code};
use rdkafka::message::Headers;
use rdkafka::{Message, Offset, TopicPartitionList};

const TIMEOUT: Duration = Duration::from_secs(30);

/// Blocks until it has read the topic to its end.
pub fn read(topic: &str, config: &Config, worker: &Config) -> Result<Vec<Letter>> {
    let failed = |cause: &dyn std::fmt::Display| {
        Error::fatal(format!(
            "cannot read the dead-letter topic {topic}: {cause}; check the brokers, and that the connector's producer may read it"
        ))
    };
    // The producer's settings name the cluster that has the letters; a source has no consumer's.
    let mut problems = Problems::default();
    let settings = ClientSettings::plan(Role::Producer, config, worker, &mut problems);
    let mut settings = settings.ok_or_else(|| failed(&problems))?;
    settings.set("group.id", "offtake-dead-letters");
    settings.set("enable.auto.commit", false);
    settings.set("enable.partition.eof", true);
    settings.set("auto.offset.reset", "earliest");
    let consumer: BaseConsumer = settings.create(DefaultConsumerContext)?;

    let metadata = consumer.fetch_metadata(Some(topic), TIMEOUT).map_err(|error| failed(&error))?;
    match metadata.topics().first().and_then(|found| found.error()).map(Code::from) {
        // A broker may create it only with the first letter.
        Some(Code::UnknownTopicOrPartition) => return Ok(Vec::new()),
        Some(code) => return Err(failed(&code)),
        None => {}
    }
    let mut assignment = TopicPartitionList::new();
    assignment
        .add_partition_offset(topic, 0, Offset::Beginning)
        .and_then(|()| consumer.assign(&assignment))
        .map_err(|error| failed(&error))?;

    let mut assembler = Assembler::default();
    let (mut heard_at, mut trouble) = (Instant::now(), "no answer within 30 s".to_owned());
    while heard_at.elapsed() < TIMEOUT {
        match consumer.poll(Duration::from_secs(1)) {
            Some(Ok(message)) => {
                let header = |name: &str| message.headers()?.iter().find(|h| h.key == name)?.value;
                assembler.add(header, message.payload().unwrap_or_default()).map_err(|fault| {
                    Error::fatal(format!(
                        "the letter at offset {} of {topic} {fault}",
                        message.offset()
                    ))
                })?;
                heard_at = Instant::now();
            }
            Some(Err(KafkaError::PartitionEOF(_))) => return Ok(assembler.letters),
            Some(Err(error)) => trouble = error.to_string(),
            None => {}
        }
    }
    Err(failed(&trouble))
}
