//! The ways in which people write a start time.

use futures::future::join_all;
use offtake_testkit::kinesis_proxy::Action;
use offtake_testkit::orders;
use s2_sdk::types::AppendRecord;
use serde_json::{Value, json};

use crate::kinesis::printed_ids;
use crate::kinesis_faults::behind;
use crate::s2_nats::support::S2Stream;
use crate::with_connector;

/// 2024-03-05T00:00:00Z.
const MIDNIGHT: u64 = 1_709_596_800;

#[tokio::test(flavor = "multi_thread")]
async fn kinesis_is_asked_for_the_time_that_was_meant() {
    const KEY: &str = "kinesis.shard.timestamp";
    let cases = [
        (KEY, json!("2024-03-05"), 0.0),
        (KEY, json!("20240305"), 0.0),
        (KEY, json!("2024-03-05T00:01:02"), 62.0),
        (KEY, json!("2024-03-05 00:01"), 60.0),
        (KEY, json!("2024-03-05T02:00:01.500+02:00"), 1.5),
        (KEY, json!(MIDNIGHT + 7), 7.0),
        (KEY, json!(format!("{MIDNIGHT}.25")), 0.25),
        (KEY, json!(MIDNIGHT * 1000 + 500), 0.5),
        ("kinesis.shard.timestamp.ms", json!(MIDNIGHT * 1000 + 9000), 9.0),
    ];
    join_all(cases.map(async |(key, time, after_midnight)| {
        let settings = json!({"kinesis.position": "AT_TIMESTAMP", key: time});
        let (sandbox, proxy) = behind(1, settings, |_| Action::Forward).await;
        assert_eq!(printed_ids(&sandbox.env("TZ", "JST-9")).await.len(), 100);
        let asked = proxy.calls("GetShardIterator")[0].request["Timestamp"].as_f64();
        assert_eq!(asked, Some(MIDNIGHT as f64 + after_midnight), "{time}");
    }))
    .await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_time_that_could_mean_several_things_is_refused() {
    for time in ["03/05/2024", "2024-02-30", "-1", "NaN", "1709596800000000", "1969-12-31"] {
        let sandbox = with_connector(&json!({
            "connector.class": "KinesisSource", "kinesis.stream": "orders",
            "kinesis.position": "AT_TIMESTAMP", "kinesis.shard.timestamp.ms": time,
        }));
        let exit = sandbox.run(&["validate", "c.json"]).await;
        exit.failure(2, &["kinesis.shard.timestamp.ms: found", "epoch seconds or milliseconds"]);
    }
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs s2"]
async fn s2_starts_at_the_time_that_was_meant_also_where_the_writer_counts_seconds() {
    // An order a minute, of which number 3 is at midnight.
    let stamped_in = async |per_second: u64| {
        let stream = S2Stream::shared().await;
        let order = |id| {
            let time = (MIDNIGHT + 60 * id - 180) * per_second;
            AppendRecord::new(orders::payload(id)).unwrap().with_timestamp(time)
        };
        stream.append((0..10).map(order)).await;
        stream
    };
    let (millis, seconds) = (stamped_in(1000).await, stamped_in(1).await);
    let cases: [(_, Value, _); 5] = [
        (&millis, json!("Timestamp:2024-03-05"), 3),
        (&millis, json!({"Timestamp": "2024-03-05T00:01:00"}), 4),
        (&millis, json!(format!("Timestamp:{}", MIDNIGHT + 120)), 5),
        (&millis, json!({"Timestamp": (MIDNIGHT + 180) * 1000}), 6),
        (&seconds, json!({"Timestamp": MIDNIGHT + 120}), 5),
    ];
    join_all(cases.map(async |(stream, start, first)| {
        let settings = json!({"s2.start.from": start, "output.value.field": ""});
        let ids = printed_ids(&with_connector(&stream.connector(settings))).await;
        assert_eq!(ids, Vec::from_iter(first..10), "{start}");
    }))
    .await;
}
