//! Decodes `GetRecords` replies and fan-out events in the SDK's stead, whose own decoder copies
//! each payload twice and costs more than the rest of a record's journey.

use std::borrow::Cow;

use aws_sdk_kinesis::error::BoxError;
use bytes::Bytes;
use offtake_core::{Position, Record};
use serde::Deserialize;

use crate::lineage::{Shard, hash_keys};

pub struct Reply {
    pub records: Vec<Record>,
    /// Where polling goes on; `None` at the end of the shard.
    pub next_iterator: Option<String>,
    /// Where a new subscription goes on.
    pub continuation: Option<String>,
    pub lag: Option<i64>,
    pub children: Vec<Shard>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct WireReply<'a> {
    #[serde(borrow)]
    records: Option<Vec<WireRecord<'a>>>,
    next_shard_iterator: Option<String>,
    continuation_sequence_number: Option<String>,
    millis_behind_latest: Option<i64>,
    child_shards: Option<Vec<WireChild>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct WireRecord<'a> {
    sequence_number: String,
    approximate_arrival_timestamp: Option<f64>,
    #[serde(borrow)]
    data: Cow<'a, str>,
    partition_key: Option<String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct WireChild {
    shard_id: String,
    #[serde(default)]
    parent_shards: Vec<String>,
    hash_key_range: Option<WireRange>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct WireRange {
    starting_hash_key: String,
    ending_hash_key: String,
}

pub fn decode(body: &[u8]) -> Result<Reply, BoxError> {
    // Serde would take an array for the struct.
    if body.trim_ascii_start().starts_with(b"[") {
        return Err("the reply is not a JSON object".into());
    }
    let wire: WireReply = serde_json::from_str(simdutf8::basic::from_utf8(body)?)?;
    // Some proxy's `{}` must not be taken for the end of the shard.
    let goes_on = wire.next_shard_iterator.is_some() || wire.continuation_sequence_number.is_some();
    if wire.records.is_none() && !goes_on && wire.child_shards.is_none() {
        return Err("the reply has no Records".into());
    }
    let listed = wire.records.unwrap_or_default();
    let encoded: usize = listed.iter().map(|record| record.data.len()).sum();
    // The payloads of a page share one allocation.
    let mut payloads = Vec::with_capacity(encoded / 4 * 3);
    let mut lengths = Vec::with_capacity(listed.len());
    for record in &listed {
        let start = payloads.len();
        base64_simd::STANDARD
            .decode_append(record.data.as_bytes(), &mut payloads)
            .map_err(|_| format!("the data of record {} is not base64", record.sequence_number))?;
        lengths.push(payloads.len() - start);
    }
    let mut payloads = Bytes::from(payloads);
    let records = listed.into_iter().zip(lengths).map(|(record, length)| Record {
        key: record.partition_key,
        timestamp: record.approximate_arrival_timestamp.map(|at| (at * 1000.0).round() as i64),
        ..Record::new(payloads.split_to(length), Position::Sequence(record.sequence_number))
    });
    let children = wire.child_shards.into_iter().flatten().map(|child| Shard {
        id: child.shard_id,
        parents: child.parent_shards,
        hash_keys: child
            .hash_key_range
            .and_then(|range| hash_keys(&range.starting_hash_key, &range.ending_hash_key)),
    });
    Ok(Reply {
        records: records.collect(),
        next_iterator: wire.next_shard_iterator,
        continuation: wire.continuation_sequence_number.filter(|number| !number.is_empty()),
        lag: wire.millis_behind_latest,
        children: children.collect(),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_reply_is_read_as_the_service_writes_it() {
        let reply = decode(
            br#"{"MillisBehindLatest":2100,"NextShardIterator":"AA\/A","Records":[
                {"ApproximateArrivalTimestamp":1.441215410705E9,"Data":"\/\/8=",
                 "EncryptionType":"KMS","PartitionKey":"caf\u00e9","SequenceNumber":"21"},
                {"Data":"","SequenceNumber":"22"},
                {"ApproximateArrivalTimestamp":7,"Data":"YWJj","SequenceNumber":"23"}]}"#,
        )
        .unwrap();
        let records: Vec<_> = (reply.records.iter())
            .map(|record| {
                let Record { payload, position, key, timestamp, .. } = record;
                (&payload[..], position.to_string(), key.as_deref(), *timestamp)
            })
            .collect();
        assert_eq!(
            records,
            [
                (&b"\xFF\xFF"[..], "21".to_owned(), Some("café"), Some(1_441_215_410_705)),
                (b"", "22".to_owned(), None, None),
                (b"abc", "23".to_owned(), None, Some(7000)),
            ]
        );
        assert_eq!((reply.next_iterator.as_deref(), reply.lag), (Some("AA/A"), Some(2100)));
    }

    #[test]
    fn the_last_reply_of_a_shard_names_its_children() {
        let reply = decode(
            br#"{"Records":[],"NextShardIterator":null,"ChildShards":[{"ShardId":"c",
                "ParentShards":["a","b"],"HashKeyRange":{"StartingHashKey":"0","EndingHashKey":"9"}}]}"#,
        )
        .unwrap();
        assert_eq!(reply.next_iterator, None);
        let [child] = &reply.children[..] else { panic!("{:?}", reply.children) };
        assert_eq!((&*child.id, &child.hash_keys), ("c", &Some(0..=9)));
        assert_eq!(child.parents, ["a", "b"]);
    }

    #[test]
    fn a_damaged_reply_is_an_error_and_never_the_end_of_a_shard() {
        for body in [
            &b""[..],
            b"{}",
            b"[[],null,null,null,null]",
            b"<html>\xFF",
            br#"{"Records":[{"Data":"YWJj","SequenceNumber":"1"}"#,
            br#"{"Records":[{"Data":"YWJj"}]}"#,
            br#"{"Records":[{"Data":"YW!j","SequenceNumber":"1"}]}"#,
        ] {
            assert!(decode(body).is_err(), "{}", String::from_utf8_lossy(body));
        }
    }
}
