//! Which converters a config names, and with what settings.

use std::sync::Arc;

use offtake_core::config::{self, Config, Key, Problems};

use super::Converter;
use super::avro::AvroConverter;
use super::string::Charset;
use crate::classes::{PLUGIN_VERSION, chosen, connect_class};
use crate::data::{Side, Type};
use crate::keys;
use crate::subjects::{self, Subjects};

const SCHEMAS: Key = Key::flag("schemas.enable", true, "Wrap the value with its schema.");
const JSON: &[Key] = &[
    SCHEMAS,
    Key::choice("decimal.format", &["BASE64", "NUMERIC"], "No record holds a decimal."),
    Key::flag("replace.null.with.default", true, "No field has a default."),
    Key::text("schemas.cache.size", "Schemas need no cache.").no_effect(),
    Key::text("schema.content", "It serves sink connectors.").no_effect(),
];

const ENCODING: Key = Key::choice(
    "converter.encoding",
    &["UTF-8", "UTF8", "UTF-16", "UTF-16BE", "UTF-16LE", "ISO-8859-1", "US-ASCII"],
    "The text encoding.",
);

const METADATA: Key = Key::flag("connect.meta.data", true, "Note Connect's names in the schema.");
const SCRUB: Key = Key::flag("scrub.invalid.names", false, "Rewrite names that Avro forbids.");
const AVRO: &[Key] = &[
    METADATA,
    SCRUB,
    subjects::KEY_STRATEGY,
    subjects::VALUE_STRATEGY,
    Key::flag("enhanced.avro.schema.support", false, "No record holds an enum or a union."),
    Key::text("schemas.cache.config", "Every schema is kept.").no_effect(),
    Key::text("context.name.strategy", "Name the context in schema.registry.url.").refused(),
    Key::text("key.schema.id.serializer", "Ids stand before the data, never in a header.")
        .also(&["value.schema.id.serializer"])
        .or("io.confluent.kafka.serializers.schema.id.PrefixSchemaIdSerializer")
        .refused(),
    Key::family("rule.", "Data contract rules are not built in.")
        .also(&["use.latest.with.metadata", "use.schema.guid"])
        .refused(),
];

#[derive(Clone, Copy)]
pub enum Class {
    Json,
    String,
    ByteArray,
    Binary(Type),
    Avro,
    SimpleHeader,
}

/// The converters that serve keys, values and headers alike.
const GENERAL: [(&str, Class); 9] = [
    (connect_class!("json.JsonConverter"), Class::Json),
    (connect_class!("storage.StringConverter"), Class::String),
    (connect_class!("converters.ByteArrayConverter"), Class::ByteArray),
    (connect_class!("converters.BooleanConverter"), Class::Binary(Type::Boolean)),
    (connect_class!("converters.ShortConverter"), Class::Binary(Type::Int16)),
    (connect_class!("converters.IntegerConverter"), Class::Binary(Type::Int32)),
    (connect_class!("converters.LongConverter"), Class::Binary(Type::Int64)),
    (connect_class!("converters.FloatConverter"), Class::Binary(Type::Float32)),
    (connect_class!("converters.DoubleConverter"), Class::Binary(Type::Float64)),
];

pub fn classes() -> Vec<(&'static str, Class)> {
    GENERAL.into_iter().chain([("io.confluent.connect.avro.AvroConverter", Class::Avro)]).collect()
}

pub fn header_classes() -> Vec<(&'static str, Class)> {
    let simple = (connect_class!("storage.SimpleHeaderConverter"), Class::SimpleHeader);
    [simple].into_iter().chain(GENERAL).collect()
}

pub struct Converters {
    pub key: Option<Converter>,
    pub value: Option<Converter>,
    pub header: Converter,
}

impl Converters {
    pub const NONE: Self = Self { key: None, value: None, header: Converter::SimpleHeader };

    /// As in Connect, a connector that names a converter inherits none of the worker's settings
    /// for it. `check` reports the problems.
    pub fn chosen(config: &Config, worker: &Config) -> Self {
        let [key, value, header] = ROLES.map(|(key, side)| {
            let config = if config.is_set(&key) { config } else { worker };
            read(config, &key, side, &mut Problems::default())
        });
        Self { key, value, header: header.unwrap_or(Converter::SimpleHeader) }
    }
}

const ROLES: [(Key, Option<Side>); 3] = [
    (keys::KEY_CONVERTER, Some(Side::Key)),
    (keys::VALUE_CONVERTER, Some(Side::Value)),
    (keys::HEADER_CONVERTER, None),
];

pub fn check(config: &Config, problems: &mut Problems) {
    for (key, side) in ROLES {
        read(config, &key, side, problems);
        let prefix = format!("{}.", key.name);
        for name in config.under(&prefix).values().keys().filter(|_| !config.is_set(&key)) {
            let message = format!("has no effect unless this file also sets {}", key.name);
            problems.warn(&format!("{prefix}{name}"), message);
        }
    }
}

fn read(
    config: &Config,
    key: &Key,
    side: Option<Side>,
    problems: &mut Problems,
) -> Option<Converter> {
    let classes = if side.is_some() { classes() } else { header_classes() };
    let class = chosen(config, key, &classes, problems)?;
    let prefix = format!("{}.", key.name);
    let settings = config.under(&prefix);
    let mut found = Problems::default();
    let (converter, keys): (_, &[&[Key]]) = match class {
        Class::Json => (Converter::Json { schemas: settings.flag(&SCHEMAS) }, &[JSON]),
        Class::String => {
            (Converter::String(Charset::named(settings.choice(&ENCODING))), &[&[ENCODING]])
        }
        Class::Avro => {
            let avro = AvroConverter {
                subjects: Arc::new(Subjects::plan(&settings, side?, &mut found)),
                metadata: settings.flag(&METADATA),
                scrub: settings.flag(&SCRUB),
            };
            (Converter::Avro(avro), &[AVRO, offtake_registry::KEYS])
        }
        Class::ByteArray => (Converter::ByteArray, &[]),
        Class::Binary(kind) => (Converter::Binary(kind), &[]),
        Class::SimpleHeader => (Converter::SimpleHeader, &[]),
    };
    let keys: Vec<_> = keys.iter().copied().flatten().chain([&PLUGIN_VERSION]).collect();
    config::check(&settings, &keys, &mut found);
    problems.absorb(&prefix, found);
    Some(converter)
}
