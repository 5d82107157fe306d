//! What became of each pair, and the tables of a whole run.

use std::fmt;

use offtake_testkit::orders::Audit;

use super::destinations::Promise;
use super::schedule::{FAULTS, Fault};

pub struct Outcome {
    pub promise: Promise,
    pub records: u64,
    pub refused: u64,
    /// The faults that were seen to strike.
    pub struck: Vec<Fault>,
    pub audit: Audit,
}

impl Outcome {
    pub fn holds(&self) -> bool {
        self.audit.lost == 0
            && (self.audit.repeated == 0 || !self.promise.exactly_once)
            && (self.audit.out_of_order == 0 || !self.promise.key_order)
    }
}

impl fmt::Display for Outcome {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let Self { promise, records, refused, struck, audit } = self;
        write!(
            out,
            "{records} records, {refused} refused, {} faults, {audit:?}, {promise:?}",
            struck.len()
        )
    }
}

pub fn strikes(outcomes: &[Outcome], fault: Fault) -> u64 {
    outcomes.iter().flat_map(|outcome| &outcome.struck).filter(|struck| **struck == fault).count()
        as u64
}

/// As Markdown. A pair that never came to its audit is not counted.
pub fn print(outcomes: &[Outcome]) {
    println!(
        "\n| Promise | Pairs | Records | Refused | Faults | Lost | Repeated |\n|---|---|---|---|---|---|---|"
    );
    let rows =
        [("Exactly once", Some(true)), ("At least once, in key order", Some(false)), ("All", None)];
    for (name, exactly_once) in rows {
        let is_counted =
            |outcome: &&Outcome| exactly_once.is_none_or(|is| is == outcome.promise.exactly_once);
        let sum = |figure: fn(&Outcome) -> u64| {
            with_commas(outcomes.iter().filter(is_counted).map(figure).sum())
        };
        let figures = [
            sum(|_| 1),
            sum(|outcome| outcome.records),
            sum(|outcome| outcome.refused),
            sum(|outcome| outcome.struck.len() as u64),
            sum(|outcome| outcome.audit.lost as u64),
            sum(|outcome| outcome.audit.repeated as u64),
        ];
        println!("| {name} | {} |", figures.join(" | "));
    }
    println!("\n| Fault | Struck |\n|---|---|");
    for (fault, name) in FAULTS {
        println!("| {name} | {} |", strikes(outcomes, fault));
    }
    println!();
}

fn with_commas(number: u64) -> String {
    match number {
        ..1000 => number.to_string(),
        _ => format!("{},{:03}", with_commas(number / 1000), number % 1000),
    }
}
