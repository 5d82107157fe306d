//! A secret that changes under a running task.

use std::sync::{Arc, Mutex};

use offtake_testkit::kinesis::Stream;
use offtake_testkit::kinesis_proxy::{Action, KinesisProxy};
use offtake_testkit::orders::{self, Audit};
use offtake_testkit::process::{Process, Sandbox};
use offtake_testkit::rest::Rest;
use serde_json::json;

use crate::api::serving;
use crate::sandbox;

const PROVIDERS: &str = "config.providers=dir
config.providers.dir.class=org.apache.kafka.common.config.provider.DirectoryConfigProvider";

/// A worker that has delivered ten orders with the key `FIRST`.
struct Running {
    stream: Stream,
    sandbox: Sandbox,
    worker: Process,
    rest: Rest,
    accepted_key: Arc<Mutex<&'static str>>,
}

async fn running(timeout_ms: u32) -> Running {
    let (stream, sandbox) = (Stream::local(2).await, sandbox());
    let accepted_key = Arc::new(Mutex::new("FIRST"));
    let accepted = accepted_key.clone();
    let proxy = KinesisProxy::start(&stream.endpoint, move |call| {
        let credential = format!("Credential={}/", accepted.lock().unwrap());
        match call.headers["authorization"].to_str().unwrap().contains(&credential) {
            true => Action::Forward,
            false => Action::Fail(400, "UnrecognizedClientException"),
        }
    })
    .await;
    sandbox.write("w.properties", PROVIDERS);
    sandbox.write("mount/key", "FIRST");
    let (mut worker, rest) = serving(&sandbox, &["w.properties"]).await;
    let settings = json!({
        "tasks.max": 2,
        "kinesis.base.url": proxy.endpoint,
        "aws.access.key.id": "${dir:mount:key}",
        "output.value.field": "data",
        "errors.retry.access.timeout.ms": timeout_ms,
    });
    rest.create("c", stream.connector(settings)).await;
    stream.put_orders(0..10).await;
    worker.until_printed(10).await;
    Running { stream, sandbox, worker, rest, accepted_key }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_refused_task_says_so_and_goes_on_once_its_reference_gives_the_new_secret() {
    let Running { stream, sandbox, mut worker, rest, accepted_key } = running(3_600_000).await;
    // The file is missing for a while, then hangs, and then holds a key that does not work yet.
    std::fs::remove_file(sandbox.path("mount/key")).unwrap();
    *accepted_key.lock().unwrap() = "NONE";
    let status =
        rest.status_when("c", |status| status.to_string().contains("UnrecognizedClient")).await;
    assert!(!status.to_string().contains("FAILED"), "{status}");
    worker.until_logged("keeping the secrets that it has").await;
    let key = sandbox.path("mount/key");
    assert!(std::process::Command::new("mkfifo").arg(&key).status().unwrap().success());
    worker.until_logged("a config provider does not answer").await;
    std::fs::rename(sandbox.write("mount/new", "SECOND"), key).unwrap();
    worker.until_logged("secrets read anew").await;
    stream.put_orders(10..20).await;
    rest.status_when("c", |status| status.to_string().contains("UnrecognizedClient")).await;

    *accepted_key.lock().unwrap() = "SECOND";
    worker.until_printed(20).await;
    rest.status_when("c", |status| !status.to_string().contains("trace")).await;
    Audit::of(0..20, orders::ids(&worker.terminate().await.success().stdout()))
        .assert_exactly_once();
}

#[tokio::test(flavor = "multi_thread")]
async fn a_refusal_that_lasts_fails_the_task_and_names_the_setting() {
    let Running { rest, accepted_key, worker: _worker, sandbox: _sandbox, .. } =
        running(2000).await;
    *accepted_key.lock().unwrap() = "NONE";
    let status = rest.status_when("c", |status| status["tasks"][0]["state"] == "FAILED").await;
    let trace = status["tasks"][0]["trace"].as_str().unwrap();
    assert!(
        trace.contains("UnrecognizedClient") && trace.contains("errors.retry.access.timeout.ms"),
        "{trace}"
    );
}
