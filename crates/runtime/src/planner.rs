//! Turns a connector's config into something that can run, or into a list of its problems.

use std::sync::Arc;
use std::time::Duration;

use offtake_core::config::{self, Config, EXACTLY_ONCE, Key, Kind, NAME, Problems, TOPIC};
use offtake_core::{DestinationPlan, DestinationPlugin, Medium, SourcePlan, SourcePlugin};
use offtake_format::{Encoder, Target};

use crate::references::Providers;
use crate::watched::WatchedPlan;
use crate::{confine, dead_letters, keys};

const SECRET_WORDS: [&str; 7] =
    ["password", "secret", "token", "jaas", "keystore.key", "user.info", "auth"];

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

    /// Every key that some connector may have.
    pub fn connector_keys(self) -> impl Iterator<Item = &'static Key> {
        let of_plugins = self
            .sources
            .iter()
            .map(|plugin| plugin.keys)
            .chain(self.destinations.iter().map(|plugin| plugin.keys));
        Self::common_keys().chain(offtake_rows::KEYS).chain(of_plugins.flatten())
    }

    /// `config` as it may be shown. Keys within families have no definitions, and go by their names.
    pub fn masked(self, config: &Config) -> Config {
        let mask = |(name, value): (&String, &String)| {
            let is_secret = match self
                .connector_keys()
                .find(|key| key.kind != Kind::Family && key.matches(name))
            {
                Some(key) => key.kind == Kind::Secret,
                None => SECRET_WORDS.iter().any(|word| name.to_lowercase().contains(word)),
            };
            // An `@` may end the password in a URL.
            let has_password = name.contains("url") && value.contains('@');
            (
                name.clone(),
                if is_secret || has_password { "[hidden]".to_owned() } else { value.clone() },
            )
        };
        config.values().iter().map(mask).collect()
    }

    pub fn worker_keys(self) -> impl Iterator<Item = &'static Key> {
        let of_destinations = self.destinations.iter().flat_map(|plugin| plugin.worker_keys);
        keys::WORKER.iter().chain(offtake_format::keys::CONVERTERS).chain(of_destinations)
    }
}

/// A connector whose config has passed every check that needs no network.
pub struct ConnectorPlan {
    pub name: Arc<str>,
    /// With its references resolved.
    pub config: Config,
    pub topic: String,
    pub task_count: u32,
    /// Whether records and offsets go to Kafka in one transaction.
    pub is_transactional: bool,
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
        self.plan_resolved(&self.providers.resolve(config, problems), problems)
    }

    /// As `plan`, for a config that came over REST: it may use only the providers that the worker
    /// lists, and only files in the folders that the worker allows.
    pub fn plan_confined(&self, config: &Config, problems: &mut Problems) -> Option<ConnectorPlan> {
        let config = self.providers.resolve_declared(config, problems);
        let keys: Vec<_> = self.plugins.connector_keys().collect();
        let mut outside = Problems::default();
        confine::check(&config, &keys, &self.worker, &mut outside);
        if outside.has_errors() {
            // Planning would read those files.
            problems.absorb("", outside);
            return None;
        }
        self.plan_resolved(&config, problems)
    }

    fn plan_resolved(&self, config: &Config, problems: &mut Problems) -> Option<ConnectorPlan> {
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
        let medium = destination.as_ref().map(|plan| plan.medium());
        let source = source?;
        let converts = !offtake_rows::applies(config)
            && medium.is_some_and(|medium| {
                offtake_format::uses_converters(config, &self.worker, medium)
            });
        let source = source.clone().for_converters().filter(|_| converts).unwrap_or(source);
        if source.keeps_key_order()
            && let Some((key, how)) = destination.as_ref().and_then(|plan| plan.reorders())
        {
            problems.warn(key, format!("{how}, so records of one key may arrive out of order"));
        }
        let target = Target {
            shape: source.shape(),
            // Without a destination the output keys can still be checked, by the most lenient rules.
            medium: medium.unwrap_or(Medium::Kafka),
            topic: config.text(&TOPIC).unwrap_or(name),
        };
        let plan = ConnectorPlan {
            name: name.into(),
            config: config.clone(),
            topic: target.topic.to_owned(),
            is_transactional: self.check_exactly_once(config, &*source, target.medium, problems),
            task_count: config.int::<u32>(&keys::TASKS).min(source.max_tasks()),
            encoder: match offtake_rows::applies(config) {
                true => offtake_rows::plan(config, target, problems)?,
                false => offtake_format::plan(config, &self.worker, target, problems)?,
            },
            source,
            destination: Arc::new(WatchedPlan(destination?)),
            budget: config.int(&keys::BUDGET),
            bad_records,
            retry_cap: config.millis(&keys::RETRY_CAP),
        };
        (!problems.has_errors()).then_some(plan)
    }

    /// Whether the connector uses Kafka's transactions.
    fn check_exactly_once(
        &self,
        config: &Config,
        source: &dyn SourcePlan,
        medium: Medium,
        problems: &mut Problems,
    ) -> bool {
        let is_transactional =
            medium == Medium::Kafka && self.worker.choice(&EXACTLY_ONCE) == "enabled";
        if config.choice(&keys::EXACTLY_ONCE_SUPPORT) == "required" && medium != Medium::Table {
            let obstacle = match medium {
                // A source whose partition is null has no position to resume from.
                Medium::Kafka if source.check_offset(None, None).is_ok() => {
                    "this source can redeliver a message that a transaction has committed"
                }
                Medium::Kafka if is_transactional => return true,
                Medium::Kafka => "the worker's exactly.once.source.support is not enabled",
                _ => "this destination has no transactions",
            };
            problems.error(
                keys::EXACTLY_ONCE_SUPPORT.name,
                format!("is required, but {obstacle}; change that, or set it to requested"),
            );
        }
        is_transactional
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
