//! Turns an operator's edits into changes of stored offsets.

use std::collections::BTreeSet;

use offtake_core::{Changes, Checkpoint, Committed, Fields, OffsetKey, Offsets, entries};

use crate::ConnectorPlan;

impl ConnectorPlan {
    /// Each edit is a partition and its new offset, or `None` to forget it. The notes of the old
    /// offset, such as the end of a shard, do not carry over.
    pub fn offset_changes(
        &self,
        stored: &Offsets,
        edits: impl IntoIterator<Item = (Option<Fields>, Option<Fields>)>,
    ) -> Result<Changes, String> {
        let mut changes = Changes::new();
        let listed = stored.iter().filter(|(_, committed)| committed.checkpoint.offset.is_some());
        let partitions: BTreeSet<_> = listed.map(|(key, _)| key.public_key()).collect();
        for (partition, offset) in edits {
            // Whatever is stored can be forgotten, also another connector's entry.
            let is_stored = partitions.contains(&*entries::key_of(partition.clone()));
            if offset.is_some() || !is_stored {
                self.source.check_offset(partition.as_ref(), offset.as_ref())?;
            }
            let Some(slot) = partition.map(OffsetKey::partition) else {
                changes.extend(
                    stored
                        .keys()
                        .filter(|slot| matches!(slot, OffsetKey::Task(_)))
                        .map(|slot| (slot.clone(), None)),
                );
                continue;
            };
            let ids = stored.get(&slot).cloned().unwrap_or_default();
            let moved = |offset| Committed {
                checkpoint: Checkpoint { offset: Some(offset), notes: Fields::new() },
                ..ids
            };
            changes.insert(slot, offset.map(moved));
        }
        Ok(changes)
    }
}
