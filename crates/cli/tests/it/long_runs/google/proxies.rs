//! The environment's proxy, and the calls that must not go to it.

use offtake_testkit::http_proxy::{HttpProxy, PASSWORD};
use offtake_testkit::kinesis::Stream;
use offtake_testkit::pubsub::Subscription;
use offtake_testkit::pubsub::schema::Kind;
use offtake_testkit::rest::Rest;
use offtake_testkit::tls::TlsFront;
use offtake_testkit::{orders, serve};
use serde_json::json;

use super::{Cloud, assert_printed_once, federated, token_service};
use crate::{ALONE, sandbox, with_connector};

const FAR_AHEAD: &str = "2200-01-01T00:00:00Z";

#[tokio::test(flavor = "multi_thread")]
async fn each_proxy_variable_is_honoured_unless_no_proxy_lists_the_host() {
    let cases = [
        ("HTTPS_PROXY", ("NO_PROXY", "example.com"), true),
        ("https_proxy", ("NO_PROXY", ""), true),
        ("ALL_PROXY", ("NO_PROXY", ""), true),
        ("HTTP_PROXY", ("NO_PROXY", ""), false),
        ("HTTPS_PROXY", ("NO_PROXY", "example.com, localhost"), false),
        ("HTTPS_PROXY", ("no_proxy", "*"), false),
    ];
    for (variable, (list, exceptions), is_used) in cases {
        let (cloud, proxy) = (Cloud::start().await, HttpProxy::with_login().await);
        let sandbox = cloud.sandbox(json!({})).env(variable, &proxy.url).env(list, exceptions);
        let mut worker = sandbox.start(ALONE);
        cloud.deliver(&mut worker, 0..10).await;
        assert_printed_once(worker, 0..10).await;
        // The stream and the acknowledgements, and never the metadata server.
        let expected = vec![cloud.front.address.clone(); if is_used { 2 } else { 0 }];
        assert_eq!(proxy.targets(), expected, "{variable}, {list}={exceptions}");
    }
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs pubsub"]
async fn messages_schemas_and_tokens_come_through_a_proxy_under_a_private_authority() {
    let (subscription, proxy) = (Subscription::shared().await, HttpProxy::with_login().await);
    let schema = r#"{"type": "record", "name": "R", "fields": [{"name": "id", "type": "long"}]}"#;
    let revision = subscription.commit_schema(Kind::Avro, schema).await;
    subscription.publish(vec![revision.message("BINARY", &[14])]).await;
    let pubsub = TlsFront::start(&subscription.host, "h2").await;
    let tokens = TlsFront::start(&token_service(FAR_AHEAD).await, "http/1.1").await;
    let user = json!({"type": "authorized_user", "client_id": "c", "client_secret": "s", "refresh_token": "r", "token_uri": format!("https://{}", tokens.address)});
    let sandbox = with_connector(&subscription.connector(json!({
        "cps.endpoint": pubsub.address, "cps.useEmulator": false, "gcp.credentials.json": user,
        "input.format": "avro", "input.format.pubsub.schema": true,
        "output.format.update_format": "raw",
    })));
    sandbox.write("ca.pem", [&*pubsub.certificate, &tokens.certificate].concat());
    let sandbox = sandbox.env("SSL_CERT_FILE", "ca.pem").env("HTTPS_PROXY", &proxy.url);
    assert_eq!(orders::ids(&sandbox.catch_up(ALONE).await.success().stdout()), [7]);
    // The source and the schema's call each get a token.
    let count = |address| proxy.targets().iter().filter(|target| *target == address).count();
    assert_eq!([count(&pubsub.address), count(&tokens.address)], [3, 2]);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_proxy_that_refuses_or_cannot_be_used_is_named_without_its_password() {
    let (cloud, proxy) = (Cloud::start().await, HttpProxy::with_login().await);
    let through = |url: String| cloud.sandbox(json!({})).env("HTTPS_PROXY", url);
    let sandbox = through(proxy.url.replace("ann", "bob"));
    let mut worker = sandbox.start(ALONE);
    worker.until_logged("proxy authorization required").await;
    let refused = worker.terminate().await.failure(0, &[&proxy.address]);
    let socks = through(proxy.url.replace("http", "socks5")).catch_up(ALONE).await;
    let socks = socks.failure(1, &[&proxy.address, "NO_PROXY"]);
    assert!(!(refused.stderr + &socks.stderr).contains(&PASSWORD[..5]));
}

#[tokio::test(flavor = "multi_thread")]
async fn an_emulator_and_a_worker_on_loopback_are_reached_directly() {
    let (cloud, proxy) = (Cloud::start().await, HttpProxy::start().await);
    let sandbox = with_connector(&cloud.fake.connector(json!({}))).env("ALL_PROXY", &proxy.url);
    let mut worker = sandbox.spawn(&["standalone", "c.json", "--listen", "127.0.0.1:0"]);
    let rest = Rest::of(&mut worker).await;
    cloud.deliver(&mut worker, 0..1).await;
    for url in [rest.url.clone(), rest.url.replace("127.0.0.1", "localhost")] {
        sandbox.run(&["status", "--worker", &url]).await.success();
    }
    assert_eq!(proxy.targets(), [""; 0]);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_federated_identitys_own_token_bypasses_the_proxy_and_its_exchange_does_not() {
    for variable in ["GCE_METADATA_HOST", "AWS_EC2_METADATA_SERVICE_ENDPOINT"] {
        let (cloud, proxy) = (Cloud::start().await, HttpProxy::start().await);
        let exchange = token_service(FAR_AHEAD).await.replace("127.0.0.1", "localhost");
        let source = format!("http://{}", cloud.metadata.host);
        let identity = federated(json!({"url": source}), &exchange);
        let sandbox = cloud
            .sandbox(json!({"gcp.credentials.json": identity}))
            .env("HTTP_PROXY", &proxy.url)
            .env("GCE_METADATA_HOST", "127.0.0.9:1")
            .env(
                variable,
                if variable.starts_with("AWS") { &source } else { &cloud.metadata.host },
            );
        cloud.deliver(&mut sandbox.start(ALONE), 0..1).await;
        assert_eq!(cloud.metadata.requests(), 1);
        assert_eq!(proxy.targets(), [exchange.trim_start_matches("http://")], "{variable}");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_containers_aws_credentials_bypass_the_proxy() {
    let (stream, proxy) = (Stream::local(1).await, HttpProxy::start().await);
    stream.put_orders(0..1).await;
    let keys = json!({"AccessKeyId": "test", "SecretAccessKey": "test", "Token": "t", "Expiration": FAR_AHEAD});
    let agent = serve(axum::Router::new().fallback(async move || axum::Json(keys))).await;
    let kinesis = stream.endpoint.replace("127.0.0.1", "localhost");
    let connector = json!({"connector.class": "KinesisSource", "kinesis.stream": stream.name, "kinesis.base.url": kinesis});
    let sandbox = with_connector(&connector)
        .env("AWS_CONTAINER_CREDENTIALS_FULL_URI", agent)
        .env("AWS_CONTAINER_AUTHORIZATION_TOKEN", "the-pods-token")
        .env("HTTP_PROXY", &proxy.url);
    assert_eq!(sandbox.catch_up(ALONE).await.success().documents().len(), 1);
    assert!(!proxy.heads().concat().contains("the-pods-token"));
}

/// The worker has no connector, so it calls none of them.
#[tokio::test(flavor = "multi_thread")]
async fn the_clouds_fixed_credential_addresses_are_added_to_both_spellings_of_no_proxy() {
    let sandbox = sandbox().env("https_proxy", "127.0.0.1:1").env("no_proxy", ".example.com");
    let mut worker = sandbox.spawn(&["standalone", "--listen", "127.0.0.1:0"]);
    Rest::of(&mut worker).await;
    let environment = std::fs::read_to_string(format!("/proc/{}/environ", worker.id())).unwrap();
    let hosts = ".example.com,127.0.0.9,169.254.169.254,169.254.170.2,169.254.170.23,\
                 fd00:ec2::23,fd00:ec2::254,fd20:ce::254,metadata.google.internal";
    for name in ["NO_PROXY", "no_proxy"] {
        assert!(environment.contains(&format!("{name}={hosts}\0")), "{environment}");
    }
    worker.terminate().await.success();
}
