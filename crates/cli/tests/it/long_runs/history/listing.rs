//! Dead letters, a page at a time.

use std::ops::Range;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use offtake_testkit::kafka::Topic;
use offtake_testkit::kinesis::Stream;
use offtake_testkit::orders;
use offtake_testkit::process::Sandbox;
use offtake_testkit::rest::Rest;
use rdkafka::message::{Header, OwnedHeaders};
use rdkafka::producer::{FutureProducer, FutureRecord};
use serde_json::{Value, json};

use super::bytes_of;
use crate::api::serving;
use crate::kinesis::printing;
use crate::{ALONE, TO_KAFKA};

const ROUTE: &str = "/offtake/connectors/c/dead-letters";

fn letter(connector: &str, id: u64, payload: &[u8]) -> String {
    let payload = BASE64_STANDARD.encode(payload);
    format!(
        r#"{{"version":1,"id":"{id}","connector":"{connector}","keptAt":5,"reason":"r","stream":"s","shard":"a","position":"{id}","part":0,"slot":"{{\"shardId\":\"a\"}}","offsetField":"sequenceNumber","key":"k","timestamp":null,"headers":[],"targetPartition":null,"packed":false,"payload":"{payload}"}}"#
    )
}

fn payload(id: u64) -> Vec<u8> {
    format!(r#"{{"id":{id}}}"#).into()
}

fn lines(connector: &str, ids: Range<u64>) -> String {
    ids.map(|id| letter(connector, id, &payload(id)) + "\n").collect()
}

async fn with_file(content: String) -> Sandbox {
    let queue = json!({"errors.tolerance": "all", "errors.deadletterqueue.file": "dead.jsonl"});
    let sandbox = printing(&Stream::local(1).await, queue);
    sandbox.write("dead.jsonl", content);
    sandbox
}

fn ids_in(page: &Value) -> Vec<u64> {
    let id = |letter: &Value| orders::id(letter["payload"].as_str().unwrap().as_bytes());
    page.as_array().unwrap().iter().map(id).collect()
}

/// Follows the cursors to the oldest letter.
async fn paged(rest: &Rest, limit: usize) -> Vec<u64> {
    let (mut ids, mut before) = (Vec::new(), String::new());
    loop {
        let page = rest.get(&format!("{ROUTE}?limit={limit}{before}")).await;
        let found = ids_in(&page);
        assert!(found.len() <= limit, "a page of {}", found.len());
        ids.extend(&found);
        if found.len() < limit {
            return ids;
        }
        before = format!("&before={}", page[limit - 1]["cursor"]);
    }
}

async fn listed(sandbox: &Sandbox, files: &[&str], flags: &[&str]) -> Vec<u64> {
    let exit = sandbox.run(&[&["dead-letters", "list", "--json"], files, flags].concat()).await;
    let id = |letter: &Value| letter["id"].as_str().unwrap().parse().unwrap();
    exit.success().documents().iter().map(id).collect()
}

#[tokio::test(flavor = "multi_thread")]
async fn the_console_reads_only_its_fifty_of_a_hundred_thousand_letters() {
    let sandbox = with_file(lines("c", 0..100_000)).await;
    let (worker, rest) = serving(&sandbox, ALONE).await;
    rest.until_state("c", "RUNNING", 1).await;
    let before = bytes_of(&worker, "rchar");
    assert_eq!(ids_in(&rest.get(ROUTE).await), Vec::from_iter((99_950..100_000).rev()));
    let read = bytes_of(&worker, "rchar") - before;
    assert!(read < 1_000_000, "it read {read} bytes");
}

#[tokio::test(flavor = "multi_thread")]
async fn pages_of_a_shared_file_hold_each_letter_once() {
    let long = format!(r#"{{"id":10{}}}"#, " ".repeat(1900));
    let parts = [
        lines("c", 0..10),
        letter("c", 10, long.as_bytes()) + "\r\n\n",
        lines("other", 100..300),
        lines("c", 11..20),
        "{\"version\":1,\"id".into(),
    ];
    let sandbox = with_file(parts.concat()).await;
    let (_worker, rest) = serving(&sandbox, ALONE).await;
    for limit in [1, 3, 20, 1000] {
        assert_eq!(paged(&rest, limit).await, Vec::from_iter((0..20).rev()));
    }
    for query in ["limit=0", "limit=1001", "limit=-1", "before=yesterday"] {
        assert_eq!(rest.call(&format!("GET {ROUTE}?{query}"), Value::Null).await.0, 400, "{query}");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_list_and_a_replay_do_not_wait_for_the_end_of_the_file() {
    let content = lines("c", 0..5) + &lines("c", 3..10);
    let sandbox = with_file(content.clone() + "damaged\n").await;
    assert_eq!(listed(&sandbox, ALONE, &["--limit", "4", "--offset", "3"]).await, [3, 4, 5, 6]);
    assert!(listed(&sandbox, ALONE, &["--limit", "0"]).await.is_empty());
    let replay = async || sandbox.run(&["dead-letters", "replay", "c.json"]).await;
    let stopped = replay().await.failure(1, &["line 13 of dead.jsonl"]);
    assert_eq!(orders::ids(&stopped.stdout()), Vec::from_iter(0..10));

    // A repeat of a letter that has been replayed is not pending.
    sandbox
        .write("dead.jsonl", content + &lines("c", 8..13).replace(r#""id":"9""#, r#""id":"99""#));
    assert_eq!(listed(&sandbox, ALONE, &["--offset", "1"]).await, [11, 12]);
    assert_eq!(orders::ids(&replay().await.success().stdout()), [10, 11, 12]);
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs kafka"]
async fn pages_of_a_topic_hold_each_letter_once_though_their_pieces_mingle() {
    let topic = Topic::shared(1).await;
    let producer: FutureProducer = topic.client().create().unwrap();
    let put = async |connector: &str, id: u64, number: usize, count: usize| {
        let (label, bare, payload) =
            (format!("{id}/{number}/{count}"), letter(connector, id, b""), payload(id));
        let piece = payload.chunks(payload.len().div_ceil(count)).nth(number - 1).unwrap();
        let mut headers =
            OwnedHeaders::new().insert(Header { key: "offtake.piece", value: Some(&label) });
        if number == 1 {
            headers = headers.insert(Header { key: "offtake.letter", value: Some(&bare) });
        }
        let record = FutureRecord::to(&topic.name).key(&label).payload(piece).headers(headers);
        producer.send(record, None).await.unwrap();
    };
    // Were the topic read from its start, this would fail every page.
    let damaged = Header { key: "offtake.piece", value: Some("damaged") };
    let damaged =
        FutureRecord::<(), ()>::to(&topic.name).headers(OwnedHeaders::new().insert(damaged));
    producer.send(damaged, None).await.unwrap();
    for id in 0..40 {
        put("c", id, 1, 1).await;
    }
    // Letter 99 is never finished.
    for (id, number, count) in
        [(40, 1, 2), (99, 1, 2), (41, 1, 2), (42, 1, 1), (41, 2, 2), (43, 1, 1), (40, 2, 2)]
    {
        put("c", id, number, count).await;
        put("other", 200 + id, 1, 1).await;
    }
    let queue = json!({"errors.tolerance": "all", "errors.deadletterqueue.topic.name": topic.name, "destination.type": "stdout"});
    let sandbox = printing(&Stream::local(1).await, queue);
    sandbox.write("w.properties", topic.worker(""));
    let (_worker, rest) = serving(&sandbox, TO_KAFKA).await;

    let (mut ids, mut before) = (Vec::new(), String::new());
    for limit in [1, 2, 1, 3] {
        let page = rest.get(&format!("{ROUTE}?limit={limit}{before}")).await;
        ids.extend(ids_in(&page));
        before = format!("&before={}", page[limit - 1]["cursor"]);
    }
    assert_eq!(ids, Vec::from_iter((37..44).rev()));
    let (status, error) = rest.call(&format!("GET {ROUTE}"), Value::Null).await;
    assert!(status == 500 && error.to_string().contains("offset 0"), "{error}");
}
