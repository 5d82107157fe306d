//! A stretch of a step as rows, ready for one transaction.

use std::ops::Range;

use offtake_core::{Cut, Position, Step};
use offtake_sql::{Cell, Fault, Mapper, NewFields};
use xxhash_rust::xxh3::xxh3_64;

/// A slice ends with the batch that takes it past either of these.
const ENOUGH_MESSAGES: usize = 50_000;
const ENOUGH_BYTES: usize = 16 << 20;

/// The rows of one record of the service, which are loaded or skipped together.
pub struct Unit {
    pub start: Cut,
    pub rows: Range<usize>,
}

impl Unit {
    /// What identifies it among redeliveries, if it came from a queue.
    pub fn message_id(&self, step: &Step) -> Option<String> {
        let batch = &step.parcels[self.start.parcel];
        let Position::Queued { id, .. } = &batch.records[self.start.record].position else {
            return None;
        };
        // Ids repeat between topics, and a connector can be pointed at another.
        Some(format!("{:016x}/{id}", xxh3_64(batch.partition.stream.as_bytes())))
    }
}

#[derive(Default)]
pub struct Slice {
    pub batches: Range<usize>,
    width: usize,
    cells: Vec<Cell>,
    /// One for each row.
    deletes: Vec<bool>,
    /// Those that have rows.
    pub units: Vec<Unit>,
    pub faults: Vec<(Cut, Fault)>,
    pub new_fields: NewFields,
}

#[derive(Clone, Copy)]
pub struct Row<'a> {
    pub is_delete: bool,
    pub cells: &'a [Cell],
}

impl Slice {
    /// Maps the batches from number `first` on, until it has enough.
    pub fn map(step: &Step, first: usize, mapper: &Mapper) -> Self {
        let mut slice =
            Self { batches: first..first, width: mapper.table.columns.len(), ..Self::default() };
        let (mut messages, mut bytes) = (0, 0);
        for batch in &step.parcels[first..] {
            slice.map_batch(step, slice.batches.end, mapper);
            slice.batches.end += 1;
            messages += batch.messages.list.len();
            bytes += batch.messages.bytes.len();
            if messages >= ENOUGH_MESSAGES || bytes >= ENOUGH_BYTES {
                break;
            }
        }
        slice
    }

    fn map_batch(&mut self, step: &Step, index: usize, mapper: &Mapper) {
        let batch = &step.parcels[index];
        let unit_of = |record: usize| record.saturating_sub(batch.records[record].part as usize);
        for messages in batch.messages.list.chunk_by(|a, b| unit_of(a.record) == unit_of(b.record))
        {
            let start = Cut { parcel: index, record: unit_of(messages[0].record) };
            let first_row = self.deletes.len();
            let mapped = messages.iter().try_for_each(|message| {
                let document = batch.messages.value(message).unwrap_or(b"null");
                mapper.map(document, &mut self.cells, &mut self.new_fields)?;
                self.deletes.resize(self.cells.len() / self.width, message.is_delete);
                Ok(())
            });
            if let Err(fault) = mapped {
                self.deletes.truncate(first_row);
                self.cells.truncate(first_row * self.width);
                self.faults.push((start, fault));
            } else if self.deletes.len() > first_row {
                self.units.push(Unit { start, rows: first_row..self.deletes.len() });
            }
        }
    }

    pub fn rows(&self, unit: &Unit) -> impl Iterator<Item = Row<'_>> {
        unit.rows.clone().map(|row| Row {
            is_delete: self.deletes[row],
            cells: &self.cells[row * self.width..][..self.width],
        })
    }
}
