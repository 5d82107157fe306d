//! The worker keys for internal topics and the group.

use offtake_core::config::{Clamped, Config, EXACTLY_ONCE, Key, Problems};

use crate::topic_name::{TOPIC_RULE, is_topic_name};

use crate::settings::BOOTSTRAP_SERVERS;

pub const GROUP: Key =
    Key::text("group.id", "The cluster's name, and the start of its transactional ids.");
pub const CONFIG_TOPIC: Key = Key::text("config.storage.topic", "The topic for connector configs.");
pub const STATUS_TOPIC: Key = Key::text("status.storage.topic", "The topic for statuses.");
pub const OFFSET_TOPIC: Key = Key::text(
    "offset.storage.topic",
    "The topic for offsets. A standalone worker may have one too.",
);
pub const CONNECTOR_OFFSET_TOPIC: &str = "offsets.storage.topic";
const INT: i64 = i32::MAX as i64;
pub const SESSION_TIMEOUT: Clamped = Clamped::new(
    Key::int("session.timeout.ms", 1000, INT, "How long a silent worker keeps its tasks.")
        .or("10000"),
    1000,
    3_600_000,
);
pub const HEARTBEAT: Clamped = Clamped::new(
    Key::int("heartbeat.interval.ms", 0, INT, "How often a worker reports to the coordinator.")
        .or("3000"),
    1,
    3_600_000,
);
pub const REBALANCE_TIMEOUT: Clamped = Clamped::new(
    Key::int("rebalance.timeout.ms", 0, INT, "How long a rebalance waits for a worker.")
        .or("60000"),
    1000,
    86_400_000,
);
pub const CREATE_TOPICS: Key = Key::flag(
    "internal.topics.automatic.creation.enable",
    true,
    "Create the internal topics if they are missing.",
);

pub const PARTITIONS: Key = Key::int("partitions", -1, 100_000, "");
pub const REPLICAS: Key = Key::int("replication.factor", -1, i16::MAX as i64, "").or("3");

pub const TOPIC_SETTINGS: Key = Key::family("offset.storage.", "`replication.factor` (3), `partitions` (25 for offsets, 5 for statuses) and any topic config, for creating that topic.")
    .also(&["config.storage.", "status.storage."]);
pub const REBALANCE_DELAY: Key =
    Key::text("scheduled.rebalance.max.delay.ms", "A lost worker's tasks move at once.")
        .also(&["connect.protocol", "worker.sync.timeout.ms", "worker.unsync.backoff.ms"])
        .no_effect();

/// `preparing` is the step of a rolling upgrade before `enabled`, and uses none.
pub fn uses_transactions(worker: &Config) -> bool {
    worker.choice(&EXACTLY_ONCE) == "enabled"
}

pub fn check_worker(worker: &Config, problems: &mut Problems) {
    let topics = [CONFIG_TOPIC, STATUS_TOPIC, OFFSET_TOPIC];
    for (index, key) in topics.iter().enumerate().filter(|(_, key)| worker.is_set(key)) {
        if !worker.text(key).is_some_and(is_topic_name) {
            problems.invalid(worker, key, TOPIC_RULE);
        }
        if let Some(other) =
            topics[..index].iter().find(|other| worker.text(other) == worker.text(key))
        {
            problems.error(
                key.name,
                format!("is the same topic as {}; each needs its own", other.name),
            );
        }
        let prefix = key.name.trim_end_matches("topic");
        let settings = worker.under(prefix);
        let numbers = [PARTITIONS, REPLICAS]
            .into_iter()
            .filter_map(|key| Some((key.name, settings.get(key.name)?)));
        let mut found = Problems::default();
        offtake_core::config::check(&numbers.collect(), &[&PARTITIONS, &REPLICAS], &mut found);
        problems.absorb(prefix, found);
    }
    if worker.is_set(&OFFSET_TOPIC) && !worker.is_set(&BOOTSTRAP_SERVERS) {
        problems.error(BOOTSTRAP_SERVERS.name, format!("is required by {}", OFFSET_TOPIC.name));
    }
    if worker.is_set(&OFFSET_TOPIC)
        && worker.get("offset.storage.file.filename").is_some()
        && !worker.is_set(&CONFIG_TOPIC)
    {
        problems.error(OFFSET_TOPIC.name, "cannot be combined with offset.storage.file.filename, whose offsets it would hide; keep one");
    }
    if uses_transactions(worker) && !worker.is_set(&OFFSET_TOPIC) {
        problems.error(
            EXACTLY_ONCE.name,
            format!("commits offsets to a topic; set {}", OFFSET_TOPIC.name),
        );
    }
    for number in [SESSION_TIMEOUT, HEARTBEAT, REBALANCE_TIMEOUT] {
        number.check(worker, problems);
    }
    if HEARTBEAT.int(worker) >= SESSION_TIMEOUT.int(worker) {
        problems.invalid(worker, &HEARTBEAT.key, format!("less than {}", SESSION_TIMEOUT.key.name));
    }
}

/// Reports what a worker lacks to be a member of a cluster.
pub fn check_distributed(worker: &Config, problems: &mut Problems) {
    for key in [BOOTSTRAP_SERVERS, GROUP, CONFIG_TOPIC, OFFSET_TOPIC, STATUS_TOPIC]
        .iter()
        .filter(|key| !worker.is_set(key))
    {
        problems.error(key.name, format!("is required for a distributed worker. {}", key.help));
    }
}
