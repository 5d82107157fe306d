//! Wraps a destination so that it crashes at seeded points of the commit.

use std::sync::{Arc, Mutex};

use async_trait::async_trait;
use offtake_core::{
    Destination, DestinationPlan, Error, Framing, Medium, OffsetStore, Offsets, Receipt, Result,
    Step, TaskContext,
};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Crash {
    AfterRecovery,
    BeforeWrite,
    /// The write is under way, and nobody waits for it.
    AfterWrite,
    /// The step is committed, and the reply is lost.
    AfterCommit,
}

const ROUND: [Crash; 4] =
    [Crash::AfterCommit, Crash::AfterWrite, Crash::BeforeWrite, Crash::AfterRecovery];
const ROUNDS: usize = 3;
/// The most records that are written between one crash and the step that meets the next.
const LONGEST_CALM: usize = 100;
/// Keeps a step under 300 orders, so that every crash is due before the orders run out, however
/// slow or fast the destination is.
pub const BUDGET: &str = "200000";

/// The crashes to come, the next one last, each with the records that may be written before it.
/// It counts records, since the number of steps depends on timing.
#[derive(Default)]
pub struct Schedule(Mutex<Vec<(Crash, usize)>>);

impl Schedule {
    pub fn draw(seed: u64) -> Self {
        let mut random = fastrand::Rng::with_seed(seed);
        let crashes = ROUND.repeat(ROUNDS).into_iter();
        Self(Mutex::new(crashes.map(|crash| (crash, random.usize(..LONGEST_CALM))).collect()))
    }

    pub fn remaining(&self) -> Vec<Crash> {
        self.0.lock().unwrap().iter().map(|(crash, _)| *crash).collect()
    }

    fn strikes_recovery(&self) -> bool {
        self.0.lock().unwrap().pop_if(|(crash, _)| *crash == Crash::AfterRecovery).is_some()
    }

    /// The crash that this step meets. It is always a step with records in it.
    fn strikes(&self, step: &Step) -> Option<Crash> {
        let records: usize = step.parcels.iter().map(|batch| batch.records.len()).sum();
        let mut crashes = self.0.lock().unwrap();
        match crashes.last_mut()? {
            // A second owner must not use the orders up while the first one restarts.
            (Crash::AfterRecovery, _) => Some(Crash::BeforeWrite),
            (_, calm) if *calm >= records => {
                *calm -= records;
                None
            }
            _ => crashes.pop().map(|(crash, _)| crash),
        }
    }
}

pub struct Faulty {
    pub inner: Arc<dyn DestinationPlan>,
    pub schedule: Arc<Schedule>,
}

#[async_trait]
impl DestinationPlan for Faulty {
    fn medium(&self) -> Medium {
        self.inner.medium()
    }

    fn guarantee(&self) -> offtake_core::Guarantee {
        self.inner.guarantee()
    }

    fn read_ahead(&self, budget: usize) -> Option<usize> {
        self.inner.read_ahead(budget)
    }

    fn own_store(&self) -> Option<Arc<dyn OffsetStore>> {
        self.inner.own_store()
    }

    async fn open(&self, task: &TaskContext, framing: &Framing) -> Result<Box<dyn Destination>> {
        let inner = self.inner.open(task, framing).await?;
        Ok(Box::new(Crashing { inner, schedule: self.schedule.clone(), has_crashed: false }))
    }
}

struct Crashing {
    inner: Box<dyn Destination>,
    schedule: Arc<Schedule>,
    has_crashed: bool,
}

fn crashed() -> Error {
    Error::transient("injected crash")
}

#[async_trait]
impl Destination for Crashing {
    async fn recover(&mut self) -> Result<Offsets> {
        let offsets = self.inner.recover().await?;
        self.has_crashed = self.schedule.strikes_recovery();
        if self.has_crashed { Err(crashed()) } else { Ok(offsets) }
    }

    async fn write(&mut self, step: Arc<Step>) -> Result<Receipt> {
        if self.has_crashed {
            return Err(crashed());
        }
        let Some(crash) = self.schedule.strikes(&step) else {
            return self.inner.write(step).await;
        };
        self.has_crashed = true;
        match crash {
            Crash::AfterRecovery | Crash::BeforeWrite => {}
            Crash::AfterWrite => drop(self.inner.write(step).await?),
            Crash::AfterCommit => {
                let receipt = self.inner.write(step).await?;
                return Ok(Box::pin(async { receipt.await.and(Err(crashed().into())) }));
            }
        }
        Err(crashed())
    }

    /// A crashed process closes nothing.
    async fn close(&mut self) -> Result<()> {
        if self.has_crashed { Ok(()) } else { self.inner.close().await }
    }
}
