//! Files that today's binary appends to, and NATS message ids that it must reproduce.

use std::fs::File;

use async_nats::header::NATS_MESSAGE_ID;
use async_nats::jetstream::message::PublishMessage;
use offtake_testkit::merged;
use offtake_testkit::orders::{self, Audit};
use serde_json::{Value, json};

use super::installation::{AFTER, BEFORE, Installation, to_file};
use crate::ALONE;
use crate::s2_nats::formats::read_parquet;
use crate::s2_nats::support::{ConfiguredServer, JetStream, rows};

/// Lets the release write its orders with these `settings`, and today's binary the rest.
async fn written_by_both(fixture: &str, settings: Value) -> Installation {
    if let Some(release) = Installation::released(fixture).await {
        let config = merged(release.connector(json!({"output.value.field": null})), settings);
        release.sandbox.write_json("c.json", &config);
        release.sandbox.catch_up(ALONE).await.success();
        release.save_folder();
    }
    let today = Installation::today(fixture).await;
    today.restore_folder();
    today.sandbox.catch_up(ALONE).await.success();
    today
}

#[tokio::test(flavor = "multi_thread")]
async fn an_avro_file() {
    let schema = "com.singlestore.kafka.connect.kinesis.KinesisValue";
    let avro = json!({"output.format": "avro", "output.value.schema": schema});
    let today = written_by_both("avro", merged(avro, to_file("out.avro"))).await;
    let reader = apache_avro::Reader::new(File::open(today.sandbox.path("out.avro")).unwrap());
    let ids = reader.unwrap().map(|envelope| {
        let envelope = Value::try_from(envelope.unwrap()).unwrap();
        let payload: Vec<u8> = serde_json::from_value(envelope["value"]["data"].clone()).unwrap();
        orders::id(&payload)
    });
    Audit::of(0..AFTER, ids).assert_exactly_once();
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs python"]
async fn a_parquet_folder() {
    let parquet = rows(json!({"output.format": "parquet"}));
    let today = written_by_both("parquet", merged(parquet, to_file("out"))).await;
    let (types, rows) = read_parquet(&today.sandbox.path("out")).await;
    assert_eq!(types, json!({"id": "int64", "event": "string", "amount": "double"}));
    Audit::of(0..AFTER, rows.iter().map(|row| row["id"].as_u64().unwrap())).assert_exactly_once();
}

#[tokio::test(flavor = "multi_thread")]
async fn the_envelope_keeps_its_bytes() {
    let printed = async |installation: &Installation| {
        let all = json!({
            "output.value.field": null,
            "output.key": true,
            "output.headers": true,
            "output.sourcePartition": true,
            "output.sourceOffset": true,
        });
        let config = merged(installation.connector(json!({})), all);
        installation.sandbox.write_json("c.json", &config);
        installation.publish_up_to(BEFORE);
        let printed = installation.sandbox.catch_up(ALONE).await.success().stdout();
        // The two shards may take turns in any order.
        let mut lines: Vec<_> = printed.split_inclusive('\n').collect();
        lines.sort_unstable();
        lines.concat()
    };
    if let Some(release) = Installation::released("envelope").await {
        release.save("printed.jsonl", &printed(&release).await);
    }
    let today = Installation::today("envelope").await;
    assert_eq!(printed(&today).await, today.load("printed.jsonl"));
}

/// The subject is part of each id, so it is always the same, on a server of the test's own.
async fn orders_subject(installation: &Installation) -> (ConfiguredServer, JetStream) {
    let server = ConfiguredServer::start("").await;
    let context = async_nats::jetstream::new(async_nats::connect(&server.url).await.unwrap());
    let stream = JetStream { url: server.url.clone(), subject: "orders".into(), context };
    stream.bind(Default::default()).await;
    let config = installation.connector(stream.destination(json!({})));
    installation.sandbox.write_json("c.json", &config);
    (server, stream)
}

/// The release published its orders and crashed before it saved an offset.
#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs nats"]
async fn nats_drops_what_the_release_had_published() {
    if let Some(release) = Installation::released("nats").await {
        let (_server, stream) = orders_subject(&release).await;
        release.sandbox.catch_up(ALONE).await.success();
        let mut lines = String::new();
        for message in stream.read().await {
            let id = message.headers.unwrap().get(NATS_MESSAGE_ID).unwrap().to_string();
            lines += &format!("{id} {}\n", str::from_utf8(&message.payload).unwrap().trim_end());
        }
        release.save("messages.txt", &lines);
    }
    let today = Installation::today("nats").await;
    let (_server, stream) = orders_subject(&today).await;
    for line in today.load("messages.txt").lines() {
        let (id, payload) = line.split_once(' ').unwrap();
        let message = PublishMessage::build().message_id(id).payload(payload.to_owned().into());
        stream.context.send_publish("orders", message).await.unwrap().await.unwrap();
    }
    assert_eq!(stream.count().await, BEFORE);
    today.sandbox.catch_up(ALONE).await.success();
    Audit::of(0..AFTER, stream.order_ids().await).assert_exactly_once();
}
