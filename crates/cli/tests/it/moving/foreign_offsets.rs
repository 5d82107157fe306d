//! Offsets that another connector left under the connector's name.

use offtake_testkit::kinesis::{Stream, shard_id};
use offtake_testkit::orders;
use offtake_testkit::process::Sandbox;
use offtake_testkit::pubsub::Subscription;
use offtake_testkit::rest::Rest;
use serde_json::{Value, json};

use crate::api::serving;
use crate::kinesis::printing;
use crate::s2_nats::support::S2Stream;
use crate::{ALONE, with_connector};

pub const OWN_FILE: &str = "offtake-state/offsets.json";
pub const UNKNOWN_SHAPE: &str = "have a shape that this source does not know";

/// An entry as the REST API lists it.
pub fn entry(partition: Value, offset: Value) -> Value {
    json!({"partition": partition, "offset": offset})
}

/// The key and the value under which Connect stores `entry` for the connector `c`.
pub fn record(entry: &Value) -> [String; 2] {
    [json!(["c", entry["partition"]]).to_string(), entry["offset"].to_string()]
}

pub fn write_own_file(sandbox: &Sandbox, entries: &[Value]) {
    let stored =
        |entry: &Value| json!({"key": ["c", entry["partition"]], "value": entry["offset"]});
    let entries: Value = entries.iter().map(stored).collect();
    sandbox.write_json(OWN_FILE, &json!({"version": 1, "entries": entries}));
}

/// A serialized `HashMap<byte[], byte[]>`.
pub fn connects_file(records: &[[String; 2]]) -> Vec<u8> {
    let mut file = b"\xac\xed\x00\x05sr\x00\x11java.util.HashMap\x05\x07\xda\xc1\xc3\x16\x60\xd1\x03\x00\x02\
        F\x00\x0aloadFactorI\x00\x09thresholdxp\x3f\x40\x00\x00\x00\x00\x00\x0c\x77\x08\x00\x00\x00\x10"
        .to_vec();
    file.extend((records.len() as u32).to_be_bytes());
    for (index, text) in records.iter().flatten().enumerate() {
        file.extend_from_slice(match index {
            0 => b"ur\x00\x02[B\xac\xf3\x17\xf8\x06\x08\x54\xe0\x02\x00\x00xp",
            _ => b"uq\x00\x7e\x00\x02",
        });
        file.extend((text.len() as u32).to_be_bytes());
        file.extend(text.bytes());
    }
    file.push(b'x');
    file
}

/// Waits for the first task of `c` to fail, and returns why.
pub async fn failure(rest: &Rest) -> String {
    let status = rest.status_when("c", |status| status["tasks"][0]["state"] == "FAILED").await;
    status["tasks"][0]["trace"].as_str().unwrap().into()
}

async fn listed(rest: &Rest) -> Vec<Value> {
    rest.get("/connectors/c/offsets").await["offsets"].as_array().unwrap().clone()
}

#[tokio::test(flavor = "multi_thread")]
async fn each_is_listed_and_stops_the_task_until_it_is_cleared_over_rest() {
    let stream = Stream::local(1).await;
    stream.put_orders(0..3).await;
    let shard = json!({"shardId": shard_id(0)});
    let mut records = [
        entry(json!({"stream": "s", "shardId": shard_id(0)}), json!({"sequenceNumber": "1"})),
        entry(shard.clone(), json!({"position": "1"})),
        entry(json!({"shardId": shard_id(1)}), json!("not a map")),
        entry(Value::Null, json!({"position": "1"})),
        entry(json!({"shardId": format!("s:{}", shard_id(0))}), json!({"sequenceNumber": "1"})),
    ]
    .map(|entry| record(&entry))
    .to_vec();
    // Before Kafka 3.0, a worker could be set to wrap its offsets with a schema.
    let wrapped = |payload| json!({"schema": null, "payload": payload}).to_string();
    records.push([wrapped(json!(["c", shard])), wrapped(json!({"sequenceNumber": "1"}))]);

    for clears_all_at_once in [false, true] {
        let sandbox = printing(&stream, json!({}));
        sandbox.write("w.properties", "offset.storage.file.filename=connect.offsets");
        sandbox.write("connect.offsets", connects_file(&records));
        let (mut worker, rest) = serving(&sandbox, &["w.properties", "c.json"]).await;
        assert!(failure(&rest).await.contains("and 5 more"));
        let entries = listed(&rest).await;
        assert_eq!(entries.len(), records.len(), "{entries:?}");
        if clears_all_at_once {
            rest.tell("PUT /connectors/c/stop").await;
            rest.tell("DELETE /connectors/c/offsets").await;
            rest.tell("PUT /connectors/c/resume").await;
        } else {
            for one in &entries {
                let shown = one.to_string();
                rest.status_when("c", |status| {
                    status["tasks"][0]["trace"].as_str().is_some_and(|why| why.contains(&shown))
                })
                .await;
                assert_eq!(worker.stdout(), "");
                rest.tell("PUT /connectors/c/stop").await;
                let cleared = json!({"offsets": [entry(one["partition"].clone(), Value::Null)]});
                rest.ok("PATCH /connectors/c/offsets", cleared).await;
                rest.tell("PUT /connectors/c/resume").await;
            }
        }
        worker.until_printed(3).await;
        assert_eq!(orders::ids(&worker.terminate().await.success().stdout()), [0, 1, 2]);
        assert_eq!(sandbox.offsets().await.len(), 1);
    }
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs pubsub and s2"]
async fn every_source_refuses_another_shape_and_takes_what_it_merely_has_no_use_for() {
    let stream = Stream::local(1).await;
    let before = stream.put("k", b"{}").await;
    stream.put_orders(0..3).await;
    let (subscription, s2) = (Subscription::shared().await, S2Stream::shared().await);
    subscription.publish_orders(0..3).await;
    s2.put_orders(0..3).await;
    let payloads = json!({"output.value.field": ""});
    let cases = [
        (
            printing(&stream, json!({})),
            vec![
                entry(json!({"shardId": shard_id(0)}), json!({"sequenceNumber": before, "at": 5})),
                entry(json!({"shardId": shard_id(99)}), json!({"sequenceNumber": 7})),
            ],
        ),
        (
            with_connector(&subscription.connector(payloads.clone())),
            vec![entry(Value::Null, json!({"projects/p/subscriptions/old": "an-ack-id"}))],
        ),
        (
            with_connector(&s2.connector(payloads)),
            vec![entry(json!({"basin": "an-old-basin", "stream": "s"}), json!({"seqNum": 9}))],
        ),
    ];
    futures::future::join_all(cases.map(async |(sandbox, harmless)| {
        let foreign = entry(json!({"table": "orders"}), json!({"incrementing": 42}));
        write_own_file(&sandbox, &[&harmless[..], std::slice::from_ref(&foreign)].concat());
        let stored = sandbox.read(OWN_FILE);
        let mentions = [UNKNOWN_SHAPE, &foreign.to_string(), "PATCH /connectors/c/offsets"];
        assert_eq!(sandbox.catch_up(ALONE).await.failure(1, &mentions).stdout(), "");
        assert_eq!(sandbox.read(OWN_FILE), stored);

        write_own_file(&sandbox, &harmless);
        let mut worker = sandbox.start(ALONE);
        worker.until_printed(3).await;
        let mut ids = orders::ids(&worker.terminate().await.success().stdout());
        ids.sort_unstable();
        assert_eq!(ids, [0, 1, 2]);
    }))
    .await;
}
