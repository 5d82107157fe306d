//! The files that both workers read.

use std::collections::BTreeMap;

use offtake_core::config::{properties, text};
use offtake_testkit::kafka::Topic;
use offtake_testkit::kinesis::Stream;
use offtake_testkit::orders::Audit;
use offtake_testkit::until;
use serde_json::json;

use super::worker::{JSON_CONVERTERS, JvmWorker, java};
use crate::{TO_KAFKA, sandbox, with_kafka};

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs connect"]
async fn the_two_workers_take_turns_on_one_offsets_file_with_no_gap_or_repeat() {
    let (stream, topic) = (Stream::local(3).await, Topic::shared(1).await);
    let connector = stream.connector(json!({
        "name": "orders é",
        "tasks.max": 2,
        "value.converter": "org.apache.kafka.connect.converters.ByteArrayConverter",
        "transforms": "payload",
        "transforms.payload.type": "org.apache.kafka.connect.transforms.ExtractField$Value",
        "transforms.payload.field": "data",
    }));
    let worker = format!("{JSON_CONVERTERS}\noffset.storage.file.filename=connect.offsets");
    let sandbox = with_kafka(connector, &topic, &worker);
    for start in [0, 200] {
        stream.put_orders(start..start + 100).await;
        let jvm = JvmWorker::start(&sandbox, &["c.json"]).await;
        until("the JVM's records", async || topic.count().await >= start + 100).await;
        let listed = jvm.get("/connectors/orders%20%C3%A9/offsets").await.to_string();
        assert_eq!(listed.contains("offtake.notes"), start > 0, "{listed}");
        jvm.stop().await;

        stream.put_orders(start + 100..start + 200).await;
        sandbox.catch_up(TO_KAFKA).await.success();
        Audit::of(0..start + 200, topic.order_ids().await).assert_exactly_once();
        assert_eq!(sandbox.offsets().await.len(), 3);
    }
}

const TRICKY: &[u8] = b"# comment \\\n  ! another\r\n\
    plain=1\nspaced  =  two  \ncolon:3\nbare 4\nalone\n=no key\n\x0c\tindented = : 5\n\
    long = a, \\\r\n     b, \\\r   # not a comment\nblank\\\n\nnext=6\n\
    k\\ e\\=y\\:=\\t\\n\\r\\f\\q\\\\\nwindows=C:\\\\dir\\\\\n\
    latin=caf\xe9\nescaped=\\u00e9\\uD83D\\ude00\nsplit=\\u00\\\n  e9\n\
    jaas=M required \\\n  username=\"a\" \\\n  password=\"b#c!\";\nplain=again\nlast=\\";

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs java"]
async fn properties_files_read_as_in_java() {
    let pieces =
        ["a", "b", "=", ":", " ", "\t", "\\", "\\", "\n", "\n", "\r", "#", "!", "\\u0041", "u"];
    let mut random = fastrand::Rng::with_seed(1);
    let mut generated =
        || (0..random.usize(..14)).map(|_| random.choice(pieces).unwrap()).collect::<String>();
    let files: Vec<Vec<u8>> =
        [TRICKY.into()].into_iter().chain((0..5000).map(|_| generated().into())).collect();

    let sandbox = sandbox();
    sandbox.write("files", files.join(&0));
    sandbox.write("Load.java", include_str!("Load.java"));
    let output = java(&sandbox).args(["Load.java", "files"]).output().await.unwrap();
    let printed = String::from_utf8(output.stdout).unwrap();
    assert_eq!(printed.lines().count(), files.len(), "{}", String::from_utf8_lossy(&output.stderr));
    for (file, line) in files.iter().zip(printed.lines()) {
        let content = text::decode(file).unwrap();
        let ours = properties::parse(&content).ok().map(BTreeMap::from_iter);
        let theirs: Option<BTreeMap<String, String>> = serde_json::from_str(line).unwrap();
        // Java makes an entry with no name of a lone backslash that ends the file.
        let named = |mut entries: BTreeMap<String, String>| entries.split_off("\0");
        assert_eq!(ours.map(named), theirs.map(named), "{content:?}");
    }
}
