//! The file and stdout destinations.

use std::io::Write;

use apache_avro::types::Value as Avro;
use offtake_testkit::kinesis::Stream;
use offtake_testkit::orders::{self, Audit};
use serde_json::{Value, json};

use crate::kinesis::printing;
use crate::{ALONE, with_connector};

fn to_file(path: &str) -> Value {
    json!({"destination.type": "file", "destination.file.path": path, "tasks.max": 2})
}

fn tear(path: &std::path::Path, fragment: &[u8]) {
    std::fs::File::options().append(true).open(path).unwrap().write_all(fragment).unwrap();
}

#[tokio::test(flavor = "multi_thread")]
async fn a_line_torn_by_a_crash_is_gone_after_the_restart() {
    let stream = Stream::local(2).await;
    let sandbox = printing(&stream, to_file("new folder/out.jsonl"));
    stream.put_orders(0..2000).await;
    let mut worker = sandbox.start(ALONE);
    worker.until("output", async |_| !sandbox.read("new folder/out.jsonl").is_empty()).await;
    worker.kill().await;
    tear(&sandbox.path("new folder/out.jsonl"), b"{\"id\":12");
    stream.put_orders(2000..2100).await;
    sandbox.catch_up(ALONE).await.failure(0, &["removed an unfinished write"]);
    Audit::of(0..2100, orders::ids(&sandbox.read("new folder/out.jsonl"))).assert_at_least_once();
}

#[tokio::test(flavor = "multi_thread")]
async fn a_torn_avro_block_is_gone_after_the_restart() {
    let stream = Stream::local(2).await;
    let avro = json!({"output.format": "avro", "output.value.schema": "com.singlestore.kafka.connect.kinesis.KinesisValue"});
    let sandbox =
        with_connector(&stream.connector(offtake_testkit::merged(avro, to_file("out.avro"))));
    for ids in [0..50, 50..100] {
        stream.put_orders(ids.clone()).await;
        sandbox.catch_up(ALONE).await.success();
        let records =
            apache_avro::Reader::new(std::fs::File::open(sandbox.path("out.avro")).unwrap())
                .unwrap();
        assert_eq!(
            records.filter(|record| matches!(record.as_ref().unwrap(), Avro::Record(_))).count()
                as u64,
            ids.end
        );
        tear(&sandbox.path("out.avro"), b"\x02\x80\x01half a block");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn an_avro_file_that_is_deleted_or_emptied_is_begun_again_and_a_foreign_one_is_left_alone() {
    let stream = Stream::local(1).await;
    let avro = json!({"output.format": "avro", "output.value.schema": "com.singlestore.kafka.connect.kinesis.KinesisValue"});
    let sandbox =
        with_connector(&stream.connector(offtake_testkit::merged(avro, to_file("out.avro"))));
    let (path, mut worker) = (sandbox.path("out.avro"), sandbox.start(ALONE));
    let count = || {
        let records = apache_avro::Reader::new(std::fs::File::open(&path).ok()?).ok()?;
        Some(records.map_while(Result::ok).count())
    };
    stream.put_orders(0..3).await;
    worker.until("the first file", async |_| count() == Some(3)).await;
    std::fs::remove_file(&path).unwrap();
    stream.put_orders(3..8).await;
    worker.until("a new file", async |_| count() >= Some(5)).await;
    std::fs::write(&path, "").unwrap();
    stream.put_orders(8..10).await;
    worker.until("a new header", async |_| count() == Some(2)).await;

    std::fs::write(&path, "someone's notes").unwrap();
    stream.put_orders(10..11).await;
    worker.until_logged("another file has taken its place").await;
    assert_eq!(sandbox.read("out.avro"), "someone's notes");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_full_disk_or_a_closed_pipe_commits_nothing() {
    let stream = Stream::local(1).await;
    stream.put_orders(0..10).await;
    let sandbox = printing(&stream, to_file("/dev/full"));
    sandbox.catch_up(ALONE).await.failure(1, &["/dev/full", "No space left"]);

    sandbox.write_json("c.json", &stream.connector(json!({})));
    let (reader, writer) = std::io::pipe().unwrap();
    drop(reader);
    let mut command =
        tokio::process::Command::from(sandbox.command(&["standalone", "c.json", "--until-idle"]));
    let status = command.stdout(writer).stderr(std::process::Stdio::null()).status().await.unwrap();
    assert_eq!((status.code(), sandbox.offsets().await), (Some(1), Vec::new()));
}
