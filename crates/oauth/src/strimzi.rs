//! The `oauth.*` options of Strimzi's `JaasClientOauthLoginCallbackHandler`.

use std::time::Duration;

use offtake_core::config::{self, Config, Key, Problems};

use crate::kafka::report_within_jaas;
use crate::{Credential, Endpoint, Options, TokenSource};

/// Begins each option that is meant for the broker, as a SASL extension.
pub const EXTENSION: &str = "oauth.sasl.extension.";
const PREFIX: &str = "oauth.";
const MAX: i64 = i32::MAX as i64;

const URL: Key = Key::text("token.endpoint.uri", "");
const CLIENT_ID: Key = Key::text("client.id", "");
const CLIENT_SECRET: Key = Key::secret("client.secret", "");
const GRANT_TYPE: Key = Key::text("client.credentials.grant.type", "").or("client_credentials");
const SCOPE: Key = Key::text("scope", "");
const AUDIENCE: Key = Key::text("audience", "");
const USER: Key = Key::text("password.grant.username", "");
const PASSWORD: Key = Key::secret("password.grant.password", "");
const ASSERTION_TYPE: Key = Key::text("client.assertion.type", "")
    .or("urn:ietf:params:oauth:client-assertion-type:jwt-bearer");
const TIMEOUT: Key = Key::int("read.timeout.seconds", 1, MAX, "");
const LONGEST_LIFETIME: Key = Key::int("max.token.expiry.seconds", -1, MAX, "");

/// The options for a credential's text, and for a file that holds it.
type TextOrFile = [Key; 2];
const ACCESS_TOKEN: TextOrFile =
    [Key::secret("access.token", ""), Key::path("access.token.location", "")];
const REFRESH_TOKEN: TextOrFile =
    [Key::secret("refresh.token", ""), Key::path("refresh.token.location", "")];
const ASSERTION: TextOrFile =
    [Key::secret("client.assertion", ""), Key::path("client.assertion.location", "")];

const OTHERS: &[Key] = &[
    URL,
    CLIENT_ID,
    CLIENT_SECRET,
    GRANT_TYPE,
    SCOPE,
    AUDIENCE,
    USER,
    PASSWORD,
    ASSERTION_TYPE,
    TIMEOUT,
    LONGEST_LIFETIME,
    Key::family("ssl.", "").also(&["sasl.extension."]),
    Key::family("username.", "It is the broker that reads a token.")
        .also(&["fallback.username.", "access.token.is.jwt", "tokens.not.jwt"])
        .no_effect(),
    Key::family("http.", "It tunes Strimzi's own HTTP client.")
        .also(&["connect.timeout.", "include.accept.header", "enable.metrics", "config.id"])
        .no_effect(),
];

/// Extensions are left to the caller. So are options without the prefix, which Strimzi ignores.
pub fn read(options: &Options, problems: &mut Problems) -> Option<TokenSource> {
    let options = Config::from_iter(options.clone()).under(PREFIX);
    let mut found = Problems::default();
    let keys = [OTHERS, &ACCESS_TOKEN, &REFRESH_TOKEN, &ASSERTION].concat();
    config::check(&options, &keys.iter().collect::<Vec<_>>(), &mut found);
    let source = match credential(&options, &ACCESS_TOKEN) {
        Some(token) => Some(TokenSource::Given(token)),
        None => endpoint(&options, &mut found).map(|found| TokenSource::Endpoint(found.into())),
    };
    report_within_jaas(PREFIX, &found, problems);
    source
}

fn credential(options: &Config, [text, file]: &TextOrFile) -> Option<Credential> {
    let file = options.text(file).map(|path| Credential::File(path.into()));
    file.or_else(|| options.string(text).map(Credential::Text))
}

fn endpoint(options: &Config, problems: &mut Problems) -> Option<Endpoint> {
    for key in [URL, CLIENT_ID].iter().filter(|key| !options.is_set(key)) {
        problems.error(key.name, "is required here; OAUTH_* variables are not read");
    }
    let (url, id) = (options.text(&URL)?, options.text(&CLIENT_ID)?);
    let (secret, assertion) = (options.string(&CLIENT_SECRET), credential(options, &ASSERTION));
    let (grant_type, grant) = match (credential(options, &REFRESH_TOKEN), options.text(&USER)) {
        (Some(token), _) => ("refresh_token", Some(token)),
        (None, Some(_)) => {
            ("password", Some(Credential::Text(options.string(&PASSWORD).unwrap_or_default())))
        }
        (None, None) => (options.text(&GRANT_TYPE)?, None),
    };
    if grant.is_none() && secret.is_none() && assertion.is_none() {
        problems.error(CLIENT_SECRET.name, "is required, or else a token, assertion or password");
    }
    let Some(mut endpoint) = Endpoint::new(url, grant_type) else {
        problems.invalid(options, &URL, "an https:// or http:// URL");
        return None;
    };
    if let Some(grant) = grant {
        // Both grants name their secret after themselves.
        endpoint.add_secret(grant_type, grant);
    }
    endpoint.add("username", options.text(&USER).filter(|_| grant_type == "password"));
    endpoint.add("scope", options.text(&SCOPE));
    endpoint.add("audience", options.text(&AUDIENCE));
    match secret {
        Some(secret) => endpoint.client = Some((id.to_owned(), secret)),
        None => endpoint.add("client_id", Some(id)),
    }
    if let Some(assertion) = assertion.filter(|_| endpoint.client.is_none()) {
        endpoint.add("client_assertion_type", options.text(&ASSERTION_TYPE));
        endpoint.add_secret("client_assertion", assertion);
    }
    let seconds = |key: &Key| Some(Duration::from_secs(options.int(key))).filter(|d| !d.is_zero());
    endpoint.timeout = seconds(&TIMEOUT).unwrap_or(endpoint.timeout);
    endpoint.longest_lifetime = seconds(&LONGEST_LIFETIME);
    endpoint.secure(options, problems);
    Some(endpoint)
}
