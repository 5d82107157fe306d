//! `topic.creation.*`: the topics that a connector creates before it first writes to them.

use std::sync::Arc;

use offtake_core::config::{self, Config, Key, Problems};
use offtake_core::{Error, Result, TaskMetrics};
use offtake_java::Pattern;
use rdkafka::admin::{NewTopic, TopicReplication};

use crate::admin;
use crate::client::ClientSettings;

pub const ENABLE: Key = Key::flag(
    "topic.creation.enable",
    true,
    "Let connectors that have `topic.creation.*` settings create their topics.",
);
pub const SETTINGS: Key = Key::family(
    "topic.creation.",
    "Create missing topics: `default.partitions`, `default.replication.factor`, any topic setting, and further `groups`.",
);

const GROUPS: Key = Key::list("groups", "");
const DEFAULT: &str = "default";
const INCLUDE: Key = Key::list("include", "");
const EXCLUDE: Key = Key::list("exclude", "");
const PARTITIONS: Key = Key::int("partitions", -1, i32::MAX as i64, "");
const REPLICAS: Key = Key::int("replication.factor", -1, i16::MAX as i64, "");

struct Group {
    include: Vec<Pattern>,
    exclude: Vec<Pattern>,
    partitions: i32,
    replicas: i32,
    topic_settings: Config,
}

pub struct Creation {
    /// The first that matches wins.
    groups: Vec<Group>,
    default: Group,
    admin: ClientSettings,
}

impl Creation {
    /// `None` when topics are left to the broker.
    pub fn plan(
        config: &Config,
        worker: &Config,
        admin: &ClientSettings,
        problems: &mut Problems,
    ) -> Option<Arc<Self>> {
        let settings = config.under(SETTINGS.name);
        let first = format!("{}{}", SETTINGS.name, settings.values().keys().next()?);
        if !worker.flag(&ENABLE) {
            problems.warn(&first, format!("has no effect: the worker's {} is false", ENABLE.name));
            return None;
        }
        let mut names = settings.list(&GROUPS);
        names.retain(|name| *name != DEFAULT);
        let mut found = Problems::default();
        for key in settings.values().keys().filter(|key| *key != GROUPS.name) {
            if !names.iter().chain(&[DEFAULT]).any(|name| key.starts_with(&format!("{name}."))) {
                found.warn(key, "has no effect: it belongs to no group of topic.creation.groups");
            }
        }
        let default = Group::read(&settings, DEFAULT, None, &mut found);
        let read = |name: &&str| Group::read(&settings, name, Some(&default), &mut found);
        let groups = names.iter().map(read).collect();
        problems.absorb(SETTINGS.name, found);
        Some(Arc::new(Self { groups, default, admin: admin.clone() }))
    }

    /// Leaves a topic that exists as it is.
    pub async fn create(&self, topic: &str, monitor: &TaskMetrics) -> Result<()> {
        let new = self.new_topic(topic)?;
        let create = || admin::create_topic(&self.admin, &new, "topic.creation.*");
        monitor.retry("topic creation", create).await
    }

    fn new_topic<'a>(&'a self, name: &'a str) -> Result<NewTopic<'a>> {
        let any_matches = |patterns: &[Pattern]| {
            let verdicts = patterns.iter().map(|pattern| pattern.matches(name));
            Ok::<_, Error>(
                verdicts.collect::<Result<Vec<_>, _>>().map_err(Error::fatal)?.contains(&true),
            )
        };
        let mut chosen = &self.default;
        for group in self.groups.iter().rev() {
            if any_matches(&group.include)? && !any_matches(&group.exclude)? {
                chosen = group;
            }
        }
        let mut topic =
            NewTopic::new(name, chosen.partitions, TopicReplication::Fixed(chosen.replicas));
        let settings = chosen.topic_settings.values().iter();
        topic.config = settings.map(|(name, value)| (name.as_str(), value.trim())).collect();
        Ok(topic)
    }
}

impl Group {
    /// A group inherits the default's partitions and replicas, but not its topic settings.
    fn read(all: &Config, name: &str, default: Option<&Self>, problems: &mut Problems) -> Self {
        let prefix = format!("{name}.");
        let mut own = all.under(&prefix);
        let mut found = Problems::default();
        let keys = [&INCLUDE, &EXCLUDE, &PARTITIONS, &REPLICAS];
        config::check(&own, &[&keys[..], &[&Key::family("", "")]].concat(), &mut found);
        let mut count = |key: &Key, inherited: Option<i32>| {
            if own.text(key) == Some("0") {
                found.invalid(&own, key, "a positive number, or -1 for the broker's default");
            } else if !own.is_set(key) && inherited.is_none() {
                found.error(key.name, "is required to create topics; -1 is the broker's default");
            }
            inherited.filter(|_| !own.is_set(key)).unwrap_or(own.int(key))
        };
        let partitions = count(&PARTITIONS, default.map(|group| group.partitions));
        let replicas = count(&REPLICAS, default.map(|group| group.replicas));
        let [include, exclude] = [INCLUDE, EXCLUDE].map(|key| {
            let patterns: Option<_> = own.list(&key).into_iter().map(Pattern::new).collect();
            patterns.unwrap_or_else(|| {
                found.invalid(&own, &key, "regular expressions separated by commas");
                Vec::new()
            })
        });
        problems.absorb(&prefix, found);
        keys.iter().for_each(|key| _ = own.remove(key.name));
        Self { include, exclude, partitions, replicas, topic_settings: own }
    }
}
