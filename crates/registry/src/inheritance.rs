//! `SASL_INHERIT` and `SASL_OAUTHBEARER_INHERIT`, for a registry with no `sasl.jaas.config` of its
//! own. Java would then read the JVM's JAAS file, whose place the producer's login takes here.

use offtake_core::config::{Config, Key};
use offtake_oauth::kafka::{self, JAAS};

use crate::login::{PASSWORD_SOURCE, TOKEN_SOURCE};
use crate::settings::NAMESPACE;

const OVERRIDE_POLICY: &str = "connector.client.config.override.policy";

/// The worker's config, in which each registry that inherits has the producers' login.
pub fn of_worker(worker: &Config) -> Config {
    let mut config = worker.clone();
    lend(&producer_settings(worker), &mut config);
    config
}

/// Gives the login of the connector's producer to each registry in `connector` that inherits.
pub fn of_connector(connector: &mut Config, worker: &Config) {
    // A connector that may not choose its brokers must not send the worker's secret to a URL either.
    let may_override =
        worker.get(OVERRIDE_POLICY).is_none_or(|all| all.eq_ignore_ascii_case("All"));
    let mut producer = if may_override { producer_settings(worker) } else { Config::default() };
    for prefix in ["producer.override.", "destination.kafka."] {
        producer.extend(connector.under(prefix));
    }
    lend(&producer, connector);
}

fn producer_settings(worker: &Config) -> Config {
    let mut producer = worker.with_prefixes(&["sasl."]);
    producer.extend(worker.under("producer."));
    producer
}

fn lend(producer: &Config, config: &mut Config) {
    let inherits = |name: &String| {
        let prefix =
            [PASSWORD_SOURCE, TOKEN_SOURCE].iter().find_map(|key| name.strip_suffix(key.name))?;
        let source = config.get(name)?.to_ascii_uppercase();
        source.ends_with("INHERIT").then(|| prefix.trim_end_matches(NAMESPACE).to_owned())
    };
    let registries: Vec<_> = config.values().keys().filter_map(inherits).collect();
    for prefix in registries {
        let own = config.under(&prefix);
        let lacks = |key: &Key| own.get(key.name).is_none() && !own.under(NAMESPACE).is_set(key);
        if !lacks(&JAAS) {
            continue;
        }
        for key in kafka::KEYS.iter().chain([&JAAS]).filter(|key| lacks(key)) {
            if let Some(value) = producer.get(key.name) {
                config.set_concealed(&format!("{prefix}{NAMESPACE}{}", key.name), value.to_owned());
            }
        }
    }
}
