//! Lost publishes, lost acknowledgements, and a server that stalls or restarts.

use std::time::Duration;

use offtake_testkit::orders::Audit;
use offtake_testkit::process::NOWHERE;
use offtake_testkit::services::Private;
use offtake_testkit::tripwire::{Loss, Tripwire};
use offtake_testkit::{conformance, merged};
use serde_json::{Value, json};

use super::support::{JetStream, S2Stream, bare, rows, s2_to_nats, saboteur, seq_num};
use crate::ALONE;

/// Sends five orders through a relay that edits the first frame with `mark`; returns the stored ids.
async fn sabotaged(mark: &'static str, edit: fn(String) -> String, settings: Value) -> Vec<u64> {
    let (source, target) = (S2Stream::shared().await, JetStream::shared().await);
    source.put_orders(0..5).await;
    let mut is_armed = true;
    let url = saboteur(&target.url, move |frame| {
        if frame.contains(mark) && std::mem::take(&mut is_armed) { edit(frame) } else { frame }
    })
    .await;
    let through = json!({"destination.nats.url": url, "destination.nats.publish_timeout_secs": 1, "errors.tolerance": "all"});
    let sandbox = s2_to_nats(&source, &target, bare(merged(through, settings)));
    sandbox.catch_up(ALONE).await.failure(0, &["retrying", "recovered", "skipped=0"]);
    target.order_ids().await
}

const THIRD_PUBLISH: &str = r#"{"id":2,"#;
const THIRD_ACKNOWLEDGEMENT: &str = r#""seq":3}"#;

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs s2 and nats"]
async fn a_retry_after_a_lost_acknowledgement_is_stored_again_only_without_ids() {
    let lose = |_| String::new();
    assert_eq!(sabotaged(THIRD_ACKNOWLEDGEMENT, lose, json!({})).await, [0, 1, 2, 3, 4]);
    let without_ids = json!({"destination.nats.message_id": "none"});
    assert_eq!(sabotaged(THIRD_ACKNOWLEDGEMENT, lose, without_ids).await[..6], [0, 1, 2, 3, 4, 2]);
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs s2 and nats"]
async fn a_lost_publish_lands_after_later_ones_unless_order_is_strict() {
    let lose = |_| String::new();
    assert_eq!(sabotaged(THIRD_PUBLISH, lose, json!({})).await, [0, 1, 3, 4, 2]);
    let strict = json!({"destination.nats.strict.order": true});
    assert_eq!(sabotaged(THIRD_PUBLISH, lose, strict).await, [0, 1, 2, 3, 4]);
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs s2 and nats"]
async fn no_responders_is_retried_while_the_stream_exists() {
    let misdirect = |frame: String| frame.replace("HPUB ", "HPUB nobody.");
    Audit::of(0..5, sabotaged(THIRD_PUBLISH, misdirect, json!({})).await).assert_exactly_once();
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs s2 and nats"]
async fn the_configured_timeout_is_the_one_applied() {
    let (server, source) = (Private::start("nats").await, S2Stream::shared().await);
    let target = JetStream::on(server.address()).await;
    let patient =
        json!({"destination.nats.publish_timeout_secs": 60, "destination.nats.message_id": "none"});
    let sandbox = s2_to_nats(&source, &target, bare(patient));
    let mut worker = sandbox.start(ALONE);
    worker.until_logged("starting").await;
    server.freeze();
    source.put_orders(0..1).await;
    // Longer than the default, and than the client library's own.
    tokio::time::sleep(Duration::from_secs(8)).await;
    server.thaw();
    worker.until("the receipt", async |_| seq_num(&sandbox).await == Some(1)).await;
    assert!(!worker.terminate().await.success().stderr.contains("retrying"));
    let stored = target.read().await;
    assert!(stored.len() == 1 && stored[0].headers.is_none());
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs s2 and nats"]
async fn a_stop_with_unanswered_publishes_commits_only_what_is_confirmed() {
    let (source, target) = (S2Stream::shared().await, JetStream::shared().await);
    source.put_orders(0..10_000).await;
    let mut is_mute = false;
    let url = saboteur(&target.url, move |frame| {
        is_mute |= frame.contains(r#"{"id":2500,"#);
        if is_mute && frame.starts_with("HPUB") { String::new() } else { frame }
    })
    .await;
    let through = json!({"destination.nats.url": url, "destination.nats.publish_timeout_secs": 1});
    let sandbox = s2_to_nats(&source, &target, bare(through));
    sandbox.write("w.properties", "task.shutdown.graceful.timeout.ms=200");
    let mut worker = sandbox.start(&["w.properties", "c.json"]);
    worker.until("the stall", async |_| target.count().await == 2500).await;
    worker.until_logged("no acknowledgement within 1 s").await;
    worker.terminate().await.failure(1, &["still unconfirmed"]);
    assert!(seq_num(&sandbox).await.unwrap() <= 2500);

    sandbox.write_json("c.json", &source.connector(target.destination(bare(json!({})))));
    sandbox.catch_up(ALONE).await.success();
    Audit::of(0..10_000, target.order_ids().await).assert_exactly_once();
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs s2 and nats"]
async fn the_server_may_be_down_at_the_start_and_restart_mid_stream() {
    let (mut server, source) = (Private::start("nats").await, S2Stream::shared().await);
    let target = JetStream::on(server.address()).await;
    source.put_orders(0..3000).await;
    let (tripwire, url) = Tripwire::before_url(&target.url).await;
    let settings = json!({"destination.nats.url": url, "errors.tolerance": "all", "destination.nats.publish_timeout_secs": 1});
    let sandbox = s2_to_nats(&source, &target, bare(settings));
    server.kill().await;
    let mut worker = sandbox.start(ALONE);
    worker.until_logged("cannot connect to NATS").await;
    server.revive().await;
    worker.until("the first orders", async |_| seq_num(&sandbox).await > Some(0)).await;

    tripwire.arm(Loss::Write);
    source.put_orders(3000..6000).await;
    tripwire.until_caught(&mut worker).await;
    let before = worker.stderr().len();
    server.kill().await;
    tripwire.release();
    worker.until("the outage", async |it| it.stderr()[before..].contains("cannot connect")).await;
    server.revive().await;
    worker.until("the rest", async |_| seq_num(&sandbox).await == Some(6000)).await;
    worker.terminate().await.failure(0, &["skipped=0"]);
    Audit::of(0..6000, target.order_ids().await).assert_exactly_once();
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs s2 and nats"]
async fn the_servers_limit_is_read_again_after_reconnecting() {
    let (source, target) = (S2Stream::shared().await, JetStream::shared().await);
    source.put_orders(0..100).await;
    let mut was_cut = false;
    let url = saboteur(&target.url, move |frame| {
        if frame.starts_with("HPUB") && !std::mem::replace(&mut was_cut, true) {
            return "what makes the server hang up\r\n".into();
        }
        if was_cut {
            frame.replace(r#""max_payload":1048576"#, r#""max_payload":600"#)
        } else {
            frame
        }
    })
    .await;
    let settings = json!({
        "destination.nats.url": url,
        "destination.nats.publish_timeout_secs": 1,
        "output.format.update_format": "raw",
    });
    s2_to_nats(&source, &target, rows(settings)).catch_up(ALONE).await.success();
    assert!(target.texts().await.iter().all(|text| text.len() < 600));
    Audit::of(0..100, target.order_ids().await).assert_exactly_once();
}

#[test]
fn the_planner_is_told_that_pipelining_can_reorder() {
    for (strict, blamed) in [("false", Some("destination.nats.strict.order")), ("true", None)] {
        let config = json!({
            "destination.nats.url": NOWHERE,
            "destination.nats.subject": "a",
            "destination.nats.strict.order": strict,
        });
        let plan = conformance::plan(&[offtake_nats::NATS], &config);
        assert_eq!(plan.destination.reorders().map(|(key, _)| key), blamed);
    }
}
