//! Reads and encodes records without delivering, committing or acknowledging any.

use std::sync::Arc;
use std::time::Duration;

use offtake_core::config::Config;
use offtake_core::{
    BadRecords, BatchSender, Budget, EncodedBatch, MemoryStore, OffsetStore, Offsets, Result,
    Resumption, SourceContext, Step, TaskContext,
};
use tokio::sync::mpsc::unbounded_channel;

use crate::encode::Encoding;
use crate::{ConnectorPlan, TaskOptions};

const CLOSE_TIMEOUT: Duration = Duration::from_secs(5);

/// Passes `show` the first `limit` messages after `offsets`, and returns how many there were. Ends
/// sooner if the source catches up; `idle` is the silence that means so for a queue.
pub async fn preview(
    plan: &ConnectorPlan,
    offsets: Offsets,
    limit: usize,
    idle: Duration,
    show: impl FnMut(&EncodedBatch) -> Result<()> + Send,
) -> Result<usize> {
    let bad_records = plan.bad_records.without_letters(&Arc::default());
    preview_under(bad_records, plan, offsets, limit, idle, show).await
}

/// As `preview`, with another rule for bad records than the connector's.
pub async fn preview_under(
    bad_records: BadRecords,
    plan: &ConnectorPlan,
    offsets: Offsets,
    limit: usize,
    idle: Duration,
    mut show: impl FnMut(&EncodedBatch) -> Result<()> + Send,
) -> Result<usize> {
    // Progress is noted in memory, so that a child shard still follows its parent.
    let store = Arc::new(MemoryStore::default());
    store
        .save(&plan.name, &offsets.clone().into_iter().map(|(slot, at)| (slot, Some(at))).collect())
        .await?;
    let context =
        TaskOptions::new(&Config::default()).context(plan, 0, store.clone(), &Arc::default());
    let task = TaskContext { task_count: 1, bad_records, ..context };
    let source = plan.source.clone().for_preview().unwrap_or_else(|| plan.source.clone());
    let mut source =
        source.open(SourceContext { task: task.clone(), offsets, until_idle: Some(idle) }).await?;

    let (sender, mut batches) = unbounded_channel();
    let mut shown = 0;
    // A queue redelivers what is handed back, so that waits until reading is over.
    let mut held = Vec::new();
    let outcome = {
        let budget = Budget::new(plan.budget);
        let reading = source.read(BatchSender::new(sender, budget.clone()));
        let showing = async {
            while shown < limit
                && let Some(batch) = batches.recv().await
            {
                let mut encoding = Encoding::new(batch, &plan.encoder, &task.bad_records, &budget);
                while shown < limit
                    && let Some((mut batch, unconfirmed)) = encoding.next().await?
                {
                    batch.messages.list.truncate(limit - shown);
                    shown += batch.messages.list.len();
                    show(&batch)?;
                    if plan.source.resumption() == Resumption::Redelivery {
                        held.push(unconfirmed.ack);
                    }
                    let step = Step { parcels: vec![batch], task_id: 0, batch_id: 0 };
                    store.save(&plan.name, &step.changes(step.end())).await?;
                }
            }
            Ok(())
        };
        let mut showing = std::pin::pin!(showing);
        tokio::select! {
            outcome = &mut showing => outcome,
            read = reading => showing.await.and(read),
        }
    };
    drop((held, batches));
    // If this fails, the service hands the messages out again when their leases end.
    let _ = tokio::time::timeout(CLOSE_TIMEOUT, source.close()).await;
    outcome.map(|()| shown)
}
