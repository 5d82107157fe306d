//! The S2 source against S2's own server.

use offtake_testkit::orders::{self, Audit};
use offtake_testkit::process::Sandbox;
use offtake_testkit::services::Private;
use offtake_testkit::tls::TlsFront;
use s2_sdk::types::{AppendRecord, CommandRecord, Header};
use serde_json::{Value, json};

use super::support::{S2Stream, bare, seq_num};
use crate::{ALONE, with_connector};

fn printing(stream: &S2Stream, start: Value) -> Sandbox {
    with_connector(&stream.connector(bare(json!({"s2.start_from": start}))))
}

async fn printed(sandbox: &Sandbox) -> Vec<u64> {
    orders::ids(&sandbox.catch_up(ALONE).await.success().stdout())
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs s2"]
async fn each_start_is_resolved_once_and_the_checkpoint_wins_after() {
    let stream = S2Stream::shared().await;
    let stamped =
        |id| AppendRecord::new(orders::payload(id)).unwrap().with_timestamp(1000 * (id + 1));
    stream.append((0..10).map(stamped)).await;
    let starts = [
        (Value::Null, 0),
        (json!("Beginning"), 0),
        (json!("Tail"), 10),
        (json!({"SeqNum": 4}), 4),
        (json!("SeqNum:10"), 10),
        (json!({"Timestamp": 6500}), 6),
        (json!({"Timestamp": 20_000}), 10),
        (json!({"TailOffset": 3}), 7),
        (json!({"TailOffset": 0}), 10),
        (json!({"TailOffset": 500}), 0),
    ];
    let mut sandboxes = Vec::new();
    for (start, first) in starts {
        let sandbox = printing(&stream, start.clone());
        assert_eq!(printed(&sandbox).await, Vec::from_iter(first..10), "{start}");
        sandboxes.push(sandbox);
    }
    stream.put_orders(10..15).await;
    for sandbox in sandboxes {
        assert_eq!(printed(&sandbox).await, Vec::from_iter(10..15));
        let row = &sandbox.offsets().await[0];
        assert_eq!(row["key"], json!({"basin": stream.basin, "stream": "orders"}));
        assert_eq!(row["value"], json!({"seqNum": 15}));
    }
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs s2"]
async fn a_tail_survives_a_crash_before_the_first_record_even_at_zero() {
    for (start, earlier) in [("Tail", 0), ("Tail", 5), ("Beginning", 0), ("TailOffset:1", 0)] {
        let stream = S2Stream::shared().await;
        stream.put_orders(0..earlier).await;
        let sandbox = printing(&stream, json!(start));
        sandbox.write("w.properties", "offset.flush.interval.ms=600000");
        let mut worker = sandbox.start(&["w.properties", "c.json"]);
        worker.until("the anchor", async |_| seq_num(&sandbox).await == Some(earlier)).await;
        worker.kill().await;
        stream.put_orders(earlier..8).await;
        assert_eq!(printed(&sandbox).await, Vec::from_iter(earlier..8), "{start}");
    }
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs s2"]
async fn commands_take_a_number_and_are_not_data() {
    let stream = S2Stream::shared().await;
    let fence = || CommandRecord::fence("writer".parse().unwrap()).into();
    let headed = AppendRecord::new(&b"\xff\x00"[..]).unwrap().with_timestamp(7);
    stream.append([headed.with_headers([Header::new("trim", "no")]).unwrap(), fence()]).await;
    stream.put(&["b"]).await;
    stream.append([fence()]).await;
    let sandbox = with_connector(
        &stream.connector(json!({"output.headers": true, "output.sourceOffset": true})),
    );
    let documents = sandbox.catch_up(ALONE).await.success().documents();
    let field =
        |name: &str| Value::from_iter(documents.iter().map(|document| document[name].clone()));
    assert_eq!(field("value"), json!(["/wA=", "Yg=="]));
    assert_eq!(field("sourceOffset"), json!([{"seqNum": 1}, {"seqNum": 3}]));
    assert_eq!(documents[0]["timestamp"], 7);
    assert!(documents[0]["headers"].to_string().contains("trim"));

    stream.append([fence()]).await;
    assert_eq!(sandbox.catch_up(ALONE).await.success().stdout(), "");
    assert_eq!(seq_num(&sandbox).await, Some(5));
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs s2"]
async fn a_trim_past_the_checkpoint_fails_and_one_up_to_it_does_not() {
    let stream = S2Stream::shared().await;
    stream.put_orders(0..5).await;
    let sandbox = printing(&stream, json!("Beginning"));
    printed(&sandbox).await;
    stream.trim(5).await;
    assert_eq!((printed(&sandbox).await, seq_num(&sandbox).await), (Vec::new(), Some(6)));

    stream.put_orders(6..10).await;
    stream.trim(8).await;
    let exit = sandbox.catch_up(ALONE).await.failure(1, &["records 6 to 7 were trimmed", "reset"]);
    assert_eq!((exit.stdout(), seq_num(&sandbox).await), (String::new(), Some(6)));
    assert_eq!(printed(&printing(&stream, json!("Beginning"))).await, [8, 9]);
    let exact = printing(&stream, json!({"SeqNum": 7}));
    exact.catch_up(ALONE).await.failure(1, &["records 7 to 7 were trimmed"]);
    assert_eq!(seq_num(&exact).await, None);

    // With nothing left to read, only the tail shows the loss.
    stream.trim(12).await;
    sandbox.catch_up(ALONE).await.failure(1, &["records 6 to 11 were trimmed"]);
    assert!(printed(&printing(&stream, json!("Beginning"))).await.is_empty());
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs s2"]
async fn an_unwritten_position_or_a_missing_or_recreated_stream_fails() {
    let stream = S2Stream::shared().await;
    stream.put_orders(0..3).await;
    for start in [json!({"SeqNum": 4}), json!({"Timestamp": 1_773_900_000_000_000u64})] {
        printing(&stream, start).catch_up(ALONE).await.failure(1, &["unwritten"]);
    }
    let misnamed = with_connector(&stream.connector(json!({"s2.stream": "order"})));
    misnamed.catch_up(ALONE).await.failure(1, &["stream_not_found", "correct its name"]);

    let sandbox = printing(&stream, json!("Beginning"));
    printed(&sandbox).await;
    stream.recreate().await;
    stream.put_orders(0..6).await;
    assert_eq!(sandbox.catch_up(ALONE).await.failure(1, &["deleted and recreated"]).stdout(), "");
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs s2"]
async fn the_server_may_be_down_at_the_start_and_restart_mid_stream() {
    let mut server = Private::start("s2").await;
    let stream = S2Stream::create(server.address()).await;
    stream.put_orders(0..100).await;
    let sandbox = printing(&stream, json!("Beginning"));
    printed(&sandbox).await;
    stream.put_orders(100..2500).await;

    server.kill().await;
    let mut worker = sandbox.start(ALONE);
    worker.until_logged("retrying").await;
    server.revive().await;
    worker.until_printed(2400).await;
    server.kill().await;
    worker
        .until("offsets, with the server away", async |_| seq_num(&sandbox).await == Some(2500))
        .await;
    server.revive().await;
    stream.put_orders(2500..3000).await;
    worker.until_printed(2900).await;
    let exit = worker.terminate().await.success();
    assert_eq!(orders::ids(&exit.stdout()), Vec::from_iter(100..3000));

    stream.put_orders(3000..3010).await;
    stream.trim(3005).await;
    server.kill().await;
    let mut worker = sandbox.start(ALONE);
    worker.until_logged("retrying").await;
    server.revive().await;
    worker.until_logged("records 3000 to 3004 were trimmed").await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs s2"]
async fn s2_is_read_over_tls() {
    let stream = S2Stream::shared().await;
    stream.put_orders(0..10).await;
    let front = TlsFront::start(&stream.endpoint, "h2").await;
    let secure =
        stream.connector(bare(json!({"s2.endpoint": format!("https://{}", front.address)})));
    let sandbox = with_connector(&secure).env("SSL_CERT_FILE", "ca.pem");
    sandbox.write("ca.pem", &front.certificate);
    Audit::of(0..10, printed(&sandbox).await).assert_exactly_once();
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs s2"]
async fn a_server_that_falls_silent_is_noticed_and_retried() {
    let server = Private::start("s2").await;
    let stream = S2Stream::create(server.address()).await;
    stream.put_orders(0..5).await;
    let sandbox = printing(&stream, json!("Beginning"));
    let mut worker = sandbox.start(ALONE);
    worker.until_printed(5).await;
    server.freeze();
    worker.until_logged("timeout; retrying").await;
    server.thaw();
    stream.put_orders(5..10).await;
    worker.until_printed(10).await;
    assert_eq!(orders::ids(&worker.stdout()), Vec::from_iter(0..10));
}
