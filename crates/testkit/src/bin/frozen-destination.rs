//! Measures a worker's memory while Kafka is frozen and 200 shards of 1 MiB records wait.
//! Run it with `scripts/chaos memory`.

use std::process::ExitCode;
use std::time::Duration;

use http::HeaderMap;
use offtake_testkit::kafka::Topic;
use offtake_testkit::kinesis::{Stream, shard_id};
use offtake_testkit::process::Sandbox;
use offtake_testkit::serve;
use offtake_testkit::services::Private;
use serde_json::{Value, json};

const MIB: u64 = 1 << 20;
const SHARDS: usize = 200;
const RECORDS_IN_A_REPLY: u64 = 10;
const BUDGET_MIB: u64 = 256;
const ALLOWANCE_MIB: u64 = 100;
const FROZEN_FOR: Duration = Duration::from_secs(120);
const SAMPLES: u32 = 6;

/// Shards that never run dry. An iterator is the next sequence number.
async fn endless_stream(headers: HeaderMap, body: String) -> String {
    let request: Value = body.parse().unwrap();
    match headers["x-amz-target"].to_str().unwrap().rsplit('.').next().unwrap() {
        "ListShards" => {
            let shards = (0..SHARDS).map(|number| json!({"ShardId": shard_id(number)}));
            json!({"Shards": Value::from_iter(shards)}).to_string()
        }
        "GetShardIterator" => json!({"ShardIterator": "1"}).to_string(),
        "GetRecords" => {
            let first: u64 = request["ShardIterator"].as_str().unwrap().parse().unwrap();
            let (next, data) = (first + RECORDS_IN_A_REPLY, "AAAA".repeat(MIB as usize / 3));
            let records: Vec<_> = (first..next)
                .map(|number| format!(r#"{{"SequenceNumber":"{number}","Data":"{data}"}}"#))
                .collect();
            let records = records.join(",");
            format!(
                r#"{{"Records":[{records}],"NextShardIterator":"{next}","MillisBehindLatest":9}}"#
            )
        }
        _ => "{}".into(),
    }
}

/// A line of `/proc/PID/status`, in MiB.
fn memory(process: u32, line: &str) -> u64 {
    let status = std::fs::read_to_string(format!("/proc/{process}/status")).unwrap();
    let kibibytes = status.split_once(line).unwrap().1.split_whitespace().next().unwrap();
    kibibytes.parse::<u64>().unwrap().div_ceil(1024)
}

#[tokio::main]
async fn main() -> ExitCode {
    let binary = std::env::args().nth(1).expect("usage: frozen-destination PATH_TO_OFFTAKE");
    let broker = Private::start("kafka").await;
    let topic =
        Topic::create(broker.address(), "large", 1, &[("max.message.bytes", "4000000")]).await;
    let stream =
        Stream::existing(&serve(axum::Router::new().fallback(endless_stream)).await, "large");
    let sandbox = Sandbox::new(&binary);
    let settings = json!({"kafka.topic": topic.name, "task.buffer.bytes": BUDGET_MIB * MIB});
    sandbox.write_json("c.json", &stream.connector(settings));
    sandbox.write("w.properties", topic.worker("producer.max.request.size=4000000"));

    let mut worker = sandbox.start(&["w.properties", "c.json"]);
    worker.until("a steady flow", async |_| topic.count().await >= 100).await;
    broker.freeze();
    for sample in 1..=SAMPLES {
        tokio::time::sleep(FROZEN_FOR / SAMPLES).await;
        let elapsed = FROZEN_FOR / SAMPLES * sample;
        println!("frozen for {elapsed:?}: {} MiB resident", memory(worker.id(), "VmRSS:"));
    }
    broker.thaw();
    let before = topic.count().await;
    worker.until("the flow to resume", async |_| topic.count().await >= before + 200).await;

    let (peak, limit) = (memory(worker.id(), "VmHWM:"), BUDGET_MIB + ALLOWANCE_MIB);
    println!("peak of the whole run: {peak} MiB; budget {BUDGET_MIB} MiB; limit {limit} MiB");
    if peak < limit { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}
