//! Which faults strike a pair, and in what order.

use fastrand::Rng;
use offtake_testkit::tcp::Link;
use offtake_testkit::tripwire::Loss;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fault {
    /// The worker is killed with orders in flight.
    Kill(Loss),
    FreezeWorker,
    Throttle,
    Source(Link),
    Destination(Link),
}

pub const FAULTS: [Fault; 8] = [
    Fault::Kill(Loss::Write),
    Fault::Kill(Loss::Confirmation),
    Fault::FreezeWorker,
    Fault::Throttle,
    Fault::Source(Link::Down),
    Fault::Source(Link::Frozen),
    Fault::Destination(Link::Down),
    Fault::Destination(Link::Frozen),
];

#[derive(Clone, Copy)]
pub struct Schedule {
    pub seed: u64,
    /// For each pair.
    pub records: u64,
    pub faults: u64,
}

impl Schedule {
    /// A pair's own seed, so that it meets the same faults when it is run alone.
    pub fn seed_for(&self, source: &str, destination: &str) -> u64 {
        let pair = format!("{source}:{destination}");
        xxhash_rust::xxh3::xxh3_64_with_seed(pair.as_bytes(), self.seed)
    }

    /// Deals from shuffled decks of every kind, so that no kind comes twice before all have come.
    pub fn draw(&self, random: &mut Rng) -> Vec<Fault> {
        let decks = std::iter::repeat_with(|| {
            let mut deck = FAULTS;
            random.shuffle(&mut deck);
            deck
        });
        decks.flatten().take(self.faults as usize).collect()
    }
}
