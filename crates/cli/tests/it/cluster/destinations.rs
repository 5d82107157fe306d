//! Tables and JetStream, when their tasks move or their offsets are edited.

use offtake_database::{Address, Database};
use offtake_testkit::kinesis::Stream;
use offtake_testkit::orders::Audit;
use offtake_testkit::tripwire::{Loss, Tripwire};
use offtake_testkit::{services, unique, until};
use serde_json::{Value, json};

use super::{cluster, remove_busy};
use crate::api::serving;
use crate::s2_nats::support::JetStream;
use crate::sandbox;

/// A table of orders in PostgreSQL, with no key to hide a repeat.
pub struct Table {
    pub url: String,
    database: Database,
}

impl Table {
    pub async fn create() -> Self {
        let connect =
            async |url: &str| Database::connect(&Address::parse(url, None).unwrap()).await.unwrap();
        // Offsets are kept by the connector's name, so each test has a database of its own.
        let (server, name) = (services::address("postgres"), unique("test"));
        connect(&server).await.run_typed(&format!("CREATE DATABASE {name}")).await.unwrap();
        let url = format!("{}/{name}", server.rsplit_once('/').unwrap().0);
        let mut table = Self { database: connect(&url).await, url };
        table
            .numbers("CREATE TABLE orders (id BIGINT, event TEXT, amount FLOAT, arrival BIGSERIAL)")
            .await;
        table
    }

    pub fn destination(&self) -> Value {
        json!({"destination.type": "sql", "destination.sql.url": self.url, "destination.sql.table": "orders"})
    }

    pub async fn until_holding(&mut self, rows: u64) {
        until("the rows", async || self.numbers("SELECT COUNT(*) FROM orders").await[0] >= rows)
            .await;
    }

    pub async fn order_ids(&mut self) -> Vec<u64> {
        self.numbers("SELECT id FROM orders ORDER BY arrival").await
    }

    async fn numbers(&mut self, sql: &str) -> Vec<u64> {
        let reply = self.database.run_typed(sql).await.unwrap();
        reply.rows.into_iter().map(|row| row[0].as_ref().unwrap().parse().unwrap()).collect()
    }
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs kafka and nats"]
async fn jetstream_holds_each_record_once_after_its_task_has_moved() {
    let (stream, mut target) = (Stream::local(2).await, JetStream::shared().await);
    let (tripwire, url) = Tripwire::before_url(&target.url).await;
    target.url = url;
    stream.put_orders(0..1000).await;
    // No offset is saved, so the new owner publishes everything again.
    let mut cluster = cluster(&services::address("kafka"), "offset.flush.interval.ms=600000");
    cluster.grow_to(2).await;
    let connector =
        stream.connector(target.destination(json!({"output.value.field": "data", "tasks.max": 2})));
    cluster.rest(0).create("c", connector).await;
    cluster.until_balanced("c", 2).await;
    until("the orders", async || target.count().await >= 1000).await;
    tripwire.arm(Loss::Confirmation);
    stream.put_orders(1000..2000).await;
    until("both tasks' orders in flight", async || tripwire.caught() >= 2).await;
    remove_busy(&mut cluster, 0).await.0.kill().await;
    tripwire.release();
    until("the rest", async || target.count().await >= 2000).await;
    cluster.stop_all().await;
    Audit::of(0..2000, target.order_ids().await).assert_exactly_once();
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs postgres"]
async fn a_tables_offsets_are_read_altered_and_reset_over_rest() {
    let (stream, mut table) = (Stream::local(1).await, Table::create().await);
    let first = stream.put("k", br#"{"id":0}"#).await;
    stream.put("k", br#"{"id":1}"#).await;
    let sandbox = sandbox();
    let (_worker, rest) = serving(&sandbox, &[]).await;
    rest.create(
        "c",
        stream.connector(offtake_testkit::merged(
            table.destination(),
            json!({"output.value.field": "data"}),
        )),
    )
    .await;
    rest.until_offsets("c", 1).await;
    assert_eq!(sandbox.offsets().await[0]["connector"], "c");

    let rewind = json!({"offsets": [{"partition": {"shardId": "shardId-000000000000"}, "offset": {"sequenceNumber": first}}]});
    for (method, body, rows) in [("PATCH", rewind, 3), ("DELETE", Value::Null, 5)] {
        rest.tell("PUT /connectors/c/stop").await;
        rest.ok(&format!("{method} /connectors/c/offsets"), body).await;
        rest.tell("PUT /connectors/c/resume").await;
        table.until_holding(rows).await;
    }
    assert_eq!(table.order_ids().await, [0, 1, 1, 0, 1]);
}
