//! One task that reads hundreds of Kinesis shards, inside its budget.

use std::sync::Arc;
use std::time::{Duration, Instant};

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use offtake_testkit::kinesis::Stream;
use offtake_testkit::kinesis_shards::{Data, Shards};
use offtake_testkit::process::{Process, Sandbox};
use offtake_testkit::tls::TlsFront;
use offtake_testkit::{merged, orders};
use serde_json::{Value, json};

use super::{Pipe, gzip, to_pipe};
use crate::ALONE;
use crate::kinesis::printing;

const SHARDS: u64 = 500;
const BUDGET_MIB: u64 = 16;
/// For the buffers of the connections, and what the allocator keeps.
const ALLOWANCE_MIB: u64 = 100;

/// Orders, each followed by `padding` spaces.
fn padded(padding: usize) -> Data {
    let spaces = BASE64_STANDARD.encode("   ").repeat(padding / 3);
    Arc::new(move |id| {
        let mut order = orders::payload(id);
        order.resize(order.len().next_multiple_of(3), b' ');
        BASE64_STANDARD.encode(order) + &spaces
    })
}

/// A call that times out would be made again, and spoil the count.
fn settings(consumer: Option<&str>, more: Value) -> Value {
    merged(
        json!({"kinesis.fanout.consumer": consumer, "kinesis.request.timeout.ms": 600_000}),
        more,
    )
}

/// Asserts that `ids` are the first `records` of each of `shards`, once and in order.
#[track_caller]
fn assert_complete(mut ids: Vec<u64>, shards: u64, records: u64) {
    ids.sort_by_key(|id| id % shards);
    let expected = (0..shards).flat_map(|shard| (0..records).map(move |n| n * shards + shard));
    assert_eq!(ids, Vec::from_iter(expected));
}

async fn assert_printed(mut worker: Process, shards: u64, records: u64) {
    worker.until_printed((shards * records) as usize).await;
    assert_complete(orders::ids(&worker.terminate().await.success().stdout()), shards, records);
}

#[tokio::test(flavor = "multi_thread")]
async fn every_quiet_shard_has_a_call_under_way_at_once() {
    let (shards, stream) = Shards::start(SHARDS, padded(0)).await;
    let sandbox = printing(&stream, settings(None, json!({})));
    let mut worker = sandbox.start(ALONE);
    worker.until("some calls", async |_| shards.answered.get() >= 20).await;
    shards.script.send_modify(|script| script.holds_calls = true);
    let all_held = || shards.calls.get() == shards.answered.get() + SHARDS;
    worker.until("a call for each shard", async |_| all_held()).await;
    shards.script.send_modify(|script| (script.holds_calls, script.records) = (false, 3));
    assert_printed(worker, SHARDS, 3).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn every_shard_subscribes_at_once_and_only_once() {
    let (shards, stream) = Shards::start(SHARDS, padded(0)).await;
    shards.script.send_modify(|script| script.holds_calls = true);
    let sandbox = printing(&stream, settings(Some("c"), json!({})));
    let mut worker = sandbox.start(ALONE);
    worker.until("a call for each shard", async |_| shards.calls.get() == SHARDS).await;
    shards.script.send_modify(|script| (script.holds_calls, script.records) = (false, 6));
    assert_printed(worker, SHARDS, 6).await;
    assert_eq!(shards.calls.get(), SHARDS);
}

#[tokio::test(flavor = "multi_thread")]
async fn shards_with_small_events_stay_subscribed_while_they_wait_for_room() {
    let (shards, stream) = Shards::start(40, padded(0)).await;
    let sandbox = printing(&stream, settings(Some("c"), json!({"task.buffer.bytes": 1024})));
    let mut worker = sandbox.start(ALONE);
    worker.until("every shard", async |_| shards.answered.get() == 40).await;
    shards.script.send_modify(|script| script.records = 4);
    assert_printed(worker, 40, 4).await;
    assert_eq!(shards.calls.get(), 40);
}

/// A worker whose destination takes nothing for now, and its stream.
struct Stalled {
    shards: Arc<Shards>,
    count: u64,
    worker: Process,
    pipe: Pipe,
    _sandbox: Sandbox,
}

impl Stalled {
    /// The stream keeps the worker's first calls waiting.
    async fn start(count: u64, is_http2: bool, settings: Value) -> Self {
        let (shards, stream) = Shards::start(count, padded(0)).await;
        shards.script.send_modify(|script| script.holds_calls = true);
        let front = TlsFront::start(&stream.endpoint, "h2").await;
        let endpoint =
            if is_http2 { format!("https://{}", front.address) } else { stream.endpoint };
        let settings = to_pipe(merged(settings, json!({"task.buffer.bytes": BUDGET_MIB << 20})));
        let sandbox =
            printing(&Stream { endpoint, ..stream }, settings).env("SSL_CERT_FILE", "ca.pem");
        sandbox.write("ca.pem", &front.certificate);
        let pipe = Pipe::make(&sandbox);
        let mut worker = sandbox.start(ALONE);
        worker.until("a call", async |_| shards.calls.get() > 0).await;
        Self { shards, count, worker, pipe, _sandbox: sandbox }
    }

    async fn let_every_shard_catch_up(&mut self) {
        self.shards.script.send_modify(|script| script.holds_calls = false);
        let (shards, count) = (&self.shards, self.count);
        self.worker.until("every shard", async |_| shards.answered.get() >= count).await;
    }

    /// Gives each shard four records at once, and asserts that the worker stops reading inside its
    /// budget and later delivers them all.
    async fn flood(mut self, large: Data) {
        let before = memory_mib(&self.worker, "VmRSS:");
        self.shards.script.send_modify(|script| {
            (script.records, script.data, script.holds_calls) = (4, large, false);
        });
        let mut last_change = (Instant::now(), [0; 2]);
        let has_stopped = async |worker: &Process| {
            let now = [self.shards.calls.get(), memory_mib(worker, "VmHWM:")];
            if now != last_change.1 {
                last_change = (Instant::now(), now);
            }
            last_change.0.elapsed() > Duration::from_secs(3)
        };
        self.worker.until("reading to stop", has_stopped).await;
        let growth = memory_mib(&self.worker, "VmHWM:") - before;
        assert!(growth < BUDGET_MIB + ALLOWANCE_MIB, "memory grew by {growth} MiB");

        // What is read from now on is small, which only saves time.
        self.shards.script.send_modify(|script| script.data = padded(0));
        assert_complete(self.pipe.order_ids(self.count as usize * 4).await, self.count, 4);
        let log = self.worker.terminate().await.success().stderr;
        assert!(!log.contains("retrying"), "{log}");
    }
}

fn memory_mib(worker: &Process, measure: &str) -> u64 {
    let status = std::fs::read_to_string(format!("/proc/{}/status", worker.id())).unwrap();
    let line = status.lines().find_map(|line| line.strip_prefix(measure)).unwrap();
    line.trim().trim_end_matches(" kB").parse::<u64>().unwrap() >> 10
}

#[tokio::test(flavor = "multi_thread")]
async fn a_backlog_in_every_shard_stays_inside_the_budget() {
    Stalled::start(SHARDS, true, settings(None, json!({}))).await.flood(padded(1 << 20)).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_burst_in_every_polled_shard_stays_inside_the_budget() {
    for (is_http2, states_length) in [(true, true), (false, false)] {
        let mut stalled = Stalled::start(SHARDS, is_http2, settings(None, json!({}))).await;
        stalled.shards.script.send_modify(|script| script.states_length = states_length);
        stalled.let_every_shard_catch_up().await;
        stalled.flood(padded(300 << 10)).await;
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_burst_in_every_subscribed_shard_stays_inside_the_budget() {
    let mut stalled = Stalled::start(200, true, settings(Some("c"), json!({}))).await;
    stalled.let_every_shard_catch_up().await;
    stalled.flood(padded(300 << 10)).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_burst_of_small_records_that_inflate_stays_inside_the_budget() {
    // Members of a gzip file inflate one after the other.
    let spaces = gzip(" ".repeat(1 << 20));
    let inflating: Data = Arc::new(move |id| match id / 150 {
        // The page is cut after a record that fits.
        0 => BASE64_STANDARD.encode(orders::payload(id)),
        _ => BASE64_STANDARD.encode([&gzip(orders::payload(id))[..], &spaces].concat()),
    });
    for consumer in [None, Some("c")] {
        let settings = settings(consumer, json!({"kinesis.unpack": "gzip"}));
        let mut stalled = Stalled::start(150, false, settings).await;
        stalled.let_every_shard_catch_up().await;
        stalled.flood(inflating.clone()).await;
    }
}
