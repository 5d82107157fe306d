//! Silent connections, proxies and private authorities.

use std::sync::{Arc, Mutex};

use axum::http::HeaderMap;
use offtake_testkit::http_proxy::HttpProxy;
use offtake_testkit::process::NOWHERE;
use offtake_testkit::{merged, serve};
use serde_json::json;

use super::{CONSUMERS, Kinesis, Sts, assert_printed_once, is_signed_by, trust};
use crate::kinesis_faults::assert_all_arrive;
use crate::{ALONE, with_connector};

#[tokio::test(flavor = "multi_thread")]
async fn a_connection_that_goes_silent_is_closed_and_replaced() {
    futures::future::join_all(CONSUMERS.map(async |consumer| {
        let kinesis = Kinesis::healthy(2).await;
        let sandbox = kinesis.sandbox(json!({
            "kinesis.fanout.consumer": consumer,
            "kinesis.request.timeout.ms": 5000,
            "kinesis.shard.discovery.ms": 200,
        }));
        let mut worker = sandbox.start(ALONE);
        kinesis.feed(&mut worker, 0, 20).await;
        kinesis.front.0.silence();
        kinesis.feed(&mut worker, 20, 40).await;
        worker.until("them closed", async |_| !kinesis.front.0.has_silent_connection()).await;
        assert_printed_once(worker, 40).await;
    }))
    .await;
}

#[tokio::test(flavor = "multi_thread")]
async fn container_credentials_never_go_through_a_proxy() {
    let tokens = Arc::new(Mutex::new(Vec::new()));
    let seen = tokens.clone();
    let agent = serve(axum::Router::new().fallback(move |headers: HeaderMap| {
        seen.lock().unwrap().push(headers["authorization"].clone());
        std::future::ready(super::access::container_credentials("POD"))
    }))
    .await;
    let kinesis = Kinesis::healthy(1).await;
    kinesis.stream.put_orders(0..100).await;
    for variable in [None, Some("ALL_PROXY")] {
        let proxy = HttpProxy::start().await;
        let mut sandbox = kinesis
            .sandbox(json!({
                "aws.access.key.id": null, "aws.secret.access.key": null,
                "kinesis.proxy.url": variable.is_none().then_some(&proxy.url),
            }))
            .env("AWS_CONTAINER_CREDENTIALS_FULL_URI", &agent)
            .env("AWS_CONTAINER_AUTHORIZATION_TOKEN", "pod-token");
        if let Some(variable) = variable {
            sandbox = sandbox.env(variable, &proxy.url);
        }
        assert_all_arrive(&sandbox).await;
        let mut targets = proxy.targets();
        targets.dedup();
        assert_eq!(targets, [kinesis.front.0.address.as_str()]);
    }
    assert_eq!(*tokens.lock().unwrap(), ["pod-token"; 2]);
    assert!(kinesis.proxy.calls("GetRecords").iter().all(|call| is_signed_by(call, "POD")));
}

#[tokio::test(flavor = "multi_thread")]
async fn kinesis_and_sts_use_https_proxy_and_trust_aws_ca_bundle() {
    let (kinesis, sts) = (Kinesis::healthy(1).await, Sts::start().await);
    kinesis.stream.put_orders(0..100).await;
    for consumer in CONSUMERS {
        let proxy = HttpProxy::with_login().await;
        let sandbox = kinesis
            .untrusting_sandbox(merged(sts.role(), json!({"kinesis.fanout.consumer": consumer})))
            .env("AWS_CA_BUNDLE", "ca.pem")
            .env("HTTPS_PROXY", &proxy.url);
        trust(&sandbox, &sts.front);
        let fronts = [&kinesis.front.0, &sts.front.0];
        let before = fronts.map(|front| front.protocols().len());
        assert_all_arrive(&sandbox).await;
        for (front, before) in fronts.into_iter().zip(before) {
            let proxied = proxy.targets().iter().filter(|one| **one == front.address).count();
            assert!(proxied > 0 && proxied >= front.protocols().len() - before);
        }
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn no_proxy_applies_to_either_kind_of_proxy() {
    let kinesis = Kinesis::healthy(1).await;
    kinesis.stream.put_orders(0..100).await;
    let dead = format!("http://{NOWHERE}");
    for configured in [None, Some(&dead)] {
        let sandbox = kinesis.sandbox(json!({"kinesis.proxy.url": configured}));
        assert_all_arrive(&sandbox.env("HTTPS_PROXY", &dead).env("NO_PROXY", "localhost")).await;
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_bundle_that_cannot_be_used_is_named() {
    let connector = json!({
        "connector.class": "KinesisSource", "kinesis.stream": "s",
        "aws.access.key.id": "test", "aws.secret.access.key": "test",
    });
    let sandbox = with_connector(&connector).env("AWS_CA_BUNDLE", "ca.pem");
    sandbox.catch_up(ALONE).await.failure(1, &["AWS_CA_BUNDLE", "No such file"]);
    let framed = |body| format!("-----BEGIN CERTIFICATE-----\n{body}\n-----END CERTIFICATE-----\n");
    for content in [String::new(), framed("AAAA"), framed("!")] {
        sandbox.write("ca.pem", content);
        sandbox.catch_up(ALONE).await.failure(1, &["AWS_CA_BUNDLE", "ca.pem"]);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_guess_at_the_endpoints_key_is_told_the_right_one() {
    for guess in ["kinesis.endpoint", "aws.endpoint.url"] {
        let connector =
            json!({"connector.class": "KinesisSource", "kinesis.stream": "s", guess: NOWHERE});
        let exit = with_connector(&connector).run(&["validate", "c.json"]).await.success();
        let report = exit.stdout() + &exit.stderr;
        assert!(report.contains(guess) && report.contains("set with kinesis.base.url"), "{report}");
    }
}
