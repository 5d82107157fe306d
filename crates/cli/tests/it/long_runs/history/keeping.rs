//! Dead letters that are kept in batches, and in a file that is rotated.

use std::fs;

use offtake_testkit::kafka::Topic;
use offtake_testkit::kinesis::Stream;
use offtake_testkit::process::{Process, Sandbox, json_lines};
use offtake_testkit::{merged, orders, services, unique};
use serde_json::{Value, json};

use crate::kinesis::printing;
use crate::{ALONE, TO_KAFKA, with_kafka};

const BAD: usize = 12;

/// Asserts that a connector which refuses the `BAD` records after its first passes none of them while
/// it cannot keep their letters, and otherwise keeps them together.
async fn assert_kept_together(sandbox: &Sandbox) {
    let connector: Value = sandbox.read("c.json").parse().unwrap();
    let keep_in = |queue: Value| {
        let tolerant = json!({"errors.tolerance": "all", "producer.override.batch.size": 500_000});
        sandbox.write_json("c.json", &merged(connector.clone(), merged(tolerant, queue)));
    };
    keep_in(json!({"errors.deadletterqueue.file": "."}));
    sandbox.catch_up(TO_KAFKA).await.failure(1, &["cannot keep a dead letter"]);

    let dead = Topic::shared(1).await;
    keep_in(json!({"errors.deadletterqueue.topic.name": dead.name}));
    sandbox.catch_up(TO_KAFKA).await.success();
    let batches: Vec<_> = dead.batches().await.iter().map(|batch| batch.records).collect();
    assert!(batches.iter().sum::<usize>() == BAD && batches.len() <= BAD / 3, "{batches:?}");
}

/// A good order, `BAD` of `payload`, and another good one.
async fn stream_with(payload: &[u8]) -> Stream {
    let stream = Stream::local(1).await;
    let payloads = [vec![orders::payload(0)], vec![payload.into(); BAD], vec![orders::payload(1)]];
    stream.put_all(payloads.concat().into_iter().map(|payload| ("k".into(), payload))).await;
    stream
}

async fn sandbox_of(payload: &[u8], more: Value) -> Sandbox {
    let stream = stream_with(payload).await;
    let sandbox = printing(&stream, merged(json!({"destination.type": "stdout"}), more));
    sandbox.write("w.properties", format!("bootstrap.servers={}", services::address("kafka")));
    sandbox
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs kafka"]
async fn records_that_cannot_be_encoded_are_kept_together() {
    assert_kept_together(&sandbox_of(b"not JSON", json!({})).await).await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs kafka"]
async fn records_that_cannot_be_unpacked_are_kept_together() {
    let settings = json!({"kinesis.unpack": "gzip"});
    assert_kept_together(&sandbox_of(b"\x1f\x8b\x08 not gzip", settings).await).await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs kafka"]
async fn rows_that_a_table_refuses_are_kept_together() {
    let table = json!({"destination.type": "sql", "destination.sql.url": "sqlite:t.db", "destination.sql.table": "t"});
    let sandbox = sandbox_of(br#"{"id": -1}"#, table).await;
    let database = rusqlite::Connection::open(sandbox.path("t.db")).unwrap();
    database.execute("CREATE TABLE t (id BIGINT CHECK (id >= 0))", []).unwrap();
    assert_kept_together(&sandbox).await;
    assert_eq!(database.query_row("SELECT COUNT(*) FROM t", [], |row| row.get(0)), Ok(2));
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs kafka"]
async fn messages_that_a_broker_refuses_are_kept_together() {
    let noise: String = std::iter::repeat_with(fastrand::alphanumeric).take(3000).collect();
    let refuse = async |worker: String| {
        let limit = [("max.message.bytes", "2000")];
        let topic = Topic::create(&services::address("kafka"), &unique("small"), 1, &limit).await;
        let stream = stream_with(json!(noise).to_string().as_bytes()).await;
        let connector = stream.connector(json!({"output.value.field": "data"}));
        assert_kept_together(&with_kafka(connector, &topic, &worker)).await;
        topic.order_ids().await
    };
    let transactional = format!(
        "exactly.once.source.support=enabled\noffset.storage.topic={}\n\
         offset.storage.partitions=1\noffset.storage.replication.factor=1",
        unique("offsets")
    );
    let (repeated, once) = tokio::join!(refuse(String::new()), refuse(transactional));
    assert!(repeated.starts_with(&[0, 1]), "{repeated:?}");
    assert_eq!(once, [0, 1]);
}

#[tokio::test(flavor = "multi_thread")]
async fn letters_and_records_follow_their_paths_when_the_files_are_rotated() {
    let stream = Stream::local(1).await;
    let files = json!({"errors.tolerance": "all", "errors.deadletterqueue.file": "dead", "destination.type": "file", "destination.file.path": "out"});
    let sandbox = printing(&stream, files);
    let mut worker = sandbox.start(ALONE);
    let put = async |worker: &mut Process, id| {
        let position = stream.put("k", b"not JSON").await;
        stream.put("k", &orders::payload(id)).await;
        let is_committed = async |_: &Process| {
            let offset = |row: &Value| row["value"]["sequenceNumber"].as_str().unwrap().to_owned();
            sandbox.offsets().await.first().is_some_and(|row| offset(row) > position)
        };
        worker.until("the commit", is_committed).await;
        let letters = json_lines(&sandbox.read("dead"));
        assert_eq!(Vec::from_iter(letters.iter().map(|letter| &letter["position"])), [&position]);
        assert_eq!(orders::ids(&sandbox.read("out")), [id]);
    };
    put(&mut worker, 0).await;
    // As logrotate's `nocreate`, `create` and `copytruncate` do.
    for (id, moves, empties) in [(1, true, false), (2, true, true), (3, false, true)] {
        for path in ["dead", "out"].map(|name| sandbox.path(name)) {
            if moves {
                fs::rename(&path, path.with_extension(id.to_string())).unwrap();
            }
            if empties {
                fs::write(&path, "").unwrap();
            }
        }
        put(&mut worker, id).await;
    }
}
