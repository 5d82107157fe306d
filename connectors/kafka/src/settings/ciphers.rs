//! `ssl.cipher.suites`, for OpenSSL. librdkafka can choose among the suites of TLS 1.2 only.

use offtake_core::config::{Config, Problems};

use super::keys::CIPHER_SUITES;
use crate::client::ClientSettings;

/// The suites of TLS 1.3 that OpenSSL offers.
const ALWAYS_OFFERED: [&str; 3] =
    ["TLS_AES_256_GCM_SHA384", "TLS_CHACHA20_POLY1305_SHA256", "TLS_AES_128_GCM_SHA256"];
/// The suites of TLS 1.2 with the same ciphers and forward secrecy. That version cannot be turned off.
const AS_STRONG_AS_TLS_1_3: &str = "ECDHE+AESGCM:ECDHE+CHACHA20";

pub fn translate(java: &Config, settings: &mut ClientSettings) {
    if !java.is_set(&CIPHER_SUITES) {
        return;
    }
    let names = names_for_tls_1_2(&java.list(&CIPHER_SUITES));
    let list = if names.is_empty() { AS_STRONG_AS_TLS_1_3.to_owned() } else { names.join(":") };
    settings.set("ssl.cipher.suites", list);
}

pub fn check(layer: &Config, problems: &mut Problems) {
    let suites = layer.list(&CIPHER_SUITES);
    if suites.is_empty() {
        return;
    }
    let listed = ALWAYS_OFFERED.iter().filter(|suite| suites.contains(suite)).count();
    if names_for_tls_1_2(&suites).is_empty() {
        if listed == 0 {
            let allowed = "Java's names of cipher suites, such as TLS_AES_256_GCM_SHA384";
            return problems.invalid(layer, &CIPHER_SUITES, allowed);
        }
        problems.warn(
            CIPHER_SUITES.name,
            "is not followed exactly: TLS 1.2 and 1.3 are offered, with AES-GCM and ChaCha20",
        );
    } else if listed < ALWAYS_OFFERED.len() {
        problems.warn(
            CIPHER_SUITES.name,
            "applies to TLS 1.2 only: TLS 1.3 is offered too, with AES-GCM and ChaCha20",
        );
    }
}

/// A suite that OpenSSL lacks is left out, which only narrows the choice.
fn names_for_tls_1_2(suites: &[&str]) -> Vec<&'static str> {
    // The look-up panics on a NUL. Only suites before TLS 1.3 have WITH in their names.
    let suites = suites.iter().filter(|suite| suite.contains("_WITH_") && !suite.contains('\0'));
    suites.map(|suite| openssl::ssl::cipher_name(suite)).filter(|name| *name != "(NONE)").collect()
}
