//! Java's security settings, for librdkafka. A setting is honoured or refused, never dropped.

pub mod bearer;
mod google;
mod msk;
mod sasl;
mod tls;

use offtake_core::config::{Config, Key, Problems};
use offtake_java::ssl;

use crate::client::ClientSettings;

pub const PROTOCOL: Key = Key::choice(
    "security.protocol",
    &["PLAINTEXT", "SSL", "SASL_PLAINTEXT", "SASL_SSL"],
    "Whether connections use TLS, SASL or both.",
)
.or("PLAINTEXT");

const OTHERS: &[Key] =
    &[PROTOCOL, Key::family("security.", "Java classes cannot be loaded; remove it.").refused()];

pub fn keys() -> impl Iterator<Item = &'static Key> {
    OTHERS.iter().chain(ssl::KEYS).chain(sasl::KEYS).chain(offtake_oauth::kafka::KEYS)
}

/// The security settings alone. Of a worker's file, those are the unprefixed ones.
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
    match protocol.ends_with("SSL") {
        true => tls::translate(java, settings, problems),
        false => report_unused(java, ssl::STORES, "SSL or SASL_SSL", problems),
    }
    match protocol.starts_with("SASL") {
        true => sasl::translate(java, settings, problems),
        false => report_unused(java, sasl::LOGIN, "SASL_SSL or SASL_PLAINTEXT", problems),
    }
}

fn report_unused(java: &Config, keys: &[Key], protocols: &str, problems: &mut Problems) {
    let Some(key) = keys.iter().find(|key| java.is_set(key)) else {
        return;
    };
    match java.is_set(&PROTOCOL) {
        true => problems
            .warn(key.name, format!("has no effect unless {} is {protocols}", PROTOCOL.name)),
        false => problems.error(
            PROTOCOL.name,
            format!("is not set, so {} would be ignored; set it to {protocols}", key.name),
        ),
    }
}
