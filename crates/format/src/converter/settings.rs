//! Which converters a config names, and with what settings.

use std::sync::Arc;

use offtake_codec::{Names, avro};
use offtake_core::SchemaFormat;
use offtake_core::config::{self, Config, Key, Problems};
use offtake_registry::{Glue, GlueSubject};

use super::Converter;
use super::json::{self, JsonConverter};
use super::registered::{Language, SchemaConverter};
use super::string::Charset;
use crate::classes::{PLUGIN_VERSION, chosen, connect_class};
use crate::data::{Side, Type};
use crate::keys;
use crate::subjects::{self, Subjects};

/// Connect's validation lists it, so configs that came from a form have it.
const CONVERTER_TYPE: Key =
    Key::text("converter.type", "The key that names the converter says what it is for.")
        .no_effect();

const SCHEMAS: Key = Key::flag("schemas.enable", true, "Wrap the value with its schema.");
const DECIMALS: Key =
    Key::choice("decimal.format", &["BASE64", "NUMERIC"], "How a decimal is written.");
const KEEPS_NULLS: Key =
    Key::flag("replace.null.with.default", true, "A null is never replaced with a default.");
const JSON: &[Key] = &[
    SCHEMAS,
    DECIMALS,
    KEEPS_NULLS,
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
    Key::flag("enhanced.avro.schema.support", false, "Enums and unions are always kept."),
];
const PROTOBUF: &[Key] = &[
    Key::flag("optional.for.nullables", true, "A field that may be null is always `optional`."),
    Key::flag("enhanced.protobuf.schema.support", false, "Enums and packages are always kept."),
    Key::flag("wrapper.for.nullables", false, "A field that may be null is `optional` instead.")
        .refused(),
    Key::flag("int.for.enums", false, "An enum is written as one.").refused(),
];
const JSON_SCHEMA: &[Key] = &[
    DECIMALS,
    KEEPS_NULLS,
    Key::flag("use.optional.for.nonrequired", false, "It serves sink connectors.").no_effect(),
    Key::flag("object.additional.properties", true, "Objects allow further properties.").refused(),
];

const REGION: Key = Key::text("region", "The registry's region.").required();
const ENDPOINT: Key = Key::text("endpoint", "Another endpoint, such as an emulator.");
const REGISTRY_NAME: Key = Key::text("registry.name", "The registry.").or("default-registry");
const SCHEMA_NAME: Key = Key::text("schemaName", "The schema's name. The default is the topic's.");
const REGISTERS: Key = Key::flag("schemaAutoRegistrationEnabled", false, "Register new schemas.");
const COMPRESSION: Key = Key::choice("compression", &["NONE", "ZLIB"], "Compress each value.")
    .also(&["compressionType"]);
const COMPATIBILITY: Key = Key::choice(
    "compatibility",
    &["NONE", "DISABLED", "BACKWARD", "BACKWARD_ALL", "FORWARD", "FORWARD_ALL", "FULL", "FULL_ALL"],
    "The rule for a schema that is created.",
)
.or("BACKWARD");
const DESCRIPTION: Key = Key::text("description", "Describes a schema that is created.");
const GLUE: &[Key] = &[
    REGION,
    ENDPOINT,
    REGISTRY_NAME,
    SCHEMA_NAME,
    REGISTERS,
    COMPRESSION,
    COMPATIBILITY,
    DESCRIPTION,
    SCRUB,
    Key::choice("dataFormat", &["AVRO"], "This converter writes only Avro."),
    Key::text("avroRecordType", "It serves sink connectors.").also(&["schemas.enable"]).no_effect(),
    Key::text("cacheSize", "Every id is kept.").also(&["timeToLiveMillis"]).no_effect(),
    Key::text("schemaNameGenerationClass", "Java classes cannot be loaded; set schemaName.")
        .refused(),
    Key::text("assumeRoleArn", "Set the connector's aws.role.arn.").refused(),
];

/// For each converter that uses Confluent's registry.
const CONFLUENT: &[Key] = &[
    SCRUB,
    subjects::KEY_STRATEGY,
    subjects::VALUE_STRATEGY,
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
    Binary(&'static Type),
    Confluent(SchemaFormat),
    GlueAvro,
    SimpleHeader,
}

impl Class {
    pub fn keys(self) -> Vec<Key> {
        let confluent = |own| [own, CONFLUENT, offtake_registry::KEYS].concat();
        match self {
            Self::Json => JSON.to_vec(),
            Self::String => vec![ENCODING],
            Self::Confluent(SchemaFormat::Avro) => confluent(AVRO),
            Self::Confluent(SchemaFormat::Protobuf) => confluent(PROTOBUF),
            Self::Confluent(SchemaFormat::Json) => confluent(JSON_SCHEMA),
            Self::GlueAvro => [GLUE, AVRO].concat(),
            Self::ByteArray | Self::Binary(_) | Self::SimpleHeader => Vec::new(),
        }
    }
}

/// The converters that serve keys, values and headers alike.
const GENERAL: [(&str, Class); 9] = [
    (connect_class!("json.JsonConverter"), Class::Json),
    (connect_class!("storage.StringConverter"), Class::String),
    (connect_class!("converters.ByteArrayConverter"), Class::ByteArray),
    (connect_class!("converters.BooleanConverter"), Class::Binary(&Type::Boolean)),
    (connect_class!("converters.ShortConverter"), Class::Binary(&Type::Int16)),
    (connect_class!("converters.IntegerConverter"), Class::Binary(&Type::Int32)),
    (connect_class!("converters.LongConverter"), Class::Binary(&Type::Int64)),
    (connect_class!("converters.FloatConverter"), Class::Binary(&Type::Float32)),
    (connect_class!("converters.DoubleConverter"), Class::Binary(&Type::Float64)),
];

pub fn classes() -> Vec<(&'static str, Class)> {
    let registered = [
        ("io.confluent.connect.avro.AvroConverter", Class::Confluent(SchemaFormat::Avro)),
        (
            "io.confluent.connect.protobuf.ProtobufConverter",
            Class::Confluent(SchemaFormat::Protobuf),
        ),
        ("io.confluent.connect.json.JsonSchemaConverter", Class::Confluent(SchemaFormat::Json)),
        (
            "com.amazonaws.services.schemaregistry.kafkaconnect.AWSKafkaAvroConverter",
            Class::GlueAvro,
        ),
    ];
    // Confluent's own examples of its Kinesis source name this copy of Connect's converter.
    let replicators = ("io.confluent.connect.replicator.util.ByteArrayConverter", Class::ByteArray);
    GENERAL.into_iter().chain(registered).chain([replicators]).collect()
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
            read(
                if config.is_set(&key) { config } else { worker },
                &key,
                side,
                config,
                &mut Problems::default(),
            )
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
        read(config, &key, side, config, problems);
        let prefix = format!("{}.", key.name);
        for name in config.under(&prefix).values().keys().filter(|_| !config.is_set(&key)) {
            let message = format!("has no effect unless this file also sets {}", key.name);
            problems.warn(&format!("{prefix}{name}"), message);
        }
    }
}

/// `connector` has the credentials for Glue.
fn read(
    config: &Config,
    key: &Key,
    side: Option<Side>,
    connector: &Config,
    problems: &mut Problems,
) -> Option<Converter> {
    let classes = if side.is_some() { classes() } else { header_classes() };
    let class = chosen(config, key, &classes, problems)?;
    let prefix = format!("{}.", key.name);
    let settings = config.under(&prefix);
    let mut found = Problems::default();
    let converter = match class {
        Class::Json => Converter::Json(Arc::new(JsonConverter {
            schemas: settings.flag(&SCHEMAS),
            style: json_style(settings.choice(&DECIMALS) == "NUMERIC"),
            openings: Default::default(),
        })),
        Class::String => Converter::String(Charset::named(settings.choice(&ENCODING))),
        Class::Confluent(format) => {
            let converter = SchemaConverter::new(
                Subjects::plan(&settings, side?, &mut found),
                language(format, &settings),
            );
            Converter::Registered(Arc::new(converter))
        }
        Class::GlueAvro => {
            let subjects = glue_subjects(&settings, side?, connector, &mut found);
            let converter = SchemaConverter::new(subjects, language(SchemaFormat::Avro, &settings));
            Converter::Registered(Arc::new(converter))
        }
        Class::ByteArray => Converter::ByteArray,
        Class::Binary(kind) => Converter::Binary(kind),
        Class::SimpleHeader => Converter::SimpleHeader,
    };
    let own = class.keys();
    let keys: Vec<_> = own.iter().chain([&PLUGIN_VERSION, &CONVERTER_TYPE]).collect();
    config::check(&settings, &keys, &mut found);
    problems.absorb(&prefix, found);
    Some(converter)
}

fn json_style(has_numeric_decimals: bool) -> json::Style {
    json::Style { has_numeric_decimals, omits_nulls: false, embeds_json: false }
}

fn language(format: SchemaFormat, settings: &Config) -> Language {
    let names = if settings.flag(&SCRUB) { Names::Scrub } else { Names::Refuse };
    match format {
        SchemaFormat::Avro => Language::Avro(avro::Style {
            has_metadata: settings.flag(&METADATA),
            names,
            has_aliases: false,
            unnamed: "io.confluent.connect.avro.ConnectDefault",
        }),
        SchemaFormat::Protobuf => Language::Protobuf(names),
        // Only as a number does a decimal match what Confluent's converter declares for it.
        SchemaFormat::Json => Language::Json(json_style(settings.choice(&DECIMALS) != "BASE64")),
    }
}

fn glue_subjects(
    settings: &Config,
    side: Side,
    connector: &Config,
    problems: &mut Problems,
) -> Subjects {
    let subject = GlueSubject {
        registry: settings.string(&REGISTRY_NAME).unwrap_or_default(),
        name: settings.string(&SCHEMA_NAME),
        registers: settings.flag(&REGISTERS),
        compatibility: settings.choice(&COMPATIBILITY),
        description: settings.string(&DESCRIPTION),
    };
    let glue = Glue::plan(settings, [&REGION, &ENDPOINT], connector, problems);
    Subjects::of_glue(glue, subject, settings.choice(&COMPRESSION) == "ZLIB", side)
}
