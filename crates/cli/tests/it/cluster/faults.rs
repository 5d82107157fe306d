//! Three workers, a stream that keeps flowing, and everything that can happen to them.

use std::sync::atomic::{AtomicU64, Ordering};

use nix::sys::signal::Signal;
use offtake_testkit::kafka::Topic;
use offtake_testkit::kinesis::Stream;
use offtake_testkit::orders::Audit;
use offtake_testkit::services::{self, Private};
use offtake_testkit::tripwire::{Loss, Tripwire};
use offtake_testkit::{eventually, merged, unique, until};
use serde_json::{Value, json};

use super::{Cluster, EXACTLY_ONCE, remove_busy};

const TOTAL: u64 = 200_000;
const STAGES: u64 = 8;

/// Runs a connector to `destination` through each fault, and returns once it has committed everything.
/// `tripwire` stands before the destination, and the workers find `broker` at `servers`.
async fn ordeal(
    broker: &mut Private,
    servers: &str,
    tripwire: &Tripwire,
    worker: &str,
    destination: Value,
) -> Cluster {
    let stream = Stream::create(&services::address("kinesalite"), &unique("stream"), 4).await;
    let mut cluster = super::cluster(servers, worker);
    cluster.grow_to(3).await;
    let source = json!({"output.value.field": "data", "tasks.max": 4, "kinesis.record.limit": 500});
    cluster.rest(0).create("c", stream.connector(merged(source, destination))).await;
    let stage = AtomicU64::new(0);
    let next_share = || {
        let (stage, share) = (stage.fetch_add(1, Ordering::Relaxed), TOTAL / STAGES);
        stage * share..(stage + 1) * share
    };
    let feed = async || stream.put_orders(next_share()).await;
    // Leaves each of the four tasks with orders in flight, until the tripwire is released.
    let feed_and_catch = async |loss: Loss| {
        let share = next_share();
        let late = share.end - 1000;
        stream.put_orders(share.start..late).await;
        tripwire.arm(loss);
        stream.put_orders(late..share.end).await;
        until("every task's orders in flight", async || tripwire.caught() >= 4).await;
    };

    for (kills_leader, loss) in [(false, Loss::Write), (true, Loss::Confirmation)] {
        cluster.until_balanced("c", 4).await;
        feed_and_catch(loss).await;
        let leader = cluster.leader("c").await;
        let victim = if kills_leader { leader } else { (leader + 1) % 3 };
        remove_busy(&mut cluster, victim).await.0.kill().await;
        tripwire.release();
        cluster.until_balanced("c", 4).await;
        cluster.grow_to(3).await;
    }

    cluster.until_balanced("c", 4).await;
    feed_and_catch(Loss::Confirmation).await;
    let frozen = remove_busy(&mut cluster, 0).await;
    frozen.0.signal(Signal::SIGSTOP);
    tripwire.release();
    cluster.until_balanced("c", 4).await;
    feed().await;
    frozen.0.signal(Signal::SIGCONT);
    cluster.workers.push(frozen);
    cluster.until_balanced("c", 4).await;

    feed_and_catch(Loss::Write).await;
    broker.kill().await;
    tripwire.release();
    broker.revive().await;
    cluster.until_balanced("c", 4).await;

    feed().await;
    stream.split(0).await;
    stream.merge(2, 3).await;
    feed().await;
    until("the new config", async || {
        cluster
            .rest(1)
            .call(
                "PATCH /connectors/c/config",
                json!({"tasks.max": 3, "kinesis.record.limit": 2000}),
            )
            .await
            .0
            == 200
    })
    .await;
    feed().await;
    assert_eq!(stage.into_inner(), STAGES);
    cluster.until_balanced("c", 3).await;
    cluster
}

async fn into_kafka(worker: &str) -> Audit {
    let mut broker = Private::start("kafka").await;
    let topic = Topic::create(broker.address(), "orders", 4, &[]).await;
    let tripwire = Tripwire::before_kafka(broker.address()).await;
    let destination = json!({"kafka.topic": topic.name});
    let mut cluster = ordeal(&mut broker, &tripwire.address, &tripwire, worker, destination).await;
    let audit = async || Audit::of(0..TOTAL, topic.order_ids().await);
    until("enough messages", async || topic.count().await >= TOTAL).await;
    eventually("every order", async || Some(audit().await).filter(|audit| audit.lost == 0)).await;
    cluster.stop_all().await;
    audit().await
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs kafka and kinesalite"]
async fn exactly_once_delivers_each_record_once_and_in_order() {
    into_kafka(EXACTLY_ONCE).await.assert_exactly_once();
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs kafka and kinesalite"]
async fn at_least_once_loses_nothing() {
    into_kafka("").await.assert_at_least_once();
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs kafka, kinesalite and postgres"]
async fn postgresql_gets_each_record_once_and_in_order() {
    let (mut broker, mut table) =
        (Private::start("kafka").await, super::destinations::Table::create().await);
    let (tripwire, url) = Tripwire::before_url(&table.url).await;
    table.url = url;
    let servers = broker.address().to_owned();
    let mut cluster = ordeal(&mut broker, &servers, &tripwire, "", table.destination()).await;
    table.until_holding(TOTAL).await;
    cluster.stop_all().await;
    Audit::of(0..TOTAL, table.order_ids().await).assert_exactly_once();
}
