//! Files that cannot grow. The system cuts a write short at a size limit as it does on a full disk.

use offtake_testkit::kinesis::Stream;
use offtake_testkit::orders::{self, Audit};
use offtake_testkit::process::{Process, Sandbox};
use offtake_testkit::rest::Rest;
use offtake_testkit::{merged, services};
use serde_json::{Value, json};

use crate::s2_nats::support::rows;

const SENT: u64 = 3000;
/// Far less than the orders take in any format, and more than the log and the state do.
const LIMIT: &str = "10001";

fn limit_files(worker: &Process, bytes: &str) {
    let arguments = [format!("--pid={}", worker.id()), format!("--fsize={bytes}:")];
    assert!(std::process::Command::new("prlimit").args(arguments).status().unwrap().success());
}

/// Runs into the limit, and goes on in the same process once that is lifted. Returns its stdout.
async fn outgrow(settings: Value) -> (Sandbox, String) {
    let stream = Stream::local(1).await;
    let sandbox = Sandbox::new("/bin/sh");
    sandbox.write_json("c.json", &stream.connector(settings));
    let offtake = env!("CARGO_BIN_EXE_offtake");
    let script = r#"trap "" XFSZ; exec "$0" standalone --listen 127.0.0.1:0 c.json"#;
    let mut worker = sandbox.spawn(&["-c", script, offtake]);
    let rest = Rest::of(&mut worker).await;
    limit_files(&worker, LIMIT);
    rest.until_state("c", "RUNNING", 1).await;
    rest.tell("PUT /connectors/c/pause").await;
    rest.until_state("c", "PAUSED", 1).await;
    stream.put_orders(0..SENT - 1).await;
    let last = stream.put("key", &orders::payload(SENT - 1)).await;
    rest.tell("PUT /connectors/c/resume").await;
    let status = rest.status_when("c", |status| status["tasks"][0]["state"] == "FAILED").await;
    let trace = status["tasks"][0]["trace"].as_str().unwrap();
    assert!(trace.contains("cannot write to") && trace.contains("File too large"), "{trace}");
    assert!(!sandbox.path("out/.unfinished").exists());

    limit_files(&worker, "unlimited");
    rest.tell("POST /connectors/c/tasks/0/restart").await;
    let is_done = async |_: &_| rest.get("/connectors/c/offsets").await.to_string().contains(&last);
    worker.until("the last offset", is_done).await;
    let printed = worker.terminate().await.success().stdout();
    (sandbox, printed)
}

fn to_file(more: Value) -> Value {
    merged(json!({"destination.type": "file", "destination.file.path": "out"}), more)
}

#[tokio::test(flavor = "multi_thread")]
async fn no_line_is_lost_or_torn_in_a_file() {
    let (sandbox, _) = outgrow(to_file(json!({"output.value.field": "data"}))).await;
    Audit::of(0..SENT, orders::ids(&sandbox.read("out"))).assert_exactly_once();
}

#[tokio::test(flavor = "multi_thread")]
async fn no_line_is_lost_or_torn_on_stdout() {
    let (_, printed) = outgrow(json!({"output.value.field": "data"})).await;
    Audit::of(0..SENT, orders::ids(&printed)).assert_at_least_once();
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs python"]
async fn no_row_is_lost_in_a_parquet_folder() {
    let parquet = json!({"output.format": "parquet"});
    for roll in [json!({}), json!({"destination.file.roll.bytes": 1_000_000})] {
        let (sandbox, _) = outgrow(rows(to_file(merged(parquet.clone(), roll)))).await;
        let script = "import duckdb, sys; print(*[id for id, in duckdb.read_parquet(sys.argv[1] + '/*.parquet').select('id').order('id').fetchall()])";
        let ids = services::python(script, &[sandbox.path("out").to_str().unwrap()]).await;
        Audit::of(0..SENT, ids.split_whitespace().map(|id| id.parse().unwrap()))
            .assert_at_least_once();
    }
}
