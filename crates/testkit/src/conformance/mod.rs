//! The suite that every destination must pass: orders from a source that batches differently at
//! each start, through crashes at every step of the commit, lost replies and a second live owner.

mod faults;
mod source;

use std::sync::Arc;
use std::time::Duration;

use offtake_core::config::{Config, Problems};
use offtake_core::{DestinationPlugin, ErrorKind, MemoryStore};
use offtake_runtime::{ConnectorPlan, Planner, Plugins, Task, TaskOptions};
use serde_json::Value;

use self::faults::Faulty;
pub use self::source::{FAKE, ORDERS};
use crate::{PATIENCE, merged, unique};

/// Plans a connector from the fake source, whose payloads are bare orders, to `destinations[0]`.
pub fn plan(destinations: &'static [DestinationPlugin], config: &Value) -> ConnectorPlan {
    let base = serde_json::json!({
        "name": unique("conformance"),
        "connector.class": "Fake",
        "destination.type": destinations[0].name,
        "output.value.field": "",
        "errors.retry.delay.max.ms": "1",
    });
    let config = merged(base, config.clone());
    let config: Config = config
        .as_object()
        .unwrap()
        .iter()
        .map(|(key, value)| (key, value.as_str().unwrap()))
        .collect();
    let mut problems = Problems::default();
    let planner =
        Planner::new(Plugins { sources: &[FAKE], destinations }, &Config::default(), &mut problems);
    planner.plan(&config, &mut problems).unwrap_or_else(|| panic!("{problems}"))
}

/// Options for a run that ends when caught up, with offsets in memory unless the destination keeps them.
pub fn options() -> TaskOptions {
    let defaults = TaskOptions::new(&Config::default(), Arc::new(MemoryStore::default()));
    TaskOptions {
        until_idle: Some(Duration::ZERO),
        flush_interval: Duration::from_millis(2),
        ..defaults
    }
}

/// Delivers `ORDERS` with `owners` copies of one task running at once. The caller then reads the
/// destination and audits it by the guarantee that it gives.
pub async fn run(mut plan: ConnectorPlan, owners: usize, seed: u64) {
    let faulty = Arc::new(Faulty::new(plan.destination, seed));
    plan.destination = faulty.clone();
    let (plan, options) = (Arc::new(plan), options());
    let own = async || loop {
        let task = Task::spawn(plan.clone(), 0, options.clone(), false);
        match task.ended().await {
            // Insisting is what a stale owner does. The pause lets the other make progress.
            Err(error) if error.kind == ErrorKind::Fenced => {
                tokio::time::sleep(Duration::from_millis(fastrand::u64(..200))).await
            }
            outcome => break outcome.unwrap(),
        }
    };
    let all = futures::future::join_all((0..owners).map(|_| own()));
    tokio::time::timeout(PATIENCE, all).await.expect("the tasks never caught up");
    assert!(faulty.crashes() >= 3, "seed {seed} crashed too seldom to prove anything");
}
