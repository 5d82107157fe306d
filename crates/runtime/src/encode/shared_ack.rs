//! One acknowledgement for all the parts of a batch.

use std::sync::{Arc, Mutex};

use offtake_core::{Ack, lock};

/// Tells the source once every clone is used or dropped. Parts are confirmed in order, and none
/// after one that fell short, so their counts add up to the batch's first records.
#[derive(Clone)]
pub struct SharedAck(Arc<Mutex<Tally>>);

struct Tally {
    ack: Option<Box<dyn Ack>>,
    /// `None` while no part has a receipt.
    delivered: Option<usize>,
}

impl SharedAck {
    pub fn new(ack: Box<dyn Ack>) -> Self {
        Self(Arc::new(Mutex::new(Tally { ack: Some(ack), delivered: None })))
    }
}

impl Ack for SharedAck {
    fn delivered(self: Box<Self>, records: usize) {
        *lock(&self.0).delivered.get_or_insert(0) += records;
    }
}

impl Drop for Tally {
    fn drop(&mut self) {
        if let Some((ack, delivered)) = self.ack.take().zip(self.delivered) {
            ack.delivered(delivered);
        }
    }
}
