//! Offsets in one file. A save adds its changes to ours, and replaces Connect's whole.

use std::collections::BTreeMap;
use std::fs::File;
use std::path::PathBuf;
use std::sync::{Arc, Mutex};

use async_trait::async_trait;
use offtake_core::entries::Table;
use offtake_core::{Changes, OffsetRow, OffsetStore, Offsets, Result, blocking, lock};

use super::files::{append, damaged, read_if_present, replace};
use super::java_map;
use super::journal::{self, DOCUMENT_BYTES, ENTRY_BYTES, Entry};

/// The file is written anew rather than grow past so many times the size of its live entries.
const MAX_GROWTH: usize = 2;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Codec {
    Json,
    /// What Connect's standalone worker writes.
    Java,
}

#[derive(Clone)]
pub struct OffsetFile(Arc<Shared>);

struct Shared {
    path: PathBuf,
    codec: Codec,
    /// The saves that no write has taken up yet, oldest first.
    waiting: Mutex<Vec<(String, Changes)>>,
    writer: Mutex<Writer>,
    on_disk: Mutex<Table>,
    _lock: Option<File>,
}

#[derive(Default)]
struct Writer {
    /// What the file is to hold. Kept as read, so that entries we do not understand are written back unchanged.
    entries: BTreeMap<Vec<u8>, Vec<u8>>,
    /// What they take up in a document.
    entry_bytes: usize,
    /// The changes to `entries` that are not on disk yet.
    unwritten: BTreeMap<Vec<u8>, Option<Vec<u8>>>,
    /// The file's length, if this process wrote it and knows that it ends in a whole line.
    length: Option<usize>,
    /// Whether lines may follow the file's document.
    has_lines: bool,
}

impl Writer {
    /// Whether it changes anything.
    fn put(&mut self, key: &[u8], value: Option<&[u8]>) -> bool {
        let size = |value: Option<&[u8]>| value.map_or(0, |v| key.len() + v.len() + ENTRY_BYTES);
        let old = match value {
            Some(value) => self.entries.insert(key.to_vec(), value.to_vec()),
            None => self.entries.remove(key),
        };
        self.entry_bytes = self.entry_bytes + size(value) - size(old.as_deref());
        old.as_deref() != value
    }
}

impl OffsetFile {
    pub(super) fn open(path: PathBuf, codec: Codec, lock: Option<File>) -> Result<Self> {
        let (entries, has_lines) = match (read_if_present(&path)?, codec) {
            (None, _) => (Vec::new(), false),
            (Some(bytes), Codec::Json) => journal::read(&path, &bytes)?,
            (Some(bytes), Codec::Java) => {
                let not_whole = || damaged(&path, "it is not a whole Connect offsets file");
                (java_map::read(&bytes).ok_or_else(not_whole)?, false)
            }
        };
        let (mut writer, mut table) = (Writer { has_lines, ..Writer::default() }, Table::default());
        for (key, value) in entries {
            if !table.absorb(&key, value.as_deref()) && codec == Codec::Json {
                return Err(damaged(&path, "an entry is not a partition with an offset"));
            }
            writer.put(&key, value.as_deref());
        }
        Ok(Self(Arc::new(Shared {
            path,
            codec,
            waiting: Mutex::default(),
            writer: Mutex::new(writer),
            on_disk: Mutex::new(table),
            _lock: lock,
        })))
    }

    /// Every connector's public offsets.
    pub fn rows(&self) -> Result<Vec<OffsetRow>> {
        let table = lock(&self.0.on_disk);
        let mut rows = Vec::new();
        for connector in table.connectors() {
            rows.extend(OffsetRow::list(connector, &table.offsets(connector)?));
        }
        Ok(rows)
    }

    /// Leaves one plain document, which every release reads. Only the folder's owner may.
    pub(super) fn compact(&self) -> Result<()> {
        // A save that is still under way may be stuck on the disk, and must not hold up the exit.
        match self.0.writer.try_lock() {
            Ok(mut writer) if writer.has_lines => self.0.write_whole(&mut writer),
            _ => Ok(()),
        }
    }
}

impl Shared {
    /// Tasks that save at the same time share one write. What a write fails to save goes with the next.
    fn write_waiting(&self) -> Result<()> {
        let mut writer = lock(&self.writer);
        let waiting = std::mem::take(&mut *lock(&self.waiting));
        for (connector, changes) in waiting {
            let entries = lock(&self.on_disk).encode(&connector, &changes);
            for (key, value) in entries {
                if writer.put(&key, value.as_deref()) {
                    writer.unwritten.insert(key, value);
                }
            }
        }
        if writer.unwritten.is_empty() {
            return Ok(());
        }
        let changes: Vec<Entry> = writer.unwritten.clone().into_iter().collect();
        if self.codec == Codec::Java || !self.write_line(&mut writer, &changes)? {
            self.write_whole(&mut writer)?;
        }
        writer.unwritten.clear();
        let mut table = lock(&self.on_disk);
        for (key, value) in changes {
            table.absorb(&key, value.as_deref());
        }
        Ok(())
    }

    /// `false` if the file has to be written whole instead.
    fn write_line(&self, writer: &mut Writer, changes: &[Entry]) -> Result<bool> {
        let Some(length) = writer.length.take() else {
            return Ok(false);
        };
        let line = journal::line(changes);
        if length + line.len() > MAX_GROWTH * (DOCUMENT_BYTES + writer.entry_bytes) {
            return Ok(false);
        }
        writer.has_lines = true;
        let is_added = append(&self.path, length, &line)?;
        writer.length = is_added.then_some(length + line.len());
        Ok(is_added)
    }

    fn write_whole(&self, writer: &mut Writer) -> Result<()> {
        let bytes = match self.codec {
            Codec::Json => journal::document(writer.entries.iter()),
            Codec::Java => java_map::write(&writer.entries),
        };
        writer.length = None;
        replace(&self.path, &bytes)?;
        (writer.length, writer.has_lines) = (Some(bytes.len()), false);
        Ok(())
    }
}

#[async_trait]
impl OffsetStore for OffsetFile {
    async fn load(&self, connector: &str) -> Result<Offsets> {
        let (shared, connector) = (self.0.clone(), connector.to_owned());
        blocking(move || lock(&shared.on_disk).offsets(&connector)).await
    }

    async fn save(&self, connector: &str, changes: &Changes) -> Result<()> {
        // Queued here, so that a save whose caller gives up cannot overtake a later one.
        lock(&self.0.waiting).push((connector.to_owned(), changes.clone()));
        let shared = self.0.clone();
        blocking(move || shared.write_waiting()).await
    }
}
