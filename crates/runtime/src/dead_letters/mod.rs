//! Keeps the records that are skipped.

use std::sync::Arc;

use offtake_core::config::{Config, Key, Problems};
use offtake_core::{BadRecords, Monitor};

use crate::{Planner, keys};

pub const KEYS: &[Key] = &[Key::family(
    "errors.deadletterqueue.",
    "Skipped records are logged and not kept; remove it.",
)
.refused()];

/// What a connector does with bad records.
#[derive(Clone)]
pub struct Policy {
    tolerated: bool,
}

impl Policy {
    pub fn plan(_planner: &Planner, config: &Config, _problems: &mut Problems) -> Self {
        Self { tolerated: config.choice(&keys::TOLERANCE) == "all" }
    }

    /// For one run of one task.
    pub fn apply(&self, _connector: &str, _task_id: u32, monitor: &Arc<Monitor>) -> BadRecords {
        BadRecords::new(self.tolerated, monitor.clone())
    }
}
