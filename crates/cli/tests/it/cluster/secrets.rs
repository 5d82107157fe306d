//! Workers whose machines differ.

use offtake_testkit::kafka::Topic;
use offtake_testkit::kinesis::Stream;
use offtake_testkit::rest::Rest;
use serde_json::{Value, json};

use super::cluster;

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs kafka"]
async fn a_leader_that_lacks_a_secret_fails_only_its_own_tasks() {
    let (stream, topic) = (Stream::local(2).await, Topic::shared(1).await);
    let providers = "config.providers=dir
config.providers.dir.class=org.apache.kafka.common.config.provider.DirectoryConfigProvider";
    let mut cluster = cluster(&topic.servers, providers);
    let machines = [(); 2].map(|()| cluster.sandbox.sibling());
    for machine in &machines {
        machine.write("w.properties", cluster.sandbox.read("w.properties"));
        machine.write("mount/topic", &topic.name);
        let mut worker = machine.spawn(&["distributed", "w.properties", "--listen", "127.0.0.1:0"]);
        let rest = Rest::of(&mut worker).await;
        cluster.workers.push((worker, rest));
    }
    let settings =
        json!({"kafka.topic": "${dir:mount:topic}", "tasks.max": 2, "output.value.field": "data"});
    cluster.rest(0).create("c", stream.connector(settings)).await;
    cluster.until_balanced("c", 2).await;

    let leader = cluster.leader("c").await;
    std::fs::remove_file(machines[leader].path("mount/topic")).unwrap();
    let (lacking, other) = (cluster.rest(leader), cluster.rest(1 - leader));
    other.tell("POST /connectors/c/restart?includeTasks=true").await;
    let state_on = |status: &Value, worker: &Rest| {
        let mut tasks = status["tasks"].as_array().unwrap().iter();
        tasks.find(|task| task["worker_id"] == worker.worker_id()).map(|task| task["state"].clone())
    };
    let is_split = |status: &Value| {
        status["connector"]["state"] == "RUNNING"
            && state_on(status, lacking) == Some(json!("FAILED"))
            && state_on(status, other) == Some(json!("RUNNING"))
    };
    other.status_when("c", is_split).await;
    stream.put_orders(0..100).await;
    offtake_testkit::until("the other worker's shard", async || topic.count().await > 0).await;
}
