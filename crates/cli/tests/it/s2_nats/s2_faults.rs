//! What S2's own server cannot be made to do, from a fake of its protocol.

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};

use axum::extract::RawQuery;
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use axum::{Json, Router};
use http::{HeaderMap, StatusCode};
use offtake_core::config::{Config, Problems};
use offtake_runtime::{Planner, Plugins, Task, TaskState, files};
use offtake_testkit::process::Sandbox;
use offtake_testkit::{conformance, orders, serve, until};
use prost::Message;
use serde_json::json;

use super::support::{bare, seq_num};
use crate::{ALONE, with_connector};

const TAIL: u64 = 6;

#[derive(Message)]
struct Stored {
    #[prost(uint64, tag = "1")]
    seq_num: u64,
    #[prost(bytes, tag = "4")]
    body: Vec<u8>,
}

#[derive(Message)]
struct ReadBatch {
    #[prost(message, repeated, tag = "1")]
    records: Vec<Stored>,
}

/// A read that yields the records of these numbers, and ends.
fn records(numbers: &[u64]) -> Response {
    let stored = |&seq_num: &u64| Stored { seq_num, body: orders::payload(seq_num) };
    let batch = ReadBatch { records: numbers.iter().map(stored).collect() }.encode_to_vec();
    // Three bytes of length, and one of flags that the length counts.
    [&((batch.len() as u32 + 1) << 8).to_be_bytes()[..], &batch].concat().into_response()
}

fn refusal(status: u16, code: &str) -> Response {
    (StatusCode::from_u16(status).unwrap(), Json(json!({"code": code, "message": "as scripted"})))
        .into_response()
}

/// A connector to a fake that answers reads by `script`, given their number and their query. Like a
/// token that may only read, it refuses to list streams.
async fn scripted(
    script: impl Fn(usize, &str) -> Response + Clone + Send + Sync + 'static,
) -> Sandbox {
    let reads = Arc::new(AtomicUsize::new(0));
    let read = move |headers: HeaderMap, RawQuery(query): RawQuery| async move {
        assert_eq!(headers["authorization"], "Bearer hunter2");
        script(reads.fetch_add(1, Ordering::Relaxed), &query.unwrap())
    };
    let tail = async || Json(json!({"tail": {"seq_num": TAIL, "timestamp": 0}}));
    let router = Router::new()
        .route("/v1/streams", get(async || refusal(403, "permission_denied")))
        .route("/v1/streams/orders/records/tail", get(tail))
        .route("/v1/streams/orders/records", get(read));
    with_connector(&bare(json!({
        "connector.class": "S2Source",
        "s2.basin": "commerce",
        "s2.stream": "orders",
        "s2.auth.token": "hunter2",
        "s2.endpoint": serve(router).await,
    })))
}

#[tokio::test(flavor = "multi_thread")]
async fn a_gap_or_a_repeat_fails_after_the_records_before_it() {
    for (numbers, cause) in [([0, 1, 3], "has a gap"), ([0, 1, 1], "repeated sequence number 1")] {
        let sandbox = scripted(move |_, _| records(&numbers)).await;
        let exit = sandbox.catch_up(ALONE).await.failure(1, &[cause]);
        assert_eq!((orders::ids(&exit.stdout()), seq_num(&sandbox).await), (vec![0, 1], Some(2)));
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn transient_errors_are_retried_from_the_last_number() {
    let transient = [
        (408, "request_timeout"),
        (409, "transaction_conflict"),
        (429, "rate_limited"),
        (500, "other"),
        (500, "storage"),
        (502, "hot_server"),
        (503, "unavailable"),
        (503, "server_draining"),
        (504, "upstream_timeout"),
        (502, "a gateway's page"),
    ];
    for (status, code) in transient {
        let queries = Arc::new(Mutex::new(Vec::new()));
        let log = queries.clone();
        let sandbox = scripted(move |read, query| {
            log.lock().unwrap().push(query.to_owned());
            match read {
                0 => records(&[0, 1, 2]),
                1 if code.contains(' ') => (StatusCode::BAD_GATEWAY, "<html>").into_response(),
                1 => refusal(status, code),
                _ => records(&[3, 4, 5]),
            }
        })
        .await;
        let exit = sandbox.catch_up(ALONE).await.failure(0, &["retrying"]);
        assert_eq!(orders::ids(&exit.stdout()), Vec::from_iter(0..TAIL), "{code}");
        let last = queries.lock().unwrap().pop().unwrap();
        assert!(last.contains("seq_num=3") && !last.contains("clamp=true"), "{last}");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn lasting_and_unknown_errors_stop_the_task() {
    let lasting = [
        (400, "bad_query"),
        (401, "authn"),
        (403, "permission_denied"),
        (403, "quota_exhausted"),
        (404, "basin_not_found"),
        (409, "stream_deletion_pending"),
        (422, "invalid"),
        (501, "not_implemented"),
        (503, "newly_invented"),
    ];
    for (status, code) in lasting {
        let sandbox = scripted(move |_, _| refusal(status, code)).await;
        let exit = sandbox.catch_up(ALONE).await.failure(1, &[code]);
        assert!(!exit.stderr.contains("retrying") && !exit.stderr.contains("hunter2"));
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn during_an_outage_what_was_read_is_committed_and_a_stop_ends_the_backoff() {
    let reads = Arc::new(AtomicUsize::new(0));
    let seen = reads.clone();
    let sandbox = scripted(move |read, _| {
        seen.store(read, Ordering::Relaxed);
        if read == 0 { records(&[0, 1]) } else { refusal(503, "unavailable") }
    })
    .await;
    // The seventh pause is at least 4.8 s, so waiting it out would overrun this and exit with 1.
    sandbox.write("w.properties", "task.shutdown.graceful.timeout.ms=3000");
    let mut worker = sandbox.start(&["w.properties", "c.json"]);
    worker.until("a long backoff", async |_| reads.load(Ordering::Relaxed) >= 6).await;
    assert_eq!((orders::ids(&worker.stdout()), seq_num(&sandbox).await), (vec![0, 1], Some(2)));
    worker.terminate().await.success();
}

#[tokio::test(flavor = "multi_thread")]
async fn a_pause_ends_the_backoff_and_resuming_reads_on() {
    let is_down = Arc::new(AtomicBool::new(true));
    let outage = is_down.clone();
    let sandbox = scripted(move |_, _| match outage.load(Ordering::Relaxed) {
        true => refusal(503, "unavailable"),
        false => records(&[0, 1, 2, 3, 4, 5]),
    })
    .await;
    let mut problems = Problems::default();
    let mut config = files::from_json(&sandbox.read("c.json"), &mut problems).unwrap();
    let out = sandbox.path("out");
    config.extend(Config::from_iter([
        ("name", "paused"),
        ("destination.type", "file"),
        ("destination.file.path", out.to_str().unwrap()),
    ]));
    let plugins = Plugins {
        sources: &[offtake_s2::S2],
        destinations: &[offtake_file::FILE],
        more_worker_keys: &[],
    };
    let plan = Planner::new(plugins, &Config::default(), &mut problems).plan(
        &config,
        offtake_runtime::Origin::Local,
        &mut problems,
    );
    let task = Task::spawn(
        Arc::new(plan.unwrap()),
        0,
        Arc::new(offtake_core::MemoryStore::default()),
        conformance::options(),
    );

    until("a long backoff", async || task.monitor.retries.get() >= 7).await;
    assert!(task.monitor.retry_status().unwrap().contains("unavailable"));
    let retries = task.monitor.retries.get();
    task.set_paused(true);
    until("the pause", async || matches!(task.state(), TaskState::Paused)).await;
    assert_eq!(task.monitor.retries.get(), retries);

    is_down.store(false, Ordering::Relaxed);
    task.set_paused(false);
    task.ended().await.unwrap();
    assert_eq!(orders::ids(&sandbox.read("out")), Vec::from_iter(0..TAIL));
}
