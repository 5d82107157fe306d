//! Each destination, behind a relay if it has a connection, with what it refuses and promises.

use std::path::PathBuf;
use std::sync::Mutex;

use async_nats::jetstream::stream::Config;
use mysql_async::prelude::Queryable;
use offtake_testkit::conformance::{Flaw, SIZE_LIMIT};
use offtake_testkit::kafka::Topic;
use offtake_testkit::process::{Exit, Process, Sandbox};
use offtake_testkit::tcp::Relay;
use offtake_testkit::tripwire::Tripwire;
use offtake_testkit::{orders, services, unique};
use serde_json::{Value, json};

use crate::s2_nats::support::JetStream;
use crate::sql::trap::Trap;

pub const DESTINATIONS: [&str; 8] =
    ["kafka", "kafka-exactly-once", "postgres", "nats", "mariadb", "file", "stdout", "sqlite"];

#[derive(Debug)]
pub struct Promise {
    pub exactly_once: bool,
    /// For first deliveries.
    pub key_order: bool,
}

#[expect(clippy::large_enum_variant, reason = "a run has only one")]
enum Store {
    Kafka {
        topic: Topic,
        is_transactional: bool,
    },
    Nats(JetStream),
    Table {
        url: String,
        name: String,
    },
    File(PathBuf),
    /// What the workers that have ended printed.
    Stdout(Mutex<Vec<u64>>),
}

pub struct Destination {
    store: Store,
    pub relay: Option<Relay>,
    /// A file and stdout have none.
    pub trap: Option<Trap>,
    pub settings: Value,
    /// Lines for the worker's properties.
    pub worker: String,
}

impl Destination {
    pub async fn create(name: &str, sandbox: &Sandbox) -> Self {
        let plain = |store, settings| Self {
            store,
            relay: None,
            trap: None,
            settings,
            worker: String::new(),
        };
        match name {
            "kafka" | "kafka-exactly-once" => {
                let (servers, limit) = (services::address("kafka"), SIZE_LIMIT.to_string());
                let rules = [("max.message.bytes", limit.as_str())];
                let topic = Topic::create(&servers, &unique("topic"), 1, &rules).await;
                let relay = Relay::before_kafka(&servers).await;
                let tripwire = Tripwire::before_kafka(&relay.address).await;
                let is_transactional = name != "kafka";
                let mut worker = format!("bootstrap.servers={}\n", tripwire.address);
                if is_transactional {
                    worker += &format!(
                        "exactly.once.source.support=enabled\ngroup.id={0}\noffset.storage.topic={0}\n\
                         offset.storage.partitions=1\noffset.storage.replication.factor=1\n",
                        unique("offsets")
                    );
                }
                let settings = json!({"kafka.topic": topic.name});
                Self {
                    store: Store::Kafka { topic, is_transactional },
                    relay: Some(relay),
                    trap: Some(Trap::Wire(tripwire)),
                    settings,
                    worker,
                }
            }
            "nats" => {
                let limits = Config { max_message_size: SIZE_LIMIT as i32, ..Config::default() };
                let stream = JetStream::limited(limits).await;
                let (relay, url) = relayed(&stream.url).await;
                let (tripwire, url) = Tripwire::before_url(&url).await;
                let settings = stream.destination(json!({"destination.nats.url": url}));
                Self {
                    relay,
                    trap: Some(Trap::Wire(tripwire)),
                    ..plain(Store::Nats(stream), settings)
                }
            }
            "postgres" | "mariadb" | "sqlite" => {
                let url = match name {
                    "sqlite" => format!("sqlite:{}", sandbox.path("orders.db").display()),
                    server => services::address(server),
                };
                let name = unique("orders");
                // With no key, a repeat shows as a second row.
                let columns = "id BIGINT, event TEXT, amount DOUBLE PRECISION CHECK (amount >= 0)";
                query(&url, &format!("CREATE TABLE {name} ({columns})")).await;
                let (relay, relayed_url) = relayed(&url).await;
                let (trap, relayed_url) = Trap::before(&relayed_url, &name).await;
                let settings = json!({
                    "name": name, "destination.type": "sql", "destination.sql.url": relayed_url,
                    "destination.sql.table": name,
                });
                Self { relay, trap: Some(trap), ..plain(Store::Table { url, name }, settings) }
            }
            "file" => plain(
                Store::File(sandbox.path("out")),
                json!({"destination.type": "file", "destination.file.path": "out"}),
            ),
            "stdout" => plain(Store::Stdout(Mutex::default()), json!({})),
            _ => panic!("{name} is not one of {DESTINATIONS:?}"),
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
        let (exactly_once, key_order) = match self.store {
            Store::Kafka { is_transactional, .. } => (is_transactional && !from_queue, true),
            Store::Nats(_) | Store::Table { .. } => (true, false),
            Store::File(_) | Store::Stdout(_) => (false, true),
        };
        Promise { exactly_once, key_order }
    }

    /// A number that rises as records arrive.
    pub async fn progress(&self, worker: &Process) -> u64 {
        match &self.store {
            Store::Kafka { topic, .. } => topic.count().await,
            Store::Nats(stream) => stream.count().await,
            Store::Table { url, name } => {
                query(url, &format!("SELECT COUNT(*) FROM {name}")).await[0]
            }
            Store::File(path) => std::fs::metadata(path).map_or(0, |file| file.len()),
            Store::Stdout(_) => worker.stdout().len() as u64,
        }
    }

    /// Takes what a worker left behind. No task of it may have failed for good.
    pub fn collect(&self, exit: Exit) {
        // A database's reason for refusing a row may hold the word too.
        let is_expected =
            |line: &str| line.contains("graceful.timeout") || line.contains("skipped a bad record");
        let has_failed = |line: &str| line.contains("ERROR") && !is_expected(line);
        assert!(!exit.stderr.lines().any(has_failed), "{}", exit.stderr);
        if let Store::Stdout(printed) = &self.store {
            // A kill may tear the last line, which then was not committed.
            let stdout = exit.stdout();
            printed
                .lock()
                .unwrap()
                .extend(orders::ids(stdout.rsplit_once('\n').unwrap_or_default().0));
        }
    }

    pub async fn order_ids(&self) -> Vec<u64> {
        match &self.store {
            Store::Kafka { topic, .. } => topic.order_ids().await,
            Store::Nats(stream) => stream.order_ids().await,
            Store::Table { url, name } => {
                query(url, &format!("SELECT id FROM {name} ORDER BY id")).await
            }
            Store::File(path) => orders::ids(&std::fs::read_to_string(path).unwrap()),
            Store::Stdout(printed) => printed.lock().unwrap().clone(),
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

/// The first column of the result, as numbers.
async fn query(url: &str, sql: &str) -> Vec<u64> {
    let numbers: Vec<i64> = match url.split_once(':').unwrap() {
        ("sqlite", path) => {
            let connection = rusqlite::Connection::open(path).unwrap();
            let mut statement = connection.prepare(sql).unwrap();
            statement.query_map([], |row| row.get(0)).unwrap().map(Result::unwrap).collect()
        }
        ("postgres", _) => {
            let (client, connection) =
                tokio_postgres::connect(url, tokio_postgres::NoTls).await.unwrap();
            tokio::spawn(connection);
            client.query(sql, &[]).await.unwrap().iter().map(|row| row.get(0)).collect()
        }
        _ => {
            let options = mysql_async::OptsBuilder::from_opts(url).prefer_socket(false);
            mysql_async::Conn::new(options).await.unwrap().query(sql).await.unwrap()
        }
    };
    numbers.into_iter().map(|number| number as u64).collect()
}
