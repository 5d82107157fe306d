//! The names that release 0.1.0 exported, for connector crates that still use them.

#[deprecated(note = "renamed to `EncodedBatch`")]
pub type Parcel = crate::EncodedBatch;

#[deprecated(note = "renamed to `PartialFailure`")]
pub type Shortfall = crate::PartialFailure;

#[deprecated(note = "renamed to `BatchSender`")]
pub type Outlet = crate::BatchSender;

#[deprecated(note = "renamed to `TaskMetrics`")]
pub type Monitor = crate::TaskMetrics;

// A type alias would not let a crate import the variants.
#[deprecated(note = "renamed to `OffsetKey`")]
pub use crate::OffsetKey as Slot;

impl crate::TaskMetrics {
    #[deprecated(note = "renamed to `retry_status`")]
    pub fn trouble(&self) -> Option<String> {
        self.retry_status()
    }
}
