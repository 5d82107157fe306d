//! Reads and encodes records without delivering, committing or acknowledging any.

use std::sync::Arc;
use std::time::Duration;

use offtake_core::config::Config;
use offtake_core::{
    Budget, MemoryStore, OffsetStore, Offsets, Outlet, Parcel, Result, SourceContext, Step,
    TaskContext,
};
use tokio::sync::mpsc::unbounded_channel;

use crate::encode::encode;
use crate::{ConnectorPlan, TaskOptions};

const CLOSE_TIMEOUT: Duration = Duration::from_secs(5);

/// Passes `show` the first `limit` messages after `offsets`, and returns how many there were. Ends
/// sooner if the source catches up; `idle` is the silence that means so for a queue.
pub async fn preview(
    plan: &ConnectorPlan,
    offsets: Offsets,
    limit: usize,
    idle: Duration,
    mut show: impl FnMut(&Parcel) -> Result<()> + Send,
) -> Result<usize> {
    // Progress is noted in memory, so that a child shard still follows its parent.
    let store = Arc::new(MemoryStore::default());
    store
        .save(&plan.name, &offsets.clone().into_iter().map(|(slot, at)| (slot, Some(at))).collect())
        .await?;
    let context =
        TaskOptions::new(&Config::default(), store.clone()).context(plan, 0, &Arc::default());
    let bad_records = plan.bad_records.without_letters(&context.monitor);
    let task = TaskContext { task_count: 1, store: store.clone(), bad_records, ..context };
    let mut source = plan
        .source
        .open(SourceContext { task: task.clone(), offsets, until_idle: Some(idle) })
        .await?;

    let (sender, mut batches) = unbounded_channel();
    let mut shown = 0;
    // A queue redelivers what is handed back, so that waits until reading is over.
    let mut held = Vec::new();
    let outcome = {
        let reading = source.read(Outlet::new(sender, Budget::new(plan.budget)));
        let showing = async {
            while shown < limit
                && let Some(batch) = batches.recv().await
            {
                let encoded = encode(batch, &*plan.encoder, &task.bad_records).await;
                if let Some((mut parcel, claim)) = encoded.parcel {
                    parcel.messages.list.truncate(limit - shown);
                    shown += parcel.messages.list.len();
                    show(&parcel)?;
                    if matches!(parcel.partition.slot, offtake_core::Slot::Task(_)) {
                        held.push(claim.ack);
                    }
                    let step = Step { parcels: vec![parcel], task_id: 0, batch_id: 0 };
                    store.save(&plan.name, &step.changes(step.end())).await?;
                }
                encoded.failure.filter(|_| shown < limit).map_or(Ok(()), Err)?;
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
