//! Reads a dead-letter topic from any offset, up to where it ended when the reading began.

use std::fmt::Display;
use std::ops::{ControlFlow, Range};
use std::time::{Duration, Instant};

use offtake_core::{Error, MessageReader, Result, StoredMessage};
use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::error::{KafkaError, RDKafkaErrorCode as Code};
use rdkafka::message::Headers;
use rdkafka::{Message, Offset, TopicPartitionList};

use crate::client::ClientSettings;
use crate::context::Context;

const TIMEOUT: Duration = Duration::from_secs(30);
const RETRY: Duration = Duration::from_millis(100);

pub struct FirstPartition {
    consumer: BaseConsumer<Context>,
    topic: String,
    offsets: Range<i64>,
}

impl FirstPartition {
    /// `settings` are the producer's, since those name the cluster that it wrote to.
    pub fn open(mut settings: ClientSettings, topic: &str) -> Result<Self> {
        settings.set("group.id", "offtake-dead-letters");
        settings.set("enable.auto.commit", false);
        settings.set("enable.partition.eof", true);
        settings.set("auto.offset.reset", "earliest");
        // By default it fetches 100,000 messages ahead, and then pauses for a second.
        settings.set("queued.min.messages", 1000);
        settings.set("queued.max.messages.kbytes", 4096);
        settings.set("fetch.queue.backoff.ms", 1);
        // A move to another offset waits for the fetch that is under way.
        settings.set("fetch.wait.max.ms", 10);
        let consumer = settings.create(Context::default())?;
        let mut opened = Self { consumer, topic: topic.to_owned(), offsets: 0..0 };
        opened.offsets = opened.find_offsets()?;
        Ok(opened)
    }

    fn find_offsets(&self) -> Result<Range<i64>> {
        let (Self { consumer, topic, .. }, began) = (self, Instant::now());
        // A client gets its OAUTHBEARER token only while it is polled.
        while consumer.poll(Duration::ZERO).is_some() {}
        let metadata =
            consumer.fetch_metadata(Some(topic), TIMEOUT).map_err(|error| self.failed(error))?;
        match metadata.topics().first().and_then(|found| found.error()).map(Code::from) {
            // A broker may create it only with the first letter.
            Some(Code::UnknownTopicOrPartition) => return Ok(0..0),
            Some(code) => return Err(self.failed(code)),
            None => {}
        }
        loop {
            match consumer.fetch_watermarks(topic, 0, TIMEOUT) {
                Ok((first, end)) => return Ok(first..end),
                Err(error) if began.elapsed() >= TIMEOUT => return Err(self.failed(error)),
                // The partition may be between leaders.
                Err(_) => drop(consumer.poll(RETRY)),
            }
        }
    }

    fn failed(&self, cause: impl Display) -> Error {
        Error::fatal(format!(
            "cannot read the dead-letter topic {}: {cause}; check the brokers, and that the connector's producer may read it",
            self.topic
        ))
    }
}

impl MessageReader for FirstPartition {
    fn offsets(&self) -> Range<i64> {
        self.offsets.clone()
    }

    fn read_from(
        &mut self,
        offset: i64,
        visit: &mut dyn FnMut(StoredMessage) -> Result<ControlFlow<()>>,
    ) -> Result<()> {
        if offset >= self.offsets.end {
            return Ok(());
        }
        let mut assignment = TopicPartitionList::new();
        assignment
            .add_partition_offset(&self.topic, 0, Offset::Offset(offset))
            .and_then(|()| self.consumer.assign(&assignment))
            .map_err(|error| self.failed(error))?;

        let (mut heard_at, mut cause) = (Instant::now(), "no answer within 30 s".to_owned());
        while heard_at.elapsed() < TIMEOUT {
            match self.consumer.poll(Duration::from_secs(1)) {
                Some(Ok(message)) if message.offset() >= self.offsets.end => return Ok(()),
                Some(Ok(message)) => {
                    let headers = message.headers().into_iter().flat_map(Headers::iter);
                    let flow = visit(StoredMessage {
                        offset: message.offset(),
                        headers: headers
                            .filter_map(|header| Some((header.key, header.value?)))
                            .collect(),
                        value: message.payload().unwrap_or_default(),
                    })?;
                    if flow.is_break() || message.offset() + 1 == self.offsets.end {
                        return Ok(());
                    }
                    heard_at = Instant::now();
                }
                Some(Err(KafkaError::PartitionEOF(_))) => return Ok(()),
                Some(Err(error)) => cause = error.to_string(),
                None => {}
            }
        }
        Err(self.failed(cause))
    }
}
