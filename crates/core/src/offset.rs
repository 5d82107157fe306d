use std::collections::BTreeMap;
use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};
use serde_json::Value;

/// A flat JSON object, as Connect's partitions and offsets are.
pub type Fields = serde_json::Map<String, Value>;

/// Everything committed for one connector.
pub type Offsets = BTreeMap<OffsetKey, Committed>;

/// An edit of `Offsets`; `None` forgets the key.
pub type Changes = BTreeMap<OffsetKey, Option<Committed>>;

/// How a source goes on after a restart.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Resumption {
    /// A log: it reads again from the committed offsets.
    FromOffset,
    /// A queue: the service redelivers whatever was not acknowledged, even if it was committed.
    /// Its batches must use `OffsetKey::Task`, or a destination may confirm them before it commits.
    Redelivery,
}

/// What a checkpoint is stored under. Its text form is part of every stored format.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum OffsetKey {
    /// A source partition, as JSON with sorted keys so that equal values are equal text.
    Partition(String),
    /// One task's share of a source whose partition is null.
    Task(u32),
    /// Notes about the whole connector, with no offset.
    Connector,
}

impl OffsetKey {
    pub fn partition(mut key: Fields) -> Self {
        key.sort_keys();
        Self::Partition(Value::Object(key).to_string())
    }

    /// How the source of a batch with this key goes on after a restart.
    pub fn resumption(&self) -> Resumption {
        match self {
            Self::Task(_) => Resumption::Redelivery,
            Self::Partition(_) | Self::Connector => Resumption::FromOffset,
        }
    }

    /// The source partition, unless it is null.
    pub fn fields(&self) -> Option<Fields> {
        serde_json::from_str(self.public_key()).ok()
    }

    /// The source partition as Connect shows it, in JSON.
    pub fn public_key(&self) -> &str {
        match self {
            Self::Partition(key) => key,
            Self::Task(_) | Self::Connector => "null",
        }
    }
}

impl fmt::Display for OffsetKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Partition(key) => f.write_str(key),
            Self::Task(task) => write!(f, "task-{task}"),
            Self::Connector => f.write_str("connector"),
        }
    }
}

impl FromStr for OffsetKey {
    type Err = serde_json::Error;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        match text.strip_prefix("task-") {
            Some(task) => serde_json::from_str(task).map(Self::Task),
            None if text == "connector" => Ok(Self::Connector),
            None => serde_json::from_str(text).map(Self::partition),
        }
    }
}

/// How far a partition has been read.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Checkpoint {
    /// The public offset. `None` until the partition has yielded a record.
    pub offset: Option<Fields>,
    /// The source's further state, such as the end of a shard. Never listed.
    pub notes: Fields,
}

const FORGET: &str = "offtake.forget";

impl Checkpoint {
    /// For the last, empty batch of a partition that no longer exists. Committing it removes the
    /// partition from the offsets.
    pub fn forget() -> Self {
        Self { offset: None, notes: Fields::from_iter([(FORGET.to_owned(), true.into())]) }
    }

    pub(crate) fn forgets(&self) -> bool {
        self.notes.contains_key(FORGET)
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Committed {
    pub checkpoint: Checkpoint,
    pub task_id: u32,
    pub batch_id: u64,
}

/// One line of an offset listing.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct OffsetRow {
    pub connector: String,
    pub task_id: u32,
    pub batch_id: u64,
    pub key: Value,
    pub value: Fields,
}

impl OffsetRow {
    /// The public offsets among `offsets`.
    pub fn list(connector: &str, offsets: &Offsets) -> Vec<Self> {
        let row = |(slot, committed): (&OffsetKey, &Committed)| {
            Some(Self {
                connector: connector.to_owned(),
                task_id: committed.task_id,
                batch_id: committed.batch_id,
                key: serde_json::from_str(slot.public_key()).ok()?,
                value: committed.checkpoint.offset.clone()?,
            })
        };
        offsets.iter().filter_map(row).collect()
    }
}
