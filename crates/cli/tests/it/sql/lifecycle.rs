//! Starting, stopping, altering and dropping pipelines, and the shell around them.

use std::io::Write;
use std::os::unix::fs::PermissionsExt;
use std::process::Stdio;

use offtake_testkit::kinesis::Stream;
use offtake_testkit::services;
use serde_json::json;

use super::support::{Bench, ORDERS_TABLE, load_data, payloads, stream_of};
use crate::{ALONE, sandbox};

async fn with_pipeline(stream: &Stream) -> Bench {
    let bench = Bench::sqlite();
    bench
        .run(&format!("{ORDERS_TABLE}; CREATE PIPELINE p {} INTO TABLE orders", payloads(stream)))
        .await
        .success();
    bench
}

#[tokio::test(flavor = "multi_thread")]
async fn a_started_pipeline_outlives_its_process_and_others_query_meanwhile() {
    let stream = Stream::local(2).await;
    let bench = with_pipeline(&stream).await;
    let mut worker = bench.spawn("START PIPELINE p", &[]);
    stream.put_orders(0..10).await;
    worker.until("the rows", async |_| bench.count("orders").await == 10).await;
    assert_eq!(
        bench.rows("SHOW PIPELINES; SELECT COUNT(*) FROM orders").await,
        ["p|Running", "10"]
    );
    assert_eq!(bench.sandbox.offsets().await.len(), 2);
    bench.run("START PIPELINE p").await.failure(1, &["pipeline p is already running"]);
    worker.kill().await;

    stream.put_orders(10..20).await;
    bench.catch_up("").await.success();
    assert_eq!(bench.order_ids().await, Vec::from_iter(0..20));
    bench
        .run("START PIPELINE p; START PIPELINE IF NOT RUNNING p;\nSTART PIPELINE p")
        .await
        .failure(1, &["line 2: pipeline p is already running"]);
    bench.run("TEST PIPELINE p").await.failure(1, &["stop it first"]);
    bench
        .run("STOP ALL PIPELINES; STOP PIPELINE IF RUNNING p;\nSTOP PIPELINE p")
        .await
        .failure(1, &["line 2: pipeline p is already stopped"]);
    stream.put_orders(20..30).await;
    bench.catch_up("").await.success();
    assert_eq!(bench.count("orders").await, 20);
}

#[tokio::test(flavor = "multi_thread")]
async fn offsets_can_be_tested_from_moved_kept_and_dropped() {
    let stream = Stream::local(1).await;
    let mut numbers = Vec::new();
    for id in 0..3 {
        numbers.push(stream.put("key", json!({"id": id}).to_string().as_bytes()).await);
    }
    let bench = with_pipeline(&stream).await;
    let loaded_after = async |statement: &str| {
        bench.rows(&format!("DELETE FROM orders; {statement}; START PIPELINE p FOREGROUND; SELECT id FROM orders")).await.concat()
    };
    assert_eq!(
        bench.rows("TEST PIPELINE p LIMIT 2; SELECT COUNT(*) FROM orders").await,
        ["0|NULL|NULL", "1|NULL|NULL", "0"]
    );
    assert_eq!(loaded_after("").await, "012");
    assert_eq!(loaded_after("TEST PIPELINE p").await, "");
    let create = format!("PIPELINE p {} INTO TABLE orders", payloads(&stream));
    assert_eq!(loaded_after(&format!("CREATE OR REPLACE {create}")).await, "");
    bench.run(&format!("CREATE {create}")).await.failure(1, &["already exists"]);

    let move_to = |number: &str| {
        let offsets = json!([{"partition": {"shardId": "shardId-000000000000"}, "offset": {"sequenceNumber": number}}]);
        format!("ALTER PIPELINE p SET OFFSETS '{offsets}'")
    };
    bench.run(&move_to("soon")).await.failure(1, &["a Kinesis partition is"]);
    assert_eq!(loaded_after(&move_to(&numbers[0])).await, "12");
    assert_eq!(loaded_after("ALTER PIPELINE p SET OFFSETS EARLIEST").await, "012");
    // The emulator keeps arrival times in whole seconds.
    let next_second = async || tokio::time::sleep(std::time::Duration::from_millis(1100)).await;
    next_second().await;
    bench.run("ALTER PIPELINE p SET OFFSETS LATEST").await.success();
    next_second().await;
    stream.put_orders(3..4).await;
    assert_eq!(loaded_after("").await, "3");
    assert_eq!(
        loaded_after(&format!("DROP PIPELINE p; DROP PIPELINE IF EXISTS p; CREATE {create}")).await,
        "0123"
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn credentials_are_masked_kept_private_and_not_written_to_the_database() {
    let stream = stream_of(&[r#"{"id": 1}"#]).await;
    let config =
        stream.connector(json!({"output.value.field": "data", "aws.secret.access.key": "hunter2"}));
    let sandbox = sandbox();
    let script = format!(
        r#"CREATE INFERRED PIPELINE p {} CREDENTIALS '{{"kafka.topic": "hunter3"}}';
        ALTER PIPELINE p SET CREDENTIALS ::aws.session.token = 'hunter4';
        ALTER PIPELINE p SET CONFIG '{}';
        START PIPELINE p FOREGROUND; SHOW CREATE PIPELINE p"#,
        load_data(&config),
        stream.connector(
            json!({"output.value.field": "data", "tasks.max": 2, "aws.secret.access.key": null})
        ),
    );
    // As Notepad saves it.
    sandbox.write("p.sql", format!("\u{feff}{}", script.replace('\n', "\r\n")));
    let exit = sandbox.run(&["sql", "-f", "p.sql"]).await.failure(0, &["1 records"]);
    let shown = exit.stdout();
    assert!(
        shown.contains(r#""aws.session.token":"<redacted>""#)
            && shown.contains(r#""tasks.max":"2""#),
        "{shown}"
    );
    assert!(!(shown + &exit.stderr).contains("hunter"));
    for file in std::fs::read_dir(sandbox.path("offtake-state")).unwrap().flatten() {
        let holds_secrets =
            String::from_utf8_lossy(&std::fs::read(file.path()).unwrap()).contains("hunter");
        assert_eq!(holds_secrets, file.file_name() == "connectors.json");
        assert!(!holds_secrets || file.metadata().unwrap().permissions().mode() & 0o077 == 0);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_statement_that_cannot_work_is_refused_before_anything_is_stored() {
    let (bench, source) = (Bench::sqlite(), payloads(&Stream::local(1).await));
    bench.run(ORDERS_TABLE).await.success();
    let cases = [
        (format!("{source} INTO TABLE missing"), "table missing does not exist"),
        (
            format!("{source} INTO TABLE orders (idd <- id)"),
            "no column idd; it has id, event, amount",
        ),
        (
            format!("{source} INTO TABLE orders\n IGNORE"),
            "line 2, column 2: IGNORE is not supported",
        ),
        (
            format!("{} INTO TABLE orders", source.replace("kinesis.stream", "kinesis.steam")),
            "did you mean kinesis.stream",
        ),
        ("AS LOAD DATA KAFKA 'host/topic'".into(), "LOAD DATA KAFKA is not supported"),
    ];
    for (rest, cause) in cases {
        bench
            .run(&format!("CREATE PIPELINE p {rest}; DROP TABLE orders"))
            .await
            .failure(1, &[cause]);
    }
    assert_eq!(bench.rows("SHOW PIPELINES; SELECT COUNT(*) FROM orders").await, ["0"]);
    bench.sandbox.run(&["sql", "--db", "oracle://x", "-e", ""]).await.failure(2, &["sqlite:PATH"]);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_failed_pipeline_ends_the_run_and_can_be_started_again() {
    let bench =
        with_pipeline(&stream_of(&[r#"{"id": 1}"#, r#"{"id": "x"}"#, r#"{"id": 2}"#]).await).await;
    bench.run("START PIPELINE p").await.failure(1, &["pipeline p failed", "column id"]);
    bench
        .catch_up("ALTER PIPELINE p SET CONFIG ::errors.tolerance = 'all'; START FAILED PIPELINES")
        .await
        .success();
    assert_eq!(bench.order_ids().await, [1, 2]);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_connector_file_loads_a_table_too() {
    let (bench, stream) = (Bench::sqlite(), Stream::local(2).await);
    stream.put_orders(0..100).await;
    let example = std::fs::read(
        services::repository().join("connectors/database/examples/orders-to-sqlite.json"),
    )
    .unwrap();
    let example: serde_json::Value = serde_json::from_slice(&example).unwrap();
    let config = offtake_testkit::merged(
        example["config"].clone(),
        stream.connector(json!({"destination.sql.url": bench.url})),
    );
    bench.sandbox.write_json("c.json", &config);
    bench.sandbox.catch_up(ALONE).await.failure(1, &["table orders does not exist"]);
    bench.query("CREATE TABLE orders (id BIGINT, amount DOUBLE, placed_at DATETIME)").await;
    for _ in 0..2 {
        bench.sandbox.catch_up(ALONE).await.success();
        assert_eq!(bench.count("orders WHERE placed_at > '2020-01-01 00:00:00'").await, 100);
    }
}

#[test]
fn piped_statements_run_as_they_arrive() {
    let sandbox = sandbox();
    let mut shell = sandbox
        .command(&["sql", "--json"])
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .spawn()
        .unwrap();
    shell
        .stdin
        .take()
        .unwrap()
        .write_all(b"SELECT ';'\n AS a; SELECT 2 AS b;\nSELECT 3 AS c")
        .unwrap();
    assert_eq!(
        shell.wait_with_output().unwrap().stdout,
        b"{\"a\":\";\"}\n{\"b\":\"2\"}\n{\"c\":\"3\"}\n"
    );
}

#[tokio::test]
#[ignore = "needs python"]
async fn at_a_terminal_the_shell_survives_errors_and_interrupts_and_keeps_history() {
    let typist = r#"
import os, pty, signal, sys
signal.alarm(120)
def session(*exchanges):
    pid, terminal = pty.fork()
    if pid == 0:
        os.execve(sys.argv[1], ["offtake", "sql", "--state-dir", sys.argv[2]], {"TERM": "xterm"})
    seen = b""
    for keys, answer in exchanges:
        for awaited, typed in [(b"offtake> ", keys), (answer, b"")]:
            while awaited not in seen:
                seen += os.read(terminal, 4096)
            seen = seen[seen.index(awaited) + len(awaited):]
            os.write(terminal, typed)
            if b"RECURSIVE" in typed:
                while b"| started" not in seen:
                    seen += os.read(terminal, 4096)
                os.write(terminal, b"\x03")
    print(os.waitpid(pid, 0)[1])
endless = b"SELECT 'started';" + 2 * b" WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i FROM n) SELECT COUNT(*) FROM n;" + b"\r"
session((b"SELEC 1;\r", b"syntax error"), (endless, b"interrupted"), (b"SELECT 6 * 7;\r", b"| 42 "),
        (b"ALTER PIPELINE p SET CREDENTIALS '{\"k\": \"hunter2\"}';\r", b"no pipeline p"), (b"exit\r", b""))
session((b"\x1b[A\r", b"| 42 "), (b"\x04", b""))
"#;
    let sandbox = sandbox();
    let state = sandbox.path("state");
    assert_eq!(
        services::python(typist, &[env!("CARGO_BIN_EXE_offtake"), state.to_str().unwrap()]).await,
        "0\n0\n"
    );
    assert!(!sandbox.read("state/history").contains("hunter2"));
}
