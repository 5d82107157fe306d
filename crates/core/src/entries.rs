//! Checkpoints as Connect stores them: a map from a flat partition to a flat offset.
//!
//! A public entry holds the offset and nothing else. The rest of a checkpoint goes in a second
//! entry that repeats the offset it was written with, and is void once the two differ. So a JVM
//! worker or an operator can move an offset without leaving a stale "shard ended" behind.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::{Changes, Checkpoint, Committed, Error, Fields, OffsetKey, Offsets, Result};

const NOTES_KEY: &str = "offtake.notes";
const NOTES_VERSION: u32 = 1;
const UNREADABLE: &str = "offtake.unreadable";
const NULL_KEY: &str = "null";

/// The value of a notes entry. Connect allows only primitives, so maps are nested as JSON text.
#[derive(Serialize, Deserialize)]
struct Notes {
    version: u32,
    offset: String,
    notes: String,
    task: u32,
    batch: u64,
}

/// One connector's entries, by the text that `key_of` gives their partition.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Entries(pub BTreeMap<String, Fields>);

/// The text under which a partition is matched, whatever order its fields were written in.
pub fn key_of(partition: Option<Fields>) -> String {
    partition.map_or_else(|| NULL_KEY.into(), |key| OffsetKey::partition(key).to_string())
}

/// The entries to write, or with `None` to delete, for `changes`.
pub fn encode(changes: &Changes) -> Vec<(String, Option<Fields>)> {
    let mut entries = Vec::new();
    for (slot, change) in changes {
        let offset = change.as_ref().and_then(|c| c.checkpoint.offset.clone());
        if *slot != OffsetKey::Connector && (offset.is_some() || change.is_none()) {
            entries.push((slot.public_key().to_owned(), offset));
        }
        let notes = change.as_ref().and_then(|committed| {
            let notes = json!(Notes {
                version: NOTES_VERSION,
                offset: json!(committed.checkpoint.offset).to_string(),
                notes: json!(committed.checkpoint.notes).to_string(),
                task: committed.task_id,
                batch: committed.batch_id,
            });
            notes.as_object().cloned()
        });
        entries.push((json!({ NOTES_KEY: slot.to_string() }).to_string(), notes));
    }
    entries
}

impl Entries {
    pub fn set(&mut self, key: String, value: Option<Fields>) {
        match value {
            Some(value) => self.0.insert(key, value),
            None => self.0.remove(&key),
        };
    }

    pub fn apply(&mut self, changes: &Changes) {
        for (key, value) in encode(changes) {
            self.set(key, value);
        }
    }

    pub fn offsets(&self) -> Result<Offsets> {
        let mut offsets = Offsets::new();
        let mut public = Vec::new();
        for (key, value) in &self.0 {
            let Some(slot) = noted_slot(key) else {
                public.push((key, value));
                continue;
            };
            let committed = read_notes(&slot, value)?;
            let current = self.0.get(slot.public_key());
            let holds = match slot {
                OffsetKey::Partition(_) => committed.checkpoint.offset.as_ref() == current,
                // Tasks share the null key, where the last writer wins.
                OffsetKey::Task(_) => current.is_some(),
                OffsetKey::Connector => true,
            };
            if holds {
                offsets.insert(slot, committed);
            }
        }
        for (key, offset) in public {
            let slot = match key.as_str() {
                NULL_KEY if offsets.keys().any(|slot| matches!(slot, OffsetKey::Task(_))) => {
                    continue;
                }
                NULL_KEY => OffsetKey::Task(0),
                _ => OffsetKey::Partition(key.clone()),
            };
            offsets.entry(slot).or_default().checkpoint.offset = Some(offset.clone());
        }
        Ok(offsets)
    }
}

/// Every connector's entries, under the keys that Connect's stores use: `["<name>",<partition>]`.
#[derive(Clone, Debug, Default)]
pub struct Table {
    connectors: BTreeMap<String, Entries>,
    /// Connect compares keys as bytes, so each is written back exactly as it was read.
    spellings: BTreeMap<(String, String), BTreeSet<Vec<u8>>>,
}

impl Table {
    /// Takes in one stored record; `None` deletes. `false` if it is not a source offset.
    ///
    /// Such a record that names its connector may still hold a position. It is kept as an entry that
    /// no source knows, so that it is shown and can be deleted.
    pub fn absorb(&mut self, key: &[u8], value: Option<&[u8]>) -> bool {
        let parsed_key = serde_json::from_slice::<(String, Option<Fields>)>(key).ok();
        let parsed_value = value.map_or(Ok(None), serde_json::from_slice).ok();
        let is_offset = parsed_key.is_some() && parsed_value.is_some();
        let owned_key = parsed_key.or_else(|| Some((owner_of(key)?, Some(unreadable(key)))));
        let Some((connector, partition)) = owned_key else {
            return false;
        };
        let value = match (parsed_value, value) {
            (Some(parsed), _) => parsed,
            (None, Some(text)) if !text.trim_ascii().is_empty() => Some(unreadable(text)),
            (None, _) => return false,
        };
        let partition = key_of(partition);
        let is_deletion = Option::is_none(&value);
        let entries = self.connectors.entry(connector.clone()).or_default();
        entries.set(partition.clone(), value);
        if entries.0.is_empty() {
            self.connectors.remove(&connector);
        }
        // Our own spelling can be made again, so a deleted entry need leave nothing behind.
        let is_forgotten = is_deletion && key == own_spelling(&connector, &partition);
        let entry = (connector, partition);
        let spellings = self.spellings.entry(entry.clone()).or_default();
        spellings.insert(key.to_vec());
        if is_forgotten && spellings.len() == 1 {
            self.spellings.remove(&entry);
        }
        is_offset
    }

    /// The records to store for `changes`.
    pub fn encode(&self, connector: &str, changes: &Changes) -> Vec<(Vec<u8>, Option<Vec<u8>>)> {
        let mut records = Vec::new();
        for (partition, value) in encode(changes) {
            let value = value.map(|value| Value::Object(value).to_string().into_bytes());
            let fresh = own_spelling(connector, &partition);
            let spellings = self.spellings.get(&(connector.to_owned(), partition)).cloned();
            records.extend(
                spellings
                    .unwrap_or_else(|| [fresh].into())
                    .into_iter()
                    .map(|key| (key, value.clone())),
            );
        }
        records
    }

    pub fn connectors(&self) -> impl Iterator<Item = &str> {
        self.connectors.keys().map(String::as_str)
    }

    pub fn offsets(&self, connector: &str) -> Result<Offsets> {
        self.connectors.get(connector).map_or_else(|| Ok(Offsets::new()), Entries::offsets)
    }
}

/// The connector that a key names. Before Kafka 3.0, a worker could wrap its keys with a schema.
fn owner_of(key: &[u8]) -> Option<String> {
    let key: Value = serde_json::from_slice(key).ok()?;
    key.get("payload").unwrap_or(&key).get(0)?.as_str().map(str::to_owned)
}

fn unreadable(text: &[u8]) -> Fields {
    Fields::from_iter([(UNREADABLE.to_owned(), String::from_utf8_lossy(text).into())])
}

/// Whether it is the partition of one of our entries of notes, which a JVM worker lists as offsets.
pub fn holds_notes(partition: &Fields) -> bool {
    partition.contains_key(NOTES_KEY)
}

fn own_spelling(connector: &str, partition: &str) -> Vec<u8> {
    format!("[{},{partition}]", json!(connector)).into_bytes()
}

fn noted_slot(key: &str) -> Option<OffsetKey> {
    let key: Value = serde_json::from_str(key).ok()?;
    key.get(NOTES_KEY)?.as_str()?.parse().ok()
}

fn read_notes(slot: &OffsetKey, value: &Fields) -> Result<Committed> {
    let read = || {
        let notes = Notes::deserialize(value).ok()?;
        (notes.version == NOTES_VERSION).then_some(())?;
        Some(Committed {
            checkpoint: Checkpoint {
                offset: serde_json::from_str(&notes.offset).ok()?,
                notes: serde_json::from_str(&notes.notes).ok()?,
            },
            task_id: notes.task,
            batch_id: notes.batch,
        })
    };
    read().ok_or_else(|| {
        Error::fatal(format!(
            "the stored notes for {slot} are damaged or from a newer Offtake; \
             upgrade, or delete that `{NOTES_KEY}` entry"
        ))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn fields(value: Value) -> Fields {
        value.as_object().unwrap().clone()
    }

    fn committed(offset: Value, task_id: u32) -> Committed {
        let checkpoint = Checkpoint {
            offset: offset.as_object().cloned(),
            notes: fields(json!({"ended": true})),
        };
        Committed { checkpoint, task_id, batch_id: 7 }
    }

    fn shard() -> OffsetKey {
        OffsetKey::partition(fields(json!({"shardId": "a"})))
    }

    #[test]
    fn checkpoints_survive_the_round_trip_and_a_reset_leaves_nothing() {
        let offsets = Offsets::from([
            (shard(), committed(json!({"n": "1"}), 2)),
            (OffsetKey::partition(fields(json!({"shardId": "b"}))), committed(Value::Null, 1)),
            (OffsetKey::Task(0), committed(json!({"s": "5"}), 0)),
            (OffsetKey::Task(1), committed(json!({"s": "9"}), 1)),
            (OffsetKey::Connector, committed(Value::Null, 0)),
        ]);
        let mut entries = Entries::default();
        entries.apply(&offsets.iter().map(|(s, c)| (s.clone(), Some(c.clone()))).collect());
        assert_eq!(entries.offsets().unwrap(), offsets);
        assert_eq!(entries.0[r#"{"shardId":"a"}"#], fields(json!({"n": "1"})));

        entries.apply(&offsets.into_keys().map(|slot| (slot, None)).collect());
        assert_eq!(entries, Entries::default());
    }

    #[test]
    fn a_table_keeps_nothing_of_deleted_entries_but_a_foreign_spelling() {
        let mut table = Table::default();
        let store = |table: &mut Table, change| {
            let records = table.encode("c", &Changes::from([(shard(), change)]));
            records.iter().for_each(|(key, value)| assert!(table.absorb(key, value.as_deref())));
            records[0].0.clone()
        };
        store(&mut table, Some(committed(json!({"n": "1"}), 0)));
        store(&mut table, None);
        assert_eq!((table.connectors.len(), table.spellings.len()), (0, 0));

        let foreign = br#"["c", {"shardId": "a"}]"#;
        table.absorb(foreign, Some(b"{}"));
        store(&mut table, None);
        assert_eq!(store(&mut table, Some(committed(json!({"n": "2"}), 0))), foreign);
    }

    #[test]
    fn notes_are_void_once_someone_else_moves_the_offset() {
        let mut entries = Entries::default();
        entries.apply(&Changes::from([(shard(), Some(committed(json!({"n": "9"}), 2)))]));

        entries.set(shard().to_string(), Some(fields(json!({"n": "3"}))));
        let rewound = Checkpoint { offset: Some(fields(json!({"n": "3"}))), notes: Fields::new() };
        assert_eq!(entries.offsets().unwrap()[&shard()].checkpoint, rewound);

        entries.set(shard().to_string(), None);
        assert_eq!(entries.offsets().unwrap(), Offsets::new());
    }
}
