//! Which faults strike a pair, and in what order.

use fastrand::Rng;
use offtake_testkit::tripwire::Loss;

use self::Fault::*;
use self::Side::{Destination, Source};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Side {
    Source,
    Destination,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fault {
    /// The worker is killed with orders in flight.
    Kill(Loss),
    FreezeWorker,
    Throttle,
    Cut(Side),
    Freeze(Side),
    /// Open connections go silent for good, and new ones work.
    Silence(Side),
    /// The worker's secret is refused for a while.
    Refusal(Side),
    /// The worker's secret is refused for good, and its file gets the new one.
    Rotation(Side),
    ClockForward,
    ClockBack,
    LeaderChange,
}

/// Each with its name in the report.
pub const FAULTS: [(Fault, &str); 17] = [
    (Kill(Loss::Write), "Kill, with a write lost"),
    (Kill(Loss::Confirmation), "Kill, with a confirmation lost"),
    (FreezeWorker, "Freeze of the worker"),
    (Freeze(Source), "Freeze of the source"),
    (Freeze(Destination), "Freeze of the destination"),
    (Cut(Source), "Drop of the source"),
    (Cut(Destination), "Drop of the destination"),
    (Silence(Source), "Silence of the source"),
    (Silence(Destination), "Silence of the destination"),
    (Throttle, "Throttle"),
    (Refusal(Source), "Refusal by the source"),
    (Refusal(Destination), "Refusal by the destination"),
    (Rotation(Source), "Rotation at the source"),
    (Rotation(Destination), "Rotation at the destination"),
    (ClockForward, "Clock step forwards"),
    (ClockBack, "Clock step back"),
    (LeaderChange, "Leader change"),
];

/// The test suite's: each source, destination and kind of fault, and a kill for every pair. Silence
/// strikes the clients whose timeouts are shortest.
pub const SHORT: [(&str, &str, &[Fault]); 10] = [
    (
        "fake-kinesis",
        "brokers-exactly-once",
        &[LeaderChange, Kill(Loss::Write), Refusal(Destination)],
    ),
    ("fake-fan-out", "brokers", &[Rotation(Destination), Kill(Loss::Confirmation), LeaderChange]),
    ("kinesis", "kafka", &[Kill(Loss::Write), Silence(Source), Freeze(Destination)]),
    ("fan-out", "kafka-exactly-once", &[Kill(Loss::Confirmation), Cut(Destination), Throttle]),
    ("pubsub", "postgres", &[Kill(Loss::Confirmation), Rotation(Source), Cut(Source)]),
    ("s2", "nats", &[Kill(Loss::Confirmation), Silence(Destination), Refusal(Source)]),
    ("kinesis", "mariadb", &[Rotation(Destination), Kill(Loss::Write), ClockForward]),
    ("fan-out", "file", &[Rotation(Source), ClockBack, Kill(Loss::Confirmation)]),
    ("pubsub", "stdout", &[Throttle, Kill(Loss::Confirmation), FreezeWorker]),
    ("s2", "sqlite", &[Freeze(Source), Kill(Loss::Write), Rotation(Source)]),
];

#[derive(Clone, Copy)]
pub enum Faults {
    Listed(&'static [Fault]),
    Drawn(usize),
}

impl Faults {
    /// Deals from shuffled decks of the kinds that `can_strike`, so that no kind comes twice before
    /// all have come.
    pub fn deal(self, can_strike: impl Fn(Fault) -> bool, random: &mut Rng) -> Vec<Fault> {
        let count = match self {
            Self::Listed(faults) => return faults.into(),
            Self::Drawn(count) => count,
        };
        let decks = std::iter::repeat_with(|| {
            let mut deck = FAULTS.map(|(fault, _)| fault);
            random.shuffle(&mut deck);
            deck
        });
        decks.flatten().filter(|fault| can_strike(*fault)).take(count).collect()
    }
}
