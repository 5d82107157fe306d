//! Sources against destinations under a seeded schedule of faults and refused records. The test
//! suite runs a short one; `scripts/chaos` sets the variables for a longer one.

mod accounts;
mod destinations;
mod gate;
mod report;
mod run;
mod schedule;
mod sources;
mod sql;
mod strikes;
mod worker;

use std::sync::Mutex;
use std::time::Instant;

use fastrand::Rng;

use self::destinations::DESTINATIONS;
use self::report::Outcome;
use self::run::Run;
use self::schedule::{FAULTS, Faults, SHORT};
use self::sources::{FAKES, SOURCES};

/// A pair spends most of its time waiting.
const PAIRS_AT_ONCE: u64 = 12;

struct Pair {
    source: String,
    destination: String,
    records: u64,
    faults: Faults,
}

impl Pair {
    fn name(&self) -> String {
        format!("{}:{}", self.source, self.destination)
    }

    /// Has a runtime of its own, whose end takes the pair's relays and emulators with it.
    fn run(&self, seed: u64) -> Outcome {
        // So that the pair meets the same faults when it is run alone.
        let seed = xxhash_rust::xxh3::xxh3_64_with_seed(self.name().as_bytes(), seed);
        let mut runtime = tokio::runtime::Builder::new_multi_thread();
        runtime.worker_threads(1).enable_all().build().unwrap().block_on(async {
            let run = Run::new(&self.source, &self.destination, self.records, seed).await;
            run.endure(self.faults, &mut Rng::with_seed(seed)).await
        })
    }
}

fn setting(name: &str) -> Option<String> {
    std::env::var(format!("OFFTAKE_CHAOS_{name}")).ok()
}

fn number(name: &str) -> Option<u64> {
    setting(name).map(|text| text.parse().unwrap())
}

fn pairs() -> Vec<Pair> {
    let pair = |source: &str, destination: &str, faults| {
        let bulk = number("BULK").filter(|_| FAKES.contains(&source));
        let records = bulk.or(number("RECORDS")).unwrap_or(2000);
        Pair { source: source.into(), destination: destination.into(), records, faults }
    };
    let Some(named) = setting("PAIRS") else {
        return SHORT.map(|(from, to, faults)| pair(from, to, Faults::Listed(faults))).into();
    };
    let faults = Faults::Drawn(number("FAULTS").unwrap() as usize);
    if named == "all" {
        return DESTINATIONS
            .iter()
            .flat_map(|to| SOURCES.map(|from| pair(from, to, faults)))
            .collect();
    }
    let names = named.split(' ').filter_map(|pair| pair.split_once(':'));
    names.map(|(from, to)| pair(from, to, faults)).collect()
}

#[test]
#[ignore = "needs kafka, brokers, nats, s2, postgres, mariadb and faketime"]
fn every_pair_keeps_its_guarantee() {
    let (seed, began) = (number("SEED").unwrap_or(1), Instant::now());
    let waiting = Mutex::new(pairs().into_iter());
    let (outcomes, failed) = (Mutex::new(Vec::new()), Mutex::new(Vec::new()));
    let next = || waiting.lock().unwrap().next();
    let run_pairs = || {
        while let Some(pair) = next() {
            let (name, began) = (pair.name(), Instant::now());
            // A panic then names its pair, and ends no other.
            let thread = std::thread::Builder::new().name(name.clone()).stack_size(16 << 20);
            let outcome = thread.spawn(move || pair.run(seed)).unwrap().join().ok();
            let holds = outcome.as_ref().is_some_and(Outcome::holds);
            let figures =
                outcome.as_ref().map_or("see its message above".into(), Outcome::to_string);
            let seconds = began.elapsed().as_secs();
            println!("{} {name}, {seconds} s: {figures}", if holds { "ok" } else { "FAILED" });
            outcomes.lock().unwrap().extend(outcome);
            if !holds {
                failed.lock().unwrap().push(name);
            }
        }
    };
    let jobs = number("JOBS").unwrap_or(PAIRS_AT_ONCE);
    std::thread::scope(|scope| (0..jobs).for_each(|_| _ = scope.spawn(run_pairs)));

    let (outcomes, failed) = (outcomes.into_inner().unwrap(), failed.into_inner().unwrap());
    report::print(&outcomes);
    println!("Seed {seed}, {} s, {} pairs failed.", began.elapsed().as_secs(), failed.len());
    assert!(failed.is_empty(), "these pairs failed: {}", failed.join(" "));
    if setting("PAIRS").is_none() {
        for (fault, name) in FAULTS {
            assert!(report::strikes(&outcomes, fault) > 0, "the short schedule lacks: {name}");
        }
    }
}
