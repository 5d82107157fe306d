//! Connections that fall silent, and what an idle task asks of the service.

use offtake_testkit::http_proxy::HttpProxy;
use offtake_testkit::process::{Process, Sandbox};
use offtake_testkit::pubsub::short_lease;
use serde_json::json;

use super::{Cloud, assert_printed_once};
use crate::ALONE;

/// A worker that has delivered five orders through a proxy.
async fn connected(cloud: &Cloud, proxy: &HttpProxy) -> (Sandbox, Process) {
    let sandbox = cloud.sandbox(short_lease(json!({}))).env("HTTPS_PROXY", &proxy.url);
    let mut worker = sandbox.start(ALONE);
    worker.until("a keepalive", async |_| cloud.fake.state().keepalives > 0).await;
    cloud.deliver(&mut worker, 0..5).await;
    (sandbox, worker)
}

#[tokio::test(flavor = "multi_thread")]
async fn a_silent_acknowledgement_connection_is_replaced_before_anything_repeats() {
    let (cloud, proxy) = (Cloud::start().await, HttpProxy::start().await);
    let (_sandbox, mut worker) = connected(&cloud, &proxy).await;
    // It is made after the stream's.
    let newest = proxy.targets().len() - 1;
    proxy.silence(newest);
    cloud.deliver(&mut worker, 5..105).await;
    worker.until("the connection's end", async |_| !proxy.is_open(newest)).await;
    let log = assert_printed_once(worker, 0..105).await;
    assert!(log.contains("acknowledging: cannot reach"), "{log}");
    assert_eq!(cloud.fake.state().redeliveries, 0);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_silent_stream_is_replaced_on_a_new_connection() {
    let (cloud, proxy) = (Cloud::start().await, HttpProxy::start().await);
    let (_sandbox, mut worker) = connected(&cloud, &proxy).await;
    let oldest = (0..proxy.targets().len()).find(|number| proxy.is_open(*number)).unwrap();
    proxy.silence(oldest);
    worker.until_logged("the stream fell silent").await;
    worker.until("the connection's end", async |_| !proxy.is_open(oldest)).await;
    cloud.deliver(&mut worker, 5..105).await;
    assert_printed_once(worker, 0..105).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn four_streams_find_that_they_are_idle_with_few_administrator_calls() {
    // A service that answers keepalives needs none, unless its first answer is late.
    for (ignores_keepalives, most) in [(false, 4), (true, 12)] {
        let cloud = Cloud::start().await;
        cloud.fake.state().ignores_keepalives = ignores_keepalives;
        cloud.fake.publish_orders(0..100);
        let sandbox = cloud.sandbox(json!({"cps.streamingPull.parallelStreams": 4}));
        assert_eq!(sandbox.catch_up(ALONE).await.success().documents().len(), 100);
        assert!(cloud.calls("GetSubscription") <= most, "{}", cloud.calls("GetSubscription"));
        let state = cloud.fake.state();
        assert!(state.keepalives <= 12, "{}", state.keepalives);
        assert_eq!(state.first_requests[0].ack_deadline_seconds, 60);
    }
}
