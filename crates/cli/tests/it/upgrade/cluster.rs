//! The three internal topics of an exactly-once cluster.

use offtake_testkit::cluster::Cluster;
use offtake_testkit::kafka::Topic;
use offtake_testkit::orders::Audit;
use offtake_testkit::until;
use serde_json::json;

use super::installation::{AFTER, BEFORE, Installation};
use super::topics;

const KINDS: [&str; 3] = ["config", "offset", "status"];

/// A cluster with no workers yet, and the topic that its connector writes.
async fn prepare(installation: &mut Installation) -> (Cluster, Topic) {
    let topic = Topic::shared(1).await;
    let sandbox = installation.sandbox.sibling();
    let cluster = Cluster::new(sandbox, &topic.servers, "exactly.once.source.support=enabled");
    installation.vary("topic", &topic.name);
    installation.vary("group", &cluster.group);
    (cluster, topic)
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs kafka"]
async fn the_internal_topics() {
    if let Some(mut release) = Installation::released("cluster").await {
        let (mut cluster, topic) = prepare(&mut release).await;
        cluster.grow_to(1).await;
        let rest = cluster.rest(0);
        let config = release.connector(json!({"kafka.topic": topic.name, "tasks.max": "2"}));
        rest.create("orders", config).await;
        let config = release.connector(json!({"name": "stopped", "kafka.topic": topic.name}));
        let body = json!({"name": "stopped", "config": config, "initial_state": "STOPPED"});
        rest.ok("POST /connectors", body).await;
        until("the orders", async || topic.read().await.len() as u64 == BEFORE).await;
        let used = json!({"orders": {"topics": [topic.name]}});
        until("its topic", async || rest.get("/connectors/orders/topics").await == used).await;
        cluster.stop_all().await;
        for kind in KINDS {
            release.save(&format!("{kind}.jsonl"), &topics::dump(&cluster.internal(kind)).await);
        }
    }
    let mut today = Installation::today("cluster").await;
    let (mut cluster, topic) = prepare(&mut today).await;
    for kind in KINDS {
        let Topic { servers, name, partitions } = cluster.internal(kind);
        let compacted = [("cleanup.policy", "compact")];
        let internal = Topic::create(&servers, &name, partitions, &compacted).await;
        topics::restore(&internal, &today.load(&format!("{kind}.jsonl"))).await;
    }
    // With nothing new to deliver, all that the worker knows comes from the topics.
    today.publish_up_to(BEFORE);
    cluster.grow_to(1).await;
    let rest = cluster.rest(0);
    rest.until_state("orders", "RUNNING", 2).await;
    rest.until_state("stopped", "STOPPED", 0).await;
    let used = json!({"orders": {"topics": [topic.name]}});
    assert_eq!(rest.get("/connectors/orders/topics").await, used);

    today.publish_up_to(AFTER);
    until("the orders", async || topic.read().await.len() as u64 >= AFTER - BEFORE).await;
    cluster.stop_all().await;
    Audit::of(BEFORE..AFTER, topic.order_ids().await).assert_exactly_once();
}
