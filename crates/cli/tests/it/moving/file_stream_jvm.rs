//! FileStreamSource against Kafka's own: the same records and offsets, and a handover in each direction.

use offtake_testkit::kafka::{Consumed, Topic};
use offtake_testkit::process::Sandbox;
use offtake_testkit::until;
use serde_json::json;

use super::file_stream::append;
use crate::jvm::worker::{JSON_CONVERTERS, JvmWorker};
use crate::sandbox;

/// Each is a name, a file and further settings. The first is as in Kafka's quickstart.
const CONNECTORS: [(&str, &str, &str); 4] = [
    ("quickstart", "test.txt", ""),
    (
        "transformed",
        "test.txt",
        "key.converter=org.apache.kafka.connect.converters.ByteArrayConverter\n\
         transforms=wrap,label\n\
         transforms.wrap.type=org.apache.kafka.connect.transforms.HoistField$Value\n\
         transforms.wrap.field=line\n\
         transforms.label.type=org.apache.kafka.connect.transforms.InsertField$Value\n\
         transforms.label.static.field=origin\n\
         transforms.label.static.value=a file",
    ),
    (
        "strings",
        "test.txt",
        "batch.size=2\n\
         key.converter=org.apache.kafka.connect.storage.StringConverter\n\
         value.converter=org.apache.kafka.connect.storage.StringConverter",
    ),
    ("wide", "wide.txt", "value.converter=org.apache.kafka.connect.storage.StringConverter"),
];
const FILES: [&str; 4] =
    ["quickstart.properties", "transformed.properties", "strings.properties", "wide.properties"];
const WIDE: usize = 3;

/// One installation, which either worker can run.
struct Site {
    sandbox: Sandbox,
    topics: Vec<Topic>,
}

impl Site {
    async fn new() -> Self {
        let (sandbox, mut topics) = (sandbox(), Vec::new());
        for (name, file, more) in CONNECTORS {
            let topic = Topic::shared(1).await;
            let common = "connector.class=FileStreamSource\ntasks.max=1";
            let settings =
                format!("name={name}\n{common}\nfile={file}\ntopic={}\n{more}", topic.name);
            sandbox.write(&format!("{name}.properties"), settings);
            topics.push(topic);
        }
        let settings = "key.converter.schemas.enable=true\nvalue.converter.schemas.enable=true\n\
                        offset.storage.file.filename=connect.offsets\noffset.flush.interval.ms=10000";
        sandbox.write("w.properties", topics[0].worker(&format!("{JSON_CONVERTERS}\n{settings}")));
        Self { sandbox, topics }
    }

    async fn run_ours(&self) -> String {
        self.sandbox.catch_up(&[&["w.properties"], &FILES[..]].concat()).await.success().stderr
    }

    async fn run_jvm(&self, counts: [u64; 4]) {
        let worker = JvmWorker::start(&self.sandbox, &FILES).await;
        for (topic, count) in self.topics.iter().zip(counts) {
            until("the JVM's records", async || topic.count().await >= count).await;
        }
        worker.stop().await;
    }

    /// Without their times, which are those of reading.
    async fn records(&self, connector: usize) -> Vec<Consumed> {
        let records = self.topics[connector].read().await.into_iter();
        records.map(|record| Consumed { timestamp: None, ..record }).collect()
    }

    /// The bytes of a partition and its offset, as Connect's file holds them.
    fn assert_offset(&self, connector: usize, position: usize) {
        let (name, file, _) = CONNECTORS[connector];
        let stored = self.sandbox.read("connect.offsets");
        let key = json!([name, {"filename": file}]).to_string();
        let (_, rest) = stored.split_once(&key).expect(&stored);
        let value = rest.split_inclusive('}').next().unwrap();
        assert!(value.ends_with(&json!({"position": position}).to_string()), "{name}: {value:?}");
    }
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs connect"]
async fn records_and_offsets_match_the_jvms_and_each_takes_over_from_the_other() {
    let (first_jvm, first_ours) = tokio::join!(Site::new(), Site::new());
    let write = |name: &str, bytes: &[u8]| {
        append(&first_jvm.sandbox, name, bytes);
        append(&first_ours.sandbox, name, bytes);
    };
    let ascii = format!("foo\nbar\r\nlone\r\r\n\n\"q\" \\ \t\x01\x7f/\n{}\n", "x".repeat(5000));
    write("test.txt", format!("{ascii}unfin").as_bytes());
    let wide = [
        "\u{feff}café\n\u{2028}😀\n".as_bytes(),
        b"latin \xe9, cut \xe2\x82, long \xc0\xaf, high \xf4\x90\x80\x80, half \xf0\x9f\x98\n",
        b"surrogates \xed\xa0\xbd\xed\xb8\x80 \xed\xa0!\n",
        "日本語の行がここにあります\n".as_bytes(),
    ];
    write("wide.txt", &wide.concat());

    let ((), log) = tokio::join!(first_jvm.run_jvm([7, 7, 7, 5]), first_ours.run_ours());
    assert!(log.contains("become U+FFFD"), "{log}");
    for connector in 0..CONNECTORS.len() {
        assert_eq!(first_ours.records(connector).await, first_jvm.records(connector).await);
    }
    let first = &first_ours.records(0).await[0];
    let expected = br#"{"schema":{"type":"string","optional":false},"payload":"foo"}"#;
    assert_eq!((&first.key, first.value.as_deref()), (&None, Some(&expected[..])));
    for connector in 0..WIDE {
        first_jvm.assert_offset(connector, ascii.len());
        first_ours.assert_offset(connector, ascii.len());
    }
    // The JVM counts UTF-16 units, though it resumes by skipping that many bytes.
    let lines = first_jvm.records(WIDE).await.into_iter().map(|line| line.value.unwrap());
    let units = lines.map(|line| String::from_utf8(line).unwrap().encode_utf16().count() + 1);
    first_jvm.assert_offset(WIDE, units.sum());
    first_ours.assert_offset(WIDE, wide.concat().len());

    write("test.txt", b"ished\nlast\n");
    write("wide.txt", "très bien\n".as_bytes());
    let ((), log) = tokio::join!(first_ours.run_jvm([9, 9, 9, 6]), first_jvm.run_ours());
    for connector in 0..WIDE {
        let records = first_ours.records(connector).await;
        assert_eq!((records.len(), &records), (9, &first_jvm.records(connector).await));
        first_jvm.assert_offset(connector, ascii.len() + 16);
        first_ours.assert_offset(connector, ascii.len() + 16);
    }
    assert_eq!(first_jvm.records(2).await[7].value.as_deref(), Some(&b"unfinished"[..]));
    // From our offset the JVM goes on exactly. From its own, which falls short, we repeat whole lines.
    let (exact, repeating) = (first_ours.records(WIDE).await, first_jvm.records(WIDE).await);
    assert_eq!((exact.len(), exact[5].value.as_deref()), (6, Some("très bien".as_bytes())));
    assert!(log.contains("some lines may be repeated"), "{log}");
    assert!(repeating.len() > 6 && exact.ends_with(&repeating[5..]), "{repeating:?}");
}
