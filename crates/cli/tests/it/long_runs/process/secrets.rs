//! Secrets in statements, in URLs, and in what servers echo.

use axum::http::StatusCode;
use offtake_testkit::kinesis::Stream;
use offtake_testkit::{merged, serve, services};
use serde_json::{Value, json};

use crate::api::serving;
use crate::{ALONE, sandbox, with_connector};

async fn assert_misspellings_are_masked(database: &str) {
    for statement in [
        r#"CREATE PIPLINE p AS LOAD DATA CONNECTOR 'c' CREDENTIALS '{"k": "hunter2"}' INTO TABLE t"#,
        r#"CREATE PIPLINE p CONFIG '{"kinesis.proxy.url": "http://me:hunter2@proxy"}'"#,
        r#"CREATE PIPLINE p CREDENTAILS '{"aws.secret.access.key": "hunter2"}'"#,
        "ALTER PIPLINE p SET CREDENTIALS ::k = 'hunter2'",
        // The database quotes from the string on.
        r#"SELECT 1 CREDENTIALS '{"k": "hunter2"}'"#,
    ] {
        let exit = sandbox().run(&["sql", "--db", database, "-e", statement]).await;
        let log = exit.failure(1, &["syntax"]).stderr;
        assert!(!log.contains("hunter"), "{log}");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn sqlite_echoes_no_secret_of_a_misspelt_statement() {
    assert_misspellings_are_masked("sqlite:test.db").await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs postgres and mariadb"]
async fn servers_echo_no_secret_of_a_misspelt_statement() {
    for service in ["postgres", "mariadb"] {
        assert_misspellings_are_masked(&services::address(service)).await;
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_password_in_a_url_is_not_shown_and_the_config_still_reads_back() {
    let stream = Stream::local(1).await;
    let proxy = format!("http://me:hunter2@{}", offtake_testkit::process::NOWHERE);
    let config = stream.connector(json!({
        "kinesis.proxy.url": proxy,
        "kinesis.base.url": format!("{}/?api_key=hunter3", stream.endpoint),
    }));
    let sandbox = sandbox();
    let script = format!(
        "CREATE TABLE t (v TEXT); CREATE PIPELINE p AS LOAD DATA CONNECTOR 'KinesisSource' CONFIG '{config}' INTO TABLE t (v <- topic); SHOW CREATE PIPELINE p"
    );
    let shown = sandbox.run(&["sql", "-e", &script]).await.success().stdout();
    assert!(shown.contains(r#""kinesis.proxy.url":"<redacted>""#), "{shown}");
    assert!(shown.contains(&stream.name) && !shown.contains("hunter"), "{shown}");

    let (_worker, rest) = serving(&sandbox, &[]).await;
    let details = rest.get("/offtake/connectors/p").await;
    let named = merged(config, json!({"name": "c"}));
    let report = rest.ok("PUT /connector-plugins/KinesisSource/config/validate", named).await;
    assert!(!format!("{details} {report}").contains("hunter"), "{details} {report}");
    assert_eq!(rest.get("/connectors/p/config").await["kinesis.proxy.url"], proxy);
}

/// A Kinesis that refuses every call with `message`.
async fn echoing(status: StatusCode, message: &'static str) -> Value {
    let body = json!({"__type": "EchoException", "message": message}).to_string();
    let endpoint = serve(axum::Router::new().fallback(async move || (status, body))).await;
    Stream::existing(&endpoint, "orders").connector(json!({}))
}

#[tokio::test(flavor = "multi_thread")]
async fn what_a_server_echoes_is_masked_in_logs_statuses_replies_and_stored_errors() {
    const ECHO: &str = "a test of hunter2/key by hunter3 at https://u:hunter4@h";
    const MASKED: &str = "a test of [hidden] by [hidden] at https://u:[hidden]@h";
    let secrets =
        json!({"aws.secret.access.key": "hunter2/key", "aws.access.key.id": "${env:KEY_ID}"});
    let failing = merged(echoing(StatusCode::BAD_REQUEST, ECHO).await, secrets.clone());
    let retrying = merged(echoing(StatusCode::SERVICE_UNAVAILABLE, ECHO).await, secrets);
    let sandbox = sandbox().env("KEY_ID", "hunter3").env("OFFTAKE_LOG_FORMAT", "json");
    let script = format!(
        "CREATE TABLE t (v TEXT); CREATE PIPELINE p AS LOAD DATA CONNECTOR 'KinesisSource' CONFIG '{failing}' INTO TABLE t (v <- topic); START PIPELINE p FOREGROUND"
    );
    let mut shown = vec![sandbox.run(&["sql", "-e", &script]).await.failure(1, &[]).stderr];
    let stored = "SELECT * FROM information_schema.PIPELINES_ERRORS";
    shown.push(sandbox.run(&["sql", "--json", "-e", stored]).await.success().stdout());

    sandbox.write("w.properties", "config.providers=env");
    let mut worker = sandbox.spawn(&["standalone", "--listen", "127.0.0.1:0", "w.properties"]);
    worker.until("its address", async |worker| worker.stderr().ends_with('\n')).await;
    let log = worker.stderr();
    let url = log.split_once("REST API at ").unwrap().1.split('"').next().unwrap();
    let rest = offtake_testkit::rest::Rest::new(url);
    worker.until("its health", async |_| rest.is_healthy().await).await;
    let preview = merged(failing.clone(), json!({"name": "c"}));
    shown.push(rest.call("POST /offtake/preview", preview).await.1.to_string());
    for (name, config) in [("failing", failing), ("retrying", retrying)] {
        rest.create(name, config).await;
        let status = rest.status_when(name, |status| status["tasks"][0]["trace"].is_string()).await;
        shown.push(status.to_string());
    }
    shown.push(rest.get("/offtake/connectors/retrying").await.to_string());
    shown.push(worker.terminate().await.stderr);
    for text in shown {
        assert!(text.contains(MASKED) && !text.contains("hunter"), "{text}");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_dead_letters_cause_is_masked() {
    let stream = Stream::local(1).await;
    stream.put("k", br#"{"id": 1, "hunter2": 2}"#).await;
    let sandbox = with_connector(&stream.connector(json!({
        "aws.secret.access.key": "hunter2",
        "input.format": "json",
        "input.format.update_format": "raw",
        "input.format.schema": r#"{"type": "record", "name": "r", "fields": [{"name": "id", "type": "long"}]}"#,
        "input.format.unknown.fields": "fail",
        "errors.tolerance": "all",
        "errors.deadletterqueue.file": "letters",
    })));
    let log = sandbox.catch_up(ALONE).await.success().stderr;
    let letters = sandbox.run(&["dead-letters", "list", "c.json"]).await.success().stdout();
    for text in [log, letters] {
        assert!(text.contains("[hidden]") && !text.contains("hunter"), "{text}");
    }
}

#[tokio::test]
#[ignore = "needs python"]
async fn the_shell_keeps_no_password_in_its_history_and_ends_cleanly_at_a_hangup() {
    let typist = r#"
import os, pty, signal, sys
signal.alarm(120)
signal.signal(signal.SIGHUP, signal.SIG_DFL)
pid, terminal = pty.fork()
if pid == 0:
    os.execve(sys.argv[1], ["offtake", "sql", "--state-dir", sys.argv[2]], {"TERM": "xterm"})
def wait_for(*texts):
    seen = b""
    for text in texts:
        while text not in seen:
            seen += os.read(terminal, 4096)
        seen = seen[seen.index(text):]
wait_for(b"offtake> ")
os.write(terminal, b"SELECT 'nats://me:hunter2@h'; SELECT 6 * 7;\r")
wait_for(b"| 42 ", b"offtake> ")
os.kill(pid, signal.SIGHUP)
print(os.waitpid(pid, 0)[1])
"#;
    let sandbox = sandbox();
    let state = sandbox.path("state");
    let arguments = [env!("CARGO_BIN_EXE_offtake"), state.to_str().unwrap()];
    let status = services::python(typist, &arguments).await;
    let history = sandbox.read("state/history");
    assert!(history.contains("6 * 7") && !history.contains("hunter"), "{history}");
    assert_eq!(status, "0\n");
}
