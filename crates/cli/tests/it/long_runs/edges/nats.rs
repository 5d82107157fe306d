//! Credentials, permissions and connections that come and go under a task that publishes.

use async_nats::ConnectOptions;
use offtake_testkit::orders::Audit;
use offtake_testkit::process::Process;
use serde_json::json;

use super::silencer::Silencer;
use super::until_denied;
use crate::s2_nats::support::{ConfiguredServer, JetStream, S2Stream, bare, s2_to_nats};
use crate::{ALONE, sandbox};

pub async fn until_stored(worker: &mut Process, target: &JetStream, count: u64) {
    worker.until("the messages", async |_| target.count().await >= count).await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs s2 and nats"]
async fn a_changed_password_and_revoked_permissions_are_outlasted() {
    let config = |bob: &str| {
        format!("authorization {{ users: [{{ user: ann, password: a }}, {{ user: bob, {bob} }}] }}")
    };
    let usual = config("password: b");
    let (server, source) = (ConfiguredServer::start(&usual).await, S2Stream::shared().await);
    let ann = ConnectOptions::with_user_and_password("ann".into(), "a".into());
    let target = JetStream::create(&server.url, ann, Default::default()).await;
    let settings = json!({
        "destination.nats.auth.user": "bob",
        "destination.nats.auth.password": "b",
        "destination.nats.publish.timeout.secs": 1,
        "destination.nats.request.timeout.secs": 1,
        "errors.tolerance": "all",
    });
    let sandbox = s2_to_nats(&source, &target, bare(settings));
    let mut worker = sandbox.start(ALONE);
    source.put_orders(0..10).await;
    until_stored(&mut worker, &target, 10).await;
    let refusals = [
        ("password: other", "authorization violation"),
        (r#"password: b, permissions: { publish: "$JS.API.>" }"#, "Violation for Publish"),
        (r#"password: b, permissions: { subscribe: "nothing" }"#, "Violation for Subscription"),
    ];
    for (round, (bob, cause)) in (1..).zip(refusals) {
        until_denied(&mut worker, cause, async || {
            server.reload(&config(bob)).await;
            source.put_orders(round * 10..round * 10 + 10).await;
        })
        .await;
        server.reload(&usual).await;
        until_stored(&mut worker, &target, round * 10 + 10).await;
    }
    let offset = async |_: &_| crate::s2_nats::support::seq_num(&sandbox).await == Some(40);
    worker.until("the last receipt", offset).await;
    worker.terminate().await.failure(0, &["skipped=0"]);
    Audit::of(0..40, target.order_ids().await).assert_exactly_once();
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs s2 and nats"]
async fn a_connection_is_given_up_after_one_timeout() {
    let (source, target) = (S2Stream::shared().await, JetStream::shared().await);
    let silencer = Silencer::before_url(&target.url).await;
    let settings = json!({
        "destination.nats.url": silencer.url,
        "destination.nats.publish.timeout.secs": 1,
        // Nothing more may be asked over the silent connection.
        "destination.nats.request.timeout.secs": 3600,
    });
    let sandbox = s2_to_nats(&source, &target, bare(settings));
    let mut worker = sandbox.start(ALONE);
    source.put_orders(0..10).await;
    until_stored(&mut worker, &target, 10).await;
    silencer.silence_open();
    source.put_orders(10..20).await;
    until_stored(&mut worker, &target, 20).await;
    worker.until("its end", async |_| silencer.held() == 0).await;
    Audit::of(0..20, target.order_ids().await).assert_exactly_once();
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs s2 and nats"]
async fn a_server_that_wants_the_handshake_first_is_reached_under_a_private_authority() {
    let _ = rustls::crypto::aws_lc_rs::default_provider().install_default();
    let (scratch, source) = (sandbox(), S2Stream::holding(&["{}"]).await);
    let identity = rcgen::generate_simple_self_signed(["127.0.0.1".into()]).unwrap();
    let certificate = scratch.write("own.pem", identity.cert.pem());
    let key = scratch.write("own.key", identity.signing_key.serialize_pem());
    let server = ConfiguredServer::start(&format!(
        "tls {{ cert_file: {certificate:?}, key_file: {key:?}, timeout: 60, handshake_first: true }}"
    ))
    .await;
    let options = ConnectOptions::new().add_root_certificates(certificate.clone()).tls_first();
    let target = JetStream::create(&server.url, options, Default::default()).await;
    let told = json!({"destination.nats.tls.handshake.first": true, "destination.nats.connection.timeout.secs": 3600});
    let untold = json!({"destination.nats.connection.timeout.secs": 1});
    for (count, mut settings) in (1..).zip([told, untold]) {
        settings["destination.nats.message.id"] = "none".into();
        let sandbox = s2_to_nats(&source, &target, settings);
        sandbox.catch_up(ALONE).await.failure(1, &["certificate", "check the tls settings"]);
        sandbox.env("SSL_CERT_FILE", &certificate).catch_up(ALONE).await.success();
        assert_eq!(target.count().await, count);
    }
}
