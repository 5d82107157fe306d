//! Which client settings a worker lets its connectors override.

use offtake_core::config::{Config, Key, Problems};

pub const POLICY: Key = Key::choice(
    "connector.client.config.override.policy",
    &[
        "All",
        "None",
        "Principal",
        "Allowlist",
        "org.apache.kafka.connect.connector.policy.AllConnectorClientConfigOverridePolicy",
        "org.apache.kafka.connect.connector.policy.NoneConnectorClientConfigOverridePolicy",
        "org.apache.kafka.connect.connector.policy.PrincipalConnectorClientConfigOverridePolicy",
        "org.apache.kafka.connect.connector.policy.AllowlistConnectorClientConfigOverridePolicy",
    ],
    "Which client settings a connector may override.",
)
.or("All");
pub const ALLOWLIST: Key = Key::list(
    "connector.client.config.override.allowlist",
    "The settings that the Allowlist policy lets connectors override.",
);

const PACKAGE: &str = "org.apache.kafka.connect.connector.policy.";
const CLASS_SUFFIX: &str = "ConnectorClientConfigOverridePolicy";

/// Reports the connector's `key` if the worker does not let it override the client's `setting`.
pub fn check(key: &str, setting: &str, worker: &Config, problems: &mut Problems) {
    let policy = worker.choice(&POLICY).trim_start_matches(PACKAGE).trim_end_matches(CLASS_SUFFIX);
    let is_allowed = match policy {
        "All" => true,
        "Principal" => {
            ["security.protocol", "sasl.jaas.config", "sasl.mechanism"].contains(&setting)
        }
        "Allowlist" => worker.list(&ALLOWLIST).contains(&setting),
        _ => false,
    };
    if !is_allowed {
        let message =
            format!("may not be overridden, since the worker's {} is {policy}", POLICY.name);
        problems.error(key, message);
    }
}
