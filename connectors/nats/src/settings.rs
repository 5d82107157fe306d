//! The destination's keys. Each one's path within Feldera's block is an alias.

use std::sync::atomic::AtomicBool;
use std::time::Duration;

use async_nats::{HeaderMap, HeaderName, HeaderValue};
use offtake_core::TopicRule;
use offtake_core::config::{Config, Key, Problems};

use crate::access::{self, A_DAY, Access};

/// What the server stores at most.
const MAX_HEADER_BYTES: usize = 65_535;
/// `NATS/1.0` and two line breaks.
const HEADER_FRAME_BYTES: usize = 12;
pub const ID_HEADER: &str = "Nats-Msg-Id";
/// 128 bits in decimal, 128 in hexadecimal, 32 in decimal, and two hyphens.
const LONGEST_ID: usize = 39 + 32 + 10 + 2;

const SUBJECT: Key = Key::text(
    "destination.nats.subject",
    "The subject to publish to. A JetStream stream must be bound to it.",
)
.required();
pub const DOMAIN: Key = Key::text(
    "destination.nats.domain",
    "The JetStream domain of the stream, where that is not the server's own, as on a leaf node.",
);
const HEADERS: Key = Key::family(
    "destination.nats.headers.",
    "A header for every message, named by the rest of the key.",
);
const MESSAGE_ID: Key = Key::choice(
    "destination.nats.message.id",
    &["content_hash", "none"],
    "`content_hash` sends a `Nats-Msg-Id`, by which the server drops repeats.",
)
.also(&["destination.nats.message_id"])
.or("content_hash");
const PUBLISH_TIMEOUT: Key = Key::int(
    "destination.nats.publish.timeout.secs",
    1,
    A_DAY,
    "How long to wait for an acknowledgement before publishing again.",
)
.also(&["destination.nats.publish_timeout_secs"])
.or("5");
pub const MAX_SIZE: Key = Key::int(
    "destination.nats.max.message.size",
    1,
    i64::MAX,
    "The most bytes in a message, headers included. By default the stream's or the server's limit.",
)
.also(&["destination.nats.max_message_size"]);
pub const STRICT_ORDER: Key = Key::flag(
    "destination.nats.strict.order",
    false,
    "Publish one message at a time, so that a retry cannot change their order.",
)
.also(&["destination.nats.strict_order"]);
const WINDOW: Key = Key::int(
    "destination.nats.max.in.flight",
    1,
    10_000,
    "How many of a task's messages may await their acknowledgement.",
)
.also(&["destination.nats.max_in_flight"])
.or("256");

pub const KEYS: &[Key] = &[
    access::URL,
    SUBJECT,
    DOMAIN,
    HEADERS,
    MESSAGE_ID,
    PUBLISH_TIMEOUT,
    MAX_SIZE,
    STRICT_ORDER,
    WINDOW,
    access::CONNECTION_TIMEOUT,
    access::REQUEST_TIMEOUT,
    access::CREDENTIALS_FILE,
    access::CREDENTIALS,
    access::JWT,
    access::NKEY,
    access::TOKEN,
    access::USER,
    access::PASSWORD,
    access::REQUIRE_TLS,
    access::ROOT_CERTIFICATES,
    access::HANDSHAKE_FIRST,
];

pub struct Settings {
    pub access: Access,
    pub subject: async_nats::Subject,
    pub domain: Option<String>,
    /// Whether a stream has taken the subject that the server does not list for it. It is kept here,
    /// so that it outlasts a session.
    pub is_unlisted: AtomicBool,
    pub headers: HeaderMap,
    /// The most that a message's headers take on the wire, its id included.
    pub header_bytes: usize,
    pub sends_ids: bool,
    pub publish_timeout: Duration,
    pub max_size: Option<usize>,
    pub window: usize,
}

impl Settings {
    pub fn read(config: &Config, problems: &mut Problems) -> Option<Self> {
        let subject = config.text(&SUBJECT);
        if subject.is_some_and(|subject| !is_literal_subject(subject)) {
            let allowed =
                "at most 1,024 bytes of words joined by dots, with no spaces or wildcards";
            problems.invalid(config, &SUBJECT, allowed);
        }
        let domain = config.string(&DOMAIN);
        if domain.as_ref().is_some_and(|domain| !is_literal_subject(domain) || domain.contains('.'))
        {
            problems.invalid(config, &DOMAIN, "one word, with no dots or wildcards");
        }
        let sends_ids = config.choice(&MESSAGE_ID) == "content_hash";
        let headers = read_headers(config, problems);
        let header_bytes = wire_size(&headers, sends_ids);
        if header_bytes > MAX_HEADER_BYTES {
            let message = format!(
                "take {header_bytes} bytes, and JetStream stores at most {MAX_HEADER_BYTES}"
            );
            problems.error(HEADERS.name.trim_end_matches('.'), message);
        }
        Some(Self {
            access: Access::read(config, problems)?,
            subject: subject?.into(),
            domain,
            is_unlisted: AtomicBool::new(false),
            headers,
            header_bytes,
            sends_ids,
            publish_timeout: Duration::from_secs(config.int(&PUBLISH_TIMEOUT)),
            max_size: config.is_set(&MAX_SIZE).then(|| config.int(&MAX_SIZE)),
            window: if config.flag(&STRICT_ORDER) { 1 } else { config.int(&WINDOW) },
        })
    }
}

/// The length is bounded because the server hangs up on a protocol line of over 4 KiB.
/// A subject that comes from a payload must not reach the server's own API, or another client's inbox.
pub const ROUTED_SUBJECT: TopicRule = TopicRule {
    allows: |subject| is_literal_subject(subject) && !subject.starts_with(['$', '_']),
    text: "a subject: words joined by dots, with no spaces or wildcards, and no `$` or `_` at its start",
};

fn is_literal_subject(subject: &str) -> bool {
    subject.len() <= 1024
        && !subject.contains(|c: char| c.is_whitespace() || c.is_control())
        && subject.split('.').all(|word| !matches!(word, "" | "*" | ">"))
}

/// The client's infallible conversions panic at what these refuse.
fn read_headers(config: &Config, problems: &mut Problems) -> HeaderMap {
    let mut headers = HeaderMap::new();
    for (name, value) in config.under(HEADERS.name).values() {
        let key = format!("{}{name}", HEADERS.name);
        match (name.parse::<HeaderName>(), value.trim().parse::<HeaderValue>()) {
            _ if name.eq_ignore_ascii_case(ID_HEADER) => problems.error(
                &key,
                "would give all messages one id, and the server would keep only the first; remove it",
            ),
            (Ok(parsed), Ok(value)) if !name.is_empty() => headers.insert(parsed, value),
            (_, Ok(_)) => problems.error(&key, "needs a name of printable ASCII, with no space or colon"),
            (_, Err(_)) => problems.error(&key, "holds a line break, which a NATS header cannot"),
        }
    }
    headers
}

fn wire_size(headers: &HeaderMap, with_id: bool) -> usize {
    let lines = headers.iter().flat_map(|(name, values)| {
        values.iter().map(move |value| name.to_string().len() + value.as_str().len())
    });
    let lines = lines.chain(with_id.then_some(ID_HEADER.len() + LONGEST_ID));
    match lines.map(|line| line + ": \r\n".len()).sum() {
        0 => 0,
        bytes => HEADER_FRAME_BYTES + bytes,
    }
}
