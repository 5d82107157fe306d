//! The states of a task's transactional producer.

use std::time::Duration;

use offtake_core::{Error, Result};
use tokio::time::Instant;

/// Where the producer stands with the broker.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum State {
    /// The last transaction is committed or aborted, and the next is not begun.
    Ready,
    InTransaction {
        since: Instant,
    },
}

impl State {
    /// Whether the broker may have aborted the transaction by itself.
    pub fn has_timed_out(self, timeout: Duration) -> bool {
        match self {
            Self::Ready => false,
            Self::InTransaction { since } => since.elapsed() >= timeout,
        }
    }
}

/// Whether anything more may be written or committed.
pub enum Health {
    Usable,
    /// This stays if the write's future is dropped, so that half a write is never committed.
    Writing,
    Failed(Error),
}

impl Health {
    pub fn check(&self) -> Result<()> {
        match self {
            Self::Usable => Ok(()),
            Self::Writing => Err(Error::transient("a write to Kafka was cut short")),
            Self::Failed(error) => Err(error.clone()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn only_an_open_transaction_times_out() {
        let timeout = Duration::from_secs(60);
        let open = State::InTransaction { since: Instant::now() };
        tokio::time::sleep(Duration::from_secs(59)).await;
        assert!(!open.has_timed_out(timeout));
        tokio::time::sleep(Duration::from_secs(1)).await;
        assert!(open.has_timed_out(timeout) && !State::Ready.has_timed_out(timeout));
    }
}
