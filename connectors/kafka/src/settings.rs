//! The Java client's settings, translated for librdkafka through one table.

use offtake_core::config::{self, Config, Key, Problems};

use crate::client::ClientSettings;
use crate::security;

const MAX: i64 = i32::MAX as i64;

pub const BOOTSTRAP_SERVERS: Key = Key::list(
    "bootstrap.servers",
    "The Kafka brokers, as host:port. Setting it makes `kafka` the default destination.",
);
pub const OVERRIDE_POLICY: Key = Key::choice(
    "connector.client.config.override.policy",
    &["All", "None", "Principal", "Allowlist"],
    "Which client settings a connector may override.",
)
.or("All");
pub const OVERRIDE_ALLOWLIST: Key = Key::list(
    "connector.client.config.override.allowlist",
    "The settings that the Allowlist policy lets connectors override.",
);

const ACKS: Key = Key::choice(
    "acks",
    &["all", "-1", "1"],
    "Who must have a record before it counts as delivered. 0 would lose records.",
)
.or("all");
const IDEMPOTENCE: Key =
    Key::flag("enable.idempotence", true, "Keeps retries from repeating or reordering records.");
const IN_FLIGHT: Key = Key::int(
    "max.in.flight.requests.per.connection",
    1,
    MAX,
    "At most 5, and 1 without idempotence.",
)
.or("5");
const BUFFER_MEMORY: Key =
    Key::int("buffer.memory", 1024, i64::MAX, "The producer's queue, in bytes.").or("33554432");
const REQUEST_SIZE: Key =
    Key::int("max.request.size", 1000, 1_000_000_000, "The largest message.").or("1048576");
const BATCH_SIZE: Key =
    Key::int("batch.size", 0, MAX, "The bytes for each request in flight to a partition.")
        .or("1000000");
const DELIVERY_TIMEOUT: Key = Key::int(
    "delivery.timeout.ms",
    0,
    MAX,
    "When to give a record up and start again from the offsets. 0 is never.",
)
.or("0");
const IGNORE_KEYS: Key =
    Key::flag("partitioner.ignore.keys", false, "Spread records without regard to their keys.");
pub const TRANSACTION_TIMEOUT: Key = Key::int(
    "transaction.timeout.ms",
    0,
    MAX,
    "How long a transaction may stay open. The default is 60 s more than its interval.",
);
const REQUEST_TIMEOUT: Key = Key::int(
    "request.timeout.ms",
    1,
    900_000,
    "How long a request may go unanswered before its connection is replaced.",
)
.or("30000");
/// What librdkafka allows for that wait, but for waits too short to be of use.
const SOCKET_TIMEOUT_RANGE: (u32, u32) = (1000, 300_000);
/// The default is below the 240 s and 350 s after which Azure's and AWS's gateways forget a connection.
const MAX_IDLE: Key = Key::int(
    "connections.max.idle.ms",
    0,
    MAX,
    "When an unused connection is closed, and an unused producer with it. 0 is never.",
)
.or("180000");
const SERVERS_HELP: &str = "host:port pairs separated by commas";

/// Java's key, and librdkafka's name for the same value.
const RENAMED: &[(Key, &str)] = &[
    (ACKS, "acks"),
    (REQUEST_SIZE, "message.max.bytes"),
    (DELIVERY_TIMEOUT, "message.timeout.ms"),
    (Key::text("client.id", ""), "client.id"),
    (Key::text("client.rack", ""), "client.rack"),
    (
        Key::choice(
            "client.dns.lookup",
            &["use_all_dns_ips", "resolve_canonical_bootstrap_servers_only"],
            "",
        ),
        "client.dns.lookup",
    ),
    (
        Key::choice("compression.type", &["none", "gzip", "snappy", "lz4", "zstd"], ""),
        "compression.type",
    ),
    (Key::int("linger.ms", 0, 900_000, ""), "linger.ms"),
    (REQUEST_TIMEOUT, "request.timeout.ms"),
    (Key::int("retry.backoff.ms", 1, 300_000, ""), "retry.backoff.ms"),
    (Key::int("retry.backoff.max.ms", 1, 300_000, ""), "retry.backoff.max.ms"),
    (Key::int("reconnect.backoff.ms", 0, 3_600_000, ""), "reconnect.backoff.ms"),
    (Key::int("reconnect.backoff.max.ms", 0, 3_600_000, "").or("1000"), "reconnect.backoff.max.ms"),
    (MAX_IDLE, "connections.max.idle.ms"),
    (Key::int("metadata.max.age.ms", 1, 3_600_000, ""), "topic.metadata.refresh.interval.ms"),
    (
        Key::choice("metadata.recovery.strategy", &["none", "rebootstrap"], ""),
        "metadata.recovery.strategy",
    ),
    (
        Key::int("socket.connection.setup.timeout.ms", 1000, MAX, ""),
        "socket.connection.setup.timeout.ms",
    ),
    (Key::choice("enable.metrics.push", &["true", "false"], "").or("false"), "enable.metrics.push"),
];

const TUNING: &str = "librdkafka manages this by itself.";

/// The keys that need more than a new name.
const OTHERS: &[Key] = &[
    BOOTSTRAP_SERVERS,
    IDEMPOTENCE,
    IN_FLIGHT,
    BUFFER_MEMORY,
    BATCH_SIZE,
    IGNORE_KEYS,
    TRANSACTION_TIMEOUT,
    Key::text("partitioner.class", "Keys are placed as by Java's default partitioner; remove it.")
        .refused(),
    Key::list("interceptor.classes", "Java classes cannot be loaded; remove it.").refused(),
    Key::text("transactional.id", "The worker chooses transactional ids; remove it.").refused(),
    Key::text("key.serializer", "Use key.converter.")
        .or("org.apache.kafka.common.serialization.ByteArraySerializer")
        .refused(),
    Key::text("value.serializer", "Use value.converter.")
        .or("org.apache.kafka.common.serialization.ByteArraySerializer")
        .refused(),
    Key::text("retries", "Records are retried until delivery.timeout.ms.").no_effect(),
    Key::text("max.block.ms", "A full queue slows the source for as long as it takes.").no_effect(),
    Key::text("send.buffer.bytes", TUNING)
        .also(&[
            "receive.buffer.bytes",
            "metadata.max.idle.ms",
            "socket.connection.setup.timeout.max.ms",
            "default.api.timeout.ms",
        ])
        .no_effect(),
    Key::family("compression.", "Each codec uses its default level.").no_effect(),
    Key::family("fetch.", "It concerns sink connectors.")
        .also(&[
            "max.poll.",
            "max.partition.",
            "auto.",
            "enable.auto.",
            "group.",
            "session.",
            "heartbeat.",
            "isolation.",
            "partition.assignment.",
            "allow.auto.",
            "check.crcs",
            "exclude.",
        ])
        .no_effect(),
    Key::family("partitioner.a", TUNING).no_effect(),
    Key::family("metric", "Java's metrics do not exist here.").no_effect(),
];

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
        for prefix in role.override_prefixes() {
            check_policy(&config.under(prefix), prefix, worker, problems);
            check_layer(&config.under(prefix), prefix, problems);
        }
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

    /// For the worker's own clients: its brokers and its unprefixed security settings.
    pub fn of_worker(role: Role, worker: &Config, problems: &mut Problems) -> Option<Self> {
        let servers = worker.text(&BOOTSTRAP_SERVERS)?;
        Some(Self::translate(role, &security::inherited(worker), servers, problems))
    }

    fn translate(role: Role, java: &Config, servers: &str, problems: &mut Problems) -> Self {
        let mut settings = Self::default();
        // Java ignores a scheme before the host; librdkafka would take it for the protocol.
        let hosts = config::split_list(servers)
            .into_iter()
            .filter_map(|server| server.rsplit("://").next());
        settings.set("bootstrap.servers", hosts.collect::<Vec<_>>().join(","));
        for (key, name) in RENAMED {
            let value = match key.kind {
                config::Kind::Choice(_) => Some(java.choice(key).to_owned()),
                config::Kind::Int { .. } => Some(java.int::<i64>(key).to_string()),
                _ => java.string(key),
            };
            if let Some(value) = value.filter(|_| java.text(key).is_some()) {
                settings.set(name, value);
            }
        }
        if role == Role::Producer {
            let idempotent = java.flag(&IDEMPOTENCE) && java.choice(&ACKS) != "1";
            let in_flight = java.int::<u32>(&IN_FLIGHT).min(if idempotent { 5 } else { 1 });
            // The queue must be able to hold the largest message, or that one would wait for ever.
            let queue = java.int::<u64>(&BUFFER_MEMORY).max(java.int(&REQUEST_SIZE));
            settings.set("enable.idempotence", idempotent);
            settings.set("max.in.flight", in_flight);
            settings.set("queue.buffering.max.kbytes", queue.div_ceil(1024).min(MAX as u64));
            settings.set("batch.size", java.int::<u32>(&BATCH_SIZE).max(1));
            settings.set(
                "partitioner",
                if java.flag(&IGNORE_KEYS) { "random" } else { "murmur2_random" },
            );
        }
        // librdkafka's key of Java's name only tells the broker how long to wait for its replicas.
        let (shortest, longest) = SOCKET_TIMEOUT_RANGE;
        settings
            .set("socket.timeout.ms", java.int::<u32>(&REQUEST_TIMEOUT).clamp(shortest, longest));
        settings.set("socket.keepalive.enable", true);
        security::translate(java, &mut settings, problems);
        settings
    }
}

/// The client's Java settings: the worker's, and the connector's over them.
pub fn layers(role: Role, config: &Config, worker: &Config) -> Config {
    let mut java = worker.under(role.prefix());
    for prefix in role.override_prefixes() {
        java.extend(config.under(prefix));
    }
    java
}

pub fn check_worker(worker: &Config, problems: &mut Problems) {
    check_servers(worker, problems);
    let mut unprefixed = security::inherited(worker);
    // That one is for the REST API.
    unprefixed.remove("ssl.client.auth");
    check_layer(&unprefixed, "", problems);
    if worker.is_set(&security::PROTOCOL) {
        ClientSettings::of_worker(Role::Admin, worker, problems);
    }
    for role in [Role::Producer, Role::Consumer, Role::Admin] {
        let mut layer = worker.under(role.prefix());
        for for_the_api in layer.with_prefixes(&["listeners"]).values().keys() {
            layer.remove(for_the_api);
        }
        check_layer(&layer, role.prefix(), problems);
    }
}

fn check_layer(layer: &Config, prefix: &str, problems: &mut Problems) {
    let keys = RENAMED.iter().map(|(key, _)| key).chain(OTHERS).chain(security::keys());
    let mut found = Problems::default();
    config::check(layer, &keys.collect::<Vec<_>>(), &mut found);
    check_servers(layer, &mut found);
    if layer.choice(&ACKS) == "1" {
        found.warn(
            ACKS.name,
            "is 1, so a broker's failure can lose records whose offsets are committed; prefer all",
        );
    }
    problems.absorb(prefix, found);
}

fn check_servers(config: &Config, problems: &mut Problems) {
    let has_port = |server: &&str| {
        server
            .rsplit_once(':')
            .is_some_and(|(host, port)| !host.contains(' ') && port.parse::<u16>().is_ok())
    };
    if !config.list(&BOOTSTRAP_SERVERS).iter().all(has_port) {
        problems.invalid(config, &BOOTSTRAP_SERVERS, SERVERS_HELP);
    }
}

fn check_policy(overrides: &Config, prefix: &str, worker: &Config, problems: &mut Problems) {
    let policy = worker.choice(&OVERRIDE_POLICY);
    let allowed = match policy {
        "All" => return,
        "Principal" => vec!["security.protocol", "sasl.jaas.config", "sasl.mechanism"],
        "Allowlist" => worker.list(&OVERRIDE_ALLOWLIST),
        _ => Vec::new(),
    };
    for name in overrides.values().keys().filter(|name| !allowed.contains(&name.as_str())) {
        problems.error(
            &format!("{prefix}{name}"),
            format!(
                "may not be overridden, since the worker's {} is {policy}",
                OVERRIDE_POLICY.name
            ),
        );
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn plan(worker: &[(&str, &str)], connector: &[(&str, &str)]) -> (ClientSettings, String) {
        let mut worker: Config = worker.iter().copied().collect();
        worker.set("bootstrap.servers", "PLAINTEXT://127.0.0.1:1");
        let mut problems = Problems::default();
        let settings = ClientSettings::plan(
            Role::Producer,
            &connector.iter().copied().collect(),
            &worker,
            &mut problems,
        );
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
        let (_, errors) = plan(&[(OVERRIDE_POLICY.name, "principal")], &connector);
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
