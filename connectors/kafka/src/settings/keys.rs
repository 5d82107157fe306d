//! The Java client's keys, apart from those for security.

use offtake_core::config::{Clamped, Key};

const INT: i64 = i32::MAX as i64;
const LONG: i64 = i64::MAX;
const HOUR: i64 = 3_600_000;

pub const BOOTSTRAP_SERVERS: Key = Key::list(
    "bootstrap.servers",
    "The Kafka brokers, as host:port. Setting it makes `kafka` the default destination.",
);
pub const ACKS: Key = Key::choice(
    "acks",
    &["all", "-1", "1"],
    "Who must have a record before it counts as delivered. 0 would lose records.",
)
.or("all");
pub const IDEMPOTENCE: Key =
    Key::flag("enable.idempotence", true, "Keeps retries from repeating or reordering records.");
pub const IN_FLIGHT: Key = Key::int(
    "max.in.flight.requests.per.connection",
    1,
    INT,
    "At most 5, and 1 without idempotence.",
)
.or("5");
pub const COMPRESSION: Key =
    Key::choice("compression.type", &["none", "gzip", "snappy", "lz4", "zstd"], "");
pub const BUFFER_MEMORY: Clamped = Clamped::new(
    Key::int("buffer.memory", 0, LONG, "The producer's queue, in bytes.").or("33554432"),
    1024,
    INT << 10,
);
pub const BATCH_SIZE: Key =
    Key::int("batch.size", 0, INT, "The bytes for each request in flight to a partition.")
        .or("1000000");
pub const LINGER: Clamped = Clamped::new(Key::int("linger.ms", 0, LONG, ""), 0, 900_000);
pub const DELIVERY_TIMEOUT: Key = Key::int(
    "delivery.timeout.ms",
    0,
    INT,
    "When to give a record up and start again from the offsets. 0 is never.",
)
.or("0");
pub const IGNORE_KEYS: Key =
    Key::flag("partitioner.ignore.keys", false, "Spread records without regard to their keys.");
pub const PARTITIONER: Key = Key::text("partitioner.class", "");
pub const INTERCEPTORS: Key = Key::list("interceptor.classes", "");
/// From the shortest that librdkafka takes to the longest that a broker does by default.
pub const TRANSACTION_TIMEOUT: Clamped = Clamped::new(
    Key::int(
        "transaction.timeout.ms",
        0,
        INT,
        "How long a transaction may stay open. The default is 60 s more than its interval.",
    ),
    1000,
    900_000,
);
pub const CIPHER_SUITES: Key = Key::list("ssl.cipher.suites", "");

// The keys from here on also serve the worker's own clients, so the reference shows their help.

pub const CLIENT_ID: Key =
    Key::text("client.id", "What the brokers call the worker's own clients.");
pub const CLIENT_RACK: Key =
    Key::text("client.rack", "The rack that the worker's own clients are in.");
pub const DNS_LOOKUP: Key = Key::choice(
    "client.dns.lookup",
    &["use_all_dns_ips", "resolve_canonical_bootstrap_servers_only", "default"],
    "How the worker's own clients resolve the brokers' names. `default` means `use_all_dns_ips`.",
);
pub const RECOVERY: Key = Key::choice(
    "metadata.recovery.strategy",
    &["none", "rebootstrap"],
    "Whether the worker's own clients go back to `bootstrap.servers` when no known broker answers.",
);
pub const METRICS_PUSH: Key = Key::flag(
    "enable.metrics.push",
    false,
    "Let brokers collect the metrics of the worker's own clients.",
);
pub const REQUEST_SIZE: Clamped = Clamped::new(
    Key::int("max.request.size", 0, INT, "The largest record for an internal topic.").or("1048576"),
    1000,
    1_000_000_000,
);
/// librdkafka allows shorter waits, but they are of no use.
pub const REQUEST_TIMEOUT: Clamped = Clamped::new(
    Key::int(
        "request.timeout.ms",
        0,
        INT,
        "How long a request of the worker's own clients may go unanswered. On the internal topics it is at most 10 s.",
    )
    .or("30000"),
    1000,
    300_000,
);
/// The default is below the 240 s and 350 s after which Azure's and AWS's gateways forget a connection.
const MAX_IDLE: Clamped = Clamped::new(
    Key::int(
        "connections.max.idle.ms",
        -1,
        LONG,
        "When the worker's own clients close an unused connection. -1 and 0 are never.",
    )
    .or("180000"),
    0,
    INT,
);
/// librdkafka keeps metadata for three times this, in microseconds that must fit 32 bits. Above that
/// its cache is always stale, and it finds no topic.
const METADATA_AGE: Clamped = Clamped::new(
    Key::int(
        "metadata.max.age.ms",
        0,
        LONG,
        "How often the worker's own clients ask for the topics' leaders.",
    ),
    100,
    700_000,
);
const REBOOTSTRAP_TRIGGER: Clamped = Clamped::new(
    Key::int(
        "metadata.recovery.rebootstrap.trigger.ms",
        0,
        LONG,
        "How long the worker's own clients go without metadata before they rebootstrap.",
    ),
    1000,
    INT,
);
const SETUP_TIMEOUT: Clamped = Clamped::new(
    Key::int(
        "socket.connection.setup.timeout.ms",
        0,
        LONG,
        "How long the worker's own clients may take to connect.",
    ),
    1000,
    INT,
);
const RETRY_BACKOFF: Clamped = Clamped::new(
    Key::int(
        "retry.backoff.ms",
        0,
        LONG,
        "The first pause before one of the worker's own requests is sent again.",
    ),
    1,
    300_000,
);
const RETRY_BACKOFF_MAX: Clamped = Clamped::new(
    Key::int("retry.backoff.max.ms", 0, LONG, "What `retry.backoff.ms` grows to."),
    1,
    300_000,
);
pub const RECONNECT_BACKOFF: Clamped = Clamped::new(
    Key::int(
        "reconnect.backoff.ms",
        0,
        LONG,
        "The first pause before the worker's own clients connect again.",
    )
    .or("100"),
    0,
    HOUR,
);
pub const RECONNECT_BACKOFF_MAX: Clamped = Clamped::new(
    Key::int("reconnect.backoff.max.ms", 0, LONG, "What `reconnect.backoff.ms` grows to.")
        .or("1000"),
    0,
    HOUR,
);

/// Numbers that need only librdkafka's name for them.
pub const RENAMED: &[(Clamped, &str)] = &[
    (REQUEST_SIZE, "message.max.bytes"),
    // librdkafka's key of Java's name only tells the broker how long to wait for its replicas.
    (REQUEST_TIMEOUT, "socket.timeout.ms"),
    (MAX_IDLE, "connections.max.idle.ms"),
    (METADATA_AGE, "topic.metadata.refresh.interval.ms"),
    (REBOOTSTRAP_TRIGGER, "metadata.recovery.rebootstrap.trigger.ms"),
    (SETUP_TIMEOUT, "socket.connection.setup.timeout.ms"),
    (RETRY_BACKOFF, "retry.backoff.ms"),
    (RETRY_BACKOFF_MAX, "retry.backoff.max.ms"),
];

pub fn numbers() -> impl Iterator<Item = &'static Clamped> {
    const OTHERS: &[Clamped] =
        &[BUFFER_MEMORY, LINGER, TRANSACTION_TIMEOUT, RECONNECT_BACKOFF, RECONNECT_BACKOFF_MAX];
    RENAMED.iter().map(|(number, _)| number).chain(OTHERS)
}

const TUNING: &str = "librdkafka manages this by itself.";

/// What any client may have. Without a prefix, these are for the worker's own clients.
pub const COMMON: &[Key] = &[
    BOOTSTRAP_SERVERS,
    CLIENT_ID,
    CLIENT_RACK,
    DNS_LOOKUP,
    REQUEST_TIMEOUT.key,
    REQUEST_SIZE.key,
    MAX_IDLE.key,
    SETUP_TIMEOUT.key,
    METADATA_AGE.key,
    RECOVERY,
    REBOOTSTRAP_TRIGGER.key,
    RETRY_BACKOFF.key,
    RETRY_BACKOFF_MAX.key,
    RECONNECT_BACKOFF.key,
    RECONNECT_BACKOFF_MAX.key,
    METRICS_PUSH,
    Key::text("send.buffer.bytes", TUNING)
        .also(&[
            "receive.buffer.bytes",
            "metadata.max.idle.ms",
            "socket.connection.setup.timeout.max.ms",
            "default.api.timeout.ms",
        ])
        .no_effect(),
];

/// What only a connector's clients may have.
pub const PREFIXED: &[Key] = &[
    ACKS,
    IDEMPOTENCE,
    IN_FLIGHT,
    COMPRESSION,
    BUFFER_MEMORY.key,
    BATCH_SIZE,
    LINGER.key,
    DELIVERY_TIMEOUT,
    IGNORE_KEYS,
    PARTITIONER,
    INTERCEPTORS,
    TRANSACTION_TIMEOUT.key,
    Key::text("key.serializer", "Use key.converter.")
        .or("org.apache.kafka.common.serialization.ByteArraySerializer")
        .refused(),
    Key::text("value.serializer", "Use value.converter.")
        .or("org.apache.kafka.common.serialization.ByteArraySerializer")
        .refused(),
    Key::text("transactional.id", "The worker chooses transactional ids.").no_effect(),
    Key::text("retries", "Records are retried until delivery.timeout.ms.").no_effect(),
    Key::text("max.block.ms", "A full queue slows the source for as long as it takes.").no_effect(),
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
            "key.deserializer",
            "value.deserializer",
        ])
        .no_effect(),
    Key::family("partitioner.a", TUNING).no_effect(),
    Key::family("metric", "Java's metrics do not exist here.").no_effect(),
    Key::family("confluent.monitoring.", "Nothing reports to Control Center; scrape /metrics.")
        .no_effect(),
    Key::family("schema.registry.", "Each converter has its own registry settings.")
        .also(&["basic.auth.", "bearer.auth."])
        .no_effect(),
    Key::family("override.", "Overrides belong in a connector's config, in Connect too.")
        .no_effect(),
];

/// These come before the `ssl.*`, `sasl.*` and `security.*` families, which refuse what they do not know.
pub const BESIDE_SECURITY: &[Key] = &[
    CIPHER_SUITES,
    Key::text("ssl.client.auth", "It is a broker's setting.")
        .also(&[
            "ssl.principal.mapping.rules",
            "sasl.enabled.mechanisms",
            "sasl.mechanism.inter.broker.protocol",
            "security.inter.broker.protocol",
        ])
        .no_effect(),
    Key::secret("sasl.password", "As in Java, the login comes from sasl.jaas.config.")
        .also(&["sasl.username"])
        .no_effect(),
];
