//! Rights and passwords that are taken away under a running worker, and come back.

use offtake_testkit::brokers::{self, PASSWORD, Resource, Right, User};
use offtake_testkit::kafka::Topic;
use offtake_testkit::kinesis::Stream;
use offtake_testkit::orders::{self, Audit};
use offtake_testkit::process::Process;
use offtake_testkit::rest::Rest;
use offtake_testkit::unique;
use serde_json::json;

use super::{Mode, STANDALONE, until_delivered};
use crate::kafka_rights::{denial, secured_cluster};
use crate::{TO_KAFKA, with_kafka};

const REFUSED_LOGIN: &str = "no access: cannot log in to Kafka";

/// A worker with one connector, and the orders that have been put for it.
struct Run {
    stream: Stream,
    worker: Process,
    rest: Rest,
    sent: u64,
}

impl Run {
    /// Keeps orders coming until the task is to be started again for a denial that names `cause`.
    async fn until_denied(&mut self, cause: &str) {
        let Self { stream, worker, rest, sent } = self;
        let is_denied = async |_: &_| {
            stream.put_orders(*sent..*sent + 3).await;
            *sent += 3;
            let task = &rest.get("/connectors/c/status").await["tasks"][0];
            let mut causes = task["trace"].as_str().unwrap_or_default().lines();
            task["state"] == "RUNNING"
                && causes.any(|line| line.starts_with("task: no access: ") && line.contains(cause))
        };
        worker.until(cause, is_denied).await;
    }
}

async fn rides_out_denials(mode: Mode) {
    let (stream, topic, user) =
        tokio::join!(Stream::local(2), brokers::topic(&[]), User::with_scram());
    let (offsets, id) = (format!("{}-offsets", topic.name), format!("{}-offsets-c-0", topic.name));
    let mut rights = vec![(Resource::Topic(&topic.name), "Write on")];
    if mode == Mode::Transactions {
        Topic::create(&topic.servers, &offsets, 1, &[("cleanup.policy", "compact")]).await;
        user.grant(Right::Read, Resource::Topic(&offsets)).await;
        rights.push((Resource::TransactionalId(&id), "transactional id"));
        rights.push((Resource::Topic(&offsets), &offsets));
    }
    for (resource, _) in &rights {
        user.grant(Right::Write, *resource).await;
    }
    let connector = stream.connector(json!({
        "output.value.field": "data",
        "errors.tolerance": "all",
        "errors.retry.delay.max.ms": 500,
    }));
    let sandbox = with_kafka(connector, &topic, "");
    sandbox.write("w.properties", user.login() + &mode.worker(&topic));
    stream.put_orders(0..100).await;
    let mut worker = sandbox.spawn(&[STANDALONE, &["c.json"]].concat());
    let mut run = Run { rest: Rest::of(&mut worker).await, stream, worker, sent: 100 };
    until_delivered(&mut run.worker, &topic, run.sent).await;
    run.rest.until_offsets("c", 2).await;

    for (resource, cause) in rights {
        user.revoke(Right::Write, resource).await;
        run.until_denied(cause).await;
        user.grant(Right::Write, resource).await;
        until_delivered(&mut run.worker, &topic, run.sent).await;
    }
    user.set_password("another").await;
    run.until_denied(REFUSED_LOGIN).await;
    user.set_password(PASSWORD).await;
    until_delivered(&mut run.worker, &topic, run.sent).await;

    run.rest.status_when("c", |status| status["tasks"][0]["trace"].is_null()).await;
    run.worker.terminate().await.failure(0, &["skipped=0"]);
    let audit = Audit::of(0..run.sent, topic.order_ids().await);
    match mode {
        Mode::Plain => audit.assert_at_least_once(),
        Mode::Transactions => audit.assert_exactly_once(),
    }
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs brokers, python"]
async fn a_task_rides_out_a_revoked_right_and_a_changed_password() {
    rides_out_denials(Mode::Plain).await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs brokers, python"]
async fn transactions_ride_out_revoked_rights_and_a_changed_password() {
    rides_out_denials(Mode::Transactions).await;
}

/// Topic creation has a client of its own, which hears nothing of a refused login.
#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs brokers"]
async fn a_refused_login_fails_a_task_that_has_never_created_its_topic() {
    let (stream, topic) = tokio::join!(Stream::local(1), brokers::topic(&[]));
    stream.put_orders(0..1).await;
    let creating = json!({
        "topic.creation.default.partitions": 1,
        "topic.creation.default.replication.factor": 1,
    });
    let sandbox = with_kafka(stream.connector(creating), &topic, "");
    sandbox.write("w.properties", brokers::WORKER.login().replace(PASSWORD, &unique("wrong")));
    sandbox.catch_up(TO_KAFKA).await.failure(1, &[&format!("failed: {REFUSED_LOGIN}")]);
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs brokers, python"]
async fn a_workers_own_clients_ride_out_the_loss_of_every_right_and_of_its_password() {
    let (stream, user) = tokio::join!(Stream::local(1), User::with_scram());
    let timing = "offset.flush.interval.ms=100\nsession.timeout.ms=6000\nheartbeat.interval.ms=500";
    let cluster = secured_cluster(&[user], timing).await;
    let topics = ["offset", "config", "status"].map(|kind| cluster.internal(kind).name);
    let [offset, _, status] = &topics;

    // Kafka refuses a producer id to one who may write nowhere, which librdkafka takes as final.
    for topic in &topics {
        user.revoke(Right::Write, Resource::Topic(topic)).await;
    }
    let mut worker = cluster.spawn();
    worker.until_logged(&denial(Right::Write, status)).await;
    for topic in &topics {
        user.grant(Right::Write, Resource::Topic(topic)).await;
    }
    let rest = Rest::of(&mut worker).await;
    let printing = json!({"destination.type": "stdout", "output.value.field": "data"});
    stream.put_orders(0..10).await;
    rest.create("c", stream.connector(printing.clone())).await;
    rest.until_offsets("c", 1).await;

    user.revoke(Right::Write, Resource::Topic(offset)).await;
    stream.put_orders(10..20).await;
    worker
        .until_logged(&format!("saving offsets: no access: {}", denial(Right::Write, offset)))
        .await;
    let on_topics = topics
        .iter()
        .flat_map(|topic| [Right::Read, Right::Write].map(|right| (right, Resource::Topic(topic))));
    let rights: Vec<_> =
        on_topics.chain([(Right::Read, Resource::Group(&cluster.group))]).collect();
    for (right, resource) in &rights {
        user.revoke(*right, *resource).await;
    }
    user.set_password("another").await;
    worker.until_logged(REFUSED_LOGIN).await;
    user.set_password(PASSWORD).await;
    for (right, resource) in &rights {
        user.grant(*right, *resource).await;
    }

    let last = stream.put(&orders::key(20), &orders::payload(20)).await;
    let is_saved = async |_: &_| {
        let (_, offsets) = rest.call("GET /connectors/c/offsets", json!(null)).await;
        offsets["offsets"][0]["offset"]["sequenceNumber"] == last
    };
    worker.until("the last offset", is_saved).await;
    Audit::of(0..21, orders::ids(&worker.stdout())).assert_at_least_once();
    rest.create("d", stream.connector(printing)).await;
    rest.until_offsets("d", 1).await;
    worker.terminate().await.success();
}
