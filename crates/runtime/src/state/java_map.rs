//! A Java-serialized `HashMap<byte[], byte[]>`, which is what Connect's offsets file is.

use std::collections::BTreeMap;

/// The stream's magic, and `HashMap`'s class descriptor.
const MAP_HEADER: &[u8] = b"\xac\xed\x00\x05sr\x00\x11java.util.HashMap\x05\x07\xda\xc1\xc3\x16\x60\xd1\x03\x00\x02F\x00\x0aloadFactorI\x00\x09thresholdxp";
const LOAD_FACTOR: f32 = 0.75;
/// A block of eight bytes: the bucket count and the entry count.
const SIZES: &[u8] = b"\x77\x08";
/// The first array describes its class; later ones point back at that description.
const FIRST_ARRAY: &[u8] = b"ur\x00\x02[B\xac\xf3\x17\xf8\x06\x08\x54\xe0\x02\x00\x00xp";
const LATER_ARRAY: &[u8] = b"uq\x00\x7e\x00\x02";
const NULL: &[u8] = b"p";
/// Followed by the handle of an array that was written before.
const REFERENCE: &[u8] = b"q";
const FIRST_ARRAY_HANDLE: u32 = 0x7e_0003;
const END: &[u8] = b"x";

pub fn write(entries: &BTreeMap<Vec<u8>, Vec<u8>>) -> Vec<u8> {
    let count = entries.len() as u32;
    let buckets = (count * 4).div_ceil(3).next_power_of_two().max(16);
    let threshold = if count == 0 { 0 } else { buckets / 4 * 3 };
    let mut out = [
        MAP_HEADER,
        &LOAD_FACTOR.to_be_bytes(),
        &threshold.to_be_bytes(),
        SIZES,
        &buckets.to_be_bytes(),
        &count.to_be_bytes(),
    ]
    .concat();
    for (index, array) in entries.iter().flat_map(<[_; 2]>::from).enumerate() {
        out.extend_from_slice(if index == 0 { FIRST_ARRAY } else { LATER_ARRAY });
        out.extend_from_slice(&(array.len() as u32).to_be_bytes());
        out.extend_from_slice(array);
    }
    out.extend_from_slice(END);
    out
}

type Pairs = Vec<(Vec<u8>, Option<Vec<u8>>)>;

/// `None` unless `bytes` is empty or one whole map.
pub fn read(bytes: &[u8]) -> Option<Pairs> {
    if bytes.is_empty() {
        return Some(Vec::new());
    }
    let mut reader = Reader { rest: bytes, arrays: Vec::new() };
    reader.take(MAP_HEADER)?;
    let (_load_factor, _threshold) = (reader.number()?, reader.number()?);
    reader.take(SIZES)?;
    let (_buckets, count) = (reader.number()?, reader.number()?);
    let mut pairs = Vec::new();
    for _ in 0..count {
        let (key, value) = (reader.array()?, reader.array()?);
        pairs.extend(key.map(|key| (key.to_vec(), value.map(<[u8]>::to_vec))));
    }
    (reader.rest == END).then_some(pairs)
}

struct Reader<'a> {
    rest: &'a [u8],
    arrays: Vec<&'a [u8]>,
}

impl<'a> Reader<'a> {
    fn take(&mut self, expected: &[u8]) -> Option<()> {
        self.rest = self.rest.strip_prefix(expected)?;
        Some(())
    }

    fn number(&mut self) -> Option<u32> {
        Some(u32::from_be_bytes(self.rest.split_off(..4)?.try_into().ok()?))
    }

    /// The inner `None` is Java's null.
    fn array(&mut self) -> Option<Option<&'a [u8]>> {
        if self.take(NULL).is_some() {
            return Some(None);
        }
        if self.take(REFERENCE).is_some() {
            let index = self.number()?.checked_sub(FIRST_ARRAY_HANDLE)?;
            return self.arrays.get(index as usize).copied().map(Some);
        }
        self.take(if self.arrays.is_empty() { FIRST_ARRAY } else { LATER_ARRAY })?;
        let length = self.number()? as usize;
        self.arrays.push(self.rest.split_off(..length)?);
        Some(self.arrays.last().copied())
    }
}

#[cfg(test)]
mod tests {
    use proptest::collection::{btree_map, vec};
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn a_whole_map_comes_back_and_a_cut_one_is_refused(
            entries in btree_map(vec(any::<u8>(), 0..20), vec(any::<u8>(), 0..20), 0..20),
            place in any::<prop::sample::Index>(),
            noise in any::<u8>(),
        ) {
            let mut bytes = write(&entries);
            prop_assert_eq!(read(&bytes), Some(entries.into_iter().map(|(k, v)| (k, Some(v))).collect()));
            let place = place.index(bytes.len()).max(1);
            prop_assert_eq!(read(&bytes[..place]), None);
            bytes[place] = noise;
            prop_assert!(read(&bytes).is_none_or(|pairs| pairs.len() < 20));
        }
    }
}
