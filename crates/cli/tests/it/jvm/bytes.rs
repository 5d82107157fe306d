//! Every converter and transform, on both workers, byte for byte. `cases.txt` lists the connectors.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use base64::Engine;
use offtake_testkit::kinesis::Stream;
use offtake_testkit::pubsub::{self, Subscription};
use offtake_testkit::{WAIT_LIMIT, merged, services, unique, until};
use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::error::KafkaError;
use rdkafka::message::Headers;
use rdkafka::{ClientConfig, Message, Offset, TopicPartitionList};
use serde_json::{Map, Value, json};

use super::worker::{JSON_CONVERTERS, JvmWorker};
use crate::sandbox;

const AWKWARD: &str = "q\"b\\s/\u{8}\t\n\u{b}\u{1f}\u{7f}é\u{2028}中😀";

/// The attributes of each message besides `at`, its timestamp. `k` is the key.
const ATTRIBUTES: &[&[(&str, &str)]] = &[
    &[],
    &[("k", "")],
    &[("k", AWKWARD)],
    &[("k", "-7")],
    &[("k", "ключ"), ("n", "300"), ("odd 😀", AWKWARD), ("when", "2021-03-04T05:06:07.089+02:00")],
    &[
        ("k", "40000"),
        ("n", "-3.2e7"),
        ("vast", "1.5e10"),
        ("when", "1999-14-35T25:61:00.123456Z and more"),
    ],
    &[("n", "TRUE"), ("when", "Thu, 4 mar 21 12:06 AM GMT-03:30")],
    &[("k", "+12"), ("n", " 0.00025f"), ("when", "20240229235959")],
    &[("k", "a"), ("n", "NaN"), ("when", "soon")],
];
/// Around the turn of years and weeks, at noon, at midnight, and on the first day.
const TIMES: [i64; 9] = [
    1_735_516_800_000,
    1_609_459_199_999,
    1_672_574_400_005,
    3_600_050,
    951_782_400_000,
    1_787_208_784_705,
    1_546_128_000_001,
    1_717_200_000_000,
    86_400_001,
];

struct Case {
    title: String,
    config: Map<String, Value>,
}

impl Case {
    fn all() -> Vec<Self> {
        let blocks = include_str!("cases.txt").split("\n\n");
        blocks.filter(|block| !block.starts_with('#')).map(Self::parse).collect()
    }

    fn parse(block: &str) -> Self {
        let mut config = Map::new();
        let mut lists = BTreeMap::<&str, Vec<String>>::new();
        for line in block.lines().skip(1) {
            let mut parts = line.split(" | ").peekable();
            let mut prefix = String::new();
            if let Some(head) = parts.next_if(|head| head.starts_with(['>', '?'])) {
                let (list, package) = if head.starts_with('>') {
                    ("transforms", "")
                } else {
                    ("predicates", "predicates.")
                };
                let aliases = lists.entry(list).or_default();
                aliases.push(format!("{}{}", &list[..1], aliases.len()));
                prefix = format!("{list}.{}.", aliases.last().unwrap());
                let class = format!("org.apache.kafka.connect.transforms.{package}{}", &head[2..]);
                config.insert(format!("{prefix}type"), class.into());
            }
            for (key, value) in parts.map(|part| part.split_once('=').unwrap()) {
                config.insert(format!("{prefix}{key}"), value.into());
            }
        }
        config.extend(
            lists.iter().map(|(list, aliases)| (list.to_string(), aliases.join(",").into())),
        );
        Self { title: block.lines().next().unwrap().into(), config }
    }

    fn is_refused(&self) -> bool {
        self.title.contains("refused")
    }
}

/// A message as text. `None` is null, and the partition is left out where the producer picks one at random.
type Seen = (String, Option<i32>, Option<i64>, [Option<String>; 2], Vec<(String, Option<String>)>);

/// Everything in the topics whose names hold `run`, in the order of their offsets.
fn read_all(run: &str) -> Vec<Seen> {
    let mut config = ClientConfig::new();
    config.set("bootstrap.servers", services::address("kafka")).set("group.id", "unused");
    config.set("enable.auto.commit", "false").set("enable.partition.eof", "true");
    let consumer: BaseConsumer = config.set("fetch.wait.max.ms", "20").create().unwrap();
    let mut assignment = TopicPartitionList::new();
    let metadata = consumer.fetch_metadata(None, WAIT_LIMIT).unwrap();
    for topic in metadata.topics().iter().filter(|topic| topic.name().contains(run)) {
        assignment.add_partition_range(topic.name(), 0, topic.partitions().len() as i32 - 1);
    }
    assignment.set_all_offsets(Offset::Beginning).unwrap();
    consumer.assign(&assignment).unwrap();
    let shown = |bytes: Option<&[u8]>| bytes.map(|bytes| bytes.escape_ascii().to_string());
    let (mut seen, mut ended, deadline) = (Vec::new(), 0, Instant::now() + WAIT_LIMIT);
    while ended < assignment.count() {
        assert!(Instant::now() < deadline, "could not read the topics to their ends");
        match consumer.poll(Duration::from_millis(100)) {
            Some(Ok(message)) => {
                let headers = message.headers().into_iter().flat_map(Headers::iter);
                let is_random = message.key().is_none() && message.topic().ends_with("-any");
                seen.push((
                    message.topic().to_owned(),
                    Some(message.partition()).filter(|_| !is_random),
                    message.timestamp().to_millis(),
                    [message.key(), message.payload()].map(shown),
                    headers.map(|header| (header.key.into(), shown(header.value))).collect(),
                ));
            }
            Some(Err(KafkaError::PartitionEOF(_))) => ended += 1,
            _ => {}
        }
    }
    seen.sort();
    seen
}

/// The same messages for the emulator and for Google's task, which gets attributes in sorted order.
fn pubsub_messages() -> (Vec<pubsub::Message>, String) {
    let (mut messages, mut replay) = (Vec::new(), Vec::new());
    for (index, (attributes, time)) in ATTRIBUTES.iter().zip(TIMES).enumerate() {
        let (time, data) = (time.to_string(), [0xff, index as u8, b'x'][..index % 4].to_vec());
        let attributes = [&[("at", time.as_str())], *attributes].concat();
        let ordering_key = ["", "order 😀"][index % 2];
        replay.push(json!({
            "data": base64::prelude::BASE64_STANDARD.encode(&data),
            "attributes": BTreeMap::from_iter(attributes.clone()),
            "orderingKey": ordering_key,
        }));
        let message = pubsub::Message::new(&data, &attributes);
        messages.push(pubsub::Message { ordering_key: ordering_key.into(), ..message });
    }
    (messages, Value::from(replay).to_string())
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs connect and pubsub"]
async fn every_converter_and_transform_gives_the_jvms_bytes() {
    let stream = Stream::local(1).await;
    for (key, data) in
        [("12", &br#"{"id":1}"#[..]), (AWKWARD, b"\xff\x00"), ("ключ", b"x"), ("true", b"yy")]
    {
        stream.put(key, data).await;
    }
    let (messages, replay) = pubsub_messages();
    let (cases, run, sandbox) = (Case::all(), unique("run"), sandbox());
    let topic_of = |index: usize| format!("{run}.{index:03}");
    for (index, case) in cases.iter().enumerate() {
        let base = json!({"name": index.to_string(), "kafka.topic": topic_of(index)});
        let mut config = merged(base, case.config.clone().into());
        if config["kafka.partition.scheme"] == "kafka_partitioner" {
            config["kafka.topic"] = format!("{}-any", topic_of(index)).into();
        }
        let mut for_jvm = json!({});
        if case.title.starts_with("pubsub") {
            let subscription = Subscription::shared().await;
            subscription.publish(messages.clone()).await;
            let attributes = json!({"kafka.key.attribute": "k", "kafka.timestamp.attribute": "at"});
            config = subscription.connector(merged(attributes, config));
            for_jvm =
                json!({"connector.class": "offtake.test.PubSubReplayConnector", "replay": replay});
        } else {
            config = stream.connector(config);
        }
        sandbox.write_json(&format!("jvm/{index}.json"), &merged(config.clone(), for_jvm));
        // One failed task would end the run.
        let for_us = if case.is_refused() { json!({"errors.tolerance": "all"}) } else { json!({}) };
        sandbox.write_json(&format!("ours/{index}.json"), &merged(config, for_us));
    }
    let servers = services::address("kafka");
    let worker = format!(
        "bootstrap.servers={servers}\n{JSON_CONVERTERS}\noffset.storage.file.filename=offsets"
    );
    sandbox.write("w.properties", worker);
    let files =
        |folder| (0..cases.len()).map(|index| format!("{folder}/{index}.json")).collect::<Vec<_>>();
    let (our_files, jvm_files) = (files("ours"), files("jvm"));

    let mut arguments = vec!["standalone", "--until-idle", "--idle-timeout", "6s", "w.properties"];
    arguments.extend(our_files.iter().map(String::as_str));
    let input = |case: &Case| if case.title.starts_with("pubsub") { messages.len() } else { 4 };
    let mut unread: usize = cases.iter().map(input).sum();
    // A silence does not prove a subscription empty: the emulator may be slow, or hold a lease.
    until("all of our records", async || {
        let log = sandbox.run(&arguments).await.success().stderr;
        let counts = log.split("caught up records=").skip(1);
        let count = |rest: &str| rest.split(' ').next().unwrap().parse::<usize>().unwrap();
        unread = unread.checked_sub(counts.map(count).sum()).expect("no record comes twice");
        unread == 0
    })
    .await;
    let ours = tokio::task::block_in_place(|| read_all(&run));
    std::fs::remove_file(sandbox.path("offsets")).unwrap();

    let jvm =
        JvmWorker::start(&sandbox, &Vec::from_iter(jvm_files.iter().map(String::as_str))).await;
    let plugins = jvm.get("/connector-plugins?connectorsOnly=false").await;
    let deadline = Instant::now() + WAIT_LIMIT / 2;
    until("the JVM's tasks", async || {
        let all = jvm.get("/connectors?expand=status").await;
        let settled = cases.iter().enumerate().all(|(index, case)| {
            let task = &all[index.to_string()]["status"]["tasks"][0];
            assert!(case.is_refused() || task["state"] != "FAILED", "{}: {task}", case.title);
            let wanted = if case.is_refused() { "FAILED" } else { "RUNNING" };
            assert!(task["state"] == wanted || Instant::now() < deadline, "{}: {task}", case.title);
            task["state"] == wanted
        });
        settled
            && (Instant::now() > deadline
                || tokio::task::block_in_place(|| read_all(&run)).len() >= 2 * ours.len())
    })
    .await;
    jvm.stop().await;

    // Both wrote to the same topics.
    let mut theirs = tokio::task::block_in_place(|| read_all(&run));
    for message in &ours {
        theirs.remove(theirs.binary_search(message).unwrap());
    }
    let mut report = String::new();
    for (index, case) in cases.iter().enumerate() {
        let of_case = |all: &[Seen]| {
            Vec::from_iter(all.iter().filter(|seen| seen.0.contains(&topic_of(index))).cloned())
        };
        let (ours, theirs) = (of_case(&ours), of_case(&theirs));
        assert_eq!(ours.is_empty(), case.is_refused(), "{}", case.title);
        if ours != theirs {
            let only = |a: &[Seen], b: &[Seen]| a.iter().find(|seen| !b.contains(seen)).cloned();
            report += &format!(
                "{}\n ours: {:?}\n JVM:  {:?}\n",
                case.title,
                only(&ours, &theirs),
                only(&theirs, &ours)
            );
        }
    }
    assert!(report.is_empty(), "{report}");
    assert_covers(&plugins, &cases);
}

/// We have every plugin that the JVM lists, and each has a case.
fn assert_covers(plugins: &Value, cases: &[Case]) {
    let is_connector = |plugin: &Value| plugin["type"] == "source" || plugin["type"] == "sink";
    let listed = plugins.as_array().unwrap().iter().filter(|plugin| !is_connector(plugin));
    let listed: BTreeSet<_> =
        listed.map(|p| (p["class"].as_str().unwrap(), p["type"].as_str().unwrap())).collect();
    let ours = offtake_format::plugins().into_iter().map(|own| (own.class, own.kind.name()));
    let ours = ours.filter(|(class, _)| class.starts_with("org.apache."));
    assert_eq!(listed, ours.collect());
    for (class, _) in listed {
        let names_it = |value: &Value| value == class || value == class.rsplit('.').next().unwrap();
        let is_used = |case: &Case| !case.is_refused() && case.config.values().any(names_it);
        assert!(cases.iter().any(is_used), "{class} has no case");
    }
}
