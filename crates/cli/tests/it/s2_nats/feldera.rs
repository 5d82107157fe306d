//! Feldera's blocks and secret references, and what is refused in them.

use serde_json::{Value, json};

use super::support::{JetStream, S2Stream};
use crate::{ALONE, with_connector};

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs s2 and nats"]
async fn both_pages_blocks_carry_an_insert_and_a_delete() {
    let changes = [
        r#"{"insert": {"id": 1, "name": "alice"}}"#,
        "not json",
        r#"{"delete": {"id": 1, "name": "alice"}}"#,
    ];
    let (source, target) = (S2Stream::holding(&changes).await, JetStream::shared().await);
    let secret =
        json!({"auth_token": "${secret:kubernetes:s2/auth-token}", "start_from": "Beginning"});
    let headers = json!({"headers": [{"key": "Stage", "value": "first"}, {"key": "Stage", "value": "${env:STAGE}"}]});
    let connector = json!({
        "name": "people",
        "input": {"transport": source.transport(secret), "format": {"name": "json"}},
        "output": {
            "transport": target.transport(headers),
            "format": {"name": "json", "config": {"update_format": "insert_delete", "buffer_size_records": 1}},
        },
    });
    let sandbox =
        with_connector(&connector).env("OFFTAKE_SECRETS_DIR", "mount").env("STAGE", "live");
    sandbox.catch_up(ALONE).await.failure(2, &["mount/kubernetes/s2/auth-token cannot be read"]);

    sandbox.write("mount/kubernetes/s2/auth-token", "hunter2\n");
    let exit = sandbox.catch_up(ALONE).await.failure(0, &["skipped a bad record", "skipped=1"]);
    assert_eq!(
        target.texts().await,
        [
            "{\"insert\":{\"id\":1,\"name\":\"alice\"}}\n",
            "{\"delete\":{\"id\":1,\"name\":\"alice\"}}\n"
        ]
    );
    assert_eq!(
        target.read().await[0].headers.as_ref().unwrap().get("Stage").unwrap().as_str(),
        "live"
    );
    let stored = std::fs::read_dir(sandbox.path("offtake-state")).unwrap();
    let stored = stored.flat_map(|file| std::fs::read(file.unwrap().path())).flatten();
    assert!(
        !(String::from_utf8_lossy(&Vec::from_iter(stored)) + &*exit.stderr).contains("hunter2")
    );
}

#[tokio::test]
async fn unusable_settings_are_refused_when_the_config_is_checked() {
    let auth = "/output/transport/config/connection_config/auth";
    let headers = "/output/transport/config/headers";
    let header = |key: &str, value: &str| json!([{"key": key, "value": value}]);
    let cases = [
        ("/output/format", json!({"name": "avro"}), "key/value messages"),
        ("/output/format/config", json!({"update_format": "debezium"}), "key/value messages"),
        ("/output/format/config", json!({"buffer_size_records": 0}), "a whole number from 1"),
        ("/output/format/config", json!({"bufer_size_records": 1}), "did you mean"),
        (
            "/input/format",
            json!({"name": "csv", "config": {"delimiter": "||"}}),
            "one ASCII character",
        ),
        ("/input/format", json!("json"), r#"input.format: expected {"name""#),
        ("/input/paused", json!(true), "input.paused: is not supported"),
        ("/input/transport/name", json!("kafka_input"), "expected s2_input"),
        ("/input/transport/config/auth_token", Value::Null, "s2.auth.token: is required"),
        ("/input/transport/config/auth_token", json!("hunter\n2"), "a token of printable ASCII"),
        ("/input/transport/config/auth_token", json!("${env:UNSET}"), "the variable is not set"),
        ("/input/transport/config/basin", json!("Short"), "8 to 48"),
        ("/input/transport/config/start_from", json!({"SeqNum": -1}), "expected Beginning, Tail"),
        ("/output/transport/config/subject", json!("orders.*"), "wildcards"),
        ("/output/transport/config/subject", json!("a\r\nPUB b"), "no spaces"),
        ("/output/transport/config/publish_timeout_secs", json!(0), "a whole number from 1"),
        ("/output/transport/config/message_id", json!("random"), "content_hash, none"),
        (
            "/output/transport/config/connection_config/server_url",
            json!("nats://a:hunter2@h"),
            "auth settings",
        ),
        (auth, json!({"token": "hunter2", "nkey": "hunter3"}), "a second way to sign in"),
        (auth, json!({"jwt": "hunter2"}), "needs destination.nats.auth.nkey"),
        (auth, json!({"tokn": "hunter2"}), "did you mean"),
        (headers, header("a", "one\r\ntwo"), "line break"),
        (headers, header("a:b", "v"), "printable ASCII"),
        (headers, header("é", "v"), "printable ASCII"),
        (headers, header("", "v"), "printable ASCII"),
        (headers, header("nats-msg-id", "v"), "one id"),
        (headers, header("big", &"v".repeat(65_500)), "at most 65535"),
        (headers, json!([{"name": "a"}]), "expected a list of"),
    ];
    let valid = json!({
        "input": {
            "transport": {"name": "s2_input", "config": {"basin": "commerce", "stream": "orders", "auth_token": "hunter2", "start_from": {"SeqNum": 42}}},
            "format": {"name": "json"},
        },
        "output": {
            "transport": {"name": "nats_output", "config": {"connection_config": {"server_url": "127.0.0.1:1"}, "subject": "a"}},
            "format": {"name": "json"},
        },
    });
    assert_eq!(with_connector(&valid).run(&["validate", "c.json"]).await.success().stderr, "");
    for (path, value, complaint) in cases {
        let (mut connector, (parent, member)) = (valid.clone(), path.rsplit_once('/').unwrap());
        connector.pointer_mut(parent).unwrap()[member] = value;
        let exit =
            with_connector(&connector).run(&["validate", "c.json"]).await.failure(2, &[complaint]);
        assert!(!exit.stderr.contains("hunter"), "{}", exit.stderr);
    }
}
