//! The Java plugins that are built in.

/// Each class with its plugin type, as Connect's REST API names it.
pub const CLASSES: &[(&str, &str)] = &[
    ("org.apache.kafka.connect.converters.ByteArrayConverter", "converter"),
    ("org.apache.kafka.connect.json.JsonConverter", "converter"),
    ("org.apache.kafka.connect.storage.StringConverter", "converter"),
    ("org.apache.kafka.connect.storage.SimpleHeaderConverter", "header_converter"),
    ("org.apache.kafka.connect.storage.StringConverter", "header_converter"),
];
