//! JKS stores: only the right password opens one, and its entries and keys survive being written again.
#![no_main]

// The parser takes only SHA-1 from OpenSSL.
extern crate self as openssl;

mod sha {
    use sha1::{Digest, Sha1};

    pub fn sha1(bytes: &[u8]) -> [u8; 20] {
        Sha1::digest(bytes).into()
    }
}

#[path = "../../crates/java/src/keystore/jks.rs"]
mod jks;

use crate::jks::StoreEntry;
use crate::sha::sha1;

const PASSWORD: &str = "pé";
const PASSWORD_IN_UTF16: &[u8] = b"\0p\0\xE9";

fn signed(body: &[u8]) -> Vec<u8> {
    [body, &sha1(&[PASSWORD_IN_UTF16, b"Mighty Aphrodite", body].concat())].concat()
}

fn number(value: usize) -> [u8; 4] {
    (value as u32).to_be_bytes()
}

/// A store of version 2, with empty aliases and no dates.
fn write(entries: &[StoreEntry]) -> Vec<u8> {
    let mut body = [jks::MAGIC, number(2), number(entries.len())].concat();
    for entry in entries {
        body.extend(number(if entry.sealed_key.is_some() { 1 } else { 2 }));
        body.extend([0; 10]);
        if let Some(key) = entry.sealed_key {
            body.extend([&number(key.len()), key, &number(entry.certificates.len())].concat());
        }
        for certificate in &entry.certificates {
            body.extend([&b"\0\x05X.509"[..], &number(certificate.len()), certificate].concat());
        }
    }
    signed(&body)
}

fn seal(key: &[u8]) -> Vec<u8> {
    let digest = |bytes: &[u8]| sha1(&[PASSWORD_IN_UTF16, bytes].concat());
    let der = |tag, content: &[u8]| [&[tag, 0x84][..], &number(content.len()), content].concat();
    let mut mask = [7; 20];
    let mut data = mask.to_vec();
    for block in key.chunks(mask.len()) {
        mask = digest(&mask);
        data.extend(block.iter().zip(mask).map(|(byte, mask)| byte ^ mask));
    }
    data.extend(digest(key));
    der(0x30, &[der(0x30, b""), der(0x04, &data)].concat())
}

type Content<'a> = (Option<&'a [u8]>, Vec<&'a [u8]>);

fn contents<'a>(entries: &[StoreEntry<'a>]) -> Vec<Content<'a>> {
    entries.iter().map(|entry| (entry.sealed_key, entry.certificates.clone())).collect()
}

libfuzzer_sys::fuzz_target!(|body: &[u8]| {
    // No mutation would find the digest, so the input is what comes before it.
    let file = signed(body);
    let Ok(entries) = jks::read(&file, None) else {
        assert!(jks::read(body, None).is_err());
        return;
    };
    assert_eq!(contents(&jks::read(&file, Some(PASSWORD)).unwrap()), contents(&entries));
    assert_eq!(jks::read(&file, Some("pe")).err().as_deref(), Some(jks::WRONG_PASSWORD));
    assert_eq!(contents(&jks::read(&write(&entries), Some(PASSWORD)).unwrap()), contents(&entries));
    for bytes in entries.iter().filter_map(|entry| entry.sealed_key) {
        assert_eq!(jks::unseal(bytes, "pe"), None);
        assert_eq!(jks::unseal(&seal(bytes), PASSWORD).as_deref(), Some(bytes));
    }
});
