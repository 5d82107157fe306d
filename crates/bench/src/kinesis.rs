//! Kinesis replies: JSON for the Rust SDK and CBOR for the Java SDK, as each asks.

use std::sync::Arc;

use axum::extract::State;
use axum::http::header::CONTENT_TYPE;
use axum::http::{HeaderMap, StatusCode};
use axum::response::{IntoResponse, Response};
use bytes::Bytes;
use serde_json::{Value, json};

use crate::cbor;
use crate::control::Replay;
use crate::stream::{FIRST_NUMBER, Stream};

/// With a record's number, it has the 56 digits of a real sequence number.
const SEQUENCE_PREFIX: &str = "4965451234567890123456789012345678901234567890";

pub async fn call(State(replay): State<Arc<Replay>>, headers: HeaderMap, body: Bytes) -> Response {
    let header = |name| headers.get(name).and_then(|value| value.to_str().ok()).unwrap_or_default();
    let (action, encoding) = (header("x-amz-target"), header("content-type"));
    match answer(&replay, action, encoding.contains("cbor"), &body).await {
        Some(reply) => ([(CONTENT_TYPE, encoding.to_owned())], reply).into_response(),
        None => StatusCode::BAD_REQUEST.into_response(),
    }
}

async fn answer(replay: &Replay, action: &str, is_cbor: bool, body: &[u8]) -> Option<Vec<u8>> {
    let request = if is_cbor { Value::Null } else { serde_json::from_slice(body).ok()? };
    let member = |name: &str| match is_cbor {
        true => cbor::member(body, name),
        false => Some(request[name].as_str()?.to_owned()),
    };
    let reply = match action.split_once('.')?.1 {
        "ListShards" => {
            let shards = 0..replay.stream(&member("StreamName")?)?.spec.shards;
            let shards = shards.map(|shard| json!({"ShardId": format!("shardId-{shard:012}")}));
            json!({"Shards": shards.collect::<Vec<_>>()})
        }
        "DescribeStreamSummary" => json!({"StreamDescriptionSummary": {
            "StreamName": member("StreamName")?,
            "StreamARN": "",
            "StreamStatus": "ACTIVE",
            "RetentionPeriodHours": 24,
            "StreamCreationTimestamp": replay.stamp,
            "EnhancedMonitoring": [],
            "OpenShardCount": replay.stream(&member("StreamName")?)?.spec.shards,
        }}),
        "GetShardIterator" => {
            let name = member("StreamName")?;
            let stream = replay.stream(&name)?;
            let next = match member("StartingSequenceNumber") {
                Some(last) => {
                    last.strip_prefix(SEQUENCE_PREFIX)?
                        .parse::<u64>()
                        .ok()?
                        .checked_sub(FIRST_NUMBER)?
                        + stream.spec.shards
                }
                None => member("ShardId")?.strip_prefix("shardId-")?.parse().ok()?,
            };
            stream.count_reader();
            json!({"ShardIterator": iterator(&stream, &name, next)})
        }
        "GetRecords" => {
            let iterator = member("ShardIterator")?;
            let [name, topic, next] = iterator.split('/').collect::<Vec<_>>()[..] else {
                return None;
            };
            let stream = replay.stream(name).filter(|stream| stream.spec.topic == topic)?;
            stream.await_release().await;
            // The Java baseline sets no limit.
            let most = request["Limit"].as_u64().unwrap_or(u64::MAX).min(stream.spec.page);
            return Some(page(&stream, name, next.parse().ok()?, most, is_cbor));
        }
        _ => return None,
    };
    let mut out = Vec::new();
    match is_cbor {
        true => cbor::value(&reply, &mut out),
        false => out = reply.to_string().into_bytes(),
    }
    Some(out)
}

/// It names the next record. Runs reuse a stream's name, so the topic tells an earlier run's apart.
fn iterator(stream: &Stream, name: &str, next: u64) -> String {
    format!("{name}/{}/{next}", stream.spec.topic)
}

fn page(stream: &Stream, name: &str, first: u64, most: u64, is_cbor: bool) -> Vec<u8> {
    let spec = &stream.spec;
    let shard = first % spec.shards;
    let (places, is_behind) = stream.take(shard, Some(first / spec.shards), most);
    let count = places.end - places.start;
    let iterator = iterator(stream, name, shard + places.end * spec.shards);
    let indexes = places.map(|place| shard + place * spec.shards);
    let lag = if is_behind { 1000 } else { 0 };
    let mut out = Vec::with_capacity(count as usize * (spec.payload_bytes * 4 / 3 + 200) + 200);
    if is_cbor {
        cbor::head(cbor::MAP, 3, &mut out);
        cbor::text(&["MillisBehindLatest"], &mut out);
        cbor::unsigned(lag, &mut out);
        cbor::text(&["NextShardIterator"], &mut out);
        cbor::text(&[&iterator], &mut out);
        cbor::text(&["Records"], &mut out);
        cbor::head(cbor::ARRAY, count, &mut out);
        indexes.for_each(|index| cbor_record(stream, index, &mut out));
    } else {
        let start =
            format!(r#"{{"MillisBehindLatest":{lag},"NextShardIterator":"{iterator}","Records":["#);
        out.extend_from_slice(start.as_bytes());
        indexes.for_each(|index| json_record(stream, index, &mut out));
        out.pop_if(|last| *last == b',');
        out.extend_from_slice(b"]}");
    }
    out
}

fn cbor_record(stream: &Stream, index: u64, out: &mut Vec<u8>) {
    let mut digits = itoa::Buffer::new();
    let (number, payload) = (digits.format(FIRST_NUMBER + index), &stream.payload(index).raw);
    cbor::head(cbor::MAP, 4, out);
    cbor::text(&["ApproximateArrivalTimestamp"], out);
    cbor::unsigned(stream.stamp * 1000 + 125, out);
    cbor::text(&["Data"], out);
    cbor::head(cbor::BYTES, payload.len() as u64, out);
    out.extend_from_slice(payload.as_bytes());
    cbor::text(&["PartitionKey"], out);
    cbor::text(&["key-", number], out);
    cbor::text(&["SequenceNumber"], out);
    cbor::text(&[SEQUENCE_PREFIX, number], out);
}

fn json_record(stream: &Stream, index: u64, out: &mut Vec<u8>) {
    let (mut digits, mut seconds) = (itoa::Buffer::new(), itoa::Buffer::new());
    let number = digits.format(FIRST_NUMBER + index);
    for part in [
        r#"{"ApproximateArrivalTimestamp":"#,
        seconds.format(stream.stamp),
        r#".125,"Data":""#,
        &stream.payload(index).base64,
        r#"","PartitionKey":"key-"#,
        number,
        r#"","SequenceNumber":""#,
        SEQUENCE_PREFIX,
        number,
        r#""},"#,
    ] {
        out.extend_from_slice(part.as_bytes());
    }
}
