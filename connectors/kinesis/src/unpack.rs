//! Takes the user's records out of a record of the service: KPL first, then gzip and CloudWatch Logs.

use std::io::Read;
use std::ops::RangeInclusive;

use bytes::Bytes;
use flate2::read::MultiGzDecoder;
use offtake_core::config::{Config, Key};
use offtake_core::{Fields, Record};
use serde::Deserialize;
use serde_json::value::RawValue;

use crate::kpl;

pub const DEAGGREGATE: Key = Key::flag(
    "kinesis.kpl.deaggregate",
    true,
    "Split the Kinesis Producer Library's aggregates. Where converters produce the output, the default is false.",
);
pub const DROP_MISROUTED: Key = Key::flag(
    "kinesis.kpl.drop.misrouted",
    false,
    "Drop the parts of an aggregate whose keys belong to another shard, as the KCL does. Safe only if the producer sends those again, as the KPL does.",
);
pub const WRAPPING: Key = Key::choice(
    "kinesis.unpack",
    &["none", "gzip", "cloudwatch_logs"],
    "`gzip` inflates gzipped payloads. `cloudwatch_logs` also makes a record of each log event.",
)
.or("none");
pub const LIMIT: Key = Key::int(
    "kinesis.unpack.max.bytes",
    1,
    1 << 30,
    "The most that one Kinesis record may inflate to. A larger one is a bad record.",
)
.or("16777216");

const GZIP_MAGIC: [u8; 2] = [0x1F, 0x8B];

#[derive(Clone, Copy, PartialEq, Eq)]
enum Wrapping {
    None,
    Gzip,
    CloudWatchLogs,
}

#[derive(Clone, Copy)]
pub struct Unpacker {
    /// `None` if the config does not say.
    deaggregate: Option<bool>,
    drop_misrouted: bool,
    wrapping: Wrapping,
    limit: usize,
}

impl Unpacker {
    pub fn read(config: &Config) -> Self {
        Self {
            deaggregate: config.is_set(&DEAGGREGATE).then(|| config.flag(&DEAGGREGATE)),
            drop_misrouted: config.flag(&DROP_MISROUTED),
            wrapping: match config.choice(&WRAPPING) {
                "gzip" => Wrapping::Gzip,
                "cloudwatch_logs" => Wrapping::CloudWatchLogs,
                _ => Wrapping::None,
            },
            limit: config.int(&LIMIT),
        }
    }

    /// The JVM connectors pass aggregates on whole.
    pub fn for_converters(self) -> Self {
        Self { deaggregate: self.deaggregate.or(Some(false)), ..self }
    }

    /// `None` if the record is to be delivered as it is. `hash_keys` is the range of its shard.
    pub fn unpack(
        &self,
        record: &Record,
        hash_keys: Option<&RangeInclusive<u128>>,
    ) -> Option<Result<Vec<Record>, String>> {
        let deaggregates = self.deaggregate != Some(false);
        let aggregate = deaggregates.then(|| kpl::parts(&record.payload)).flatten();
        let parts = match aggregate {
            Some(Ok(mut parts)) => {
                if let Some(range) = hash_keys.filter(|_| self.drop_misrouted) {
                    parts.retain(|part| part.hash_key().is_none_or(|key| range.contains(&key)));
                }
                let own = |part: kpl::Part| {
                    (Some(part.key.to_owned()), record.payload.slice_ref(part.data))
                };
                parts.into_iter().map(own).collect()
            }
            Some(Err(cause)) => return Some(Err(cause)),
            None if self.inflates(&record.payload) => {
                vec![(record.key.clone(), record.payload.clone())]
            }
            None => return None,
        };
        Some(self.unwrap_all(record, parts))
    }

    fn inflates(&self, payload: &[u8]) -> bool {
        self.wrapping != Wrapping::None && payload.starts_with(&GZIP_MAGIC)
    }

    fn unwrap_all(
        &self,
        outer: &Record,
        parts: Vec<(Option<String>, Bytes)>,
    ) -> Result<Vec<Record>, String> {
        let mut records = Vec::with_capacity(parts.len());
        let mut room = self.limit;
        for (key, payload) in parts {
            let mut push = |payload| {
                let (key, part) = (key.clone(), records.len() as u32);
                let inner = Record::new(payload, outer.position.clone());
                records.push(Record { key, part, timestamp: outer.timestamp, ..inner });
            };
            if !self.inflates(&payload) {
                push(payload);
                continue;
            }
            let inflated = inflate(&payload, room)?;
            let mut charge = |payload: Vec<u8>| {
                room = room.checked_sub(payload.len()).ok_or_else(|| self.too_large())?;
                Ok::<_, String>(Bytes::from(payload.into_boxed_slice()))
            };
            let is_split = self.wrapping == Wrapping::CloudWatchLogs;
            match is_split.then(|| LogBatch::read(&inflated)).flatten() {
                Some(batch) => batch.events().try_for_each(|event| charge(event).map(&mut push))?,
                None => push(charge(inflated)?),
            }
        }
        Ok(records)
    }

    fn too_large(&self) -> String {
        format!("it inflates to over {} bytes; raise {}", self.limit, LIMIT.name)
    }
}

/// Stops one byte past `room`.
fn inflate(payload: &[u8], room: usize) -> Result<Vec<u8>, String> {
    let mut inflated = Vec::new();
    match MultiGzDecoder::new(payload).take(room as u64 + 1).read_to_end(&mut inflated) {
        Ok(_) => Ok(inflated),
        Err(error) => Err(format!("its gzip is damaged: {error}")),
    }
}

/// What a CloudWatch Logs subscription filter sends.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct LogBatch<'a> {
    message_type: String,
    #[serde(borrow)]
    log_events: Vec<&'a RawValue>,
    #[serde(default)]
    owner: serde_json::Value,
    #[serde(default)]
    log_group: serde_json::Value,
    #[serde(default)]
    log_stream: serde_json::Value,
}

impl<'a> LogBatch<'a> {
    fn read(json: &'a [u8]) -> Option<Self> {
        let is_event = |event: &&RawValue| {
            event.get().strip_prefix('{').is_some_and(|rest| rest.trim_start().starts_with('"'))
        };
        serde_json::from_slice(json).ok().filter(|batch: &Self| {
            matches!(&*batch.message_type, "DATA_MESSAGE" | "CONTROL_MESSAGE")
                && batch.log_events.iter().all(is_event)
        })
    }

    /// Each event as it was sent, with its origin in front. A control message only tests the route.
    fn events(self) -> impl Iterator<Item = Vec<u8>> {
        let origin =
            [("owner", self.owner), ("logGroup", self.log_group), ("logStream", self.log_stream)];
        let origin = Fields::from_iter(origin.map(|(name, value)| (name.to_owned(), value)));
        let mut origin = serde_json::Value::Object(origin).to_string();
        origin.pop();
        let events =
            self.log_events.into_iter().filter(move |_| self.message_type == "DATA_MESSAGE");
        events.map(move |event| format!("{origin},{}", &event.get()[1..]).into_bytes())
    }
}
