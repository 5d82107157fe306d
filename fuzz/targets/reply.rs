//! A `GetRecords` reply that is accepted holds what serde_json's tree and the base64 crate find in it.
#![no_main]

// These stand in for the SDK, and for the module that links it.
extern crate self as aws_sdk_kinesis;

mod error {
    pub type BoxError = Box<dyn std::error::Error + Send + Sync>;
}

mod lineage {
    use std::ops::RangeInclusive;

    pub struct Shard {
        pub id: String,
        pub parents: Vec<String>,
        #[allow(dead_code)]
        pub hash_keys: Option<RangeInclusive<u128>>,
    }

    pub fn hash_keys(first: &str, last: &str) -> Option<RangeInclusive<u128>> {
        Some(first.parse().ok()?..=last.parse().ok()?)
    }
}

#[allow(dead_code)]
#[path = "../../connectors/kinesis/src/reply.rs"]
mod reply;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde_json::Value;

fn items(list: &Value) -> &[Value] {
    list.as_array().map_or(&[], Vec::as_slice)
}

libfuzzer_sys::fuzz_target!(|body: &[u8]| {
    let Ok(reply) = reply::decode(body) else {
        return;
    };
    // A tree has limits, on depth and on numbers, that a skipped member need not keep.
    let Ok(tree) = serde_json::from_slice::<Value>(body) else {
        serde_json::from_slice::<serde::de::IgnoredAny>(body).expect("the reply is JSON");
        return;
    };
    assert_eq!(reply.next_iterator.as_deref(), tree["NextShardIterator"].as_str());
    let continuation = tree["ContinuationSequenceNumber"].as_str();
    assert_eq!(reply.continuation.as_deref(), continuation.filter(|number| !number.is_empty()));
    assert_eq!(reply.lag, tree["MillisBehindLatest"].as_i64());
    assert!(tree.is_object(), "only an object is a reply");

    // Serde also takes an array for a struct. Nothing sends a record or a child so.
    assert_eq!(reply.records.len(), items(&tree["Records"]).len());
    let records = reply.records.iter().zip(items(&tree["Records"]));
    for (record, wire) in records.filter(|(_, wire)| wire.is_object()) {
        let data = BASE64_STANDARD.decode(wire["Data"].as_str().unwrap()).unwrap();
        assert_eq!(record.payload, data);
        assert_eq!(record.key.as_deref(), wire["PartitionKey"].as_str());
        assert_eq!(wire["SequenceNumber"], record.position.to_string());
        let seconds = wire["ApproximateArrivalTimestamp"].as_f64();
        assert_eq!(record.timestamp, seconds.map(|seconds| (seconds * 1000.0).round() as i64));
    }
    assert_eq!(reply.children.len(), items(&tree["ChildShards"]).len());
    let children = reply.children.iter().zip(items(&tree["ChildShards"]));
    for (child, wire) in children.filter(|(_, wire)| wire.is_object()) {
        assert_eq!(wire["ShardId"], child.id);
        assert_eq!(items(&wire["ParentShards"]), child.parents);
    }
});
