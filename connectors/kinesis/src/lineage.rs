//! Which task reads a shard, when it may begin, and from where.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::RangeInclusive;

use aws_sdk_kinesis::types;

use crate::progress::Progress;

#[derive(Clone, Debug, Default)]
pub struct Shard {
    pub id: String,
    pub parents: Vec<String>,
    pub hash_keys: Option<RangeInclusive<u128>>,
}

impl From<types::Shard> for Shard {
    fn from(shard: types::Shard) -> Self {
        let parents = shard.parent_shard_id.into_iter().chain(shard.adjacent_parent_shard_id);
        let hash_keys = shard.hash_key_range.and_then(range_of);
        Self { id: shard.shard_id, parents: parents.collect(), hash_keys }
    }
}

impl From<types::ChildShard> for Shard {
    fn from(child: types::ChildShard) -> Self {
        let hash_keys = child.hash_key_range.and_then(range_of);
        Self { id: child.shard_id, parents: child.parent_shards, hash_keys }
    }
}

fn range_of(range: types::HashKeyRange) -> Option<RangeInclusive<u128>> {
    hash_keys(&range.starting_hash_key, &range.ending_hash_key)
}

pub fn hash_keys(first: &str, last: &str) -> Option<RangeInclusive<u128>> {
    Some(first.parse().ok()?..=last.parse().ok()?)
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Resume {
    TrimHorizon,
    /// Epoch milliseconds.
    At(i64),
    After(String),
}

#[derive(Debug, PartialEq, Eq)]
pub enum ShardState {
    Ended,
    AwaitsParent,
    Ready(Resume),
}

/// Shards are numbered consecutively, so this spreads them evenly. It must never change between
/// releases, or workers of two versions would disagree on who reads what.
pub fn owner(shard: &str, task_count: u32) -> u32 {
    let number = shard.rsplit('-').next().and_then(|digits| digits.parse().ok());
    let number = number.unwrap_or_else(|| xxhash_rust::xxh3::xxh3_64(shard.as_bytes()));
    (number % u64::from(task_count)) as u32
}

/// The shards that the connector reads, by id. A parent that is not among them has expired or is
/// filtered out.
#[derive(Clone, Debug, Default)]
pub struct Lineage(pub BTreeMap<String, Shard>);

impl Lineage {
    pub fn state_of(
        &self,
        shard: &str,
        stored: impl Fn(&str) -> Progress,
        start: &Resume,
    ) -> ShardState {
        let own = stored(shard);
        if own.has_ended {
            return ShardState::Ended;
        }
        if let Some(sequence) = own.resume_after() {
            return ShardState::Ready(Resume::After(sequence.to_owned()));
        }
        if self.parents(shard).any(|id| self.0.contains_key(id) && !stored(id).has_ended) {
            return ShardState::AwaitsParent;
        }
        // All of a shard follows what was read from its ancestors, so none of it may be passed over.
        // That matters when the start was resolved later than those offsets, as after a migration.
        let continues = own.is_foreign
            || self.ancestors(shard).into_iter().any(|id| stored(id).sequence.is_some());
        ShardState::Ready(if continues { Resume::TrimHorizon } else { start.clone() })
    }

    /// A shard that has not been read yet begins, in time, where its parents ended.
    pub fn progress(&self, shard: &str, stored: impl Fn(&str) -> Progress) -> Progress {
        let own = stored(shard);
        let ended = self.parents(shard).map(&stored).filter(|parent| parent.has_ended);
        Progress { read_to: own.read_to.or(ended.filter_map(|parent| parent.read_to).max()), ..own }
    }

    fn parents(&self, shard: &str) -> impl Iterator<Item = &str> + use<'_> {
        self.0.get(shard).into_iter().flat_map(|shard| &shard.parents).map(String::as_str)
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

#[cfg(test)]
mod tests {
    use super::*;

    const START: Resume = Resume::At(5);

    fn state_of(listed: &[&str], stored: &[(&str, Option<&str>, bool)]) -> ShardState {
        let mut lineage =
            Lineage(listed.iter().map(|id| (id.to_string(), Shard::default())).collect());
        let parents = vec!["left".into(), "right".into()];
        lineage.0.insert("child".into(), Shard { parents, ..Shard::default() });
        let progress = |shard: &str| match stored.iter().find(|(id, ..)| *id == shard) {
            Some(&(_, sequence, has_ended)) => {
                Progress { sequence: sequence.map(Into::into), has_ended, ..Progress::default() }
            }
            None => Progress::default(),
        };
        lineage.state_of("child", progress, &START)
    }

    #[test]
    fn a_merged_shard_waits_for_both_parents() {
        let both = ["left", "right"];
        assert_eq!(
            state_of(&both, &[("left", None, true), ("right", Some("1"), false)]),
            ShardState::AwaitsParent
        );
        assert_eq!(
            state_of(&both, &[("left", None, true), ("right", None, true)]),
            ShardState::Ready(START)
        );
    }

    #[test]
    fn an_unlisted_parent_blocks_nobody() {
        assert_eq!(state_of(&[], &[]), ShardState::Ready(START));
    }

    #[test]
    fn a_child_with_an_offset_waits_for_nobody() {
        assert_eq!(
            state_of(&["left"], &[("child", Some("7"), false)]),
            ShardState::Ready(Resume::After("7".into()))
        );
    }

    #[test]
    fn the_child_of_a_shard_that_was_read_is_read_whole() {
        assert_eq!(
            state_of(&["left"], &[("left", Some("1"), true)]),
            ShardState::Ready(Resume::TrimHorizon)
        );
    }

    #[test]
    fn shards_are_dealt_out_by_number() {
        let owners = [0, 1, 2, 3, 1001].map(|n| owner(&format!("shardId-{n:012}"), 3));
        assert_eq!(owners, [0, 1, 2, 0, 2]);
    }
}
