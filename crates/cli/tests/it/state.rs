//! The state folder.

use offtake_testkit::kinesis::Stream;
use serde_json::json;

use crate::ALONE;
use crate::kinesis::{printed_ids, printing};

const OFFSETS: &str = "offtake-state/offsets.json";

#[tokio::test(flavor = "multi_thread")]
async fn one_process_owns_the_folder() {
    let stream = Stream::local(1).await;
    let sandbox = printing(&stream, json!({}));
    let mut owner = sandbox.start(ALONE);
    owner.until_logged("starting").await;
    sandbox.catch_up(ALONE).await.failure(1, &["in use by another", "--state-dir"]);
    owner.kill().await;
    sandbox.catch_up(ALONE).await.success();
}

#[tokio::test(flavor = "multi_thread")]
async fn a_damaged_or_newer_store_is_refused_and_left_alone() {
    let stream = Stream::local(1).await;
    stream.put_orders(0..3).await;
    let sandbox = printing(&stream, json!({}));
    assert_eq!(printed_ids(&sandbox).await.len(), 3);
    let good = sandbox.read(OFFSETS);
    let newer = good.replacen("\"version\":1", "\"version\":2", 1);
    for (content, complaint) in
        [(&good[..good.len() / 2], "is damaged"), ("", "is damaged"), (&newer, "format version 2")]
    {
        sandbox.write(OFFSETS, content);
        assert_eq!(
            sandbox.catch_up(ALONE).await.failure(1, &["offsets.json", complaint]).stdout(),
            ""
        );
        assert_eq!(sandbox.read(OFFSETS), content);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_store_of_version_one_opens() {
    let sandbox = crate::sandbox();
    sandbox.write(OFFSETS, include_str!("../fixtures/offsets-v1.json"));
    let row = json!({"connector": "orders", "task_id": 1, "batch_id": 12, "key": {"shardId": "shardId-000000000001"}, "value": {"sequenceNumber": "42"}});
    assert_eq!(sandbox.offsets().await, [row]);
    assert!(
        sandbox
            .run(&["offsets"])
            .await
            .success()
            .stdout()
            .contains(r#"| orders    | 1    | 12    | {"shardId":"#)
    );
}
