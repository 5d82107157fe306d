//! Plays a Kinesis stream of hundreds of shards, which an emulator is too slow for.
//!
//! Record number `n` of shard `s` has the id `n * shards + s`. A reply or event holds up to two.

use std::convert::Infallible;
use std::sync::Arc;

use axum::body::Body;
use axum::response::{IntoResponse, Response};
use bytes::Bytes;
use ferrokinesis::event_stream::{encode_initial_response, encode_subscribe_event};
use futures::{StreamExt, stream};
use http::HeaderMap;
use offtake_core::Counter;
use serde_json::{Value, json};
use tokio::sync::watch;

use crate::kinesis::{Stream, shard_id};
use crate::serve;

const ARN: &str = "arn:aws:kinesis:us-east-1:000000000000:stream/shards";
const PAGE: usize = 2;
/// A century, so that the offsets in a checked-in fixture never expire.
const RETENTION_HOURS: u32 = 876_000;

/// Makes a record's data, in base64, from its id.
pub type Data = Arc<dyn Fn(u64) -> String + Send + Sync>;

/// What a test can change while the stream is read.
#[derive(Clone)]
pub struct Script {
    /// How many records each shard has.
    pub records: u64,
    pub data: Data,
    /// Whether `GetRecords` and `SubscribeToShard` are kept waiting.
    pub holds_calls: bool,
    /// Whether `GetRecords` replies have a `Content-Length`.
    pub states_length: bool,
}

pub struct Shards {
    count: u64,
    pub script: watch::Sender<Script>,
    /// The `GetRecords` and `SubscribeToShard` calls that have come, and that were let through.
    pub calls: Counter,
    pub answered: Counter,
}

impl Shards {
    /// The shards start empty.
    pub async fn start(count: u64, data: Data) -> (Arc<Self>, Stream) {
        let script = Script { records: 0, data, holds_calls: false, states_length: true };
        let (script, calls, answered) =
            (watch::Sender::new(script), Counter::default(), Counter::default());
        let shards = Arc::new(Self { count, script, calls, answered });
        let served = shards.clone();
        let handle = move |headers, body| served.clone().answer(headers, body);
        let endpoint = serve(axum::Router::new().fallback(handle)).await;
        (shards, Stream::existing(&endpoint, "shards"))
    }

    async fn answer(self: Arc<Self>, headers: HeaderMap, body: Bytes) -> Response {
        let request: Value = serde_json::from_slice(&body).unwrap();
        let number = |text: &Value| text.as_str().map(|text| text.parse::<u64>().unwrap());
        let shard = || request["ShardId"].as_str().unwrap()[8..].parse::<u64>().unwrap();
        // A record's sequence number, and the iterator that leads to it, are its id.
        let first = |kind: &Value, sequence: &Value| match number(sequence) {
            Some(id) if kind == "AFTER_SEQUENCE_NUMBER" => id + self.count,
            id => id.unwrap_or_else(shard),
        };
        let reply = match headers["x-amz-target"].to_str().unwrap().rsplit('.').next().unwrap() {
            "DescribeStreamSummary" => json!({"StreamDescriptionSummary": {
                "StreamName": "shards", "StreamARN": ARN, "StreamStatus": "ACTIVE",
                "RetentionPeriodHours": RETENTION_HOURS, "StreamCreationTimestamp": 1,
                "EnhancedMonitoring": [], "OpenShardCount": self.count,
            }}),
            "DescribeStreamConsumer" => json!({"ConsumerDescription": {
                "ConsumerName": "c", "ConsumerARN": format!("{ARN}/consumer/c:1"),
                "ConsumerStatus": "ACTIVE", "ConsumerCreationTimestamp": 1, "StreamARN": ARN,
            }}),
            "ListShards" => {
                let ids = (0..self.count as usize).map(|n| json!({"ShardId": shard_id(n)}));
                json!({"Shards": Value::from_iter(ids)})
            }
            "GetShardIterator" => {
                let id = first(&request["ShardIteratorType"], &request["StartingSequenceNumber"]);
                json!({"ShardIterator": id.to_string()})
            }
            "GetRecords" => return self.records(number(&request["ShardIterator"]).unwrap()).await,
            "SubscribeToShard" => {
                let position = &request["StartingPosition"];
                let id = first(&position["Type"], &position["SequenceNumber"]);
                return self.subscribe(id).await;
            }
            other => panic!("{other} is not played"),
        };
        reply.to_string().into_response()
    }

    async fn let_through(&self) {
        self.calls.add(1);
        self.script.subscribe().wait_for(|script| !script.holds_calls).await.unwrap();
        self.answered.add(1);
    }

    async fn records(&self, first: u64) -> Response {
        self.let_through().await;
        let (page, _) = self.page(first, "NextShardIterator");
        if self.script.borrow().states_length {
            return page.into_response();
        }
        Body::from_stream(stream::iter([Ok::<_, Infallible>(page)])).into_response()
    }

    /// Sends one event at once, and further ones when there are records.
    async fn subscribe(self: Arc<Self>, first: u64) -> Response {
        self.let_through().await;
        let events = stream::unfold((self, first, true), async |(shards, first, is_first)| {
            let is_due = |script: &Script| is_first || first < script.records * shards.count;
            shards.script.subscribe().wait_for(is_due).await.unwrap();
            let (page, next) = shards.page(first, "ContinuationSequenceNumber");
            let event = encode_subscribe_event(page.as_bytes(), "application/json");
            Some((event, (shards, next, false)))
        });
        let frames = stream::iter([encode_initial_response()]).chain(events);
        Body::from_stream(frames.map(Ok::<_, Infallible>)).into_response()
    }

    /// Returns the page's text, and the id that follows it, which the text has as `position`.
    fn page(&self, first: u64, position: &str) -> (String, u64) {
        let script = self.script.borrow().clone();
        let end = script.records * self.count;
        let records: Vec<_> = (first..end)
            .step_by(self.count as usize)
            .take(PAGE)
            .map(|id| format!(r#"{{"SequenceNumber":"{id}","Data":"{}"}}"#, (script.data)(id)))
            .collect();
        let next = first + records.len() as u64 * self.count;
        let (records, lag) = (records.join(","), if next < end { 1000 } else { 0 });
        (
            format!(
                r#"{{"Records":[{records}],"MillisBehindLatest":{lag},"{position}":"{next}"}}"#
            ),
            next,
        )
    }
}
