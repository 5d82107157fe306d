//! Kills, database crashes and second owners, with a table that has no key to hide a repeat.

use std::ops::Range;

use futures::future::join_all;
use nix::sys::signal::Signal;
use offtake_testkit::kinesis::Stream;
use offtake_testkit::orders::{self, Audit};
use offtake_testkit::process::Process;
use offtake_testkit::pubsub::fake::FakeSubscription;
use offtake_testkit::pubsub::{Message, Subscription};
use offtake_testkit::services::Private;
use serde_json::{Value, json};

use super::support::{Bench, ORDERS_TABLE, load_data, payloads};

const TOTAL: u64 = 100_000;
/// Ten kills, a crash of the database and a second owner.
const ROUNDS: u64 = 12;
const START: &str = "START PIPELINE p";

/// One of the databases, with the server that it alone uses.
struct Subject {
    bench: Bench,
    server: Option<Private>,
    create: String,
}

impl Subject {
    async fn new(service: Option<&'static str>, connector: Value) -> Self {
        let (bench, server) = match service {
            Some(service) => {
                let server = Private::start(service).await;
                (Bench::on(server.address()).await, Some(server))
            }
            None => (Bench::sqlite(), None),
        };
        let create = format!("CREATE PIPELINE p {} INTO TABLE orders", load_data(&connector));
        bench.run(&format!("{ORDERS_TABLE}; {create}")).await.success();
        Self { bench, server, create }
    }

    /// Strikes while the source still holds most of `share`, the latest orders.
    async fn suffer(&mut self, round: u64, share: Range<u64>) {
        let bench = &self.bench;
        let progress = async |worker: &mut Process, rows: u64| {
            let goal = (bench.count("orders").await + rows).min(share.end);
            worker.until("progress", async |_| bench.count("orders").await >= goal).await;
        };
        let mut worker = bench.spawn(START, &[]);
        progress(&mut worker, (share.end - share.start) / 4).await;
        match (round, &mut self.server) {
            (4, Some(server)) => {
                server.kill().await;
                server.revive().await;
                bench.disconnect();
                progress(&mut worker, 1).await;
            }
            (8, _) => {
                let (rival, tokens) = (bench.rival(), "SELECT token FROM offtake_owners");
                let old = bench.query(tokens).await;
                let mut second = rival.spawn(&format!("{}; {START}", self.create), &[]);
                second
                    .until("the takeover", async |_| {
                        bench.query(tokens).await.iter().all(|token| !old.contains(token))
                    })
                    .await;
                progress(&mut second, 1).await;
                second.kill().await;
            }
            _ => {}
        }
        worker.kill().await;
    }

    async fn audit(&self, total: u64) {
        let mut worker = self.bench.spawn(START, &[]);
        worker.until("the rest", async |_| self.bench.count("orders").await >= total).await;
        worker.kill().await;
        self.bench.catch_up("").await.success();
        Audit::of(0..total, self.bench.order_ids().await).assert_exactly_once();
    }
}

/// Loads `total` orders into each database from its own of `connectors`, through every fault.
async fn ordeal(connectors: [Value; 3], total: u64, publish: impl AsyncFn(Range<u64>)) {
    let services = [None, Some("postgres"), Some("mariadb")].into_iter().zip(connectors);
    let mut subjects =
        join_all(services.map(|(service, config)| Subject::new(service, config))).await;
    for round in 0..ROUNDS {
        let share = round * total / ROUNDS..(round + 1) * total / ROUNDS;
        publish(share.clone()).await;
        join_all(subjects.iter_mut().map(|subject| subject.suffer(round, share.clone()))).await;
    }
    join_all(subjects.iter().map(|subject| subject.audit(total))).await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs postgres and mariadb"]
async fn kinesis_records_land_exactly_once() {
    let stream = Stream::local(4).await;
    let config =
        json!({"tasks.max": 2, "output.value.field": "data", "kinesis.record.limit": 1000});
    let connectors = [(); 3].map(|()| stream.connector(config.clone()));
    ordeal(connectors, TOTAL, async |share| stream.put_orders(share).await).await;
}

fn from_pubsub() -> Value {
    json!({"tasks.max": 2, "output.value.field": "", "cps.streamingPull.maxMsPerAckExtension": 10_000})
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs postgres and mariadb"]
async fn pubsub_messages_land_exactly_once() {
    let queues = [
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
#[ignore = "needs postgres, mariadb and pubsub"]
async fn messages_of_the_pubsub_emulator_land_exactly_once() {
    let queues =
        [Subscription::shared().await, Subscription::shared().await, Subscription::shared().await];
    let publish = async |share: Range<u64>| {
        join_all(queues.iter().map(|queue| queue.publish_orders(share.clone()))).await;
    };
    ordeal(queues.each_ref().map(|queue| queue.connector(from_pubsub())), 1200, publish).await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs postgres and mariadb"]
async fn an_owner_frozen_in_a_transaction_blocks_nobody_and_cannot_finish_it() {
    let cases = [
        (
            "postgres",
            "BEGIN; LOCK TABLE orders",
            "pg_stat_activity WHERE datname = current_database() AND wait_event_type = 'Lock'",
        ),
        (
            "mariadb",
            "LOCK TABLES orders WRITE",
            "information_schema.PROCESSLIST WHERE DB = DATABASE() AND STATE LIKE '%metadata lock'",
        ),
    ];
    for (service, lock, waiters) in cases {
        let (bench, stream) = (Bench::shared(service).await, Stream::local(1).await);
        let create = format!("CREATE PIPELINE p {} INTO TABLE orders; {START}", payloads(&stream));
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
}
