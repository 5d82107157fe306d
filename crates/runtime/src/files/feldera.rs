//! Spells Feldera's `input` and `output` blocks as flat keys.
//!
//! A setting's path within its block, behind a prefix, is its key. The plugins list those spellings
//! beside their own, so a problem is reported under the name that its author wrote.

use offtake_core::config::{Config, Problems};
use serde_json::value::RawValue;
use serde_json::{Map, Value};

use crate::keys;

struct Transport {
    side: &'static str,
    name: &'static str,
    /// The key that selects its plugin, and that key's value.
    selects: (&'static str, &'static str),
    prefix: &'static str,
}

const TRANSPORTS: &[Transport] = &[
    Transport {
        side: "input",
        name: "s2_input",
        selects: (keys::CLASS.name, "S2SourceConnector"),
        prefix: "s2",
    },
    Transport {
        side: "output",
        name: "nats_output",
        selects: (keys::DESTINATION.name, "nats"),
        prefix: "destination.nats",
    },
    Transport {
        side: "output",
        name: "file_output",
        selects: (keys::DESTINATION.name, "file"),
        prefix: "destination.file",
    },
];

pub const SIDES: [&str; 2] = ["input", "output"];

/// Lays `flat` over what the blocks say. Each block is a side's name and its JSON object.
pub fn spell(blocks: &[(&str, Box<RawValue>)], flat: Config, problems: &mut Problems) -> Config {
    let mut speller = Speller { config: Config::default(), problems };
    speller.config.set(keys::TOLERANCE.name, "all");
    for (side, text) in blocks {
        match serde_json::from_str(text.get()) {
            Ok(block) => speller.block(side, block),
            Err(error) => speller.problems.error(side, format!("is not valid JSON: {error}")),
        }
    }
    let mut config = speller.config;
    // An output format needs rows. With nothing said about the input, each payload is taken as one.
    let shapes_itself = |name: &String| name == "input.format" || name.starts_with("output.value.");
    if config.get("output.format").is_some()
        && !config.values().keys().chain(flat.values().keys()).any(shapes_itself)
    {
        config.set("input.format", "json");
        config.set("input.format.update_format", "raw");
    }
    config.extend(flat);
    config
}

struct Speller<'a> {
    config: Config,
    problems: &'a mut Problems,
}

impl Speller<'_> {
    fn block(&mut self, side: &str, block: Map<String, Value>) {
        for (member, value) in &block {
            let path = format!("{side}.{member}");
            match (member.as_str(), value) {
                (_, Value::Null) | ("name" | "labels", _) | ("paused", Value::Bool(false)) => {}
                ("transport", _) => self.transport(side, &path, value),
                ("format", _) => {
                    if let Some((name, settings)) = self.named(&path, value) {
                        self.config.set(&path, name);
                        self.settings(&path, settings);
                    }
                }
                ("enable_output_buffer", _) => self.no_effect(&path),
                (tuning, _) if tuning.starts_with("max_") => self.no_effect(&path),
                _ => self
                    .problems
                    .error(&path, "is not supported; a block takes transport and format"),
            }
        }
    }

    fn no_effect(&mut self, path: &str) {
        self.problems.warn(path, "has no effect here. task.buffer.bytes bounds what is in flight.");
    }

    fn transport(&mut self, side: &str, path: &str, value: &Value) {
        let Some((name, settings)) = self.named(path, value) else {
            return;
        };
        let known = || TRANSPORTS.iter().filter(|transport| transport.side == side);
        let Some(transport) = known().find(|transport| transport.name == name) else {
            let names: Vec<_> = known().map(|transport| transport.name).collect();
            let message = format!(
                "found {name:?}; expected {}. For any other system, leave the transport out and put its flat keys in \"config\"",
                names.join(" or ")
            );
            return self.problems.error(&format!("{path}.name"), message);
        };
        self.config.set(transport.selects.0, transport.selects.1);
        self.settings(transport.prefix, settings);
    }

    /// Takes `{"name": ..., "config": {...}}` apart.
    fn named<'v>(&mut self, path: &str, value: &'v Value) -> Option<(&'v str, &'v Value)> {
        let is_whole = value.as_object().is_some_and(|members| {
            members.keys().all(|member| member == "name" || member == "config")
        });
        match (value["name"].as_str(), &value["config"]) {
            (Some(name), settings @ (Value::Object(_) | Value::Null)) if is_whole => {
                Some((name, settings))
            }
            _ => {
                self.problems.error(path, r#"expected {"name": "...", "config": {...}}"#);
                None
            }
        }
    }

    fn settings(&mut self, key: &str, value: &Value) {
        match value {
            Value::Null => {}
            Value::String(text) => self.config.set(key, text),
            Value::Object(members) if !super::takes_json(key) => members
                .iter()
                .for_each(|(name, value)| self.settings(&format!("{key}.{name}"), value)),
            Value::Array(pairs) if key.ends_with(".headers") => {
                for pair in pairs {
                    match (pair["key"].as_str(), pair["value"].as_str()) {
                        (Some(name), Some(value)) => {
                            self.config.set(format!("{key}.{name}"), value)
                        }
                        _ => self
                            .problems
                            .error(key, r#"expected a list of {"key": "...", "value": "..."}"#),
                    }
                }
            }
            Value::Array(items) => {
                match items.iter().map(Value::as_str).collect::<Option<Vec<_>>>() {
                    Some(items) => self.config.set(key, items.join(",")),
                    None => {
                        self.problems.error(key, "found an array that is not a list of strings")
                    }
                }
            }
            _ => self.config.set(key, value.to_string()),
        }
    }
}
