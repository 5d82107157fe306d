//! The messages that wait for one partition, and the one batch of them that is in flight.

use std::collections::VecDeque;
use std::time::Duration;

use tokio::time::Instant;

use super::batching::BATCH_OVERHEAD;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct LaneId {
    pub topic: usize,
    pub partition: usize,
}

/// Where a message stands among the steps of a run.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct MessageId {
    pub step: u64,
    pub parcel: u32,
    pub message: u32,
}

#[derive(Clone, Copy)]
struct QueuedMessage {
    place: MessageId,
    size: u32,
    /// The next message must go in another batch.
    ends_batch: bool,
}

#[derive(Default)]
pub struct Lane {
    queue: VecDeque<QueuedMessage>,
    queued_bytes: usize,
    /// When the queue's first message came, unless that one has been refused and must not linger.
    lingers_since: Option<Instant>,
    /// In flight, or to be sent again just as it is.
    batch: Vec<QueuedMessage>,
    is_in_flight: bool,
}

impl Lane {
    pub fn is_empty(&self) -> bool {
        self.queue.is_empty() && self.batch.is_empty()
    }

    pub fn is_in_flight(&self) -> bool {
        self.is_in_flight
    }

    pub fn push(&mut self, place: MessageId, size: usize, now: Instant) {
        if self.queue.is_empty() {
            self.lingers_since = Some(now);
        }
        self.queued_bytes += size;
        self.queue.push_back(QueuedMessage { place, size: size as u32, ends_batch: false });
    }

    /// How long its next batch should wait to fill; `None` if it cannot send one.
    pub fn wait(&self, batch_limit: usize, linger: Duration, now: Instant) -> Option<Duration> {
        if self.is_in_flight || self.is_empty() {
            return None;
        }
        let may_grow = self.batch.is_empty() && BATCH_OVERHEAD + self.queued_bytes < batch_limit;
        let since = self.lingers_since.filter(|_| may_grow);
        Some(since.map_or(Duration::ZERO, |since| since + linger - now))
    }

    /// Puts the next batch in flight. A message above `batch_limit` travels alone.
    pub fn start_batch(&mut self, batch_limit: usize) {
        self.is_in_flight = true;
        if !self.batch.is_empty() {
            return;
        }
        let (mut count, mut bytes) = (0, 0);
        for entry in &self.queue {
            if count > 0 && BATCH_OVERHEAD + bytes + entry.size as usize > batch_limit {
                break;
            }
            count += 1;
            bytes += entry.size as usize;
            if entry.ends_batch {
                break;
            }
        }
        self.queued_bytes -= bytes;
        self.batch.extend(self.queue.drain(..count));
    }

    pub fn batch(&self) -> impl ExactSizeIterator<Item = MessageId> {
        self.batch.iter().map(|entry| entry.place)
    }

    pub fn batch_bytes(&self) -> usize {
        BATCH_OVERHEAD + self.batch.iter().map(|entry| entry.size as usize).sum::<usize>()
    }

    /// Takes the batch out: its messages are delivered, or given up.
    pub fn finish_batch(&mut self) -> impl Iterator<Item = MessageId> + use<> {
        self.is_in_flight = false;
        std::mem::take(&mut self.batch).into_iter().map(|entry| entry.place)
    }

    pub fn repeat_batch(&mut self) {
        self.is_in_flight = false;
    }

    /// Returns the batch to the front of the queue, to be cut anew.
    pub fn requeue_batch(&mut self) {
        self.is_in_flight = false;
        self.lingers_since = None;
        for entry in self.batch.drain(..).rev() {
            self.queued_bytes += entry.size as usize;
            self.queue.push_front(entry);
        }
    }

    /// Requeues a refused batch so that each suspect goes alone. If the broker has singled none
    /// out, the batch goes in two halves.
    pub fn split_batch(&mut self, suspects: &[bool]) {
        let length = self.batch.len();
        let singles_out = suspects.contains(&true) && suspects.contains(&false);
        for (index, entry) in self.batch.iter_mut().enumerate() {
            entry.ends_batch |= if singles_out {
                suspects[index] || suspects.get(index + 1) == Some(&true)
            } else {
                index + 1 == length / 2 || index + 1 == length
            };
        }
        self.requeue_batch();
    }

    /// Takes out the waiting messages from `first` on.
    pub fn drop_from(&mut self, first: MessageId) -> impl Iterator<Item = MessageId> + use<> {
        let dropped = self.queue.split_off(self.queue.partition_point(|entry| entry.place < first));
        self.queued_bytes -= dropped.iter().map(|entry| entry.size as usize).sum::<usize>();
        dropped.into_iter().map(|entry| entry.place)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SIZE: usize = 100;

    fn lane_of(count: u32, now: Instant) -> Lane {
        let mut lane = Lane::default();
        for message in 0..count {
            lane.push(MessageId { step: 0, parcel: 0, message }, SIZE, now);
        }
        lane
    }

    /// Sends 1,000 messages to a broker that refuses `bad`. Returns what it took, what it refused
    /// alone, and how many requests that cost.
    fn drain(bad: &[u32], names_culprits: bool) -> (Vec<u32>, Vec<u32>, usize) {
        let mut lane = lane_of(1000, Instant::now());
        let (mut taken, mut refused, mut requests) = (Vec::new(), Vec::new(), 0);
        while !lane.is_empty() {
            lane.start_batch(usize::MAX);
            requests += 1;
            let faults: Vec<_> = lane.batch().map(|place| bad.contains(&place.message)).collect();
            if !faults.contains(&true) {
                taken.extend(lane.finish_batch().map(|place| place.message));
            } else if faults.len() == 1 {
                refused.extend(lane.finish_batch().map(|place| place.message));
            } else if names_culprits {
                lane.split_batch(&faults);
            } else {
                lane.split_batch(&vec![true; faults.len()]);
            }
        }
        (taken, refused, requests)
    }

    #[test]
    fn a_refused_batch_is_divided_until_each_bad_message_stands_alone() {
        let bad = [0, 7, 8, 500, 999];
        let good: Vec<_> = (0..1000).filter(|message| !bad.contains(message)).collect();
        assert_eq!(drain(&bad, true), (good.clone(), bad.to_vec(), 9));
        let (taken, refused, requests) = drain(&bad, false);
        assert_eq!((taken, refused), (good, bad.to_vec()));
        assert!(requests <= bad.len() * 20, "{requests}");
    }

    #[test]
    fn a_batch_lingers_until_it_is_full() {
        let (now, linger) = (Instant::now(), Duration::from_secs(1));
        let limit = BATCH_OVERHEAD + 3 * SIZE;
        assert_eq!(lane_of(2, now).wait(limit, linger, now), Some(linger));
        assert_eq!(lane_of(2, now).wait(limit, linger, now + 2 * linger), Some(Duration::ZERO));
        let mut lane = lane_of(7, now);
        assert_eq!(lane.wait(limit, linger, now), Some(Duration::ZERO));
        lane.start_batch(limit);
        assert_eq!((lane.batch().len(), lane.wait(limit, linger, now)), (3, None));
    }
}
