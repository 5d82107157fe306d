//! The part of encoding that runs on a blocking thread, a stretch at a time.

use std::ops::Range;
use std::time::{Duration, Instant};

use offtake_core::{EncodedBatch, Message, Messages};
use offtake_format::{Completion, Encoder, Failure};

/// A task that has ended uses a core for no longer than this, or than one record takes.
const STRETCH: Duration = Duration::from_millis(50);
/// How far one record of the service may expand. It is delivered whole, so no budget can divide it.
const MAX_UNIT_MEBIBYTES: usize = 256;

/// Why a stretch has ended.
pub enum Pause {
    Finished,
    TimeIsUp,
    /// The messages have expanded as far as one part's may. `Draft::next` begins a unit.
    Full,
    /// The next record needs the schema that this fetches.
    Waits(Completion<'static>),
}

/// A batch whose records are encoded up to `next`.
pub struct Draft {
    pub batch: EncodedBatch,
    pub next: usize,
    /// The units that have no messages because they are bad, each with the cause.
    pub rejected: Vec<(Range<usize>, String)>,
    /// What the source reserved for the records before `next`.
    reserved: usize,
    max_expansion: usize,
    /// The length of the buffer, and `reserved`, when the present unit began.
    unit_start: (usize, usize),
}

/// The memory that messages take, here and once more in the destination's client.
pub fn weight(messages: &Messages) -> usize {
    messages.bytes.len() * 2 + messages.list.len() * size_of::<Message>()
}

impl Draft {
    pub fn new(mut batch: EncodedBatch, max_expansion: usize) -> Self {
        let count = batch.records.len();
        let size: usize = batch.records.iter().map(|record| record.payload.len()).sum();
        batch.messages = Messages {
            bytes: Vec::with_capacity(size * 4 / 3 + count * 320),
            list: Vec::with_capacity(count),
        };
        Self {
            batch,
            next: 0,
            rejected: Vec::new(),
            reserved: 0,
            max_expansion,
            unit_start: (0, 0),
        }
    }

    pub fn encode(&mut self, encoder: &dyn Encoder) -> Pause {
        let deadline = Instant::now() + STRETCH;
        while let Some(record) = self.batch.records.get(self.next) {
            let (index, messages) = (self.next, &mut self.batch.messages);
            if record.part == 0 {
                if weight(messages) > self.reserved + self.max_expansion {
                    return Pause::Full;
                }
                self.unit_start = (messages.bytes.len(), self.reserved);
            }
            match encoder.encode(&self.batch.partition, record, index, messages) {
                Ok(()) => {
                    (self.next, self.reserved) = (index + 1, self.reserved + record.weight());
                    let (length, reserved) = self.unit_start;
                    let allowed = self.reserved - reserved + (MAX_UNIT_MEBIBYTES << 20);
                    if messages.bytes.len() - length > allowed {
                        self.reject(
                            index,
                            format!(
                                "it expands by more than the limit of {MAX_UNIT_MEBIBYTES} MiB"
                            ),
                        );
                    }
                }
                Err(Failure::Bad(cause)) => self.reject(index, cause),
                Err(Failure::Waits(fetching)) => {
                    self.discard_messages_from(index);
                    return Pause::Waits(fetching);
                }
            }
            if Instant::now() >= deadline {
                return Pause::TimeIsUp;
            }
        }
        Pause::Finished
    }

    /// The parts of an aggregate share an offset, so one bad part rejects them all.
    fn reject(&mut self, index: usize, cause: String) {
        let unit = self.batch.unit(index);
        self.discard_messages_from(unit.start);
        self.batch.messages.bytes.truncate(self.unit_start.0);
        let cause = match unit.len() {
            1 => cause,
            parts => format!("part {} of {parts}: {cause}", index - unit.start + 1),
        };
        self.next = unit.end;
        self.rejected.push((unit, cause));
    }

    fn discard_messages_from(&mut self, record: usize) {
        let list = &mut self.batch.messages.list;
        list.truncate(list.partition_point(|message| message.record < record));
    }
}
