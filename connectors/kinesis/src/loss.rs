//! Notices records that the service dropped before they were read. It gives no sign of that, so
//! the loss is inferred from the stream's identity and its retention period.

use std::sync::Arc;

use offtake_core::{Batch, BatchSender, Error, Offsets, Result, TaskContext};
use tokio::time::Instant;

use crate::client::{Description, Stream};
use crate::lineage::{self, Lineage};
use crate::progress::{self, Progress};
use crate::settings::ON_LOSS;
use crate::shard_list::Listing;

/// Fails the task, unless the config accepts losses.
pub fn report(stream: &Stream, task: &TaskContext, cause: &str) -> Result<()> {
    if !stream.settings.accepts_loss {
        return Err(Error::fatal(format!(
            "{cause}. To go on from the oldest record, set {}=continue, or reset the connector's offsets",
            ON_LOSS.name
        )));
    }
    task.monitor.gaps.add(1);
    tracing::warn!(gaps = task.monitor.gaps.get(), "{cause}; going on from the oldest record");
    Ok(())
}

/// The cause to report, if a shard that is read up to `read_to` has been overtaken by retention.
pub fn overtaken(
    stream: &Stream,
    described: &Description,
    shard: &str,
    read_to: Option<i64>,
) -> Option<String> {
    let (read_to, horizon) = (read_to?, stream.horizon(described)?);
    let time = |millis| chrono::DateTime::from_timestamp_millis(millis).unwrap_or_default();
    (read_to < horizon).then(|| {
        format!(
            "{shard} of stream {} was read up to {}, and the stream's retention reaches back only to {}, so any records in between have expired",
            described.identity.name,
            time(read_to),
            time(horizon)
        )
    })
}

/// For a shard that the service did not find, with `error`. Returns `Ok` if the shard has expired,
/// and either nothing in it was unread or the config accepts that.
pub async fn check_not_found(
    stream: &Stream,
    known: &Description,
    task: &TaskContext,
    shard: &str,
    progress: &Progress,
    error: Error,
) -> Result<()> {
    let now = Instant::now();
    stream.list(Listing::Whole, now, &task.monitor).await?;
    let (has_expired, is_closed) = {
        let list = stream.shared.shard_list.borrow();
        let mut parents = list.lineage.0.values().flat_map(|child| &child.parents);
        (list.has_expired(shard), parents.any(|parent| parent == shard))
    };
    if !has_expired {
        // A closed shard may have expired a moment before the listing shows it.
        return Err(if is_closed { Error::transient(error) } else { error });
    }
    // Lowering the retention is one way for a shard to vanish.
    let described = stream.describe(now, &task.monitor).await?;
    if described.identity.created != known.identity.created {
        return Err(Error::transient(error));
    }
    match overtaken(stream, &described, shard, progress.read_to) {
        Some(cause) => report(stream, task, &cause),
        None => {
            tracing::warn!(
                "{shard} expired before its end was reached; going on with its children"
            );
            Ok(())
        }
    }
}

/// Checks the stored offsets that no reader would: another stream's, and those of shards that have
/// expired. A loss that is accepted is committed, so that it is counted once.
pub fn check_offsets(
    stream: &Stream,
    described: &Description,
    task: &TaskContext,
    offsets: &Offsets,
    lineage: &Lineage,
    sender: &BatchSender,
) -> Result<()> {
    let identity = &described.identity;
    for (slot, committed) in offsets {
        let Some(shard) = progress::shard_of(slot) else {
            continue;
        };
        let mut progress = identity.progress(&shard, offsets);
        let may_have_expired = !progress.has_ended
            && !lineage.0.contains_key(&shard)
            && stream.settings.shards.is_match(&shard);
        let cause = if identity.disowns(&committed.checkpoint) {
            format!(
                "the stored offset of {shard} is from another stream: {} was deleted and recreated, or kinesis.stream was changed",
                identity.name
            )
        } else if may_have_expired
            && let Some(cause) = overtaken(stream, described, &shard, progress.read_to)
        {
            progress = Progress { has_ended: true, read_to: None, ..progress };
            cause
        } else {
            continue;
        };
        // A refusal stops every task; an accepted loss is the business of the shard's own.
        if !stream.settings.accepts_loss || lineage::owner(&shard, task.task_count) == task.task_id
        {
            report(stream, task, &cause)?;
            let partition = Arc::new(identity.partition(&shard, None));
            sender.send(Batch::empty(partition, identity.checkpoint(&progress)));
        }
    }
    Ok(())
}
