//! The time as a service tells it, in the `Date` of its replies. AWS refuses a signature that is
//! five minutes off, and expires records and credentials by its own clock.

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant, SystemTime, UNIX_EPOCH};

use aws_smithy_async::time::TimeSource;
use offtake_core::{lock, now_millis};

/// A `Date` has whole seconds and takes time to arrive, so a local clock this close is the better one.
const AGREEMENT_MS: u64 = 2000;

/// Clones share what they learn.
#[derive(Clone, Debug, Default)]
pub struct ServiceClock(Arc<Mutex<Option<(i64, Instant)>>>);

impl ServiceClock {
    pub(crate) fn set(&self, millis: i64) {
        *lock(&self.0) = Some((millis, Instant::now()));
    }

    /// The `Date` of the last reply, in epoch milliseconds. It is never later than the service's time.
    pub fn last_stated(&self) -> Option<i64> {
        lock(&self.0).map(|(millis, _)| millis)
    }

    /// Epoch milliseconds. Until the first reply it is the local time, and from then on no step of
    /// the local clock moves it.
    pub fn millis(&self) -> i64 {
        let local = now_millis();
        let Some((stated, at)) = *lock(&self.0) else {
            return local;
        };
        let service = stated + at.elapsed().as_millis() as i64;
        if local.abs_diff(service) <= AGREEMENT_MS { local } else { service }
    }

    pub fn time(&self) -> SystemTime {
        UNIX_EPOCH + Duration::from_millis(self.millis().try_into().unwrap_or_default())
    }
}

impl TimeSource for ServiceClock {
    fn now(&self) -> SystemTime {
        self.time()
    }
}
