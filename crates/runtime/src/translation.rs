//! Makes a source's own offsets out of another connector's, for `offtake offsets translate`.

use offtake_core::{
    Changes, Checkpoint, Committed, Fields, OffsetKey, OffsetStore, OffsetTranslator, Offsets,
    Result,
};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::ConnectorPlan;
use crate::foreign_offsets::ForeignOffset;

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct TranslationRequest {
    pub shard_field: String,
    pub sequence_field: String,
    #[serde(default)]
    pub dry_run: bool,
}

#[derive(Serialize, Deserialize)]
pub struct TranslatedEntry {
    pub from: OffsetEntry,
    pub to: OffsetEntry,
    /// Whether the original stays in the store, for the connector that wrote it.
    pub is_kept: bool,
    /// The fields of the original's offset that have no place in ours.
    pub unused_fields: Vec<String>,
}

#[derive(Serialize, Deserialize)]
pub struct OffsetEntry {
    pub partition: Option<Fields>,
    pub offset: Fields,
}

#[derive(Default)]
pub struct Translation {
    pub entries: Vec<TranslatedEntry>,
    offsets: Changes,
    originals: Changes,
}

impl Translation {
    /// A save to a topic can be cut short. With the new offsets saved first, no original stops
    /// blocking the task before its translation is there.
    pub async fn save(&self, store: &dyn OffsetStore, connector: &str) -> Result<()> {
        for changes in [&self.offsets, &self.originals] {
            if !changes.is_empty() {
                store.save(connector, changes).await?;
            }
        }
        Ok(())
    }

    fn add(
        &mut self,
        original: &ForeignOffset,
        translator: &dyn OffsetTranslator,
        request: &TranslationRequest,
        stored: &Offsets,
    ) -> Result<(), String> {
        let from =
            OffsetEntry { partition: original.key.fields(), offset: original.offset.clone() };
        let (shard, sequence) =
            (from.field(&request.shard_field)?, from.field(&request.sequence_field)?);
        let stream = request.others(from.partition.as_ref());
        if let Some(first) = self.entries.first().map(|first| first.from.partition.as_ref())
            && request.others(first) != stream
        {
            return Err(format!(
                "its partition differs from {} in more than the shard, so the two may be of different streams; clear the entries that are not of this connector's",
                json!(first)
            ));
        }
        let unused = request.others(Some(&from.offset));
        let others = stream.into_iter().chain(unused.clone()).collect();
        let (key, offset) = translator.translate(shard, sequence, &others, stored)?;
        let to = OffsetEntry { partition: key.fields(), offset };
        if self.offsets.contains_key(&key) {
            return Err(format!("another entry is also for {key}; clear the one that is stale"));
        }

        let is_kept = match original.key {
            replaced if *replaced == key => false,
            OffsetKey::Partition(_) => {
                self.originals.insert(original.key.clone(), Some(original.as_translated()));
                true
            }
            // A note on the null partition would still hold after its offset had moved.
            OffsetKey::Task(_) | OffsetKey::Connector => {
                self.originals.insert(original.key.clone(), None);
                false
            }
        };
        let mut committed: Committed = stored.get(&key).cloned().unwrap_or_default();
        if committed.checkpoint.offset.as_ref() != Some(&to.offset) {
            committed.checkpoint =
                Checkpoint { offset: Some(to.offset.clone()), notes: Fields::new() };
        }
        self.offsets.insert(key, Some(committed));
        let unused_fields = unused.keys().cloned().collect();
        self.entries.push(TranslatedEntry { from, to, is_kept, unused_fields });
        Ok(())
    }
}

impl TranslationRequest {
    /// Those of `fields` that it does not name.
    fn others(&self, fields: Option<&Fields>) -> Fields {
        let mut others = fields.cloned().unwrap_or_default();
        others.retain(|name, _| *name != self.shard_field && *name != self.sequence_field);
        others
    }
}

impl OffsetEntry {
    fn field(&self, name: &str) -> Result<&Value, String> {
        let of_partition = self.partition.as_ref().and_then(|partition| partition.get(name));
        match (of_partition, self.offset.get(name)) {
            (Some(one), Some(other)) if one != other => {
                Err(format!("its partition and its offset disagree about {name}"))
            }
            (Some(value), _) | (None, Some(value)) => Ok(value),
            (None, None) => Err(format!(
                "it has no field {name}; correct the name, or clear the entry if it holds no position"
            )),
        }
    }
}

impl ConnectorPlan {
    /// Translates every foreign offset among `stored`, or refuses them all.
    pub fn translate_offsets(
        &self,
        stored: &Offsets,
        request: &TranslationRequest,
    ) -> Result<Translation, String> {
        let translator = self.source.offset_translator().ok_or_else(|| {
            format!("the source of {} has no shards, so its offsets cannot be translated; set or clear them over REST", self.name)
        })?;
        let mut translation = Translation::default();
        for original in self.foreign_offsets(stored) {
            translation.add(&original, translator, request, stored).map_err(|cause| {
                format!("cannot translate {}: {cause}. Nothing was changed", original.shown())
            })?;
        }
        Ok(translation)
    }
}
