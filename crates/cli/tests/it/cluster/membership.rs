//! Workers coming and going, and the internal topics.

use offtake_testkit::kafka::Topic;
use offtake_testkit::kinesis::Stream;
use offtake_testkit::orders::Audit;
use offtake_testkit::{services, unique, until};
use serde_json::json;

use super::{Cluster, compacted, produce};

fn to_topic(stream: &Stream, topic: &Topic, tasks: u32) -> serde_json::Value {
    stream.connector(json!({"kafka.topic": topic.name, "output.value.field": "data", "tasks.max": tasks, "kinesis.record.limit": 20}))
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs kafka"]
async fn a_clean_rebalance_repeats_nothing_and_leaves_other_tasks_running() {
    let (stream, topic) = (Stream::local(6).await, Topic::shared(1).await);
    stream.put_orders(0..6000).await;
    let mut cluster = super::cluster(&topic.servers, "offset.flush.interval.ms=600000");
    cluster.grow_to(2).await;
    cluster.rest(1).create("c", to_topic(&stream, &topic, 6)).await;
    let before = cluster.until_balanced("c", 6).await;
    let starts = |cluster: &Cluster| {
        [0, 1].map(|index| cluster.workers[index].0.stderr().matches("starting").count())
    };
    let started = starts(&cluster);

    cluster.grow_to(3).await;
    let after = cluster.until_balanced("c", 6).await;
    assert_eq!(before.iter().zip(&after).filter(|(before, after)| before != after).count(), 2);
    assert_eq!(starts(&cluster), started);

    let leader = cluster.leader("c").await;
    cluster.workers.remove(leader).0.terminate().await.success();
    cluster.until_balanced("c", 6).await;
    cluster
        .rest(1)
        .ok("PATCH /connectors/c/config", json!({"tasks.max": 4, "kinesis.record.limit": null}))
        .await;
    cluster.until_balanced("c", 4).await;
    until("every order", async || Audit::of(0..6000, topic.order_ids().await).lost == 0).await;
    cluster.stop_all().await;
    Audit::of(0..6000, topic.order_ids().await).assert_exactly_once();
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs kafka"]
async fn any_worker_takes_any_command_and_the_topics_hold_connects_formats() {
    let (stream, topic) = (Stream::local(1).await, Topic::shared(1).await);
    let sequence = stream.put("k", b"{\"id\":0}").await;
    let mut cluster = super::cluster(&topic.servers, "");
    cluster.grow_to(2).await;
    let (one, other) = (cluster.rest(0), cluster.rest(1));
    one.create("my-orders", to_topic(&stream, &topic, 1)).await;
    assert_eq!(
        other
            .call(
                "POST /connectors",
                json!({"name": "my-orders", "config": to_topic(&stream, &topic, 1)})
            )
            .await
            .0,
        409
    );
    other.until_offsets("my-orders", 1).await;
    until("the topic", async || {
        other.get("/connectors/my-orders/topics").await["my-orders"]["topics"][0] == topic.name
    })
    .await;
    let statuses = compacted(&cluster.internal("status")).await;
    assert_eq!(statuses["status-task-my-orders-0"]["state"], "RUNNING");
    assert_eq!(
        statuses[&format!("status-topic-{}:connector-my-orders", topic.name)]["topic"]["name"],
        topic.name
    );
    let offsets = compacted(&cluster.internal("offset")).await;
    assert_eq!(
        offsets[r#"["my-orders",{"shardId":"shardId-000000000000"}]"#],
        json!({"sequenceNumber": sequence})
    );

    other.tell("PUT /connectors/my-orders/stop").await;
    one.tell("DELETE /connectors/my-orders/offsets").await;
    let configs = compacted(&cluster.internal("config")).await;
    assert_eq!(configs["connector-my-orders"]["properties"]["tasks.max"], "1");
    assert_eq!(
        configs["target-state-my-orders"],
        json!({"state": "PAUSED", "state.v2": "STOPPED"})
    );
    other.tell("PUT /connectors/my-orders/resume").await;
    until("the order again", async || topic.count().await == 2).await;

    one.ok("PUT /admin/loggers/offtake?scope=cluster", json!({"level": "WARN"})).await;
    until("the level", async || other.get("/admin/loggers").await["offtake"]["level"] == "WARN")
        .await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs kafka"]
async fn unreadable_records_are_skipped_and_foreign_connectors_and_spellings_are_kept() {
    let (stream, topic) = (Stream::local(1).await, Topic::shared(1).await);
    let first = stream.put("k", b"{\"id\":0}").await;
    let second = stream.put("k", b"{\"id\":1}").await;
    let mut cluster = super::cluster(&topic.servers, "");
    cluster.grow_to(1).await;
    for kind in ["config", "offset", "status"] {
        produce(&cluster.internal(kind), "connector-junk", "not JSON").await;
    }
    let foreign =
        json!({"properties": {"name": "jdbc", "connector.class": "com.example.JdbcSinkConnector"}});
    produce(&cluster.internal("config"), "connector-jdbc", &foreign.to_string()).await;
    let spelling = r#"[ "c", { "shardId": "shardId-000000000000" } ]"#;
    produce(&cluster.internal("offset"), spelling, &json!({"sequenceNumber": first}).to_string())
        .await;

    let own_offsets = Topic { name: unique("own"), ..cluster.internal("offset") };
    let config = offtake_testkit::merged(
        to_topic(&stream, &topic, 1),
        json!({"offsets.storage.topic": own_offsets.name}),
    );
    cluster.rest(0).create("c", config).await;
    until("the copy", async || {
        compacted(&cluster.internal("offset")).await[spelling]["sequenceNumber"] == second
    })
    .await;
    assert_eq!(compacted(&own_offsets).await[&spelling.replace(' ', "")]["sequenceNumber"], second);
    assert!(!compacted(&cluster.internal("offset")).await.contains_key(&spelling.replace(' ', "")));
    assert_eq!(topic.order_ids().await, [1]);

    let status = cluster.rest(0).until_state("jdbc", "FAILED", 0).await;
    assert!(status["connector"]["trace"].as_str().unwrap().contains("JdbcSinkConnector"));
    let configs = compacted(&cluster.internal("config")).await;
    assert!(configs["connector-jdbc"] == foreign && !configs.contains_key("commit-jdbc"));
    assert_eq!(cluster.workers[0].0.stderr().matches("skipped an unreadable record").count(), 3);
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs kafka"]
async fn internal_topics_that_would_lose_state_are_refused() {
    let servers = services::address("kafka");
    for (partitions, policy, complaint) in
        [(1, "delete", "set it to compact"), (2, "compact", "exactly one")]
    {
        let cluster = super::cluster(&servers, "");
        Topic::create(
            &servers,
            &cluster.internal("config").name,
            partitions,
            &[("cleanup.policy", policy)],
        )
        .await;
        cluster.spawn().wait().await.failure(1, &[complaint]);
    }
    super::cluster(&servers, "status.storage.replication.factor=3")
        .spawn()
        .wait()
        .await
        .failure(1, &["cannot create topic", "*.storage.*"]);
    super::cluster(&servers, "group.id=")
        .spawn()
        .wait()
        .await
        .failure(2, &["group.id: is required"]);
}
