//! `connectors.json`: the connectors that were created over REST or by `offtake sql`. It holds their
//! secrets, so only its owner can read it.

use std::collections::BTreeMap;
use std::path::Path;

use offtake_core::Result;
use offtake_core::cluster::Target;
use offtake_core::config::Config;
use serde::{Deserialize, Serialize};

use super::files::{read_versioned, write_versioned};

const FILE: &str = "connectors.json";
/// Version 1 lacks the fields that have a default.
const VERSION: u32 = 2;
const MAX_FAILURES: usize = 20;

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct StoredConnectors {
    pub connectors: BTreeMap<String, StoredConnector>,
    /// How many transactional ids each connector has used.
    pub task_counts: BTreeMap<String, u32>,
}

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct StoredConnector {
    pub config: BTreeMap<String, String>,
    pub target: Target,
    /// Whether the config came from this machine, and not over REST.
    #[serde(default)]
    pub is_trusted: bool,
    /// Whether its last run failed, and nobody has started or stopped it since.
    #[serde(default)]
    pub has_failed: bool,
    /// Oldest first.
    #[serde(default)]
    pub failures: Vec<RecordedFailure>,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct RecordedFailure {
    /// Milliseconds since the epoch, where known.
    pub at: Option<i64>,
    pub message: String,
}

impl StoredConnectors {
    pub fn read(folder: &Path) -> Result<Self> {
        Ok(read_versioned(&folder.join(FILE), VERSION)?.unwrap_or_default())
    }

    /// Only the folder's owner may.
    pub fn write(&self, folder: &Path) -> Result<()> {
        write_versioned(&folder.join(FILE), VERSION, self)
    }
}

impl StoredConnector {
    pub fn config(&self) -> Config {
        self.config.iter().collect()
    }

    pub fn set_target(&mut self, target: Target) {
        self.target = target;
        self.has_failed = false;
    }

    pub fn record_failure(&mut self, message: String) {
        self.has_failed = true;
        self.failures.push(RecordedFailure { at: Some(offtake_core::now_millis()), message });
        self.failures.drain(..self.failures.len().saturating_sub(MAX_FAILURES));
    }
}
