//! One source and one destination, with a worker between them that meets each fault.

use std::cell::Cell;
use std::time::{Duration, Instant};

use fastrand::Rng;
use offtake_testkit::conformance::Refusals;
use offtake_testkit::merged;
use offtake_testkit::process::Sandbox;
use serde_json::json;
use tokio::time::sleep;

use super::destinations::Destination;
use super::report::Outcome;
use super::schedule::{Fault, Faults, Side};
use super::sources::Source;
use super::worker::{self, FILES, Worker};

const DEAD_LETTERS: &str = "dead-letters";
const WORKER: &str = "offset.flush.interval.ms=100\nconfig.providers=file\n\
    config.providers.file.class=org.apache.kafka.common.config.provider.FileConfigProvider\n";
/// Enough orders for every key, and so for every shard.
const LEAST_LEAD: u64 = 200;
/// A recovery that takes longer is mentioned.
const SLOW: Duration = Duration::from_secs(45);

pub struct Run {
    pub source: Source,
    pub destination: Destination,
    pub sandbox: Sandbox,
    records: u64,
    refusals: Refusals,
    /// How many orders have been put.
    sent: Cell<u64>,
}

impl Run {
    pub async fn new(source: &str, destination: &str, records: u64, seed: u64) -> Self {
        let sandbox = worker::sandbox().env("SSL_CERT_FILE", "ca.pem");
        let (source, destination) =
            tokio::join!(Source::create(source), Destination::create(destination, &sandbox));
        let connector = merged(source.connector.clone(), destination.settings.clone());
        let common = json!({
            "tasks.max": 2, "errors.tolerance": "all", "errors.deadletterqueue.file": DEAD_LETTERS,
            "errors.retry.delay.max.ms": 1000,
        });
        sandbox.write_json("c.json", &merged(connector, common));
        sandbox.write("w.properties", format!("{WORKER}{}", destination.worker));
        sandbox.write("ca.pem", &source.gate.front.certificate);
        let refusals = Refusals::draw(0..records, &[destination.refuses()], seed);
        let run = Self { source, destination, sandbox, records, refusals, sent: Cell::new(0) };
        run.issue_secret(Side::Source).await;
        if run.destination.account.is_some() {
            run.issue_secret(Side::Destination).await;
        }
        run
    }

    /// Each fault strikes a worker that has just delivered, while more records arrive. The worker
    /// must then deliver them all unaided, so no later fault can hide that it was stuck.
    pub async fn endure(&self, faults: Faults, random: &mut Rng) -> Outcome {
        let faults = faults.deal(|fault| self.destination.can_meet(fault), random);
        let share = self.records.div_ceil(faults.len() as u64);
        let mut worker = Worker::start(&self.sandbox).await;
        for (round, &fault) in faults.iter().enumerate() {
            if round == faults.len() / 2 {
                self.source.reshard().await;
            }
            self.put((share / 4).max(LEAST_LEAD)).await;
            self.until_delivered(&worker, &format!("the orders before {fault:?}")).await;
            if let Fault::Refusal(Side::Destination) | Fault::Rotation(Side::Destination) = fault {
                self.involve_every_task(&worker).await;
            }
            let delay = Duration::from_millis(random.u64(0..400));
            let is_over = Cell::new(false);
            let striking = async {
                sleep(delay).await;
                let worker = self.strike(fault, worker, random).await;
                is_over.set(true);
                worker
            };
            (worker, ()) = tokio::join!(striking, self.trickle(share - share / 4, &is_over));
            self.until_delivered(&worker, &format!("the orders after {fault:?}")).await;
        }
        worker.until("an empty queue", async || self.source.has_no_leases_left()).await;
        worker.statuses().await;
        self.destination.collect(worker.process.terminate().await);
        self.destination.collect(self.sandbox.catch_up(FILES).await.success());

        self.refusals.assert_kept_in(&self.sandbox.path(DEAD_LETTERS));
        Outcome {
            promise: self.destination.promise(self.source.is_queue()),
            records: self.sent.get(),
            refused: self.refusals.ids().count() as u64,
            struck: faults,
            audit: self.refusals.audit(0..self.sent.get(), self.destination.order_ids().await),
        }
    }

    /// Waits for every good order that has been put so far. A lost one ends the run here.
    pub async fn until_delivered(&self, worker: &Worker, what: &str) {
        let (good, began) = (self.refusals.good_before(self.sent.get()), Instant::now());
        worker.until(what, async || self.destination.arrived(&worker.process).await >= good).await;
        if began.elapsed() > SLOW {
            let thread = std::thread::current();
            println!("  {}: {what} took {} s", thread.name().unwrap(), began.elapsed().as_secs());
        }
    }

    /// A task whose very first write is refused fails, as for a mistake in its config. A queue may
    /// have sent everything so far to the other task.
    async fn involve_every_task(&self, worker: &Worker) {
        let has_each_delivered = async || {
            self.put(10).await;
            self.until_delivered(worker, "orders for an idle task").await;
            worker.has_every_task_delivered().await
        };
        worker.until("a delivery by every task", has_each_delivered).await;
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
            sleep(Duration::from_millis(100)).await;
        }
    }
}
