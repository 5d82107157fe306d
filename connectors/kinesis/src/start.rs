//! What a task settles before it reads: that the offsets are this stream's, and where to begin.

use std::sync::Arc;
use std::time::Duration;

use offtake_core::{
    Batch, Checkpoint, Error, Fields, Offsets, Outlet, Partition, Result, Slot, TaskContext,
};

use crate::client::Stream;
use crate::lineage::Resume;
use crate::settings::StartAt;

/// How often a task looks for a commit that it is waiting on.
pub const COMMIT_POLL: Duration = Duration::from_millis(100);
/// Arrival times come from other machines than the one that told us the time.
const CLOCK_MARGIN_MS: i64 = 250;
const LATEST: &str = "latest";

/// The notes that tie a checkpoint to this stream. Fails if `offsets` belong to another.
pub async fn identity(stream: &Stream, task: &TaskContext, offsets: &Offsets) -> Result<Fields> {
    let name = &stream.settings.stream;
    let mut identity = Fields::from_iter([("stream".to_owned(), name.as_str().into())]);
    if let Some(created) = task.monitor.retry("kinesis", || stream.created_at()).await? {
        identity.insert("created".into(), created.into());
    }
    let differs = |notes: &Fields| {
        identity.iter().any(|(key, ours)| notes.get(key).is_some_and(|theirs| theirs != ours))
    };
    if offsets.values().any(|committed| differs(&committed.checkpoint.notes)) {
        return Err(Error::fatal(format!(
            "the stored offsets are from another stream: {name} was deleted and recreated, or kinesis.stream was changed. \
             To read this stream from its start, reset the connector's offsets or give it a new name"
        )));
    }
    Ok(identity)
}

/// Where shards with no offset begin. Asking for LATEST twice would skip what came in between, so
/// task 0 turns it into a time, and no task reads until that is committed.
pub async fn resolve(
    stream: &Stream,
    task: &TaskContext,
    identity: &Fields,
    outlet: &Outlet,
) -> Result<Resume> {
    match stream.settings.start {
        StartAt::TrimHorizon => return Ok(Resume::TrimHorizon),
        StartAt::Timestamp(millis) => return Ok(Resume::At(millis)),
        StartAt::Latest => {}
    }
    let mut to_propose = task.task_id == 0;
    loop {
        let offsets = task.load_offsets().await?;
        if let Some(millis) =
            offsets.get(&Slot::Connector).and_then(|c| c.checkpoint.notes.get(LATEST)?.as_i64())
        {
            return Ok(Resume::At(millis));
        }
        if std::mem::take(&mut to_propose) {
            let now = task.monitor.retry("kinesis", || stream.clock()).await?;
            let mut notes = identity.clone();
            notes.insert(LATEST.into(), (now - CLOCK_MARGIN_MS).into());
            let partition = Partition {
                slot: Slot::Connector,
                stream: stream.settings.stream.clone(),
                id: String::new(),
                offset_field: String::new(),
                notes: Fields::new(),
            };
            outlet.send(Batch::empty(Arc::new(partition), Checkpoint { offset: None, notes }));
        }
        tokio::time::sleep(COMMIT_POLL).await;
    }
}
