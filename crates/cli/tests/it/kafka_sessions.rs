//! A worker's session with its group expires: because the coordinator died, or because the worker
//! is cut off while another takes its tasks.

use offtake_testkit::brokers::{OTHER, Resource, Right, WORKER};
use offtake_testkit::cluster::Cluster;
use offtake_testkit::kafka::Topic;
use offtake_testkit::kinesis::Stream;
use offtake_testkit::orders::{self, Audit};
use offtake_testkit::process::Process;
use offtake_testkit::rest::Rest;
use offtake_testkit::services::{self, Private};
use offtake_testkit::tcp::{Link, Relay};
use offtake_testkit::{unique, until};
use serde_json::json;

use crate::kafka_rights::secured_cluster;
use crate::sandbox;

/// Shorter than Kafka takes to replace a broker, so that a session always expires before then.
const SHORT_SESSION: &str = "session.timeout.ms=6000\nheartbeat.interval.ms=500\n";
/// Offsets are then saved only when a task ends.
const NO_FLUSH: &str = "offset.flush.interval.ms=600000\n";
const EXPIRED: &str = "session with its group has expired";
const BACK: &str = "back in its group";
const GIVEN_UP: &str = "lost touch with its group";

/// Two workers, each with a task that has delivered something.
async fn running(servers: &str, stream: &Stream, more: &str) -> (Cluster, Topic) {
    let replicas =
        ["config", "offset", "status"].map(|kind| format!("{kind}.storage.replication.factor=3\n"));
    let settings = format!("{SHORT_SESSION}{}{more}", replicas.concat());
    let mut cluster = Cluster::new(sandbox(), servers, &settings);
    let topic = Topic::create(servers, &unique("topic"), 3, &[]).await;
    cluster.grow_to(2).await;
    let settings = json!({"kafka.topic": topic.name, "output.value.field": "data", "tasks.max": 2});
    cluster.rest(0).create("c", stream.connector(settings)).await;
    cluster.until_balanced("c", 2).await;
    until("the first orders", async || topic.order_ids().await.len() >= 200).await;
    (cluster, topic)
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs brokers"]
async fn tasks_ride_out_the_death_of_the_coordinator() {
    let (brokers, stream) = (Private::start("brokers").await, Stream::local(2).await);
    let servers = brokers.address();
    stream.put_orders(0..200).await;
    let mut clusters = <[_; 2]>::from(tokio::join!(
        running(servers, &stream, ""),
        running(servers, &stream, "exactly.once.source.support=enabled"),
    ));
    let mut owners = Vec::new();
    for (cluster, _) in &clusters {
        owners.push(cluster.until_balanced("c", 2).await);
    }

    let groups =
        Topic { servers: servers.into(), name: "__consumer_offsets".into(), partitions: 1 };
    brokers.kill_node(groups.leader().await.0);
    stream.put_orders(200..400).await;
    for (worker, _) in clusters.iter_mut().flat_map(|(cluster, _)| &mut cluster.workers) {
        let is_decided = async |worker: &Process| {
            [BACK, GIVEN_UP].iter().any(|outcome| worker.stderr().contains(outcome))
        };
        worker.until("the session's fate", is_decided).await;
    }
    stream.put_orders(400..600).await;

    for ((mut cluster, topic), owners) in clusters.into_iter().zip(owners) {
        until("every order", async || Audit::of(0..600, topic.order_ids().await).lost == 0).await;
        assert_eq!(cluster.until_balanced("c", 2).await, owners);
        for (worker, _) in &cluster.workers {
            let log = worker.stderr();
            assert!(!log.contains(GIVEN_UP), "a task was stopped");
            assert!(log.contains(EXPIRED), "the session never expired");
        }
        cluster.stop_all().await;
        Audit::of(0..600, topic.order_ids().await).assert_exactly_once();
    }
}

/// Starts a worker with `more` laid over the cluster's file, and gives it a task that has printed
/// orders and saved no offset. Then adds a second worker, which stands by.
async fn with_unsaved_offsets(cluster: &mut Cluster, stream: &Stream, more: &str) -> Process {
    cluster.sandbox.write("first.properties", cluster.sandbox.read("w.properties") + more);
    let mut first =
        cluster.sandbox.spawn(&["distributed", "first.properties", "--listen", "127.0.0.1:0"]);
    stream.put_orders(0..10).await;
    let connector = json!({"destination.type": "stdout", "output.value.field": "data"});
    Rest::of(&mut first).await.create("c", stream.connector(connector)).await;
    first.until_printed(10).await;
    cluster.grow_to(1).await;
    first
}

/// Waits for the second worker to take the task, and resets the offsets. A stale commit would undo that.
async fn take_over_and_reset(cluster: &mut Cluster) {
    cluster.workers[0].0.until_printed(10).await;
    cluster.rest(0).tell("PUT /connectors/c/stop").await;
    cluster.rest(0).tell("DELETE /connectors/c/offsets").await;
}

async fn assert_nothing_stale_from(mut first: Process, cluster: &Cluster) {
    let rest = Rest::announced_by(&mut first).await;
    first.until("its return", async |_| rest.is_healthy().await).await;
    first.terminate().await;
    assert_eq!(cluster.rest(0).get("/connectors/c/offsets").await["offsets"], json!([]));
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs kafka"]
async fn a_worker_that_reaches_no_broker_stops_its_tasks_and_commits_nothing() {
    let (stream, servers) = (Stream::local(1).await, services::address("kafka"));
    let relay = Relay::before_kafka(&servers).await;
    let mut cluster = Cluster::new(sandbox(), &servers, &format!("{SHORT_SESSION}{NO_FLUSH}"));
    let relayed = format!("bootstrap.servers={}", relay.address);
    let mut first = with_unsaved_offsets(&mut cluster, &stream, &relayed).await;

    relay.set(Link::Frozen);
    take_over_and_reset(&mut cluster).await;
    // A task that still ran would print these.
    stream.put_orders(10..20).await;
    first.until_logged(GIVEN_UP).await;
    assert_eq!(orders::ids(&first.stdout()), Vec::from_iter(0..10));
    relay.set(Link::Up);
    assert_nothing_stale_from(first, &cluster).await;
}

/// Without its rights, a worker is as one that reaches some brokers and not the ones that matter.
#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs brokers"]
async fn a_worker_that_misses_a_takeover_commits_nothing_when_it_is_back() {
    let stream = Stream::local(1).await;
    let mut cluster =
        secured_cluster(&[WORKER, OTHER], &format!("{SHORT_SESSION}{NO_FLUSH}")).await;
    let first = with_unsaved_offsets(&mut cluster, &stream, &OTHER.login()).await;
    let [group, config, status] =
        [cluster.group.clone(), cluster.internal("config").name, cluster.internal("status").name];

    for resource in [Resource::Topic(&config), Resource::Topic(&status), Resource::Group(&group)] {
        OTHER.revoke(Right::Read, resource).await;
    }
    take_over_and_reset(&mut cluster).await;
    for resource in [Resource::Group(&group), Resource::Topic(&status), Resource::Topic(&config)] {
        OTHER.grant(Right::Read, resource).await;
    }
    assert_nothing_stale_from(first, &cluster).await;
}
