//! Strimzi's resources, and other YAML, given as a file.

use offtake_testkit::kafka::Topic;
use offtake_testkit::rest::Rest;
use offtake_testkit::{services, unique};
use serde_json::json;

use crate::api::serving;
use crate::sandbox;

const CONNECTOR: &str = "\
apiVersion: kafka.strimzi.io/v1beta2
kind: KafkaConnector
metadata:
  name: lines
  labels:
    strimzi.io/cluster: shop
spec:
  class: org.apache.kafka.connect.file.FileStreamSourceConnector
  tasksMax: 1
  config:
    file: in.txt   # beside the worker
    topic: 0.10
";

fn connect(spec: &str) -> String {
    format!(
        "apiVersion: kafka.strimzi.io/v1\nkind: KafkaConnect\nmetadata:\n  name: shop\nspec:\n{spec}\n"
    )
}

#[tokio::test]
async fn a_connector_is_read_however_it_was_saved() {
    let sandbox = sandbox();
    sandbox.write("in.txt", "one\n");
    let resource = json!({
        "apiVersion": "kafka.strimzi.io/v1", "kind": "KafkaConnector", "metadata": {"name": "lines"},
        "spec": {"class": "FileStreamSource", "config": {"file": "in.txt", "topic": "0.10"}}, "status": {},
    });
    let indented: String = CONNECTOR.lines().map(|line| format!("    {line}\n")).collect();
    let utf16 = format!("\u{feff}{CONNECTOR}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    let forms: [Vec<u8>; 7] = [
        CONNECTOR.into(),
        format!("\u{feff}# café\n---\n{CONNECTOR}---\n").replace('\n', "\r\n").into(),
        utf16,
        format!("apiVersion: v1\nkind: List\nitems:\n  -\n{indented}").into(),
        indented.into(),
        resource.to_string().into(),
        format!("shared: &shared {{file: in.txt, topic: other}}\n{CONNECTOR}")
            .replace("file: in.txt   #", "<<: *shared #")
            .into(),
    ];
    for form in forms {
        sandbox.write("saved", form);
        let exit = sandbox.run(&["preview", "saved"]).await.success();
        assert_eq!((&exit.documents()[0]["topic"], &*exit.stderr), (&json!("0.10"), ""));
    }
    // Flat YAML has always been read, as `.properties`.
    sandbox.write("flat.yaml", "connector.class: FileStreamSource\nfile: in.txt\noutput.value.field:\noutput.payload: text\n");
    assert_eq!(sandbox.run(&["preview", "flat.yaml"]).await.success().documents(), ["one"]);
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs kafka"]
async fn one_file_gives_a_worker_and_its_connectors_in_their_states() {
    let (topic, sandbox, group) = (Topic::shared(1).await, sandbox(), unique("group"));
    let mut spec = format!(
        "  replicas: 3\n  image: shop/connect\n  bootstrapServers: {}\n  groupId: {group}\n",
        services::address("kafka")
    );
    let mut config =
        "  config:\n    value.converter.schemas.enable: false\n    offset.storage.partitions: 1\n"
            .to_owned();
    for kind in ["config", "offset", "status"] {
        spec += &format!("  {kind}StorageTopic: {group}-{kind}\n");
        config += &format!("    {kind}.storage.replication.factor: -1\n");
    }
    let worker = connect(&(spec + &config));
    let connector = |name: &str, field: &str| {
        let named = CONNECTOR.replace("name: lines", &format!("name: {name}"));
        named.replace("tasksMax: 1", field).replace("0.10", &topic.name)
    };
    let documents = [
        worker.clone(),
        connector("running", "tasksMax: 2"),
        connector("stopped", "state: stopped"),
        connector("paused", "pause: true"),
        "apiVersion: v1\nkind: Secret\nstringData:\n  password: hunter2\n".into(),
    ];
    sandbox.write("shop.yaml", documents.join("---\n"));
    sandbox.write("in.txt", "one\n");
    let (mut process, rest) = serving(&sandbox, &["shop.yaml"]).await;
    for (name, state) in [("running", "RUNNING"), ("stopped", "STOPPED"), ("paused", "PAUSED")] {
        rest.status_when(name, |status| status["connector"]["state"] == state).await;
    }
    assert_eq!(rest.get("/connectors/running/config").await["tasks.max"], "2");
    process.until("the line", async |_| topic.count().await == 1).await;
    let warnings = [
        "shop.yaml: KafkaConnect shop: spec: these fields have no effect without Strimzi: replicas, image",
        "shop.yaml: its resources of other kinds are left out (Secret)",
    ];
    process.terminate().await.failure(0, &warnings);
    // Strimzi's default converter is JSON.
    assert_eq!(topic.read().await.iter().map(|line| line.json()).collect::<Vec<_>>(), ["one"]);

    sandbox.run(&["distributed", "shop.yaml"]).await.failure(2, &["create connectors over REST"]);
    sandbox.write("worker.yaml", worker);
    let mut process = sandbox.spawn(&["distributed", "worker.yaml", "--listen", "127.0.0.1:0"]);
    assert_eq!(Rest::of(&mut process).await.get("/connectors").await, json!([]));
    process.terminate().await.success();
}

#[tokio::test]
async fn what_cannot_be_read_gets_one_message_that_quotes_no_value() {
    let sandbox = sandbox();
    let secured = "  bootstrapServers: 127.0.0.1:1
  tls:
    trustedCertificates:
      - {secretName: ca, certificate: ca.crt}
  authentication:
    type: scram-sha-512
    passwordSecret: {secretName: user, password: hunter2}";
    let doubling: String =
        (0..40).map(|n| format!("a{}: &a{} [*a{n}, *a{n}]\n", n + 1, n + 1)).collect();
    let with_setting = |line: &str| format!("{CONNECTOR}{line}\n");
    for (content, message) in [
        (connect(secured), "KafkaConnect shop: spec.tls and spec.authentication cannot be read"),
        (connect("  config: {}"), "spec.bootstrapServers: is required"),
        (CONNECTOR.replace("KafkaConnector", "KafkaTopic"), "other kinds (KafkaTopic)"),
        (CONNECTOR.replace("  name: lines\n", ""), "metadata.name: is required"),
        (
            CONNECTOR.replace("tasksMax: 1", "tasksMax: many"),
            "KafkaConnector lines: tasks.max: found \"many\"",
        ),
        (CONNECTOR.replace("name: lines", "name: {{ .Release.Name }}"), "render it first"),
        (with_setting("  errors.tolerance: all"), "errors.tolerance: stands outside spec.config"),
        (with_setting("state: stopped"), "state: stands outside spec"),
        (with_setting("    transforms: [hunter2]"), "transforms: found a map or a list"),
        (with_setting("    file: hunter2"), "line 13: this key is set a second time"),
        (with_setting("    password: !hunter2"), "begins with ! needs quotes"),
        (with_setting("    password: \"hunter2"), "is not valid YAML: line 13"),
        (with_setting(&format!("a0: &a0 x\n{doubling}")), "its aliases expand too far"),
        (with_setting(&format!("deep: {}", "[".repeat(100_000))), "is not valid YAML"),
        (
            "services:\n  connect:\n    environment:\n      - PASSWORD=hunter2\n".into(),
            "with --env",
        ),
        ("- name: lines\n  password: hunter2\n".into(), "is YAML with no apiVersion"),
    ] {
        sandbox.write("bad.yaml", content);
        let exit = sandbox.run(&["validate", "bad.yaml"]).await.failure(2, &[message, "1 error"]);
        assert!(
            !exit.stderr.contains("warning") && !exit.stderr.contains("hunter2"),
            "{}",
            exit.stderr
        );
    }
}
