//! The `sql` destination's keys, and its checked config.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use offtake_core::TaskInstance;
use offtake_core::config::{Config, Key, NAME, Problems};
use offtake_sql::{Mapping, OnDuplicate, keys};

use crate::Address;
use crate::ledger::LONGEST_NAME;
use crate::store::Store;

pub const NEW_FIELDS: Key = Key::choice(
    "destination.sql.new.fields",
    &["report", "add", "ignore"],
    "What to do about a field that has no column, where fields go to columns by name.",
)
.or("report");
pub const RETENTION: Key = Key::int(
    "destination.sql.retention.ms",
    1,
    i64::MAX,
    "How long the ids of Pub/Sub messages are kept to drop redeliveries, and reports of skipped records too.",
)
.or("604800000");

/// What becomes of a row that breaks a constraint. Other bad records follow `errors.tolerance`.
#[derive(Clone, Copy)]
pub enum OnViolation {
    AsTolerated,
    Skip,
    Fail,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum OnNewField {
    Report,
    Add,
    Ignore,
}

pub struct Settings {
    pub store: Arc<Store>,
    pub table: String,
    pub mapping: Mapping,
    pub on_duplicate: OnDuplicate,
    pub on_violation: OnViolation,
    pub on_new_field: OnNewField,
    pub retention: Duration,
    /// Whether a record that arrives without a message can only have been skipped.
    pub is_one_message_a_record: bool,
    /// A task that reconnects must find its token still valid, or it would take over from its own
    /// successor. A task that an operator has restarted claims a new one.
    pub tokens: Mutex<BTreeMap<TaskInstance, i64>>,
}

impl Settings {
    pub fn read(config: &Config, problems: &mut Problems) -> Option<Self> {
        if config.text(&NAME).is_some_and(|name| name.len() > LONGEST_NAME) {
            problems.invalid(config, &NAME, format!("at most {LONGEST_NAME} bytes"));
        }
        if config.get("output.payload").is_some_and(|kind| kind.eq_ignore_ascii_case("bytes")) {
            problems.error("output.payload", "cannot be bytes for a table; use output.format=avro, or FROM_BASE64 on the default output");
        }
        let mapping = Mapping::read(config, problems);
        let on_duplicate = OnDuplicate::read(config, problems);
        Some(Self {
            store: Arc::new(Store::new(
                Address::read(config, &keys::URL, &keys::CA_FILE, problems)?,
                config.string(&keys::PIPELINE_ID),
            )),
            table: config.string(&keys::TABLE)?,
            mapping,
            on_duplicate,
            on_violation: match config.choice(&keys::SKIP_ERRORS) {
                "all" | "constraint" => OnViolation::Skip,
                "parser" => OnViolation::Fail,
                _ => OnViolation::AsTolerated,
            },
            on_new_field: match config.choice(&NEW_FIELDS) {
                "add" => OnNewField::Add,
                "ignore" => OnNewField::Ignore,
                _ => OnNewField::Report,
            },
            retention: config.millis(&RETENTION),
            is_one_message_a_record: config
                .get("input.format")
                .or(config.get("transforms"))
                .is_none(),
            tokens: Mutex::default(),
        })
    }
}
