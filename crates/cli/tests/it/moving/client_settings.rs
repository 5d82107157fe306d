//! The Java client's settings, as a real broker meets them.

use std::collections::BTreeSet;

use offtake_testkit::cluster::Cluster;
use offtake_testkit::kafka::Topic;
use offtake_testkit::kinesis::Stream;
use offtake_testkit::orders::Audit;
use offtake_testkit::tcp::{Recorder, Relay};
use offtake_testkit::{services, until};
use serde_json::{Value, json};

use crate::{TO_KAFKA, sandbox, with_kafka};

const INT: &str = "2147483647";
const LONG: &str = "9223372036854775807";

/// A key, a value that Java takes, and the value that is used here.
type Clamp = (&'static str, &'static str, &'static str);

/// These serve any client, and the worker's own without a prefix.
const LOWEST: &[Clamp] = &[
    ("request.timeout.ms", "0", "1000"),
    ("connections.max.idle.ms", "-1", "0"),
    ("retry.backoff.ms", "0", "1"),
    ("retry.backoff.max.ms", "0", "1"),
    ("metadata.max.age.ms", "0", "100"),
    ("metadata.recovery.rebootstrap.trigger.ms", "0", "1000"),
    ("socket.connection.setup.timeout.ms", "0", "1000"),
    ("max.request.size", "999", "1000"),
];
const HIGHEST: &[Clamp] = &[
    ("request.timeout.ms", INT, "300000"),
    ("connections.max.idle.ms", LONG, INT),
    ("retry.backoff.max.ms", LONG, "300000"),
    ("reconnect.backoff.max.ms", LONG, "3600000"),
    ("metadata.max.age.ms", LONG, "700000"),
    ("metadata.recovery.rebootstrap.trigger.ms", LONG, INT),
    ("socket.connection.setup.timeout.ms", LONG, INT),
    ("max.request.size", INT, "1000000000"),
];

fn bare_orders(stream: &Stream, topic: &Topic) -> Value {
    stream.connector(json!({"kafka.topic": topic.name, "output.value.field": "data"}))
}

fn under(prefix: &str, clamps: &[Clamp]) -> Vec<(String, &'static str, &'static str)> {
    clamps.iter().map(|(key, value, used)| (format!("{prefix}{key}"), *value, *used)).collect()
}

async fn delivers_when_clamped(common: &[Clamp], of_worker: &[Clamp], more: &str) {
    let (stream, topic) = (Stream::local(1).await, Topic::shared(1).await);
    stream.put_orders(0..50).await;
    let clamps = [under("", common), under("producer.", common), under("", of_worker)].concat();
    let lines: Vec<_> = clamps.iter().map(|(key, value, _)| format!("{key}={value}")).collect();
    let mut cluster =
        Cluster::new(sandbox(), &topic.servers, &format!("{}\n{more}", lines.join("\n")));
    cluster.grow_to(1).await;
    let log = cluster.workers[0].0.stderr();
    for (key, value, used) in &clamps {
        let warning = format!("w.properties: {key}: found \"{value}\"; {used} is used");
        assert!(log.contains(&warning), "no {warning} in:\n{log}");
    }
    cluster.rest(0).create("c", bare_orders(&stream, &topic)).await;
    until("every order", async || Audit::of(0..50, topic.order_ids().await).lost == 0).await;
    cluster.rest(0).until_offsets("c", 1).await;
    cluster.stop_all().await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs kafka"]
async fn a_worker_with_javas_lowest_values_delivers() {
    let of_worker = [
        ("offset.flush.interval.ms", "0", "1"),
        ("rebalance.timeout.ms", "0", "1000"),
        ("producer.buffer.memory", "0", "1024"),
    ];
    // librdkafka refuses a longest pause below its own default for the first.
    let more = "reconnect.backoff.max.ms=50\nproducer.reconnect.backoff.max.ms=50\n\
        producer.batch.size=0\nproducer.client.dns.lookup=default";
    delivers_when_clamped(LOWEST, &of_worker, more).await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs kafka"]
async fn a_worker_with_javas_highest_values_delivers() {
    let of_worker = [
        ("offset.flush.interval.ms", LONG, INT),
        ("rebalance.timeout.ms", INT, "86400000"),
        ("producer.buffer.memory", LONG, "2199023254528"),
        ("producer.linger.ms", LONG, "900000"),
        ("producer.transaction.timeout.ms", INT, "900000"),
    ];
    // A transaction commits what is ready, so it neither lingers nor waits for a flush.
    let more = format!(
        "exactly.once.source.support=enabled\nproducer.batch.size={INT}\n\
         producer.delivery.timeout.ms={INT}\nproducer.max.in.flight.requests.per.connection={INT}"
    );
    delivers_when_clamped(HIGHEST, &of_worker, &more).await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs kafka"]
async fn kafkas_own_partitioners_and_any_pair_of_pauses_deliver() {
    let stream = Stream::local(1).await;
    let payload = |id: u64| json!({"id": id, "pad": "x".repeat(10_000)}).to_string().into_bytes();
    stream.put_all((0..12).map(|id| ("abc".to_owned(), payload(id)))).await;
    let cases = [
        ("internals.DefaultPartitioner", "reconnect.backoff.ms=5000", true),
        (
            "UniformStickyPartitioner",
            "reconnect.backoff.ms=50\nproducer.reconnect.backoff.max.ms=20",
            false,
        ),
        (
            "RoundRobinPartitioner",
            "retry.backoff.ms=2000\nproducer.retry.backoff.max.ms=100",
            false,
        ),
    ];
    for (class, pauses, goes_by_key) in cases {
        let topic = Topic::shared(4).await;
        let worker = format!(
            "producer.partitioner.class=org.apache.kafka.clients.producer.{class}\nproducer.{pauses}"
        );
        let exit =
            with_kafka(bare_orders(&stream, &topic), &topic, &worker).catch_up(TO_KAFKA).await;
        exit.failure(0, &["warning: w.properties: producer.partitioner.class"]);
        let messages = topic.read().await;
        let partitions: BTreeSet<_> = messages.iter().map(|message| message.partition).collect();
        assert_eq!(messages.len(), 12);
        // Java's hash of this key is 479470107.
        assert!(
            if goes_by_key { partitions == [3].into() } else { partitions.len() > 1 },
            "{class}"
        );
    }
}

/// A request as the broker gets it.
struct Request {
    api: i16,
    client_id: String,
    body: Vec<u8>,
}

fn requests(mut sent: &[u8]) -> Vec<Request> {
    let short = |bytes: &[u8]| i16::from_be_bytes([bytes[0], bytes[1]]);
    let mut requests = Vec::new();
    while let Some((length, rest)) = sent.split_first_chunk()
        && let Some((request, rest)) = rest.split_at_checked(u32::from_be_bytes(*length) as usize)
    {
        // The API's key and version and a correlation id come before the length of the client's id.
        let (id, body) = request[10..].split_at(short(&request[8..]) as usize);
        let client_id = String::from_utf8(id.to_vec()).unwrap();
        requests.push(Request { api: short(request), client_id, body: body.to_vec() });
        sent = rest;
    }
    requests
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs kafka"]
async fn unprefixed_settings_serve_the_workers_own_clients_and_no_connectors() {
    const PRODUCE: i16 = 0;
    const METADATA: i16 = 3;
    const JOIN_GROUP: i16 = 11;
    let (stream, topic) = (Stream::local(1).await, Topic::shared(1).await);
    stream.put_orders(0..1).await;
    let recorder = Recorder::before_url(&format!("http://{}", topic.servers)).await;
    let relay = Relay::before_brokers(&topic.servers, &recorder.url["http://".len()..]).await;
    let settings = "client.id=ingest\nrequest.timeout.ms=9876\nmetadata.max.age.ms=100\n\
        client.dns.lookup=use_all_dns_ips\nretry.backoff.ms=50\nconnections.max.idle.ms=540000";
    let mut cluster = Cluster::new(sandbox(), &relay.address, settings);
    cluster.grow_to(1).await;
    cluster.rest(0).create("c", bare_orders(&stream, &topic)).await;
    cluster.rest(0).until_offsets("c", 1).await;
    let log = cluster.workers[0].0.stderr();
    assert!(!log.contains("not a known key"), "{log}");

    let all: Vec<_> = recorder.sent().iter().flat_map(|sent| requests(sent)).collect();
    let ids: BTreeSet<_> = all.iter().map(|request| request.client_id.as_str()).collect();
    assert_eq!(ids, ["connector-producer-c-0", "ingest"].into());
    assert!(all.iter().any(|request| request.api == JOIN_GROUP && request.client_id == "ingest"));
    for request in all.iter().filter(|request| request.api == PRODUCE) {
        let timeout: i32 = if request.client_id == "ingest" { 9876 } else { 30_000 };
        // The timeout follows acks, which is -1.
        let fields = [&[0xff, 0xff], &timeout.to_be_bytes()[..]].concat();
        assert!(request.body.windows(6).any(|window| window == fields), "{}", request.client_id);
    }
    let asked = || {
        let all = recorder.sent().into_iter().flat_map(|sent| requests(&sent));
        all.filter(|request| request.api == METADATA).count()
    };
    let before = asked();
    // At the default age, an idle worker would take hours for these.
    until("many requests for metadata", async || asked() > before + 50).await;
    cluster.stop_all().await;
}

/// The ids of the cipher suites in a TLS ClientHello.
fn offered_suites(hello: &[u8]) -> Vec<u16> {
    // Two headers, the version and the random bytes come before the length of the session's id.
    let list = &hello[44 + hello[43] as usize..];
    let mut numbers = list.chunks(2).map(|pair| u16::from_be_bytes([pair[0], pair[1]]));
    let count = numbers.next().unwrap() / 2;
    numbers.take(count.into()).collect()
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs kafka"]
async fn only_the_listed_suites_are_offered_for_tls_1_2() {
    const RENEGOTIATION_SIGNAL: u16 = 0x00ff;
    let (stream, topic) = (Stream::local(1).await, Topic::shared(1).await);
    stream.put_orders(0..1).await;
    let certs = services::address("certs");
    let cases = [
        (
            "TLS_ECDHE_RSA_WITH_AES_256_GCM_SHA384, TLS_ECDHE_ECDSA_WITH_AES_128_GCM_SHA256",
            vec![0xc02b, 0xc030],
        ),
        ("TLS_AES_256_GCM_SHA384", vec![0xc02b, 0xc02c, 0xc02f, 0xc030, 0xcca8, 0xcca9]),
    ];
    for (delivered, (suites, expected)) in (1..).zip(cases) {
        let recorder =
            Recorder::before_url(&format!("http://{}", services::address("kafka_ssl"))).await;
        let through = Topic { servers: recorder.url.replace("http://", ""), ..topic.clone() };
        let worker = format!(
            "security.protocol=SSL\nssl.truststore.location={certs}/ca.pem\n\
             ssl.keystore.location=client.pem\nssl.cipher.suites={suites}"
        );
        let sandbox = with_kafka(bare_orders(&stream, &topic), &through, &worker);
        let halves =
            ["key", "pem"].map(|kind| std::fs::read(format!("{certs}/client.{kind}")).unwrap());
        sandbox.write("client.pem", halves.concat());
        sandbox.catch_up(TO_KAFKA).await.failure(0, &["warning: w.properties: ssl.cipher.suites"]);
        assert_eq!(topic.count().await, delivered);

        let mut offered = offered_suites(&recorder.sent()[0]);
        // The ids of TLS 1.3 begin with 0x13.
        offered.retain(|suite| suite >> 8 != 0x13 && *suite != RENEGOTIATION_SIGNAL);
        offered.sort();
        assert_eq!(offered, expected, "{suites}");
    }
}
