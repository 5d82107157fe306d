//! The keys that every connector and worker has, whatever its plugins.

use offtake_core::config::{EXACTLY_ONCE, Key, NAME, TOPIC};

const MAX: i64 = i32::MAX as i64;

pub const CLASS: Key = Key::text("connector.class", "The source to read.").required();
pub const TASKS: Key =
    Key::int("tasks.max", 1, 1000, "How many tasks share the connector's work.").or("1");
pub const DESTINATION: Key = Key::text(
    "destination.type",
    "Where records go. The default is `kafka` when the worker has `bootstrap.servers`, else `stdout`.",
);
pub const TOLERANCE: Key = Key::choice(
    "errors.tolerance",
    &["none", "all"],
    "`none` fails the task at a bad record; `all` logs, counts and skips it.",
)
.or("none");
pub const BUDGET: Key = Key::int(
    "task.buffer.bytes",
    1024,
    u32::MAX as i64,
    "The memory that each task may use for records in flight.",
)
.or("268435456");
pub const RETRY_CAP: Key = Key::int(
    "errors.retry.delay.max.ms",
    1,
    MAX,
    "The longest pause before a task starts again after a passing fault.",
)
.or("10000");

pub const EXACTLY_ONCE_SUPPORT: Key = Key::choice(
    "exactly.once.support",
    &["requested", "required"],
    "`required` refuses the config unless each record is delivered exactly once.",
)
.or("requested");

pub const INITIAL_STATE: Key = Key::choice(
    "initial_state",
    &["RUNNING", "PAUSED", "STOPPED"],
    "The state in which a file's connector starts.",
)
.or("RUNNING");

pub const CONNECTOR: &[Key] = &[
    INITIAL_STATE,
    NAME,
    CLASS,
    TASKS,
    TOPIC,
    DESTINATION,
    TOLERANCE,
    BUDGET,
    RETRY_CAP,
    Key::text("errors.retry.timeout", "Passing faults are retried without limit.").no_effect(),
    Key::text("errors.log.enable", "Bad records are always logged, without their contents.")
        .also(&["errors.log.include.messages"])
        .no_effect(),
    Key::text("tasks.max.enforce", "No connector exceeds tasks.max.").no_effect(),
    Key::text("config.action.reload", "References are resolved each time the connector starts.")
        .no_effect(),
    Key::text("connector.plugin.version", "Each plugin has one version.").no_effect(),
    EXACTLY_ONCE_SUPPORT,
    Key::text(
        "offsets.storage.topic",
        "A topic for this connector's offsets, on the cluster that its producer writes to.",
    ),
];

pub const OFFSETS_FILE: Key = Key::path(
    "offset.storage.file.filename",
    "Keep offsets in this file, in Connect's format, instead of in the state folder.",
);
pub const FLUSH_INTERVAL: Key = Key::int(
    "offset.flush.interval.ms",
    1,
    MAX,
    "How often confirmed offsets are saved. It bounds what a crash repeats.",
)
.or("500");
pub const GRACE: Key = Key::int(
    "task.shutdown.graceful.timeout.ms",
    0,
    MAX,
    "How long a stopping task waits for records in flight.",
)
.or("5000");
pub const PROVIDERS: Key = Key::list(
    "config.providers",
    "The names of the providers that `${name:path:key}` references may use.",
);

pub const TRACK_TOPICS: Key =
    Key::flag("topic.tracking.enable", true, "Remember which topics each connector has written.");
pub const ALLOW_TOPIC_RESET: Key =
    Key::flag("topic.tracking.allow.reset", true, "Let the REST API forget a connector's topics.");
pub const ALLOWED_PATHS: Key = Key::list(
    "rest.allowed.paths",
    "The folders in which a config that came over REST may read and write files. By default there are none.",
);
pub const LISTENERS: Key = Key::list("listeners", "The REST API's addresses, as `http://host:port` or `https://host:port`. No host means every interface.").or("http://127.0.0.1:8083");
pub const ADMIN_LISTENERS: Key =
    Key::list("admin.listeners", "Serve `/admin` at these addresses instead. Empty turns it off.");
pub const ADVERTISED_HOST: Key =
    Key::text("rest.advertised.host.name", "The host in this worker's id.");
pub const ADVERTISED_PORT: Key =
    Key::int("rest.advertised.port", 1, 65535, "The port in this worker's id.");
pub const ALLOWED_HOSTS: Key = Key::list(
    "rest.allowed.hosts",
    "Further `Host` names to accept from clients on this machine, such as a sidecar proxy's.",
);
pub const EXTENSIONS: Key = Key::list(
    "rest.extension.classes",
    "Connect's BasicAuthSecurityRestExtension turns Basic authentication on.",
);
pub const LOGIN_CONFIG: Key = Key::path(
    "java.security.auth.login.config",
    "The JAAS file for Basic authentication, unless `KAFKA_OPTS` names it.",
);
pub const ALLOWED_ORIGINS: Key = Key::list(
    "access.control.allow.origin",
    "The web origins whose pages may call the API, or `*`.",
);
pub const ALLOWED_METHODS: Key =
    Key::list("access.control.allow.methods", "The methods that those pages may use.")
        .or("GET,POST,HEAD");
pub const RESPONSE_HEADERS: Key =
    Key::text("response.http.headers.config", "Add headers in a proxy; remove it.").refused();

pub const WORKER: &[Key] = &[
    OFFSETS_FILE,
    FLUSH_INTERVAL,
    GRACE,
    PROVIDERS,
    Key::family("config.providers.", "Each provider's `class` and `param.*` settings."),
    Key::family("plugin.", "Java plugins cannot be loaded.").no_effect(),
    Key::text("offset.flush.timeout.ms", "Saving offsets is retried until it succeeds.")
        .no_effect(),
    Key::family("internal.", "Offsets are always schemaless JSON.").no_effect(),
    Key::family("metric", "Java's metrics do not exist here.").no_effect(),
    EXACTLY_ONCE,
    TRACK_TOPICS,
    ALLOW_TOPIC_RESET,
    ALLOWED_PATHS,
    LISTENERS,
    ADMIN_LISTENERS,
    ADVERTISED_HOST,
    ADVERTISED_PORT,
    ALLOWED_HOSTS,
    EXTENSIONS,
    LOGIN_CONFIG,
    ALLOWED_ORIGINS,
    ALLOWED_METHODS,
    RESPONSE_HEADERS,
    Key::family(
        "listeners.https.",
        "`ssl.*` settings for HTTPS listeners, in place of the unprefixed ones.",
    )
    .also(&["admin.listeners.https."]),
    Key::text("rest.advertised.listener", "Workers never call one another.")
        .also(&["rest.port", "rest.host.name"])
        .no_effect(),
    Key::family("inter.worker.", "Workers never call one another.").no_effect(),
];
