//! NATS's spelling of Ed25519 keys, and the JWTs that they sign.

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use rcgen::{KeyPair, SigningKey};
use serde_json::{Value, json};

const BASE32: &[u8; 32] = b"ABCDEFGHIJKLMNOPQRSTUVWXYZ234567";

pub struct Nkey {
    pub public: String,
    pub seed: String,
    pair: KeyPair,
}

impl Nkey {
    /// `role` is the public key's first letter: O for an operator, A an account, U a user.
    pub fn new(role: char) -> Self {
        let pair = KeyPair::generate_for(&rcgen::PKCS_ED25519).unwrap();
        let [seed_mark, role] = [b'S', role as u8].map(|letter| (letter - b'A') << 3);
        let seed_in_pkcs8 = &pair.serialized_der()[16..48];
        Self {
            public: spell(&[role], pair.public_key_raw()),
            seed: spell(&[seed_mark | role >> 5, role << 3], seed_in_pkcs8),
            pair,
        }
    }

    pub fn issue(&self, subject: &Self, nats: Value) -> String {
        let nats = offtake_testkit::merged(nats, json!({"version": 2}));
        let claims = json!({"iat": 1, "iss": self.public, "sub": subject.public, "nats": nats});
        let parts = [json!({"typ": "JWT", "alg": "ed25519-nkey"}), claims];
        let signed = parts.map(|part| URL_SAFE_NO_PAD.encode(part.to_string())).join(".");
        format!("{signed}.{}", URL_SAFE_NO_PAD.encode(self.pair.sign(signed.as_bytes()).unwrap()))
    }
}

/// Base32 of the prefix, the key and their CRC-16.
fn spell(prefix: &[u8], key: &[u8]) -> String {
    let bits_of = |bytes: Vec<u8>| {
        bytes.into_iter().flat_map(|byte| (0..8).rev().map(move |bit| byte >> bit & 1))
    };
    let crc = bits_of([prefix, key].concat())
        .fold(0u16, |crc, bit| crc << 1 ^ if crc >> 15 != u16::from(bit) { 0x1021 } else { 0 });
    let bits: Vec<_> = bits_of([prefix, key, &crc.to_le_bytes()].concat()).collect();
    let letter =
        |five: &[u8]| five.iter().fold(0, |value, bit| value << 1 | bit) << (5 - five.len());
    bits.chunks(5).map(|five| BASE32[letter(five) as usize] as char).collect()
}
