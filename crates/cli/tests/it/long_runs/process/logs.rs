//! A log that nobody reads, and one that is flooded.

use nix::sys::signal::Signal;
use offtake_testkit::kinesis::Stream;
use offtake_testkit::process::{Process, Sandbox, json_lines};
use offtake_testkit::rest::Rest;
use offtake_testkit::until;
use serde_json::Value;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, BufReader};
use tokio::net::unix::pipe::{OpenOptions, Receiver};

use super::{health, make_fifo, noisy, to_file};
use crate::sandbox;

/// A worker whose two noisy tasks have logged 10,000 lines to a pipe that is no longer read.
async fn with_full_pipe() -> (Sandbox, Process, BufReader<Receiver>) {
    let (stream, quiet) = tokio::join!(Stream::local(1), Stream::local(1));
    let sandbox = sandbox().env("OFFTAKE_LOG_LIMIT", "0").after_shell("exec 2>log");
    let mut log =
        BufReader::new(OpenOptions::new().open_receiver(make_fifo(&sandbox, "log")).unwrap());
    sandbox.write_json("a.json", &noisy(&stream, 5).await);
    sandbox.write_json("b.json", &noisy(&stream, 5).await);
    sandbox.write_json("quiet.json", &to_file(&quiet, "out"));
    let mut worker =
        sandbox.spawn(&["standalone", "--listen", "127.0.0.1:0", "a.json", "b.json", "quiet.json"]);
    let mut announcement = String::new();
    log.read_line(&mut announcement).await.unwrap();
    let rest = Rest::new(announcement.split_once("REST API at ").unwrap().1.trim());
    until("its health", async || health(&rest).await == 200).await;
    until("every bad record", async || {
        assert_eq!(health(&rest).await, 200);
        let tasks = rest.get("/offtake/status").await;
        let skipped = tasks.as_array().unwrap().iter().map(|task| &task["progress"]["skipped"]);
        skipped.filter_map(Value::as_u64).sum::<u64>() == 10_000
    })
    .await;
    quiet.put_orders(0..10).await;
    worker.until("the other connector", async |_| sandbox.read("out").lines().count() == 10).await;
    (sandbox, worker, log)
}

#[tokio::test(flavor = "multi_thread")]
async fn a_log_that_nobody_reads_holds_up_no_connector_health_check_or_stop() {
    let (sandbox, worker, _log) = with_full_pipe().await;
    worker.terminate().await.success();
    assert_eq!(sandbox.after_shell("true").offsets().await.len(), 3);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_log_that_is_read_again_counts_its_dropped_lines_and_has_its_last() {
    let (_sandbox, worker, mut log) = with_full_pipe().await;
    worker.signal(Signal::SIGTERM);
    let mut text = String::new();
    log.read_to_string(&mut text).await.unwrap();
    worker.wait().await.success();

    let counts = text.lines().filter_map(|line| line.split_once(" dropped="));
    let dropped: usize = counts.map(|(_, count)| count.parse::<usize>().unwrap()).sum();
    let kept = text.matches("skipped a bad record").count();
    // Lines about the tasks' start may be among the dropped.
    assert!(dropped > 0 && (10_000..10_010).contains(&(dropped + kept)), "{dropped} and {kept}");
    let last: Vec<_> = text.lines().rev().take(4).collect();
    assert!(last[3].ends_with("stopping"), "{last:?}");
    assert!(last[..3].iter().all(|line| line.contains("stopped")), "{last:?}");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_hundred_thousand_bad_records_are_counted_and_silence_no_other_task() {
    let stream = Stream::local(1).await;
    let sandbox = sandbox().env("OFFTAKE_LOG_FORMAT", "json");
    sandbox.write_json("flood.json", &noisy(&stream, 100).await);
    sandbox.write_json("other.json", &noisy(&stream, 1).await);
    let log = sandbox.catch_up(&["flood.json", "other.json"]).await.success().stderr;
    // A slow machine takes more than one minute, and each has its own share of lines.
    assert!(log.len() < 500_000, "{} bytes", log.len());

    let lines = json_lines(&log);
    for (connector, records) in [("flood", 100_000), ("other", 1000)] {
        let own = lines.iter().filter(|line| line["span"]["connector"] == connector);
        let logged = own.filter(|line| line["level"] == "WARN").count() as u64;
        let counts = lines.iter().filter(|line| line["connector"] == connector);
        let left_out: u64 = counts.map(|line| line["left_out"].as_u64().unwrap()).sum();
        assert!(logged >= 100 && logged + left_out == records, "{logged} and {left_out}:\n{log}");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_running_worker_says_how_many_lines_it_has_left_out() {
    let sandbox = crate::with_connector(&noisy(&Stream::local(1).await, 1).await);
    let mut worker = sandbox.start(crate::ALONE);
    let left_out = |log: String| {
        let counts =
            log.lines().filter_map(|line| line.split_once(" left_out=")?.1.parse::<u64>().ok());
        counts.sum::<u64>()
    };
    worker.until("the counts", async |worker| left_out(worker.stderr()) == 900).await;
}
