//! Tokens and permissions that are refused for a while.

use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use offtake_testkit::pubsub::metadata::Answer;
use offtake_testkit::pubsub::{Message, short_lease};
use offtake_testkit::tls::rsa_key;
use offtake_testkit::{merged, orders};
use serde_json::json;
use tonic::Code;

use super::{Cloud, assert_printed_once, federated, token_service};
use crate::ALONE;

impl Cloud {
    fn refuse_once(&self, method: &'static str, code: Code) {
        let mut refusal = Some(code);
        self.fake.state().gate =
            Some(Box::new(move |called, _| refusal.take_if(|_| called == method)));
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_token_refused_on_an_acknowledgement_is_replaced_and_nothing_repeats() {
    let cloud = Cloud::start().await;
    let sandbox = cloud.sandbox(json!({}));
    let mut worker = sandbox.start(ALONE);
    cloud.deliver(&mut worker, 0..100).await;
    cloud.fake.state().gate =
        Some(Box::new(|_, token| (token == "token-1").then_some(Code::Unauthenticated)));
    cloud.deliver(&mut worker, 100..3000).await;
    let log = assert_printed_once(worker, 0..3000).await;
    assert!(log.contains("task: no access") && log.contains("Unauthenticated"), "{log}");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_refused_extension_is_sent_again_while_the_destination_is_blocked() {
    let cloud = Cloud::start().await;
    cloud.refuse_once("ModifyAckDeadline", Code::Unauthenticated);
    let large = json!({"id": 0, "pad": "x".repeat(1 << 20)}).to_string();
    cloud.fake.publish([Message::new(large.as_bytes(), &[])]);
    let sandbox =
        cloud.sandbox(json!({"destination.type": "file", "destination.file.path": "pipe"}));
    let pipe = crate::sources::Pipe::make(&sandbox);
    let mut worker = sandbox.start(ALONE);
    worker.until("an extension", async |_| cloud.fake.state().deadlines.contains(&60)).await;
    assert_eq!(pipe.order_ids(1).await, [0]);
    cloud.settle(&mut worker).await;
    worker.until("a new stream", async |_| cloud.calls("StreamingPull") == 2).await;
    assert_eq!(cloud.fake.state().redeliveries, 0);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_denied_stream_is_retried_on_an_empty_subscription_until_the_denial_has_lasted() {
    let cloud = Cloud::start().await;
    let sandbox = cloud.sandbox(json!({"errors.retry.access.timeout.ms": 1000}));
    let mut worker =
        sandbox.spawn(&["standalone", "c.json", "--until-idle", "--idle-timeout", "1h"]);
    worker.until("a keepalive", async |_| cloud.fake.state().keepalives > 0).await;
    cloud.fake.state().stream_fault = Some(Code::PermissionDenied);
    let mentions = ["retrying", "roles/pubsub.subscriber", "errors.retry.access.timeout.ms"];
    worker.wait().await.failure(1, &mentions);
    assert!(cloud.calls("StreamingPull") > 1);
    assert_eq!(cloud.metadata.requests(), cloud.calls("StreamingPull"));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_refused_schema_call_skips_no_message() {
    let cloud = Cloud::start().await;
    cloud.fake.state().schema =
        r#"{"type": "record", "name": "R", "fields": [{"name": "id", "type": "long"}]}"#.into();
    let publish = |id: u64| {
        let revision = id.to_string();
        let attributes = [
            ("googclient_schemaname", "projects/test/schemas/orders"),
            ("googclient_schemarevisionid", &revision),
            ("googclient_schemaencoding", "JSON"),
        ];
        cloud.fake.publish([Message::new(json!({"id": id}).to_string().as_bytes(), &attributes)]);
    };
    let sandbox = cloud.sandbox(json!({
        "output.value.field": null, "input.format": "avro", "input.format.pubsub.schema": true,
        "output.format.update_format": "raw", "errors.tolerance": "all",
    }));
    let mut worker = sandbox.start(ALONE);
    for (id, code) in
        [(0, None), (1, Some(Code::Unauthenticated)), (2, Some(Code::PermissionDenied))]
    {
        if let Some(code) = code {
            cloud.refuse_once("GetSchema", code);
        }
        publish(id);
        cloud.settle(&mut worker).await;
    }
    let exit = worker.terminate().await.failure(0, &["pubsub.schemas.get"]);
    assert_eq!(orders::ids(&exit.stdout()), [0, 1, 2]);
}

/// The first token is refused once it has worked, so that the second request is made at once.
async fn survives(tokens: fn(usize) -> Answer, cause: &str) {
    let cloud = Cloud::with_tokens(tokens).await;
    let sandbox = cloud.sandbox(short_lease(json!({})));
    let mut worker = sandbox.start(ALONE);
    cloud.deliver(&mut worker, 0..10).await;
    cloud.refuse_once("Acknowledge", Code::Unauthenticated);
    cloud.deliver(&mut worker, 10..20).await;
    cloud.deliver(&mut worker, 20..30).await;
    let log = assert_printed_once(worker, 0..30).await;
    assert!(log.contains(cause), "{log}");
}

#[tokio::test(flavor = "multi_thread")]
async fn one_403_from_the_metadata_server_is_survived() {
    survives(|number| if number == 2 { Answer::Forbid } else { Answer::Token(3600) }, "403").await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_token_request_that_hangs_is_made_again() {
    let tokens = |number| if number == 2 { Answer::Hang } else { Answer::Token(3600) };
    survives(tokens, "none came within 3 s").await;
}

/// Google's library asks again 10 s after it got a token with little time left.
#[tokio::test(flavor = "multi_thread")]
async fn a_background_refresh_that_is_refused_or_hangs_is_survived() {
    let run = async |tokens: fn(usize) -> Answer| {
        let cloud = Cloud::with_tokens(tokens).await;
        let sandbox = cloud.sandbox(short_lease(json!({})));
        let mut worker = sandbox.start(ALONE);
        cloud.deliver(&mut worker, 0..10).await;
        worker.until("the refresh", async |_| cloud.metadata.requests() > 1).await;
        cloud.deliver(&mut worker, 10..20).await;
        assert_printed_once(worker, 0..20).await
    };
    let (refused, hung) = tokio::join!(
        run(|number| if number == 2 { Answer::Forbid } else { Answer::Token(9) }),
        run(|number| if number == 2 { Answer::Hang } else { Answer::Token(9) })
    );
    assert!(refused.contains("403") && hung.contains("none came"), "{refused}{hung}");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_403_before_anything_has_worked_fails_at_once() {
    let cloud = Cloud::with_tokens(|_| Answer::Forbid).await;
    cloud.sandbox(json!({})).catch_up(ALONE).await.failure(1, &["access token", "403"]);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_rotated_key_file_is_read_again_even_after_it_was_missing() {
    let (cloud, private_key) = (Cloud::start().await, rsa_key());
    let key = |id: &str| json!({"type": "service_account", "project_id": "test", "private_key_id": id, "private_key": private_key, "client_email": "test@example.com"});
    let sandbox = cloud.sandbox(json!({"gcp.sa.credentials.file.path": "key.json"}));
    let file = sandbox.write_json("key.json", &key("old"));
    let mut worker = sandbox.start(ALONE);
    cloud.deliver(&mut worker, 0..10).await;

    std::fs::remove_file(file).unwrap();
    cloud.fake.state().gate = Some(Box::new(|_, token| {
        let header = BASE64_URL_SAFE_NO_PAD.decode(token.split('.').next().unwrap()).unwrap();
        String::from_utf8(header).unwrap().contains("old").then_some(Code::Unauthenticated)
    }));
    cloud.fake.state().stream_fault = Some(Code::Unauthenticated);
    worker.until_logged("the file cannot be read").await;
    cloud.fake.state().stream_fault = None;
    sandbox.write_json("key.json", &key("new"));
    cloud.deliver(&mut worker, 10..20).await;
    assert_printed_once(worker, 0..20).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_token_that_has_expired_by_our_clock_is_blamed_on_the_clock() {
    let (cloud, service) = (Cloud::start().await, token_service("2001-01-01T00:00:00Z").await);
    let identity = merged(
        federated(json!({"file": "subject"}), &service),
        json!({"service_account_impersonation_url": format!("{service}/v1/projects/-/serviceAccounts/a@example.com:generateAccessToken")}),
    );
    let sandbox = cloud.sandbox(json!({"gcp.credentials.json": identity}));
    sandbox.write("subject", "s");
    sandbox.start(ALONE).until_logged("the clock is an hour ahead").await;
}
