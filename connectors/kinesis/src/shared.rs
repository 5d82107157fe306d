//! What a connector's tasks on this worker have learnt about the stream. The calls behind it draw on
//! quotas that the whole account or stream shares, so one task makes them for all.

use offtake_aws::ServiceClock;
use tokio::sync::{Mutex, watch};
use tokio::time::Instant;

use crate::client::Description;
use crate::shard_list::ShardList;

#[derive(Default)]
pub struct Shared {
    pub clock: ServiceClock,
    pub shard_list: watch::Sender<ShardList>,
    /// Held while the shards are listed.
    pub listing: Mutex<()>,
    /// These are held during their call, and keep its answer with the time that it was asked for.
    pub description: Mutex<Option<(Description, Instant)>>,
    pub consumer_arn: Mutex<Option<(String, Instant)>>,
}
