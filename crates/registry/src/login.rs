//! How the Schema Registry's client signs in: `basic.auth.*` and `bearer.auth.*`.

use offtake_core::config::{Config, Key, Problems, Secret};
use offtake_java::jaas;
use offtake_oauth::kafka::{self, JAAS};
use offtake_oauth::{Options, TokenSource};

use crate::settings::key;

pub const PASSWORD_SOURCE: Key = key!(
    choice,
    "basic.auth.credentials.source",
    &["URL", "USER_INFO", "SASL_INHERIT"],
    "SASL_INHERIT takes the user and password of `sasl.jaas.config`."
);
pub const USER_INFO: Key = key!(secret, "basic.auth.user.info", "`user:password`.");
pub const TOKEN_SOURCE: Key = key!(
    choice,
    "bearer.auth.credentials.source",
    &["STATIC_TOKEN", "OAUTHBEARER", "SASL_OAUTHBEARER_INHERIT"],
    "A fixed token, client credentials, or the client credentials of `sasl.*`."
);
pub const TOKEN: Key = key!(secret, "bearer.auth.token", "A bearer token.");
pub const ISSUER: Key = key!(text, "bearer.auth.issuer.endpoint.url", "The token endpoint.");
pub const CLIENT_ID: Key = key!(text, "bearer.auth.client.id", "The client's id.");
pub const CLIENT_SECRET: Key = key!(secret, "bearer.auth.client.secret", "The client's secret.");
pub const SCOPE: Key = key!(text, "bearer.auth.scope", "The scope to ask for.");

const POOL_OPTION: &str = "extension_identityPoolId";

/// What a call's `Authorization` header is made of, unless that is a fixed token.
#[derive(Default)]
pub struct Login {
    pub password: Option<(String, Secret)>,
    pub tokens: Option<TokenSource>,
    /// Confluent Cloud's identity pool, if it comes with Kafka's login.
    pub pool: Option<String>,
}

impl Login {
    /// The keys of `config` have their short spelling.
    pub fn read(config: &Config, problems: &mut Problems) -> Self {
        let mut login = Self { password: password(config, problems), ..Self::default() };
        match config.choice(&TOKEN_SOURCE) {
            "OAUTHBEARER" => login.tokens = own_client(config, problems),
            "SASL_OAUTHBEARER_INHERIT" => {
                if let Some(options) = inherited_options(config, &TOKEN_SOURCE, problems) {
                    login.pool = options.get(POOL_OPTION).cloned();
                    login.tokens = client(config, options, problems);
                }
            }
            _ if config.is_set(&ISSUER) => {
                problems
                    .error(TOKEN_SOURCE.name, format!("must be OAUTHBEARER for {}", ISSUER.name));
            }
            _ => {}
        }
        login
    }
}

fn password(config: &Config, problems: &mut Problems) -> Option<(String, Secret)> {
    if config.choice(&PASSWORD_SOURCE) == "SASL_INHERIT" {
        let mut options = inherited_options(config, &PASSWORD_SOURCE, problems)?;
        let login = options.remove("username").zip(options.remove("password").map(Secret::new));
        if login.is_none() {
            let message =
                format!("is SASL_INHERIT, but {} has no username and password", JAAS.name);
            problems.error(PASSWORD_SOURCE.name, message);
        }
        return login;
    }
    let login = config.text(&USER_INFO)?.split_once(':');
    if login.is_none() {
        problems.invalid(config, &USER_INFO, "user:password");
    }
    login.map(|(user, password)| (user.into(), Secret::new(password)))
}

fn inherited_options(config: &Config, source: &Key, problems: &mut Problems) -> Option<Options> {
    let Some(text) = config.text(&JAAS) else {
        let message = format!("finds no login that it may inherit; set {} beside it", JAAS.name);
        problems.error(source.name, message);
        return None;
    };
    let login = jaas::parse(text).map_err(|cause| problems.error(JAAS.name, cause));
    Some(login.ok()?.options)
}

fn own_client(config: &Config, problems: &mut Problems) -> Option<TokenSource> {
    let is_file = config.text(&ISSUER).is_some_and(|url| url.starts_with("file:"));
    let needed = if is_file { &[][..] } else { &[ISSUER, CLIENT_ID, CLIENT_SECRET] };
    let missing: Vec<_> = needed.iter().filter(|key| !config.is_set(key)).collect();
    for key in &missing {
        problems.error(key.name, format!("is required when {} is OAUTHBEARER", TOKEN_SOURCE.name));
    }
    if !missing.is_empty() {
        return None;
    }
    // The registry's stores serve for its issuer too.
    client(config, config.with_prefixes(&["ssl."]).values().clone(), problems)
}

/// The client that Kafka's handler would be, with the registry's own keys laid over Kafka's.
fn client(config: &Config, options: Options, problems: &mut Problems) -> Option<TokenSource> {
    let mut java = config.clone();
    for (own, of_kafka) in [
        (ISSUER, kafka::URL),
        (CLIENT_ID, kafka::CLIENT_ID),
        (CLIENT_SECRET, kafka::CLIENT_SECRET),
        (SCOPE, kafka::SCOPE),
    ] {
        if let Some(value) = config.string(&own) {
            java.set_concealed(of_kafka.name, value);
        }
    }
    let mut found = Problems::default();
    let tokens = kafka::read(&java, &options, &mut found);
    let is_inherited = config.choice(&TOKEN_SOURCE) != "OAUTHBEARER";
    for problem in found.errors() {
        if problem.key == kafka::URL.name && config.is_set(&ISSUER) {
            problems.error(ISSUER.name, &problem.message);
        } else if is_inherited {
            // Otherwise it is about the registry's stores, which have a check of their own.
            problems.error(&problem.key, &problem.message);
        }
    }
    tokens
}
