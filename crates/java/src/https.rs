//! An HTTP client that follows Java's `ssl.*` settings.

use offtake_core::config::{Config, Problems};
use offtake_core::{Error, Result, causes};
use reqwest::redirect::Policy;
use reqwest::tls::Version;
use reqwest::{Certificate, Client, ClientBuilder, Identity};

use crate::ssl::{self, HOST_CHECK, KEY_FILE, PROTOCOL, TRUST_FILE, VERSIONS};

const UNUSABLE: &str = "holds a key or certificate of a kind that is not supported";

/// Reports what is wrong with the settings and their stores. It blocks, since it reads those.
pub fn check(java: &Config, problems: &mut Problems) {
    drop(builder(java, true, problems));
}

/// Blocks, since it reads the stores anew. `finish` adds the caller's own settings.
pub fn client(
    java: &Config,
    uses_tls: bool,
    finish: impl FnOnce(ClientBuilder) -> ClientBuilder,
) -> Result<Client> {
    let mut problems = Problems::default();
    let builder = builder(java, uses_tls, &mut problems);
    if problems.has_errors() {
        // They were in order when they were checked, so they may be in the middle of a rotation.
        return Err(Error::denied(problems));
    }
    finish(builder).build().map_err(|error| Error::fatal(causes(&error)))
}

fn builder(java: &Config, uses_tls: bool, problems: &mut Problems) -> ClientBuilder {
    // A redirect could take the credentials to another host.
    let mut builder = with_versions(Client::builder().redirect(Policy::none()), java, problems);
    let skips_host_check = java.raw(&HOST_CHECK).is_some() && !java.is_set(&HOST_CHECK);
    match ssl::trusted(java, problems).map(|pem| Certificate::from_pem_bundle(pem.as_bytes())) {
        Some(Ok(roots)) => {
            builder =
                builder.tls_certs_only(roots).tls_danger_accept_invalid_hostnames(skips_host_check);
        }
        Some(Err(_)) => problems.error(TRUST_FILE.name, UNUSABLE),
        // The system may have no roots to load.
        None if !uses_tls => builder = builder.tls_certs_only([]),
        None if skips_host_check => {
            problems.warn(HOST_CHECK.name, "is empty, but without a trust store names are checked");
        }
        None => {}
    }
    if let Some((key, chain)) = ssl::identity(java, problems) {
        match Identity::from_pem((key + &chain).as_bytes()) {
            Ok(identity) => builder = builder.identity(identity),
            Err(_) => problems.error(KEY_FILE.name, UNUSABLE),
        }
    }
    builder
}

/// As in Java, `ssl.protocol` names the newest version that is offered.
fn with_versions(builder: ClientBuilder, java: &Config, problems: &mut Problems) -> ClientBuilder {
    let enabled = java.list(&VERSIONS);
    let has_newest = enabled.contains(&"TLSv1.3") && java.choice(&PROTOCOL) != "TLSv1.2";
    match (enabled.contains(&"TLSv1.2"), has_newest) {
        (true, true) => builder,
        (true, false) => builder.tls_version_max(Version::TLS_1_2),
        (false, true) => builder.tls_version_min(Version::TLS_1_3),
        (false, false) => {
            let allowed = "a list with TLSv1.2, or with TLSv1.3 if ssl.protocol allows that";
            problems.invalid(java, &VERSIONS, allowed);
            builder
        }
    }
}
