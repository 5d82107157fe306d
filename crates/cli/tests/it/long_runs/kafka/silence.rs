//! Open connections go silent, as when a gateway forgets them, while new ones work.

use offtake_testkit::kafka::Topic;
use offtake_testkit::kinesis::Stream;
use offtake_testkit::orders::{self, Audit};
use offtake_testkit::rest::Rest;
use offtake_testkit::tcp::Relay;
use serde_json::json;

use super::{Mode, STANDALONE, until_delivered};
use crate::with_kafka;

async fn replaces_silent_connections(mode: Mode) {
    let (stream, topic) = tokio::join!(Stream::local(1), Topic::shared(1));
    let relay = Relay::before_kafka(&topic.servers).await;
    let relayed = Topic { servers: relay.address.clone(), ..topic.clone() };
    let connector = json!({
        "output.value.field": "data",
        "producer.override.request.timeout.ms": 2000,
        // A producer that kept its connection would meet this limit, or a transaction's.
        "producer.override.delivery.timeout.ms": 45_000,
    });
    let sandbox = with_kafka(stream.connector(connector), &relayed, &mode.worker(&topic));
    stream.put_orders(0..10).await;
    let mut worker = sandbox.spawn(&[STANDALONE, &["c.json"]].concat());
    let rest = Rest::of(&mut worker).await;
    until_delivered(&mut worker, &topic, 10).await;

    relay.silence_open_connections();
    let last = stream.put("k", &orders::payload(10)).await;
    // With transactions, the worker's own clients have to read this back from the offsets topic.
    let is_saved = async |_: &_| {
        let (_, offsets) = rest.call("GET /connectors/c/offsets", json!(null)).await;
        offsets["offsets"][0]["offset"]["sequenceNumber"] == last
    };
    worker.until("the last offset", is_saved).await;
    let log = worker.terminate().await.success().stderr;
    Audit::of(0..11, topic.order_ids().await).assert_exactly_once();
    assert!(!log.contains("task: "), "the task had to start again: {log}");
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs kafka"]
async fn a_producer_connects_anew_after_its_request_timeout() {
    replaces_silent_connections(Mode::Plain).await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs kafka"]
async fn a_transaction_and_the_offsets_reader_go_on_over_new_connections() {
    replaces_silent_connections(Mode::Transactions).await;
}
