//! The Java client's settings, translated for librdkafka.

mod ciphers;
mod classes;
pub mod cloud;
pub mod keys;
pub mod policy;

use offtake_core::config::{self, Config, Key, Problems};

pub use self::keys::BOOTSTRAP_SERVERS;
use crate::client::ClientSettings;
use crate::security;

const ROLES: [Role; 3] = [Role::Producer, Role::Consumer, Role::Admin];

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Role {
    Producer,
    Consumer,
    Admin,
}

impl Role {
    fn prefix(self) -> &'static str {
        match self {
            Self::Producer => "producer.",
            Self::Consumer => "consumer.",
            Self::Admin => "admin.",
        }
    }

    fn override_prefixes(self) -> &'static [&'static str] {
        match self {
            Self::Producer => &["producer.override.", "destination.kafka."],
            Self::Consumer => &["consumer.override."],
            Self::Admin => &["admin.override."],
        }
    }
}

impl ClientSettings {
    pub fn plan(
        role: Role,
        config: &Config,
        worker: &Config,
        problems: &mut Problems,
    ) -> Option<Self> {
        let mut java = layers(role, config, worker);
        let has_own_security = !security::inherited(&java).values().is_empty();
        if role != Role::Producer && !java.is_set(&security::PROTOCOL) {
            // With no settings of its own, it must reach the cluster that the producer writes to.
            let own = java;
            java = layers(Role::Producer, config, worker);
            java.extend(own);
        }
        if !java.is_set(&security::PROTOCOL) {
            // Connect would go on in plain text here; a secured worker never means that.
            let own = java;
            java = security::inherited(worker);
            java.extend(own);
        }
        let servers = java.text(&BOOTSTRAP_SERVERS).or(worker.text(&BOOTSTRAP_SERVERS));
        let mut found = Problems::default();
        let settings = Self::translate(role, &java, servers.unwrap_or_default(), &mut found);
        if role == Role::Producer || has_own_security {
            problems.absorb(role.prefix(), found);
        }
        if servers.is_none() && role == Role::Producer {
            problems.error(BOOTSTRAP_SERVERS.name, "is required for the Kafka destination; set it in the worker's file, or set producer.override.bootstrap.servers");
        }
        servers.and(Some(settings))
    }

    /// For the worker's own clients: its unprefixed settings.
    pub fn of_worker(role: Role, worker: &Config, problems: &mut Problems) -> Option<Self> {
        let servers = worker.text(&BOOTSTRAP_SERVERS)?;
        let mut java = security::inherited(worker);
        java.extend(common_settings(worker));
        Some(Self::translate(role, &java, servers, problems))
    }

    fn translate(role: Role, java: &Config, servers: &str, problems: &mut Problems) -> Self {
        let mut settings = Self::default();
        // Java ignores a scheme before the host; librdkafka would take it for the protocol.
        let hosts = config::split_list(servers)
            .into_iter()
            .filter_map(|server| server.rsplit("://").next());
        settings.set("bootstrap.servers", hosts.collect::<Vec<_>>().join(","));
        settings.set_connection(java);
        if role == Role::Producer {
            settings.set_delivery(java);
        }
        ciphers::translate(java, &mut settings);
        security::translate(java, &mut settings, problems);
        settings
    }

    fn set_connection(&mut self, java: &Config) {
        for (number, name) in keys::RENAMED {
            if java.text(&number.key).is_some() {
                self.set(name, number.int(java));
            }
        }
        for key in [keys::CLIENT_ID, keys::CLIENT_RACK] {
            if let Some(text) = java.text(&key) {
                self.set(key.name, text);
            }
        }
        for key in [keys::DNS_LOOKUP, keys::RECOVERY] {
            if !matches!(java.choice(&key), "" | "default") {
                self.set(key.name, java.choice(&key));
            }
        }
        // librdkafka refuses a first pause that is longer than the longest.
        let first = keys::RECONNECT_BACKOFF.int(java);
        let mut longest = keys::RECONNECT_BACKOFF_MAX.int(java);
        if !java.is_set(&keys::RECONNECT_BACKOFF_MAX.key) {
            longest = longest.max(first);
        }
        self.set("reconnect.backoff.ms", first.min(longest));
        self.set("reconnect.backoff.max.ms", longest);
        self.set("enable.metrics.push", java.flag(&keys::METRICS_PUSH));
        self.set("socket.keepalive.enable", true);
    }

    fn set_delivery(&mut self, java: &Config) {
        let acks = java.choice(&keys::ACKS);
        let idempotent = java.flag(&keys::IDEMPOTENCE) && acks != "1";
        let in_flight = java.int::<u32>(&keys::IN_FLIGHT).min(if idempotent { 5 } else { 1 });
        // The queue must be able to hold the largest message, or that one would wait for ever.
        let queue = keys::BUFFER_MEMORY.int(java).max(keys::REQUEST_SIZE.int(java));
        self.set("acks", acks);
        self.set("enable.idempotence", idempotent);
        self.set("max.in.flight", in_flight);
        self.set("queue.buffering.max.kbytes", queue.unsigned_abs().div_ceil(1024));
        self.set("batch.size", java.int::<u32>(&keys::BATCH_SIZE).max(1));
        self.set("request.timeout.ms", keys::REQUEST_TIMEOUT.int(java));
        self.set("message.timeout.ms", java.int::<u32>(&keys::DELIVERY_TIMEOUT));
        self.set(
            "partitioner",
            if classes::ignores_keys(java) { "random" } else { "murmur2_random" },
        );
        if java.is_set(&keys::LINGER.key) {
            self.set("linger.ms", keys::LINGER.int(java));
        }
        if java.is_set(&keys::COMPRESSION) {
            self.set("compression.type", java.choice(&keys::COMPRESSION));
        }
    }
}

/// The client's Java settings: the worker's, and the connector's over them.
pub fn layers(role: Role, config: &Config, worker: &Config) -> Config {
    let mut java = worker.under(role.prefix());
    // A client with no protocol of its own gets these with the rest of the producer's settings.
    if role == Role::Producer || java.is_set(&security::PROTOCOL) {
        java.extend(cloud::overrides(config));
    }
    for prefix in role.override_prefixes() {
        java.extend(config.under(prefix));
    }
    java
}

fn common_settings(worker: &Config) -> Config {
    worker.with_prefixes(&keys::COMMON.iter().map(|key| key.name).collect::<Vec<_>>())
}

pub fn check_worker(worker: &Config, problems: &mut Problems) {
    // The planner has checked the common settings against their keys.
    check_common(&common_settings(worker), problems);
    let mut unprefixed = security::inherited(worker);
    // That one is for the REST API.
    unprefixed.remove("ssl.client.auth");
    check_layer(Role::Admin, &unprefixed, "", problems);
    if worker.is_set(&security::PROTOCOL) {
        ClientSettings::of_worker(Role::Admin, worker, problems);
    }
    for role in ROLES {
        let mut layer = worker.under(role.prefix());
        for for_the_api in layer.with_prefixes(&["listeners"]).values().keys() {
            layer.remove(for_the_api);
        }
        check_layer(role, &layer, role.prefix(), problems);
    }
}

/// Checks the keys by which a connector overrides the worker's client settings.
pub fn check_overrides(config: &Config, worker: &Config, problems: &mut Problems) {
    cloud::check(config, worker, problems);
    for role in ROLES {
        for prefix in role.override_prefixes() {
            let layer = config.under(prefix);
            for setting in layer.values().keys() {
                policy::check(&format!("{prefix}{setting}"), setting, worker, problems);
            }
            check_layer(role, &layer, prefix, problems);
        }
    }
}

fn check_layer(role: Role, layer: &Config, prefix: &str, problems: &mut Problems) {
    let (mut layer, mut found) = (layer.clone(), Problems::default());
    if layer.get("sasl.mechanism").is_some_and(|name| !name.eq_ignore_ascii_case("GSSAPI")) {
        for name in layer.with_prefixes(&["sasl.kerberos."]).values().keys() {
            found.warn(name, "has no effect, since sasl.mechanism is not GSSAPI");
            layer.remove(name);
        }
    }
    let own = [keys::COMMON, keys::PREFIXED, keys::BESIDE_SECURITY];
    let known: Vec<_> = own.into_iter().flatten().chain(security::keys()).collect();
    config::check(&layer, &known, &mut found);
    check_common(&layer, &mut found);
    classes::check(role, &layer, &mut found);
    ciphers::check(&layer, &mut found);
    if layer.choice(&keys::ACKS) == "1" {
        found.warn(
            keys::ACKS.name,
            "is 1, so a broker's failure can lose records whose offsets are committed; prefer all",
        );
    }
    problems.absorb(prefix, found);
}

fn check_common(layer: &Config, problems: &mut Problems) {
    check_servers(layer, &BOOTSTRAP_SERVERS, problems);
    for number in keys::numbers() {
        number.check(layer, problems);
    }
    let (first, longest) = (keys::RECONNECT_BACKOFF, keys::RECONNECT_BACKOFF_MAX);
    if layer.is_set(&first.key)
        && layer.is_set(&longest.key)
        && first.int(layer) > longest.int(layer)
    {
        problems
            .warn(first.key.name, format!("is above {}, which is used instead", longest.key.name));
    }
}

fn check_servers(config: &Config, key: &Key, problems: &mut Problems) {
    let has_port = |server: &&str| {
        server
            .rsplit_once(':')
            .is_some_and(|(host, port)| !host.contains(' ') && port.parse::<u16>().is_ok())
    };
    if !config.list(key).iter().all(has_port) {
        problems.invalid(config, key, "host:port pairs separated by commas");
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn plan(worker: &[(&str, &str)], connector: &[(&str, &str)]) -> (ClientSettings, String) {
        let mut worker: Config = worker.iter().copied().collect();
        worker.set("bootstrap.servers", "PLAINTEXT://127.0.0.1:1");
        let mut problems = Problems::default();
        let connector = connector.iter().copied().collect();
        check_overrides(&connector, &worker, &mut problems);
        let settings = ClientSettings::plan(Role::Producer, &connector, &worker, &mut problems);
        (settings.unwrap(), problems.to_string())
    }

    #[test]
    fn the_producer_is_idempotent_places_keys_as_java_does_and_never_gives_up() {
        let (properties, _) = plan(&[], &[]);
        let found = [
            "enable.idempotence",
            "acks",
            "partitioner",
            "message.timeout.ms",
            "bootstrap.servers",
        ]
        .map(|name| properties.get(name).unwrap());
        assert_eq!(found, ["true", "all", "murmur2_random", "0", "127.0.0.1:1"]);
    }

    #[test]
    fn without_idempotence_one_request_is_in_flight_so_retries_keep_order() {
        let (properties, _) = plan(&[("producer.enable.idempotence", "false")], &[]);
        assert_eq!(properties.get("max.in.flight"), Some("1"));
    }

    #[test]
    fn an_override_wins_if_the_policy_allows_it() {
        let connector = [("producer.override.linger.ms", "7")];
        assert_eq!(plan(&[("producer.linger.ms", "50")], &connector).0.get("linger.ms"), Some("7"));
        let (_, errors) = plan(&[(policy::POLICY.name, "principal")], &connector);
        assert!(
            errors.starts_with("producer.override.linger.ms: may not be overridden"),
            "{errors}"
        );
    }

    #[test]
    fn a_secured_worker_secures_its_producers() {
        assert_eq!(
            plan(&[("security.protocol", "ssl")], &[]).0.get("security.protocol"),
            Some("SSL")
        );
    }
}
