//! One source and one destination, with a worker between them that meets each fault.

use std::cell::Cell;
use std::time::Duration;

use fastrand::Rng;
use nix::sys::signal::Signal;
use offtake_testkit::conformance::Refusals;
use offtake_testkit::merged;
use offtake_testkit::orders::Audit;
use offtake_testkit::process::{Process, Sandbox};
use offtake_testkit::tcp::{Link, Relay};
use offtake_testkit::tripwire::Loss;
use serde_json::json;
use tokio::time::sleep;

use super::destinations::Destination;
use super::schedule::{Fault, Schedule};
use super::sources::Source;
use crate::sandbox;

const FILES: &[&str] = &["w.properties", "c.json"];
const DEAD_LETTERS: &str = "dead-letters";
const OFFSETS: &str = "offtake-state/offsets.json";

pub struct Run {
    pub source: Source,
    pub destination: Destination,
    pub refusals: Refusals,
    /// How many orders have been put.
    pub sent: Cell<u64>,
    sandbox: Sandbox,
}

impl Run {
    pub async fn new(source: &str, destination: &str, records: u64, seed: u64) -> Self {
        let sandbox = sandbox();
        let (source, destination) =
            tokio::join!(Source::create(source), Destination::create(destination, &sandbox));
        let connector = merged(source.connector.clone(), destination.settings.clone());
        let common = json!({"tasks.max": 2, "errors.tolerance": "all", "errors.deadletterqueue.file": DEAD_LETTERS});
        sandbox.write_json("c.json", &merged(connector, common));
        sandbox
            .write("w.properties", format!("offset.flush.interval.ms=100\n{}", destination.worker));
        let refusals = Refusals::draw(0..records, &[destination.refuses()], seed);
        Self { source, destination, refusals, sent: Cell::new(0), sandbox }
    }

    /// Each fault strikes a worker that has just shown progress, while more records arrive.
    pub async fn endure(&self, schedule: Schedule, random: &mut Rng) {
        let share = schedule.records.div_ceil(schedule.faults);
        let mut worker = self.sandbox.start(FILES);
        for (fault, round) in schedule.draw(random).into_iter().zip(0_u64..) {
            if round == schedule.faults / 2 {
                self.source.reshard().await;
            }
            let before = self.destination.progress(&worker).await;
            // Enough that some are not refused.
            self.put((share / 4).max(10)).await;
            worker.until("progress", async |w| self.destination.progress(w).await > before).await;
            let [delay, length] =
                [0..200, 800..2000].map(|ms| Duration::from_millis(random.u64(ms)));
            let is_over = Cell::new(false);
            let striking = async {
                sleep(delay).await;
                let worker = self.strike(fault, length, worker).await;
                is_over.set(true);
                worker
            };
            (worker, ()) = tokio::join!(striking, self.trickle(share - share / 4, &is_over));
        }
        worker.until("an empty queue", async |_| self.source.has_no_leases_left()).await;
        self.destination.collect(worker.terminate().await);
        self.destination.collect(self.sandbox.catch_up(FILES).await.success());
    }

    /// Fails unless exactly the refused orders were skipped, and audits the others.
    pub async fn audit(&self) -> Audit {
        self.refusals.assert_kept_in(&self.sandbox.path(DEAD_LETTERS));
        self.refusals.audit(0..self.sent.get(), self.destination.order_ids().await)
    }

    async fn put(&self, count: u64) {
        let first = self.sent.replace(self.sent.get() + count);
        self.source.put(first..first + count, &self.refusals).await;
    }

    /// Puts `count` orders in ten parts. If the fault outlasts them, single orders follow, since a
    /// kill waits for one to be in flight.
    async fn trickle(&self, mut count: u64, is_over: &Cell<bool>) {
        let part = count.div_ceil(10);
        while count > 0 || !is_over.get() {
            self.put(part.min(count).max(1)).await;
            count = count.saturating_sub(part);
            sleep(Duration::from_millis(60)).await;
        }
    }

    /// Returns the worker that runs afterwards. A destination with no connection to break gets a kill.
    async fn strike(&self, fault: Fault, length: Duration, worker: Process) -> Process {
        let disturb = async |relay: &Relay, link| {
            relay.set(link);
            sleep(length).await;
            relay.set(Link::Up);
        };
        match (fault, &self.destination.relay) {
            (Fault::FreezeWorker, _) => {
                worker.signal(Signal::SIGSTOP);
                sleep(length).await;
                worker.signal(Signal::SIGCONT);
            }
            (Fault::Throttle, _) => {
                self.source.throttle(true);
                disturb(&self.source.relay, Link::Slow).await;
                self.source.throttle(false);
            }
            (Fault::Source(link), _) => disturb(&self.source.relay, link).await,
            (Fault::Destination(link), Some(relay)) => disturb(relay, link).await,
            (Fault::Destination(_), None) => return self.kill(Loss::Write, length, worker).await,
            (Fault::Kill(loss), _) => return self.kill(loss, length, worker).await,
        }
        worker
    }

    /// Kills the worker with orders in flight, and starts another.
    async fn kill(&self, loss: Loss, length: Duration, mut worker: Process) -> Process {
        if let Some(trap) = &self.destination.trap {
            trap.arm(loss);
            trap.until_caught(&mut worker).await;
            // Time for a worker that commits ahead of delivery to do so.
            sleep(length).await;
            self.destination.collect(worker.kill().await);
            trap.release();
        } else {
            self.source.hold_acks(true);
            self.freeze_before_commit(&mut worker).await;
            self.destination.collect(worker.kill().await);
            self.source.hold_acks(false);
        }
        self.sandbox.start(FILES)
    }

    /// Freezes the worker at a moment when it has written more since it last saved offsets.
    async fn freeze_before_commit(&self, worker: &mut Process) {
        let mut earlier: Option<(String, u64)> = None;
        let is_uncommitted = async |worker: &Process| {
            worker.signal(Signal::SIGSTOP);
            let (offsets, written) =
                (self.sandbox.read(OFFSETS), self.destination.progress(worker).await);
            let is_ahead = earlier
                .as_ref()
                .is_some_and(|(saved, before)| *saved == offsets && written > *before);
            if !is_ahead {
                earlier = Some((offsets, written));
                worker.signal(Signal::SIGCONT);
            }
            is_ahead
        };
        worker.until("output ahead of the saved offsets", is_uncommitted).await;
    }
}
