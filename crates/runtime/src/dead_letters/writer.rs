//! Writes one task's dead letters, and waits until they are safe.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use offtake_core::{
    Alarm, BadRecords, Checkpoint, DeadLetters, Destination, EncodedBatch, Error, ErrorKind,
    Framing, MemoryStore, Message, Messages, Record, Rejected, Result, Step, TaskContext,
    TaskMetrics,
};
use tokio::sync::Mutex;

use super::{Letter, Location, Queue, pieces};

/// Half of Kafka's default limit.
const LARGEST_PIECE: usize = 512 << 10;
const SMALLEST_PIECE: usize = 256;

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

    fn step(&self, rejected: &Rejected, piece_size: usize) -> Step {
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
        let first = rejected.records.iter().take(1);
        let batch = EncodedBatch {
            partition: Arc::new(rejected.partition.clone()),
            records: first.map(|record| Record { part: 0, ..record.clone() }).collect(),
            messages,
            checkpoint: Checkpoint::default(),
        };
        Step { parcels: vec![batch], task_id: self.context.task_id, batch_id: 0 }
    }

    /// A destination that fails, or whose write is abandoned, is not used again.
    async fn write(&self, state: &mut State, step: Step) -> Result<()> {
        let mut destination = match state.destination.take() {
            Some(destination) => destination,
            None => {
                let mut opened =
                    self.queue.destination.open(&self.context, &Framing::Lines).await?;
                opened.recover().await?;
                opened
            }
        };
        destination.write(Arc::new(step)).await?.await.map_err(|failure| failure.error)?;
        state.destination = Some(destination);
        Ok(())
    }
}

#[async_trait]
impl DeadLetters for DeadLetterWriter {
    async fn keep(&self, rejected: &Rejected<'_>) -> Result<()> {
        let mut state = self.state.lock().await;
        loop {
            let step = self.step(rejected, state.piece_size);
            let outcome = tokio::select! {
                outcome = self.write(&mut state, step) => outcome,
                error = self.context.alarm.raised() => Err(error),
            };
            match outcome {
                Err(error) if error.kind == ErrorKind::BadRecord => {
                    let largest = rejected.records.iter().map(|record| record.payload.len()).max();
                    state.piece_size = state.piece_size.min(largest.unwrap_or(0)) / 2;
                    if state.piece_size < SMALLEST_PIECE {
                        state.piece_size = LARGEST_PIECE;
                        return Err(Error::fatal(
                            "the dead-letter topic refuses even small pieces of it; raise that topic's max.message.bytes and the producer's max.request.size",
                        ));
                    }
                }
                outcome => return outcome,
            }
        }
    }
}
