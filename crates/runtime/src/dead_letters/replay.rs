//! Dead letters as a source, so that the ordinary task loop delivers them again.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use offtake_core::config::Config;
use offtake_core::shape::Shape;
use offtake_core::{
    Batch, BatchSender, Checkpoint, Error, Fields, OffsetStore, Record, Rejected, Result,
    Resumption, Source, SourceContext, SourcePlan,
};

use super::letter::new_id;
use super::listing::MARK;
use super::{Page, Pending, Queue};
use crate::{ConnectorPlan, Task, TaskOptions};

/// A replay runs under the connector's name with this added, so that it has offsets of its own and
/// fences no running task.
pub const REPLAY_SUFFIX: &str = ".replay";

/// Delivers the letters of `queue` that are pending, until `stop`, and returns how many records that was.
pub async fn replay(
    plan: ConnectorPlan,
    queue: Queue,
    store: Arc<dyn OffsetStore>,
    worker: &Config,
    stop: impl Future<Output = ()>,
) -> Result<u64> {
    let options = TaskOptions { until_idle: Some(Duration::ZERO), ..TaskOptions::new(worker) };
    let task = Task::spawn(Arc::new(replay_plan(plan, queue)), 0, store, options);
    tokio::select! {
        outcome = task.ended() => outcome?,
        () = stop => task.stop().await?,
    }
    match task.monitor.skipped.get() {
        0 => Ok(task.monitor.records_out.get()),
        bad => Err(Error::fatal(format!(
            "{bad} records are still bad, and are kept as new dead letters; the others are delivered"
        ))),
    }
}

/// `plan`, reading the letters of `queue` instead of its source.
fn replay_plan(mut plan: ConnectorPlan, mut queue: Queue) -> ConnectorPlan {
    queue.replay = Some(new_id());
    plan.bad_records.queue = Some(queue.clone());
    plan.source = Arc::new(Replay { of: plan.source, queue });
    plan.name = format!("{}{REPLAY_SUFFIX}", plan.name).into();
    plan.task_count = 1;
    plan
}

struct Replay {
    of: Arc<dyn SourcePlan>,
    queue: Queue,
}

#[async_trait]
impl SourcePlan for Replay {
    fn shape(&self) -> Shape {
        self.of.shape()
    }

    fn resumption(&self) -> Resumption {
        Resumption::FromOffset
    }

    fn check_offset(&self, _: Option<&Fields>, _: Option<&Fields>) -> Result<(), String> {
        Err("a replay's offsets cannot be set".into())
    }

    async fn open(&self, context: SourceContext) -> Result<Box<dyn Source>> {
        let letters = self.queue.pending(&context.offsets, Page::default());
        Ok(Box::new(Letters { of: self.of.clone(), letters, context }))
    }
}

struct Letters {
    of: Arc<dyn SourcePlan>,
    letters: Pending,
    context: SourceContext,
}

#[async_trait]
impl Source for Letters {
    async fn read(&mut self, sender: BatchSender) -> Result<()> {
        while let Some(letter) = self.letters.next_letter().await? {
            let (partition, record) = (letter.partition()?, letter.record());
            let checkpoint = Checkpoint {
                offset: Some(partition.offset_after(&record.position)),
                notes: Fields::from_iter([(MARK.to_owned(), letter.id.as_str().into())]),
            };
            let unpacked = if letter.is_packed {
                self.of.unpack(record.clone())
            } else {
                Ok(vec![record.clone()])
            };
            let records = match unpacked {
                Ok(records) => records,
                Err(cause) => {
                    let (partition, records, cause) = (&partition, &[record], &cause);
                    let rejected = Rejected { partition, records, cause, is_packed: true };
                    self.context.task.bad_records.reject(rejected).await?;
                    Vec::new()
                }
            };
            let permit = sender.budget.reserve(records.iter().map(Record::weight).sum()).await;
            sender.send(Batch { records, permit, ..Batch::empty(Arc::new(partition), checkpoint) });
        }
        Ok(())
    }
}
