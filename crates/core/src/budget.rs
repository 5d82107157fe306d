use std::sync::Arc;

use tokio::sync::{OwnedSemaphorePermit, Semaphore};

/// The bytes that one task may have in flight.
#[derive(Clone, Debug)]
pub struct Budget {
    free: Arc<Semaphore>,
    capacity: u32,
}

impl Budget {
    pub fn new(capacity: u32) -> Self {
        let free = Arc::new(Semaphore::new(capacity as usize));
        Self { free, capacity }
    }

    /// Waits for room. A request is capped at the whole budget, or it could never be met.
    /// Never call this while holding a permit that has not been sent on: two readers would deadlock.
    pub async fn reserve(&self, bytes: usize) -> Permit {
        let bytes = u32::try_from(bytes).unwrap_or(u32::MAX).min(self.capacity);
        // The semaphore is never closed.
        Permit(self.free.clone().acquire_many_owned(bytes).await.ok())
    }

    pub fn capacity(&self) -> usize {
        self.capacity as usize
    }

    pub fn in_use(&self) -> usize {
        self.capacity as usize - self.free.available_permits()
    }
}

/// A share of a budget, returned on drop.
#[derive(Debug, Default)]
pub struct Permit(Option<OwnedSemaphorePermit>);

impl Permit {
    /// Refunds whatever exceeds `bytes`.
    pub fn shrink_to(&mut self, bytes: usize) {
        if let Some(held) = &mut self.0 {
            drop(held.split(held.num_permits().saturating_sub(bytes)));
        }
    }
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;

    use super::*;

    #[test]
    fn an_oversized_request_takes_the_whole_budget_and_refunds_make_room() {
        let budget = Budget::new(100);
        let mut permit = budget.reserve(usize::MAX).now_or_never().unwrap();
        assert!(budget.reserve(1).now_or_never().is_none());
        permit.shrink_to(30);
        assert_eq!(budget.in_use(), 30);
        drop(permit);
        assert_eq!(budget.in_use(), 0);
    }
}
