//! The keys by which a connector on Confluent Cloud names its cluster and its login. They stand for
//! overrides of the Java client's settings.

use offtake_core::config::{CLOUD_API_SECRET, CLOUD_AUTH_MODE, Config, Key, Problems};

use super::keys::BOOTSTRAP_SERVERS;
use super::{Role, check_servers, policy};
use crate::security;

pub const API_KEY: Key = Key::secret(
    "kafka.api.key",
    "With `kafka.api.secret`, the login of the connector's clients, by SASL_SSL and PLAIN.",
);
pub const ENDPOINT: Key = Key::list(
    "kafka.endpoint",
    "Beside `kafka.auth.mode`, the brokers that the connector writes to.",
);
pub const SERVICE_ACCOUNT: Key = Key::text(
    "kafka.service.account.id",
    "Only Confluent Cloud can sign in by this id, so the account's API key must be given too.",
);

const JAAS: &str = "sasl.jaas.config";
const MECHANISM: &str = "sasl.mechanism";

pub fn overrides(config: &Config) -> Config {
    let mut java = Config::default();
    if let (Some(key), Some(secret)) = (config.text(&API_KEY), config.text(&CLOUD_API_SECRET)) {
        let [key, secret] =
            [key, secret].map(|text| text.replace('\\', "\\\\").replace('"', "\\\""));
        java.set(security::PROTOCOL.name, "SASL_SSL");
        java.set(MECHANISM, "PLAIN");
        java.set_concealed(
            JAAS,
            format!("PlainLoginModule required username=\"{key}\" password=\"{secret}\";"),
        );
    }
    if let Some(servers) = endpoint(config) {
        java.set(BOOTSTRAP_SERVERS.name, servers);
    }
    java
}

fn endpoint(config: &Config) -> Option<&str> {
    let is_from_cloud = config.is_set(&CLOUD_AUTH_MODE) || config.is_set(&CLOUD_API_SECRET);
    config.text(&ENDPOINT).filter(|_| is_from_cloud)
}

pub fn check(config: &Config, worker: &Config, problems: &mut Problems) {
    if endpoint(config).is_some() {
        check_servers(config, &ENDPOINT, problems);
        policy::check(ENDPOINT.name, BOOTSTRAP_SERVERS.name, worker, problems);
    } else if config.is_set(&ENDPOINT) {
        problems.warn(ENDPOINT.name, format!("has no effect without {}", CLOUD_AUTH_MODE.name));
    }
    let overrides_login = Role::Producer
        .override_prefixes()
        .iter()
        .any(|prefix| config.under(prefix).get(JAAS).is_some());
    match (config.is_set(&API_KEY), config.is_set(&CLOUD_API_SECRET)) {
        (true, true) => check_login(config, worker, problems),
        (true, false) => {
            problems.error(CLOUD_API_SECRET.name, format!("is required with {}", API_KEY.name))
        }
        (false, true) => {
            problems.error(API_KEY.name, format!("is required with {}", CLOUD_API_SECRET.name))
        }
        (false, false) if overrides_login => {}
        (false, false) if config.is_set(&SERVICE_ACCOUNT) => problems.error(
            SERVICE_ACCOUNT.name,
            "is a login that only Confluent Cloud can use; create an API key for that account and set kafka.api.key and kafka.api.secret, or remove this key to sign in as the worker does",
        ),
        (false, false) if config.is_set(&CLOUD_AUTH_MODE) => problems.warn(
            CLOUD_AUTH_MODE.name,
            "comes without kafka.api.key and kafka.api.secret, so the connector signs in as the worker does",
        ),
        (false, false) => {}
    }
}

fn check_login(config: &Config, worker: &Config, problems: &mut Problems) {
    let mut forbidden = Problems::default();
    for setting in [security::PROTOCOL.name, MECHANISM, JAAS] {
        policy::check(API_KEY.name, setting, worker, &mut forbidden);
    }
    if let Some(problem) = forbidden.errors().next() {
        problems.error(&problem.key, &problem.message);
    }
    if config.text(&CLOUD_API_SECRET).is_some_and(|secret| secret.chars().all(|c| c == '*')) {
        let message = "is only the asterisks that Confluent Cloud shows; put the secret back";
        problems.error(CLOUD_API_SECRET.name, message);
    }
}
