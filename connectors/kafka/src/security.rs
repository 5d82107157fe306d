//! Java's TLS settings, for librdkafka. A setting is honoured or refused, never dropped.

use std::path::Path;

use offtake_core::config::{Config, Key, Problems, text};

use crate::settings::ClientSettings;

pub const PROTOCOL: Key =
    Key::choice("security.protocol", &["PLAINTEXT", "SSL"], "Whether connections use TLS.")
        .or("PLAINTEXT");
const TRUST_FILE: Key = Key::path("ssl.truststore.location", "A PEM file of trusted certificates.");
const TRUST_TEXT: Key = Key::text("ssl.truststore.certificates", "Trusted certificates, as PEM.");
const KEY_FILE: Key =
    Key::path("ssl.keystore.location", "A PEM file with the client's key and certificates.");
const KEY_TEXT: Key = Key::secret("ssl.keystore.key", "The client's key, as PEM.");
const CHAIN_TEXT: Key =
    Key::text("ssl.keystore.certificate.chain", "The client's certificates, as PEM.");
const KEY_PASSWORD: Key = Key::secret("ssl.key.password", "Decrypts the client's key.");
const HOST_CHECK: Key = Key::choice(
    "ssl.endpoint.identification.algorithm",
    &["https"],
    "Empty turns the host name check off.",
);

pub const KEYS: &[Key] = &[
    PROTOCOL,
    TRUST_FILE,
    TRUST_TEXT,
    KEY_FILE,
    KEY_TEXT,
    CHAIN_TEXT,
    KEY_PASSWORD,
    HOST_CHECK,
    Key::choice("ssl.truststore.type", &["PEM"], "The trust store's format."),
    Key::choice("ssl.keystore.type", &["PEM"], "The key store's format."),
    Key::family("ssl.", "TLS takes PEM trust and key stores, and no other setting.").refused(),
    Key::family("sasl.", "Only PLAINTEXT and SSL connections are available.").refused(),
];

/// The worker's unprefixed security settings.
pub fn inherited(worker: &Config) -> Config {
    let mut security = worker.clone();
    for name in worker.values().keys() {
        if !["security.", "ssl.", "sasl."].iter().any(|prefix| name.starts_with(prefix)) {
            security.remove(name);
        }
    }
    security
}

pub fn translate(java: &Config, settings: &mut ClientSettings, problems: &mut Problems) {
    let protocol = java.choice(&PROTOCOL);
    settings.set("security.protocol", protocol);
    if protocol != "SSL" {
        if !java.is_set(&PROTOCOL)
            && [TRUST_FILE, TRUST_TEXT, KEY_FILE, KEY_TEXT].iter().any(|key| java.is_set(key))
        {
            problems.error(
                PROTOCOL.name,
                "is not set, so the ssl.* settings would be ignored; set it to SSL",
            );
        }
        return;
    }
    let mut pem = |file: &Key, inline: &Key| match java.text(file) {
        Some(path) => match text::read(Path::new(path)) {
            Ok(pem) if pem.contains("-----BEGIN ") => Some(pem),
            Err(cause) if !Path::new(path).is_file() => {
                problems.error(file.name, format!("{} {cause}", java.quoted(file)));
                None
            }
            _ => {
                problems.invalid(java, file, "a PEM file");
                None
            }
        },
        None => java.string(inline),
    };
    let stores =
        [("ssl.ca.pem", pem(&TRUST_FILE, &TRUST_TEXT)), ("ssl.key.pem", pem(&KEY_FILE, &KEY_TEXT))];
    let chain = java.string(&CHAIN_TEXT).or_else(|| stores[1].1.clone());
    for (name, pem) in stores.into_iter().chain([("ssl.certificate.pem", chain)]) {
        if let Some(pem) = pem {
            settings.set(name, pem_blocks(&pem, name == "ssl.key.pem"));
        }
    }
    if let Some(password) = java.text(&KEY_PASSWORD) {
        settings.set("ssl.key.password", password);
    }
    let unchecked = java.raw(&HOST_CHECK).is_some() && !java.is_set(&HOST_CHECK);
    settings.set("ssl.endpoint.identification.algorithm", if unchecked { "none" } else { "https" });
}

/// The keys, or else the certificates, laid out as OpenSSL needs them. A properties file with
/// continuation lines gives Java a PEM on one line.
fn pem_blocks(pem: &str, keys: bool) -> String {
    let mut blocks = String::new();
    for block in pem.split("-----BEGIN ").skip(1) {
        let mut parts = block.split("-----");
        let (label, body) = (parts.next().unwrap_or_default(), parts.next().unwrap_or_default());
        if label.ends_with("KEY") == keys {
            let body: Vec<char> = body.chars().filter(|c| !c.is_whitespace()).collect();
            let lines: Vec<String> = body.chunks(64).map(String::from_iter).collect();
            blocks +=
                &format!("-----BEGIN {label}-----\n{}\n-----END {label}-----\n", lines.join("\n"));
        }
    }
    blocks
}
