//! Schema ids for the Schema Registry's framing.
//!
//! Encoding makes no call, so it writes a ticket for the schema where its id belongs. Once the
//! batch is encoded, each ticket is exchanged for the id.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::{Arc, Mutex};

use apache_avro::Schema;
use offtake_core::config::{self, Config, Key, Problems};
use offtake_core::{Error, Framing, Messages, Partition, Record, Result, lock};
use offtake_registry::Registry;

use crate::data::Side;
use crate::{Completion, EncodeError, Encoder, avro};

pub const KEY_STRATEGY: Key = Key::text("key.subject.name.strategy", "How subjects are named.");
pub const VALUE_STRATEGY: Key = Key::text("value.subject.name.strategy", "How subjects are named.");

const TOPIC: &str = "io.confluent.kafka.serializers.subject.TopicNameStrategy";
const RECORD: &str = "io.confluent.kafka.serializers.subject.RecordNameStrategy";
const TOPIC_RECORD: &str = "io.confluent.kafka.serializers.subject.TopicRecordNameStrategy";
const STRATEGIES: [&str; 3] = [TOPIC, RECORD, TOPIC_RECORD];

/// A zero, then a big-endian ticket or id.
pub type Prefix = [u8; 5];

struct Known {
    text: Arc<str>,
    record_name: String,
}

#[derive(Default)]
struct Table {
    tickets: HashMap<Arc<str>, u32>,
    schemas: Vec<Arc<Known>>,
    ids: HashMap<(u32, String), i32>,
}

/// The schemas of one connector's keys, or of its values.
pub struct Subjects {
    registry: Registry,
    side: Side,
    strategy: &'static str,
    table: Mutex<Table>,
}

impl Subjects {
    pub fn plan(settings: &Config, side: Side, problems: &mut Problems) -> Self {
        let key = if side == Side::Key { KEY_STRATEGY } else { VALUE_STRATEGY };
        let strategy = config::find_class(settings.text(&key).unwrap_or(TOPIC), STRATEGIES);
        if strategy.is_none() {
            problems.invalid(settings, &key, format!("one of {}", STRATEGIES.join(", ")));
        }
        let registry = Registry::plan(settings, problems);
        Self { registry, side, strategy: strategy.unwrap_or(TOPIC), table: Mutex::default() }
    }

    /// What to write before a datum of this schema.
    pub fn prefix(&self, schema: &str, record_name: Option<&str>) -> Result<Prefix, EncodeError> {
        if self.strategy != TOPIC && record_name.is_none() {
            return Err("its subject is named after a record, and it is none; use TopicNameStrategy or HoistField".into());
        }
        let mut table = lock(&self.table);
        let ticket = table.tickets.get(schema).copied().unwrap_or_else(|| {
            let (ticket, text) = (table.schemas.len() as u32, Arc::<str>::from(schema));
            let record_name = record_name.unwrap_or_default().to_owned();
            table.tickets.insert(text.clone(), ticket);
            table.schemas.push(Arc::new(Known { text, record_name }));
            ticket
        });
        let [a, b, c, d] = ticket.to_be_bytes();
        Ok([0, a, b, c, d])
    }

    async fn patch(&self, messages: &mut Messages, own_topic: &str) -> Result<()> {
        let mut last = None;
        for message in &messages.list {
            let span = if self.side == Side::Key { &message.key } else { &message.value };
            let Some(slot) = span.clone().and_then(|span| slot(&mut messages.bytes, span)) else {
                continue;
            };
            let wanted = (u32::from_be_bytes(*slot), message.topic.as_deref().unwrap_or(own_topic));
            let id = match last {
                Some((previous, id)) if previous == wanted => id,
                _ => self.id(wanted.0, wanted.1).await?,
            };
            last = Some((wanted, id));
            *slot = id.to_be_bytes();
        }
        Ok(())
    }

    async fn id(&self, ticket: u32, topic: &str) -> Result<i32> {
        let schema =
            self.known(ticket).ok_or_else(|| Error::fatal("a schema's ticket is unknown"))?;
        let subject = match (self.strategy, self.side) {
            (RECORD, _) => schema.record_name.clone(),
            (TOPIC_RECORD, _) => format!("{topic}-{}", schema.record_name),
            (_, Side::Key) => format!("{topic}-key"),
            (_, Side::Value) => format!("{topic}-value"),
        };
        let entry = (ticket, subject);
        if let Some(id) = lock(&self.table).ids.get(&entry) {
            return Ok(*id);
        }
        let found = self.registry.find(&entry.1, &schema.text).await?;
        if found.schema.is_some_and(|theirs| !encode_alike(&theirs, &schema.text)) {
            return Err(Error::fatal(format!(
                "schema {} has other names or types than the records for subject {}, so readers would misread them; \
                 remove use.latest.version and use.schema.id, or register {}",
                found.id, entry.1, schema.text
            )));
        }
        lock(&self.table).ids.insert(entry, found.id);
        Ok(found.id)
    }

    fn known(&self, ticket: u32) -> Option<Arc<Known>> {
        lock(&self.table).schemas.get(ticket as usize).cloned()
    }

    /// Decodes a value that still has its ticket.
    fn display(&self, value: &[u8]) -> Option<String> {
        let ([_, ticket @ ..], datum) = value.split_first_chunk::<5>()?;
        let schema = self.known(u32::from_be_bytes(*ticket))?;
        avro::to_json(&schema.text, datum).filter(|_| &*schema.text != r#""bytes""#)
    }
}

fn slot(bytes: &mut [u8], span: Range<usize>) -> Option<&mut [u8; 4]> {
    bytes[span].get_mut(1..)?.first_chunk_mut()
}

fn encode_alike(theirs: &str, ours: &str) -> bool {
    let canonical = |text| Schema::parse_str(text).ok().map(|schema| schema.canonical_form());
    canonical(theirs).is_some_and(|theirs| Some(theirs) == canonical(ours))
}

/// An encoder whose keys or values hold tickets.
pub struct Registered {
    pub inner: Arc<dyn Encoder>,
    pub sides: Vec<Arc<Subjects>>,
    pub topic: String,
}

impl Encoder for Registered {
    fn encode(
        &self,
        partition: &Partition,
        record: &Record,
        index: usize,
        out: &mut Messages,
    ) -> Result<(), EncodeError> {
        self.inner.encode(partition, record, index, out)
    }

    fn complete<'a>(&'a self, messages: &'a mut Messages) -> Completion<'a> {
        Box::pin(async {
            for subjects in &self.sides {
                subjects.patch(messages, &self.topic).await?;
            }
            Ok(())
        })
    }

    fn framing(&self) -> Framing {
        self.inner.framing()
    }

    fn display(&self, value: &[u8]) -> String {
        let Some(subjects) = self.sides.iter().find(|subjects| subjects.side == Side::Value) else {
            return self.inner.display(value);
        };
        let datum = value.get(size_of::<Prefix>()..).unwrap_or_default();
        subjects.display(value).unwrap_or_else(|| self.inner.display(datum))
    }
}
