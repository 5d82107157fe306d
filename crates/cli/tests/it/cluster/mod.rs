//! Distributed workers, and exactly-once delivery to Kafka.

mod faults;
mod handover;
mod membership;
mod transactions;

use std::collections::BTreeMap;

use offtake_testkit::kafka::Topic;
use offtake_testkit::process::{Process, Sandbox};
use offtake_testkit::rest::Rest;
use offtake_testkit::unique;
use serde_json::Value;

use crate::sandbox;

const EXACTLY_ONCE: &str = "exactly.once.source.support=enabled";

/// The workers' shared properties file, and the workers that run on it.
struct Cluster {
    sandbox: Sandbox,
    servers: String,
    group: String,
    workers: Vec<(Process, Rest)>,
}

impl Cluster {
    fn new(servers: &str, more: &str) -> Self {
        let (sandbox, group) = (sandbox(), unique("group"));
        let topics = ["config", "offset", "status"].map(|kind| {
            format!("{kind}.storage.topic={group}-{kind}\n{kind}.storage.replication.factor=1\n")
        });
        // The broker allows no shorter session.
        let settings = "offset.storage.partitions=6\nstatus.storage.partitions=2\nsession.timeout.ms=6000\nheartbeat.interval.ms=500";
        sandbox.write(
            "w.properties",
            format!(
                "bootstrap.servers={servers}\ngroup.id={group}\n{}{settings}\n{more}\n",
                topics.concat()
            ),
        );
        Self { sandbox, servers: servers.into(), group, workers: Vec::new() }
    }

    fn spawn(&self) -> Process {
        self.sandbox.spawn(&["distributed", "w.properties", "--listen", "127.0.0.1:0"])
    }

    async fn grow_to(&mut self, size: usize) {
        let new: Vec<_> = (self.workers.len()..size).map(|_| self.spawn()).collect();
        for mut worker in new {
            let rest = Rest::of(&mut worker).await;
            self.workers.push((worker, rest));
        }
    }

    fn rest(&self, index: usize) -> &Rest {
        &self.workers[index].1
    }

    fn internal(&self, kind: &str) -> Topic {
        let partitions = [("config", 1), ("offset", 6), ("status", 2)]
            .into_iter()
            .find(|(own, _)| *own == kind)
            .unwrap()
            .1;
        Topic { servers: self.servers.clone(), name: format!("{}-{kind}", self.group), partitions }
    }

    /// Waits until `tasks` healthy tasks are spread evenly over the workers, and returns their owners.
    async fn until_balanced(&self, name: &str, tasks: usize) -> Vec<String> {
        let owners = |status: &Value| -> Vec<String> {
            let running = status["tasks"]
                .as_array()
                .unwrap()
                .iter()
                .filter(|task| task["state"] == "RUNNING" && task["trace"].is_null());
            running.map(|task| task["worker_id"].as_str().unwrap().into()).collect()
        };
        let is_even = |status: &Value| {
            let loads: Vec<_> = self
                .workers
                .iter()
                .map(|(_, rest)| {
                    owners(status).iter().filter(|owner| *owner == rest.worker_id()).count()
                })
                .collect();
            loads.iter().sum::<usize>() == tasks
                && loads.iter().max().unwrap() - loads.iter().min().unwrap() <= 1
        };
        owners(&self.rest(0).status_when(name, is_even).await)
    }

    /// The index of the worker that leads, which is the one that reports on connectors.
    async fn leader(&self, connector: &str) -> usize {
        let index = |status: &Value| {
            self.workers
                .iter()
                .position(|(_, rest)| status["connector"]["worker_id"] == rest.worker_id())
        };
        index(&self.rest(0).status_when(connector, |status| index(status).is_some()).await).unwrap()
    }

    async fn stop_all(&mut self) {
        for exit in
            futures::future::join_all(self.workers.drain(..).map(|(worker, _)| worker.terminate()))
                .await
        {
            exit.success();
        }
    }
}

impl Drop for Cluster {
    fn drop(&mut self) {
        for (worker, rest) in self.workers.iter().filter(|_| std::thread::panicking()) {
            eprintln!("{}:\n{}", rest.url, worker.stderr());
        }
    }
}

/// The last value of each key of a topic of JSON.
async fn compacted(topic: &Topic) -> BTreeMap<String, Value> {
    let entry = |message: offtake_testkit::kafka::Consumed| {
        let value = message.value.and_then(|value| serde_json::from_slice(&value).ok());
        (
            String::from_utf8_lossy(&message.key.unwrap_or_default()).into_owned(),
            value.unwrap_or_default(),
        )
    };
    topic.read().await.into_iter().map(entry).collect()
}

async fn produce(topic: &Topic, key: &str, value: &str) {
    let producer: rdkafka::producer::FutureProducer =
        topic.client().set("partitioner", "murmur2_random").create().unwrap();
    let record = rdkafka::producer::FutureRecord::to(&topic.name).key(key).payload(value);
    producer.send(record, offtake_testkit::PATIENCE).await.unwrap();
}
