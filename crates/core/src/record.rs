use std::borrow::Cow;
use std::fmt;

use bytes::Bytes;

use crate::shape::Part;
use crate::{Fields, OffsetKey};

/// One message read from a source.
#[derive(Clone, Debug)]
pub struct Record {
    pub payload: Bytes,
    pub position: Position,
    /// Counts the records that were unpacked from one record of the service, which is delivered
    /// and committed whole. Zero starts the next one.
    pub part: u32,
    pub key: Option<String>,
    /// Milliseconds since the epoch.
    pub timestamp: Option<i64>,
    pub headers: Vec<Header>,
    /// The Kafka partition, when the source chooses it.
    pub target_partition: Option<i32>,
}

impl Record {
    pub fn new(payload: Bytes, position: Position) -> Self {
        Self {
            payload,
            position,
            part: 0,
            key: None,
            timestamp: None,
            headers: Vec::new(),
            target_partition: None,
        }
    }

    /// The text of a struct's field; `None` if it is null or not text.
    pub fn text_of<'a>(&'a self, part: Part, partition: &'a Partition) -> Option<Cow<'a, str>> {
        match (part, &self.position) {
            (Part::Key, _) => self.key.as_deref().map(Cow::from),
            (Part::Position, Position::Sequence(text)) => Some(text.into()),
            (Part::Position, other) => Some(other.to_string().into()),
            (Part::PartitionId, _) => Some(partition.id.as_str().into()),
            (Part::Stream, _) => Some(partition.stream.as_str().into()),
            (Part::Payload | Part::Timestamp, _) => None,
        }
    }

    /// Estimates the memory that `bytes` of payload take while in flight: they are held as read,
    /// then encoded, often as base64, and once more in the destination's client.
    pub const fn weight_of(bytes: usize) -> usize {
        bytes * 4 + 512
    }

    /// What this record is charged against the task's budget.
    pub fn weight(&self) -> usize {
        let headers = self.headers.iter().map(|h| h.name.len() + h.value.len());
        Self::weight_of(self.payload.len() + headers.sum::<usize>())
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Header {
    pub name: String,
    pub value: Bytes,
}

/// Where a record stands in its partition. It displays as the record's identity there.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Position {
    /// A log numbered in decimal text too long for any integer. The offset is that text.
    Sequence(String),
    /// A log numbered without gaps. The offset is the next number to read.
    Index(u64),
    /// A queue, which has no positions. The offset is how many messages the task has delivered.
    Queued { id: String, count: u64 },
}

impl fmt::Display for Position {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Sequence(text) | Self::Queued { id: text, .. } => f.write_str(text),
            Self::Index(index) => index.fmt(f),
        }
    }
}

/// What the records of one source partition have in common.
#[derive(Clone, Debug)]
pub struct Partition {
    pub slot: OffsetKey,
    /// The stream or subscription.
    pub stream: String,
    /// The shard within the stream; empty where a stream has only one.
    pub id: String,
    /// The name of the one field in this partition's offsets.
    pub offset_field: String,
    /// Notes that hold for every checkpoint of the partition, such as the stream's identity.
    pub notes: Fields,
}

impl Partition {
    /// The offset that resumes after the record at `position`.
    pub fn offset_after(&self, position: &Position) -> Fields {
        let value = match position {
            Position::Sequence(text) => text.as_str().into(),
            Position::Index(index) => index.saturating_add(1).into(),
            Position::Queued { count, .. } => count.to_string().into(),
        };
        Fields::from_iter([(self.offset_field.clone(), value)])
    }
}

impl fmt::Display for Partition {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.id.as_str() {
            "" => f.write_str(&self.stream),
            id => write!(f, "{}/{id}", self.stream),
        }
    }
}
