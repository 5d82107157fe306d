//! HTTPS listeners, from Java's key and trust stores.

use std::sync::Arc;

use offtake_core::config::{Config, Key, Problems};
use offtake_java::ssl::{self, KeyStores};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::server::WebPkiClientVerifier;
use rustls::{RootCertStore, ServerConfig};

const CLIENT_AUTH: Key = Key::choice(
    "ssl.client.auth",
    &["none", "requested", "required"],
    "Whether clients must present a certificate.",
)
.or("none");

/// As in Connect, settings under `<listeners>.https.` replace the unprefixed ones altogether.
pub fn server_config(
    worker: &Config,
    listeners: &Key,
    problems: &mut Problems,
) -> Option<Arc<ServerConfig>> {
    let mut prefix = format!("{}.https.", listeners.name);
    let mut settings = worker.under(&prefix);
    if settings.values().is_empty() {
        (prefix, settings) = (String::new(), worker.with_prefixes(&["ssl."]));
    }
    let mut found = Problems::default();
    let client_auth: Config = settings
        .remove(CLIENT_AUTH.name)
        .map(|value| (CLIENT_AUTH.name, value))
        .into_iter()
        .collect();
    offtake_core::config::check(&client_auth, &[&CLIENT_AUTH], &mut found);
    offtake_core::config::check(&settings, &ssl::KEYS.iter().collect::<Vec<_>>(), &mut found);
    let stores = KeyStores::read(&settings, &mut found);
    let config =
        (!found.has_errors()).then(|| build(stores, client_auth.choice(&CLIENT_AUTH), listeners));
    problems.absorb(&prefix, found);
    config?
        .map_err(|cause| problems.error(listeners.name, format!("cannot serve HTTPS: {cause}")))
        .ok()
        .map(Arc::new)
}

fn build(
    stores: KeyStores,
    client_auth: &str,
    listeners: &Key,
) -> Result<ServerConfig, Box<dyn std::error::Error>> {
    let certificates =
        |pem: &str| CertificateDer::pem_slice_iter(pem.as_bytes()).collect::<Result<Vec<_>, _>>();
    let provider = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
    let (key, chain) = stores
        .key_and_chain
        .ok_or_else(|| format!("set {}.https.ssl.keystore.location", listeners.name))?;
    let verifier = if client_auth == "none" {
        WebPkiClientVerifier::no_client_auth()
    } else {
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(certificates(
            &stores.trusted.ok_or("ssl.client.auth needs ssl.truststore.location")?,
        )?);
        let verifier = WebPkiClientVerifier::builder_with_provider(roots.into(), provider.clone());
        if client_auth == "requested" { verifier.allow_unauthenticated() } else { verifier }
            .build()?
    };
    let builder = ServerConfig::builder_with_provider(provider)
        .with_safe_default_protocol_versions()?
        .with_client_cert_verifier(verifier);
    Ok(builder
        .with_single_cert(certificates(&chain)?, PrivateKeyDer::from_pem_slice(key.as_bytes())?)?)
}
