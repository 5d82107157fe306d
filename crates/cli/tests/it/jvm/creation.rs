//! `topic.creation.*`, against a real broker.

use offtake_testkit::kafka::Topic;
use offtake_testkit::kinesis::Stream;
use offtake_testkit::{merged, services, unique};
use rdkafka::admin::{AdminClient, AdminOptions, ResourceSpecifier};
use serde_json::{Value, json};

use crate::{TO_KAFKA, with_kafka};

fn unborn(prefix: &str) -> Topic {
    Topic { servers: services::address("kafka"), name: unique(prefix), partitions: 1 }
}

/// Its number of partitions and its cleanup policy.
async fn describe(topic: &Topic) -> (usize, String) {
    let admin: AdminClient<_> = topic.client().create().unwrap();
    let metadata = admin.inner().fetch_metadata(Some(&topic.name), offtake_testkit::WAIT_LIMIT);
    let resource = [ResourceSpecifier::Topic(&topic.name)];
    let described = admin.describe_configs(&resource, &AdminOptions::new()).await.unwrap();
    let policy = described[0].as_ref().unwrap().get("cleanup.policy").unwrap().value.clone();
    (metadata.unwrap().topics()[0].partitions().len(), policy.unwrap())
}

fn creating(stream: &Stream, more: Value) -> Value {
    let settings = json!({
        "topic.creation.default.partitions": 3,
        "topic.creation.default.replication.factor": -1,
        "topic.creation.groups": "state,wide",
        "topic.creation.state.include": "other,state.*",
        "topic.creation.state.exclude": "state-wide.*",
        "topic.creation.state.cleanup.policy": "compact",
        "topic.creation.wide.include": "state.*",
        "topic.creation.wide.partitions": 5,
    });
    stream.connector(merged(settings, more))
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs kafka"]
async fn a_missing_topic_gets_the_settings_of_the_first_group_that_matches() {
    let stream = Stream::local(1).await;
    stream.put("k", b"{}").await;
    for (topic, worker, partitions, policy) in [
        (unborn("plain"), "", 3, "delete"),
        (unborn("state"), "", 3, "compact"),
        (unborn("state-wide"), "", 5, "delete"),
        (Topic::shared(2).await, "", 2, "delete"),
        (unborn("state"), "topic.creation.enable=false", 1, "delete"),
    ] {
        with_kafka(creating(&stream, json!({})), &topic, worker).catch_up(TO_KAFKA).await.success();
        assert_eq!(describe(&topic).await, (partitions, policy.into()), "{}", topic.name);
        assert_eq!(Topic { partitions: partitions as i32, ..topic }.count().await, 1);
    }
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs kafka"]
async fn a_topic_that_cannot_be_created_fails_the_task_and_commits_nothing() {
    let stream = Stream::local(1).await;
    stream.put("k", b"{}").await;
    let too_many = creating(&stream, json!({"topic.creation.default.replication.factor": 3}));
    let sandbox = with_kafka(too_many, &unborn("plain"), "");
    sandbox.catch_up(TO_KAFKA).await.failure(1, &["cannot create topic", "topic.creation.*"]);
    assert_eq!(sandbox.offsets().await, [] as [Value; 0]);

    let half = json!({"topic.creation.default.partitions": 0, "topic.creation.groups": "a", "topic.creation.a.include": "("});
    with_kafka(stream.connector(half), &unborn("plain"), "").catch_up(TO_KAFKA).await.failure(
        2,
        &[
            "topic.creation.default.partitions: found \"0\"",
            "topic.creation.default.replication.factor: is required",
            "topic.creation.a.include: found",
        ],
    );
}
