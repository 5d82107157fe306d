//! Rows as CSV and Parquet at their destinations, checked by other people's readers.

use std::io::Write;

use offtake_testkit::kafka::Topic;
use offtake_testkit::kinesis::Stream;
use offtake_testkit::orders::Audit;
use offtake_testkit::services::python;
use serde_json::{Value, json};

use super::support::{JetStream, S2Stream, rows, s2_to_nats};
use crate::{ALONE, TO_KAFKA, with_connector, with_kafka};

/// The column types and the rows that pyarrow finds in a file or a folder.
pub async fn read_parquet(path: &std::path::Path) -> (Value, Vec<Value>) {
    let script = "import json, sys, pyarrow.parquet as pq
table = pq.read_table(sys.argv[1])
print(json.dumps([{field.name: str(field.type) for field in table.schema}, table.to_pylist()]))";
    serde_json::from_str(&python(script, &[path.to_str().unwrap()]).await).unwrap()
}

fn ids(rows: &[Value]) -> Vec<u64> {
    rows.iter().map(|row| row["id"].as_u64().unwrap()).collect()
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs s2, nats and python"]
async fn pyarrow_reads_a_nats_message_with_inferred_types() {
    let payload = r#"{"id": 9007199254740993, "n": 1, "ok": true, "name": "é\n", "tags": [1, {"a": null}], "huge": 18446744073709551616}
        {"id": -2, "n": 2.5, "ok": null, "name": "", "late": 7, "nothing": null}"#;
    let (source, target) = (S2Stream::holding(&[payload]).await, JetStream::shared().await);
    let sandbox = s2_to_nats(&source, &target, rows(json!({"output.format": "parquet"})));
    sandbox.catch_up(ALONE).await.success();
    let (types, rows) =
        read_parquet(&sandbox.write("message", &target.read().await[0].payload)).await;
    assert_eq!(
        types,
        json!({"id": "int64", "n": "double", "ok": "bool", "name": "string", "tags": "string", "huge": "string", "late": "int64", "nothing": "string"})
    );
    assert_eq!(
        rows,
        [
            json!({"id": 9007199254740993u64, "n": 1.0, "ok": true, "name": "é\n", "tags": r#"[1,{"a":null}]"#, "huge": "18446744073709551616", "late": null, "nothing": null}),
            json!({"id": -2, "n": 2.5, "ok": null, "name": "", "tags": null, "huge": null, "late": 7, "nothing": null}),
        ]
    );
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs s2, nats and python"]
async fn parquet_is_split_into_whole_files_that_fit() {
    let (source, target) = (S2Stream::shared().await, JetStream::shared().await);
    source.put_orders(0..200).await;
    let settings =
        rows(json!({"output.format": "parquet", "destination.nats.max.message.size": 1100}));
    let sandbox = s2_to_nats(&source, &target, settings);
    sandbox.catch_up(ALONE).await.success();
    for (number, message) in target.read().await.iter().enumerate() {
        assert!(message.payload.len() <= 1100 - 110);
        sandbox.write(&format!("messages/{number:03}"), &message.payload);
    }
    assert_eq!(ids(&read_parquet(&sandbox.path("messages")).await.1), Vec::from_iter(0..200));
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs python"]
async fn a_parquet_folder_is_whole_after_a_crash() {
    let stream = Stream::local(2).await;
    let sandbox = with_connector(&stream.connector(rows(json!({
        "output.format": "parquet",
        "output.format.columns": "id:bigint, amount:double, absent:boolean",
        "output.format.buffer_size_records": 300,
        "destination.type": "file",
        "destination.file.path": "new/orders.parquet",
        "tasks.max": 2,
    }))));
    let folder = sandbox.path("new/orders.parquet");
    stream.put_orders(0..2000).await;
    // No offset is saved, so the kill lands between a write and its commit.
    sandbox.write("w.properties", "offset.flush.interval.ms=600000");
    let mut worker = sandbox.start(&["w.properties", "c.json"]);
    worker.until("output", async |_| folder.read_dir().is_ok_and(|files| files.count() > 1)).await;
    worker.kill().await;
    let torn = sandbox.write("new/orders.parquet/.unfinished", "PAR1 and then the power failed");
    assert!(!read_parquet(&folder).await.1.is_empty(), "readable even before the restart");

    stream.put_orders(2000..2100).await;
    sandbox.catch_up(ALONE).await.failure(0, &["removed an unfinished write"]);
    let (types, rows) = read_parquet(&folder).await;
    assert_eq!(types, json!({"id": "int64", "amount": "double", "absent": "bool"}));
    let audit = Audit::of(0..2100, ids(&rows));
    audit.assert_at_least_once();
    assert!(audit.repeated > 0, "nothing was in flight at the kill");
    assert!(!torn.exists());
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs python"]
async fn a_csv_row_torn_inside_its_quotes_is_gone_after_the_restart() {
    let stream = Stream::local(1).await;
    let to_csv = json!({"input.format": "json", "output.format": "csv", "destination.type": "file", "destination.file.path": "out.csv"});
    let sandbox = with_connector(&stream.connector(to_csv));
    let row = json!({"id": 1, "note": "a, \"b\"\nc", "none": null});
    stream.put("k", json!({"insert": row}).to_string().as_bytes()).await;
    sandbox.catch_up(ALONE).await.success();
    let mut file = std::fs::File::options().append(true).open(sandbox.path("out.csv")).unwrap();
    file.write_all(b"2,\"torn,1\n").unwrap();
    stream.put("k", json!({"delete": row}).to_string().as_bytes()).await;
    sandbox.catch_up(ALONE).await.failure(0, &["removed an unfinished write"]);

    let script =
        "import csv, json, sys; print(json.dumps(list(csv.reader(open(sys.argv[1], newline='')))))";
    let read = python(script, &[sandbox.path("out.csv").to_str().unwrap()]).await;
    let expected = ["1", "-1"].map(|weight| ["1", "a, \"b\"\nc", "", weight]);
    assert_eq!(serde_json::from_str::<Value>(&read).unwrap(), json!(expected));
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs s2 and nats"]
async fn a_buffer_holds_at_most_buffer_size_records() {
    let source = S2Stream::holding(&["1,a\n2,b", "3,c"]).await;
    let cases = [
        (json!({"output.format": "csv"}), ["1,a,1\n2,b,1\n", "3,c,1\n"]),
        (
            json!({"output.format.array": true, "input.format.columns": "id"}),
            [
                "[{\"insert\":{\"id\":\"1\"}},{\"insert\":{\"id\":\"2\"}}]\n",
                "[{\"insert\":{\"id\":\"3\"}}]\n",
            ],
        ),
    ];
    for (output, messages) in cases {
        let target = JetStream::shared().await;
        let settings = json!({"input.format": "csv", "output.format.buffer_size_records": 2});
        s2_to_nats(&source, &target, offtake_testkit::merged(settings, output))
            .catch_up(ALONE)
            .await
            .success();
        assert_eq!(target.texts().await, messages);
    }
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs s2 and kafka"]
async fn on_kafka_each_row_is_a_message() {
    let (source, topic) = (S2Stream::holding(&[r#"{"a":1}{"a":2}"#]).await, Topic::shared(1).await);
    with_kafka(source.connector(rows(json!({}))), &topic, "").catch_up(TO_KAFKA).await.success();
    let values: Vec<_> = topic.read().await.iter().map(|message| message.json()).collect();
    assert_eq!(values, [json!({"insert": {"a": 1}}), json!({"insert": {"a": 2}})]);
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs s2 and nats"]
async fn by_default_ten_thousand_rows_make_a_message() {
    let (source, target) =
        (S2Stream::holding(&["{}".repeat(10_001)]).await, JetStream::shared().await);
    s2_to_nats(&source, &target, rows(json!({}))).catch_up(ALONE).await.success();
    assert!(target.texts().await == [10_000, 1].map(|count| "{\"insert\":{}}\n".repeat(count)));
}
