//! Looking after a pipeline with SQL alone.

use serde_json::json;

use super::support::{Bench, append, load_data, payloads, stream_of};

on_each_database!(
    the_record_that_stopped_a_pipeline_is_shown_skipped_alone_and_replayed,
    a_table_holds_each_pipelines_state_lag_and_last_error,
    a_test_asks_the_database_and_keeps_nothing,
);

const TABLE: &str = "CREATE TABLE t (id BIGINT PRIMARY KEY CHECK (id > 0))";
const START: &str = "START PIPELINE t FOREGROUND";

async fn the_record_that_stopped_a_pipeline_is_shown_skipped_alone_and_replayed(bench: Bench) {
    let stream =
        stream_of(&[r#"{"id": 1}"#, r#"{"id": -2}"#, r#"{"id": 3}"#, "{oops", r#"{"id": 5}"#])
            .await;
    let config =
        json!({"output.value.field": "data", "errors.deadletterqueue.file": "letters.jsonl"});
    let source = load_data(&stream.connector(config));
    bench.query(TABLE).await;
    bench.load(&source).await.failure(1, &["bad record"]);
    let payloads = async |script| {
        let rows = bench.run(script).await.success().documents();
        Vec::from_iter(rows.iter().map(|row| row["Payload"].as_str().unwrap().to_owned()))
    };
    let skip = format!("ALTER PIPELINE t SKIP BAD RECORD; {START}");
    assert_eq!(payloads("SHOW BAD RECORD FOR PIPELINE t").await, [r#"{"id": -2}"#]);
    bench.run(&skip).await.failure(1, &["bad record"]);
    assert_eq!(payloads("SHOW BAD RECORD FOR PIPELINE t").await, ["{oops"]);
    bench.run(&skip).await.success();
    assert_eq!(bench.query("SELECT id FROM t ORDER BY id").await, ["1", "3", "5"]);
    assert_eq!(payloads("SHOW DEAD LETTERS FOR PIPELINE t").await, [r#"{"id": -2}"#, "{oops"]);
    assert_eq!(payloads("SHOW DEAD LETTERS FOR PIPELINE t LIMIT 1").await, [r#"{"id": -2}"#]);
    assert_eq!(payloads("SHOW DEAD LETTERS FOR PIPELINE t LIMIT 5 OFFSET 1").await, ["{oops"]);

    let mend = format!(
        "CREATE OR REPLACE PIPELINE t {source} SKIP ALL ERRORS (@id <- id) SET id = ABS(@id)"
    );
    bench
        .run(&format!("{mend}; REPLAY DEAD LETTERS FOR PIPELINE t"))
        .await
        .failure(1, &["still bad"]);
    assert_eq!(bench.query("SELECT id FROM t ORDER BY id").await, ["1", "2", "3", "5"]);
    assert_eq!(payloads("SHOW DEAD LETTERS FOR PIPELINE t").await, ["{oops"]);
}

async fn a_table_holds_each_pipelines_state_lag_and_last_error(bench: Bench) {
    let stream = stream_of(&[r#"{"id": 1}"#]).await;
    bench.query(TABLE).await;
    bench.load(&payloads(&stream)).await.success();
    let status = async || {
        let sql = "SELECT pipeline, state, lag_seconds, last_error FROM offtake_status";
        bench.query(sql).await.concat()
    };
    assert!(status().await.starts_with("t|Stopped|"), "{}", status().await);

    let mut worker = bench.spawn("START PIPELINE t", &[]);
    worker.until("its state", async |_| status().await.starts_with("t|Running|0")).await;
    append(&stream, &[r#"{"id": "hunter2"}"#]).await;
    worker.wait().await.failure(1, &["bad record"]);
    let failed = status().await;
    assert!(failed.starts_with("t|Error|") && failed.contains("column id"), "{failed}");
    assert!(!failed.contains("hunter2"), "{failed}");

    bench.run("DROP PIPELINE t").await.success();
    assert_eq!(status().await, "");
}

async fn a_test_asks_the_database_and_keeps_nothing(bench: Bench) {
    let stream = stream_of(&[1, -2, 3].map(|id| json!({"id": id}).to_string())).await;
    let test = |clause| {
        format!("CREATE OR REPLACE PIPELINE t {} {clause}; TEST PIPELINE t", payloads(&stream))
    };
    bench.query(TABLE).await;
    bench.run(&test("")).await.failure(1, &["bad record", "table t refuses it"]);
    assert_eq!(bench.rows(&test("SKIP CONSTRAINT ERRORS")).await, ["1", "3"]);
    assert_eq!((bench.count("t").await, bench.count("offtake_offsets").await), (0, 0));
}

#[tokio::test(flavor = "multi_thread")]
async fn tuning_clauses_are_accepted_with_a_warning() {
    let (bench, stream) = (Bench::sqlite(), stream_of(&[r#"{"id": 1}"#]).await);
    let script = format!(
        "USE test_db; {TABLE};
        CREATE PIPELINE t {} BATCH_INTERVAL 2500 MAX_PARTITIONS_PER_BATCH 2 RESOURCE POOL loads
        DISABLE OUT_OF_ORDER OPTIMIZATION SKIP ALL ERRORS STOP_ON_ERROR OFF INTO TABLE t;
        ALTER PIPELINE t SET MAX_OFFSETS_PER_BATCH_PARTITION 1000; {START}",
        payloads(&stream)
    );
    let clauses = ["BATCH_INTERVAL has no effect", "RESOURCE POOL", "STOP_ON_ERROR", "MAX_OFFSETS"];
    bench.run(&script).await.failure(0, &clauses);
    assert_eq!(bench.count("t").await, 1);
}
