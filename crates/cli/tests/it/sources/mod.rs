//! What the real services do and emulators forgive, and dead letters.

mod dead_letters;
pub mod expiry;
mod fan_out;
mod many_shards;
mod references;
mod streams;
mod subscription;
mod wrappers;

use std::io::{BufRead, BufReader, Write};

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use offtake_testkit::process::Sandbox;
use offtake_testkit::{WAIT_LIMIT, merged, orders, services};
use serde_json::{Value, json};

/// Lays `more` over the sandbox's connector.
pub fn change(sandbox: &Sandbox, more: Value) {
    sandbox.write_json("c.json", &merged(sandbox.read("c.json").parse().unwrap(), more));
}

/// Settings that write to a `Pipe`.
fn to_pipe(more: Value) -> Value {
    merged(json!({"destination.type": "file", "destination.file.path": "pipe"}), more)
}

/// A destination that takes 64 KiB and then blocks until it is read.
pub struct Pipe(std::path::PathBuf);

impl Pipe {
    pub fn make(sandbox: &Sandbox) -> Self {
        let path = sandbox.path("pipe");
        assert!(std::process::Command::new("mkfifo").arg(&path).status().unwrap().success());
        Self(path)
    }

    pub async fn order_ids(self, count: usize) -> Vec<u64> {
        let read = move || {
            let lines = BufReader::new(std::fs::File::open(self.0).unwrap()).lines();
            lines.take(count).map(|line| orders::id(line.unwrap().as_bytes())).collect()
        };
        let reading = tokio::time::timeout(WAIT_LIMIT, tokio::task::spawn_blocking(read));
        reading.await.expect("too few records came through the pipe").unwrap()
    }
}

fn gzip(bytes: impl AsRef<[u8]>) -> Vec<u8> {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    encoder.write_all(bytes.as_ref()).unwrap();
    encoder.finish().unwrap()
}

fn decoded(base64: &Value) -> Vec<u8> {
    BASE64_STANDARD.decode(base64.as_str().unwrap()).unwrap()
}

/// A KPL aggregate from AWS's own encoder. Each part is a key, an explicit hash key and the data.
async fn aggregate(parts: impl IntoIterator<Item = (String, Option<u128>, Vec<u8>)>) -> Vec<u8> {
    const SCRIPT: &str = "
import base64, json, sys
from aws_kinesis_agg.aggregator import AggRecord
record = AggRecord()
for key, hash_key, data in json.loads(sys.argv[1]):
    record.add_user_record(key, base64.b64decode(data), hash_key)
print(json.dumps(base64.b64encode(record.get_contents()[2]).decode()))";
    let describe = |(key, hash_key, data): (String, Option<u128>, Vec<u8>)| {
        json!([key, hash_key.map(|number| number.to_string()), BASE64_STANDARD.encode(data)])
    };
    let parts = Value::from_iter(parts.into_iter().map(describe)).to_string();
    decoded(&services::python(SCRIPT, &[&parts]).await.parse().unwrap())
}

pub async fn aggregate_of_orders(ids: std::ops::Range<u64>, hash_key: Option<u128>) -> Vec<u8> {
    aggregate(ids.map(|id| (orders::key(id), hash_key, orders::payload(id)))).await
}

/// An order as the Kinesis API sends it.
fn wire_record(sequence: u64) -> Value {
    let data = BASE64_STANDARD.encode(orders::payload(sequence));
    json!({"SequenceNumber": sequence.to_string(), "PartitionKey": "k", "Data": data})
}
