//! Refusals, and credentials that change.

use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicUsize};

use axum::http::StatusCode;
use offtake_testkit::kinesis_proxy::{Action, Call};
use offtake_testkit::{merged, serve};
use serde_json::json;

use super::{CONSUMERS, Kinesis, Sts, assert_printed_once, is_signed_by, trust};
use crate::ALONE;

/// What ECS's and EKS's agents answer.
pub fn container_credentials(key: &str) -> String {
    json!({"AccessKeyId": key, "SecretAccessKey": "s", "Token": "t", "Expiration": "2999-01-01T00:00:00Z"})
        .to_string()
}

/// A script that refuses the key `OLD` once `is_revoked` is set.
fn revoking(is_revoked: &Arc<AtomicBool>) -> impl FnMut(&Call) -> Action + use<> {
    let is_revoked = is_revoked.clone();
    move |call| match is_revoked.load(SeqCst) && is_signed_by(call, "OLD") {
        true => Action::Fail(400, "ExpiredTokenException"),
        false => Action::Forward,
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_denied_listing_is_outlasted_even_by_a_task_that_has_no_shard_yet() {
    for consumer in CONSUMERS {
        let denials = Arc::new(AtomicUsize::new(0));
        let left = denials.clone();
        let kinesis = Kinesis::start(1, move |call| {
            if call.operation != "ListShards" || left.load(SeqCst) == 0 {
                return Action::Forward;
            }
            left.fetch_sub(1, SeqCst);
            Action::Fail(400, "AccessDeniedException")
        })
        .await;
        let sandbox = kinesis.sandbox(json!({
            "tasks.max": 2, "kinesis.shard.discovery.ms": 100, "kinesis.fanout.consumer": consumer,
        }));
        let mut worker = sandbox.start(ALONE);
        kinesis.feed(&mut worker, 0, 20).await;
        denials.store(6, SeqCst);
        worker.until("the denials", async |_| denials.load(SeqCst) == 0).await;
        kinesis.stream.split(0).await;
        kinesis.feed(&mut worker, 20, 60).await;
        assert!(assert_printed_once(worker, 60).await.contains("AccessDeniedException"));
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_denial_that_lasts_fails_the_task() {
    let kinesis = Kinesis::start(1, |call| match (call.operation.as_str(), call.number) {
        ("GetRecords", 1..) => Action::Fail(400, "UnrecognizedClientException"),
        _ => Action::Forward,
    })
    .await;
    let sandbox = kinesis.sandbox(json!({"errors.retry.access.timeout.ms": 500}));
    sandbox.start(ALONE).until_logged("longer than errors.retry.access.timeout.ms").await;
    assert!(kinesis.proxy.calls("GetShardIterator").len() > 1, "it never started again");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_credentials_endpoint_that_refuses_and_then_hangs_is_outlasted() {
    let is_revoked = Arc::new(AtomicBool::new(false));
    let (revoked, renewals) = (is_revoked.clone(), Arc::new(AtomicUsize::new(0)));
    let agent = serve(axum::Router::new().fallback(move || {
        let renewal = revoked.load(SeqCst).then(|| renewals.fetch_add(1, SeqCst));
        async move {
            match renewal {
                None => Ok(container_credentials("OLD")),
                Some(0..3) => Err(StatusCode::FORBIDDEN),
                Some(3 | 4) => std::future::pending().await,
                Some(_) => Ok(container_credentials("NEW")),
            }
        }
    }))
    .await;
    let kinesis = Kinesis::start(1, revoking(&is_revoked)).await;
    let settings = json!({
        "aws.access.key.id": null, "aws.secret.access.key": null, "kinesis.request.timeout.ms": 1500,
    });
    let sandbox = kinesis.sandbox(settings).env("AWS_CONTAINER_CREDENTIALS_FULL_URI", &agent);
    let mut worker = sandbox.start(ALONE);
    kinesis.feed(&mut worker, 0, 10).await;
    is_revoked.store(true, SeqCst);
    worker.until_logged("ExpiredTokenException").await;
    kinesis.feed(&mut worker, 10, 20).await;
    let log = assert_printed_once(worker, 20).await;
    assert!(log.lines().any(|line| line.contains("no access") && line.contains("403")), "{log}");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_key_that_is_rotated_in_its_file_is_picked_up() {
    let is_revoked = Arc::new(AtomicBool::new(false));
    let kinesis = Kinesis::start(1, revoking(&is_revoked)).await;
    let sandbox =
        kinesis.sandbox(json!({"aws.access.key.id": null, "aws.secret.access.key": null}));
    let profile = |key| format!("[default]\naws_access_key_id={key}\naws_secret_access_key=s\n");
    sandbox.write(".aws/credentials", profile("OLD"));
    let mut worker = sandbox.start(ALONE);
    kinesis.feed(&mut worker, 0, 10).await;
    is_revoked.store(true, SeqCst);
    worker.until_logged("ExpiredTokenException").await;
    sandbox.write(".aws/credentials", profile("NEW"));
    kinesis.feed(&mut worker, 10, 20).await;
    assert_printed_once(worker, 20).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_renewal_that_hangs_on_a_silent_sts_stalls_nothing() {
    let is_revoked = Arc::new(AtomicBool::new(false));
    let (kinesis, sts) = (Kinesis::start(1, revoking(&is_revoked)).await, Sts::start().await);
    // So close to their end, credentials are renewed before every call.
    *sts.grant.lock().unwrap() = ("OLD", 59);
    let sandbox = kinesis.sandbox(merged(sts.role(), json!({"kinesis.request.timeout.ms": 2000})));
    trust(&sandbox, &sts.front);
    let mut worker = sandbox.start(ALONE);
    kinesis.feed(&mut worker, 0, 10).await;
    sts.front.0.silence();
    worker.until("the connection closed", async |_| !sts.front.0.has_silent_connection()).await;
    kinesis.feed(&mut worker, 10, 20).await;

    *sts.grant.lock().unwrap() = ("NEW", 3600);
    is_revoked.store(true, SeqCst);
    let is_renewed =
        || kinesis.proxy.calls("GetRecords").iter().any(|call| is_signed_by(call, "NEW"));
    worker.until("the new key", async |_| is_renewed()).await;
    kinesis.feed(&mut worker, 20, 30).await;
    assert_printed_once(worker, 30).await;
}
