//! Kills, database crashes and second owners, with a table that has no key to hide a repeat.

use std::ops::Range;

use futures::future::join_all;
use nix::sys::signal::Signal;
use offtake_sql::Dialect;
use offtake_testkit::kinesis::Stream;
use offtake_testkit::orders::{self, Audit};
use offtake_testkit::process::Process;
use offtake_testkit::pubsub::fake::FakeSubscription;
use offtake_testkit::pubsub::{Message, Subscription};
use offtake_testkit::services::Private;
use offtake_testkit::tripwire::Loss;
use serde_json::{Value, json};

use super::support::{Bench, ORDERS_TABLE, load_data, payloads};
use super::trap::Trap;

const TOTAL: u64 = 100_000;
/// Ten kills, a crash of the database and a second owner.
const ROUNDS: u64 = 12;
const DATABASE_CRASH: u64 = 4;
const SECOND_OWNER: u64 = 8;
const START: &str = "START PIPELINE p";

/// One of the databases, with the server that it alone uses.
struct Subject {
    bench: Bench,
    server: Option<Private>,
    trap: Trap,
    create: String,
}

impl Subject {
    async fn new(service: Option<&'static str>, connector: Value) -> Self {
        let (mut bench, server) = match service {
            Some(service) => {
                let server = Private::start(service).await;
                (Bench::on(server.address()).await, Some(server))
            }
            None => (Bench::sqlite(), None),
        };
        let (trap, url) = Trap::before(&bench.url, "orders").await;
        bench.url = url;
        let create =
            format!("CREATE OR REPLACE PIPELINE p {} INTO TABLE orders", load_data(&connector));
        bench.run(&format!("{ORDERS_TABLE}; {create}")).await.success();
        Self { bench, server, trap, create }
    }

    /// Starts a worker, and returns it once it has loaded `rows` more.
    async fn start(&self, rows: u64) -> Process {
        let goal = self.bench.count("orders").await + rows;
        let mut worker = self.bench.spawn(START, &[]);
        worker.until("progress", async |_| self.bench.count("orders").await >= goal).await;
        worker
    }

    /// Starts a worker from the state folder of `rival`, and returns it once it owns every task.
    async fn take_over(&self, rival: &Bench) -> Process {
        let tokens = async || self.bench.query("SELECT token FROM offtake_owners").await;
        let old = tokens().await;
        let mut worker = rival.spawn(&format!("{}; {START}", self.create), &[]);
        worker
            .until("the takeover", async |_| tokens().await.iter().all(|new| !old.contains(new)))
            .await;
        worker
    }

    /// Kills the worker, or its database, in the middle of a write. `sent` counts all orders so far.
    async fn strike(&mut self, round: u64, mut worker: Process, sent: u64) {
        self.trap.until_caught(&mut worker).await;
        let bench = &self.bench;
        match &mut self.server {
            Some(server) if round == DATABASE_CRASH => {
                server.kill().await;
                self.trap.release();
                server.revive().await;
                bench.disconnect();
                let goal = sent.min(bench.count("orders").await + 1);
                worker.until("progress", async |_| bench.count("orders").await >= goal).await;
                worker.terminate().await;
            }
            _ => {
                worker.kill().await;
                self.trap.release();
            }
        }
    }

    async fn audit(&self, total: u64) {
        let mut worker = self.bench.spawn(START, &[]);
        worker.until("the rest", async |_| self.bench.count("orders").await >= total).await;
        worker.terminate().await.success();
        self.bench.catch_up("").await.success();
        Audit::of(0..total, self.bench.order_ids().await).assert_exactly_once();
    }
}

/// Loads `total` orders into each database from its own of `connectors`, through every fault.
async fn ordeal(connectors: [Value; 4], total: u64, publish: impl AsyncFn(Range<u64>)) {
    let services = [None, Some("postgres"), Some("mariadb"), Some("mysql")];
    let services = services.into_iter().zip(connectors);
    let mut subjects =
        join_all(services.map(|(service, config)| Subject::new(service, config))).await;
    for round in 0..ROUNDS {
        let (first, end) = (round * total / ROUNDS, (round + 1) * total / ROUNDS);
        let quarter = (end - first) / 4;
        publish(first..end - quarter).await;
        let mut workers = join_all(subjects.iter().map(|subject| subject.start(quarter))).await;
        // The workers that are displaced run on until the round ends.
        let rivals: Vec<_> = subjects.iter().map(|subject| subject.bench.rival()).collect();
        let mut displaced = Vec::new();
        if round == SECOND_OWNER {
            let pairs = subjects.iter().zip(&rivals);
            displaced = workers;
            workers = join_all(pairs.map(|(subject, rival)| subject.take_over(rival))).await;
        }
        subjects.iter().for_each(|subject| subject.trap.arm(Loss::in_round(round)));
        publish(end - quarter..end).await;
        let pairs = subjects.iter_mut().zip(workers);
        join_all(pairs.map(|(subject, worker)| subject.strike(round, worker, end))).await;
        drop(displaced);
        if round == SECOND_OWNER {
            for subject in &subjects {
                subject.bench.run(&subject.create).await.success();
            }
        }
    }
    join_all(subjects.iter().map(|subject| subject.audit(total))).await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs postgres, mariadb and mysql"]
async fn kinesis_records_land_exactly_once() {
    let stream = Stream::local(4).await;
    let config =
        json!({"tasks.max": 2, "output.value.field": "data", "kinesis.record.limit": 1000});
    let connectors = [(); 4].map(|()| stream.connector(config.clone()));
    ordeal(connectors, TOTAL, async |share| stream.put_orders(share).await).await;
}

fn from_pubsub() -> Value {
    json!({"tasks.max": 2, "output.value.field": "", "cps.streamingPull.maxMsPerAckExtension": 10_000})
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs postgres, mariadb and mysql"]
async fn pubsub_messages_land_exactly_once() {
    let queues = [
        FakeSubscription::start().await,
        FakeSubscription::start().await,
        FakeSubscription::start().await,
        FakeSubscription::start().await,
    ];
    // With ordering keys, each kill would hold up the next round for a whole lease.
    let message = |id| Message::new(&orders::payload(id), &[]);
    let publish = async |share: Range<u64>| {
        queues.iter().for_each(|queue| queue.publish(share.clone().map(message)))
    };
    ordeal(queues.each_ref().map(|queue| queue.connector(from_pubsub())), TOTAL, publish).await;
}

/// Google's emulator is too slow with a backlog for more orders than these.
#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs postgres, mariadb, mysql and pubsub"]
async fn messages_of_the_pubsub_emulator_land_exactly_once() {
    let queues = [
        Subscription::shared().await,
        Subscription::shared().await,
        Subscription::shared().await,
        Subscription::shared().await,
    ];
    let publish = async |share: Range<u64>| {
        join_all(queues.iter().map(|queue| queue.publish_orders(share.clone()))).await;
    };
    ordeal(queues.each_ref().map(|queue| queue.connector(from_pubsub())), 1200, publish).await;
}

on_databases!([postgres, pgbouncer, mariadb, mysql]:
    an_owner_frozen_in_a_transaction_blocks_nobody_and_cannot_finish_it,
);

async fn an_owner_frozen_in_a_transaction_blocks_nobody_and_cannot_finish_it(bench: Bench) {
    let (lock, waiters) = match bench.dialect() {
        Dialect::Postgres => (
            "BEGIN; LOCK TABLE orders",
            "pg_stat_activity WHERE datname = current_database() AND wait_event_type = 'Lock'",
        ),
        _ => (
            "LOCK TABLES orders WRITE",
            "information_schema.PROCESSLIST WHERE DB = DATABASE() AND STATE LIKE '%metadata lock'",
        ),
    };
    let stream = Stream::local(1).await;
    let create =
        format!("CREATE OR REPLACE PIPELINE p {} INTO TABLE orders; {START}", payloads(&stream));
    bench.run(ORDERS_TABLE).await.success();
    let mut frozen = bench.spawn(&create, &[]);
    stream.put_orders(0..10).await;
    frozen.until("the first rows", async |_| bench.count("orders").await == 10).await;

    let mut locker = bench.connect().await;
    locker.run_typed(lock).await.unwrap();
    stream.put_orders(10..20).await;
    frozen.until("its transaction", async |_| bench.count(waiters).await > 0).await;
    frozen.signal(Signal::SIGSTOP);
    drop(locker);

    let exit = bench.rival().catch_up(&create).await.success();
    assert!(!exit.stderr.contains("retrying"), "{}", exit.stderr);
    frozen.signal(Signal::SIGCONT);
    frozen.wait().await.failure(1, &["another process has taken over"]);
    Audit::of(0..20, bench.order_ids().await).assert_exactly_once();
}
