//! Takes the user's records out of a record of the service: KPL first, then compression and CloudWatch Logs.

use std::ops::RangeInclusive;

use bytes::Bytes;
use offtake_core::config::{Config, Key};
use offtake_core::unpack::{Inflater, UNPACK, UNPACK_LIMIT};
use offtake_core::{Fields, Record};
use serde::Deserialize;
use serde_json::value::RawValue;

use crate::kpl;

pub const DEAGGREGATE: Key = Key::flag(
    "kinesis.kpl.deaggregate",
    true,
    "Split the Kinesis Producer Library's aggregates. Where converters produce the output, the default is false.",
)
.also(&["kinesis.record.deaggregation.enable"]);
pub const DROP_MISROUTED: Key = Key::flag(
    "kinesis.kpl.drop.misrouted",
    false,
    "Drop the parts of an aggregate whose keys belong to another shard, as the KCL does. Safe only if the producer sends those again, as the KPL does.",
);
pub const WRAPPING: Key = Key::choice(
    "kinesis.unpack",
    &["none", "gzip", "zlib", "zstd", "auto", "cloudwatch_logs"],
    "Inflate payloads that have this compression, or with `auto`, any of the three. `cloudwatch_logs` is `gzip`, and makes a record of each log event.",
)
.also(&[UNPACK.name])
.or("none");
pub const LIMIT: Key =
    Key { name: "kinesis.unpack.max.bytes", ..UNPACK_LIMIT }.also(&[UNPACK_LIMIT.name]);

#[derive(Clone, Copy)]
pub struct Unpacker {
    /// `None` if the config does not say.
    deaggregate: Option<bool>,
    drop_misrouted: bool,
    inflater: Option<Inflater>,
    splits_logs: bool,
}

impl Unpacker {
    pub fn read(config: &Config) -> Self {
        let wrapping = config.choice(&WRAPPING);
        let splits_logs = wrapping == "cloudwatch_logs";
        Self {
            deaggregate: config.is_set(&DEAGGREGATE).then(|| config.flag(&DEAGGREGATE)),
            drop_misrouted: config.flag(&DROP_MISROUTED),
            inflater: Inflater::new(if splits_logs { "gzip" } else { wrapping }, config, &LIMIT),
            splits_logs,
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
        self.inflater.is_some_and(|inflater| inflater.compression_of(payload).is_some())
    }

    fn unwrap_all(
        &self,
        outer: &Record,
        parts: Vec<(Option<String>, Bytes)>,
    ) -> Result<Vec<Record>, String> {
        let mut records = Vec::with_capacity(parts.len());
        let mut room = self.inflater.map_or(0, |inflater| inflater.limit);
        for (key, payload) in parts {
            let mut push = |payload| {
                let (key, part) = (key.clone(), records.len() as u32);
                let inner = Record::new(payload, outer.position.clone());
                records.push(Record { key, part, timestamp: outer.timestamp, ..inner });
            };
            let compression = self.inflater.and_then(|own| own.compression_of(&payload));
            let Some((inflater, compression)) = self.inflater.zip(compression) else {
                push(payload);
                continue;
            };
            let inflated = inflater.inflate(compression, &payload, room)?;
            let mut charge = |payload: Vec<u8>| {
                room = room.checked_sub(payload.len()).ok_or_else(|| inflater.too_large())?;
                Ok::<_, String>(Bytes::from(payload.into_boxed_slice()))
            };
            match self.splits_logs.then(|| LogBatch::read(&inflated)).flatten() {
                Some(batch) => batch.events().try_for_each(|event| charge(event).map(&mut push))?,
                None => push(charge(inflated)?),
            }
        }
        Ok(records)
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
