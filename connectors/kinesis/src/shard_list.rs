//! The stream's shards, as a connector's tasks share them.

use std::collections::BTreeSet;
use std::sync::Arc;

use tokio::sync::watch;
use tokio::time::Instant;

use crate::lineage::Lineage;

/// What a connector's tasks on this worker have learnt about the stream. Sharing it saves calls,
/// and lets a bounded run know that a shard's descendants in other tasks are caught up too.
#[derive(Default)]
pub struct ShardList {
    pub lineage: Arc<Lineage>,
    pub listed_at: Option<Instant>,
    /// The shards that have ended, or have once reported no lag.
    pub caught_up: BTreeSet<String>,
}

pub fn mark_caught_up(shard_list: &watch::Sender<ShardList>, shard: &str) {
    shard_list.send_if_modified(|shard_list| shard_list.caught_up.insert(shard.to_owned()));
}
