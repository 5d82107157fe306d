//! The `ssl.*` settings, for librdkafka.

use offtake_core::config::{Config, Problems};
use offtake_java::ssl::{HOST_CHECK, KeyStores};

use crate::client::ClientSettings;

pub fn translate(java: &Config, settings: &mut ClientSettings, problems: &mut Problems) {
    let stores = KeyStores::read(java, problems);
    match stores.trusted {
        Some(pem) => settings.set("ssl.ca.pem", pem),
        // The built-in OpenSSL does not know where this system keeps its roots.
        None => settings.set("ssl.ca.location", "probe"),
    }
    if let Some((key, chain)) = stores.key_and_chain {
        settings.set("ssl.key.pem", key);
        settings.set("ssl.certificate.pem", chain);
    }
    let unchecked = java.raw(&HOST_CHECK).is_some() && !java.is_set(&HOST_CHECK);
    settings.set("ssl.endpoint.identification.algorithm", if unchecked { "none" } else { "https" });
}
