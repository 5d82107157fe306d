//! A topic's messages as a fixture, one line of JSON each.

use offtake_testkit::WAIT_LIMIT;
use offtake_testkit::kafka::Topic;
use rdkafka::message::{Header, OwnedHeaders};
use rdkafka::producer::{FutureProducer, FutureRecord};
use serde::{Deserialize, Serialize};

#[derive(Serialize, Deserialize)]
struct Line {
    partition: i32,
    key: Option<String>,
    value: Option<String>,
    headers: Vec<(String, Option<String>)>,
}

pub async fn dump(topic: &Topic) -> String {
    let text = |bytes: Option<Vec<u8>>| bytes.map(|bytes| String::from_utf8(bytes).unwrap());
    let mut lines = String::new();
    for message in topic.read().await {
        let line = Line {
            partition: message.partition,
            key: text(message.key),
            value: text(message.value),
            headers: message.headers.into_iter().map(|(name, value)| (name, text(value))).collect(),
        };
        lines += &(serde_json::to_string(&line).unwrap() + "\n");
    }
    lines
}

pub async fn restore(topic: &Topic, lines: &str) {
    let producer: FutureProducer = topic.client().set("linger.ms", "0").create().unwrap();
    for line in lines.lines() {
        let line: Line = serde_json::from_str(line).unwrap();
        let mut headers = OwnedHeaders::new();
        for (key, value) in &line.headers {
            headers = headers.insert(Header { key, value: value.as_deref() });
        }
        let record = FutureRecord {
            topic: &topic.name,
            partition: Some(line.partition),
            key: line.key.as_deref(),
            payload: line.value.as_deref(),
            timestamp: None,
            headers: Some(headers),
        };
        producer.send(record, WAIT_LIMIT).await.unwrap();
    }
}
