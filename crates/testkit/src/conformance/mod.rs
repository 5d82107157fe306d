//! The suite that every destination must pass: orders from a source that batches differently at
//! each start, through records that the destination refuses, crashes at every step of the commit,
//! lost replies and a second live owner.

mod case;
mod faults;
mod refusals;
mod source;

use std::sync::Arc;
use std::time::Duration;

use offtake_core::OffsetStore;
use offtake_core::cluster::OffsetStores;
use offtake_core::config::{Config, Problems};
use offtake_core::{DestinationPlugin, MemoryStore};
use offtake_runtime::{ConnectorPlan, Origin, Planner, Plugins, TaskOptions};
use serde_json::Value;

pub use self::case::{Case, Guarantee, cases};
pub use self::refusals::{Flaw, Refusals, SIZE_LIMIT};
pub use self::source::{FAKE, ORDERS};
use crate::{merged, unique};

/// A connector from the fake source, whose payloads are bare orders, to `destinations[0]`.
pub struct Setup {
    /// For a `Case`, the file destination must be among them: it keeps the dead letters.
    pub destinations: &'static [DestinationPlugin],
    pub config: Value,
    pub worker: Config,
    pub stores: Arc<dyn OffsetStores>,
}

impl Setup {
    pub fn new(destinations: &'static [DestinationPlugin], config: Value) -> Self {
        let store: Arc<dyn OffsetStore> = Arc::new(MemoryStore::default());
        Self { destinations, config, worker: Config::default(), stores: Arc::new(store) }
    }

    pub fn plan(&self) -> ConnectorPlan {
        let base = serde_json::json!({
            "name": unique("conformance"),
            "connector.class": "Fake",
            "destination.type": self.destinations[0].name,
            "output.value.field": "",
            "errors.retry.delay.max.ms": "1",
        });
        let config = merged(base, self.config.clone());
        let config: Config = config
            .as_object()
            .unwrap()
            .iter()
            .map(|(key, value)| (key, value.as_str().unwrap()))
            .collect();
        let mut problems = Problems::default();
        let plugins =
            Plugins { sources: &[FAKE], destinations: self.destinations, more_worker_keys: &[] };
        let planner = Planner::new(plugins, &self.worker, &mut problems);
        planner.plan(&config, Origin::Local, &mut problems).unwrap_or_else(|| panic!("{problems}"))
    }
}

/// The plan of a `Setup` that needs no worker settings.
pub fn plan(destinations: &'static [DestinationPlugin], config: &Value) -> ConnectorPlan {
    Setup::new(destinations, config.clone()).plan()
}

/// Options for a run that ends when caught up.
pub fn options() -> TaskOptions {
    let defaults = TaskOptions::new(&Config::default());
    TaskOptions {
        until_idle: Some(Duration::ZERO),
        flush_interval: Duration::from_millis(2),
        ..defaults
    }
}
