//! Sources against destinations under a seeded schedule of faults and refused records. The test
//! suite runs a short one; `scripts/chaos` sets the variables for a longer one.

mod destinations;
mod run;
mod schedule;
mod sources;

use std::panic::AssertUnwindSafe;

use fastrand::Rng;
use futures::{FutureExt, StreamExt};

use self::destinations::DESTINATIONS;
use self::run::Run;
use self::schedule::{FAULTS, Schedule};
use self::sources::SOURCES;

const PAIRS_AT_ONCE: usize = 8;
const SHORT: Schedule = Schedule { seed: 1, records: 2000, faults: 4 };

/// Each source and each destination at least once.
fn short_pairs() -> Vec<(&'static str, &'static str)> {
    SOURCES.into_iter().cycle().zip(DESTINATIONS).collect()
}

/// Prints the pair's result, and returns whether it kept its guarantee.
async fn check(source: &str, destination: &str, schedule: Schedule) -> bool {
    let seed = schedule.seed_for(source, destination);
    let run = Run::new(source, destination, schedule.records, seed).await;
    run.endure(schedule, &mut Rng::with_seed(seed)).await;
    let audit = run.audit().await;
    let promise = run.destination.promise(run.source.is_queue());
    let holds = audit.lost == 0
        && (audit.repeated == 0 || !promise.exactly_once)
        && (audit.out_of_order == 0 || !promise.key_order);
    println!(
        "{} {source}:{destination}: {} records, {} refused, {audit:?}, {promise:?}",
        if holds { "ok" } else { "FAILED" },
        run.sent.get(),
        run.refusals.ids().count()
    );
    holds
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs kafka, nats, s2, postgres and mariadb"]
async fn every_pair_keeps_its_guarantee() {
    let setting = |name: &str| std::env::var(format!("OFFTAKE_CHAOS_{name}")).ok();
    let number = |name, default| setting(name).map_or(default, |text| text.parse().unwrap());
    let schedule = Schedule {
        seed: number("SEED", SHORT.seed),
        records: number("RECORDS", SHORT.records),
        faults: number("FAULTS", SHORT.faults),
    };
    let named = setting("PAIRS");
    let pairs: Vec<(&str, &str)> = match named.as_deref() {
        None => short_pairs(),
        Some("all") => DESTINATIONS.iter().flat_map(|to| SOURCES.map(|from| (from, *to))).collect(),
        Some(named) => named.split(' ').filter_map(|pair| pair.split_once(':')).collect(),
    };
    let runs = futures::stream::iter(&pairs).map(async |&(from, to)| {
        let holds = AssertUnwindSafe(check(from, to, schedule)).catch_unwind().await;
        (!holds.unwrap_or(false)).then(|| format!("{from}:{to}"))
    });
    let failed: Vec<_> =
        runs.buffer_unordered(PAIRS_AT_ONCE).filter_map(std::future::ready).collect().await;
    let count = pairs.len() as u64;
    println!("seed {}: {count} pairs, {} faults", schedule.seed, count * schedule.faults);
    assert!(failed.is_empty(), "these pairs failed: {failed:?}");
}

#[test]
fn the_short_run_strikes_a_server_with_every_kind_of_fault() {
    let mut pairs = short_pairs();
    // These have no connection, so they turn some faults into kills.
    pairs.retain(|(_, to)| !["file", "stdout", "sqlite"].contains(to));
    let drawn: Vec<_> = pairs
        .iter()
        .flat_map(|(from, to)| SHORT.draw(&mut Rng::with_seed(SHORT.seed_for(from, to))))
        .collect();
    let missing: Vec<_> = FAULTS.iter().filter(|fault| !drawn.contains(fault)).collect();
    assert!(missing.is_empty(), "choose a seed that also draws {missing:?}");
}
