//! Turns a connector's config into something that can run, or into a list of its problems.

use std::sync::Arc;
use std::time::Duration;

use offtake_core::config::{self, Config, Key, NAME, Problems, TOPIC};
use offtake_core::{DestinationPlan, DestinationPlugin, SourcePlan, SourcePlugin};
use offtake_format::{Encoder, Target};

use crate::references::Providers;
use crate::{dead_letters, keys};

/// The sources and destinations that a binary has.
#[derive(Clone, Copy)]
pub struct Plugins {
    pub sources: &'static [SourcePlugin],
    pub destinations: &'static [DestinationPlugin],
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

    pub fn worker_keys(self) -> impl Iterator<Item = &'static Key> {
        let of_destinations = self.destinations.iter().flat_map(|plugin| plugin.worker_keys);
        keys::WORKER.iter().chain(offtake_format::keys::CONVERTERS).chain(of_destinations)
    }
}

/// A connector whose config has passed every check that needs no network.
pub struct ConnectorPlan {
    pub name: Arc<str>,
    pub task_count: u32,
    pub source: Arc<dyn SourcePlan>,
    pub encoder: Arc<dyn Encoder>,
    pub destination: Arc<dyn DestinationPlan>,
    pub budget: u32,
    pub bad_records: dead_letters::Policy,
    pub retry_cap: Duration,
}

/// Plans connectors for one worker.
pub struct Planner {
    pub plugins: Plugins,
    /// With its references resolved.
    pub worker: Config,
    providers: Providers,
}

impl Planner {
    /// Reports the problems of the worker's own config.
    pub fn new(plugins: Plugins, worker: &Config, problems: &mut Problems) -> Self {
        let providers = Providers::new(worker, problems);
        let worker = providers.resolve(worker, problems);
        config::check(&worker, &plugins.worker_keys().collect::<Vec<_>>(), problems);
        offtake_format::check_worker(&worker, problems);
        for plugin in plugins.destinations {
            (plugin.check_worker)(&worker, problems);
        }
        Self { plugins, worker, providers }
    }

    /// References are resolved anew at each call. `None` if any error was reported.
    pub fn plan(&self, config: &Config, problems: &mut Problems) -> Option<ConnectorPlan> {
        let config = &self.providers.resolve(config, problems);
        let source = self.choose_source(config, problems);
        let destination = self.choose_destination(config, problems);
        self.check_keys(config, source, destination, problems);
        let name = config.text(&NAME).unwrap_or_default();
        if name.is_empty() || name.contains(char::is_control) {
            problems.invalid(config, &NAME, "a name with no control characters");
        }
        let source = source.and_then(|plugin| (plugin.plan)(config, problems));
        let destination =
            destination.and_then(|plugin| (plugin.plan)(config, &self.worker, problems));
        let bad_records = dead_letters::Policy::plan(self, config, problems);
        let source = source?;
        if source.keeps_key_order()
            && let Some((key, how)) = destination.as_ref().and_then(|plan| plan.reorders())
        {
            problems.warn(key, format!("{how}, so records of one key may arrive out of order"));
        }
        let target = Target {
            shape: source.shape(),
            // Without a destination the output keys can still be checked, by the most lenient rules.
            medium: destination.as_ref().map_or(offtake_core::Medium::Kafka, |plan| plan.medium()),
            topic: config.text(&TOPIC).unwrap_or(name),
        };
        let plan = ConnectorPlan {
            name: name.into(),
            task_count: config.int::<u32>(&keys::TASKS).min(source.max_tasks()),
            encoder: match offtake_rows::applies(config) {
                true => offtake_rows::plan(config, target, problems)?,
                false => offtake_format::plan(config, &self.worker, target, problems)?,
            },
            source,
            destination: destination?,
            budget: config.int(&keys::BUDGET),
            bad_records,
            retry_cap: config.millis(&keys::RETRY_CAP),
        };
        (!problems.has_errors()).then_some(plan)
    }

    fn choose_source(
        &self,
        config: &Config,
        problems: &mut Problems,
    ) -> Option<&'static SourcePlugin> {
        let plugin = self.plugins.source(config.text(&keys::CLASS)?);
        if plugin.is_none() {
            let classes: Vec<_> =
                self.plugins.sources.iter().map(|plugin| plugin.classes[0]).collect();
            problems.invalid(
                config,
                &keys::CLASS,
                format!(
                    "one of {}; Java plugins and sink connectors cannot be loaded",
                    classes.join(", ")
                ),
            );
        }
        plugin
    }

    fn choose_destination(
        &self,
        config: &Config,
        problems: &mut Problems,
    ) -> Option<&'static DestinationPlugin> {
        let default =
            if self.worker.get("bootstrap.servers").is_some() { "kafka" } else { "stdout" };
        let name = config.text(&keys::DESTINATION).unwrap_or(default);
        let plugin =
            self.plugins.destinations.iter().find(|plugin| plugin.name.eq_ignore_ascii_case(name));
        if plugin.is_none() {
            let names: Vec<_> =
                self.plugins.destinations.iter().map(|plugin| plugin.name).collect();
            problems.invalid(config, &keys::DESTINATION, format!("one of {}", names.join(", ")));
        }
        plugin
    }

    fn check_keys(
        &self,
        config: &Config,
        source: Option<&SourcePlugin>,
        destination: Option<&DestinationPlugin>,
        problems: &mut Problems,
    ) {
        let of_plugins = source
            .map(|plugin| plugin.keys)
            .into_iter()
            .chain(destination.map(|plugin| plugin.keys));
        let mut keys: Vec<_> = Plugins::common_keys().chain(of_plugins.flatten()).collect();
        if offtake_rows::applies(config) {
            keys.retain(|key| !offtake_format::keys::OUTPUT.contains(key));
            keys.extend(offtake_rows::KEYS);
        }
        let mut checked = config.clone();
        for name in config.values().keys().filter(|name| !keys.iter().any(|key| key.matches(name)))
        {
            let has = |keys: &[Key]| keys.iter().any(|key| key.matches(name));
            if let Some(other) = self.plugins.destinations.iter().find(|plugin| has(plugin.keys)) {
                let message = format!("applies only with destination.type={}", other.name);
                // With no type given, records would go somewhere that their owner did not mean.
                if name.starts_with("destination.") && !config.is_set(&keys::DESTINATION) {
                    problems.error(name, format!("{message}; set that too"));
                } else if destination.is_some() {
                    problems.warn(name, message);
                }
                checked.remove(name);
            } else if source.is_none() && self.plugins.sources.iter().any(|plugin| has(plugin.keys))
            {
                checked.remove(name);
            }
        }
        config::check(&checked, &keys, problems);
    }
}
