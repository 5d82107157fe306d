//! Connect's offsets file: what is read can be written and read again, and only a whole file is read.
#![no_main]

#[path = "../../crates/runtime/src/state/java_map.rs"]
mod java_map;

use std::collections::BTreeMap;

fn comes_back(entries: BTreeMap<Vec<u8>, Vec<u8>>) {
    let read = java_map::read(&java_map::write(&entries));
    assert_eq!(read, Some(entries.into_iter().map(|(key, value)| (key, Some(value))).collect()));
}

libfuzzer_sys::fuzz_target!(|file: &[u8]| {
    let Some(pairs) = java_map::read(file) else {
        // Any bytes must survive as a key and a value, even ones that look like the format's own.
        let (key, value) = file.split_at(file.len() / 2);
        return comes_back([(key.to_vec(), value.to_vec())].into());
    };
    comes_back(pairs.into_iter().filter_map(|(key, value)| Some((key, value?))).collect());
    if !file.is_empty() {
        assert_eq!(java_map::read(&file[..file.len() - 1]), None);
        assert_eq!(java_map::read(&file[..file.len() / 2]), None);
        assert_eq!(java_map::read(&[file, b"x"].concat()), None);
    }
});
