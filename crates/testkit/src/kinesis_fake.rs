//! A Kinesis stream for long runs. It takes millions of records, which an emulator is too slow for,
//! and its closed shards expire.
//!
//! Records are numbered from 0 across the stream, and that is their sequence number.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::ops::Range;
use std::sync::Arc;
use std::time::{Duration, Instant};

use axum::body::Body;
use axum::response::{IntoResponse, Response};
use base64::prelude::{BASE64_STANDARD, Engine};
use bytes::Bytes;
use ferrokinesis::event_stream::{encode_initial_response, encode_subscribe_event};
use futures::{StreamExt, stream};
use http::{HeaderMap, StatusCode};
use offtake_core::now_millis;
use serde_json::{Value, json};
use tokio::sync::watch;

use crate::kinesis::{Stream, shard_id};
use crate::serve;

const ARN: &str = "arn:aws:kinesis:us-east-1:000000000000:stream/fake";
const PAGE: usize = 2000;
/// The range of hash keys is divided into this many slots.
const SLOTS: u32 = 1 << 16;
/// The service's is 5 s. This one is shorter, as a test's timeouts are.
const HEARTBEAT: Duration = Duration::from_secs(1);

struct Stored {
    number: u64,
    millis: i64,
    json: String,
}

#[derive(Default)]
struct Shard {
    parents: Vec<usize>,
    slots: Range<u32>,
    records: Vec<Stored>,
    /// When, and how many records the stream had by then.
    closed: Option<(Instant, u64)>,
}

#[derive(Default)]
struct State {
    shards: BTreeMap<usize, Shard>,
    records: u64,
}

/// A shard, and the least sequence number to read from it.
type Position = (usize, u64);

#[derive(Clone)]
pub struct FakeStream {
    /// For its name, its endpoint and a connector's config.
    pub stream: Stream,
    state: Arc<watch::Sender<State>>,
}

impl FakeStream {
    /// `shards` is a power of two.
    pub async fn start(shards: u32) -> Self {
        let (mut state, width) = (State::default(), SLOTS / shards);
        (0..shards).for_each(|n| state.open(Vec::new(), n * width..(n + 1) * width));
        let state = Arc::new(watch::Sender::new(state));
        let served = state.subscribe();
        let handle = move |headers, body| std::future::ready(answer(&served, headers, body));
        let endpoint = serve(axum::Router::new().fallback(handle)).await;
        Self { stream: Stream::existing(&endpoint, "fake"), state }
    }

    /// Each is a key, which needs no escaping in JSON, and a payload.
    pub fn put_all(&self, records: impl IntoIterator<Item = (String, Vec<u8>)>) {
        let millis = now_millis();
        let seconds = format!("{}.{:03}", millis / 1000, millis % 1000);
        self.state.send_modify(|state| {
            let mut open: Vec<_> = state.shards.values_mut().filter(|shard| shard.closed.is_none()).collect();
            for (key, data) in records {
                let hash = key.bytes().fold(0, |hash: u32, byte| (hash + u32::from(byte)) * 40_503 % SLOTS);
                let shard = open.iter_mut().find(|shard| shard.slots.contains(&hash)).unwrap();
                let (number, data) = (state.records, BASE64_STANDARD.encode(data));
                let json = format!(
                    r#"{{"SequenceNumber":"{number}","ApproximateArrivalTimestamp":{seconds},"PartitionKey":"{key}","Data":"{data}"}}"#
                );
                shard.records.push(Stored { number, millis, json });
                state.records += 1;
            }
        });
    }

    /// Splits the widest open shard.
    pub fn split(&self) {
        self.state.send_modify(|state| {
            let open = state.open_shards().into_iter();
            let (parent, slots) =
                open.max_by_key(|(number, slots)| (slots.len(), !number)).unwrap();
            let middle = slots.start.midpoint(slots.end);
            state.open(vec![parent], slots.start..middle);
            state.open(vec![parent], middle..slots.end);
        });
    }

    /// Merges the oldest open shard with a neighbour.
    pub fn merge(&self) {
        self.state.send_modify(|state| {
            let open = state.open_shards();
            let (oldest, own) = &open[0];
            let touches = |slots: &Range<u32>| slots.start == own.end || slots.end == own.start;
            let (neighbour, other) = open.iter().find(|(_, slots)| touches(slots)).unwrap();
            state.open(
                vec![*oldest, *neighbour],
                own.start.min(other.start)..own.end.max(other.end),
            );
        });
    }

    /// Drops the shards that closed at least `age` ago and whose records are all among the first
    /// `read` of the stream. Returns how many.
    pub fn expire(&self, age: Duration, read: u64) -> usize {
        let mut expired = 0;
        self.state.send_modify(|state| {
            let is_due = |(at, records): (Instant, u64)| at.elapsed() >= age && records <= read;
            expired =
                state.shards.extract_if(.., |_, shard| shard.closed.is_some_and(is_due)).count();
        });
        expired
    }
}

impl State {
    fn open(&mut self, parents: Vec<usize>, slots: Range<u32>) {
        for parent in &parents {
            self.shards.get_mut(parent).unwrap().closed = Some((Instant::now(), self.records));
        }
        let number = self.shards.last_key_value().map_or(0, |(last, _)| last + 1);
        self.shards.insert(number, Shard { parents, slots, ..Shard::default() });
    }

    /// Oldest first.
    fn open_shards(&self) -> Vec<(usize, Range<u32>)> {
        let open = self.shards.iter().filter(|(_, shard)| shard.closed.is_none());
        open.map(|(number, shard)| (*number, shard.slots.clone())).collect()
    }

    /// `None` if the shard has expired.
    fn position(
        &self,
        shard: &Value,
        kind: &Value,
        sequence: &Value,
        time: &Value,
    ) -> Option<Position> {
        let shard = shard.as_str().unwrap()["shardId-".len()..].parse().unwrap();
        let records = &self.shards.get(&shard)?.records;
        let sequence = || sequence.as_str().unwrap().parse::<u64>().unwrap();
        let first = match kind.as_str().unwrap() {
            "TRIM_HORIZON" => 0,
            "LATEST" => self.records,
            "AT_SEQUENCE_NUMBER" => sequence(),
            "AFTER_SEQUENCE_NUMBER" => sequence() + 1,
            _ => {
                let millis = (time.as_f64().unwrap() * 1000.0).round() as i64;
                let later = records.get(records.partition_point(|record| record.millis < millis));
                later.map_or(self.records, |record| record.number)
            }
        };
        Some((shard, first))
    }

    /// A reply or an event, and the position after it unless the shard ends there.
    fn page(
        &self,
        (number, first): Position,
        is_event: bool,
    ) -> Option<(String, Option<Position>)> {
        let shard = self.shards.get(&number)?;
        let unread =
            &shard.records[shard.records.partition_point(|record| record.number < first)..];
        let (page, rest) = unread.split_at(unread.len().min(PAGE));
        let next = page.last().map_or(first, |record| record.number + 1);
        let lag = rest.first().map_or(0, |record| (now_millis() - record.millis).max(1));
        let has_ended = rest.is_empty() && shard.closed.is_some();
        let sequel = if has_ended {
            let children = self.shards.iter().filter(|(_, child)| child.parents.contains(&number));
            format!(r#""ChildShards":{}"#, Value::from_iter(children.map(describe)))
        } else if is_event {
            format!(r#""ContinuationSequenceNumber":"{next}""#)
        } else {
            format!(r#""NextShardIterator":"{number}:{next}""#)
        };
        let records = page.iter().map(|record| record.json.as_str()).collect::<Vec<_>>().join(",");
        let text = format!(r#"{{"Records":[{records}],"MillisBehindLatest":{lag},{sequel}}}"#);
        Some((text, (!has_ended).then_some((number, next))))
    }

    fn has_news(&self, (number, first): Position) -> bool {
        self.shards.get(&number).is_none_or(|shard| {
            shard.closed.is_some() || shard.records.last().is_some_and(|last| last.number >= first)
        })
    }
}

/// With the members of both a listed shard and a child shard.
fn describe((number, shard): (&usize, &Shard)) -> Value {
    let parents: Vec<_> = shard.parents.iter().copied().map(shard_id).collect();
    let width = u128::MAX / u128::from(SLOTS);
    let [first, end] = [shard.slots.start, shard.slots.end].map(|slot| u128::from(slot) * width);
    let end_number = shard.closed.map(|(_, records)| records.to_string());
    json!({
        "ShardId": shard_id(*number), "ParentShards": parents,
        "ParentShardId": parents.first(), "AdjacentParentShardId": parents.get(1),
        "HashKeyRange": {"StartingHashKey": first.to_string(), "EndingHashKey": (end - 1).to_string()},
        "SequenceNumberRange": {"StartingSequenceNumber": "0", "EndingSequenceNumber": end_number},
    })
}

fn answer(state: &watch::Receiver<State>, headers: HeaderMap, body: Bytes) -> Response {
    let call = headers["x-amz-target"].to_str().unwrap().rsplit('.').next().unwrap();
    reply(state, call, &serde_json::from_slice(&body).unwrap()).unwrap_or_else(|| {
        let error =
            json!({"__type": "ResourceNotFoundException", "message": "the shard does not exist"});
        (StatusCode::BAD_REQUEST, error.to_string()).into_response()
    })
}

fn reply(watched: &watch::Receiver<State>, call: &str, request: &Value) -> Option<Response> {
    let state = watched.borrow();
    let position = |of: &Value, kind: &str, sequence: &str| {
        state.position(&request["ShardId"], &of[kind], &of[sequence], &of["Timestamp"])
    };
    let reply = match call {
        "DescribeStreamSummary" => json!({"StreamDescriptionSummary": {
            "StreamName": "fake", "StreamARN": ARN, "StreamStatus": "ACTIVE",
            "RetentionPeriodHours": 24, "StreamCreationTimestamp": 1,
            "EnhancedMonitoring": [], "OpenShardCount": state.open_shards().len(),
        }}),
        "DescribeStreamConsumer" => json!({"ConsumerDescription": {
            "ConsumerName": "c", "ConsumerARN": format!("{ARN}/consumer/c:1"),
            "ConsumerStatus": "ACTIVE", "ConsumerCreationTimestamp": 1, "StreamARN": ARN,
        }}),
        "ListShards" => json!({"Shards": Value::from_iter(state.shards.iter().map(describe))}),
        "GetShardIterator" => {
            let (shard, first) = position(request, "ShardIteratorType", "StartingSequenceNumber")?;
            json!({"ShardIterator": format!("{shard}:{first}")})
        }
        "GetRecords" => {
            let (shard, first) =
                request["ShardIterator"].as_str().unwrap().split_once(':').unwrap();
            let position = (shard.parse().unwrap(), first.parse().unwrap());
            return Some(state.page(position, false)?.0.into_response());
        }
        "SubscribeToShard" => {
            let position = position(&request["StartingPosition"], "Type", "SequenceNumber")?;
            return Some(subscription(watched.clone(), position));
        }
        other => panic!("{other} is not played"),
    };
    Some(reply.to_string().into_response())
}

fn subscription(state: watch::Receiver<State>, position: Position) -> Response {
    let events = stream::unfold((state, Some(position)), async |(mut state, position)| {
        let position = position?;
        let _ =
            tokio::time::timeout(HEARTBEAT, state.wait_for(|state| state.has_news(position))).await;
        let (page, next) = state.borrow().page(position, true)?;
        Some((encode_subscribe_event(page.as_bytes(), "application/json"), (state, next)))
    });
    let frames = stream::iter([encode_initial_response()]).chain(events);
    Body::from_stream(frames.map(Ok::<_, Infallible>)).into_response()
}
