//! Which task reads a shard, when it may begin, and from where.

use std::collections::{BTreeMap, BTreeSet};

use offtake_core::{Checkpoint, Fields, Offsets, Slot};

pub const SHARD_ID: &str = "shardId";
pub const SEQUENCE_NUMBER: &str = "sequenceNumber";
/// The note that marks a shard as delivered to its end.
pub const ENDED: &str = "ended";

#[derive(Clone, Debug)]
pub struct Shard {
    pub id: String,
    pub parents: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Resume {
    TrimHorizon,
    /// Epoch milliseconds.
    At(i64),
    After(String),
}

#[derive(Debug, PartialEq, Eq)]
pub enum Standing {
    Ended,
    AwaitsParent,
    Ready(Resume),
}

pub fn slot(shard: &str) -> Slot {
    Slot::partition(Fields::from_iter([(SHARD_ID.to_owned(), shard.into())]))
}

/// Shards are numbered consecutively, so this spreads them evenly. It must never change between
/// releases, or workers of two versions would disagree on who reads what.
pub fn owner(shard: &str, task_count: u32) -> u32 {
    let number = shard.rsplit('-').next().and_then(|digits| digits.parse().ok());
    let number = number.unwrap_or_else(|| xxhash_rust::xxh3::xxh3_64(shard.as_bytes()));
    (number % u64::from(task_count)) as u32
}

/// The shards that the connector reads, each with its parents. A parent that is not among them has
/// expired or is filtered out.
#[derive(Clone, Debug, Default)]
pub struct Lineage(pub BTreeMap<String, Vec<String>>);

impl Lineage {
    pub fn standing(&self, shard: &str, offsets: &Offsets, start: &Resume) -> Standing {
        let checkpoint =
            |shard: &str| offsets.get(&slot(shard)).map(|committed| &committed.checkpoint);
        let has_ended = |shard: &str| {
            checkpoint(shard).is_some_and(|checkpoint| checkpoint.notes.contains_key(ENDED))
        };
        if has_ended(shard) {
            return Standing::Ended;
        }
        if let Some(sequence) = checkpoint(shard).and_then(sequence_number) {
            return Standing::Ready(Resume::After(sequence));
        }
        if self.parents(shard).any(|parent| self.0.contains_key(parent) && !has_ended(parent)) {
            return Standing::AwaitsParent;
        }
        // All of a shard follows what was read from its ancestors, so none of it may be passed over.
        // That matters when the start was resolved later than those offsets, as after a migration.
        let continues = self
            .ancestors(shard)
            .into_iter()
            .any(|id| checkpoint(id).is_some_and(|c| c.offset.is_some()));
        Standing::Ready(if continues { Resume::TrimHorizon } else { start.clone() })
    }

    fn parents(&self, shard: &str) -> impl Iterator<Item = &str> + use<'_> {
        self.0.get(shard).into_iter().flatten().map(String::as_str)
    }

    fn ancestors(&self, shard: &str) -> BTreeSet<&str> {
        let mut found = BTreeSet::new();
        let mut pending: Vec<_> = self.parents(shard).collect();
        while let Some(id) = pending.pop() {
            if found.insert(id) {
                pending.extend(self.parents(id));
            }
        }
        found
    }
}

fn sequence_number(checkpoint: &Checkpoint) -> Option<String> {
    let value = checkpoint.offset.as_ref()?.get(SEQUENCE_NUMBER)?;
    Some(value.as_str().map_or_else(|| value.to_string(), str::to_owned))
}

#[cfg(test)]
mod tests {
    use offtake_core::Committed;

    use super::*;

    const START: Resume = Resume::At(5);

    fn standing(listed: &[&str], stored: &[(&str, Option<&str>, bool)]) -> Standing {
        let mut lineage = Lineage(listed.iter().map(|id| (id.to_string(), Vec::new())).collect());
        lineage.0.insert("child".into(), vec!["left".into(), "right".into()]);
        let entry = |&(id, sequence, ended): &(&str, Option<&str>, bool)| {
            let checkpoint = Checkpoint {
                offset: sequence
                    .map(|sequence| Fields::from_iter([(SEQUENCE_NUMBER.into(), sequence.into())])),
                notes: ended.then(|| (ENDED.to_owned(), true.into())).into_iter().collect(),
            };
            (slot(id), Committed { checkpoint, ..Committed::default() })
        };
        lineage.standing("child", &stored.iter().map(entry).collect(), &START)
    }

    #[test]
    fn a_merged_shard_waits_for_both_parents() {
        let both = ["left", "right"];
        assert_eq!(
            standing(&both, &[("left", None, true), ("right", Some("1"), false)]),
            Standing::AwaitsParent
        );
        assert_eq!(
            standing(&both, &[("left", None, true), ("right", None, true)]),
            Standing::Ready(START)
        );
    }

    #[test]
    fn an_unlisted_parent_blocks_nobody() {
        assert_eq!(standing(&[], &[]), Standing::Ready(START));
    }

    #[test]
    fn a_child_with_an_offset_waits_for_nobody() {
        assert_eq!(
            standing(&["left"], &[("child", Some("7"), false)]),
            Standing::Ready(Resume::After("7".into()))
        );
    }

    #[test]
    fn the_child_of_a_shard_that_was_read_is_read_whole() {
        assert_eq!(
            standing(&["left"], &[("left", Some("1"), true)]),
            Standing::Ready(Resume::TrimHorizon)
        );
    }

    #[test]
    fn shards_are_dealt_out_by_number() {
        let owners = [0, 1, 2, 3, 1001].map(|n| owner(&format!("shardId-{n:012}"), 3));
        assert_eq!(owners, [0, 1, 2, 0, 2]);
    }
}
