//! The keys that Connect gives every source connector, under its groups, types and titles.

use offtake_core::config::Key;

use super::field::Importance::{self, High, Low, Medium};

pub const COMMON: &str = "Common";
pub const ERRORS: &str = "Error Handling";
pub const TOPIC_CREATION: &str = "Topic Creation";
const EXACTLY_ONCE: &str = "Exactly Once Support";

/// A key's name, group, type, title and importance.
pub const LAYOUT: &[(&str, &str, &str, &str, Importance)] = &[
    ("name", COMMON, "STRING", "Connector name", High),
    ("connector.class", COMMON, "STRING", "Connector class", High),
    ("connector.plugin.version", COMMON, "STRING", "Connector version", Medium),
    ("tasks.max", COMMON, "INT", "Tasks max", High),
    ("tasks.max.enforce", COMMON, "BOOLEAN", "Enforce tasks max", Low),
    ("key.converter", COMMON, "CLASS", "Key converter class", Low),
    ("value.converter", COMMON, "CLASS", "Value converter class", Low),
    ("header.converter", COMMON, "CLASS", "Header converter class", Low),
    ("config.action.reload", COMMON, "STRING", "Reload action", Low),
    ("transforms", "Transforms", "LIST", "Transforms", Low),
    ("predicates", "Predicates", "LIST", "Predicates", Low),
    ("errors.retry.timeout", ERRORS, "LONG", "Retry timeout", Medium),
    ("errors.retry.delay.max.ms", ERRORS, "LONG", "Longest delay between retries", Medium),
    ("errors.tolerance", ERRORS, "STRING", "Error tolerance", Medium),
    ("errors.log.enable", ERRORS, "BOOLEAN", "Log errors", Medium),
    ("errors.log.include.messages", ERRORS, "BOOLEAN", "Log error details", Medium),
    ("exactly.once.support", EXACTLY_ONCE, "STRING", "Exactly once support", Medium),
    ("transaction.boundary", EXACTLY_ONCE, "STRING", "Transaction boundary", Medium),
    ("transaction.boundary.interval.ms", EXACTLY_ONCE, "LONG", "Transaction interval", Low),
    ("offsets.storage.topic", "offsets.topic", "STRING", "Offsets topic", Low),
];

pub const CREATION_GROUPS: Key = Key::list(
    "topic.creation.groups",
    "The names of further groups of topics, each with its own settings.",
);
pub const CREATION_SIZES: &[Key] = &[
    Key::int(
        "partitions",
        -1,
        i32::MAX as i64,
        "How many partitions a new topic has. -1 is the broker's default.",
    ),
    Key::int(
        "replication.factor",
        -1,
        i16::MAX as i64,
        "How many replicas a new topic has. -1 is the broker's default.",
    ),
];
pub const CREATION_PATTERNS: &[Key] = &[
    Key::list("include", "Regular expressions for the topics of this group."),
    Key::list("exclude", "Regular expressions for the topics to leave out of it."),
];
