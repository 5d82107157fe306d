//! A pipeline is a connector whose config has a few `pipeline.*` keys.

use std::collections::{BTreeMap, BTreeSet};

use offtake_core::config::{Config, Key, NAME};
use offtake_runtime::keys::PIPELINE_NAME;
use offtake_runtime::state::{RecordedFailure, StoredConnector};
use offtake_sql::{Definition, keys};

pub const SCOPE: Key =
    Key::text("pipeline.database", "Which of a state folder's databases the pipeline belongs to.");
const MASKED: Key = Key::text("pipeline.masked", "The keys of `CREDENTIALS`, as a JSON array.");

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum State {
    Running,
    Stopped,
    Error,
}

pub struct Pipeline {
    /// Its connector's name. That is its own name, unless another connector had taken it.
    pub connector: String,
    pub definition: Definition,
    pub state: State,
    /// `false` for one that is `Running` while no process runs it.
    pub is_active: bool,
    pub failures: Vec<RecordedFailure>,
}

impl Pipeline {
    pub fn name(&self) -> &str {
        self.definition.name()
    }

    /// Whether it loads a table, as opposed to publishing a view.
    pub fn loads_table(&self) -> bool {
        self.definition.config.is_set(&keys::URL)
    }
}

/// The pipeline's own name, which its offsets are kept under.
pub fn name_in(config: &Config) -> &str {
    config.text(&PIPELINE_NAME).or(config.text(&NAME)).unwrap_or_default()
}

pub fn definition_of(mut config: Config) -> Definition {
    let masked = config.remove(MASKED.name).unwrap_or_default();
    let credentials: BTreeSet<String> = serde_json::from_str(&masked).unwrap_or_default();
    config.set(NAME.name, name_in(&config).to_owned());
    config.remove(PIPELINE_NAME.name);
    Definition { config, credentials }
}

pub fn config_of(definition: &Definition) -> Config {
    let mut config = definition.config.clone();
    if !definition.credentials.is_empty() {
        config.set(MASKED.name, serde_json::json!(definition.credentials).to_string());
    }
    config
}

/// Gives a pipeline's config the connector's name `connector`.
pub fn rename(config: &mut Config, connector: &str) {
    let name = name_in(config).to_owned();
    if name != connector {
        config.set(PIPELINE_NAME.name, name);
        config.set(NAME.name, connector);
    }
}

/// The pipeline's name if that is free, and else the first free one of `name@2`, `name@3` and so on.
pub fn free_name(name: &str, is_taken: impl Fn(&str) -> bool) -> String {
    let mut candidate = name.to_owned();
    for number in 2.. {
        if !is_taken(&candidate) {
            break;
        }
        candidate = format!("{name}@{number}");
    }
    candidate
}

pub fn new_id() -> String {
    format!("{:032x}", fastrand::u128(..))
}

pub fn scope_of(connector: &StoredConnector) -> Option<&str> {
    connector.config.get(SCOPE.name).map(String::as_str)
}

/// The name of the connector that is this database's pipeline `name`.
pub fn find(
    connectors: &BTreeMap<String, StoredConnector>,
    scope: &str,
    name: &str,
) -> Option<String> {
    let is_wanted = |connector: &StoredConnector| {
        scope_of(connector) == Some(scope) && name_in(&connector.config()) == name
    };
    connectors.iter().find(|(_, connector)| is_wanted(connector)).map(|(name, _)| name.clone())
}
