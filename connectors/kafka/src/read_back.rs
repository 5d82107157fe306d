//! Reads a dead-letter topic from its start to its end.

use std::fmt::Display;
use std::time::{Duration, Instant};

use offtake_core::{Error, Result, StoredMessage};
use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::error::{KafkaError, RDKafkaErrorCode as Code};
use rdkafka::message::Headers;
use rdkafka::{Message, Offset, TopicPartitionList};

use crate::client::ClientSettings;
use crate::context::Context;

const TIMEOUT: Duration = Duration::from_secs(30);

/// `settings` are the producer's, since those name the cluster that it wrote to.
pub fn first_partition(
    mut settings: ClientSettings,
    topic: &str,
    visit: &mut dyn FnMut(StoredMessage) -> Result<()>,
) -> Result<()> {
    let failed = |cause: &dyn Display| {
        Error::fatal(format!(
            "cannot read the dead-letter topic {topic}: {cause}; check the brokers, and that the connector's producer may read it"
        ))
    };
    settings.set("group.id", "offtake-dead-letters");
    settings.set("enable.auto.commit", false);
    settings.set("enable.partition.eof", true);
    settings.set("auto.offset.reset", "earliest");
    let consumer: BaseConsumer<Context> = settings.create(Context::default())?;
    // A client gets its MSK IAM token only while it is polled.
    while consumer.poll(Duration::ZERO).is_some() {}

    let metadata = consumer.fetch_metadata(Some(topic), TIMEOUT).map_err(|error| failed(&error))?;
    match metadata.topics().first().and_then(|found| found.error()).map(Code::from) {
        // A broker may create it only with the first letter.
        Some(Code::UnknownTopicOrPartition) => return Ok(()),
        Some(code) => return Err(failed(&code)),
        None => {}
    }
    let mut assignment = TopicPartitionList::new();
    assignment
        .add_partition_offset(topic, 0, Offset::Beginning)
        .and_then(|()| consumer.assign(&assignment))
        .map_err(|error| failed(&error))?;

    let (mut heard_at, mut cause) = (Instant::now(), "no answer within 30 s".to_owned());
    while heard_at.elapsed() < TIMEOUT {
        match consumer.poll(Duration::from_secs(1)) {
            Some(Ok(message)) => {
                let headers = message.headers().into_iter().flat_map(Headers::iter);
                visit(StoredMessage {
                    offset: message.offset(),
                    headers: headers
                        .filter_map(|header| Some((header.key, header.value?)))
                        .collect(),
                    value: message.payload().unwrap_or_default(),
                })?;
                heard_at = Instant::now();
            }
            Some(Err(KafkaError::PartitionEOF(_))) => return Ok(()),
            Some(Err(error)) => cause = error.to_string(),
            None => {}
        }
    }
    Err(failed(&cause))
}
