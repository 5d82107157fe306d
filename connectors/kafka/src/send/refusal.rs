//! What an error code from a broker says about a batch, and what to tell the user.

use offtake_core::Error;
use rdkafka::error::RDKafkaErrorCode as Code;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Refusal {
    TooLarge,
    /// At least one of its messages breaks a rule of the topic.
    Invalid,
    /// It was withdrawn because its transaction failed.
    Withdrawn,
    /// It has nothing to do with what the batch holds.
    Other,
}

impl Refusal {
    pub fn of(code: Code) -> Self {
        match code {
            Code::MessageSizeTooLarge | Code::MessageBatchTooLarge => Self::TooLarge,
            Code::InvalidRecord | Code::InvalidTimestamp | Code::InvalidDifferentRecord => {
                Self::Invalid
            }
            Code::State | Code::PurgeQueue | Code::PurgeInflight | Code::Fatal => Self::Withdrawn,
            _ => Self::Other,
        }
    }

    pub fn blames_batch(self) -> bool {
        matches!(self, Self::TooLarge | Self::Invalid)
    }
}

pub fn explain(topic: &str, code: Code) -> String {
    let advice = match code {
        Code::MessageSizeTooLarge => {
            "; raise the topic's max.message.bytes or producer.override.max.request.size, whichever is lower"
        }
        Code::MessageBatchTooLarge => "; raise the topic's segment.bytes",
        Code::InvalidTimestamp => {
            "; raise the topic's message.timestamp.before.max.ms or message.timestamp.after.max.ms"
        }
        Code::InvalidRecord => "; if the topic is compacted, every message needs a key",
        Code::UnknownTopicOrPartition | Code::UnknownTopic => "; create the topic",
        Code::UnknownPartition => {
            "; add partitions to the topic, or lower kafka.partition.count if the connector has it"
        }
        Code::MessageTimedOut => {
            "; check the brokers, or raise the producer's delivery.timeout.ms or transaction.timeout.ms"
        }
        Code::TopicAuthorizationFailed | Code::ClusterAuthorizationFailed => {
            "; grant this client Write on the topic"
        }
        Code::TransactionalIdAuthorizationFailed => {
            "; grant this client Write on its transactional id"
        }
        _ => "",
    };
    format!("Kafka refused a message for topic {topic}: {code}{advice}")
}

/// For a refusal that no record is to blame for.
pub fn error(topic: &str, code: Code) -> Error {
    match code {
        Code::InvalidTopic | Code::InvalidArgument => Error::fatal(explain(topic, code)),
        Code::TopicAuthorizationFailed
        | Code::ClusterAuthorizationFailed
        | Code::TransactionalIdAuthorizationFailed => Error::denied(explain(topic, code)),
        _ => Error::transient(explain(topic, code)),
    }
}
