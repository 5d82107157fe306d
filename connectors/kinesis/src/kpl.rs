//! The Kinesis Producer Library's aggregates: four magic bytes, a protobuf message and its MD5.
//!
//! The message is walked field by field rather than decoded whole, so that an aggregate with too
//! many parts is refused before they fill memory.

use md5::{Digest, Md5};

const MAGIC: [u8; 4] = [0xF3, 0x89, 0x9A, 0xC2];
const DIGEST_LENGTH: usize = 16;
/// More than fit in the 1 MiB that the library puts in one aggregate.
const MAX_PARTS: usize = 200_000;
const LONGEST_KEY: usize = 1024;

#[derive(Debug, PartialEq, Eq)]
pub struct Part<'a> {
    pub key: &'a str,
    pub explicit_hash_key: Option<&'a str>,
    pub data: &'a [u8],
}

impl Part<'_> {
    /// The number by which the service would have chosen this part's shard.
    pub fn hash_key(&self) -> Option<u128> {
        match self.explicit_hash_key {
            Some(digits) => digits.parse().ok(),
            None => Some(u128::from_be_bytes(Md5::digest(self.key).into())),
        }
    }
}

/// `None` for an ordinary record. One whose checksum fails merely begins like an aggregate.
pub fn parts(record: &[u8]) -> Option<Result<Vec<Part<'_>>, String>> {
    let (message, digest) = record.strip_prefix(&MAGIC)?.split_last_chunk::<DIGEST_LENGTH>()?;
    (Md5::digest(message)[..] == digest[..]).then(|| {
        read_aggregate(message).map_err(|fault| {
            format!("the KPL aggregate {fault}; kinesis.kpl.deaggregate=false passes it on whole")
        })
    })
}

fn read_aggregate(mut message: &[u8]) -> Result<Vec<Part<'_>>, String> {
    let [mut keys, mut hash_keys, mut records] = [const { Vec::new() }; 3];
    while !message.is_empty() {
        let (table, entry) = match next_field(&mut message).ok_or("is malformed")? {
            (1, Field::Bytes(key)) => (&mut keys, key),
            (2, Field::Bytes(hash_key)) => (&mut hash_keys, hash_key),
            (3, Field::Bytes(record)) => (&mut records, record),
            (1..=3, _) => return Err("is malformed".into()),
            _ => continue,
        };
        if table.len() == MAX_PARTS {
            return Err(format!("has over {MAX_PARTS} parts"));
        }
        table.push(entry);
    }
    let parts = records.into_iter().map(|record| read_part(record, &keys, &hash_keys));
    Ok(parts.collect::<Option<_>>().ok_or("has a part that is malformed or lacks its key")?)
}

fn read_part<'a>(
    mut record: &'a [u8],
    keys: &[&'a [u8]],
    hash_keys: &[&'a [u8]],
) -> Option<Part<'a>> {
    let look_up = |table: &[&'a [u8]], index: u64| {
        let entry = table.get(usize::try_from(index).ok()?)?;
        str::from_utf8(Some(entry).filter(|entry| entry.len() <= LONGEST_KEY)?).ok()
    };
    let (mut key, mut explicit_hash_key, mut data) = (None, None, None);
    while !record.is_empty() {
        match next_field(&mut record)? {
            (1, Field::Number(index)) => key = Some(index),
            (2, Field::Number(index)) => explicit_hash_key = Some(index),
            (3, Field::Bytes(bytes)) => data = Some(bytes),
            (1..=3, _) => return None,
            _ => {}
        }
    }
    let explicit_hash_key = match explicit_hash_key {
        Some(index) => Some(look_up(hash_keys, index)?),
        None => None,
    };
    Some(Part { key: look_up(keys, key?)?, explicit_hash_key, data: data? })
}

enum Field<'a> {
    Number(u64),
    Bytes(&'a [u8]),
    FixedWidth,
}

fn next_field<'a>(input: &mut &'a [u8]) -> Option<(u32, Field<'a>)> {
    // Protobuf has no field 0, so a run of zeros is not an aggregate of no parts.
    let tag = u32::try_from(varint(input)?).ok().filter(|tag| tag >> 3 != 0)?;
    let field = match tag & 7 {
        0 => Field::Number(varint(input)?),
        2 => {
            let length = usize::try_from(varint(input)?).ok()?;
            Field::Bytes(input.split_off(..length)?)
        }
        1 => input.split_off(..8).map(|_| Field::FixedWidth)?,
        5 => input.split_off(..4).map(|_| Field::FixedWidth)?,
        _ => return None,
    };
    Some((tag >> 3, field))
}

fn varint(input: &mut &[u8]) -> Option<u64> {
    let mut value = 0;
    for shift in (0..64).step_by(7) {
        let byte = input.split_off_first()?;
        value |= u64::from(byte & 0x7F) << shift;
        if byte & 0x80 == 0 {
            // The tenth byte has room for one bit.
            return (shift < 63 || *byte <= 1).then_some(value);
        }
    }
    None
}

#[cfg(test)]
mod tests {
    use proptest::collection::vec;
    use proptest::prelude::*;
    use proptest::sample::Index;
    use proptest::test_runner::RngSeed;
    use prost::Message;

    use super::*;

    #[derive(Clone, PartialEq, Message)]
    struct Aggregate {
        #[prost(string, repeated, tag = "1")]
        keys: Vec<String>,
        #[prost(string, repeated, tag = "2")]
        hash_keys: Vec<String>,
        #[prost(message, repeated, tag = "3")]
        records: Vec<Inner>,
    }

    #[derive(Clone, PartialEq, Message)]
    struct Inner {
        #[prost(uint64, required, tag = "1")]
        key: u64,
        #[prost(uint64, optional, tag = "2")]
        hash_key: Option<u64>,
        #[prost(bytes, required, tag = "3")]
        data: Vec<u8>,
        #[prost(string, repeated, tag = "4")]
        tags: Vec<String>,
        #[prost(fixed64, tag = "9")]
        unknown: u64,
    }

    fn sealed(message: &[u8]) -> Vec<u8> {
        [&MAGIC, message, &Md5::digest(message)].concat()
    }

    fn aggregates() -> impl Strategy<Value = Aggregate> {
        let inner =
            (0..3u64, any::<bool>(), vec(any::<u8>(), 0..200), vec(".{0,4}", 0..2), 0..2u64)
                .prop_map(|(key, hashed, data, tags, unknown)| Inner {
                    key,
                    hash_key: hashed.then_some(key),
                    data,
                    tags,
                    unknown,
                });
        (vec(".{1,20}", 3), vec("[0-9]{1,38}", 3), vec(inner, 0..12))
            .prop_map(|(keys, hash_keys, records)| Aggregate { keys, hash_keys, records })
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(7), failure_persistence: None, ..ProptestConfig::default() })]

        #[test]
        fn what_a_protobuf_library_writes_is_read_back(aggregate in aggregates()) {
            let expected = aggregate.records.iter().map(|inner| Part {
                key: &aggregate.keys[inner.key as usize],
                explicit_hash_key: inner.hash_key.map(|index| &*aggregate.hash_keys[index as usize]),
                data: &inner.data,
            });
            let record = sealed(&aggregate.encode_to_vec());
            prop_assert_eq!(parts(&record), Some(Ok(expected.collect())));
        }

        #[test]
        fn a_damaged_aggregate_is_an_ordinary_record(aggregate in aggregates(), at: Index, flip in 1..=255u8) {
            let mut record = sealed(&aggregate.encode_to_vec());
            prop_assert_eq!(parts(&record[..at.index(record.len())]), None);
            *at.get_mut(&mut record) ^= flip;
            prop_assert_eq!(parts(&record), None);
        }

        #[test]
        fn damage_under_a_good_checksum_is_refused_or_read_as_the_library_reads_it(
            aggregate in aggregates(),
            edits in vec(any::<(Index, u8)>(), 1..4),
        ) {
            let mut message = aggregate.encode_to_vec();
            edits.iter().for_each(|(at, byte)| *at.get_mut(&mut message) = *byte);
            if let (Ok(ours), Ok(theirs)) = (parts(&sealed(&message)).unwrap(), Aggregate::decode(&message[..])) {
                prop_assert!(ours.iter().map(|part| part.data).eq(theirs.records.iter().map(|inner| &inner.data[..])));
            }
        }

        #[test]
        fn no_message_yields_more_data_than_it_holds(message in vec(any::<u8>(), 0..64)) {
            let record = sealed(&message);
            let found = parts(&record).unwrap().unwrap_or_default();
            prop_assert!(found.iter().map(|part| part.data.len()).sum::<usize>() <= message.len());
        }
    }

    #[test]
    fn too_many_parts_and_a_missing_key_are_refused() {
        let refusal = |message: &[u8]| parts(&sealed(message)).unwrap().unwrap_err();
        assert!(refusal(&[0x1A, 0].repeat(MAX_PARTS + 1)).contains("over 200000 parts"));
        assert!(refusal(&[0x1A, 4, 0x08, 0, 0x1A, 0]).contains("lacks its key"));
    }

    #[test]
    fn what_protobuf_forbids_is_refused_and_never_read_as_no_parts() {
        let field_zero = &[0, 0][..];
        let tag_over_32_bits = &[0xA0, 0x80, 0x80, 0x80, 0x10, 0];
        let number_over_64_bits = &[&[0x20][..], &[0x80; 9], &[2]].concat();
        for message in [field_zero, tag_over_32_bits, number_over_64_bits] {
            assert!(Aggregate::decode(message).is_err());
            assert!(parts(&sealed(message)).unwrap().is_err(), "{message:?}");
        }
        let largest = [&[0xF8, 0xFF, 0xFF, 0xFF, 0x0F][..], &[0xFF; 9], &[1]].concat();
        assert_eq!(parts(&sealed(&largest)), Some(Ok(Vec::new())));
    }
}
