//! Sends a step's messages, and works out which record a refusal is about.

use offtake_core::{BadRecords, Error, Message, Parcel, Result, Shortfall, Step, TaskContext};
use rdkafka::error::RDKafkaErrorCode as Code;
use rdkafka::message::{Header, OwnedHeaders};
use tokio::sync::Mutex;

use crate::creation::Creator;
use crate::producer::{Failures, Outgoing, Producer};
use crate::settings::ClientSettings;

/// What is left out along with a refused message, and so must be accounted for.
#[derive(Clone, Copy)]
pub enum Extent {
    /// Only its own record: the others are on their way.
    Record,
    /// Everything that was unpacked from the same record of the service.
    Unit,
}

pub struct Writer {
    pub producer: Producer,
    topic: String,
    creator: Option<Mutex<Creator>>,
    bad_records: BadRecords,
}

impl Writer {
    pub fn open(
        settings: &ClientSettings,
        topic: &str,
        creator: Option<Creator>,
        task: &TaskContext,
    ) -> Result<Self> {
        Ok(Self {
            producer: Producer::open(settings, task)?,
            topic: topic.to_owned(),
            creator: creator.map(Mutex::new),
            bad_records: task.bad_records.clone(),
        })
    }

    pub async fn create_topics(&self, step: &Step) -> Result<()> {
        if let Some(creator) = &self.creator {
            let mut creator = creator.lock().await;
            for (_, message) in step.messages() {
                creator.ensure(self.topic_of(message)).await?;
            }
        }
        Ok(())
    }

    pub fn outgoing<'a>(&'a self, parcel: &'a Parcel, message: &'a Message) -> Outgoing<'a> {
        let mut headers = message.headers(&parcel.records[message.record].headers).peekable();
        let headers = headers.peek().is_some().then(|| {
            headers.fold(OwnedHeaders::new(), |all, (key, value)| all.insert(Header { key, value }))
        });
        Outgoing {
            topic: self.topic_of(message),
            partition: message.partition,
            key: parcel.messages.key(message),
            payload: parcel.messages.value(message),
            timestamp: message.timestamp,
            headers,
            delivery_opaque: 0,
        }
    }

    pub fn topic_of<'a>(&'a self, message: &'a Message) -> &'a str {
        message.topic.as_deref().unwrap_or(&self.topic)
    }

    /// The broker refuses a whole batch for one record's fault, so each is tried again on its own.
    pub async fn settle(&self, step: &Step, mut failures: Failures) -> Result<(), Shortfall> {
        failures.sort_unstable_by_key(|(number, _)| *number);
        let mut messages = step.messages().zip(0..);
        for (number, code) in failures {
            let Some(((parcel, message), _)) = messages.find(|(_, own)| *own == number) else {
                break;
            };
            let verdict = if blames_record(code) {
                self.send_alone(&step.parcels[parcel], message).await?
            } else {
                Some(code)
            };
            if let Some(code) = verdict {
                self.refused(step, parcel, message, code, Extent::Record).await?;
            }
        }
        Ok(())
    }

    /// Why Kafka refuses this message in a batch of its own, if it does.
    async fn send_alone(&self, parcel: &Parcel, message: &Message) -> Result<Option<Code>> {
        let mut alone = self.producer.group();
        let queued = alone.send(0, self.outgoing(parcel, message)).await;
        Ok(alone.seal().await?.pop().map(|(_, code)| code).or(queued.err()))
    }

    /// `Ok` if the step may go on without this message.
    pub async fn refused(
        &self,
        step: &Step,
        index: usize,
        message: &Message,
        code: Code,
        left_out: Extent,
    ) -> Result<(), Shortfall> {
        let parcel = &step.parcels[index];
        let topic = self.topic_of(message);
        let advice = match code {
            Code::MessageSizeTooLarge => {
                "; raise producer.override.max.request.size and the topic's max.message.bytes"
            }
            Code::UnknownTopicOrPartition | Code::UnknownTopic => "; create the topic",
            Code::UnknownPartition => {
                "; lower kafka.partition.count, or add partitions to the topic"
            }
            Code::TopicAuthorizationFailed | Code::ClusterAuthorizationFailed => {
                "; grant this client Write on the topic"
            }
            _ => "",
        };
        let cause = format!("Kafka refused a message for topic {topic}: {code}{advice}");
        let outcome = match code {
            _ if blames_record(code) => {
                let records = match left_out {
                    Extent::Record => message.record..message.record + 1,
                    Extent::Unit => parcel.unit(message.record),
                };
                self.bad_records.skip_all(&parcel.partition, &parcel.records[records], cause).await
            }
            Code::UnknownPartition
            | Code::InvalidTopic
            | Code::InvalidArgument
            | Code::TopicAuthorizationFailed
            | Code::ClusterAuthorizationFailed => Err(Error::fatal(cause)),
            _ => Err(Error::transient(cause)),
        };
        outcome
            .map_err(|error| Shortfall { delivered: step.cut_before(index, message.record), error })
    }
}

pub fn blames_record(code: Code) -> bool {
    matches!(
        code,
        Code::MessageSizeTooLarge
            | Code::MessageBatchTooLarge
            | Code::InvalidRecord
            | Code::InvalidTimestamp
    )
}
