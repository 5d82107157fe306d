//! The Pub/Sub source, against Google's pstest.

use offtake_testkit::kafka::Topic;
use offtake_testkit::orders::{self, Audit};
use offtake_testkit::pubsub::{Message, Subscription};
use offtake_testkit::tcp::Relay;
use offtake_testkit::tls::{TlsFront, rsa_key};
use offtake_testkit::{merged, serve};
use serde_json::{Value, json};

use crate::{ALONE, TO_KAFKA, with_connector, with_kafka};

fn bare(subscription: &Subscription, more: Value) -> Value {
    merged(subscription.connector(json!({"output.value.field": ""})), more)
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs kafka and pubsub"]
async fn attributes_give_the_key_time_headers_and_partition() {
    let (subscription, topic) = (Subscription::shared().await, Topic::shared(5).await);
    let message =
        Message::new(b"hi", &[("user", "ann"), ("at", "1700000000123"), ("region", "eu")]);
    subscription.publish(vec![Message { ordering_key: "hello".into(), ..message }]).await;
    let connector = subscription.connector(json!({
        "kafka.key.attribute": "user", "kafka.timestamp.attribute": "at", "kafka.record.headers": true,
        "cps.makeOrderingKeyAttribute": true, "kafka.partition.scheme": "ordering_key", "kafka.partition.count": 5,
    }));
    let converters = "key.converter=org.apache.kafka.connect.storage.StringConverter\n\
                      value.converter=org.apache.kafka.connect.converters.ByteArrayConverter";
    with_kafka(connector, &topic, converters).catch_up(TO_KAFKA).await.success();
    let [message] = topic.read().await.try_into().unwrap();
    assert_eq!((message.key.unwrap(), message.value.unwrap()), (b"ann".into(), b"hi".into()));
    assert_eq!((message.timestamp, message.partition), (Some(1_700_000_000_123), 99_162_322 % 5));
    let headers = [("at", "1700000000123"), ("region", "eu"), ("orderingKey", "hello")];
    assert_eq!(message.headers, headers.map(|(name, value)| (name.into(), Some(value.into()))));
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs pubsub"]
async fn several_tasks_and_streams_share_a_backlog_larger_than_their_flow_limit() {
    let subscription = Subscription::shared().await;
    subscription.publish_orders(0..2000).await;
    let settings = json!({"tasks.max": 2, "cps.streamingPull.parallelStreams": 2, "cps.streamingPull.flowControlMessages": 100, "cps.useEmulator": null, "cps.endpoint": null});
    let sandbox = with_connector(&bare(&subscription, settings))
        .env("PUBSUB_EMULATOR_HOST", &subscription.host);
    let ids = orders::ids(&sandbox.catch_up(ALONE).await.success().stdout());
    assert_eq!(Audit::of(0..2000, ids.iter().copied()).lost, 0);
    let count =
        |row: &Value| row["value"][subscription.path()].as_str().unwrap().parse::<usize>().unwrap();
    assert_eq!(sandbox.offsets().await.iter().map(count).sum::<usize>(), ids.len());
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs pubsub"]
async fn a_preview_and_a_bad_record_leave_messages_in_the_subscription() {
    let subscription = Subscription::shared().await;
    subscription.publish(vec![Message::new(b"not JSON", &[])]).await;
    let sandbox = with_connector(&bare(&subscription, json!({})));
    sandbox.write_json("text.json", &bare(&subscription, json!({"output.payload": "text"})));
    assert_eq!(sandbox.run(&["preview", "text.json"]).await.success().documents(), ["not JSON"]);
    sandbox.start(ALONE).until_logged("bad record").await;
    let mut worker = sandbox.start(&["text.json"]);
    worker.until_printed(1).await;
    assert_eq!(worker.terminate().await.success().documents(), ["not JSON"]);
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs pubsub"]
async fn an_outage_is_not_mistaken_for_idleness_and_a_missing_subscription_fails() {
    let subscription = Subscription::shared().await;
    subscription.publish_orders(0..10).await;
    let relay = Relay::start(&subscription.host).await;
    relay.set_up(false);
    let sandbox = with_connector(&bare(&subscription, json!({"cps.endpoint": relay.address})));
    let mut worker = sandbox.spawn(&["standalone", "c.json", "--until-idle"]);
    worker.until_logged("retrying").await;
    relay.set_up(true);
    assert_eq!(worker.wait().await.success().documents().len(), 10);

    let missing = with_connector(&bare(&subscription, json!({"cps.subscription": "missing"})));
    missing.catch_up(ALONE).await.failure(1, &["subscriptions/missing", "cps.subscription"]);
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs pubsub"]
async fn every_credential_form_connects_over_tls() {
    let subscription = Subscription::shared().await;
    let front = TlsFront::start(&subscription.host, "h2").await;
    let token = json!({"access_token": "t", "token_type": "Bearer", "expires_in": 3600});
    let token_url = serve(axum::Router::new().fallback(async move || axum::Json(token))).await;
    let account = json!({
        "type": "service_account", "project_id": "test", "private_key_id": "1", "private_key": rsa_key(), "client_email": "test@example.com",
    });
    let user = json!({"type": "authorized_user", "client_id": "c", "client_secret": "s", "refresh_token": "r", "token_uri": token_url});
    let forms = [
        json!({"gcp.sa.credentials.file.path": "account.json"}),
        json!({"gcp.sa.credentials.json": account.to_string()}),
        json!({"gcp.credentials.file.path": "user.json"}),
        json!({"gcp.credentials.json": account}),
        json!({}),
    ];
    for (form, id) in forms.into_iter().zip(0..) {
        subscription.publish_orders(id..id + 1).await;
        let adc = if form == json!({}) { "account.json" } else { "missing.json" };
        let connector = bare(
            &subscription,
            merged(form, json!({"cps.endpoint": front.address, "cps.useEmulator": false})),
        );
        let sandbox = with_connector(&connector)
            .env("SSL_CERT_FILE", "ca.pem")
            .env("GOOGLE_APPLICATION_CREDENTIALS", adc);
        sandbox.write("ca.pem", &front.certificate);
        sandbox.write_json("account.json", &account);
        sandbox.write("user.json", format!("\u{feff}{user}"));
        let mut worker = sandbox.start(ALONE);
        worker.until_printed(1).await;
        assert_eq!(orders::ids(&worker.terminate().await.success().stdout()), [id]);
    }
}
