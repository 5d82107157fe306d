//! Signals, and the limits that the process is given.

use std::time::Duration;

use nix::sys::signal::Signal;
use offtake_testkit::kinesis::Stream;
use offtake_testkit::{eventually, until};
use serde_json::json;
use tokio::io::AsyncReadExt;
use tokio::net::unix::pipe::OpenOptions;
use tokio::signal::unix::SignalKind;

use super::{health, make_fifo, to_file};
use crate::api::serving;
use crate::{ALONE, sandbox, with_connector};

#[tokio::test(flavor = "multi_thread")]
async fn the_soft_limit_of_descriptors_is_raised_to_the_hard_one() {
    let sandbox = sandbox().after_shell("ulimit -Sn 256 && ulimit -Hn 1000");
    let (worker, _) = serving(&sandbox, &[]).await;
    let limits = std::fs::read_to_string(format!("/proc/{}/limits", worker.id())).unwrap();
    let line = limits.lines().find_map(|line| line.strip_prefix("Max open files")).unwrap();
    assert_eq!(Vec::from_iter(line.split_whitespace()), ["1000", "1000", "files"]);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_hangup_drains_a_worker_and_a_script() {
    // If the tests run under `nohup`, a handler here keeps the worker from inheriting that.
    let _caught = tokio::signal::unix::signal(SignalKind::hangup()).unwrap();
    let stream = Stream::local(1).await;
    stream.put_orders(0..5).await;
    let sandbox = with_connector(&stream.connector(json!({})));
    sandbox.write("w.properties", "offset.flush.interval.ms=600000");
    let mut worker = sandbox.start(&["w.properties", "c.json"]);
    worker.until_printed(5).await;
    worker.signal(Signal::SIGHUP);
    worker.wait().await.failure(0, &["stopped"]);
    assert_eq!(sandbox.catch_up(ALONE).await.success().stdout(), "");

    let script = format!(
        "CREATE TABLE t (v TEXT); CREATE PIPELINE p AS LOAD DATA CONNECTOR 'KinesisSource' CONFIG '{}' INTO TABLE t (v <- topic); START PIPELINE p",
        stream.connector(json!({}))
    );
    let mut script = sandbox.spawn(&["sql", "-e", &script]);
    script.until_logged("starting").await;
    script.signal(Signal::SIGHUP);
    script.wait().await.failure(0, &["stopped"]);
}

#[tokio::test(flavor = "multi_thread")]
async fn under_nohup_a_hangup_is_ignored() {
    let stream = Stream::local(1).await;
    let sandbox = with_connector(&stream.connector(json!({}))).after_shell("trap '' HUP");
    let mut worker = sandbox.start(ALONE);
    worker.until_logged("starting").await;
    worker.signal(Signal::SIGHUP);
    stream.put_orders(0..5).await;
    worker.until_printed(5).await;
    assert!(!worker.stderr().contains("stopping"));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_limit_on_file_size_is_an_error_and_the_last_line() {
    let stream = Stream::local(1).await;
    stream.put_orders(0..500).await;
    let sandbox = with_connector(&to_file(&stream, "out")).after_shell("ulimit -f 16");
    let log = sandbox.catch_up(ALONE).await.failure(1, &["failed"]).stderr;
    let last = log.lines().last().unwrap();
    assert!(last.starts_with("offtake: ") && last.contains("File too large"), "{log}");
}

#[tokio::test(flavor = "multi_thread")]
async fn with_every_async_thread_stuck_health_says_so_and_sigterm_ends_the_process() {
    let stream = Stream::local(1).await;
    // The AWS SDK reads its profiles on the async thread, and this file never ends.
    let sandbox = sandbox()
        .env("TOKIO_WORKER_THREADS", "1")
        .env("AWS_CONFIG_FILE", "profiles")
        .env("OFFTAKE_STOP_TIMEOUT", "300ms");
    let profiles = make_fifo(&sandbox, "profiles");
    sandbox.write_json(
        "c.json",
        &stream.connector(json!({"aws.access.key.id": null, "aws.secret.access.key": null})),
    );
    sandbox.write(
        "w.properties",
        "task.shutdown.graceful.timeout.ms=200\nhealth.stall.timeout.ms=200",
    );
    let mut worker =
        sandbox.spawn(&["standalone", "--listen", "127.0.0.1:0", "w.properties", "c.json"]);
    let rest = offtake_testkit::rest::Rest::announced_by(&mut worker).await;
    let _held =
        eventually("the read", async || OpenOptions::new().open_sender(&profiles).ok()).await;

    let waiting = rest.request("GET /connectors").timeout(Duration::from_millis(300));
    assert!(waiting.send().await.is_err_and(|error| error.is_timeout()));
    until("a report of it", async || health(&rest).await == 500).await;
    assert_eq!(rest.call("GET /health?live", json!(null)).await.0, 500);
    worker.terminate().await.failure(1, &["still not stopped 0.5 s after the signal"]);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_stdout_that_nobody_reads_holds_up_no_other_connector_or_stop() {
    let stream = Stream::local(1).await;
    stream.put_all((0..4).map(|key| (key.to_string(), vec![b'x'; 100_000]))).await;
    let sandbox = with_connector(&stream.connector(json!({}))).after_shell("exec >pipe");
    let mut pipe = OpenOptions::new().open_receiver(make_fifo(&sandbox, "pipe")).unwrap();
    sandbox.write_json("other.json", &to_file(&stream, "out"));
    sandbox.write("w.properties", "task.shutdown.graceful.timeout.ms=200");
    let (mut worker, rest) = serving(&sandbox, &["w.properties", "c.json", "other.json"]).await;
    pipe.read_u8().await.unwrap();
    stream.put_orders(0..1).await;
    worker.until("the other connector", async |_| sandbox.read("out").lines().count() == 5).await;
    assert_eq!(health(&rest).await, 200);
    worker.terminate().await.failure(1, &["task.shutdown.graceful.timeout.ms"]);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_query_whose_rows_nobody_reads_stops_at_sigterm() {
    let sandbox = sandbox().after_shell("exec >pipe");
    let mut pipe = OpenOptions::new().open_receiver(make_fifo(&sandbox, "pipe")).unwrap();
    let query = sandbox.spawn(&["sql", "--json", "-e", "SELECT hex(zeroblob(100000))"]);
    pipe.read_u8().await.unwrap();
    query.terminate().await.success();
}
