//! `offtake offsets translate`. The foreign entries here have field names of our own invention.

use futures::future::join_all;
use offtake_testkit::cluster::Cluster;
use offtake_testkit::kafka::Topic;
use offtake_testkit::kinesis::{Stream, shard_id};
use offtake_testkit::kinesis_proxy::{Action, KinesisProxy};
use offtake_testkit::orders::{self, Audit};
use offtake_testkit::process::{Exit, Sandbox};
use offtake_testkit::{services, unique};
use serde_json::{Value, json};

use super::foreign_offsets::{
    OWN_FILE, UNKNOWN_SHAPE, connects_file, entry, failure, record, write_own_file,
};
use crate::cluster::produce;
use crate::kinesis::{printed_ids, printing};
use crate::sources::change;
use crate::{ALONE, sandbox};

const FILES: &[&str] = &["w.properties", "c.json"];

async fn translate(sandbox: &Sandbox, more: &[&str]) -> Exit {
    let command = ["offsets", "translate", "c", "--shard-field", "shard", "--sequence-field", "at"];
    sandbox.run(&[&command, more].concat()).await
}

/// Its fields are not in the order in which we would write them.
fn foreign(stream: &str, shard: usize, sequence: impl Into<Value>) -> Value {
    entry(json!({"streamName": stream, "shard": shard_id(shard)}), json!({"at": sequence.into()}))
}

#[derive(Clone, Copy, Debug)]
enum Store {
    StateFolder,
    ConnectsFile,
    WorkersTopic,
    OwnTopic,
}

impl Store {
    async fn fill(self, sandbox: &Sandbox, entries: &[Value]) {
        let records: Vec<_> = entries.iter().map(record).collect();
        let filled_topic = async || {
            let (servers, compact) = (services::address("kafka"), [("cleanup.policy", "compact")]);
            let topic = Topic::create(&servers, &unique("offsets"), 3, &compact).await;
            for [key, value] in &records {
                produce(&topic, key, value).await;
            }
            topic
        };
        let worker = match self {
            Self::StateFolder => {
                write_own_file(sandbox, entries);
                "offset.flush.interval.ms=500".into()
            }
            Self::ConnectsFile => {
                sandbox.write("connect.offsets", connects_file(&records));
                "offset.storage.file.filename=connect.offsets".into()
            }
            Self::WorkersTopic => {
                let topic = filled_topic().await;
                topic.worker(&format!("offset.storage.topic={}", topic.name))
            }
            Self::OwnTopic => {
                let topic = filled_topic().await;
                change(sandbox, json!({"offsets.storage.topic": topic.name}));
                topic.worker("")
            }
        };
        sandbox.write("w.properties", worker);
    }
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs kafka"]
async fn in_every_store_a_latest_connector_reads_nothing_and_once_translated_reads_its_backlog() {
    let stream = Stream::local(2).await;
    stream.put_orders(100..120).await;
    // The keys "a" and "b" hash to the lower and the upper half.
    let entries = [
        foreign(&stream.name, 0, stream.put("a", b"{}").await),
        foreign(&stream.name, 1, stream.put("b", b"{}").await),
    ];
    stream.put_orders(0..50).await;
    let stores = [Store::StateFolder, Store::ConnectsFile, Store::WorkersTopic, Store::OwnTopic];
    join_all(stores.map(async |store| {
        let proxy = KinesisProxy::start(&stream.endpoint, |_| Action::Forward).await;
        let settings = json!({
            "kinesis.position": "LATEST", "kinesis.base.url": proxy.endpoint,
            "destination.type": "stdout", "tasks.max": 2,
        });
        let sandbox = printing(&stream, settings);
        store.fill(&sandbox, &entries).await;
        let sequence = entries[0]["offset"]["at"].as_str().unwrap();
        let mentions = [UNKNOWN_SHAPE, sequence, "offtake offsets translate c --shard-field"];
        sandbox.catch_up(FILES).await.failure(1, &mentions);
        assert!(proxy.calls("ListShards").is_empty(), "{store:?}");

        let plan = translate(&sandbox, &["--dry-run", "--json"]).await.success().documents();
        let own = entry(json!({"shardId": shard_id(0)}), json!({"sequenceNumber": sequence}));
        assert_eq!((&plan[0][0]["from"], &plan[0][0]["to"]), (&entries[0], &own));
        let originals = sandbox.offsets().await;
        assert_eq!(originals.len(), 2, "{store:?}");

        translate(&sandbox, &[]).await.failure(0, &["offsets translated: 2"]);
        let printed = sandbox.catch_up(FILES).await.success().stdout();
        Audit::of(0..50, orders::ids(&printed)).assert_exactly_once();

        translate(&sandbox, &[]).await.failure(0, &["no offsets to translate"]);
        assert_eq!(sandbox.catch_up(FILES).await.success().stdout(), "", "{store:?}");
        let rows = sandbox.offsets().await;
        assert!(originals.iter().all(|row| rows.contains(row)), "{store:?}: {rows:?}");
    }))
    .await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs kafka"]
async fn a_cluster_keeps_the_originals_for_the_jvm_and_notices_when_that_has_moved_them() {
    let stream = Stream::local(1).await;
    let mut cluster = Cluster::new(sandbox(), &services::address("kafka"), "");
    cluster.grow_to(1).await;
    let (rest, offsets) = (cluster.rest(0).clone(), cluster.internal("offset"));
    let remote = ["--worker", &rest.url];
    let settings = json!({"destination.type": "stdout", "output.value.field": "data"});
    let connector =
        json!({"name": "c", "config": stream.connector(settings), "initial_state": "STOPPED"});
    rest.ok("POST /connectors", connector).await;
    for turn in [0, 1] {
        // What a JVM worker delivers and commits in its turn.
        let last = stream.put("k", &orders::payload(100 + turn)).await;
        let [key, value] = record(&foreign(&stream.name, 0, last));
        produce(&offsets, &key, &value).await;
        stream.put_orders(turn..turn + 1).await;

        rest.tell("PUT /connectors/c/resume").await;
        assert!(failure(&rest).await.contains(&value));
        translate(&cluster.sandbox, &remote).await.failure(1, &["STOPPED"]);
        rest.tell("PUT /connectors/c/stop").await;
        translate(&cluster.sandbox, &remote).await.failure(0, &["offsets translated: 1"]);
        rest.tell("PUT /connectors/c/resume").await;
        cluster.workers[0].0.until_printed(turn as usize + 1).await;
        translate(&cluster.sandbox, &remote).await.failure(0, &["no offsets to translate"]);
        rest.tell("PUT /connectors/c/stop").await;
        rest.until_state("c", "STOPPED", 0).await;

        // Connect looks its offsets up by the bytes of their keys.
        let mut messages = offsets.read().await.into_iter();
        let original = messages.rfind(|message| message.key.as_deref() == Some(key.as_bytes()));
        assert_eq!(original.unwrap().value.unwrap(), value.as_bytes());
    }
    assert_eq!(orders::ids(&cluster.workers[0].0.stdout()), [0, 1]);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_translation_that_could_lose_records_is_refused_whole() {
    let stream = Stream::local(1).await;
    let name = &*stream.name;
    let sandbox = printing(&stream, json!({}));
    translate(&sandbox, &[]).await.failure(1, &["no worker has run"]);
    sandbox.catch_up(ALONE).await.success();
    let at_five = || json!({"at": "5"});
    let cases = [
        (foreign("another", 1, "5"), "different streams"),
        (foreign(name, 1, "LATEST"), "is not a sequence number"),
        (foreign(name, 1, 4.959e55), "JSON number"),
        (foreign(name, 1, Value::Null), "is not a sequence number"),
        (entry(json!({"streamName": name, "shard": "zero"}), at_five()), "not a shard's id"),
        (entry(json!({"streamName": name, "shard": shard_id(1)}), json!({})), "no field at"),
        (
            entry(json!({"streamName": name}), json!({"shard": shard_id(0), "at": "6"})),
            "another entry is also for",
        ),
        (
            entry(
                json!({"streamName": name, "shard": shard_id(1)}),
                json!({"at": "5", "streamArn": "arn:aws:kinesis:us-east-1:1:stream/other"}),
            ),
            "names another stream",
        ),
        (
            entry(json!({"shardId": shard_id(0)}), json!({"sequenceNumber": "10"})),
            "already has the later offset 10",
        ),
    ];
    for (other, complaint) in cases {
        write_own_file(&sandbox, &[foreign(name, 0, "9"), other]);
        let stored = sandbox.read(OWN_FILE);
        translate(&sandbox, &[]).await.failure(1, &[complaint, "Nothing was changed"]);
        assert_eq!(sandbox.read(OWN_FILE), stored);
    }
    let mut worker = sandbox.start(ALONE);
    worker.until_logged(UNKNOWN_SHAPE).await;
    translate(&sandbox, &[]).await.failure(1, &["a worker is running", "--worker"]);
}

#[tokio::test(flavor = "multi_thread")]
async fn an_entry_under_our_own_partition_is_replaced_with_a_warning() {
    let stream = Stream::local(1).await;
    let last = stream.put("k", b"{}").await;
    stream.put_orders(0..3).await;
    let sandbox = printing(&stream, json!({}));
    let original = entry(json!({"shardId": shard_id(0)}), json!({"at": last, "part": 2}));
    write_own_file(&sandbox, std::slice::from_ref(&original));
    sandbox.catch_up(ALONE).await.failure(1, &[UNKNOWN_SHAPE]);
    let command = "offsets translate c --shard-field shardId --sequence-field at";
    let exit = sandbox.run(&Vec::from_iter(command.split(' '))).await;
    let exit = exit.failure(0, &["replaces the original", "the field part is not used"]);
    assert!(exit.stdout().contains(&original.to_string()), "{}", exit.stdout());
    assert_eq!(printed_ids(&sandbox).await, [0, 1, 2]);
}
