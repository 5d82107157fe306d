//! The `sql` destination's keys, and its checked config.

use std::sync::{Arc, Mutex, Weak};
use std::time::Duration;

use async_trait::async_trait;
use offtake_core::config::{Config, Key, NAME, Problems};
use offtake_core::{
    Destination, DestinationPlan, DestinationPlugin, Framing, Medium, Monitor, OffsetStore, Result,
    TaskContext, lock,
};
use offtake_sql::{Mapping, OnDuplicate, keys};

use crate::Address;
use crate::destination::TableDestination;
use crate::ledger::LONGEST_NAME;
use crate::store::Store;

const NEW_FIELDS: Key = Key::choice(
    "destination.sql.new.fields",
    &["report", "add", "ignore"],
    "What to do about a field that has no column, where fields go to columns by name.",
)
.or("report");
const RETENTION: Key = Key::int(
    "destination.sql.retention.ms",
    1,
    i64::MAX,
    "How long the ids of Pub/Sub messages are kept to drop redeliveries, and reports of skipped records too.",
)
.or("604800000");

pub const SQL: DestinationPlugin = DestinationPlugin {
    name: "sql",
    keys: &[
        keys::URL,
        keys::CA_FILE,
        keys::TABLE,
        keys::MAPPING,
        keys::FIELDS,
        keys::SET,
        keys::WHERE,
        keys::ON_DUPLICATE,
        keys::UPDATE,
        keys::SKIP_ERRORS,
        NEW_FIELDS,
        RETENTION,
    ],
    worker_keys: &[],
    check_worker: |_, _| {},
    plan: |config, _, problems| {
        Some(Arc::new(TablePlan(Arc::new(Settings::read(config, problems)?))))
    },
};

pub struct Settings {
    pub store: Arc<Store>,
    pub table: String,
    pub mapping: Mapping,
    pub on_duplicate: OnDuplicate,
    pub skip_errors: &'static str,
    pub new_fields: &'static str,
    pub retention: Duration,
    /// Whether a record that arrives without a message can only have been skipped.
    pub is_one_message_a_record: bool,
    /// The token of each task, which its monitor identifies for as long as it lives. A task that
    /// reconnects must find its token still valid, or it would take over from its own successor.
    tokens: Mutex<Vec<(Weak<Monitor>, i64)>>,
}

impl Settings {
    fn read(config: &Config, problems: &mut Problems) -> Option<Self> {
        if config.text(&NAME).is_some_and(|name| name.len() > LONGEST_NAME) {
            problems.invalid(config, &NAME, format!("at most {LONGEST_NAME} bytes"));
        }
        if config.get("output.payload").is_some_and(|kind| kind.eq_ignore_ascii_case("bytes")) {
            problems.error("output.payload", "cannot be bytes for a table; use output.format=avro, or FROM_BASE64 on the default output");
        }
        let mapping = Mapping::read(config, problems);
        let on_duplicate = OnDuplicate::read(config, problems);
        Some(Self {
            store: Arc::new(Store::new(Address::read(
                config,
                &keys::URL,
                &keys::CA_FILE,
                problems,
            )?)),
            table: config.string(&keys::TABLE)?,
            mapping,
            on_duplicate,
            skip_errors: config.choice(&keys::SKIP_ERRORS),
            new_fields: config.choice(&NEW_FIELDS),
            retention: config.millis(&RETENTION),
            is_one_message_a_record: config
                .get("input.format")
                .or(config.get("transforms"))
                .is_none(),
            tokens: Mutex::default(),
        })
    }

    pub fn token_of(&self, task: &TaskContext) -> Option<i64> {
        let tokens = lock(&self.tokens);
        tokens
            .iter()
            .find(|(owner, _)| owner.as_ptr() == Arc::as_ptr(&task.monitor))
            .map(|(_, token)| *token)
    }

    pub fn set_token(&self, task: &TaskContext, token: Option<i64>) {
        let mut tokens = lock(&self.tokens);
        tokens.retain(|(owner, _)| {
            owner.upgrade().is_some_and(|owner| !Arc::ptr_eq(&owner, &task.monitor))
        });
        tokens.extend(token.map(|token| (Arc::downgrade(&task.monitor), token)));
    }
}

struct TablePlan(Arc<Settings>);

#[async_trait]
impl DestinationPlan for TablePlan {
    fn medium(&self) -> Medium {
        Medium::Table
    }

    fn own_store(&self) -> Option<Arc<dyn OffsetStore>> {
        Some(self.0.store.clone())
    }

    async fn open(&self, task: &TaskContext, framing: &Framing) -> Result<Box<dyn Destination>> {
        Ok(Box::new(TableDestination::open(self.0.clone(), task.clone(), framing.clone()).await?))
    }
}
