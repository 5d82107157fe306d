//! Pub/Sub's leases, limits and errors, mostly against a strict fake.

use std::sync::mpsc;
use std::time::Duration;

use offtake_testkit::orders::{self, Audit};
use offtake_testkit::process::{Process, Sandbox};
use offtake_testkit::pubsub::fake::{Answer, FakeSubscription};
use offtake_testkit::pubsub::{Message, Subscription, short_lease};
use offtake_testkit::{merged, until};
use serde_json::{Value, json};
use tonic::Code;

use super::{Pipe, decoded, to_pipe};
use crate::kinesis::printed_ids;
use crate::{ALONE, with_connector};

fn printing(fake: &FakeSubscription, more: Value) -> Sandbox {
    with_connector(&merged(fake.connector(json!({"output.value.field": ""})), more))
}

fn assert_settled(fake: &FakeSubscription) {
    let state = fake.state();
    assert_eq!((state.backlog(), state.redeliveries, &state.offences[..]), (0, 0, &[][..]));
}

/// A worker that holds ten messages, and writes to a pipe which nobody reads and none of them fits.
async fn blocked(fake: &FakeSubscription, more: Value) -> (Sandbox, Pipe, Process) {
    let large = |id| json!({"id": id, "pad": "x".repeat(1 << 20)}).to_string();
    fake.publish((0..10).map(|id| Message::new(large(id).as_bytes(), &[])));
    let sandbox = printing(fake, to_pipe(more));
    let pipe = Pipe::make(&sandbox);
    let mut worker = sandbox.start(ALONE);
    worker.until("an extension", async |_| !fake.state().deadlines.is_empty()).await;
    (sandbox, pipe, worker)
}

#[tokio::test(flavor = "multi_thread")]
async fn a_destination_blocked_for_two_deadlines_causes_no_redelivery() {
    let fake = FakeSubscription::start().await;
    let (_sandbox, pipe, mut worker) = blocked(&fake, short_lease(json!({}))).await;
    fake.publish_orders(10..2000);
    worker.until("20 s of keepalives", async |_| fake.state().keepalives >= 5).await;
    assert_eq!(fake.state().leased(), 1000);
    assert_eq!(fake.state().first_requests.len(), 1);

    Audit::of(0..2000, pipe.order_ids(2000).await).assert_exactly_once();
    worker.terminate().await.success();
    assert_settled(&fake);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_stop_hands_back_undelivered_messages_whatever_their_deadline() {
    let fake = FakeSubscription::start().await;
    let (_sandbox, _, worker) =
        blocked(&fake, json!({"cps.streamingPull.maxMsPerAckExtension": 900_000})).await;
    worker.terminate().await.failure(1, &["task.shutdown.graceful.timeout.ms"]);
    assert_eq!(fake.state().deadlines[0], 600);
    Audit::of(0..10, printed_ids(&printing(&fake, json!({}))).await).assert_exactly_once();
}

#[tokio::test(flavor = "multi_thread")]
async fn a_backlog_drains_in_key_order_within_the_request_size_and_flow_limits() {
    for (id_length, flow, total) in [(200, 1000, 10_000), (900, 3000, 3000), (0, 7, 200)] {
        let fake = FakeSubscription::start().await;
        fake.state().id_length = id_length;
        fake.publish_orders(0..total);
        let sandbox = printing(
            &fake,
            json!({"cps.streamingPull.flowControlMessages": flow, "cps.maxBatchSize": flow + 1}),
        );
        Audit::of(0..total, printed_ids(&sandbox).await).assert_exactly_once();
        assert_settled(&fake);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn several_tasks_and_streams_keep_each_ordering_keys_order() {
    let fake = FakeSubscription::start().await;
    fake.publish_orders(0..3000);
    let settings = json!({"tasks.max": 2, "cps.streamingPull.parallelStreams": 2, "cps.streamingPull.flowControlMessages": 60});
    Audit::of(0..3000, printed_ids(&printing(&fake, settings)).await).assert_exactly_once();
    let state = fake.state();
    let clients = state.first_requests.iter().map(|request| &request.client_id);
    assert_eq!(clients.collect::<std::collections::HashSet<_>>().len(), 4);
}

#[tokio::test(flavor = "multi_thread")]
async fn acknowledgements_that_fail_or_hang_are_reported_and_retried() {
    let fake = FakeSubscription::start().await;
    let mut answers =
        vec![Answer::Hang, Answer::Fail(Code::Internal), Answer::Fail(Code::Unavailable)];
    fake.state().on_ack = Some(Box::new(move |_| answers.pop().unwrap_or(Answer::Accept)));
    fake.publish_orders(0..100);
    let exit = printing(&fake, short_lease(json!({}))).catch_up(ALONE).await;
    let exit = exit.failure(0, &["acknowledging: cannot reach", "did not answer", "recovered"]);
    Audit::of(0..100, orders::ids(&exit.stdout())).assert_exactly_once();
    assert_settled(&fake);
}

#[tokio::test(flavor = "multi_thread")]
async fn of_a_thousand_refused_ids_only_the_transient_ones_are_sent_again_even_at_a_stop() {
    let fake = FakeSubscription::start().await;
    let (calls, seen) = mpsc::channel();
    let mut number = 0;
    let script = move |ids: &[String]| {
        calls.send(ids.to_vec()).unwrap();
        number += 1;
        let reason = |index| match number == 1 && index % 2 == 1 {
            true => "PERMANENT_FAILURE_INVALID_ACK_ID".to_owned(),
            false => "TRANSIENT_FAILURE_UNORDERED_ACK_ID".to_owned(),
        };
        match number {
            1..=3 => Answer::Refuse(ids.iter().cloned().zip((0..).map(reason)).collect()),
            _ => Answer::Accept,
        }
    };
    fake.state().is_exactly_once = true;
    fake.state().id_length = 200;
    fake.state().on_ack = Some(Box::new(script));
    fake.publish_orders(0..1000);
    let sandbox = printing(&fake, json!({}));
    let mut worker = sandbox.start(ALONE);
    worker.until_logged("refused 500 acknowledgements").await;
    worker.terminate().await.success();
    let calls: Vec<_> = seen.try_iter().collect();
    assert_eq!((calls.len(), calls[0].len(), fake.state().backlog()), (4, 1000, 500));
    assert!(calls[3].iter().eq(calls[0].iter().step_by(2)));
}

#[tokio::test(flavor = "multi_thread")]
async fn an_exactly_once_subscription_is_leased_for_a_minute_at_a_time() {
    let fake = FakeSubscription::start().await;
    fake.state().is_exactly_once = true;
    let _running = blocked(&fake, short_lease(json!({}))).await;
    assert_eq!(fake.state().deadlines[0], 60);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_stream_that_keeps_failing_is_reported_and_is_not_idle() {
    for code in [Code::ResourceExhausted, Code::Unknown, Code::Ok] {
        let fake = FakeSubscription::start().await;
        fake.state().stream_fault = Some(code);
        fake.publish_orders(0..10);
        let sandbox = printing(&fake, json!({}));
        let mut worker =
            sandbox.spawn(&["standalone", "c.json", "--until-idle", "--idle-timeout", "1s"]);
        worker.until_logged("retrying").await;
        worker.until("more attempts", async |_| fake.state().first_requests.len() > 4).await;
        fake.state().stream_fault = None;
        assert_eq!(worker.wait().await.success().documents().len(), 10);
        let state = fake.state();
        assert!(state.first_requests.iter().all(|request| *request == state.first_requests[0]));
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_refusal_fails_the_task_at_the_first_attempt() {
    let cases = [
        (Code::PermissionDenied, "roles/pubsub.subscriber"),
        (Code::NotFound, "cps.subscription"),
        (Code::Unauthenticated, "credentials"),
    ];
    for (code, way_out) in cases {
        let fake = FakeSubscription::start().await;
        fake.state().stream_fault = Some(code);
        printing(&fake, json!({})).catch_up(ALONE).await.failure(1, &[way_out]);
        assert_eq!(fake.state().first_requests.len(), 1);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_scheme_that_scatters_an_ordering_key_draws_a_warning() {
    let fake = FakeSubscription::start().await;
    for (scheme, warns) in [("round_robin", true), ("ordering_key", false)] {
        fake.publish_orders(0..1);
        let settings = json!({"kafka.partition.count": 4, "kafka.partition.scheme": scheme});
        let ran = printing(&fake, settings.clone()).catch_up(ALONE).await.success();
        let declared =
            printing(&fake, merged(settings, json!({"cps.makeOrderingKeyAttribute": true})));
        let checked = declared.run(&["validate", "c.json"]).await.success();
        assert_eq!([ran, checked].map(|exit| exit.stderr.contains("order is lost")), [warns; 2]);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_message_of_ten_megabytes_and_binary_avro_keep_their_bytes_and_attributes() {
    let fake = FakeSubscription::start().await;
    let schema = [
        ("googclient_schemaencoding", "BINARY"),
        ("googclient_schemaname", "projects/p/schemas/s"),
    ];
    let payloads =
        [(0..10_000_000).map(|n: u32| (n % 251) as u8).collect(), b"\x06foo\x00\xff\x01".to_vec()];
    fake.publish(payloads.iter().map(|payload| Message::new(payload, &schema)));
    let sandbox = with_connector(&fake.connector(json!({"output.headers": true})));
    let documents = sandbox.catch_up(ALONE).await.success().documents();
    assert!(documents.iter().map(|document| decoded(&document["value"])).eq(payloads));
    assert!(documents[1]["headers"].to_string().contains("googclient_schemaname"));
    assert_settled(&fake);
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs pubsub"]
async fn googles_server_with_ordering_and_exactly_once_has_nothing_left_after_a_deadline() {
    let subscription = Subscription::shared_exactly_once().await;
    let ordered =
        |id| Message { ordering_key: "k".into(), ..Message::new(&orders::payload(id), &[]) };
    for id in 0..10 {
        subscription.publish(vec![ordered(id)]).await;
    }
    let sandbox =
        with_connector(&subscription.connector(short_lease(json!({"output.value.field": ""}))));
    let mut worker = sandbox.start(ALONE);
    worker.until_printed(10).await;
    assert_eq!(orders::ids(&worker.terminate().await.success().stdout()), Vec::from_iter(0..10));
    let stopped = std::time::Instant::now();
    until("the deadline", async || stopped.elapsed() > Duration::from_secs(10)).await;
    assert_eq!(printed_ids(&sandbox).await, [0; 0]);
}
