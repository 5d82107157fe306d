//! Logs, signals, REST clients and secrets.

mod clients;
mod logs;
mod secrets;
mod signals;

use std::path::PathBuf;
use std::process::Command;
use std::time::Duration;

use base64::prelude::*;
use offtake_testkit::kinesis::Stream;
use offtake_testkit::kinesis_proxy::{Action, KinesisProxy};
use offtake_testkit::merged;
use offtake_testkit::process::Sandbox;
use offtake_testkit::rest::Rest;
use serde_json::{Value, json};

fn make_fifo(sandbox: &Sandbox, name: &str) -> PathBuf {
    let path = sandbox.path(name);
    assert!(Command::new("mkfifo").arg(&path).status().unwrap().success());
    path
}

/// A connector that skips `thousands` of records that are not JSON. The emulator would take long to
/// store them, so its replies are made up.
async fn noisy(stream: &Stream, thousands: usize) -> Value {
    let proxy = KinesisProxy::start(&stream.endpoint, move |call| {
        if call.operation != "GetRecords" {
            return Action::Forward;
        }
        let end = thousands * 1000;
        let numbers = (call.number * 10_000..end).take(10_000);
        let record = |number| {
            json!({
                "SequenceNumber": format!("4967{number:052}"),
                "ApproximateArrivalTimestamp": offtake_core::now_millis() / 1000,
                "PartitionKey": "k",
                "Data": BASE64_STANDARD.encode("not JSON"),
            })
        };
        Action::Reply(json!({
            "MillisBehindLatest": if numbers.len() == 0 { 0 } else { 1000 },
            "Records": numbers.map(record).collect::<Value>(),
            "NextShardIterator": call.request["ShardIterator"],
        }))
    })
    .await;
    let settings = json!({"output.value.field": "data", "errors.tolerance": "all"});
    stream.connector(merged(settings, json!({"kinesis.base.url": proxy.endpoint})))
}

fn to_file(stream: &Stream, path: &str) -> Value {
    stream.connector(json!({"destination.type": "file", "destination.file.path": path}))
}

/// Fails if there is no answer.
async fn health(rest: &Rest) -> u16 {
    let request = rest.request("GET /health").timeout(Duration::from_secs(20));
    request.send().await.expect("an answer from /health").status().as_u16()
}
