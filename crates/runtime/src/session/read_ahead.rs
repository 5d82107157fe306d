//! Keeps a source from reading far ahead of a destination that gains nothing from large steps.
//!
//! The budget alone cannot: it must have room for the largest reply of every call under way, and
//! a fast source would fill that room with records that only wait.

use std::convert::Infallible;

use offtake_core::Budget;
use tokio::sync::watch;

/// The encoded bytes that may await confirmation are this share of the budget, and at least `LEAST`.
const SHARE: usize = 32;
const LEAST: usize = 8 << 20;

/// Counts the encoded bytes that are not yet confirmed.
#[derive(Clone, Default)]
pub struct ReadAhead(watch::Sender<usize>);

impl ReadAhead {
    pub fn encoded(&self, bytes: usize) {
        self.0.send_modify(|waiting| *waiting += bytes);
    }

    pub fn confirmed(&self, bytes: usize) {
        self.0.send_modify(|waiting| *waiting = waiting.saturating_sub(bytes));
    }

    /// While too much is unconfirmed, claims the whole budget, so that readers queue behind it.
    pub async fn restrain(&self, budget: &Budget) -> Infallible {
        let limit = (budget.capacity() / SHARE).max(LEAST);
        let mut waiting = self.0.subscribe();
        loop {
            let _ = waiting.wait_for(|bytes| *bytes > limit).await;
            let claim = async {
                let _whole = budget.reserve(usize::MAX).await;
                std::future::pending().await
            };
            tokio::select! {
                biased;
                _ = waiting.wait_for(|bytes| *bytes <= limit) => {}
                never = claim => return never,
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;

    use super::*;

    #[test]
    fn readers_wait_only_while_too_much_is_unconfirmed() {
        let (budget, read_ahead) = (Budget::new(256 << 20), ReadAhead::default());
        let mut restraint = Box::pin(read_ahead.restrain(&budget));
        let mut may_read = || {
            assert!((&mut restraint).now_or_never().is_none());
            budget.reserve(1).now_or_never().is_some()
        };
        let in_flight = budget.reserve(1000).now_or_never();
        read_ahead.encoded(LEAST);
        assert!(may_read());
        read_ahead.encoded(1);
        assert!(!may_read());
        drop(in_flight);
        assert!(!may_read());
        read_ahead.confirmed(1);
        assert!(may_read());
        assert_eq!(budget.in_use(), 0);
    }
}
