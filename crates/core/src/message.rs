use std::ops::Range;
use std::sync::Arc;

use crate::{Header, Record};

/// The encoded form of one batch: a single buffer, and the messages that are slices of it.
#[derive(Debug, Default)]
pub struct Messages {
    pub bytes: Vec<u8>,
    pub list: Vec<Message>,
}

#[derive(Clone, Debug, Default)]
pub struct Message {
    /// The index in its batch of the record that this was made from.
    pub record: usize,
    /// The value is a row to remove, not one to add.
    pub is_delete: bool,
    pub key: Option<Range<usize>>,
    pub value: Option<Range<usize>>,
    pub timestamp: Option<i64>,
    /// A topic other than the connector's own.
    pub topic: Option<Arc<str>>,
    pub partition: Option<i32>,
    /// Replaces the record's own headers; a header may then be null.
    pub headers: Option<Vec<(String, Option<Vec<u8>>)>>,
}

impl Message {
    /// A message for its batch's record number `index`, as yet without key or value.
    pub fn of(record: &Record, index: usize) -> Self {
        Self {
            record: index,
            timestamp: record.timestamp,
            partition: record.target_partition,
            ..Self::default()
        }
    }
    /// The headers to deliver, given those of the record that this was made from.
    pub fn headers<'a>(
        &'a self,
        of_record: &'a [Header],
    ) -> impl Iterator<Item = (&'a str, Option<&'a [u8]>)> {
        let inherited = if self.headers.is_some() { &[] } else { of_record };
        let inherited = inherited.iter().map(|h| (h.name.as_str(), Some(&h.value[..])));
        let replaced = self.headers.iter().flatten();
        inherited.chain(replaced.map(|(name, value)| (name.as_str(), value.as_deref())))
    }
}

impl Messages {
    pub fn append(&mut self, bytes: &[u8]) -> Range<usize> {
        self.bytes.extend_from_slice(bytes);
        self.bytes.len() - bytes.len()..self.bytes.len()
    }
    /// Appends whatever `write` writes, and returns where it stands.
    pub fn span<E>(
        &mut self,
        write: impl FnOnce(&mut Vec<u8>) -> Result<(), E>,
    ) -> Result<Range<usize>, E> {
        let start = self.bytes.len();
        write(&mut self.bytes)?;
        Ok(start..self.bytes.len())
    }

    pub fn key(&self, message: &Message) -> Option<&[u8]> {
        message.key.clone().map(|span| &self.bytes[span])
    }

    pub fn value(&self, message: &Message) -> Option<&[u8]> {
        message.value.clone().map(|span| &self.bytes[span])
    }

    pub fn values(&self) -> impl Iterator<Item = &[u8]> {
        self.list.iter().filter_map(|message| self.value(message))
    }
}
