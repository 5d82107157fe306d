//! Validation, as kcctl, Redpanda Console and kafka-ui use it.

use std::collections::{BTreeMap, BTreeSet};

use offtake_testkit::kinesis::{CLASS, Stream};
use offtake_testkit::merged;
use offtake_testkit::process::{NOWHERE, Process, Sandbox};
use offtake_testkit::rest::Rest;
use serde::Deserialize;
use serde_json::{Value, json};

use crate::api::serving;
use crate::sandbox;

const ROUTER: &str = "org.apache.kafka.connect.transforms.RegexRouter";

/// What the tools decode a reply into. A member that is missing or null crashes one of them.
#[derive(Deserialize)]
struct Report {
    error_count: usize,
    groups: Vec<String>,
    configs: Vec<Entry>,
}

#[derive(Deserialize)]
struct Entry {
    definition: Definition,
    value: Outcome,
}

#[derive(Deserialize)]
struct Definition {
    name: String,
    r#type: String,
    required: bool,
    default_value: Option<String>,
    importance: String,
    documentation: String,
    group: String,
    order: u32,
    order_in_group: u32,
    width: String,
    display_name: String,
    dependents: Vec<String>,
}

#[derive(Deserialize)]
struct Outcome {
    name: String,
    value: Option<String>,
    recommended_values: Vec<String>,
    errors: Vec<String>,
    visible: bool,
}

impl Definition {
    fn assert_usable(&self) {
        let types = ["BOOLEAN", "CLASS", "INT", "LIST", "LONG", "PASSWORD", "STRING"];
        assert!(
            types.contains(&&*self.r#type)
                && ["HIGH", "MEDIUM", "LOW"].contains(&&*self.importance)
                && ["SHORT", "MEDIUM", "LONG"].contains(&&*self.width)
                && self.order == self.order_in_group
                && !self.display_name.is_empty()
                && !self.documentation.is_empty(),
            "{}",
            self.name
        );
        // Redpanda Console at first shows only these.
        assert!(!self.required || self.importance == "HIGH" || self.name == "input.format");
    }
}

impl Report {
    /// Checks what must hold of every reply.
    async fn of(rest: &Rest, config: &Value) -> Self {
        let class = config["connector.class"].as_str().unwrap();
        let line = format!("PUT /connector-plugins/{class}/config/validate");
        let report: Self = serde_json::from_value(rest.ok(&line, config.clone()).await).unwrap();
        let definitions = || report.configs.iter().map(|entry| &entry.definition);
        let names: BTreeSet<_> = definitions().map(|own| &own.name).collect();
        let places: BTreeSet<_> = definitions().map(|own| (&own.group, own.order)).collect();
        assert_eq!([names.len(), places.len()], [report.configs.len(); 2]);
        for Entry { definition, value } in &report.configs {
            definition.assert_usable();
            assert!(value.name == definition.name && report.groups.contains(&definition.group));
            assert!(definition.dependents.iter().all(|name| names.contains(name)));
            assert!(value.visible || value.errors.is_empty() && !definition.required);
        }
        assert_eq!(report.errors().into_values().map(Vec::len).sum::<usize>(), report.error_count);
        report
    }

    fn entry(&self, name: &str) -> &Entry {
        let found = self.configs.iter().find(|entry| entry.definition.name == name);
        found.unwrap_or_else(|| panic!("no field {name}"))
    }

    fn errors(&self) -> BTreeMap<&str, &Vec<String>> {
        let wrong = self.configs.iter().filter(|entry| !entry.value.errors.is_empty());
        wrong.map(|entry| (entry.value.name.as_str(), &entry.value.errors)).collect()
    }

    /// `config` as a form sends it back, with every default filled in.
    fn filled_in(&self, config: &Value) -> Value {
        let defaults = self.configs.iter().map(|Entry { definition, value }| {
            let shown = value.value.as_ref().or(definition.default_value.as_ref());
            (definition.name.clone(), json!(shown))
        });
        merged(defaults.collect(), config.clone())
    }
}

/// A worker whose converters write to Kafka. Validation calls nobody, so it needs no broker.
async fn worker(sandbox: &Sandbox) -> (Process, Rest) {
    let converters = "key.converter=JsonConverter\nvalue.converter=JsonConverter";
    let provider = "config.providers=dir\nconfig.providers.dir.class=DirectoryConfigProvider";
    sandbox.write(
        "w.properties",
        format!("bootstrap.servers={NOWHERE}\nrest.allowed.paths=.\n{converters}\n{provider}"),
    );
    serving(sandbox, &["w.properties"]).await
}

fn kinesis(more: Value) -> Value {
    let base =
        json!({"connector.class": CLASS, "name": "c", "kinesis.stream": "s", "kafka.topic": "t"});
    merged(base, more)
}

#[tokio::test(flavor = "multi_thread")]
async fn every_error_is_under_a_defined_key_and_no_secret_comes_back() {
    let sandbox = sandbox();
    sandbox.write("mount/limit", "hunter2-from-a-file");
    let (_worker, rest) = worker(&sandbox).await;
    let cases = [
        (
            json!({"transforms": "a", "transforms.a.type": "com.example.Unwrap"}),
            "transforms.a.type",
        ),
        (json!({"transforms": "a"}), "transforms.a.type"),
        (
            json!({"transforms": "a", "transforms.a.type": ROUTER, "transforms.a.regex": ".*"}),
            "transforms.a.replacement",
        ),
        (json!({"predicates": "p", "predicates.p.type": "HasHeaderKey"}), "predicates.p.name"),
        (
            json!({"value.converter": "JsonConverter", "value.converter.schemas.enable": "maybe"}),
            "value.converter.schemas.enable",
        ),
        (
            json!({"topic.creation.default.partitions": "3"}),
            "topic.creation.default.replication.factor",
        ),
        (json!({"aws.secret.acess.key": "hunter2"}), "aws.secret.acess.key"),
        (json!({"destination.sql.table": "t"}), "destination.sql.table"),
        (json!({"kinesis.record.limit": "${dir:mount:limit}"}), "kinesis.record.limit"),
        (json!({"name": ""}), "name"),
    ];
    for (more, key) in cases {
        let report = Report::of(&rest, &kinesis(more)).await;
        assert_eq!(report.errors().into_keys().collect::<Vec<_>>(), [key]);
        let Outcome { value, errors, .. } = &report.entry(key).value;
        assert!(!format!("{value:?} {errors:?}").contains("hunter2"), "{value:?} {errors:?}");
    }

    let secrets = [
        ("aws.secret.key.id", "hunter2"),
        ("producer.override.ssl.key.password", "hunter2"),
        ("value.converter.schema.registry.basic.auth.user.info", "me:hunter2"),
        ("value.converter.schema.registry.url", "http://me:hunter2@127.0.0.1:1"),
    ];
    let config =
        kinesis(secrets.into_iter().chain([("value.converter", "AvroConverter")]).collect());
    let report = Report::of(&rest, &config).await;
    for (key, _) in secrets {
        assert_eq!(report.entry(key).value.value.as_deref(), Some("[hidden]"), "{key}");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn the_fields_follow_the_destination_and_the_chosen_plugins() {
    let sandbox = sandbox();
    let (_worker, rest) = worker(&sandbox).await;
    let names = |report: &Report, is_wanted: fn(&Entry) -> bool| -> Vec<String> {
        let wanted = report.configs.iter().filter(|entry| is_wanted(entry));
        wanted.map(|entry| entry.value.name.clone()).collect()
    };
    // Redpanda Console's first call.
    let blank = Report::of(&rest, &json!({"connector.class": CLASS, "name": ""})).await;
    let required = names(&blank, |entry| entry.definition.required);
    assert_eq!(required, ["kinesis.stream", "name", "kafka.topic", "connector.class"]);
    let destination = blank.entry("destination.type");
    assert!(destination.definition.dependents.contains(&"destination.nats.url".into()));
    assert!(destination.value.recommended_values.len() >= 5);
    for chosen in &destination.value.recommended_values {
        let report = Report::of(&rest, &kinesis(json!({"destination.type": chosen}))).await;
        for Entry { value, .. } in &report.configs {
            let owner = match value.name.split('.').collect::<Vec<_>>()[..] {
                ["destination", owner, _, ..] => owner,
                ["topic", "creation", ..] | ["transaction", ..] => "kafka",
                _ => continue,
            };
            assert_eq!(value.visible, owner == chosen, "{} for {chosen}", value.name);
        }
    }

    let chosen = json!({
        "transforms": "route", "transforms.route.type": ROUTER, "topic.creation.groups": "big",
        "value.converter": "AvroConverter",
    });
    let report = Report::of(&rest, &kinesis(chosen)).await;
    let shown = names(&report, |entry| {
        entry.value.visible && entry.definition.group == "Transforms: route"
    });
    assert_eq!(
        shown,
        ["type", "regex", "replacement", "predicate", "negate"]
            .map(|own| format!("transforms.route.{own}"))
    );
    assert!(
        report.entry("transforms.route.type").value.recommended_values.contains(&ROUTER.into())
    );
    assert!(report.entry("value.converter.schema.registry.url").definition.required);
    assert!(report.entry("topic.creation.big.include").value.visible);
    assert!(!report.entry("input.format.array").value.visible);
    let rows = Report::of(&rest, &kinesis(json!({"input.format": "json"}))).await;
    assert!(rows.entry("input.format.array").value.visible);
    assert!(!rows.entry("output.value.field").value.visible);
}

#[tokio::test(flavor = "multi_thread")]
async fn defaults_that_are_sent_back_validate_and_change_no_record() {
    let sandbox = sandbox();
    let (_worker, rest) = worker(&sandbox).await;
    let valid = [
        json!({}),
        json!({"kinesis.stream": "arn:aws:kinesis:eu-west-1:123456789012:stream/s"}),
        json!({"value.converter": "AvroConverter", "value.converter.schema.registry.url": "http://127.0.0.1:1"}),
        json!({"transforms": "a", "transforms.a.type": "TimestampRouter"}),
        json!({"input.format": "csv"}),
        json!({"destination.type": "stdout"}),
        json!({"destination.type": "file", "destination.file.path": "out"}),
        json!({"destination.type": "nats", "destination.nats.url": "nats://127.0.0.1:1", "destination.nats.subject": "s"}),
        json!({"destination.type": "sql", "destination.sql.url": "sqlite:db", "destination.sql.table": "t", "destination.sql.on.duplicate.update": "n = 1"}),
        json!({"kinesis.stream": null, "connector.class": "CloudPubSubSourceConnector", "cps.project": "p", "cps.subscription": "s"}),
        json!({"kinesis.stream": null, "connector.class": "S2SourceConnector", "s2.basin": "my-first-basin", "s2.stream": "s", "s2.auth.token": "t"}),
    ];
    for config in valid.map(kinesis) {
        let filled = Report::of(&rest, &config).await.filled_in(&config);
        assert!(filled.as_object().unwrap().len() > 10);
        assert_eq!(Report::of(&rest, &filled).await.errors(), BTreeMap::new(), "{config}");
    }

    // Every other plugin lacks its required keys here, and its defaults must add no error to those.
    for plugin in rest.get("/connector-plugins?connectorsOnly=false").await.as_array().unwrap() {
        let class = &plugin["class"];
        let config = kinesis(match plugin["type"].as_str().unwrap() {
            "source" => json!({"connector.class": class, "kinesis.stream": null}),
            "converter" => json!({"value.converter": class}),
            "header_converter" => json!({"header.converter": class}),
            "transformation" => json!({"transforms": "a", "transforms.a.type": class}),
            _ => json!({"predicates": "p", "predicates.p.type": class}),
        });
        let bare = Report::of(&rest, &config).await;
        let filled = Report::of(&rest, &bare.filled_in(&config)).await;
        assert_eq!(filled.errors(), bare.errors(), "{class}");
        let path = format!("/connector-plugins/{}/config", class.as_str().unwrap());
        let listed: Vec<Definition> = serde_json::from_value(rest.get(&path).await).unwrap();
        listed.iter().for_each(Definition::assert_usable);
    }

    let stream = Stream::local(1).await;
    stream.put_orders(0..5).await;
    for class in [CLASS, "io.confluent.connect.kinesis.KinesisSourceConnector"] {
        let own = json!({"connector.class": class, "name": "c", "kafka.topic": "t"});
        let config = stream.connector(own);
        let report = Report::of(&rest, &config).await;
        assert_eq!(report.entry("kinesis.kpl.deaggregate").definition.default_value, None);
        let records = rest.ok("POST /offtake/preview", config.clone()).await;
        assert!(records[0].as_str().unwrap().starts_with(r#"{"schema":"#), "{records}");
        assert_eq!(rest.ok("POST /offtake/preview", report.filled_in(&config)).await, records);
    }
}
