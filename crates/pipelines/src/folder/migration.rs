//! `pipelines.json`, where release 0.1.0 kept pipelines apart from connectors.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use offtake_core::cluster::Target;
use offtake_core::{Error, Result};
use offtake_runtime::state::{RecordedFailure, StoredConnector, StoredConnectors, read_versioned};
use offtake_sql::{Definition, keys};
use serde::Deserialize;

use crate::database::OWN_SCOPE;
use crate::pipeline::{self, SCOPE};

const FILE: &str = "pipelines.json";
const VERSION: u32 = 1;

/// Pipelines by their database, which is empty for the folder's own, and then by name.
#[derive(Deserialize)]
pub struct OldPipelines {
    databases: BTreeMap<String, BTreeMap<String, OldPipeline>>,
}

#[derive(Deserialize)]
struct OldPipeline {
    config: BTreeMap<String, String>,
    credentials: BTreeSet<String>,
    state: OldState,
    #[serde(rename = "breakdowns")]
    failures: Vec<RecordedFailure>,
}

#[derive(PartialEq, Deserialize)]
enum OldState {
    Running,
    Stopped,
    Error,
}

impl OldPipelines {
    pub fn read(folder: &Path) -> Result<Option<Self>> {
        read_versioned(&folder.join(FILE), VERSION)
    }

    /// Passes over those that are there already, as after a crash between writing and removing.
    pub fn add_to(self, stored: &mut StoredConnectors) {
        for (database, pipelines) in self.databases {
            let scope = if database.is_empty() { OWN_SCOPE } else { &database };
            for (name, old) in pipelines {
                if pipeline::find(&stored.connectors, scope, &name).is_none() {
                    let connector =
                        pipeline::free_name(&name, |name| stored.connectors.contains_key(name));
                    let migrated = old.migrate(scope, &connector);
                    stored.connectors.insert(connector, migrated);
                }
            }
        }
    }

    pub fn remove(folder: &Path) -> Result<()> {
        let path = folder.join(FILE);
        std::fs::remove_file(&path).map_err(|error| {
            let path = path.display();
            Error::fatal(format!("cannot remove {path}: {error}; it is migrated, so delete it"))
        })
    }
}

impl OldPipeline {
    fn migrate(self, scope: &str, connector: &str) -> StoredConnector {
        let config = self.config.into_iter().collect();
        let mut config = pipeline::config_of(&Definition { config, credentials: self.credentials });
        config.set(SCOPE.name, scope);
        if config.is_set(&keys::URL) {
            config.set(keys::PIPELINE_ID.name, pipeline::new_id());
        }
        pipeline::rename(&mut config, connector);
        StoredConnector {
            config: config.values().clone(),
            target: if self.state == OldState::Running { Target::Started } else { Target::Stopped },
            is_trusted: true,
            has_failed: self.state == OldState::Error,
            failures: self.failures,
        }
    }
}
