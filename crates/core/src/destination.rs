use std::sync::Arc;

use async_trait::async_trait;
use futures::future::BoxFuture;

use crate::config::{Config, Key, Problems};
use crate::{Cut, Error, OffsetStore, Offsets, Result, Step, TaskContext};

/// A value of `destination.type`, as the binary lists it.
pub struct DestinationPlugin {
    pub name: &'static str,
    pub keys: &'static [Key],
    /// The keys that it reads from the worker's file.
    pub worker_keys: &'static [Key],
    /// Checks a worker's config on its own.
    pub check_worker: fn(&Config, &mut Problems),
    /// Takes the connector's config, then the worker's. As `SourcePlugin::plan` otherwise.
    pub plan: fn(&Config, &Config, &mut Problems) -> Option<Arc<dyn DestinationPlan>>,
}

/// What a destination carries, which decides how records are encoded for it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Medium {
    /// One stream of bytes, divided as its `Framing` says.
    Stream,
    /// Separate messages that have no key.
    Messages,
    /// Keyed messages, for which Connect's converters apply.
    Kafka,
    /// A table. Each message is one JSON or Avro document, from which a row's columns are taken.
    Table,
}

/// How encoded values are set apart in a stream of bytes.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Framing {
    /// Each value is one line, without its line break.
    Lines,
    /// Each value is a datum of this schema, for an Avro container file.
    Avro { schema: Arc<str> },
    /// Each value is one row, which the destination packs with its neighbours into a buffer.
    Rows(Arc<dyn Packer>),
}

impl Framing {
    pub fn packer(&self) -> Option<&Arc<dyn Packer>> {
        match self {
            Self::Rows(packer) => Some(packer),
            Self::Lines | Self::Avro { .. } => None,
        }
    }
}

/// Joins encoded rows into buffers, each of which can be read on its own.
pub trait Packer: std::fmt::Debug + Send + Sync {
    fn layout(&self) -> Layout;

    /// The most rows that one buffer holds.
    fn max_rows(&self) -> usize;

    /// Packs as many of the first `rows` as one buffer holds, at least one, and says how many.
    fn pack(&self, rows: &[&[u8]]) -> Result<(Vec<u8>, usize)>;
}

/// Packers are equal if their buffers can share a file.
impl PartialEq for dyn Packer {
    fn eq(&self, other: &Self) -> bool {
        self.layout() == other.layout()
    }
}

impl Eq for dyn Packer {}

/// What a buffer of rows is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Layout {
    /// Whole lines, each a JSON document.
    JsonLines,
    /// Whole CSV rows, each ending in its weight and a line break.
    Csv,
    /// A whole Parquet file.
    Parquet,
}

/// A checked destination config, shared by one connector's tasks on this worker.
#[async_trait]
pub trait DestinationPlan: Send + Sync {
    fn medium(&self) -> Medium;

    /// The config key by which it may change the order of records, and how.
    fn reorders(&self) -> Option<(&'static str, &'static str)> {
        None
    }

    /// A destination that commits offsets together with records keeps them in a store of its own.
    fn own_store(&self) -> Option<Arc<dyn OffsetStore>> {
        None
    }

    async fn open(&self, task: &TaskContext, framing: &Framing) -> Result<Box<dyn Destination>>;
}

/// Owns the commit: it takes records with their offsets, and says when neither can be lost.
#[async_trait]
pub trait Destination: Send {
    /// Fences the previous owner, and only then reads the offsets to resume from.
    async fn recover(&mut self) -> Result<Offsets>;

    /// Returns when it can take the next step; meanwhile that step grows. `Err` means that none of
    /// this step counts as delivered, and that no further step follows.
    async fn write(&mut self, step: Arc<Step>) -> Result<Receipt>;

    /// Commits what receipts have confirmed and abandons the rest. Called after errors too.
    async fn close(&mut self) -> Result<()>;
}

/// Resolves when its step cannot be lost. The task loop polls receipts one at a time, in the order
/// of their steps, and none after the first that fails. Later steps may be written before it learns
/// of that failure: a destination that already knows must refuse them.
pub type Receipt = BoxFuture<'static, Result<(), Shortfall>>;

/// A receipt for a step whose outcome is already known.
pub fn settled(outcome: Result<(), Shortfall>) -> Receipt {
    Box::pin(std::future::ready(outcome))
}

/// A step that failed, of which everything before `delivered` is safe all the same.
#[derive(Clone, Debug)]
pub struct Shortfall {
    pub delivered: Cut,
    pub error: Error,
}

impl From<Error> for Shortfall {
    fn from(error: Error) -> Self {
        Self { delivered: Cut::default(), error }
    }
}
