//! FileStreamSource by itself. `file_stream_jvm.rs` compares it with Kafka's.

use std::fs::{self, OpenOptions};
use std::io::Write;
use std::ops::Range;

use offtake_testkit::kafka::Topic;
use offtake_testkit::orders::{self, Audit};
use offtake_testkit::process::{Exit, NOWHERE, Sandbox};
use offtake_testkit::tripwire::{Loss, Tripwire};
use offtake_testkit::{merged, unique};
use serde_json::{Value, json};

use crate::api::serving;
use crate::{ALONE, TO_KAFKA, sandbox, with_connector};

/// A connector that reads `in.txt`.
pub fn source(more: Value) -> Value {
    merged(json!({"connector.class": "FileStreamSource", "file": "in.txt"}), more)
}

/// As `source`, printing each line as a JSON string.
fn as_text(more: Value) -> Value {
    merged(source(json!({"output.value.field": "", "output.payload": "text"})), more)
}

pub fn append(sandbox: &Sandbox, name: &str, bytes: impl AsRef<[u8]>) {
    let file = OpenOptions::new().create(true).append(true).open(sandbox.path(name));
    file.unwrap().write_all(bytes.as_ref()).unwrap();
}

fn order_lines(ids: Range<u64>) -> Vec<u8> {
    ids.flat_map(|id| [orders::payload(id), b"\n".into()].concat()).collect()
}

fn printed(exit: Exit) -> Vec<Value> {
    exit.success().documents()
}

#[tokio::test]
async fn a_line_is_delivered_once_it_has_ended() {
    let sandbox = with_connector(&as_text(json!({"batch.size": 2, "tasks.max": 3})));
    sandbox.catch_up(ALONE).await.failure(1, &["in.txt does not exist"]);

    let long = "é".repeat(400_000);
    let whole = format!("\u{feff}lf\ncrlf\r\ncr\r\r\n{long}\n");
    sandbox.write("in.txt", format!("{whole}half\r"));
    let exit = sandbox.catch_up(ALONE).await.failure(0, &["the last 5 bytes of in.txt are not"]);
    assert_eq!(printed(exit), ["lf", "crlf", "cr", "", &long]);
    let offsets = sandbox.offsets().await;
    assert_eq!(offsets.len(), 1);
    assert_eq!(offsets[0]["key"], json!({"filename": "in.txt"}));
    assert_eq!(offsets[0]["value"], json!({"position": whole.len()}));

    append(&sandbox, "in.txt", "\nlast\n");
    assert_eq!(printed(sandbox.catch_up(ALONE).await), ["half", "last"]);
    assert!(printed(sandbox.catch_up(ALONE).await).is_empty());
}

#[tokio::test]
async fn what_cannot_be_a_line_stops_the_task_after_the_lines_before_it() {
    let sandbox = with_connector(&as_text(json!({})));
    sandbox.write("in.txt", b"good\ncaf\xe9\nlater\n");
    let exit = sandbox.catch_up(ALONE).await.failure(1, &["bad record in in.txt at 9"]);
    assert_eq!(exit.documents(), ["good"]);
    // Only a part of the batch was committed, and that too is recognised.
    sandbox.write("in.txt", "GOOD\ncafé\n");
    sandbox.catch_up(ALONE).await.failure(1, &["truncated or replaced"]);
    sandbox.write("in.txt", "good\ncafé\n");
    let exit = sandbox.catch_up(ALONE).await.failure(0, &["has changed since the task stopped"]);
    assert_eq!(printed(exit), ["café"]);

    let file = OpenOptions::new().append(true).open(sandbox.path("in.txt")).unwrap();
    file.set_len(65 << 20).unwrap();
    sandbox
        .catch_up(ALONE)
        .await
        .failure(1, &["the line at byte 11 of in.txt is longer than 64 MiB"]);

    sandbox.write_json("c.json", &as_text(json!({"file": "."})));
    sandbox.catch_up(ALONE).await.failure(1, &["is not a regular file"]);
}

#[tokio::test]
async fn another_file_with_the_same_header_is_not_read_from_within_a_line() {
    let sandbox = with_connector(&as_text(json!({})));
    sandbox.write("in.txt", b"id,name\n1,aaa\n2,bbb\n3,\xff\n");
    assert_eq!(sandbox.catch_up(ALONE).await.failure(1, &["bad record"]).documents().len(), 3);
    sandbox.write("in.txt", "id,name\n100,alice\n200,bob\n300,carol\n");
    assert_eq!(sandbox.catch_up(ALONE).await.failure(1, &["no line begins there"]).stdout(), "");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_file_is_awaited_and_followed_and_never_swapped_in_silence() {
    let sandbox = sandbox();
    sandbox.write("w.properties", "rest.readable.paths=.");
    let (mut worker, rest) = serving(&sandbox, &["w.properties"]).await;
    rest.create("c", as_text(json!({}))).await;
    let task_says = async |state: &str, words: &str| {
        let says =
            |task: &Value| task["state"] == state && task["trace"].to_string().contains(words);
        rest.status_when("c", |status| says(&status["tasks"][0])).await;
    };
    let start_afresh = async || {
        rest.tell("PUT /connectors/c/stop").await;
        rest.until_state("c", "STOPPED", 0).await;
        rest.tell("DELETE /connectors/c/offsets").await;
        rest.tell("PUT /connectors/c/resume").await;
    };
    task_says("RUNNING", "in.txt does not exist yet").await;
    append(&sandbox, "in.txt", "1\n");
    worker.until_printed(1).await;

    // An editor saves a new file under the old name.
    fs::rename(sandbox.write("saved", "1\n2\n"), sandbox.path("in.txt")).unwrap();
    worker.until_printed(2).await;

    // A log is rotated, and its writer adds a last line to the old file.
    fs::rename(sandbox.path("in.txt"), sandbox.path("old.txt")).unwrap();
    append(&sandbox, "old.txt", "3\n");
    fs::rename(sandbox.write("saved", "4\n5\n6\n7\n"), sandbox.path("in.txt")).unwrap();
    task_says("FAILED", "what was read is no longer in it").await;
    start_afresh().await;
    worker.until_printed(7).await;

    sandbox.write("in.txt", "8\n");
    task_says("FAILED", "truncated or replaced after byte 8").await;
    start_afresh().await;
    worker.until_printed(8).await;
    assert_eq!(printed(worker.terminate().await), ["1", "2", "3", "4", "5", "6", "7", "8"]);
}

#[tokio::test(flavor = "multi_thread")]
async fn over_rest_it_reads_only_allowed_folders_and_its_offset_can_be_set() {
    let sandbox = sandbox();
    sandbox.write("w.properties", "rest.readable.paths=data\nrest.allowed.paths=.");
    sandbox.write("data/in.txt", "one\r\ntwo\r\nthree\r\n");
    let (mut worker, rest) = serving(&sandbox, &["w.properties"]).await;
    for file in ["w.properties", "data/../w.properties"] {
        let config = as_text(json!({"file": file}));
        let (status, reply) = rest.call("PUT /connectors/c/config", config).await;
        assert!(status == 400 && reply.to_string().contains("rest.readable.paths"), "{reply}");
    }

    let config = as_text(json!({"file": "data/in.txt"}));
    rest.ok("POST /connectors", json!({"name": "c", "config": config, "initial_state": "STOPPED"}))
        .await;
    rest.until_state("c", "STOPPED", 0).await;
    for (partition, offset, is_valid) in [
        (json!({"file": "data/in.txt"}), json!({"position": 5}), false),
        (json!({"filename": "data/in.txt"}), json!({"position": -1}), false),
        (json!({"filename": "data/in.txt"}), json!({"position": "5"}), false),
        // Between the CR and the LF of the second line.
        (json!({"filename": "data/in.txt"}), json!({"position": 9}), true),
    ] {
        let edit = json!({"offsets": [{"partition": partition, "offset": offset}]});
        let (status, reply) = rest.call("PATCH /connectors/c/offsets", edit).await;
        assert_eq!(status == 200, is_valid, "{reply}");
    }
    rest.tell("PUT /connectors/c/resume").await;
    worker.until_printed(2).await;
    assert_eq!(printed(worker.terminate().await.failure(0, &["within a line"])), ["two", "three"]);
}

#[tokio::test]
async fn stdin_is_read_to_its_end_and_any_destination_takes_the_lines() {
    let sandbox = with_connector(&as_text(json!({"file": null}))).after_shell("exec <in.txt");
    sandbox.write("in.txt", "one\r\ntwo\rno line break");
    assert_eq!(printed(sandbox.catch_up(ALONE).await), ["one", "two", "no line break"]);

    let database = rusqlite::Connection::open(sandbox.path("shop.db")).unwrap();
    database.execute("CREATE TABLE orders (id INTEGER)", []).unwrap();
    sandbox.write("in.txt", order_lines(0..3000));
    // A file resumes at its offset. Each run's stdin is new, whatever it holds.
    for (file, rows) in [(json!("in.txt"), 3000), (Value::Null, 6000)] {
        let table = json!({
            "name": unique("orders"), "file": file, "output.value.field": "", "destination.type": "sql",
            "destination.sql.url": "sqlite:shop.db", "destination.sql.table": "orders", "destination.sql.mapping": "id <- id",
        });
        sandbox.write_json("c.json", &source(table));
        sandbox.catch_up(ALONE).await.success();
        sandbox.catch_up(ALONE).await.success();
        let count = "SELECT count(*), count(DISTINCT id) FROM orders";
        let counts = database.query_row(count, [], |row| Ok((row.get(0)?, row.get(1)?)));
        assert_eq!(counts, Ok((rows, 3000)));
        database.execute("DELETE FROM orders", []).unwrap();
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_task_that_starts_again_gets_the_lines_of_stdin_that_were_not_delivered() {
    let sandbox = sandbox().after_shell("exec <in.txt");
    sandbox.write("in.txt", "1\nnot json\n3\n");
    let (mut worker, rest) = serving(&sandbox, &[]).await;
    rest.create("c", as_text(json!({"file": null, "output.payload": "json"}))).await;
    rest.status_when("c", |status| status["tasks"][0]["state"] == "FAILED").await;
    rest.ok("PUT /connectors/c/config", as_text(json!({"file": null}))).await;
    worker.until_printed(3).await;
    let exit = worker.terminate().await.failure(0, &["stdin is delivered up to line 1"]);
    assert_eq!(printed(exit), [json!(1), json!("not json"), json!("3")]);
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs kafka"]
async fn transactions_deliver_each_line_once_through_kills() {
    let topic = Topic::shared(1).await;
    let tripwire = Tripwire::before_kafka(&topic.servers).await;
    let settings = json!({
        "name": unique("lines"), "topic": topic.name, "batch.size": 50,
        "exactly.once.support": "required", "value.converter": "StringConverter",
    });
    let sandbox = with_connector(&source(settings.clone()));
    let worker = format!(
        "bootstrap.servers={}\nexactly.once.source.support=enabled\noffset.storage.topic={}\n\
         offset.storage.partitions=1\noffset.storage.replication.factor=1",
        tripwire.address,
        unique("offsets")
    );
    sandbox.write("w.properties", worker);
    for round in 0..2 {
        let first = round * 400;
        append(&sandbox, "in.txt", order_lines(first..first + 200));
        let mut worker = sandbox.start(TO_KAFKA);
        worker.until("progress", async |_| topic.read().await.len() as u64 >= first + 200).await;
        tripwire.arm(Loss::in_round(round));
        append(&sandbox, "in.txt", order_lines(first + 200..first + 400));
        tripwire.kill(worker).await;
    }
    sandbox.catch_up(TO_KAFKA).await.success();
    Audit::of(0..800, topic.order_ids().await).assert_exactly_once();

    sandbox.write_json("c.json", &merged(source(settings), json!({"file": null})));
    sandbox.catch_up(TO_KAFKA).await.failure(2, &["exactly.once.support: is required, but"]);
}

#[tokio::test]
async fn kafkas_names_are_accepted_and_its_sink_is_refused_in_one_message() {
    let sandbox = sandbox();
    sandbox.write(
        "w.properties",
        format!("bootstrap.servers={NOWHERE}\nlisteners=http://127.0.0.1:0"),
    );
    let validate = async |connector: Value| {
        sandbox.write_json("c.json", &connector);
        sandbox.run(&["validate", "w.properties", "c.json"]).await
    };
    let full = "org.apache.kafka.connect.file.FileStreamSourceConnector";
    for class in [full, "FileStreamSourceConnector", "FileStreamSource"] {
        let exit = validate(source(json!({"connector.class": class, "topic": "t"}))).await;
        assert_eq!(exit.success().stderr, "");
    }
    let sink = |class: &str| json!({"connector.class": class, "topics": "t", "file": "out.txt"});
    for (settings, message) in [
        (json!({}), "c.json: topic: is required"),
        (json!({"topic": "a b"}), "c.json: topic: found \"a b\""),
        (json!({"topic": "a", "kafka.topic": "b"}), "the two differ"),
        (json!({"topic": "t", "batch.size": 0}), "batch.size: found \"0\""),
        (json!({"topic": "t", "value.converter": "ByteArrayConverter"}), "values are strings"),
        (sink("FileStreamSink"), "\"FileStreamSink\" is a sink connector"),
        (sink(&full.replace("Source", "Sink")), "is a sink connector"),
    ] {
        let exit = validate(source(settings)).await.failure(2, &[message, "1 error"]);
        assert!(!exit.stderr.contains("warning"), "{}", exit.stderr);
    }
}
