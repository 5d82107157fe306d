//! Reads worker and connector files, and tells them apart by what they hold.

mod feldera;
mod strimzi;
mod yaml;

use std::fmt;
use std::path::Path;

use offtake_core::config::{self, Config, NAME, Problems, TOPIC, properties, text};
use serde::de::{Deserialize, Deserializer, MapAccess, Visitor};
use serde_json::value::RawValue;

use crate::keys;

pub enum ConfigFile {
    Worker(Config),
    /// Its `name` is set.
    Connector(Config),
}

/// One config. A YAML file may hold several.
pub struct Document {
    /// What messages call it.
    pub place: String,
    /// `None` if it is unreadable; otherwise as much of it as made sense.
    pub config: Option<ConfigFile>,
    pub problems: Problems,
}

pub fn read(path: &Path) -> Vec<Document> {
    let (place, mut problems) = (path.display().to_string(), Problems::default());
    let stem = path.file_stem().unwrap_or_default().to_string_lossy();
    let parsed = match text::read(path) {
        Ok(text) if text.trim_start().starts_with("```") => {
            Err("begins with a Markdown fence; remove the ``` lines".into())
        }
        Ok(text) if strimzi::is_manifest(&text) => match strimzi::read(&text, &place) {
            Ok(documents) => return documents,
            Err(cause) => Err(cause),
        },
        text => text.and_then(|text| parse(&text, &stem, &mut problems)),
    };
    let config = parsed.map_err(|cause| problems.error("", cause)).ok();
    vec![Document { place, config, problems }]
}

fn parse(text: &str, stem: &str, problems: &mut Problems) -> Result<ConfigFile, String> {
    let mut config = if text.trim_start().starts_with(['{', '[', '/']) {
        from_json(text, problems)?
    } else if yaml::is_nested(text) {
        let advice =
            "write it as JSON or .properties, or give a container's CONNECT_* variables with --env";
        return Err(format!("is YAML with no apiVersion, and {}; {advice}", strimzi::EXPECTED));
    } else {
        let config = collect(properties::parse(text)?, problems);
        let marks = [keys::CLASS.name, keys::TASKS.name, NAME.name, TOPIC.name];
        if config.values().is_empty() {
            return Err("holds no settings; expected a worker's or a connector's config".into());
        }
        if !config.values().keys().any(|name| config::nearest(name, marks.into_iter()).is_some()) {
            return Ok(ConfigFile::Worker(config));
        }
        config
    };
    if !config.is_set(&NAME) {
        config.set(NAME.name, stem);
    }
    Ok(ConfigFile::Connector(config))
}

/// Reads a connector from Connect's create body, from the flat map or from Feldera's blocks.
pub fn from_json(text: &str, problems: &mut Problems) -> Result<Config, String> {
    let mut members = members(text)?;
    if members.iter().any(|(name, value)| name == "transport" && value.get().starts_with('{')) {
        return Err(
            r#"is a lone Feldera block; put it inside {"input": ...} or {"output": ...}"#.into()
        );
    }
    let mut take_object = |wanted: &str| {
        let index = members
            .iter()
            .position(|(name, value)| name == wanted && value.get().starts_with('{'))?;
        Some(members.remove(index).1)
    };
    let inner = take_object("config");
    let blocks: Vec<_> =
        feldera::SIDES.into_iter().filter_map(|side| Some((side, take_object(side)?))).collect();
    let mut config = match inner {
        Some(inner) => flatten(self::members(inner.get())?, problems),
        None if blocks.is_empty() => return Ok(flatten(members, problems)),
        None => Config::default(),
    };
    if !blocks.is_empty() {
        config = feldera::spell(&blocks, config, problems);
    }
    // What the REST API returns for a connector can be saved and used as it is.
    members.retain(|(name, _)| name != "tasks" && name != "type");
    for (member, value) in flatten(members, problems).values() {
        match (member.as_str(), value.trim()) {
            ("name", "") => {}
            ("name", name) if config.text(&NAME).is_none_or(|inner| inner == name) => {
                config.set(NAME.name, name)
            }
            ("name", _) => {
                problems.error(member, "differs from the name inside \"config\"; keep one")
            }
            ("initial_state", state) => config.set(keys::INITIAL_STATE.name, state),
            _ => problems.error(member, "stands outside \"config\"; move it inside"),
        }
    }
    Ok(config)
}

/// An object's members in file order, repeats included, with their values unparsed.
struct Members(Vec<(String, Box<RawValue>)>);

impl<'de> Deserialize<'de> for Members {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(Members(Vec::new()))
    }
}

impl<'de> Visitor<'de> for Members {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("one object")
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut map: A) -> Result<Self, A::Error> {
        while let Some(member) = map.next_entry()? {
            self.0.push(member);
        }
        Ok(self)
    }
}

fn members(text: &str) -> Result<Vec<(String, Box<RawValue>)>, String> {
    let advice =
        "expected one JSON object, with straight double quotes and no comments or trailing commas";
    match serde_json::from_str::<Members>(text) {
        Ok(members) => Ok(members.0),
        // A type error would quote the value.
        Err(error) if error.is_data() => Err(format!("is not a connector's config; {advice}")),
        Err(error) => Err(format!("is not valid JSON: {error}; {advice}")),
    }
}

fn flatten(members: Vec<(String, Box<RawValue>)>, problems: &mut Problems) -> Config {
    let mut entries = Vec::new();
    for (name, value) in members {
        match value.get().as_bytes().first() {
            Some(b'n') => {}
            Some(b'"') => match serde_json::from_str(value.get()) {
                Ok(text) => entries.push((name, text)),
                Err(error) => problems.error(&name, format!("is not valid text: {error}")),
            },
            Some(b'{' | b'[') if !takes_json(&name) => {
                problems
                    .error(&name, "found an object or array; expected a string, number or boolean");
            }
            _ => entries.push((name, value.get().to_owned())),
        }
    }
    collect(entries, problems)
}

/// Whether a key's value is JSON text, and so may be pasted in as it is: credentials, or S2's start.
fn takes_json(name: &str) -> bool {
    [".json", ".start_from", ".start.from"].iter().any(|ending| name.ends_with(ending))
}

fn collect(entries: Vec<(String, String)>, problems: &mut Problems) -> Config {
    let mut config = Config::default();
    for (name, value) in entries {
        let name = name.trim();
        if config.values().get(name).is_some_and(|earlier| *earlier != value) {
            problems.warn(name, "is set more than once; the last value is used");
        }
        config.set(name, value);
    }
    config
}
