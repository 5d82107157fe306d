//! What reaches a real JetStream: ids, headers, sizes and rejections.

use async_nats::Message;
use async_nats::jetstream::stream::{Config, DiscardPolicy};
use offtake_testkit::orders::{self, Audit};
use regex::Regex;
use serde_json::{Value, json};
use xxhash_rust::xxh3::xxh3_128;

use super::support::{ConfiguredServer, JetStream, S2Stream, bare, rows, s2_to_nats, seq_num};
use crate::ALONE;

fn header<'a>(message: &'a Message, name: &str) -> Option<&'a str> {
    message.headers.as_ref()?.get(name).map(|value| value.as_str())
}

fn wire_size(message: &Message) -> usize {
    let lines = message.headers.iter().flat_map(|headers| headers.iter());
    let lines = lines.map(|(name, values)| format!("{name}: {}\r\n", values[0]).len());
    12 + lines.sum::<usize>() + message.payload.len()
}

/// A row of exactly `size` bytes.
fn padded(id: u64, size: usize) -> String {
    let row = json!({"id": id, "pad": ""}).to_string();
    row.replace("\"\"", &format!("\"{}\"", "x".repeat(size - row.len())))
}

fn raw_rows(more: Value) -> Value {
    rows(offtake_testkit::merged(json!({"output.format.update_format": "raw"}), more))
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs s2 and nats"]
async fn an_id_is_transaction_hash_and_count_and_headers_go_with_each_message() {
    let source = S2Stream::holding(&[r#"{"a":1} {"a":2} {"a":1}"#, r#"{"a":1}"#]).await;
    let target = JetStream::shared().await;
    let settings = rows(
        json!({"output.format.buffer_size_records": 1, "destination.nats.headers.X-From": "café: ünï"}),
    );
    s2_to_nats(&source, &target, settings).catch_up(ALONE).await.success();

    let form = Regex::new(r"^(\d+)-([0-9a-f]{32})-(\d+)$").unwrap();
    let messages = target.read().await;
    let ids = messages.iter().map(|message| {
        assert_eq!(header(message, "X-From"), Some("café: ünï"));
        let id = form.captures(header(message, "Nats-Msg-Id").unwrap()).unwrap();
        let [transaction, hash, count] = id.extract().1;
        assert_eq!(hash, format!("{:032x}", xxh3_128(&message.payload)));
        (transaction, count)
    });
    let (transactions, counts): (Vec<_>, Vec<_>) = ids.unzip();
    assert_eq!(counts, ["0", "0", "1", "0"]);
    assert!(transactions[..3] == [transactions[0]; 3] && transactions[3] != transactions[0]);
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs s2 and nats"]
async fn a_subject_without_a_stream_or_room_for_headers_fails_at_the_start() {
    let (empty, target) = (S2Stream::shared().await, JetStream::shared().await);
    let unbound = s2_to_nats(&empty, &target, json!({"destination.nats.subject": "no.stream"}));
    unbound
        .catch_up(ALONE)
        .await
        .failure(1, &["no JetStream stream is bound to the subject no.stream"]);
    let cramped = s2_to_nats(&empty, &target, json!({"destination.nats.max.message.size": 100}));
    cramped.catch_up(ALONE).await.failure(1, &["headers take 110 of the 100 bytes"]);

    let plain = ConfiguredServer::start("jetstream: false").await;
    let without = s2_to_nats(&empty, &target, json!({"destination.nats.url": plain.url}));
    without.catch_up(ALONE).await.failure(1, &["JetStream is not enabled"]);
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs s2 and nats"]
async fn rows_are_packed_and_split_to_fit_the_smallest_limit() {
    let source = S2Stream::shared().await;
    source.put_orders(0..300).await;
    let server = ConfiguredServer::start("max_payload: 2048").await;
    let cases = [
        (JetStream::shared().await, Value::Null, 1 << 20),
        (
            JetStream::limited(Config { max_message_size: 700, ..Config::default() }).await,
            Value::Null,
            700,
        ),
        (JetStream::on(&server.url).await, Value::Null, 2048),
        (JetStream::on(&server.url).await, json!(1_000_000), 2048),
        (JetStream::shared().await, json!(1200), 1200),
    ];
    for (target, setting, limit) in cases {
        let settings = json!({"destination.nats.max_message_size": setting, "destination.nats.headers.Pad": "x".repeat(200)});
        s2_to_nats(&source, &target, raw_rows(settings)).catch_up(ALONE).await.success();
        let sizes: Vec<_> = target.read().await.iter().map(wire_size).collect();
        assert!(sizes.iter().all(|size| *size <= limit), "{sizes:?}");
        assert!(sizes[..sizes.len() - 1].iter().all(|size| *size > limit - 100), "{sizes:?}");
        assert_eq!(target.order_ids().await, Vec::from_iter(0..300));
    }
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs s2 and nats"]
async fn a_record_that_fits_only_without_headers_is_refused_whole_and_the_connection_stays_up() {
    let with_oversized = [padded(1, 500), padded(2, 500), padded(3, 1000), padded(4, 20)].concat();
    let source = S2Stream::holding(&[padded(0, 20), with_oversized, padded(5, 913)]).await;
    let server = ConfiguredServer::start("max_payload: 1024").await;
    let target = JetStream::on(&server.url).await;

    let sandbox = s2_to_nats(&source, &target, raw_rows(json!({})));
    sandbox.catch_up(ALONE).await.failure(1, &["orders at 1", "1001 bytes", "limit of 1024"]);
    assert_eq!((target.order_ids().await, seq_num(&sandbox).await), (vec![0], Some(1)));

    let tolerant = target.destination(raw_rows(json!({"errors.tolerance": "all"})));
    sandbox.write_json("c.json", &source.connector(tolerant));
    let exit = sandbox.catch_up(ALONE).await.failure(0, &["skipped=1"]);
    assert!(!exit.stderr.contains("retrying"), "{}", exit.stderr);
    assert_eq!((target.order_ids().await, seq_num(&sandbox).await), (vec![0, 5], Some(3)));
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs s2 and nats"]
async fn a_limit_that_falls_while_running_splits_rows_and_drops_none() {
    let (source, target) = (S2Stream::shared().await, JetStream::shared().await);
    let sandbox = s2_to_nats(&source, &target, raw_rows(json!({"errors.tolerance": "all"})));
    let mut worker = sandbox.start(ALONE);
    worker.until_logged("starting").await;
    target.bind(Config { max_message_size: 500, ..Config::default() }).await;
    source.put_orders(0..100).await;
    worker.until("the orders", async |_| seq_num(&sandbox).await == Some(100)).await;
    Audit::of(0..100, target.order_ids().await).assert_exactly_once();
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs s2 and nats"]
async fn a_rejection_is_dropped_in_felderas_form_and_fails_the_task_otherwise() {
    let source = S2Stream::holding(&[padded(0, 20), padded(1, 900), padded(2, 20)]).await;
    let small = || JetStream::limited(Config { max_message_size: 500, ..Config::default() });
    let feldera = |target: &JetStream, config: Value| {
        let format =
            json!({"name": "json", "config": {"update_format": "raw", "buffer_size_records": 1}});
        crate::with_connector(&json!({
            "input": {"transport": source.transport(json!({}))},
            "output": {"transport": target.transport(json!({"max_message_size": 5000})), "format": format},
            "config": config,
        }))
    };
    let target = small().await;
    let exit =
        feldera(&target, json!({})).catch_up(ALONE).await.failure(0, &["10054", "skipped=1"]);
    assert!(!exit.stderr.contains("retrying"), "{}", exit.stderr);
    assert_eq!(target.order_ids().await, [0, 2]);

    let target = small().await;
    let strict = feldera(&target, json!({"errors.tolerance": "none"}));
    strict.catch_up(ALONE).await.failure(1, &["orders at 1", "10054"]);
    assert_eq!(seq_num(&strict).await, Some(1));
    target.bind(Config::default()).await;
    strict.catch_up(ALONE).await.success();
    Audit::of(0..3, target.order_ids().await).assert_exactly_once();
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs s2 and nats"]
async fn a_full_stream_that_discards_new_messages_loses_nothing() {
    let source = S2Stream::shared().await;
    source.put_orders(0..10).await;
    let full = Config { max_messages: 4, discard: DiscardPolicy::New, ..Config::default() };
    let target = JetStream::limited(full).await;
    let sandbox = s2_to_nats(&source, &target, bare(json!({})));
    sandbox.catch_up(ALONE).await.failure(1, &["maximum messages exceeded"]);
    assert_eq!(seq_num(&sandbox).await, Some(4));
    target.bind(Config::default()).await;
    sandbox.catch_up(ALONE).await.success();
    assert_eq!(target.order_ids().await, Vec::from_iter(0..10));
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs s2 and nats"]
async fn a_deleted_stream_rejects_and_output_goes_on_once_it_is_back() {
    let (source, target) = (S2Stream::shared().await, JetStream::shared().await);
    source.put_orders(0..3).await;
    let strict = s2_to_nats(&source, &target, bare(json!({"name": "strict"})));
    let lenient = s2_to_nats(&source, &target, bare(json!({"errors.tolerance": "all"})));
    let [mut failing, mut dropping] = [&strict, &lenient].map(|sandbox| sandbox.start(ALONE));
    for sandbox in [&strict, &lenient] {
        failing.until("the first orders", async |_| seq_num(sandbox).await == Some(3)).await;
    }

    target.delete().await;
    source.put_orders(3..5).await;
    failing.until_logged("failed: bad record").await;
    dropping.until_logged("skipped=2").await;
    assert!(failing.kill().await.stderr.contains("the stream was deleted"));

    target.bind(Config::default()).await;
    source.put(&[orders::payload(5)]).await;
    dropping.until("the next order", async |_| target.count().await == 1).await;
    strict.catch_up(ALONE).await.success();
    assert_eq!(target.order_ids().await, [5, 3, 4, 5]);
}
