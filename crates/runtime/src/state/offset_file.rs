//! Offsets in one file, which is replaced whole at each save.

use std::collections::BTreeMap;
use std::fs::File;
use std::path::PathBuf;
use std::sync::{Arc, Mutex};

use async_trait::async_trait;
use offtake_core::entries::Table;
use offtake_core::{Changes, OffsetRow, OffsetStore, Offsets, Result, blocking, lock};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::files::{damaged, read_if_present, read_versioned, replace, write_versioned};
use super::java_map;

const VERSION: u32 = 1;

#[derive(Clone, Copy)]
pub enum Codec {
    Json,
    /// What Connect's standalone worker writes.
    Java,
}

#[derive(Serialize, Deserialize)]
struct Document {
    entries: Vec<StoredOffset>,
}

#[derive(Serialize, Deserialize)]
struct StoredOffset {
    key: Value,
    value: Value,
}

#[derive(Clone, Default)]
struct Content {
    /// Kept as read, so that entries we do not understand are written back unchanged.
    raw: BTreeMap<Vec<u8>, Vec<u8>>,
    table: Table,
    edition: u64,
}

impl Content {
    fn put(&mut self, key: Vec<u8>, value: Option<Vec<u8>>) -> bool {
        let understood = self.table.absorb(&key, value.as_deref());
        match value {
            Some(value) => self.raw.insert(key, value),
            None => self.raw.remove(&key),
        };
        understood
    }
}

pub struct OffsetFile(Arc<Shared>);

struct Shared {
    path: PathBuf,
    codec: Codec,
    wanted: Mutex<Content>,
    on_disk: Mutex<Arc<Content>>,
    writing: Mutex<()>,
    _lock: Option<File>,
}

impl OffsetFile {
    pub(super) fn open(path: PathBuf, codec: Codec, lock: Option<File>) -> Result<Self> {
        let mut content = Content::default();
        match codec {
            Codec::Json => {
                for entry in read_versioned::<Document>(&path, VERSION)?
                    .into_iter()
                    .flat_map(|document| document.entries)
                {
                    if !content
                        .put(entry.key.to_string().into(), Some(entry.value.to_string().into()))
                    {
                        return Err(damaged(&path, "an entry is not a partition with an offset"));
                    }
                }
            }
            Codec::Java => {
                let pairs = java_map::read(&read_if_present(&path)?.unwrap_or_default());
                for (key, value) in
                    pairs.ok_or_else(|| damaged(&path, "it is not a whole Connect offsets file"))?
                {
                    content.put(key, value);
                }
            }
        }
        let on_disk = Mutex::new(Arc::new(content.clone()));
        Ok(Self(Arc::new(Shared {
            path,
            codec,
            wanted: Mutex::new(content),
            on_disk,
            writing: Mutex::default(),
            _lock: lock,
        })))
    }

    /// Every connector's public offsets.
    pub fn rows(&self) -> Result<Vec<OffsetRow>> {
        let content = lock(&self.0.on_disk).clone();
        let mut rows = Vec::new();
        for connector in content.table.connectors() {
            rows.extend(OffsetRow::list(connector, &content.table.offsets(connector)?));
        }
        Ok(rows)
    }
}

impl Shared {
    /// Tasks that save at the same time share one write.
    fn write_through(&self, edition: u64) -> Result<()> {
        let _writing = lock(&self.writing);
        if lock(&self.on_disk).edition >= edition {
            return Ok(());
        }
        let content = lock(&self.wanted).clone();
        match self.codec {
            Codec::Java => replace(&self.path, &java_map::write(&content.raw))?,
            Codec::Json => {
                let json = |bytes: &[u8]| serde_json::from_slice(bytes).unwrap_or_default();
                let entries = content
                    .raw
                    .iter()
                    .map(|(key, value)| StoredOffset { key: json(key), value: json(value) });
                write_versioned(&self.path, VERSION, &Document { entries: entries.collect() })?;
            }
        }
        *lock(&self.on_disk) = Arc::new(content);
        Ok(())
    }
}

#[async_trait]
impl OffsetStore for OffsetFile {
    async fn load(&self, connector: &str) -> Result<Offsets> {
        let content = lock(&self.0.on_disk).clone();
        content.table.offsets(connector)
    }

    async fn save(&self, connector: &str, changes: &Changes) -> Result<()> {
        let edition = {
            let mut wanted = lock(&self.0.wanted);
            for (key, value) in wanted.table.encode(connector, changes) {
                wanted.put(key, value);
            }
            wanted.edition += 1;
            wanted.edition
        };
        let shared = self.0.clone();
        blocking(move || shared.write_through(edition)).await
    }
}
