//! A log of orders in three partitions, cut into batches anew at each start.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use async_trait::async_trait;
use offtake_core::shape::Shape;
use offtake_core::{
    Batch, BatchSender, Checkpoint, Fields, Partition, Position, Record, Result, Source,
    SourceContext, SourcePlan, SourcePlugin,
};

use super::{Flaw, Refusals};
use crate::orders;

pub const ORDERS: Range<u64> = 0..3000;
const PARTITIONS: usize = 3;
const IN_2001: i64 = 1_000_000_000_000;

pub const FAKE: SourcePlugin = SourcePlugin {
    classes: &["Fake"],
    keys: &[],
    plan: |_, _| Some(Arc::new(FakePlan::default())),
};

#[derive(Default)]
pub struct FakePlan {
    starts: AtomicU64,
    refusals: Refusals,
}

impl FakePlan {
    pub fn new(refusals: Refusals) -> Self {
        Self { refusals, ..Self::default() }
    }
}

#[async_trait]
impl SourcePlan for FakePlan {
    fn shape(&self) -> Shape {
        Shape::Payload
    }

    fn check_offset(&self, _: Option<&Fields>, _: Option<&Fields>) -> Result<(), String> {
        Ok(())
    }

    async fn open(&self, context: SourceContext) -> Result<Box<dyn Source>> {
        let random = fastrand::Rng::with_seed(self.starts.fetch_add(1, Ordering::Relaxed));
        Ok(Box::new(FakeSource { context, random, refusals: self.refusals.clone() }))
    }
}

struct FakeSource {
    context: SourceContext,
    random: fastrand::Rng,
    refusals: Refusals,
}

impl FakeSource {
    /// A partition, and its records past the committed offset.
    fn unread(&self, number: usize) -> (Arc<Partition>, Vec<Record>) {
        let slot = format!(r#"{{"part":"{number}"}}"#).parse().unwrap();
        let offset = self
            .context
            .offsets
            .get(&slot)
            .and_then(|committed| committed.checkpoint.offset.as_ref());
        let next = offset.map_or(0, |offset| offset["next"].as_u64().unwrap());
        let ids = ORDERS.filter(|id| {
            orders::key(*id).bytes().map(usize::from).sum::<usize>() % PARTITIONS == number
        });
        let record = |(id, index)| Record {
            key: (self.refusals.flaw(id) != Some(Flaw::NoKey)).then(|| orders::key(id)),
            timestamp: (self.refusals.flaw(id) == Some(Flaw::TooOld)).then_some(IN_2001),
            ..Record::new(self.refusals.payload(id).into(), Position::Index(index))
        };
        let partition = Partition {
            slot,
            stream: "fake".into(),
            id: number.to_string(),
            offset_field: "next".into(),
            notes: Fields::new(),
        };
        (Arc::new(partition), ids.zip(0..).skip(next as usize).map(record).collect())
    }
}

#[async_trait]
impl Source for FakeSource {
    async fn read(&mut self, sender: BatchSender) -> Result<()> {
        let mut partitions: Vec<_> = (0..PARTITIONS).map(|number| self.unread(number)).collect();
        loop {
            partitions.retain(|(_, unread)| !unread.is_empty());
            let Some((partition, unread)) = self.random.choice(partitions.iter_mut()) else {
                break;
            };
            let records: Vec<_> =
                unread.drain(..self.random.usize(1..60).min(unread.len())).collect();
            let offset = records.last().map(|last| partition.offset_after(&last.position));
            let permit = sender.budget.reserve(records.iter().map(Record::weight).sum()).await;
            let checkpoint = Checkpoint { offset, notes: Fields::new() };
            sender.send(Batch {
                partition: partition.clone(),
                records,
                checkpoint,
                ack: None,
                permit,
            });
            // Lets steps of different sizes form.
            tokio::time::sleep(Duration::from_millis(self.random.u64(..3))).await;
        }
        if self.context.until_idle.is_none() {
            std::future::pending::<()>().await;
        }
        Ok(())
    }
}
