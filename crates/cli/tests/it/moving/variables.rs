//! A worker's settings as `CONNECT_*` variables.

use offtake_testkit::kafka::Topic;
use offtake_testkit::process::{NOWHERE, Sandbox};
use offtake_testkit::rest::Rest;
use offtake_testkit::unique;
use serde_json::json;

use super::file_stream::source;
use crate::sandbox;

/// What Kubernetes adds to a pod for Services named `connect` and `connect-api`.
const SERVICE_LINKS: [(&str, &str); 7] = [
    ("CONNECT_PORT", "tcp://127.0.0.1:1"),
    ("CONNECT_PORT_8083_TCP", "tcp://127.0.0.1:1"),
    ("CONNECT_PORT_8083_TCP_PORT", "8083"),
    ("CONNECT_SERVICE_HOST", "127.0.0.1"),
    ("CONNECT_SERVICE_PORT", "8083"),
    ("CONNECT_SERVICE_PORT_TLS", "8443"),
    ("CONNECT_API_SERVICE_HOST", "127.0.0.1"),
];

fn with(variables: &[(&str, &str)]) -> Sandbox {
    variables.iter().fold(sandbox(), |sandbox, (name, value)| sandbox.env(name, value))
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs kafka"]
async fn a_cluster_starts_from_the_variables_of_a_compose_file() {
    let (topic, group) = (Topic::shared(1).await, unique("group"));
    let mut sandbox = with(&SERVICE_LINKS)
        .env("CONNECT_BOOTSTRAP_SERVERS", &topic.servers)
        .env("CONNECT_GROUP_ID", &group)
        .env("CONNECT_KEY_CONVERTER", "org.apache.kafka.connect.storage.StringConverter")
        .env("CONNECT_VALUE_CONVERTER", "org.apache.kafka.connect.json.JsonConverter")
        .env("CONNECT_VALUE_CONVERTER_SCHEMAS_ENABLE", "false")
        .env("CONNECT_REST_ADVERTISED_HOST_NAME", "connect")
        .env("CONNECT_REST_PORT", "0")
        .env("CONNECT_REST_READABLE_PATHS", ".")
        .env("CONNECT_OFFSET_STORAGE_PARTITIONS", "1")
        .env("CONNECT_PLUGIN_PATH", "/usr/share/java")
        .env("CONNECT_LOG4J_LOGGERS", "org.reflections=ERROR")
        .env("CONNECT_LOG4J_ROOT_LOGLEVEL", "DEBUG");
    for kind in ["CONFIG", "OFFSET", "STATUS"] {
        sandbox = sandbox
            .env(&format!("CONNECT_{kind}_STORAGE_TOPIC"), format!("{group}-{kind}"))
            .env(&format!("CONNECT_{kind}_STORAGE_REPLICATION_FACTOR"), "1");
    }
    sandbox.write("in.txt", "one\n");
    let mut worker = sandbox.spawn(&["distributed"]);
    let announced = Rest::announced_by(&mut worker).await.url;
    let port = announced.strip_prefix("http://0.0.0.0:").expect(&announced);
    let rest = Rest::new(&format!("http://127.0.0.1:{port}"));
    worker.until("its health", async |_| rest.is_healthy().await).await;

    rest.create("lines", source(json!({"topic": topic.name}))).await;
    let status = rest.until_state("lines", "RUNNING", 1).await;
    assert_eq!(status["tasks"][0]["worker_id"], format!("connect:{port}"));
    assert_eq!(rest.get("/admin/loggers/root").await["level"], "DEBUG");
    worker.until("the line", async |_| topic.count().await == 1).await;
    assert_eq!(topic.read().await[0].json(), "one");

    let log = worker.terminate().await.success().stderr;
    let warnings = log.lines().filter_map(|line| line.strip_prefix("warning: ")?.split(':').next());
    let mut warnings: Vec<_> = warnings.collect();
    warnings.sort_unstable();
    assert_eq!(warnings, ["CONNECT_LOG4J_LOGGERS", "CONNECT_PLUGIN_PATH"]);
}

#[tokio::test]
async fn names_and_values_are_read_as_the_image_reads_them() {
    let sandbox = with(&[
        ("CONNECT_CONFIG_PROVIDERS", "a-b,\\\n    c_d\n"),
        ("CONNECT_CONFIG_PROVIDERS_A___B_CLASS", "EnvVarConfigProvider"),
        ("CONNECT_CONFIG_PROVIDERS_C__D_CLASS", "EnvVarConfigProvider"),
        ("CONNECT_CONFIG_PROVIDERS_C__D_PARAM_ALLOWLIST_PATTERN", r"PART\\d"),
        ("CONNECT_OFFSET_STORAGE_FILE_FILENAME", "kept.offsets"),
        // From a Service named `connect-rest`.
        ("CONNECT_REST_PORT", "tcp://127.0.0.1:1"),
        ("PART1", "first"),
        ("PART2", "second"),
    ]);
    sandbox.write("in.txt", "one\n");
    sandbox.write_json("c.json", &source(json!({"topic": "${a-b:PART1}.${c_d:PART2}"})));
    let checked = sandbox.run(&["validate", "--env", "c.json"]).await.success();
    assert_eq!((&*checked.stdout(), &*checked.stderr), ("environment: ok\nc.json: ok\n", ""));

    let exit = sandbox.catch_up(&["--env", "c.json"]).await.success();
    assert_eq!(exit.documents()[0]["topic"], "first.second");
    assert!(sandbox.path("kept.offsets").exists() && !exit.stderr.contains("REST API at"));
    sandbox.catch_up(&["c.json"]).await.failure(2, &["does not list its provider"]);
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs kafka"]
async fn offsets_are_found_where_the_variables_put_them() {
    let topic = Topic::shared(1).await;
    let sandbox = with(&[
        ("CONNECT_BOOTSTRAP_SERVERS", &topic.servers),
        ("CONNECT_OFFSET_STORAGE_TOPIC", &unique("offsets")),
        ("CONNECT_OFFSET_STORAGE_PARTITIONS", "1"),
        ("CONNECT_OFFSET_STORAGE_REPLICATION_FACTOR", "1"),
    ]);
    sandbox.write("in.txt", "one\n");
    sandbox.write_json("c.json", &source(json!({"topic": topic.name})));
    sandbox.catch_up(&["--env", "c.json"]).await.success();
    assert_eq!(sandbox.offsets().await[0]["value"], json!({"position": 4}));

    let folder = sandbox.path("offtake-state");
    let elsewhere = sandbox.sibling();
    let listing = elsewhere.run(&["offsets", "--state-dir", folder.to_str().unwrap()]).await;
    listing.failure(1, &["CONNECT_* variables; set them here too"]);
}

#[tokio::test]
async fn messages_name_the_variable() {
    let sandbox = with(&[
        ("CONNECT_BOOTSTRAP_SERVERS", NOWHERE),
        ("CONNECT_GROUP_IDD", "g"),
        ("CONNECT_PRODUCER_ACKS", "0"),
        ("CONNECT_REST_HOST_NAME", "no host"),
        ("CONNECT_SASL_JAAS_CONFIG", "PlainLoginModule required\nhunter2"),
    ]);
    let mentions = [
        "error: CONNECT_GROUP_IDD: is not a known key; did you mean CONNECT_GROUP_ID?",
        "error: CONNECT_PRODUCER_ACKS: found \"0\"",
        "error: CONNECT_REST_HOST_NAME: found \"http://no host:8083\"",
        "error: CONNECT_SASL_JAAS_CONFIG: has several lines",
    ];
    for command in [&["validate", "--env"][..], &["standalone", "--env"], &["distributed"]] {
        assert!(!sandbox.run(command).await.failure(2, &mentions).stderr.contains("hunter2"));
    }
    let required =
        ["GROUP_ID", "CONFIG_STORAGE_TOPIC", "OFFSET_STORAGE_TOPIC", "STATUS_STORAGE_TOPIC"]
            .map(|name| format!("error: CONNECT_{name}: is required"));
    sandbox.run(&["distributed"]).await.failure(2, &required.each_ref().map(String::as_str));

    let sandbox = with(&[("CONNECT_REST_PORT", "http")]);
    sandbox.write("w.properties", "offset.flush.interval.ms=5");
    let mentions =
        ["CONNECT_REST_PORT: found \"http\"", "w.properties: is a worker's file, but --env"];
    sandbox.run(&["standalone", "--env", "w.properties"]).await.failure(2, &mentions);

    let sandbox = with(&SERVICE_LINKS);
    sandbox.run(&["distributed"]).await.failure(2, &["give the worker's file, or set CONNECT_"]);
    sandbox.run(&["validate", "--env"]).await.failure(2, &["no CONNECT_* variable is set"]);
}
