//! Which converter a config names, and with what settings.

use offtake_core::config::{self, Config, Key, Problems};

use crate::keys;

const JSON: &str = "org.apache.kafka.connect.json.JsonConverter";
const STRING: &str = "org.apache.kafka.connect.storage.StringConverter";
const BYTE_ARRAY: &str = "org.apache.kafka.connect.converters.ByteArrayConverter";
const SIMPLE_HEADER: &str = "org.apache.kafka.connect.storage.SimpleHeaderConverter";

const SCHEMAS: Key = Key::flag("schemas.enable", true, "Wrap the value with its schema.");
const JSON_SETTINGS: &[&Key] = &[
    &SCHEMAS,
    &Key::choice("decimal.format", &["BASE64", "NUMERIC"], "How decimals are written."),
    &Key::flag("replace.null.with.default", true, "Write a field's default in place of null."),
    &Key::text("schemas.cache.size", "Schemas are laid out once.").no_effect(),
];
const STRING_SETTINGS: &[&Key] =
    &[&Key::choice("converter.encoding", &["UTF-8", "UTF8"], "The text encoding.")];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Converter {
    Json { schemas: bool },
    String,
    ByteArray,
}

impl Converter {
    /// As in Connect, a connector that names a converter inherits none of the worker's settings.
    pub fn chosen(key: &Key, config: &Config, worker: &Config) -> Option<Self> {
        let config = if config.is_set(key) { config } else { worker };
        let settings = config.under(&format!("{}.", key.name));
        Some(match config::find_class(config.text(key)?, [JSON, STRING, BYTE_ARRAY])? {
            JSON => Self::Json { schemas: settings.flag(&SCHEMAS) },
            STRING => Self::String,
            _ => Self::ByteArray,
        })
    }
}

pub fn check(config: &Config, problems: &mut Problems) {
    let roles = [
        (keys::KEY_CONVERTER, &[JSON, STRING, BYTE_ARRAY][..]),
        (keys::VALUE_CONVERTER, &[JSON, STRING, BYTE_ARRAY]),
        (keys::HEADER_CONVERTER, &[SIMPLE_HEADER, STRING]),
    ];
    for (key, classes) in roles {
        let prefix = format!("{}.", key.name);
        let settings = config.under(&prefix);
        let mut found = Problems::default();
        match config.text(&key).map(|name| config::find_class(name, classes.iter().copied())) {
            Some(Some(JSON)) => config::check(&settings, JSON_SETTINGS, &mut found),
            Some(Some(STRING)) => config::check(&settings, STRING_SETTINGS, &mut found),
            Some(Some(_)) => config::check(&settings, &[], &mut found),
            Some(None) => problems.invalid(
                config,
                &key,
                format!("one of {}; Java classes cannot be loaded", classes.join(", ")),
            ),
            None => {
                for name in settings.values().keys() {
                    found.warn(
                        name,
                        format!("has no effect unless this file also sets {}", key.name),
                    );
                }
            }
        }
        problems.absorb(&prefix, found);
    }
}
