//! Config files, good and bad.

use offtake_testkit::kinesis::Stream;
use offtake_testkit::merged;
use offtake_testkit::process::NOWHERE;
use serde_json::{Value, json};

use crate::{sandbox, with_connector};

fn connector(more: Value) -> Value {
    merged(json!({"connector.class": "KinesisSourceConnector", "kinesis.stream": "s"}), more)
}

#[tokio::test(flavor = "multi_thread")]
async fn every_form_and_encoding_of_a_file_gives_the_same_records() {
    let stream = Stream::local(1).await;
    stream.put("k", b"{\"a\":1}").await;
    let flat = stream.connector(json!({"tasks.max": 2, "output.topic": false, "output.value.merge": " Data ", "kinesis.position": "trim_horizon "}));
    let line = |(key, value): (&String, &Value)| {
        format!("  {key} = {}\r\n", value.as_str().map_or(value.to_string(), String::from))
    };
    let properties: String = flat.as_object().unwrap().iter().map(line).collect();
    let sandbox = with_connector(&flat);
    let expected = sandbox.run(&["preview", "c.json"]).await.success().documents();
    assert_eq!((&expected[0]["value"]["data"], expected[0].get("topic")), (&json!({"a": 1}), None));
    for text in [
        format!("{:#}", json!({"name": "n", "config": flat})).replace('\n', "\r\n"),
        format!("# café\r\n{properties}"),
    ] {
        let marked = format!("\u{feff}{text}");
        for bytes in
            [marked.encode_utf16().flat_map(u16::to_le_bytes).collect(), marked.into_bytes()]
        {
            sandbox.write("saved.txt", bytes);
            assert_eq!(
                sandbox.run(&["preview", "saved.txt"]).await.success().documents(),
                expected
            );
        }
    }
}

#[tokio::test]
async fn every_problem_of_every_file_is_reported_and_nothing_starts() {
    let sandbox = with_connector(&connector(json!({
        "kinesis.stream": null, "kinesis.straem": "s", "kinesis.record.limit": 10001, "kinesis.position": "EARLIEST",
        "kinesis.region": "Ireland", "output.value.field": "payload", "aws.secret.acess.key": "hunter2", "owner": "team",
        "kinesis.credentials.provider.class": "com.example.Vault", "producer.override.partitioner.class": "com.example.Mine",
    })));
    sandbox.write("w.properties", format!("bootstrap.servers={NOWHERE}\nproducer.acks=0\nvalue.converter=com.example.Mine\nplugin.path=/x"));
    let mentions = [
        "error: c.json: kinesis.straem: is not a known key; did you mean kinesis.stream?",
        "error: c.json: kinesis.stream: is required",
        "error: c.json: kinesis.record.limit: found \"10001\"; expected a whole number from 1 to 10000",
        "error: c.json: kinesis.position: found \"EARLIEST\"; expected one of TRIM_HORIZON, LATEST, AT_TIMESTAMP",
        "error: c.json: kinesis.region: found \"Ireland\"",
        "error: c.json: output.value.field: found \"payload\"; expected \"data\"",
        "error: c.json: kinesis.credentials.provider.class: found \"com.example.Vault\"",
        "error: c.json: producer.override.partitioner.class: is not supported",
        "error: c.json: kafka.topic: is required",
        "warning: c.json: owner: is not a known key",
        "error: w.properties: producer.acks: found \"0\"",
        "error: w.properties: value.converter: found \"com.example.Mine\"; expected one of org.apache.kafka.connect.json.JsonConverter",
        "warning: w.properties: plugin.path: has no effect",
        "error: absent.json: cannot be read",
    ];
    for command in ["validate", "standalone"] {
        let exit = sandbox
            .run(&[command, "c.json", "absent.json", "w.properties"])
            .await
            .failure(2, &mentions);
        assert!(!exit.stderr.contains("hunter2") && !sandbox.path("offtake-state").exists());
    }
}

#[tokio::test]
async fn unusable_files_are_refused_without_quoting_them() {
    let sandbox = sandbox();
    let cases: [(Vec<u8>, _); 7] = [
        (vec![b' '; (1 << 20) + 1], "limit of 1 MiB"),
        (
            format!("{{\"a\":{}{}}}", "[".repeat(400_000), "]".repeat(400_000)).into(),
            "found an object or array",
        ),
        (b"{\n\"aws.secret.access.key\": \"hunter2\",\n}".into(), "line 3"),
        (b"[\"hunter2\"]".into(), "expected one JSON object"),
        (b"\x89PNG\r\n\0\0".into(), "is not text"),
        (Vec::new(), "holds no settings"),
        (
            connector(json!({"destination.file.path": "out"})).to_string().into(),
            "applies only with destination.type=file",
        ),
    ];
    for (content, complaint) in cases {
        sandbox.write("bad", content);
        assert!(
            !sandbox
                .run(&["validate", "bad"])
                .await
                .failure(2, &[complaint])
                .stderr
                .contains("hunter2")
        );
    }
}

#[tokio::test]
async fn two_connectors_may_not_share_a_name() {
    let sandbox = with_connector(&connector(json!({})));
    sandbox.write_json("other.json", &connector(json!({"name": "c"})));
    sandbox
        .catch_up(&["c.json", "other.json"])
        .await
        .failure(2, &["other.json: name:", "share offsets"]);
}

#[tokio::test(flavor = "multi_thread")]
async fn providers_resolve_references_within_their_allow_lists() {
    let stream = Stream::local(1).await;
    stream.put("k", b"1").await;
    let references = json!({"kinesis.stream": "${file:secrets/aws.properties:stream}", "kafka.topic": "${env:APP_STAGE}-${dir:secrets:suffix}"});
    let sandbox = with_connector(&stream.connector(references)).env("APP_STAGE", "live");
    let providers = "config.providers=file,dir,env\n\
        config.providers.file.class=org.apache.kafka.common.config.provider.FileConfigProvider\n\
        config.providers.file.param.allowed.paths=secrets\n\
        config.providers.dir.class=org.apache.kafka.common.config.provider.DirectoryConfigProvider\n\
        config.providers.env.class=org.apache.kafka.common.config.provider.EnvVarConfigProvider\n\
        config.providers.env.param.allowlist.pattern=APP_.*";
    sandbox.write("w.properties", providers);
    sandbox.write("secrets/aws.properties", format!("stream={}", stream.name));
    sandbox.write("secrets/suffix", "orders");
    assert_eq!(
        sandbox.catch_up(crate::TO_KAFKA).await.success().documents()[0]["topic"],
        "live-orders"
    );

    let outside = json!({"kinesis.stream": "${file:secrets/../w.properties:config.providers}", "kafka.topic": "${env:HOME}", "tasks.max": "${dir:secrets:suffix}"});
    sandbox.write_json("c.json", &stream.connector(outside));
    sandbox
        .catch_up(crate::TO_KAFKA)
        .await
        .failure(2, &["allowed.paths", "allowlist.pattern", "tasks.max: found a hidden value"]);
}
