//! Writes one task's dead letters, and waits until they are safe.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use offtake_core::{
    Alarm, BadRecords, Checkpoint, DeadLetters, Destination, EncodedBatch, Error, ErrorKind,
    Fields, Framing, MemoryStore, Message, Messages, OffsetKey, PartialFailure, Partition, Record,
    Rejected, Result, Step, TaskContext, TaskMetrics,
};
use tokio::sync::Mutex;

use super::{Letter, Location, Queue, pieces};

/// Half of Kafka's default limit.
const LARGEST_PIECE: usize = 512 << 10;
const SMALLEST_PIECE: usize = 256;
/// Letters are written in steps of about this size, since they are not charged to the task's budget.
const STEP_BYTES: usize = 4 << 20;

pub struct DeadLetterWriter {
    queue: Queue,
    context: TaskContext,
    state: Mutex<State>,
}

struct State {
    /// Opened at the first letter, since most tasks never have one.
    destination: Option<Box<dyn Destination>>,
    piece_size: usize,
}

impl DeadLetterWriter {
    pub(super) fn new(queue: Queue, task_id: u32, monitor: &Arc<TaskMetrics>) -> Self {
        let context = TaskContext {
            connector: format!("{}.dead-letters", queue.connector).into(),
            task_id,
            task_count: task_id + 1,
            // Letters have no offsets of their own.
            store: Arc::new(MemoryStore::default()),
            flush_interval: Duration::from_secs(3600),
            monitor: monitor.clone(),
            bad_records: BadRecords::new(false, monitor.clone()),
            alarm: Alarm::default(),
        };
        let state = Mutex::new(State { destination: None, piece_size: LARGEST_PIECE });
        Self { queue, context, state }
    }

    /// One batch for each of the first of `all`, so that a failure tells which are kept.
    fn step(&self, all: &[Rejected], piece_size: usize) -> Step {
        // One for all shards, or the letters' own store would grow with each that has had a letter.
        let partition = Arc::new(Partition {
            slot: OffsetKey::Connector,
            stream: String::new(),
            id: String::new(),
            offset_field: String::new(),
            notes: Fields::new(),
        });
        let (mut parcels, mut bytes) = (Vec::new(), 0);
        for rejected in all {
            let messages = self.messages(rejected, piece_size);
            bytes +=
                messages.bytes.len() + rejected.records.iter().map(Record::weight).sum::<usize>();
            let first = rejected.records.iter().take(1);
            parcels.push(EncodedBatch {
                partition: partition.clone(),
                records: first.map(|record| Record { part: 0, ..record.clone() }).collect(),
                messages,
                checkpoint: Checkpoint::default(),
            });
            if bytes >= STEP_BYTES {
                break;
            }
        }
        Step { parcels, task_id: self.context.task_id, batch_id: 0 }
    }

    fn messages(&self, rejected: &Rejected, piece_size: usize) -> Messages {
        let mut messages = Messages::default();
        for record in rejected.records {
            let letter = Letter::new(&self.queue, rejected, record);
            match self.queue.place {
                Location::Topic(_) => pieces::write(&letter, piece_size, &mut messages),
                Location::File(_) => {
                    let value = Some(messages.append(&letter.to_json()));
                    messages.list.push(Message { value, ..Message::default() });
                }
            }
        }
        messages
    }

    /// A destination that fails, or whose write is abandoned, is not used again.
    async fn write(&self, state: &mut State, step: Step) -> Result<(), PartialFailure> {
        let mut destination = match state.destination.take() {
            Some(destination) => destination,
            None => {
                let mut opened =
                    self.queue.destination.open(&self.context, &Framing::Lines).await?;
                opened.recover().await?;
                opened
            }
        };
        destination.write(Arc::new(step)).await?.await?;
        state.destination = Some(destination);
        Ok(())
    }
}

#[async_trait]
impl DeadLetters for DeadLetterWriter {
    async fn keep(&self, rejected: &Rejected<'_>) -> Result<()> {
        self.keep_all(std::slice::from_ref(rejected)).await
    }

    async fn keep_all(&self, mut all: &[Rejected<'_>]) -> Result<()> {
        let mut state = self.state.lock().await;
        while !all.is_empty() {
            let step = self.step(all, state.piece_size);
            let count = step.parcels.len();
            let outcome = tokio::select! {
                outcome = self.write(&mut state, step) => outcome,
                error = self.context.alarm.raised() => Err(error.into()),
            };
            match outcome {
                Ok(()) => all = &all[count..],
                Err(failure) if failure.error.kind == ErrorKind::BadRecord => {
                    all = &all[failure.delivered.parcel..];
                    let refused = all.iter().take(1).flat_map(|rejected| rejected.records);
                    let largest = refused.map(|record| record.payload.len()).max();
                    state.piece_size = state.piece_size.min(largest.unwrap_or(0)) / 2;
                    if state.piece_size < SMALLEST_PIECE {
                        state.piece_size = LARGEST_PIECE;
                        return Err(Error::fatal(
                            "the dead-letter topic refuses even small pieces of it; raise that topic's max.message.bytes and the producer's max.request.size",
                        ));
                    }
                }
                Err(failure) => return Err(failure.error),
            }
        }
        Ok(())
    }
}
