//! One run of the suite against one destination, and its verdict.

use std::sync::Arc;
use std::time::Duration;

use offtake_core::ErrorKind;
use offtake_core::OffsetStore;
use offtake_core::cluster::OffsetStores;
use offtake_runtime::{ConnectorPlan, Task};
use serde_json::json;
use tempfile::TempDir;

use super::faults::{BUDGET, Faulty, Schedule};
use super::source::FakePlan;
use super::{Flaw, ORDERS, Refusals, Setup};
use crate::WAIT_LIMIT;

/// What a destination promises after a crash.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Guarantee {
    AtLeastOnce,
    ExactlyOnce,
}

#[derive(Debug)]
pub struct Case {
    seed: u64,
    /// How many copies of one task run at once.
    owners: usize,
    has_crashes: bool,
    refusals: Refusals,
}

/// The suite, for a destination that refuses orders with these flaws. Each case needs an empty
/// destination of its own.
pub fn cases(flaws: &[Flaw]) -> [Case; 4] {
    assert!(!flaws.is_empty(), "every destination refuses something");
    let case = |seed, owners, has_crashes, flaws: &[Flaw]| Case {
        seed,
        owners,
        has_crashes,
        refusals: Refusals::draw(ORDERS, flaws, seed),
    };
    [
        case(1, 1, true, &[]),
        case(2, 1, false, flaws),
        case(3, 1, true, flaws),
        case(4, 2, true, flaws),
    ]
}

impl Case {
    /// Delivers `ORDERS`, and judges the ids that `read` then finds, in the order of their arrival.
    pub async fn check(
        &self,
        mut setup: Setup,
        guarantee: Guarantee,
        read: impl AsyncFnOnce() -> Vec<u64>,
    ) {
        let _report = ReportOnPanic(self);
        let folder = TempDir::new().unwrap();
        let letters = folder.path().join("dead-letters");
        setup.config["task.buffer.bytes"] = json!(BUDGET);
        if self.refusals.ids().next().is_some() {
            setup.config["errors.tolerance"] = json!("all");
            setup.config["errors.deadletterqueue.file"] = json!(letters);
        }
        self.deliver(setup.plan(), &*setup.stores).await;

        let audit = self.refusals.audit(ORDERS, read().await);
        println!("seed {}: {audit:?}", self.seed);
        let repeated_letters = self.refusals.assert_kept_in(&letters);
        if guarantee == Guarantee::AtLeastOnce && self.has_crashes {
            audit.assert_at_least_once();
        } else {
            audit.assert_exactly_once();
        }
        assert!(
            self.has_crashes || repeated_letters == 0,
            "{repeated_letters} letters are repeats"
        );
    }

    async fn deliver(&self, mut plan: ConnectorPlan, stores: &dyn OffsetStores) {
        let store = plan.offset_store(stores).unwrap();
        let schedule = Arc::new(if self.has_crashes {
            Schedule::draw(self.seed)
        } else {
            Schedule::default()
        });
        plan.source = Arc::new(FakePlan::new(self.refusals.clone()));
        plan.destination = Arc::new(Faulty { inner: plan.destination, schedule: schedule.clone() });
        let plan = Arc::new(plan);
        let owners = futures::future::join_all((0..self.owners).map(|_| own(&plan, &store)));
        tokio::time::timeout(WAIT_LIMIT, owners).await.expect("the tasks never caught up");
        assert_eq!(schedule.remaining(), [], "the orders ran out before these crashes");
    }
}

/// Runs the task until it has caught up. When fenced it starts again, as a stale owner may.
async fn own(plan: &Arc<ConnectorPlan>, store: &Arc<dyn OffsetStore>) {
    for attempt in 1.. {
        let task = Task::spawn(plan.clone(), 0, store.clone(), super::options());
        match task.ended().await {
            // The pauses grow until the other owner has time to commit, however slow the machine.
            Err(error) if error.kind == ErrorKind::Fenced => {
                let longest = 100 * attempt + 20 * attempt * attempt;
                tokio::time::sleep(Duration::from_millis(fastrand::u64(..longest))).await
            }
            outcome => return outcome.unwrap(),
        }
    }
}

struct ReportOnPanic<'a>(&'a Case);

impl Drop for ReportOnPanic<'_> {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("while running {:?}", self.0);
        }
    }
}
