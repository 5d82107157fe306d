//! The settings of Kafka's own `OAuthBearerLoginCallbackHandler`.

use offtake_core::config::{Config, Key, Problems, Severity};
use url::form_urlencoded::byte_serialize;

use crate::files::file_of_url;
use crate::{Credential, Endpoint, Options, TokenSource};

pub const JAAS: Key = Key::secret("sasl.jaas.config", "The login module and its options.");
pub const URL: Key = Key::text(
    "sasl.oauthbearer.token.endpoint.url",
    "The issuer's token endpoint, or a `file:` URL of a token.",
);
pub const CLIENT_ID: Key =
    Key::text("sasl.oauthbearer.client.credentials.client.id", "Comes before `clientId`.");
pub const CLIENT_SECRET: Key = Key::secret(
    "sasl.oauthbearer.client.credentials.client.secret",
    "Comes before `clientSecret`.",
);
pub const SCOPE: Key = Key::text("sasl.oauthbearer.scope", "Comes before `scope`.");
const URL_ENCODE: Key = Key::flag(
    "sasl.oauthbearer.header.urlencode",
    false,
    "Encode the client's id and secret, as some issuers require.",
);
const TIMEOUT: Key = Key::int(
    "sasl.login.read.timeout.ms",
    1,
    i32::MAX as i64,
    "How long the issuer may take to give a token.",
);

pub const KEYS: &[Key] = &[
    URL,
    CLIENT_ID,
    CLIENT_SECRET,
    SCOPE,
    URL_ENCODE,
    TIMEOUT,
    Key::choice(
        "sasl.oauthbearer.jwt.retriever.class",
        &[
            "org.apache.kafka.common.security.oauthbearer.DefaultJwtRetriever",
            "org.apache.kafka.common.security.oauthbearer.ClientCredentialsJwtRetriever",
            "org.apache.kafka.common.security.oauthbearer.FileJwtRetriever",
        ],
        "The endpoint's URL decides.",
    ),
    Key::family("sasl.oauthbearer.jwks.", "It is the broker that checks a token.")
        .also(&[
            "sasl.oauthbearer.clock.",
            "sasl.oauthbearer.expected.",
            "sasl.oauthbearer.jwt.validator.",
            "sasl.oauthbearer.scope.claim.",
            "sasl.oauthbearer.sub.claim.",
        ])
        .no_effect(),
    Key::family("sasl.oauthbearer.assertion.", "Sign in with a client secret or a token's file.")
        .refused(),
];

/// Begins each option that is meant for the broker, as a SASL extension.
pub const EXTENSION: &str = "extension_";
/// Each key, and the JAAS option that held its value before Kafka 4.1.
const OPTIONS: [(Key, &str); 3] =
    [(CLIENT_ID, "clientId"), (CLIENT_SECRET, "clientSecret"), (SCOPE, "scope")];

/// Extensions are left to the caller.
pub fn read(java: &Config, options: &Options, problems: &mut Problems) -> Option<TokenSource> {
    let options = Config::from_iter(options.clone());
    report_unused(&options, problems);
    let Some(url) = java.text(&URL) else {
        problems.error(URL.name, "is required, to get a token from");
        return None;
    };
    if let Some(path) = file_of_url(url) {
        return Some(TokenSource::Given(Credential::File(path)));
    }
    let Some(mut endpoint) = Endpoint::new(url, "client_credentials") else {
        problems.invalid(java, &URL, "an https://, http:// or file:/// URL");
        return None;
    };
    let [id, secret, scope] = OPTIONS.map(|(key, option)| {
        let value = java.text(&key).or(options.get(option));
        if value.is_none() && key != SCOPE {
            problems.error(key.name, format!("is required, unless {} has {option}", JAAS.name));
        }
        value
    });
    let encoded = |text: &str| match java.flag(&URL_ENCODE) {
        true => byte_serialize(text.as_bytes()).collect(),
        false => text.to_owned(),
    };
    endpoint.client = Some((encoded(id?), encoded(secret?)));
    endpoint.add("scope", scope);
    if !java.millis(&TIMEOUT).is_zero() {
        endpoint.timeout = java.millis(&TIMEOUT);
    }
    let mut found = Problems::default();
    endpoint.secure(&options, &mut found);
    report_within_jaas("", &found, problems);
    Some(TokenSource::Endpoint(endpoint.into()))
}

/// The option goes unnamed, since a stray quote makes a name out of part of a secret.
fn report_unused(options: &Config, problems: &mut Problems) {
    let is_known = |name: &String| {
        OPTIONS.iter().any(|(_, option)| option == name)
            || name.starts_with("ssl.")
            || name.starts_with(EXTENSION)
    };
    if !options.values().keys().all(is_known) {
        let message = "has an option besides clientId, clientSecret, scope and ssl.*, which is ignored, as in Java";
        problems.warn(JAAS.name, message);
    }
}

/// Reports the problems of JAAS options, whose names lack `prefix`, as those of the key that holds them.
pub(crate) fn report_within_jaas(prefix: &str, found: &Problems, problems: &mut Problems) {
    for problem in found.iter() {
        let message = format!("{prefix}{problem}");
        match problem.severity {
            Severity::Error => problems.error(JAAS.name, message),
            Severity::Warning => problems.warn(JAAS.name, message),
        }
    }
}
