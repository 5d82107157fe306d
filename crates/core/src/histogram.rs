use std::sync::Mutex;
use std::time::Duration;

use crate::lock;

const BOUNDS_MS: [u64; 10] = [1, 5, 10, 25, 50, 100, 250, 1000, 5000, 30_000];

/// How long something took, each time.
#[derive(Debug, Default)]
pub struct Histogram(Mutex<Durations>);

#[derive(Clone, Debug)]
pub struct Durations {
    /// Each bound, with how many took no longer.
    pub buckets: [(Duration, u64); BOUNDS_MS.len()],
    pub count: u64,
    pub sum: Duration,
}

impl Default for Durations {
    fn default() -> Self {
        Self {
            buckets: BOUNDS_MS.map(|bound| (Duration::from_millis(bound), 0)),
            count: 0,
            sum: Duration::ZERO,
        }
    }
}

impl Histogram {
    pub fn observe(&self, took: Duration) {
        let mut all = lock(&self.0);
        all.buckets
            .iter_mut()
            .filter(|(bound, _)| took <= *bound)
            .for_each(|(_, count)| *count += 1);
        all.count += 1;
        all.sum += took;
    }

    pub fn snapshot(&self) -> Durations {
        lock(&self.0).clone()
    }
}
