//! Where shards with no offset begin.

use std::sync::Arc;
use std::time::Duration;

use offtake_core::{
    Batch, BatchSender, Checkpoint, Error, Fields, OffsetKey, Partition, Result, Seek,
    SourceContext,
};
use offtake_value::start_time;

use crate::client::Stream;
use crate::lineage::Resume;
use crate::progress::Identity;
use crate::settings::StartAt;

/// How often a task looks for a commit that it is waiting on.
pub const COMMIT_POLL: Duration = Duration::from_millis(100);
/// Arrival times come from other machines than the one that told us the time.
const CLOCK_MARGIN_MS: i64 = 250;
const LATEST: &str = "latest";

/// Asking for LATEST twice would skip what came in between, so task 0 turns it into a time, and no
/// task reads until that is committed.
pub async fn resolve(
    stream: &Stream,
    context: &SourceContext,
    identity: &Identity,
    sender: &BatchSender,
) -> Result<Resume> {
    match Seek::stored(&context.offsets) {
        Some(Seek::Earliest) => return Ok(Resume::TrimHorizon),
        Some(Seek::Time(time)) => {
            return Ok(Resume::At(start_time::to_millis(time).try_into().unwrap_or(i64::MAX)));
        }
        None => {}
    }
    match stream.settings.start {
        StartAt::TrimHorizon => return Ok(Resume::TrimHorizon),
        StartAt::Timestamp(millis) => return Ok(Resume::At(millis)),
        StartAt::Latest => {}
    }
    let task = &context.task;
    let mut to_propose = task.task_id == 0;
    loop {
        let offsets = task.load_offsets().await?;
        if let Some(millis) = offsets
            .get(&OffsetKey::Connector)
            .and_then(|c| c.checkpoint.notes.get(LATEST)?.as_i64())
        {
            return Ok(Resume::At(millis));
        }
        if std::mem::take(&mut to_propose) {
            // That is the time of this run's listing, or of a later reply.
            let now = stream.shared.clock.last_stated().ok_or_else(|| {
                Error::fatal("the endpoint's replies carry no Date, so LATEST cannot be fixed to a time; use kinesis.position=AT_TIMESTAMP")
            })?;
            let mut notes = identity.notes();
            notes.insert(LATEST.into(), (now - CLOCK_MARGIN_MS).into());
            let partition = Partition {
                slot: OffsetKey::Connector,
                stream: stream.settings.stream.clone(),
                id: String::new(),
                offset_field: String::new(),
                notes: Fields::new(),
            };
            sender.send(Batch::empty(Arc::new(partition), Checkpoint { offset: None, notes }));
        }
        tokio::time::sleep(COMMIT_POLL).await;
    }
}
