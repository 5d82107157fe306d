//! The Java plugins that are built in.

use offtake_core::config::{self, Config, Key, Problems};

pub const CONVERTER: &str = "converter";
pub const HEADER_CONVERTER: &str = "header_converter";
pub const TRANSFORMATION: &str = "transformation";
pub const PREDICATE: &str = "predicate";

macro_rules! classes {
    (converters: [$($converter:literal),+], sided: [$($sided:literal),+],
     transforms: [$($transform:literal),+], predicates: [$($predicate:literal),+]) => {
        &[
            $((concat!("org.apache.kafka.connect.", $converter), CONVERTER),)+
            ("io.confluent.connect.avro.AvroConverter", CONVERTER),
            ("org.apache.kafka.connect.storage.SimpleHeaderConverter", HEADER_CONVERTER),
            $((concat!("org.apache.kafka.connect.", $converter), HEADER_CONVERTER),)+
            $(
                (concat!("org.apache.kafka.connect.transforms.", $sided, "$Key"), TRANSFORMATION),
                (concat!("org.apache.kafka.connect.transforms.", $sided, "$Value"), TRANSFORMATION),
            )+
            $((concat!("org.apache.kafka.connect.transforms.", $transform), TRANSFORMATION),)+
            $((concat!("org.apache.kafka.connect.transforms.predicates.", $predicate), PREDICATE),)+
        ]
    };
}

/// Each class with its plugin type, as Connect's REST API names it.
pub const CLASSES: &[(&str, &str)] = classes! {
    converters: [
        "json.JsonConverter", "storage.StringConverter", "converters.ByteArrayConverter",
        "converters.BooleanConverter", "converters.ShortConverter", "converters.IntegerConverter",
        "converters.LongConverter", "converters.FloatConverter", "converters.DoubleConverter"
    ],
    sided: [
        "Cast", "ExtractField", "Flatten", "HeaderFrom", "HoistField", "InsertField", "MaskField",
        "ReplaceField", "SetSchemaMetadata", "TimestampConverter"
    ],
    transforms: [
        "DropHeaders", "Filter", "InsertHeader", "RegexRouter", "TimestampRouter", "ValueToKey"
    ],
    predicates: ["HasHeaderKey", "RecordIsTombstone", "TopicNameMatches"]
};

pub const PLUGIN_VERSION: Key =
    Key::text("plugin.version", "Each plugin has one version.").no_effect();

/// The simple name of the class that `key` names. Any other is refused with the list of ours.
pub fn chosen(
    config: &Config,
    key: &Key,
    kind: &str,
    problems: &mut Problems,
) -> Option<&'static str> {
    let of_kind = CLASSES.iter().filter(|(_, own)| *own == kind);
    let classes: Vec<_> = of_kind.map(|(class, _)| *class).collect();
    let found = config::find_class(config.text(key)?, classes.iter().copied());
    if found.is_none() {
        let allowed = format!("one of {}; Java classes cannot be loaded", classes.join(", "));
        problems.invalid(config, key, allowed);
    }
    found?.rsplit('.').next()
}
