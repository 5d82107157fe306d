//! The plugins of a binary, and the config keys that they add up to.

use offtake_core::config::{self, Config, Key};
use offtake_core::secrets::{HIDDEN, holds_secret};
use offtake_core::{DestinationPlugin, SourcePlugin};

use crate::{dead_letters, keys};

/// The sources and destinations that a binary has.
#[derive(Clone, Copy)]
pub struct Plugins {
    pub sources: &'static [SourcePlugin],
    pub destinations: &'static [DestinationPlugin],
    /// The worker's keys that other parts of the binary read, such as the REST API's.
    pub more_worker_keys: &'static [Key],
}

impl Plugins {
    pub fn source(self, class: &str) -> Option<&'static SourcePlugin> {
        self.sources
            .iter()
            .find(|plugin| config::find_class(class, plugin.classes.iter().copied()).is_some())
    }

    /// The keys that any connector may have, apart from its source's and its destination's.
    pub fn common_keys() -> impl Iterator<Item = &'static Key> {
        use offtake_format::keys::{CONVERTERS, OUTPUT, TRANSFORMS};
        [keys::CONNECTOR, dead_letters::KEYS, OUTPUT, CONVERTERS, TRANSFORMS].into_iter().flatten()
    }

    /// Every key that some connector may have.
    pub fn connector_keys(self) -> impl Iterator<Item = &'static Key> {
        let of_plugins = self
            .sources
            .iter()
            .map(|plugin| plugin.keys)
            .chain(self.destinations.iter().map(|plugin| plugin.keys));
        Self::common_keys()
            .chain(offtake_format::keys::ROWS)
            .chain(offtake_format::keys::SHAPES)
            .chain(of_plugins.flatten())
    }

    /// `config` as it may be shown.
    pub fn masked(self, config: &Config) -> Config {
        let keys: Vec<_> = self.connector_keys().collect();
        let mut masked = config.clone();
        for (name, value) in config.values() {
            if holds_secret(&keys, name, value) {
                masked.set(name, HIDDEN);
            }
        }
        masked
    }

    pub fn worker_keys(self) -> impl Iterator<Item = &'static Key> {
        let of_destinations = self.destinations.iter().flat_map(|plugin| plugin.worker_keys);
        let own = [keys::WORKER, self.more_worker_keys, offtake_format::keys::CONVERTERS];
        own.into_iter().flatten().chain(of_destinations)
    }
}
