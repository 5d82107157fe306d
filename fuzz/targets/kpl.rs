//! KPL aggregates are read exactly as prost reads them.
#![no_main]

#[path = "../../connectors/kinesis/src/kpl.rs"]
mod kpl;

use md5::{Digest, Md5};
use prost::Message;
use prost::encoding::{DecodeContext, WireType, decode_key, skip_field};

use crate::kpl::Part;

#[derive(Message)]
struct Aggregate {
    #[prost(bytes, repeated, tag = "1")]
    keys: Vec<Vec<u8>>,
    #[prost(bytes, repeated, tag = "2")]
    hash_keys: Vec<Vec<u8>>,
    #[prost(bytes, repeated, tag = "3")]
    records: Vec<Vec<u8>>,
}

#[derive(Message)]
struct Inner {
    #[prost(uint64, optional, tag = "1")]
    key: Option<u64>,
    #[prost(uint64, optional, tag = "2")]
    hash_key: Option<u64>,
    #[prost(bytes, optional, tag = "3")]
    data: Option<Vec<u8>>,
}

/// As prost decodes it, but without groups, which prost skips and the KPL never writes.
fn decode<M: Message + Default>(message: &[u8]) -> Option<M> {
    let mut rest = message;
    while !rest.is_empty() {
        let (tag, kind) = decode_key(&mut rest).ok()?;
        if kind == WireType::StartGroup {
            return None;
        }
        skip_field(kind, tag, &mut rest, DecodeContext::default()).ok()?;
    }
    M::decode(message).ok()
}

/// The key, the explicit hash key and the data.
type OwnedPart = (String, Option<String>, Vec<u8>);

fn expected(message: &[u8]) -> Option<Vec<OwnedPart>> {
    let aggregate: Aggregate = decode(message)?;
    let look_up = |table: &[Vec<u8>], index: u64| {
        let entry = table.get(index as usize).filter(|entry| entry.len() <= 1024)?;
        String::from_utf8(entry.clone()).ok()
    };
    let mut parts = Vec::new();
    for record in &aggregate.records {
        let inner: Inner = decode(record)?;
        let hash_key = match inner.hash_key {
            Some(index) => Some(look_up(&aggregate.hash_keys, index)?),
            None => None,
        };
        parts.push((look_up(&aggregate.keys, inner.key?)?, hash_key, inner.data?));
    }
    Some(parts)
}

libfuzzer_sys::fuzz_target!(|message: &[u8]| {
    // No mutation would find the checksum, so the input is the message inside it.
    let mut record = [b"\xF3\x89\x9A\xC2", message, &Md5::digest(message)].concat();
    let owned = |part: &Part| {
        part.hash_key();
        (part.key.to_owned(), part.explicit_hash_key.map(str::to_owned), part.data.to_vec())
    };
    let parts = kpl::parts(&record).expect("the checksum is right");
    assert_eq!(parts.ok().map(|parts| parts.iter().map(owned).collect()), expected(message));

    let middle = record.len() / 2;
    record[middle] ^= 1;
    assert_eq!(kpl::parts(&record), None);
});
