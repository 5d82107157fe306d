//! S2's own server, behind what stands before it in a cloud.

use std::sync::{Arc, Mutex};

use axum::extract::Request;
use axum::response::IntoResponse;
use axum::{Json, Router};
use http::StatusCode;
use hyper_util::client::legacy::Client;
use hyper_util::rt::TokioExecutor;
use offtake_testkit::orders;
use offtake_testkit::serve;
use offtake_testkit::tcp::Relay;
use offtake_testkit::tls::TlsFront;
use serde_json::json;

use super::silencer::Silencer;
use super::until_denied;
use crate::s2_nats::support::{S2Stream, bare};
use crate::{ALONE, with_connector};

type Refusal = Option<(StatusCode, &'static str)>;
const FORBIDDEN: Refusal = Some((StatusCode::FORBIDDEN, "permission_denied"));

/// s2-lite checks no token, so this gate refuses in its place, by a request's path. Returns its URL.
async fn gate(
    stream: &S2Stream,
    judge: impl Fn(&str) -> Refusal + Clone + Send + Sync + 'static,
) -> String {
    let client = Client::builder(TokioExecutor::new()).http2_only(true).build_http();
    let upstream = stream.endpoint.clone();
    let pass = move |mut request: Request| async move {
        if let Some((status, code)) = judge(request.uri().path()) {
            return (status, Json(json!({"code": code, "message": "refused"}))).into_response();
        }
        let target = format!("{upstream}{}", request.uri().path_and_query().unwrap());
        *request.uri_mut() = target.parse().unwrap();
        client.request(request).await.unwrap().into_response()
    };
    serve(Router::new().fallback(pass)).await
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs s2"]
async fn a_token_that_is_refused_for_a_while_is_outlasted() {
    let (stream, refusal) = (S2Stream::shared().await, Arc::new(Mutex::new(None)));
    let current = refusal.clone();
    let gate = gate(&stream, move |_| *current.lock().unwrap()).await;
    let relay = Relay::start(gate.trim_start_matches("http://")).await;
    let endpoint = json!({"s2.endpoint": format!("http://{}", relay.address)});
    let sandbox = with_connector(&stream.connector(bare(endpoint)));
    let mut worker = sandbox.start(ALONE);
    // The first refusal comes before any record has.
    worker.until_logged("at sequence number 0").await;
    for (round, refused) in (0..).zip([Some((StatusCode::UNAUTHORIZED, "authn")), FORBIDDEN]) {
        let logged = worker.stderr().len();
        relay.set_up(false);
        worker.until("the cut", async |it| it.stderr()[logged..].contains("retrying")).await;
        until_denied(&mut worker, refused.unwrap().1, async || {
            *refusal.lock().unwrap() = refused;
            relay.set_up(true);
        })
        .await;
        stream.put_orders(round * 10..round * 10 + 10).await;
        *refusal.lock().unwrap() = None;
        worker.until_printed(round as usize * 10 + 10).await;
    }
    assert_eq!(orders::ids(&worker.terminate().await.success().stdout()), Vec::from_iter(0..20));
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs s2"]
async fn a_token_that_may_only_read_is_enough() {
    let stream = S2Stream::shared().await;
    let gate = gate(&stream, |path| FORBIDDEN.filter(|_| !path.ends_with("/records"))).await;
    let from = |start| {
        with_connector(
            &stream.connector(bare(json!({"s2.endpoint": gate, "s2.start.from": start}))),
        )
    };
    assert_eq!(from("Beginning").catch_up(ALONE).await.success().stdout(), "");
    stream.put_orders(0..10).await;
    for (start, first) in [("Beginning", 0), ("TailOffset:3", 7), ("Tail", 10), ("Timestamp:1", 0)]
    {
        let printed = from(start).catch_up(ALONE).await.success().stdout();
        assert_eq!(orders::ids(&printed), Vec::from_iter(first..10), "{start}");
    }
    from("SeqNum:11").catch_up(ALONE).await.failure(1, &["whose tail is 10"]);
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs s2"]
async fn an_encrypted_stream_is_read_with_its_key() {
    let [key, other] = ["A", "B"].map(|letter| format!("{}A=", letter.repeat(42)));
    let stream = S2Stream::encrypted(&key).await;
    stream.put_orders(0..10).await;
    let with = async |key: Option<&str>| {
        let connector = stream.connector(bare(json!({"s2.encryption.key": key})));
        let exit = with_connector(&connector).catch_up(ALONE).await;
        assert!(key.is_none_or(|key| !exit.stderr.contains(key)), "{}", exit.stderr);
        exit
    };
    assert_eq!(orders::ids(&with(Some(&key)).await.success().stdout()), Vec::from_iter(0..10));
    for wrong in [None, Some(&*other)] {
        with(wrong).await.failure(1, &["check s2.encryption.key"]);
    }
    with(Some("hunter2")).await.failure(2, &["s2.encryption.key", "base64"]);
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs s2"]
async fn a_connection_is_given_up_after_one_timeout() {
    let stream = S2Stream::shared().await;
    stream.put_orders(0..10).await;
    let silencer = Silencer::before_url(&stream.endpoint).await;
    silencer.silence_next();
    let settings = json!({"s2.endpoint": silencer.url, "s2.request.timeout.ms": 2000});
    let sandbox = with_connector(&stream.connector(bare(settings)));
    let mut worker = sandbox.spawn(&["standalone", "--listen", "127.0.0.1:0", "c.json"]);
    let rest = offtake_testkit::rest::Rest::of(&mut worker).await;
    worker.until_printed(10).await;
    worker.until("its end", async |_| silencer.held() == 0).await;
    let metrics = rest.get("/metrics").await;
    let mut lines = metrics.as_str().unwrap().lines();
    let retries = lines.find(|line| line.starts_with("offtake") && line.contains("retries_total"));
    // On a busy machine the new connection may time out too. The SDK by itself makes eight tries.
    let retries: u32 = retries.unwrap().rsplit(' ').next().unwrap().parse().unwrap();
    assert!((1..=3).contains(&retries), "{retries}");
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs s2"]
async fn a_proxy_and_a_private_authority_are_honoured() {
    let stream = S2Stream::holding(&["{}"]).await;
    let front = TlsFront::start(&stream.endpoint, "h2").await;
    let connector = stream.connector(json!({"s2.endpoint": format!("https://{}", front.address)}));
    super::check_network_variables(&front, || with_connector(&connector)).await;
}
