//! A connector that is ready to run.

use std::sync::Arc;
use std::time::Duration;

use offtake_core::cluster::OffsetStores;
use offtake_core::config::Config;
use offtake_core::{DestinationPlan, Guarantee, OffsetStore, Result, SourcePlan};
use offtake_format::Encoder;

use crate::dead_letters;

/// A connector whose config has passed every check that needs no network.
pub struct ConnectorPlan {
    /// The name that its offsets and dead letters are stored under.
    pub name: Arc<str>,
    /// With its references resolved.
    pub config: Config,
    pub topic: String,
    pub task_count: u32,
    pub source: Arc<dyn SourcePlan>,
    pub encoder: Arc<dyn Encoder>,
    pub destination: Arc<dyn DestinationPlan>,
    pub budget: u32,
    pub bad_records: dead_letters::Policy,
    pub retry_cap: Duration,
}

impl ConnectorPlan {
    pub fn is_transactional(&self) -> bool {
        self.destination.guarantee() == Guarantee::Transactional
    }

    /// Where its offsets are kept: in the destination's own store, or else in one of the worker's.
    pub fn offset_store(&self, of_worker: &dyn OffsetStores) -> Result<Arc<dyn OffsetStore>> {
        match self.destination.own_store() {
            Some(store) => Ok(store),
            None => of_worker.for_connector(&self.config),
        }
    }
}
