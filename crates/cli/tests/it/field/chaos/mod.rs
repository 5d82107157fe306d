//! Sources against destinations under a seeded schedule of faults. The test suite runs a short one;
//! `scripts/chaos` sets the variables for a longer one.

mod destinations;
mod sources;

use std::ops::Range;
use std::panic::AssertUnwindSafe;
use std::time::Duration;

use fastrand::Rng;
use futures::{FutureExt, StreamExt};
use nix::sys::signal::Signal;
use offtake_testkit::merged;
use offtake_testkit::orders::Audit;
use offtake_testkit::process::{Process, Sandbox};
use offtake_testkit::tcp::{Link, Relay};
use serde_json::json;
use tokio::time::sleep;

use self::destinations::{DESTINATIONS, Destination};
use self::sources::{SOURCES, Source};
use crate::sandbox;

const PAIRS_AT_ONCE: usize = 8;
const FILES: &[&str] = &["w.properties", "c.json"];

#[derive(Clone, Copy, Debug)]
enum Fault {
    Kill,
    FreezeWorker,
    Throttle,
    Source(Link),
    Destination(Link),
    /// The destination freezes, the worker is killed, and what was on its way is lost. A worker
    /// that commits ahead of delivery loses records here.
    KillUnconfirmed,
}

const FAULTS: [Fault; 8] = [
    Fault::KillUnconfirmed,
    Fault::Source(Link::Down),
    Fault::Throttle,
    Fault::Destination(Link::Down),
    Fault::Kill,
    Fault::Source(Link::Frozen),
    Fault::FreezeWorker,
    Fault::Destination(Link::Frozen),
];

#[derive(Clone, Copy)]
struct Schedule {
    seed: u64,
    records: u64,
    faults: u64,
}

struct Run {
    source: Source,
    destination: Destination,
    sandbox: Sandbox,
}

impl Run {
    async fn new(source: &str, destination: &str) -> Self {
        let sandbox = sandbox();
        let (source, destination) =
            tokio::join!(Source::create(source), Destination::create(destination, &sandbox));
        let connector = merged(source.connector.clone(), destination.settings.clone());
        sandbox.write_json("c.json", &merged(connector, json!({"tasks.max": 2})));
        sandbox
            .write("w.properties", format!("offset.flush.interval.ms=100\n{}", destination.worker));
        Self { source, destination, sandbox }
    }

    /// Each fault strikes a worker that has just shown progress, while more records arrive.
    async fn endure(&self, schedule: Schedule, random: &mut Rng) {
        let mut faults: Vec<_> =
            FAULTS.into_iter().cycle().take(schedule.faults as usize).collect();
        random.shuffle(&mut faults);
        let mut worker = self.sandbox.start(FILES);
        for (fault, round) in faults.into_iter().zip(0..) {
            let [first, end] = [round, round + 1].map(|n| schedule.records * n / schedule.faults);
            let middle = first + (end - first) / 4;
            if round == schedule.faults / 2 {
                self.source.reshard().await;
            }
            let before = self.destination.progress(&worker).await;
            self.source.put(first..middle).await;
            worker.until("progress", async |w| self.destination.progress(w).await > before).await;
            let [delay, length] =
                [0..200, 800..2000].map(|ms| Duration::from_millis(random.u64(ms)));
            let striking = async {
                sleep(delay).await;
                self.strike(fault, length, worker).await
            };
            (worker, ()) = tokio::join!(striking, self.trickle(middle..end));
        }
        worker.until("an empty queue", async |_| self.source.has_no_leases_left()).await;
        self.destination.collect(worker.terminate().await);
        self.destination.collect(self.sandbox.catch_up(FILES).await.success());
    }

    async fn trickle(&self, ids: Range<u64>) {
        let step = (ids.end - ids.start).div_ceil(10).max(1);
        for first in ids.clone().step_by(step as usize) {
            self.source.put(first..ids.end.min(first + step)).await;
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
            (Fault::KillUnconfirmed, Some(relay)) => {
                relay.set(Link::Frozen);
                sleep(length).await;
                self.destination.collect(worker.kill().await);
                disturb(relay, Link::Down).await;
                return self.sandbox.start(FILES);
            }
            (Fault::Kill | Fault::KillUnconfirmed | Fault::Destination(_), _) => {
                self.destination.collect(worker.kill().await);
                return self.sandbox.start(FILES);
            }
        }
        worker
    }
}

/// Prints the pair's result, and returns whether it kept its guarantee.
async fn check(source: &str, destination: &str, schedule: Schedule) -> bool {
    let pair = format!("{source}:{destination}");
    let run = Run::new(source, destination).await;
    let seed = xxhash_rust::xxh3::xxh3_64_with_seed(pair.as_bytes(), schedule.seed);
    run.endure(schedule, &mut Rng::with_seed(seed)).await;
    let audit = Audit::of(0..schedule.records, run.destination.order_ids().await);
    let promise = run.destination.promise(run.source.is_queue());
    let holds = audit.lost == 0
        && (audit.repeated == 0 || !promise.exactly_once)
        && (audit.out_of_order == 0 || !promise.key_order);
    println!("{} {pair}: {audit:?}, {promise:?}", if holds { "ok" } else { "FAILED" });
    holds
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs kafka, nats, s2, postgres and mariadb"]
async fn every_pair_keeps_its_guarantee() {
    let setting = |name: &str| std::env::var(format!("OFFTAKE_CHAOS_{name}")).ok();
    let number = |name, default| setting(name).map_or(default, |text| text.parse().unwrap());
    let schedule = Schedule {
        seed: number("SEED", 1),
        records: number("RECORDS", 2000),
        faults: number("FAULTS", 4),
    };
    let named = setting("PAIRS");
    let pairs: Vec<_> = match named.as_deref() {
        // Each source and each destination at least once.
        None => SOURCES.into_iter().cycle().zip(DESTINATIONS).collect(),
        Some("all") => DESTINATIONS.iter().flat_map(|to| SOURCES.map(|from| (from, *to))).collect(),
        Some(named) => named.split(' ').filter_map(|pair| pair.split_once(':')).collect(),
    };
    let runs = futures::stream::iter(&pairs).map(async |&(from, to)| {
        let holds = AssertUnwindSafe(check(from, to, schedule)).catch_unwind().await;
        (!holds.unwrap_or(false)).then(|| format!("{from}:{to}"))
    });
    let failed: Vec<_> =
        runs.buffer_unordered(PAIRS_AT_ONCE).filter_map(std::future::ready).collect().await;
    let (count, Schedule { seed, records, faults }) = (pairs.len() as u64, schedule);
    println!("seed {seed}: {count} pairs, {} records, {} faults", count * records, count * faults);
    assert!(failed.is_empty(), "these pairs failed: {failed:?}");
}
