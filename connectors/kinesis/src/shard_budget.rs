//! How much of the task's budget a shard reserves.
//!
//! Reserving for the largest reply would allow a task only six calls at once. So a shard reserves
//! for a reply like its last, and takes more without waiting if the next one is larger. When that
//! much is not free, the shard drops what does not fit, waits for room, and reads it again.

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use offtake_core::{Budget, Permit, Record};

/// The most payload that the service puts in one reply.
pub const LARGEST_REPLY: usize = 10 << 20;
/// How many times larger than the last a reply may be, and still fit. A page keeps its whole
/// reservation until it is sent on, so this also limits how far calls run ahead of the destination.
const HEADROOM: usize = 4;
/// ShardBudget for about a hundred small records, and for a thousand calls at once in the default budget.
const MIN_RESERVATION: usize = 256 << 10;

pub struct ShardBudget {
    budget: Budget,
    /// The likely length of the next reply, in bytes on the wire.
    expected: AtomicUsize,
    /// How many times heavier the shard's records become when they are unpacked.
    growth: AtomicUsize,
}

impl ShardBudget {
    pub fn new(budget: Budget) -> Self {
        Self { budget, expected: AtomicUsize::new(0), growth: AtomicUsize::new(1) }
    }

    /// Any page fits in this much, if need be as several batches in turn.
    pub fn largest(&self) -> usize {
        Record::weight_of(LARGEST_REPLY).min(self.budget.capacity())
    }

    /// What a reply of `length` bytes is likely to weigh once it is decoded and unpacked.
    pub fn weight_of(&self, length: usize) -> usize {
        let weight = Record::weight_of(length.min(LARGEST_REPLY));
        weight.saturating_mul(self.growth.load(Relaxed)).min(self.largest())
    }

    pub fn note_reply_length(&self, length: usize) {
        self.expected.store(length, Relaxed);
    }

    /// Notes that records of the weight `packed` unpacked to the weight `unpacked`.
    pub fn note_growth(&self, packed: usize, unpacked: usize) {
        // Pages differ, so the estimate has a margin and comes down only by halves.
        let seen = if unpacked > packed { (unpacked * 3 / 2).div_ceil(packed.max(1)) } else { 1 };
        self.growth.store(seen.max(self.growth.load(Relaxed) / 2), Relaxed);
    }

    /// Waits for room for the reply that is expected.
    pub async fn reserve_for_call(&self) -> Permit {
        let weight = self.weight_of(self.expected.load(Relaxed)) * HEADROOM;
        self.reserve(weight.max(MIN_RESERVATION)).await
    }

    pub async fn reserve(&self, weight: usize) -> Permit {
        self.budget.reserve_ahead(weight.min(self.largest())).await
    }

    /// Whether `permit` covers `weight`, after taking from the budget what is free now.
    pub fn try_fit(&self, permit: &mut Permit, weight: usize) -> bool {
        permit.try_grow_to(weight.min(self.largest()))
    }
}
