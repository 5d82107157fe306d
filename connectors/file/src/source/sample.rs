//! Tells the file that was read from another of the same name. It goes by content, since an editor
//! or a copy gives the same file a new inode, and truncation gives a new file the old one.

use offtake_core::Fields;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use xxhash_rust::xxh3::xxh3_64;

/// Stored samples depend on this and on the hash. To change either, give the note a new name.
pub const SAMPLE_BYTES: usize = 1024;
/// The note with the sample that the file must still match.
pub const BEHIND: &str = "sample";
/// When only a part of a batch is committed, the note with the sample at the batch's end.
pub const AHEAD: &str = "sample.ahead";

/// A hash of the bytes just before a place in the file.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Sample {
    pub end: u64,
    hash: String,
}

impl Sample {
    /// `before` are bytes of the file that end at `end`: at least `SAMPLE_BYTES`, or all there are.
    pub fn of(before: &[u8], end: u64) -> Self {
        let bytes = &before[before.len().saturating_sub(SAMPLE_BYTES)..];
        Self { end, hash: format!("{:016x}", xxh3_64(bytes)) }
    }

    pub fn in_notes(notes: &Fields, name: &str) -> Option<Self> {
        Self::deserialize(notes.get(name)?).ok()
    }

    pub fn to_note(&self, name: &str) -> (String, Value) {
        (name.to_owned(), json!(self))
    }
}
