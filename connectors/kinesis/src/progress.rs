//! How far a shard has been read, and how that is stored.

use offtake_core::{Checkpoint, Fields, OffsetKey, Offsets, Partition};

pub const SHARD_ID: &str = "shardId";
pub const SEQUENCE_NUMBER: &str = "sequenceNumber";
const ENDED: &str = "ended";
const READ_TO: &str = "readTo";
const QUIET_TO: &str = "quietTo";
const CONTINUES: &str = "continues";
const FOREIGN: &str = "foreign";

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Progress {
    /// That of the last record read.
    pub sequence: Option<String>,
    /// The sequence number is from an earlier stream, and this shard is read from its start. The
    /// number stays until a record replaces it, since a checkpoint cannot take an offset back.
    pub is_foreign: bool,
    /// Everything that arrived before this time, in epoch milliseconds, has been read.
    pub read_to: Option<i64>,
    /// The shard has had no record since the last one read, up to this time on the service's clock
    /// and for a margin after it. Unlike `read_to`, which is an estimate, it is safe to open there.
    pub quiet_to: Option<i64>,
    /// An ancestor has yielded records. It is kept here too, so that the ancestor can be forgotten.
    pub continues: bool,
    pub has_ended: bool,
}

impl Progress {
    pub fn resume_after(&self) -> Option<&str> {
        self.sequence.as_deref().filter(|_| !self.is_foreign)
    }

    /// Whether all of each child follows records that were delivered.
    pub fn has_history(&self) -> bool {
        self.sequence.is_some() || self.continues
    }
}

pub fn slot(shard: &str) -> OffsetKey {
    OffsetKey::partition(Fields::from_iter([(SHARD_ID.to_owned(), shard.into())]))
}

/// `None` for another connector's partition, which may have a `shardId` among its fields.
pub fn shard_of(slot: &OffsetKey) -> Option<String> {
    let key = slot.fields().filter(|key| key.len() == 1)?;
    key.get(SHARD_ID)?.as_str().map(str::to_owned)
}

/// What tells a stream from another, and from an earlier one of the same name.
#[derive(Clone, Debug, Default)]
pub struct Identity {
    pub name: String,
    /// Epoch seconds; unknown without the permission to describe the stream.
    pub created: Option<i64>,
}

impl Identity {
    pub fn notes(&self) -> Fields {
        let mut notes = Fields::from_iter([("stream".to_owned(), self.name.as_str().into())]);
        notes.extend(self.created.map(|created| ("created".to_owned(), created.into())));
        notes
    }

    /// Whether `checkpoint` was written for another stream.
    pub fn disowns(&self, checkpoint: &Checkpoint) -> bool {
        let differs =
            |(key, ours)| checkpoint.notes.get(&key).is_some_and(|theirs| *theirs != ours);
        self.notes().into_iter().any(differs)
    }

    pub fn progress(&self, shard: &str, offsets: &Offsets) -> Progress {
        let Some(checkpoint) = offsets.get(&slot(shard)).map(|stored| &stored.checkpoint) else {
            return Progress::default();
        };
        let sequence = checkpoint.offset.as_ref().and_then(|offset| offset.get(SEQUENCE_NUMBER));
        let sequence =
            sequence.map(|value| value.as_str().map_or_else(|| value.to_string(), str::to_owned));
        if self.disowns(checkpoint) {
            return Progress { sequence, is_foreign: true, ..Progress::default() };
        }
        Progress {
            sequence,
            is_foreign: checkpoint.notes.contains_key(FOREIGN),
            read_to: checkpoint.notes.get(READ_TO).and_then(|millis| millis.as_i64()),
            quiet_to: checkpoint.notes.get(QUIET_TO).and_then(|millis| millis.as_i64()),
            continues: checkpoint.notes.contains_key(CONTINUES),
            has_ended: checkpoint.notes.contains_key(ENDED),
        }
    }

    pub fn checkpoint(&self, progress: &Progress) -> Checkpoint {
        let mut notes = self.notes();
        notes.extend(progress.read_to.map(|millis| (READ_TO.to_owned(), millis.into())));
        notes.extend(progress.quiet_to.map(|millis| (QUIET_TO.to_owned(), millis.into())));
        if progress.continues && progress.sequence.is_none() {
            notes.insert(CONTINUES.to_owned(), true.into());
        }
        notes.extend(progress.is_foreign.then(|| (FOREIGN.to_owned(), true.into())));
        notes.extend(progress.has_ended.then(|| (ENDED.to_owned(), true.into())));
        let offset =
            |sequence: &str| Fields::from_iter([(SEQUENCE_NUMBER.into(), sequence.into())]);
        Checkpoint { offset: progress.sequence.as_deref().map(offset), notes }
    }

    /// For a batch whose records all arrived at `read_to` or later.
    pub fn partition(&self, shard: &str, read_to: Option<i64>) -> Partition {
        Partition {
            slot: slot(shard),
            stream: self.name.clone(),
            id: shard.to_owned(),
            offset_field: SEQUENCE_NUMBER.to_owned(),
            notes: self.checkpoint(&Progress { read_to, ..Progress::default() }).notes,
        }
    }
}
