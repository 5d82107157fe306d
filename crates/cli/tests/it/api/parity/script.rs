//! The requests.

use std::collections::BTreeSet;

use offtake_testkit::kinesis::CLASS;
use offtake_testkit::rest::{Rest, answer};
use offtake_testkit::{eventually, merged, until};
use serde_json::{Value, json};

use super::shape::shape;

/// Each request, with its reply's status and shape.
pub type Transcript = Vec<(String, u16, BTreeSet<String>)>;

pub async fn run(rest: &Rest, is_distributed: bool, config: &Value) -> Transcript {
    let mut script = Script { rest, is_distributed, transcript: Vec::new() };
    script.errors_and_plugins(config).await;
    script.life(config).await;
    script.initial_states(config).await;
    script.offsets().await;
    script.loggers().await;
    script.transcript
}

struct Script<'a> {
    rest: &'a Rest,
    is_distributed: bool,
    transcript: Transcript,
}

impl Script<'_> {
    fn note(&mut self, line: &str, (status, reply): (u16, Value)) {
        let mut found = BTreeSet::new();
        shape(&reply, "", line == "GET /admin/loggers", &mut found);
        self.transcript.push((line.into(), status, found));
    }

    async fn send(&mut self, line: &str, body: Value) {
        // A JVM cluster refuses requests while it rebalances, and its clients send them again.
        let (status, mut reply) = eventually(line, async || {
            let (status, reply) = self.rest.call(line, body.clone()).await;
            let is_busy = status == 409 && !reply.to_string().contains("already exists");
            (!is_busy).then_some((status, reply))
        })
        .await;
        // It may also answer a write before it has made the tasks.
        if self.is_distributed && !line.starts_with("GET") && reply["config"].is_object() {
            reply["tasks"].as_array_mut().unwrap().clear();
        }
        self.note(line, (status, reply));
    }

    async fn ask(&mut self, lines: &[&str]) {
        for line in lines {
            self.send(line, Value::Null).await;
        }
    }

    /// Notes the status once it shows `state`, since a JVM cluster passes through others on the way.
    async fn reach(&mut self, name: &str, state: &str, tasks: usize) {
        let status = self.rest.until_state(name, state, tasks).await;
        self.note(&format!("GET /connectors/{name}/status"), (200, status));
    }

    async fn delete(&mut self, name: &str) {
        self.ask(&[&format!("DELETE /connectors/{name}")]).await;
        for path in ["", "/status"] {
            let line = format!("GET /connectors/{name}{path}");
            until(&line, async || self.rest.call(&line, Value::Null).await.0 == 404).await;
            self.ask(&[&line]).await;
        }
    }

    async fn errors_and_plugins(&mut self, config: &Value) {
        until("Kafka's id", async || self.rest.get("/").await["kafka_cluster_id"].is_string())
            .await;
        self.ask(&[
            "GET /",
            "GET /health",
            "GET /connectors",
            "GET /connectors/",
            "GET /nowhere",
            "DELETE /connectors",
            "GET /connectors/x",
            "GET /connectors/x/config",
            "GET /connectors/x/status",
            "GET /connectors/x/tasks",
            "GET /connectors/x/tasks/0/status",
            "GET /connectors/x/offsets",
            "GET /connectors/x/topics",
            "DELETE /connectors/x",
            "DELETE /connectors/x/offsets",
            "PUT /connectors/x/pause",
            "PUT /connectors/x/resume",
            "PUT /connectors/x/stop",
            "POST /connectors/x/restart",
            "POST /connectors/x/restart?includeTasks=true",
            "POST /connectors/x/tasks/0/restart",
            "GET /connector-plugins",
            "GET /connector-plugins?connectorsOnly=false",
            "GET /connector-plugins/Nothing/config",
            "GET /connector-plugins/KinesisSourceConnector/config",
            "GET /connector-plugins/JsonConverter/config",
            "GET /connector-plugins/RegexRouter/config",
            "GET /connector-plugins/HasHeaderKey/config?version=latest",
        ])
        .await;
        let with = |more| merged(config.clone(), more);
        self.send("PATCH /connectors/x/config", json!({"tasks.max": "2"})).await;
        for broken in [
            json!({"kinesis.stream": null}),
            json!({"connector.class": null}),
            json!({"connector.class": "Nothing"}),
            json!({"name": "y"}),
            json!({"tasks.max": "0"}),
        ] {
            self.send("POST /connectors", json!({"name": "x", "config": with(broken.clone())}))
                .await;
            self.send("PUT /connectors/x/config", with(broken)).await;
        }
        self.send("POST /connectors", json!({"name": " ", "config": config})).await;
        self.send(
            "POST /connectors",
            json!({"name": "x", "config": config, "initial_state": "LATER"}),
        )
        .await;
        self.note(
            "POST as text",
            answer(
                self.rest
                    .request("POST /connectors")
                    .header("content-type", "text/plain")
                    .body("{}"),
            )
            .await,
        );
        let validate = format!("PUT /connector-plugins/{CLASS}/config/validate");
        for more in [
            json!({"name": "x"}),
            json!({"name": "x", "kinesis.record.limit": "0"}),
            json!({"name": "x", "transforms": "t", "transforms.t.type": "Nothing"}),
            json!({"connector.class": null}),
        ] {
            self.send(&validate, with(more)).await;
        }
        self.send("PUT /connector-plugins/MirrorSourceConnector/config/validate", config.clone())
            .await;
    }

    async fn life(&mut self, config: &Value) {
        let running = async |tasks| drop(self.rest.until_state("a", "RUNNING", tasks).await);
        self.send("POST /connectors", json!({"name": " a ", "config": config})).await;
        self.send("POST /connectors", json!({"name": "a", "config": config})).await;
        running(1).await;
        self.rest.until_offsets("a", 1).await;
        until("the topic", async || {
            self.rest.get("/connectors/a/topics").await["a"]["topics"][0].is_string()
        })
        .await;
        self.ask(&[
            "GET /connectors",
            "GET /connectors?expand=status",
            "GET /connectors?expand=info&expand=status",
            "GET /connectors?expand=other",
            "GET /connectors/a",
            "GET /connectors/a/config",
            "GET /connectors/a/status",
            "GET /connectors/a/tasks",
            "GET /connectors/a/tasks-config",
            "GET /connectors/a/tasks/0/status",
            "GET /connectors/a/tasks/7/status",
            "GET /connectors/a/tasks/x/status",
            "GET /connectors/a/topics",
            "PUT /connectors/a/topics/reset",
            "POST /connectors/a/pause",
        ])
        .await;
        until("the reset", async || {
            self.rest.get("/connectors/a/topics").await["a"]["topics"] == json!([])
        })
        .await;
        // First those whose replies show states that the others would change for a moment.
        for restart in [
            "restart?onlyFailed=true",
            "restart?includeTasks=true&onlyFailed=true",
            "restart?includeTasks=true",
            "restart",
            "tasks/0/restart",
        ] {
            self.send(&format!("POST /connectors/a/{restart}"), Value::Null).await;
            running(1).await;
        }
        self.send("PUT /connectors/a/config", merged(config.clone(), json!({"tasks.max": 2})))
            .await;
        running(2).await;
        self.send("PATCH /connectors/a/config", json!({"tasks.max": "1", "kinesis.region": null}))
            .await;
        self.send("PATCH /connectors/a/config", json!({"kinesis.stream": null})).await;
        running(1).await;
        self.ask(&["PUT /connectors/a/pause", "PUT /connectors/a/pause"]).await;
        self.reach("a", "PAUSED", 1).await;
        self.ask(&["PUT /connectors/a/resume"]).await;
        running(1).await;
    }

    async fn initial_states(&mut self, config: &Value) {
        self.send(
            "POST /connectors",
            json!({"name": "b", "config": config, "initial_state": "stopped"}),
        )
        .await;
        self.reach("b", "STOPPED", 0).await;
        self.ask(&["GET /connectors/b/offsets"]).await;
        self.delete("b").await;
        self.send("PUT /connectors/b/config", config.clone()).await;
        self.reach("b", "RUNNING", 1).await;
        self.delete("b").await;

        let paused = json!({"name": "c", "config": config, "initial_state": "PAUSED"});
        self.send("POST /connectors", paused).await;
        self.reach("c", "PAUSED", 0).await;
        self.ask(&["GET /connectors/c", "GET /connectors/c/tasks"]).await;
        for (verb, state, tasks) in
            [("resume", "RUNNING", 1), ("stop", "STOPPED", 0), ("pause", "PAUSED", 0)]
        {
            self.ask(&[&format!("PUT /connectors/c/{verb}")]).await;
            self.reach("c", state, tasks).await;
            self.ask(&["GET /connectors/c/tasks"]).await;
        }
        self.delete("c").await;
    }

    async fn offsets(&mut self) {
        let edit = |offset| json!({"offsets": [{"partition": {"shardId": "shardId-000000000000"}, "offset": offset}]});
        self.send("PATCH /connectors/a/offsets", edit(Value::Null)).await;
        self.ask(&[
            "GET /connectors/a/offsets",
            "DELETE /connectors/a/offsets",
            "PUT /connectors/a/stop",
            "PUT /connectors/a/stop",
        ])
        .await;
        self.rest.until_state("a", "STOPPED", 0).await;
        self.ask(&["GET /connectors/a", "GET /connectors/a/tasks"]).await;
        for body in [
            json!({"offsets": []}),
            json!({}),
            edit(json!({"sequenceNumber": "5"})),
            edit(Value::Null),
        ] {
            self.send("PATCH /connectors/a/offsets", body).await;
            self.ask(&["GET /connectors/a/offsets"]).await;
        }
        self.ask(&["DELETE /connectors/a/offsets"]).await;
        self.delete("a").await;
        self.ask(&["GET /connectors"]).await;
    }

    async fn loggers(&mut self) {
        for body in [json!({"level": "WARN"}), json!({"level": "LOUD"}), json!({})] {
            self.send("PUT /admin/loggers/some.logger", body).await;
        }
        self.send("PUT /admin/loggers/some.logger?scope=cluster", json!({"level": "INFO"})).await;
        self.ask(&[
            "GET /admin/loggers",
            "GET /admin/loggers/some.logger",
            "GET /admin/loggers/root",
            "GET /admin/loggers/unheard.of",
        ])
        .await;
    }
}
