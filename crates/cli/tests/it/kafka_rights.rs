//! A missing right on an internal topic or on the group is named.

use offtake_testkit::brokers::{self, Resource, Right, User, WORKER};
use offtake_testkit::cluster::Cluster;
use offtake_testkit::kafka::Topic;
use offtake_testkit::kinesis::Stream;
use offtake_testkit::process::Sandbox;
use offtake_testkit::rest::Rest;
use offtake_testkit::{merged, services};
use serde_json::{Value, json};

use crate::{TO_KAFKA, sandbox, with_kafka};

const COMPACT: (&str, &str) = ("cleanup.policy", "compact");
const INTERNAL: [&str; 3] = ["config", "offset", "status"];

pub fn denial(right: Right, topic: &str) -> String {
    format!("Kafka denies {right:?} on topic {topic}; grant")
}

/// Leaves `WORKER` with Read and Write on the topic, less what would give it `missing`.
async fn allow(topic: &str, missing: Option<Right>) {
    let rights: &[_] = match missing {
        None => &[Right::Read, Right::Write],
        Some(Right::Read) => &[Right::Write],
        Some(Right::Write) => &[Right::Read],
        Some(Right::Describe) => &[],
    };
    for right in [Right::Read, Right::Write] {
        if rights.contains(&right) {
            WORKER.grant(right, Resource::Topic(topic)).await;
        } else {
            WORKER.revoke(right, Resource::Topic(topic)).await;
        }
    }
}

/// With this, a task fails at its first denial even if it has worked.
fn impatient() -> Value {
    json!({"errors.retry.access.timeout.ms": 0})
}

/// A standalone worker that logs in as `WORKER`.
async fn standalone(stream: &Stream, connector: Value, worker: &str) -> Sandbox {
    let topic = brokers::topic(&[]).await;
    WORKER.grant(Right::Write, Resource::Topic(&topic.name)).await;
    let sandbox = with_kafka(stream.connector(merged(impatient(), connector)), &topic, "");
    sandbox.write("w.properties", WORKER.login() + worker);
    sandbox
}

/// Takes each right on `offsets` away in turn, first with the topic empty and then with offsets in it.
async fn names_each_right(stream: &Stream, sandbox: &Sandbox, offsets: &Topic, grantee: &str) {
    for missing in
        [Some(Right::Describe), Some(Right::Read), None, Some(Right::Read), Some(Right::Write)]
    {
        allow(&offsets.name, missing).await;
        stream.put_orders(0..1).await;
        let exit = sandbox.catch_up(TO_KAFKA).await;
        match missing {
            Some(right) => exit.failure(1, &[&denial(right, &offsets.name), grantee]),
            None => exit.success(),
        };
    }
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs brokers"]
async fn on_a_standalone_workers_offsets_topic() {
    let (stream, offsets) = (Stream::local(1).await, brokers::topic(&[COMPACT]).await);
    let sandbox =
        standalone(&stream, json!({}), &format!("offset.storage.topic={}", offsets.name)).await;
    names_each_right(&stream, &sandbox, &offsets, "this worker").await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs brokers"]
async fn on_a_connectors_own_offsets_topic() {
    let (stream, offsets) = (Stream::local(1).await, brokers::topic(&[COMPACT]).await);
    let sandbox = standalone(&stream, json!({"offsets.storage.topic": offsets.name}), "").await;
    names_each_right(&stream, &sandbox, &offsets, "this connector's").await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs brokers"]
async fn on_the_offsets_topic_under_transactions() {
    let (stream, offsets) = (Stream::local(1).await, brokers::topic(&[COMPACT]).await);
    let worker =
        format!("offset.storage.topic={}\nexactly.once.source.support=enabled", offsets.name);
    let sandbox = standalone(&stream, json!({}), &worker).await;
    WORKER.grant(Right::Write, Resource::TransactionalId(&format!("{}-c-0", offsets.name))).await;
    stream.put_orders(0..1).await;
    for (missing, name) in [(Right::Read, "Read"), (Right::Write, "Write")] {
        allow(&offsets.name, Some(missing)).await;
        sandbox
            .catch_up(TO_KAFKA)
            .await
            .failure(1, &[&format!("{name} on topic {}", offsets.name)]);
    }
    allow(&offsets.name, None).await;
    sandbox.catch_up(TO_KAFKA).await.success();
}

/// Kafka refuses such a principal in another way, and before it has named a topic.
#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs brokers"]
async fn for_a_worker_that_may_write_nowhere() {
    let (stream, offsets) = (Stream::local(1).await, brokers::topic(&[COMPACT]).await);
    stream.put_orders(0..1).await;
    brokers::READER.grant(Right::Read, Resource::Topic(&offsets.name)).await;
    let connector = merged(impatient(), json!({"destination.type": "stdout"}));
    let sandbox = crate::with_connector(&stream.connector(connector));
    let worker = format!("{}offset.storage.topic={}", brokers::READER.login(), offsets.name);
    sandbox.write("w.properties", worker);
    sandbox.catch_up(TO_KAFKA).await.failure(1, &[&denial(Right::Write, &offsets.name)]);
}

/// A cluster whose topics exist, with no worker yet. Each of `users` has the rights that the manual
/// asks for and no others, and the file logs in as the first.
pub async fn secured_cluster(users: &[User], more: &str) -> Cluster {
    let servers = services::address("brokers");
    let cluster = Cluster::new(sandbox(), &servers, &(users[0].login() + more));
    for topic in INTERNAL.map(|kind| cluster.internal(kind)) {
        Topic::create(&servers, &topic.name, topic.partitions, &[COMPACT]).await;
        for user in users {
            user.grant(Right::Read, Resource::Topic(&topic.name)).await;
            user.grant(Right::Write, Resource::Topic(&topic.name)).await;
        }
    }
    for user in users {
        user.grant(Right::Read, Resource::Group(&cluster.group)).await;
    }
    cluster
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs brokers"]
async fn that_a_cluster_needs_to_start() {
    let cluster = secured_cluster(&[WORKER], "").await;
    let describe = INTERNAL.map(|kind| (kind, Right::Describe));
    for (kind, right) in
        [("config", Right::Read), ("status", Right::Read)].into_iter().chain(describe)
    {
        let topic = cluster.internal(kind).name;
        allow(&topic, Some(right)).await;
        cluster.spawn().wait().await.failure(1, &[&denial(right, &topic)]);
        allow(&topic, None).await;
    }
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs brokers"]
async fn that_a_running_cluster_needs_and_it_goes_on_once_each_is_granted() {
    let (stream, cluster) = (Stream::local(1).await, secured_cluster(&[WORKER], "").await);
    let [config, offset, status] = INTERNAL.map(|kind| cluster.internal(kind).name);
    stream.put_orders(0..1).await;
    WORKER.revoke(Right::Read, Resource::Group(&cluster.group)).await;
    allow(&status, Some(Right::Write)).await;
    allow(&config, Some(Right::Write)).await;

    let mut worker = cluster.spawn();
    worker.until_logged(&format!("Kafka denies Read on group {}; grant", cluster.group)).await;
    WORKER.grant(Right::Read, Resource::Group(&cluster.group)).await;
    worker.until_logged(&denial(Right::Write, &status)).await;
    allow(&status, None).await;

    let rest = Rest::of(&mut worker).await;
    let connector = stream.connector(merged(impatient(), json!({"destination.type": "stdout"})));
    let (code, reply) = rest.call("PUT /connectors/c/config", connector.clone()).await;
    assert!(code == 500 && reply.to_string().contains(&denial(Right::Write, &config)), "{reply}");
    allow(&config, None).await;

    allow(&offset, Some(Right::Read)).await;
    rest.create("c", connector).await;
    for (right, next) in [(Right::Read, Some(Right::Write)), (Right::Write, None)] {
        let has_failed = |status: &Value| {
            let task = &status["tasks"][0];
            task["state"] == "FAILED" && task["trace"].to_string().contains(&denial(right, &offset))
        };
        rest.status_when("c", has_failed).await;
        allow(&offset, next).await;
        rest.tell("POST /connectors/c/tasks/0/restart").await;
    }
    rest.until_offsets("c", 1).await;

    allow(&config, Some(Right::Read)).await;
    worker.until_logged(&denial(Right::Read, &config)).await;
}
