//! A JVM cluster and ours take turns on the same topics.

use std::process::Stdio;

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use offtake_testkit::kafka::Topic;
use offtake_testkit::kinesis::Stream;
use offtake_testkit::rest::Rest;
use offtake_testkit::{eventually, orders, services, unique, until};
use serde_json::json;

use super::{Cluster, EXACTLY_ONCE};

const JSON: &str = "org.apache.kafka.connect.json.JsonConverter";

pub struct JvmWorker {
    process: tokio::process::Child,
    pub rest: Rest,
}

impl JvmWorker {
    pub async fn start(cluster: &Cluster) -> Self {
        let port = std::net::TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
        let own = format!(
            "listeners=http://127.0.0.1:{port}\nplugin.discovery=service_load\nscheduled.rebalance.max.delay.ms=0"
        );
        let properties =
            cluster.sandbox.write("jvm.properties", cluster.sandbox.read("w.properties") + &own);
        let mut java = tokio::process::Command::new("java");
        java.args([
            "-Xmx512m",
            "-XX:+UseSerialGC",
            "-XX:TieredStopAtLevel=1",
            "-cp",
            &services::address("connect_pubsub_classpath"),
        ])
        .arg("org.apache.kafka.connect.cli.ConnectDistributed")
        .arg(properties)
        .env("AWS_EC2_METADATA_DISABLED", "true")
        .stdout(Stdio::null())
        .stderr(Stdio::null())
        .kill_on_drop(true);
        let mut worker = Self {
            process: java.spawn().unwrap(),
            rest: Rest::new(&format!("http://127.0.0.1:{port}")),
        };
        until("the JVM worker", async || {
            assert_eq!(worker.process.try_wait().unwrap(), None, "the JVM worker ended");
            worker.rest.is_healthy().await
        })
        .await;
        worker
    }

    pub async fn stop(mut self) {
        kill(Pid::from_raw(self.process.id().unwrap() as i32), Signal::SIGTERM).unwrap();
        self.process.wait().await.unwrap();
    }
}

/// Puts more orders, and checks that all so far have arrived once each.
async fn feed(stream: &Stream, topic: &Topic, ids: std::ops::Range<u64>) {
    use base64::prelude::{BASE64_STANDARD, Engine};
    stream.put_orders(ids.clone()).await;
    let audit = eventually("the orders", async || {
        let id = |message: &offtake_testkit::kafka::Consumed| {
            orders::id(
                &BASE64_STANDARD
                    .decode(message.json()["payload"]["data"].as_str().unwrap())
                    .unwrap(),
            )
        };
        Some(orders::Audit::of(0..ids.end, topic.read().await.iter().map(id)))
            .filter(|audit| audit.lost == 0)
    });
    audit.await.assert_exactly_once();
}

async fn hand_over_and_back(mode: &str) {
    let (stream, topic) = (
        Stream::create(&services::address("kinesis"), &unique("stream"), 4).await,
        Topic::shared(2).await,
    );
    let mut cluster = super::cluster(
        &topic.servers,
        &format!(
            "{mode}\nkey.converter={JSON}\nvalue.converter={JSON}\noffset.flush.interval.ms=500"
        ),
    );
    let jvm = JvmWorker::start(&cluster).await;
    jvm.rest
        .create("c", stream.connector(json!({"kafka.topic": topic.name, "tasks.max": "2"})))
        .await;
    feed(&stream, &topic, 0..1000).await;

    let mut early = cluster.spawn();
    early.until_logged("JVM workers still hold this group.id").await;
    early.terminate().await.success();
    jvm.stop().await;
    cluster.grow_to(3).await;
    feed(&stream, &topic, 1000..2000).await;
    cluster.rest(0).ok("PATCH /connectors/c/config", json!({"tasks.max": "3"})).await;
    cluster.until_balanced("c", 3).await;
    feed(&stream, &topic, 2000..3000).await;
    cluster.stop_all().await;

    let jvm = JvmWorker::start(&cluster).await;
    feed(&stream, &topic, 3000..4000).await;
    jvm.rest.until_state("c", "RUNNING", 3).await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs connect and kinesis"]
async fn at_least_once_with_no_gap_and_no_repeat() {
    hand_over_and_back("").await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs connect and kinesis"]
async fn exactly_once_with_no_gap_and_no_repeat() {
    hand_over_and_back(EXACTLY_ONCE).await;
}
