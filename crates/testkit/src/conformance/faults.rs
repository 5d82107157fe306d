//! Wraps a destination so that it crashes at seeded points of the commit.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};

use async_trait::async_trait;
use offtake_core::{
    Destination, DestinationPlan, Error, Framing, Medium, OffsetStore, Offsets, Receipt, Result,
    Step, TaskContext,
};

#[derive(Clone, Copy)]
enum Crash {
    AfterRecovery,
    BeforeWrite,
    /// The write is under way, and nobody waits for it.
    AfterWrite,
    /// The step is committed, and the reply is lost.
    AfterCommit,
}

/// Each run of the task meets the next of these, until they are used up.
const SCHEDULE: [Crash; 4] =
    [Crash::AfterCommit, Crash::AfterWrite, Crash::BeforeWrite, Crash::AfterRecovery];
const ROUNDS: usize = 3;

pub struct Faulty {
    inner: Arc<dyn DestinationPlan>,
    schedule: Mutex<Vec<(Crash, usize)>>,
    crashes: Arc<AtomicUsize>,
}

impl Faulty {
    pub fn new(inner: Arc<dyn DestinationPlan>, seed: u64) -> Self {
        let mut random = fastrand::Rng::with_seed(seed);
        let schedule =
            SCHEDULE.repeat(ROUNDS).into_iter().map(|crash| (crash, random.usize(..3))).collect();
        Self { inner, schedule: Mutex::new(schedule), crashes: Arc::default() }
    }

    pub fn crashes(&self) -> usize {
        self.crashes.load(Ordering::Relaxed)
    }
}

#[async_trait]
impl DestinationPlan for Faulty {
    fn medium(&self) -> Medium {
        self.inner.medium()
    }

    fn own_store(&self) -> Option<Arc<dyn OffsetStore>> {
        self.inner.own_store()
    }

    async fn open(&self, task: &TaskContext, framing: &Framing) -> Result<Box<dyn Destination>> {
        let inner = self.inner.open(task, framing).await?;
        Ok(match self.schedule.lock().unwrap().pop() {
            Some((crash, steps_left)) => Box::new(Doomed {
                inner,
                crash,
                steps_left,
                crashes: self.crashes.clone(),
                has_crashed: false,
            }),
            None => inner,
        })
    }
}

struct Doomed {
    inner: Box<dyn Destination>,
    crash: Crash,
    steps_left: usize,
    crashes: Arc<AtomicUsize>,
    has_crashed: bool,
}

impl Doomed {
    fn crash(&mut self) -> Error {
        self.has_crashed = true;
        self.crashes.fetch_add(1, Ordering::Relaxed);
        Error::transient("injected crash")
    }
}

#[async_trait]
impl Destination for Doomed {
    async fn recover(&mut self) -> Result<Offsets> {
        let offsets = self.inner.recover().await?;
        if matches!(self.crash, Crash::AfterRecovery) { Err(self.crash()) } else { Ok(offsets) }
    }

    async fn write(&mut self, step: Arc<Step>) -> Result<Receipt> {
        if self.has_crashed {
            return Err(Error::transient("injected crash"));
        }
        if self.steps_left > 0 {
            self.steps_left -= 1;
            return self.inner.write(step).await;
        }
        match self.crash {
            Crash::AfterRecovery | Crash::BeforeWrite => {}
            Crash::AfterWrite => drop(self.inner.write(step).await?),
            Crash::AfterCommit => {
                let receipt = self.inner.write(step).await?;
                let lost = self.crash();
                return Ok(Box::pin(async { receipt.await.and(Err(lost.into())) }));
            }
        }
        Err(self.crash())
    }

    /// A crashed process closes nothing.
    async fn close(&mut self) -> Result<()> {
        if self.has_crashed { Ok(()) } else { self.inner.close().await }
    }
}
