//! The text of `offsets.json`: one document with every entry, and then a line for each later save.
//!
//! Without such lines it is the file that 0.1.0 reads. With them 0.1.0 refuses it, as it must.

use std::path::Path;

use offtake_core::Result;
use serde::Deserialize;
use serde_json::Value;

use super::files::{damaged, require_version, unparsed};

const VERSION: u32 = 1;
/// What a document adds to the bytes of its keys and values, in all and for each entry.
pub const DOCUMENT_BYTES: usize = r#"{"version":1,"entries":[]}"#.len();
pub const ENTRY_BYTES: usize = r#"{"key":,"value":},"#.len();

/// A key and its value in JSON; `None` deletes.
pub type Entry = (Vec<u8>, Option<Vec<u8>>);

#[derive(Deserialize)]
struct Versioned {
    version: u32,
}

#[derive(Deserialize)]
struct Document {
    entries: Vec<StoredEntry>,
}

#[derive(Deserialize)]
struct Line {
    changes: Vec<StoredEntry>,
}

#[derive(Deserialize)]
struct StoredEntry {
    key: Value,
    value: Value,
}

pub fn document<'a>(entries: impl Iterator<Item = (&'a Vec<u8>, &'a Vec<u8>)>) -> Vec<u8> {
    write("entries", entries.map(|(key, value)| (key, Some(value))))
}

pub fn line(changes: &[Entry]) -> Vec<u8> {
    write("changes", changes.iter().map(|(key, value)| (key, value.as_ref())))
}

fn write<'a>(
    member: &str,
    entries: impl Iterator<Item = (&'a Vec<u8>, Option<&'a Vec<u8>>)>,
) -> Vec<u8> {
    let mut out = format!(r#"{{"version":{VERSION},"{member}":["#).into_bytes();
    for (key, value) in entries {
        let value = value.map_or(&b"null"[..], Vec::as_slice);
        for part in [&br#"{"key":"#[..], key, br#","value":"#, value, b"},"] {
            out.extend_from_slice(part);
        }
    }
    out.pop_if(|last| *last == b',');
    out.extend_from_slice(b"]}\n");
    out
}

/// The entries in the order that they were saved, and whether anything follows the document.
pub fn read(path: &Path, bytes: &[u8]) -> Result<(Vec<Entry>, bool)> {
    let mut documents = serde_json::Deserializer::from_slice(bytes).into_iter::<Versioned>();
    let first = documents.next().ok_or_else(|| damaged(path, "it is empty"))?;
    require_version(path, first.map_err(|error| unparsed(path, &error))?.version, VERSION)?;
    let (document, rest) = bytes.split_at(documents.byte_offset());
    let Document { entries } =
        serde_json::from_slice(document).map_err(|error| unparsed(path, &error))?;
    let mut entries: Vec<_> = entries.into_iter().map(StoredEntry::into_entry).collect();

    let first_number = document.split(|byte| *byte == b'\n').count();
    let mut lines = (first_number..).zip(rest.split_inclusive(|byte| *byte == b'\n')).peekable();
    while let Some((number, line)) = lines.next() {
        if let Ok(Versioned { version }) = serde_json::from_slice(line) {
            require_version(path, version, VERSION)?;
        }
        // A save that is under way or was cut short has not returned. A power cut leaves zeros.
        let is_torn = || !line.ends_with(b"\n") || line.contains(&0);
        match serde_json::from_slice::<Line>(line) {
            Ok(line) => entries.extend(line.changes.into_iter().map(StoredEntry::into_entry)),
            Err(_) if line.trim_ascii().is_empty() || lines.peek().is_none() && is_torn() => {}
            Err(_) => return Err(damaged(path, &format!("at line {number}"))),
        }
    }
    Ok((entries, !rest.trim_ascii().is_empty()))
}

impl StoredEntry {
    fn into_entry(self) -> Entry {
        let value = (!self.value.is_null()).then(|| self.value.to_string().into_bytes());
        (self.key.to_string().into_bytes(), value)
    }
}
