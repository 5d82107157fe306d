//! The pipelines that are defined in a state folder. The file holds credentials, so only its owner
//! can read it.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use offtake_core::config::Config;
use offtake_core::{OffsetRow, Result};
use offtake_database::Ledger;
use offtake_runtime::state::{read_versioned, write_versioned};
use offtake_sql::{Definition, keys};
use serde::{Deserialize, Serialize};

use super::host::{Breakdown, Pipeline, State, Target};
use crate::exit::{Failure, Outcome, tell};

const FILE: &str = "pipelines.json";
const VERSION: u32 = 1;
const MOST_BREAKDOWNS: usize = 20;

/// Pipelines by their database's scope, and then by name.
#[derive(Default, Serialize, Deserialize)]
struct Content {
    databases: BTreeMap<String, BTreeMap<String, Entry>>,
}

#[derive(Serialize, Deserialize)]
struct Entry {
    config: BTreeMap<String, String>,
    credentials: BTreeSet<String>,
    state: State,
    breakdowns: Vec<Breakdown>,
}

/// One database's part of the file. Only the folder's owner may change it.
pub struct Catalog {
    path: PathBuf,
    scope: String,
}

fn read(path: &Path) -> Result<Content> {
    Ok(read_versioned(path, VERSION)?.unwrap_or_default())
}

impl Catalog {
    pub fn new(state_dir: &Path, target: &Target) -> Self {
        Self { path: state_dir.join(FILE), scope: target.scope.clone() }
    }

    pub fn pipelines(&self) -> Result<Vec<Pipeline>> {
        let pipeline = |Entry { config, credentials, state, breakdowns }| {
            let definition = Definition { config: config.into_iter().collect(), credentials };
            Pipeline { definition, state, breakdowns }
        };
        let entries = read(&self.path)?.databases.remove(&self.scope).unwrap_or_default();
        Ok(entries.into_values().map(pipeline).collect())
    }

    pub fn define(&mut self, definition: &Definition) -> Result<()> {
        self.edit(|entries| {
            let old = entries.remove(definition.name());
            let (state, breakdowns) =
                old.map_or((State::Stopped, Vec::new()), |old| (old.state, old.breakdowns));
            let (config, credentials) =
                (definition.config.values().clone(), definition.credentials.clone());
            entries
                .insert(definition.name().into(), Entry { config, credentials, state, breakdowns });
        })
    }

    pub fn remove(&mut self, name: &str) -> Result<()> {
        self.edit(|entries| drop(entries.remove(name)))
    }

    pub fn set_state(&mut self, name: &str, state: State) -> Result<()> {
        self.edit(|entries| entries.get_mut(name).into_iter().for_each(|entry| entry.state = state))
    }

    pub fn note_breakdown(&mut self, name: &str, message: &str) -> Result<()> {
        self.edit(|entries| {
            if let Some(entry) = entries.get_mut(name) {
                entry.state = State::Error;
                entry.breakdowns.push(Breakdown {
                    at: Some(chrono::Utc::now().timestamp_millis()),
                    message: message.into(),
                });
                entry.breakdowns.drain(..entry.breakdowns.len().saturating_sub(MOST_BREAKDOWNS));
            }
        })
    }

    fn edit(&mut self, change: impl FnOnce(&mut BTreeMap<String, Entry>)) -> Result<()> {
        let mut content = read(&self.path)?;
        change(content.databases.entry(self.scope.clone()).or_default());
        write_versioned(&self.path, VERSION, &content)
    }
}

/// The offsets of the pipelines that are defined in this state folder and load tables. A database
/// that cannot be reached does not hide the others.
pub async fn offsets(state_dir: &Path) -> Outcome<Vec<OffsetRow>> {
    let mut rows = Vec::new();
    for (scope, entries) in read(&state_dir.join(FILE))?.databases {
        for (name, entry) in entries {
            let config: Config = entry.config.into_iter().collect();
            if let Some(url) = config.text(&keys::URL) {
                let url = Some(url).filter(|_| !scope.is_empty());
                match stored_offsets(
                    &name,
                    url,
                    config.text(&keys::CA_FILE).map(Path::new),
                    state_dir,
                )
                .await
                {
                    Ok(found) => rows.extend(found),
                    Err(Failure::Run(cause) | Failure::Usage(cause)) => {
                        tell(format!("warning: the offsets of {name} are not listed: {cause}"))
                    }
                }
            }
        }
    }
    Ok(rows)
}

async fn stored_offsets(
    name: &str,
    url: Option<&str>,
    ca_file: Option<&Path>,
    state_dir: &Path,
) -> Outcome<Vec<OffsetRow>> {
    let mut database = Target::new(url, ca_file, state_dir)?.connect().await?;
    database.prepare_ledger().await?;
    Ok(OffsetRow::list(name, &Ledger { database: &mut database, connector: name }.offsets().await?))
}
