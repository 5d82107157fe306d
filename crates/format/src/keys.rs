//! The config keys that choose and shape the output.

use offtake_core::config::Key;

pub use offtake_sql::keys::ROW as SHAPES;

pub use crate::classes::PLUGIN_VERSION;
pub use crate::rows::KEYS as ROWS;
pub use crate::transform::{NEGATE, PREDICATE, TYPE};

pub const FORMAT: Key =
    Key::choice("output.format", &["json", "avro"], "How each record is written.").or("json");
pub const TOPIC: Key = Key::flag("output.topic", true, "Include `topic` in the envelope.");
pub const TIMESTAMP: Key =
    Key::flag("output.timestamp", true, "Include `timestamp` in the envelope.");
pub const VALUE: Key = Key::flag("output.value", true, "Include `value` in the envelope.");
pub const KEY: Key = Key::flag("output.key", false, "Include `key` in the envelope.");
pub const HEADERS: Key = Key::flag("output.headers", false, "Include `headers` in the envelope.");
pub const SOURCE_PARTITION: Key =
    Key::flag("output.sourcePartition", false, "Include `sourcePartition` in the envelope.");
pub const SOURCE_OFFSET: Key =
    Key::flag("output.sourceOffset", false, "Include `sourceOffset` in the envelope.");
pub const FIELD: Key = Key::text(
    "output.value.field",
    "Emit only the decoded payload: `data` for Kinesis, the empty string for other sources.",
);
pub const MERGE: Key = Key::text(
    "output.value.merge",
    "Keep the envelope and decode the payload in place. Takes the same values as `output.value.field`.",
);
pub const PAYLOAD: Key = Key::choice("output.payload", &["json", "text", "bytes"], "What a decoded payload must be. `bytes` needs `output.value.field` and a destination of separate messages.").or("json");
pub const VALUE_SCHEMA: Key =
    Key::text("output.value.schema", "The name of the value's schema. Required for Avro.");
pub const KEY_SCHEMA: Key = Key::text(
    "output.key.schema",
    "The name of the key's schema. Required for Avro when `output.key` is true.",
);

pub const REGISTRY: Key = Key::text(
    "output.schema.registry.url",
    "Register the Avro envelope with this Schema Registry, and write messages in its framing.",
);

pub const KEY_CONVERTER: Key = Key::text("key.converter", "The Connect converter for Kafka keys.");
pub const VALUE_CONVERTER: Key = Key::text(
    "value.converter",
    "The Connect converter for Kafka values. It applies when the connector has no `output.*` key. Beside `input.format`, the connector's own writes each row.",
);
pub const HEADER_CONVERTER: Key = Key::text(
    "header.converter",
    "The Connect converter for Kafka headers. The default is SimpleHeaderConverter.",
);

pub const OUTPUT: &[Key] = &[
    FORMAT,
    TOPIC,
    TIMESTAMP,
    VALUE,
    KEY,
    HEADERS,
    SOURCE_PARTITION,
    SOURCE_OFFSET,
    FIELD,
    MERGE,
    PAYLOAD,
    VALUE_SCHEMA,
    KEY_SCHEMA,
    REGISTRY,
    Key::family("output.schema.registry.", "The registry client's settings, as for AvroConverter."),
];

/// Read from the connector's config, or else from the worker's.
pub const CONVERTERS: &[Key] = &[
    KEY_CONVERTER,
    Key::family("key.converter.", "The key converter's settings."),
    VALUE_CONVERTER,
    Key::family("value.converter.", "The value converter's settings."),
    HEADER_CONVERTER,
    Key::family("header.converter.", "The header converter's settings."),
];

pub const TRANSFORM_LIST: Key =
    Key::list("transforms", "The names of the transforms to apply, in order. Kafka only.");
pub const PREDICATE_LIST: Key =
    Key::list("predicates", "The names of the predicates that transforms may refer to.");

pub const TRANSFORMS: &[Key] = &[
    TRANSFORM_LIST,
    Key::family("transforms.", "Each transform's `type`, `predicate`, `negate` and own settings."),
    PREDICATE_LIST,
    Key::family("predicates.", "Each predicate's `type` and own settings."),
];
