//! Each destination, behind a relay if it has a connection, with what it refuses and promises.

use std::cell::RefCell;
use std::path::PathBuf;

use async_nats::ConnectOptions;
use async_nats::jetstream::stream::Config;
use offtake_testkit::arrivals::{Arrivals, Tail};
use offtake_testkit::brokers::{self, OTHER, Resource, Right, WORKER};
use offtake_testkit::conformance::{Flaw, SIZE_LIMIT};
use offtake_testkit::kafka::Topic;
use offtake_testkit::process::{Exit, Process, Sandbox};
use offtake_testkit::tcp::Relay;
use offtake_testkit::tripwire::{Loss, Tripwire};
use offtake_testkit::{orders, services, unique};
use serde_json::{Value, json};

use super::accounts::{Account, DESTINATION_SECRET};
use super::schedule::{Fault, Side};
use super::sql::Sql;
use crate::s2_nats::support::{ConfiguredServer, JetStream};
use crate::sql::trap::Trap;

/// Those that take longest come first, so that a run does not end on them alone.
pub const DESTINATIONS: [&str; 10] = [
    "postgres",
    "mariadb",
    "brokers-exactly-once",
    "kafka-exactly-once",
    "brokers",
    "nats",
    "kafka",
    "sqlite",
    "file",
    "stdout",
];

#[derive(Debug)]
pub struct Promise {
    pub exactly_once: bool,
    /// For first deliveries.
    pub key_order: bool,
}

enum Store {
    /// With transactions there is a topic for the offsets.
    Kafka {
        topic: Topic,
        offsets: Option<Topic>,
    },
    Nats(Box<JetStream>),
    Table {
        sql: Sql,
        name: String,
    },
    File(PathBuf),
    /// What the workers that have ended printed.
    Stdout(RefCell<Vec<u64>>),
}

pub struct Destination {
    store: Store,
    pub relay: Option<Relay>,
    /// A file and stdout have none.
    pub trap: Option<Trap>,
    pub account: Option<Account>,
    pub settings: Value,
    /// Lines for the worker's properties.
    pub worker: String,
    tail: RefCell<Option<Tail>>,
    arrivals: RefCell<Arrivals>,
}

impl Destination {
    pub async fn create(name: &str, sandbox: &Sandbox) -> Self {
        let is_transactional = name.ends_with("-exactly-once");
        match name {
            "kafka" | "kafka-exactly-once" => Self::kafka("kafka", is_transactional).await,
            "brokers" | "brokers-exactly-once" => Self::kafka("brokers", is_transactional).await,
            "nats" => Self::nats().await,
            "postgres" | "mariadb" => Self::table(&services::address(name)).await,
            "sqlite" => {
                Self::table(&format!("sqlite:{}", sandbox.path("orders.db").display())).await
            }
            "file" => {
                let settings = json!({"destination.type": "file", "destination.file.path": "out"});
                let tail = Some(Tail::of_file(sandbox.path("out"))).into();
                Self { tail, ..Self::plain(Store::File(sandbox.path("out")), settings) }
            }
            "stdout" => Self::plain(Store::Stdout(RefCell::default()), json!({})),
            _ => panic!("{name} is not one of {DESTINATIONS:?}"),
        }
    }

    fn plain(store: Store, settings: Value) -> Self {
        let (worker, tail, arrivals) = Default::default();
        Self { store, relay: None, trap: None, account: None, settings, worker, tail, arrivals }
    }

    async fn kafka(service: &str, is_transactional: bool) -> Self {
        let (servers, limit) = (services::address(service), SIZE_LIMIT.to_string());
        // The fake of Pub/Sub gives no publish time, so its messages get the worker's.
        let rules =
            [("max.message.bytes", &*limit), ("message.timestamp.after.max.ms", "1000000000")];
        let topic = Topic::create(&servers, &unique("topic"), 1, &rules).await;
        let has_acls = service == "brokers";
        let listeners = if has_acls { services::address("brokers_sasl") } else { servers.clone() };
        let tripwire = Tripwire::before_brokers(&listeners).await;
        let relay = Relay::before_brokers(&listeners, &tripwire.address).await;
        let mut settings = json!({"name": topic.name, "kafka.topic": topic.name});
        let mut worker = format!("bootstrap.servers={}\n", relay.address);
        if has_acls {
            worker = WORKER.login().replace(&listeners, &relay.address);
            settings["producer.override.sasl.jaas.config"] = json!(format!(
                r#"org.apache.kafka.common.security.plain.PlainLoginModule required username="{DESTINATION_SECRET}" password="secret";"#
            ));
        }
        worker += "producer.request.timeout.ms=3000\n";
        let mut offsets = None;
        if is_transactional {
            let name = unique("offsets");
            offsets =
                Some(Topic::create(&servers, &name, 1, &[("cleanup.policy", "compact")]).await);
            worker += &format!(
                "exactly.once.source.support=enabled\ngroup.id={name}\noffset.storage.topic={name}\n"
            );
            for user in if has_acls { &[WORKER, OTHER][..] } else { &[] } {
                user.grant(Right::Read, Resource::Topic(&name)).await;
                user.grant(Right::Write, Resource::Topic(&name)).await;
                for task in 0..2 {
                    let id = format!("{name}-{}-{task}", topic.name);
                    user.grant(Right::Write, Resource::TransactionalId(&id)).await;
                }
            }
        }
        Self {
            relay: Some(relay),
            trap: Some(Trap::Wire(tripwire)),
            account: has_acls.then(|| Account::Kafka { topic: topic.name.clone() }),
            worker,
            tail: Some(Tail::of_topic(&topic)).into(),
            ..Self::plain(Store::Kafka { topic, offsets }, settings)
        }
    }

    async fn nats() -> Self {
        let server = ConfiguredServer::start(&Account::nats_users("none")).await;
        let reader = ConnectOptions::with_user_and_password("reader".into(), "reader".into());
        let limits = Config { max_message_size: SIZE_LIMIT as i32, ..Config::default() };
        let stream = JetStream::create(&server.url, reader, limits).await;
        let (relay, url) = relayed(&stream.url).await;
        let (tripwire, url) = Tripwire::before_url(&url).await;
        let settings = stream.destination(json!({
            "destination.nats.url": url,
            "destination.nats.auth.user": "worker",
            "destination.nats.auth.password": DESTINATION_SECRET,
            "destination.nats.publish.timeout.secs": 3,
            "destination.nats.request.timeout.secs": 3,
        }));
        Self {
            relay,
            trap: Some(Trap::Wire(tripwire)),
            account: Some(Account::Nats(server.into())),
            ..Self::plain(Store::Nats(stream.into()), settings)
        }
    }

    async fn table(url: &str) -> Self {
        let (sql, name) = (Sql::connect(url).await, unique("orders"));
        // With no key, a repeat shows as a second row.
        let columns = "id BIGINT, event TEXT, amount DOUBLE PRECISION CHECK (amount >= 0)";
        sql.query(&format!("CREATE TABLE {name} ({columns})")).await;
        let account = match sql {
            Sql::Sqlite(_) => None,
            Sql::Postgres(_) => {
                // The ledger's tables belong to whoever came first.
                sql.query(&format!("CREATE ROLE {name} LOGIN SUPERUSER")).await;
                Some(Account::Postgres { url: url.into(), user: name.clone() })
            }
            Sql::MariaDb(_) => {
                sql.query(&format!("CREATE USER {name}@'127.0.0.1'")).await;
                sql.query(&format!("GRANT ALL ON *.* TO {name}@'127.0.0.1'")).await;
                Some(Account::MariaDb { url: url.into(), user: name.clone() })
            }
        };
        let (relay, url) = relayed(url).await;
        let (trap, mut url) = Trap::before(&url, &name).await;
        if let Some((_, server)) = url.split_once('@') {
            let scheme = url.split(':').next().unwrap();
            // After a refused password the worker would try TLS, which hides orders from the trap.
            let options = "socket_timeout=10&sslmode=disable";
            url = format!("{scheme}://{name}:{DESTINATION_SECRET}@{server}?{options}");
        }
        let settings = json!({
            "name": name, "destination.type": "sql", "destination.sql.url": url,
            "destination.sql.table": name,
        });
        Self {
            relay,
            trap: Some(trap),
            account,
            ..Self::plain(Store::Table { sql, name }, settings)
        }
    }

    pub fn can_meet(&self, fault: Fault) -> bool {
        const HERE: Side = Side::Destination;
        match fault {
            // SQLite answers in the worker's own process, and a file takes every write at once.
            Fault::Kill(Loss::Write) => self.trap.is_some(),
            Fault::Kill(Loss::Confirmation) => !matches!(self.trap, Some(Trap::Trigger { .. })),
            Fault::Cut(HERE) | Fault::Freeze(HERE) | Fault::Silence(HERE) => self.relay.is_some(),
            Fault::Refusal(HERE) | Fault::Rotation(HERE) => self.account.is_some(),
            Fault::LeaderChange => matches!(self.account, Some(Account::Kafka { .. })),
            _ => true,
        }
    }

    pub async fn move_leaders(&self) {
        let Store::Kafka { topic, offsets } = &self.store else { panic!("only Kafka has leaders") };
        for topic in offsets.iter().chain([topic]) {
            brokers::move_leader(topic).await;
        }
    }

    pub fn refuses(&self) -> Flaw {
        match self.store {
            Store::Kafka { .. } | Store::Nats(_) => Flaw::TooLarge,
            Store::Table { .. } => Flaw::NegativeAmount,
            Store::File(_) | Store::Stdout(_) => Flaw::NotJson,
        }
    }

    pub fn promise(&self, from_queue: bool) -> Promise {
        let (exactly_once, key_order) = match &self.store {
            Store::Kafka { offsets, .. } => (offsets.is_some() && !from_queue, true),
            Store::Nats(_) | Store::Table { .. } => (true, false),
            Store::File(_) | Store::Stdout(_) => (false, true),
        };
        Promise { exactly_once, key_order }
    }

    /// How many orders have arrived. Where repeats are allowed, they are not counted.
    pub async fn arrived(&self, worker: &Process) -> u64 {
        match &self.store {
            Store::Nats(stream) => stream.count().await,
            Store::Table { sql, name } => {
                sql.query(&format!("SELECT COUNT(*) FROM {name}")).await[0]
            }
            Store::Kafka { .. } | Store::File(_) | Store::Stdout(_) => {
                let (mut tail, mut arrivals) = (self.tail.borrow_mut(), self.arrivals.borrow_mut());
                let stdout = || Tail::of_file(format!("/proc/{}/fd/1", worker.id()));
                arrivals.follow(tail.get_or_insert_with(stdout));
                arrivals.count()
            }
        }
    }

    /// Takes what a worker left behind. No task of it may have failed for good.
    pub fn collect(&self, exit: Exit) {
        // A database's reason for refusing a row or a password may hold the word too.
        let has_failed = |line: &&str| {
            line.split_whitespace().nth(1) == Some("ERROR") && !line.contains("graceful.timeout")
        };
        assert_eq!(exit.stderr.lines().find(has_failed), None);
        if let Store::Stdout(printed) = &self.store {
            // A kill may tear the last line, which then was not committed.
            let ids = orders::ids(exit.stdout().rsplit_once('\n').unwrap_or_default().0);
            ids.iter().for_each(|id| self.arrivals.borrow_mut().add(*id));
            printed.borrow_mut().extend(ids);
            self.tail.take();
        }
    }

    pub async fn order_ids(&self) -> Vec<u64> {
        match &self.store {
            Store::Kafka { topic, .. } => topic.order_ids().await,
            Store::Nats(stream) => stream.order_ids().await,
            Store::Table { sql, name } => {
                sql.query(&format!("SELECT id FROM {name} ORDER BY id")).await
            }
            Store::File(path) => orders::ids(&std::fs::read_to_string(path).unwrap()),
            Store::Stdout(printed) => printed.take(),
        }
    }
}

/// A relay before the server of `url`, if it has one, and the URL that leads through it.
async fn relayed(url: &str) -> (Option<Relay>, String) {
    let mut parsed = url::Url::parse(url).unwrap();
    let Some(port) = parsed.port() else {
        return (None, url.into());
    };
    let relay = Relay::start(&format!("127.0.0.1:{port}")).await;
    parsed.set_port(relay.address.rsplit(':').next().unwrap().parse().ok()).unwrap();
    (Some(relay), parsed.into())
}
