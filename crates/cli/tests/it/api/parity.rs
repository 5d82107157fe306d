//! One script of requests, put to a JVM worker and to ours.

use std::collections::BTreeSet;

use offtake_testkit::kafka::Topic;
use offtake_testkit::kinesis::{CLASS, Stream};
use offtake_testkit::rest::{Rest, answer};
use offtake_testkit::{merged, services, unique, until};
use serde_json::{Value, json};

use super::serving;
use crate::sandbox;

/// Every path in a document, with the type found there. Null stands for any type, and the members of
/// a map that is keyed by names are not told apart.
fn shape(value: &Value, path: &str, is_map: bool, found: &mut BTreeSet<String>) {
    match value {
        Value::Array(items) => {
            items.iter().for_each(|item| shape(item, &format!("{path}[]"), false, found))
        }
        Value::Object(members) => {
            for (name, member) in members {
                let name = if is_map { "*" } else { name };
                let is_nullable = ["default_value", "group", "last_modified"].contains(&name)
                    || (name == "value" && !member.is_object());
                let member = if is_nullable { &Value::Null } else { member };
                // Which keys have choices, errors or dependents is the plugin's own affair.
                let member =
                    if ["recommended_values", "dependents"].contains(&name) && member.is_array() {
                        &json!([])
                    } else {
                        member
                    };
                shape(member, &format!("{path}.{name}"), name == "config", found);
            }
        }
        _ => {}
    }
    let kind = ["null", "bool", "number", "string", "array", "object"][[
        value.is_null(),
        value.is_boolean(),
        value.is_number(),
        value.is_string(),
        value.is_array(),
        true,
    ]
    .iter()
    .position(|is| *is)
    .unwrap()];
    // States are compared by value.
    found.insert(format!(
        "{path}: {}",
        if path.ends_with(".state") { value.as_str().unwrap() } else { kind }
    ));
}

struct Script<'a> {
    rest: &'a Rest,
    transcript: Vec<(String, u16, BTreeSet<String>)>,
}

impl Script<'_> {
    fn note(&mut self, line: &str, (status, reply): (u16, Value)) {
        let mut found = BTreeSet::new();
        shape(&reply, "", line == "GET /admin/loggers", &mut found);
        self.transcript.push((line.into(), status, found));
    }

    async fn send(&mut self, line: &str, body: Value) {
        self.note(line, self.rest.call(line, body).await);
    }

    async fn ask(&mut self, lines: &[&str]) {
        for line in lines {
            self.send(line, Value::Null).await;
        }
    }

    async fn run(mut self, config: &Value) -> Vec<(String, u16, BTreeSet<String>)> {
        self.errors_and_plugins(config).await;
        self.life(config).await;
        self.offsets().await;
        self.loggers().await;
        self.transcript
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
            "GET /connectors/a/topics",
            "POST /connectors/a/pause",
        ])
        .await;
        for restart in [
            "restart",
            "tasks/0/restart",
            "restart?onlyFailed=true",
            "restart?includeTasks=true&onlyFailed=true",
            "restart?includeTasks=true",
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
        self.rest.until_state("a", "PAUSED", 1).await;
        self.ask(&["GET /connectors/a/status", "PUT /connectors/a/resume"]).await;
        running(1).await;

        self.send(
            "POST /connectors",
            json!({"name": "b", "config": config, "initial_state": "stopped"}),
        )
        .await;
        self.rest.until_state("b", "STOPPED", 0).await;
        self.ask(&[
            "GET /connectors/b/status",
            "GET /connectors/b/offsets",
            "DELETE /connectors/b",
            "GET /connectors/b/status",
        ])
        .await;
        self.send("PUT /connectors/b/config", config.clone()).await;
        self.ask(&["DELETE /connectors/b"]).await;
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
        self.ask(&["DELETE /connectors/a/offsets", "DELETE /connectors/a", "GET /connectors"])
            .await;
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

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs connect and kinesis"]
async fn both_workers_give_the_same_status_codes_and_body_shapes() {
    let (stream, topic) = (
        Stream::create(&services::address("kinesis"), &unique("stream"), 1).await,
        Topic::shared(1).await,
    );
    stream.put_orders(0..3).await;
    let config =
        stream.connector(json!({"kafka.topic": topic.name, "kinesis.region": "us-east-1"}));
    let sandbox = sandbox();
    sandbox.write("w.properties", topic.worker(""));
    let ((_worker, ours), theirs) =
        (serving(&sandbox, &["w.properties"]).await, Rest::new(&services::address("connect")));
    // The JVM worker may have served an earlier run.
    for name in ["a", "b"] {
        theirs
            .call(
                "POST /connectors",
                json!({"name": name, "config": config, "initial_state": "STOPPED"}),
            )
            .await;
        for line in
            ["PUT /connectors/_/stop", "DELETE /connectors/_/offsets", "DELETE /connectors/_"]
        {
            theirs.tell(&line.replace('_', name)).await;
        }
    }
    let run = |rest| Script { rest, transcript: Vec::new() }.run(&config);
    let (ours, theirs) = tokio::join!(run(&ours), run(&theirs));

    assert!(ours.len() >= 100 && ours.len() == theirs.len());
    let differing = ours.iter().zip(&theirs).filter(|(ours, theirs)| ours != theirs);
    let describe = |((line, our_status, ours), (_, their_status, theirs)): (
        &(_, _, BTreeSet<_>),
        &(_, _, _),
    )| {
        format!(
            "{line}: ours {our_status} {:?}, theirs {their_status} {:?}",
            ours - theirs,
            theirs - ours
        )
    };
    let differences: Vec<_> = differing.map(describe).collect();
    // The JVM trips over these mistakes of the caller's, and we name them. docs/migration.md lists them.
    let validate = format!("PUT /connector-plugins/{CLASS}/config/validate");
    let deliberate = [
        ("PUT /connectors/x/stop", 404),
        ("POST /connectors/x/restart", 404),
        ("POST /connectors/x/tasks/0/restart", 404),
        ("POST /connectors", 400),
        (&validate, 400),
    ];
    assert_eq!(
        differences,
        deliberate.map(|(line, ours)| format!("{line}: ours {ours} {{}}, theirs 500 {{}}"))
    );
}
