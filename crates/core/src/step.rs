use std::ops::Range;
use std::sync::Arc;

use crate::{Changes, Checkpoint, Committed, Message, Messages, Partition, Record};

/// A batch after encoding.
#[derive(Debug)]
pub struct EncodedBatch {
    pub partition: Arc<Partition>,
    /// The source records, whose payloads may have been released. Skipped ones have no message.
    pub records: Vec<Record>,
    pub messages: Messages,
    pub checkpoint: Checkpoint,
}

impl EncodedBatch {
    /// The records that were unpacked from the same record of the service as record `index`.
    pub fn unit(&self, index: usize) -> Range<usize> {
        let later = self.records[index + 1..].iter().take_while(|record| record.part > 0);
        index.saturating_sub(self.records[index].part as usize)..index + 1 + later.count()
    }

    /// The checkpoint that covers just the first `count` records.
    pub fn checkpoint_after(&self, count: usize) -> Option<Checkpoint> {
        let last = self.records[..count].last()?;
        Some(Checkpoint {
            offset: Some(self.partition.offset_after(&last.position)),
            notes: self.partition.notes.clone(),
        })
    }
}

/// What a destination is asked to make durable: every batch that was ready, in order.
#[derive(Debug)]
pub struct Step {
    /// Its batches. The field keeps the name that it was released with.
    pub parcels: Vec<EncodedBatch>,
    pub task_id: u32,
    /// Rises with each step of a task, across restarts.
    pub batch_id: u64,
}

/// A place in a step: just before record `record` of batch `parcel`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Cut {
    pub parcel: usize,
    pub record: usize,
}

impl Step {
    /// Every message in order, with the index of its batch.
    pub fn messages(&self) -> impl Iterator<Item = (usize, &Message)> + Send {
        let parcels = self.parcels.iter().enumerate();
        parcels.flat_map(|(index, batch)| std::iter::repeat(index).zip(&batch.messages.list))
    }

    /// The cut after everything.
    pub fn end(&self) -> Cut {
        Cut { parcel: self.parcels.len(), record: 0 }
    }

    /// The last cut before this record that splits no record of the service.
    pub fn cut_before(&self, parcel: usize, record: usize) -> Cut {
        let record = self.parcels[parcel].unit(record).start;
        Cut { parcel, record }
    }

    /// How many records of batch `parcel` lie before `cut`.
    pub fn records_before(&self, parcel: usize, cut: Cut) -> usize {
        match parcel.cmp(&cut.parcel) {
            std::cmp::Ordering::Less => self.parcels[parcel].records.len(),
            std::cmp::Ordering::Equal => cut.record,
            std::cmp::Ordering::Greater => 0,
        }
    }

    /// The checkpoints to commit once everything before `cut` is delivered.
    pub fn changes(&self, cut: Cut) -> Changes {
        let whole =
            self.parcels[..cut.parcel].iter().map(|batch| (batch, batch.checkpoint.clone()));
        let partial = self.parcels.get(cut.parcel);
        let partial = partial.and_then(|batch| Some((batch, batch.checkpoint_after(cut.record)?)));
        let change = |(batch, checkpoint): (&EncodedBatch, Checkpoint)| {
            let is_kept = !checkpoint.forgets();
            let committed =
                Committed { checkpoint, task_id: self.task_id, batch_id: self.batch_id };
            (batch.partition.slot.clone(), is_kept.then_some(committed))
        };
        whole.chain(partial).map(change).collect()
    }
}
