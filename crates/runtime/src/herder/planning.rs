//! Plans a stored connector on a thread of its own, since a config provider's mount may be slow.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use offtake_core::cluster::{Connector, OffsetStores, Target};
use offtake_core::config::{Config, Problems, Severity};
use offtake_core::{Error, OffsetStore, Result};
use tokio::sync::SetOnce;

use super::Setup;
use crate::{ConnectorPlan, Origin, Planner};

/// A connector's plan on this worker, with the store of its offsets.
#[derive(Clone)]
pub struct Runnable {
    pub plan: Arc<ConnectorPlan>,
    pub store: Arc<dyn OffsetStore>,
}

pub struct Planned {
    pub revision: u64,
    /// Whether the connector was stopped when it was last looked at.
    pub was_stopped: bool,
    /// Empty while it is being planned.
    pub runnable: Arc<SetOnce<Result<Runnable>>>,
}

impl Planned {
    pub fn begin(setup: &Setup, name: &str, connector: &Connector, target: Target) -> Self {
        let is_trusted = setup.cluster.is_trusted(name);
        let origin = if is_trusted { Origin::Local } else { Origin::Rest };
        let (planner, stores) = (setup.planner.clone(), setup.stores.clone());
        let (name, config) = (name.to_owned(), connector.config.clone());
        let runnable = Arc::new(SetOnce::new());
        let slot = runnable.clone();
        tokio::task::spawn_blocking(move || {
            let mut problems = Problems::default();
            let planning = || plan(&planner, &*stores, &config, origin, &mut problems);
            let outcome = catch_unwind(AssertUnwindSafe(planning)).unwrap_or_else(|_| {
                Err(Error::fatal("planning panicked; this is a bug, please report it with the log"))
            });
            if target != Target::Stopped {
                log(&name, origin, &problems, &outcome);
            }
            let _ = slot.set(outcome);
        });
        Self { revision: connector.revision, was_stopped: target == Target::Stopped, runnable }
    }
}

fn plan(
    planner: &Planner,
    stores: &dyn OffsetStores,
    config: &Config,
    origin: Origin,
    problems: &mut Problems,
) -> Result<Runnable> {
    let plan = planner.plan(config, origin, problems).ok_or_else(|| Error::fatal(&problems))?;
    Ok(Runnable { store: plan.offset_store(stores)?, plan: Arc::new(plan) })
}

fn log(name: &str, origin: Origin, problems: &Problems, outcome: &Result<Runnable>) {
    // A local config's warnings were printed when it was read.
    if origin == Origin::Rest {
        for warning in problems.iter().filter(|problem| problem.severity == Severity::Warning) {
            tracing::warn!(connector = name, "{warning}");
        }
    }
    if let Err(error) = outcome {
        tracing::error!(connector = name, "cannot start: {error}");
    }
}
