//! Writes steps to Kafka, and works out which record a refusal is about.

use std::sync::Arc;

use async_trait::async_trait;
use offtake_core::{
    BadRecords, Error, Message, Parcel, Receipt, Result, Shortfall, Sink, Step, TaskContext,
};
use rdkafka::error::RDKafkaErrorCode as Code;
use rdkafka::message::{Header, OwnedHeaders};

use crate::creation::Creator;
use crate::producer::{Failures, Outgoing, Producer};
use crate::settings::ClientSettings;

pub struct KafkaSink {
    writer: Arc<Writer>,
    creator: Option<Creator>,
    /// Why an earlier step was cut short. Nothing may follow it.
    halted: Option<Error>,
}

struct Writer {
    producer: Producer,
    topic: String,
    bad_records: BadRecords,
}

impl KafkaSink {
    pub fn open(
        settings: &ClientSettings,
        topic: &str,
        creator: Option<Creator>,
        task: &TaskContext,
    ) -> Result<Self> {
        let writer = Writer {
            producer: Producer::open(settings, task)?,
            topic: topic.to_owned(),
            bad_records: task.bad_records.clone(),
        };
        Ok(Self { writer: Arc::new(writer), creator, halted: None })
    }
}

#[async_trait]
impl Sink for KafkaSink {
    async fn write(&mut self, step: Arc<Step>) -> Result<Receipt> {
        if let Some(error) = &self.halted {
            return Err(error.clone());
        }
        let writer = self.writer.clone();
        if let Some(creator) = &mut self.creator {
            for (_, message) in step.messages() {
                creator.ensure(writer.topic_of(message)).await?;
            }
        }
        let mut group = writer.producer.group();
        let mut queued = Ok(());
        for ((parcel, message), number) in step.messages().zip(0..) {
            if let Err(code) =
                group.send(number, writer.outgoing(&step.parcels[parcel], message)).await
            {
                queued = writer.refused(&step, parcel, message, code).await;
                if let Err(shortfall) = &queued {
                    self.halted = Some(shortfall.error.clone());
                    break;
                }
            }
        }
        let reported = group.seal();
        Ok(Box::pin(async move {
            writer.settle(&step, reported.await?).await?;
            queued
        }))
    }

    async fn close(&mut self) -> Result<()> {
        let writer = self.writer.clone();
        offtake_core::blocking(move || {
            writer.producer.abandon();
            Ok(())
        })
        .await
    }
}

impl Writer {
    fn outgoing<'a>(&'a self, parcel: &'a Parcel, message: &'a Message) -> Outgoing<'a> {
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

    fn topic_of<'a>(&'a self, message: &'a Message) -> &'a str {
        message.topic.as_deref().unwrap_or(&self.topic)
    }

    /// The broker refuses a whole batch for one record's fault, so each is tried again on its own.
    async fn settle(&self, step: &Step, mut failures: Failures) -> Result<(), Shortfall> {
        failures.sort_unstable_by_key(|(number, _)| *number);
        let mut messages = step.messages().zip(0..);
        for (number, code) in failures {
            let Some(((parcel, message), _)) = messages.find(|(_, own)| *own == number) else {
                break;
            };
            let mut verdict = Some(code);
            if blames_record(code) {
                let mut alone = self.producer.group();
                let queued = alone.send(0, self.outgoing(&step.parcels[parcel], message)).await;
                verdict = alone.seal().await?.pop().map(|(_, code)| code).or(queued.err());
            }
            if let Some(code) = verdict {
                self.refused(step, parcel, message, code).await?;
            }
        }
        Ok(())
    }

    /// `Ok` if the step may go on without this message.
    async fn refused(
        &self,
        step: &Step,
        index: usize,
        message: &Message,
        code: Code,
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
                self.bad_records
                    .skip(&parcel.partition, &parcel.records[message.record], cause)
                    .await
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

fn blames_record(code: Code) -> bool {
    matches!(
        code,
        Code::MessageSizeTooLarge
            | Code::MessageBatchTooLarge
            | Code::InvalidRecord
            | Code::InvalidTimestamp
    )
}
