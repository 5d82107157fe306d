//! The Schema Registry's client, against the fake registry.

use offtake_testkit::kinesis::Stream;
use offtake_testkit::merged;
use offtake_testkit::process::{Sandbox, json_lines};
use offtake_testkit::registry::{Contents, Registry};
use offtake_testkit::tls::TlsFront;
use serde_json::{Value, json};

use super::silencer::Silencer;
use super::until_denied;
use crate::{ALONE, with_connector};

/// Puts the row `{"id": id}` under a new schema, so that reading it takes a call.
async fn put(stream: &Stream, registry: &Registry, id: u8) {
    let schema =
        json!({"type": "record", "name": "Row", "fields": [{"name": "id", "type": "int"}]});
    let schema_id = registry.add("rows", "AVRO", &schema.to_string()) as u32;
    stream.put("key", &[&[0][..], &schema_id.to_be_bytes(), &[id * 2]].concat()).await;
}

/// A connector that prints rows, and would skip whatever it took for a bad record.
fn reading(stream: &Stream, url: &str, more: Value) -> Sandbox {
    let settings = json!({
        "input.format": "avro",
        "input.format.schema.registry.url": url,
        "output.format.update_format": "raw",
        "errors.tolerance": "all",
    });
    with_connector(&stream.connector(merged(settings, more)))
}

fn ids(printed: &str) -> Vec<u64> {
    json_lines(printed).iter().map(|row| row["id"].as_u64().unwrap()).collect()
}

#[tokio::test(flavor = "multi_thread")]
async fn a_changed_token_and_a_half_written_trust_store_are_outlasted() {
    let authorization = Some("Bearer hunter2");
    let registry = Registry::start(Contents { authorization, ..Contents::default() }).await;
    let (stream, front) =
        (Stream::local(1).await, TlsFront::start(&registry.url, "http/1.1").await);
    let settings = json!({
        "input.format.schema.registry.bearer.auth.token": "hunter2",
        "input.format.schema.registry.ssl.truststore.location": "ca.pem",
    });
    let sandbox = reading(&stream, &format!("https://{}", front.address), settings);
    sandbox.write("ca.pem", &front.certificate);
    let mut worker = sandbox.start(ALONE);
    put(&stream, &registry, 0).await;
    worker.until_printed(1).await;
    until_denied(&mut worker, "401 Unauthorized", async || {
        registry.contents().authorization = Some("Bearer other");
        put(&stream, &registry, 1).await;
    })
    .await;
    until_denied(&mut worker, "ca.pem", async || _ = sandbox.write("ca.pem", "")).await;
    registry.contents().authorization = authorization;
    sandbox.write("ca.pem", &front.certificate);
    worker.until_printed(2).await;
    assert_eq!(ids(&worker.terminate().await.failure(0, &["skipped=0"]).stdout()), [0, 1]);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_connection_is_given_up_after_one_timeout() {
    let (stream, registry) = (Stream::local(1).await, Registry::empty().await);
    let silencer = Silencer::before_url(&registry.url).await;
    let settings = json!({"input.format.schema.registry.http.read.timeout.ms": 1000});
    let sandbox = reading(&stream, &silencer.url, settings);
    let mut worker = sandbox.start(ALONE);
    put(&stream, &registry, 0).await;
    worker.until_printed(1).await;
    silencer.silence_open();
    put(&stream, &registry, 1).await;
    worker.until_printed(2).await;
    worker.until("its end", async |_| silencer.held() == 0).await;
    let exit = worker.terminate().await.failure(0, &["timed out"]);
    assert!(!exit.stderr.contains("not a known key"), "{}", exit.stderr);
    assert_eq!(ids(&exit.stdout()), [0, 1]);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_proxy_and_a_private_authority_are_honoured() {
    let (stream, registry) = (Stream::local(1).await, Registry::empty().await);
    put(&stream, &registry, 0).await;
    let front = TlsFront::start(&registry.url, "http/1.1").await;
    let url = format!("https://{}", front.address);
    super::check_network_variables(&front, || reading(&stream, &url, json!({}))).await;
}
