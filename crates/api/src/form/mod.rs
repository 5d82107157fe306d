//! The keys that a config may have, laid out for the tools that build a form from them.

mod connect;
mod field;

use std::collections::{BTreeMap, BTreeSet};

use offtake_core::config::{self, Config, Key, Kind, NAME, Problems, Support, TOPIC};
use offtake_format::keys::{
    HEADER_CONVERTER, KEY_CONVERTER, NEGATE, OUTPUT, PLUGIN_VERSION, PREDICATE, PREDICATE_LIST,
    ROWS, SHAPES, TRANSFORM_LIST, TYPE, VALUE_CONVERTER,
};
use offtake_format::{Plugin, PluginType};
use offtake_runtime::{Planner, Plugins, keys};
use serde_json::{Value, json};

use self::connect::{COMMON, ERRORS, TOPIC_CREATION};
use self::field::{Field, Importance};

const INPUT_FORMAT: &str = "input.format";
const CLIENT_OVERRIDES: [&str; 4] =
    ["producer.override.", "admin.override.", "consumer.override.", "destination.kafka."];
/// A request's body could list a hundred thousand transforms, each of which makes several fields.
const MOST_ALIASES: usize = 200;

/// Keys whose default follows from other keys, or whose mere presence means something.
const NO_FIXED_DEFAULT: &[&str] = &[
    "aws.role.session.name",
    "cps.endpoint",
    "destination.file.partition",
    "destination.sql.rounding",
    "kinesis.kpl.deaggregate",
    "kinesis.record.shape",
    "kinesis.region",
    NEGATE.name,
];

pub struct Form<'a> {
    config: &'a Config,
    fields: Vec<Field>,
    /// Each field's place, by its name.
    places: BTreeMap<String, usize>,
}

impl<'a> Form<'a> {
    /// A connector's form. Its values decide which fields there are, and which of them apply.
    pub fn of(planner: &Planner, config: &'a Config) -> Self {
        let mut form = Self::empty(config);
        let source = config.text(&keys::CLASS).and_then(|class| planner.plugins.source(class));
        let source_keys = source.map(|source| source.keys).unwrap_or_default();
        for field in form.add("", source_keys, "Source") {
            field.importance =
                if field.key.required { Importance::High } else { Importance::Medium };
        }
        let destination = planner.destination_of(config).map(|plugin| plugin.name);
        let is_to_kafka = destination == Some("kafka");
        form.add_common(is_to_kafka && !source_keys.iter().any(|key| key.matches("topic")));
        form.add_destinations(planner.plugins, destination);
        form.add_output();

        let plugins = offtake_format::plugins();
        form.add_converters(&plugins);
        form.add_aliases(&PREDICATE_LIST, "Predicates", PluginType::Predicate, &plugins);
        form.add_aliases(&TRANSFORM_LIST, "Transforms", PluginType::Transformation, &plugins);

        let kafka_only = form.fields.len();
        form.add_topic_creation();
        form.add_client_overrides();
        for field in &mut form.fields[kafka_only..] {
            field.applies &= is_to_kafka;
        }
        form.lay_out_as_connect();
        form
    }

    /// The settings of a converter, a transform or a predicate on its own.
    pub fn of_plugin(plugin: &Plugin, config: &'a Config) -> Self {
        let mut form = Self::empty(config);
        form.add("", &plugin.keys, "Settings");
        form
    }

    pub fn field(&self, name: &str) -> Option<&Field> {
        self.places.get(name).map(|place| &self.fields[*place])
    }

    pub fn definitions(&self) -> Vec<Value> {
        let mut sizes = BTreeMap::new();
        let mut definitions = Vec::new();
        for field in &self.fields {
            let size = sizes.entry(&field.group).or_insert(0);
            *size += 1;
            definitions.push(field.definition(*size));
        }
        definitions
    }

    /// Connect's `ConfigInfos`. Every error is under some field, since tools show no others.
    pub fn report(mut self, problems: &Problems) -> Value {
        let mut errors: BTreeMap<_, Vec<_>> = BTreeMap::new();
        for error in problems.errors() {
            let name = if error.key.is_empty() { keys::CLASS.name } else { &error.key };
            errors.entry(name).or_default().push(error.message.as_str());
        }
        for name in errors.keys() {
            let key = Key::text("", "Its errors say what is wrong with it.");
            // A misspelt key may hold a secret.
            self.push(Field { shows_value: false, ..Field::new((*name).to_owned(), key, "Other") });
        }
        let entry = |(field, definition): (&Field, Value)| {
            let errors = errors.get(field.name.as_str()).cloned().unwrap_or_default();
            json!({"definition": definition, "value": field.value(self.config, errors)})
        };
        let configs: Vec<_> = self.fields.iter().zip(self.definitions()).map(entry).collect();
        let mut seen = BTreeSet::new();
        let groups = self.fields.iter().map(|field| &field.group);
        let groups: Vec<_> = groups.filter(|group| seen.insert(*group)).collect();
        json!({
            "name": self.config.text(&keys::CLASS),
            "error_count": problems.errors().count(),
            "groups": groups,
            "configs": configs,
        })
    }

    fn empty(config: &'a Config) -> Self {
        Self { config, fields: Vec::new(), places: BTreeMap::new() }
    }

    /// The first field of a name stays.
    fn push(&mut self, field: Field) {
        if !self.places.contains_key(&field.name) {
            self.places.insert(field.name.clone(), self.fields.len());
            self.fields.push(field);
        }
    }

    fn field_mut(&mut self, name: &str) -> Option<&mut Field> {
        self.places.get(name).map(|place| &mut self.fields[*place])
    }

    /// Returns the new fields.
    fn add(&mut self, prefix: &str, keys: &[Key], group: &str) -> &mut [Field] {
        let first = self.fields.len();
        for key in keys.iter().filter(|key| key.kind != Kind::Family) {
            let mut names: Vec<_> = key.names().map(|name| format!("{prefix}{name}")).collect();
            match key.support {
                // A form that wrote another spelling beside the config's would make the two differ.
                Support::Full => {
                    let used = names.iter().position(|name| self.config.get(name).is_some());
                    names = vec![names.swap_remove(used.unwrap_or(0))];
                }
                Support::NoEffect => {}
                Support::Refused => continue,
            }
            for name in names {
                let offers_default = !NO_FIXED_DEFAULT.contains(&key.name);
                self.push(Field { offers_default, ..Field::new(name, *key, group) });
            }
        }
        &mut self.fields[first..]
    }

    /// Makes the fields from `first` on the dependents of the one called `name`.
    fn add_dependents(&mut self, name: &str, first: usize) {
        let names = self.fields[first..].iter().map(|field| field.name.clone());
        let names = names.filter(|other| other != name).collect();
        if let Some(field) = self.field_mut(name) {
            field.dependents = names;
        }
    }

    fn add_common(&mut self, needs_topic: bool) {
        self.add("", &[NAME.required()], COMMON);
        for field in
            self.add("", &[Key { required: needs_topic, ..TOPIC }, keys::DESTINATION], COMMON)
        {
            field.importance = Importance::High;
        }
        // Over REST, the initial state stands beside the config.
        let is_common = |key: &&Key| **key != keys::INITIAL_STATE && !OUTPUT.contains(key);
        for key in Plugins::common_keys().filter(is_common) {
            self.add("", &[*key], if key.name.starts_with("errors.") { ERRORS } else { COMMON });
        }
    }

    fn add_destinations(&mut self, plugins: Plugins, chosen: Option<&str>) {
        let first = self.fields.len();
        for plugin in plugins.destinations {
            for field in self.add("", plugin.keys, &format!("Destination: {}", plugin.name)) {
                field.applies &= chosen == Some(plugin.name);
            }
        }
        self.add_dependents(keys::DESTINATION.name, first);
        if let Some(field) = self.field_mut(keys::DESTINATION.name) {
            field.choices = plugins.destinations.iter().map(|plugin| plugin.name).collect();
        }
    }

    /// Any `output.*` key turns the converters off, and any `input.format.*` key turns rows on. So
    /// none of them offers its default.
    fn add_output(&mut self) {
        let first = self.fields.len();
        let has_rows = offtake_format::keys_for(self.config)[0] == ROWS;
        let mut parts =
            [(OUTPUT, "Output", !has_rows), (ROWS, "Rows", has_rows), (SHAPES, "Rows", has_rows)];
        // Both kinds of output have an `output.format`, and the one in use must come first.
        parts.sort_by_key(|(_, _, is_in_use)| !is_in_use);
        for (keys, group, is_in_use) in parts {
            for field in self.add("", keys, group) {
                field.offers_default = false;
                field.applies &= is_in_use;
            }
        }
        self.add_dependents(INPUT_FORMAT, first);
        if let Some(field) = self.field_mut(INPUT_FORMAT) {
            (field.applies, field.key.required) = (true, has_rows);
            field.importance = Importance::Medium;
        }
    }

    fn add_converters(&mut self, plugins: &[Plugin]) {
        for (key, kind, group) in [
            (KEY_CONVERTER, PluginType::Converter, "Key converter"),
            (VALUE_CONVERTER, PluginType::Converter, "Value converter"),
            (HEADER_CONVERTER, PluginType::HeaderConverter, "Header converter"),
        ] {
            let prefix = format!("{}.", key.name);
            self.add(&prefix, &[PLUGIN_VERSION], COMMON);
            self.add_plugin(key.name, &prefix, group, kind, plugins);
        }
    }

    /// Adds the fields of each transform, or each predicate, that `list` names.
    fn add_aliases(&mut self, list: &Key, title: &str, kind: PluginType, plugins: &[Plugin]) {
        let (config, first) = (self.config, self.fields.len());
        for alias in config.list(list).into_iter().take(MOST_ALIASES) {
            let (prefix, group) = (format!("{}.{alias}.", list.name), format!("{title}: {alias}"));
            self.add(&prefix, &[TYPE, PLUGIN_VERSION], &group);
            self.add_plugin(&format!("{prefix}{}", TYPE.name), &prefix, &group, kind, plugins);
            if kind == PluginType::Transformation {
                self.add(&prefix, &[PREDICATE, NEGATE], &group);
            }
        }
        self.add_dependents(list.name, first);
    }

    /// Has the field called `name` offer the classes of `kind`, and adds the chosen one's settings.
    fn add_plugin(
        &mut self,
        name: &str,
        prefix: &str,
        group: &str,
        kind: PluginType,
        plugins: &[Plugin],
    ) {
        let offered: Vec<_> = plugins.iter().filter(|plugin| plugin.kind == kind).collect();
        if let Some(field) = self.field_mut(name) {
            field.type_name = "CLASS";
            field.choices = offered.iter().map(|plugin| plugin.class).collect();
        }
        let class = self.config.get(name).unwrap_or_default();
        let chosen =
            offered.iter().find(|plugin| config::find_class(class, [plugin.class]).is_some());
        if let Some(plugin) = chosen {
            let first = self.fields.len();
            self.add(prefix, &plugin.keys, group);
            self.add_dependents(name, first);
        }
    }

    fn add_topic_creation(&mut self) {
        let config = self.config;
        self.add("", &[connect::CREATION_GROUPS], TOPIC_CREATION);
        self.add("topic.creation.default.", connect::CREATION_SIZES, TOPIC_CREATION);
        let first = self.fields.len();
        let names = config.list(&connect::CREATION_GROUPS).into_iter();
        for name in names.filter(|name| *name != "default").take(MOST_ALIASES) {
            let keys = [connect::CREATION_PATTERNS, connect::CREATION_SIZES].concat();
            self.add(
                &format!("topic.creation.{name}."),
                &keys,
                &format!("{TOPIC_CREATION}: {name}"),
            );
        }
        self.add_dependents(connect::CREATION_GROUPS.name, first);
    }

    /// As in Connect, only those that the config sets.
    fn add_client_overrides(&mut self) {
        const HELP: &str = "A Java client setting, laid over the worker's.";
        let config = self.config;
        for name in config.values().keys() {
            if CLIENT_OVERRIDES.iter().any(|prefix| name.starts_with(prefix)) {
                let is_secret = offtake_core::secrets::holds_secret(&[], name, "");
                let key = if is_secret { Key::secret("", HELP) } else { Key::text("", HELP) };
                self.push(Field::new(name.clone(), key, "Kafka clients"));
            }
        }
    }

    fn lay_out_as_connect(&mut self) {
        for (name, group, type_name, title, importance) in connect::LAYOUT.iter().copied() {
            if let Some(field) = self.field_mut(name) {
                (field.group, field.display_name) = (group.to_owned(), title.to_owned());
                (field.type_name, field.importance) = (type_name, importance);
            }
        }
    }
}
