//! The worker's keys for its REST API.

use offtake_core::config::Key;

pub const ALLOW_TOPIC_RESET: Key =
    Key::flag("topic.tracking.allow.reset", true, "Let the REST API forget a connector's topics.");
pub const LISTENERS: Key = Key::list("listeners", "The REST API's addresses, as `http://host:port` or `https://host:port`. No host means every interface.").or("http://127.0.0.1:8083");
pub const ADMIN_LISTENERS: Key =
    Key::list("admin.listeners", "Serve `/admin` at these addresses instead. Empty turns it off.");
pub const PROBE_LISTENERS: Key = Key::list(
    "probe.listeners",
    "Further addresses, written as for `listeners`, that serve only `/health` and `/metrics`, without authentication.",
);
pub const OLD_HOST: Key =
    Key::text("rest.host.name", "Ignored, as Connect has since 3.0. Set `listeners`.");
pub const OLD_PORT: Key =
    Key::text("rest.port", "Ignored, as Connect has since 3.0. Set `listeners`.");
pub const ADVERTISED_HOST: Key =
    Key::text("rest.advertised.host.name", "The host in this worker's id.");
pub const ADVERTISED_PORT: Key =
    Key::int("rest.advertised.port", 1, 65535, "The port in this worker's id.");
pub const ALLOWED_HOSTS: Key = Key::list(
    "rest.allowed.hosts",
    "Further `Host` names to accept from clients on this machine, such as a sidecar proxy's.",
);
pub const MAX_CONNECTIONS: Key = Key::int(
    "rest.max.connections",
    8,
    1_000_000,
    "The most connections to the REST API. A further one takes the place of that which has been idle or stalled longest.",
)
.or("512");
pub const CLIENT_TIMEOUT: Key = Key::int(
    "rest.client.timeout.ms",
    1,
    i32::MAX as i64,
    "How long a REST client may take to send a request's head or body, or to read the reply and begin the next request.",
)
.or("30000");
pub const STALL_TIMEOUT: Key = Key::int(
    "health.stall.timeout.ms",
    1,
    i32::MAX as i64,
    "How long all the worker's threads may be stuck before `/health` says that it is unhealthy.",
)
.or("60000");
pub const EXTENSIONS: Key = Key::list(
    "rest.extension.classes",
    "Connect's BasicAuthSecurityRestExtension turns Basic authentication on.",
);
pub const LOGIN_CONFIG: Key = Key::path(
    "java.security.auth.login.config",
    "The JAAS file for Basic authentication, unless `KAFKA_OPTS` names it.",
);
pub const READ_ONLY_USERS: Key = Key::list(
    "rest.read.only.users",
    "The users of Basic authentication who may only look. They change nothing, and see no secrets.",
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
    ALLOW_TOPIC_RESET,
    LISTENERS,
    ADMIN_LISTENERS,
    PROBE_LISTENERS,
    OLD_HOST,
    OLD_PORT,
    ADVERTISED_HOST,
    ADVERTISED_PORT,
    ALLOWED_HOSTS,
    MAX_CONNECTIONS,
    CLIENT_TIMEOUT,
    STALL_TIMEOUT,
    EXTENSIONS,
    LOGIN_CONFIG,
    READ_ONLY_USERS,
    ALLOWED_ORIGINS,
    ALLOWED_METHODS,
    RESPONSE_HEADERS,
    Key::list(
        "rest.servlet.initializor.classes",
        "Confluent's login for the API is not built in; use rest.extension.classes with Kafka's BasicAuthSecurityRestExtension.",
    )
    .refused(),
    Key::family(
        "listeners.https.",
        "`ssl.*` settings for HTTPS listeners, in place of the unprefixed ones.",
    )
    .also(&["admin.listeners.https.", "probe.listeners.https."]),
    Key::text("rest.advertised.listener", "Workers never call one another.").no_effect(),
    Key::family("inter.worker.", "Workers never call one another.").no_effect(),
];
