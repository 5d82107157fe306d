//! The topics that a task writes to, and the choice of a partition for each message.

use std::collections::HashMap;
use std::ops::{Index, IndexMut};
use std::sync::Arc;

use futures::FutureExt;
use offtake_core::Result;
use tokio::time::Instant;
use tokio_util::task::AbortOnDropHandle;

use super::batching::Batching;
use super::lane::{Lane, LaneId};
use super::producer::Producer;

/// How many bytes without a key go to one partition before the next has its turn, as in Java.
const STICKY_BYTES: usize = 16 << 10;
/// How many partitions are tried in search of one that is not held up.
const STICKY_TRIES: usize = 4;

pub struct Topic {
    pub name: Arc<str>,
    /// Starts at the configured limit, and falls when the broker finds a batch too large.
    pub batch_limit: usize,
    partition_count: usize,
    lanes: Vec<Lane>,
    sticky: usize,
    sticky_room: usize,
    counted_at: Instant,
    recount: Option<AbortOnDropHandle<Result<usize>>>,
}

impl Topic {
    pub fn partition_count(&self) -> usize {
        self.partition_count
    }

    pub fn set_partition_count(&mut self, count: usize) {
        self.partition_count = count;
        self.lanes.resize_with(self.lanes.len().max(count), Lane::default);
    }

    /// The partition that Java's producer would choose.
    pub fn partition_for_key(&self, key: &[u8]) -> usize {
        (murmur2::murmur2(key, murmur2::KAFKA_SEED) & 0x7fff_ffff) as usize % self.partition_count
    }

    /// The partition whose turn it is to take `size` bytes that could go anywhere.
    pub fn any_partition(&mut self, size: usize) -> usize {
        if self.sticky_room == 0 {
            let next = |distance| (self.sticky + distance) % self.partition_count;
            let free = (1..=STICKY_TRIES).map(next).find(|at| !self.lanes[*at].is_in_flight());
            self.sticky = free.unwrap_or(next(1));
            self.sticky_room = STICKY_BYTES;
        }
        self.sticky_room = self.sticky_room.saturating_sub(size);
        self.sticky
    }

    /// Called before each step's messages for this topic. It never waits for a broker.
    pub fn begin_step(&mut self, producer: &Producer, batching: &Batching) {
        self.sticky_room = 0;
        if let Some(recounted) = self.recount.as_mut().and_then(FutureExt::now_or_never) {
            self.recount = None;
            if let Ok(Ok(count)) = recounted {
                self.set_partition_count(count);
            }
        }
        if self.recount.is_none() && self.counted_at.elapsed() > batching.metadata_max_age {
            self.counted_at = Instant::now();
            // The topic's limit may have been raised meanwhile.
            self.batch_limit = batching.batch_limit.min(self.batch_limit * 2);
            let (producer, name) = (producer.clone(), self.name.clone());
            let recount = async move { producer.partition_count(&name).await };
            self.recount = Some(AbortOnDropHandle::new(tokio::spawn(recount)));
        }
    }
}

#[derive(Default)]
pub struct Topics {
    list: Vec<Topic>,
    by_name: HashMap<Arc<str>, usize>,
    last_found: usize,
}

impl Topics {
    pub fn is_empty(&self) -> bool {
        self.list.is_empty()
    }

    pub fn find(&mut self, name: &Arc<str>) -> Option<usize> {
        // Nearly every message goes where the last one went.
        if self.list.get(self.last_found).is_none_or(|last| last.name != *name) {
            self.last_found = *self.by_name.get(name)?;
        }
        Some(self.last_found)
    }

    pub fn add(&mut self, name: Arc<str>, partition_count: usize, batching: &Batching) -> usize {
        self.by_name.insert(name.clone(), self.list.len());
        self.list.push(Topic {
            name,
            batch_limit: batching.batch_limit,
            partition_count,
            lanes: std::iter::repeat_with(Lane::default).take(partition_count).collect(),
            sticky: fastrand::usize(..partition_count),
            sticky_room: 0,
            counted_at: Instant::now(),
            recount: None,
        });
        self.list.len() - 1
    }
}

impl Index<usize> for Topics {
    type Output = Topic;

    fn index(&self, topic: usize) -> &Topic {
        &self.list[topic]
    }
}

impl IndexMut<usize> for Topics {
    fn index_mut(&mut self, topic: usize) -> &mut Topic {
        &mut self.list[topic]
    }
}

impl Index<LaneId> for Topics {
    type Output = Lane;

    fn index(&self, id: LaneId) -> &Lane {
        &self.list[id.topic].lanes[id.partition]
    }
}

impl IndexMut<LaneId> for Topics {
    fn index_mut(&mut self, id: LaneId) -> &mut Lane {
        &mut self.list[id.topic].lanes[id.partition]
    }
}
