//! Distributed workers on one broker.

use serde_json::Value;

use crate::kafka::Topic;
use crate::process::{Process, Sandbox};
use crate::rest::Rest;
use crate::unique;

/// The workers' shared properties file, and the workers that run on it.
pub struct Cluster {
    pub sandbox: Sandbox,
    pub servers: String,
    pub group: String,
    pub workers: Vec<(Process, Rest)>,
}

impl Cluster {
    pub fn new(sandbox: Sandbox, servers: &str, more: &str) -> Self {
        let group = unique("group");
        let topics = ["config", "offset", "status"].map(|kind| {
            format!("{kind}.storage.topic={group}-{kind}\n{kind}.storage.replication.factor=1\n")
        });
        let settings = "offset.storage.partitions=6\nstatus.storage.partitions=2";
        sandbox.write(
            "w.properties",
            format!(
                "bootstrap.servers={servers}\ngroup.id={group}\n{}{settings}\n{more}\n",
                topics.concat()
            ),
        );
        Self { sandbox, servers: servers.into(), group, workers: Vec::new() }
    }

    pub fn spawn(&self) -> Process {
        self.sandbox.spawn(&["distributed", "w.properties", "--listen", "127.0.0.1:0"])
    }

    pub async fn grow_to(&mut self, size: usize) {
        let new: Vec<_> = (self.workers.len()..size).map(|_| self.spawn()).collect();
        for mut worker in new {
            let rest = Rest::of(&mut worker).await;
            self.workers.push((worker, rest));
        }
    }

    pub fn rest(&self, index: usize) -> &Rest {
        &self.workers[index].1
    }

    pub fn internal(&self, kind: &str) -> Topic {
        let partitions = [("config", 1), ("offset", 6), ("status", 2)]
            .into_iter()
            .find(|(own, _)| *own == kind)
            .unwrap()
            .1;
        Topic { servers: self.servers.clone(), name: format!("{}-{kind}", self.group), partitions }
    }

    /// Waits until `tasks` healthy tasks are spread evenly over the workers, and returns their owners.
    pub async fn until_balanced(&self, name: &str, tasks: usize) -> Vec<String> {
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
    pub async fn leader(&self, connector: &str) -> usize {
        let index = |status: &Value| {
            self.workers
                .iter()
                .position(|(_, rest)| status["connector"]["worker_id"] == rest.worker_id())
        };
        index(&self.rest(0).status_when(connector, |status| index(status).is_some()).await).unwrap()
    }

    pub async fn stop_all(&mut self) {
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
