//! Where the worker listens: for probes, behind a sidecar, and with the keys of older Connects.

use offtake_testkit::kinesis::Stream;
use offtake_testkit::process::Process;
use offtake_testkit::rest::{Rest, answer};
use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::net::TcpStream;

use crate::api::{require_login, serving};
use crate::{sandbox, with_connector};

const PROBES: &str = "probe.listeners=http://127.0.0.1:0";
const SERVICE: &str = "orders-connect-api.kafka.svc";

async fn probes_url(worker: &mut Process) -> String {
    let url = |log: String| {
        Some(log.split_once("health and metrics at ")?.1.split_once('\n')?.0.to_owned())
    };
    worker.until("the probes' address", async |worker| url(worker.stderr()).is_some()).await;
    url(worker.stderr()).unwrap()
}

async fn probes_of(worker: &mut Process) -> Rest {
    let probes = Rest::new(&probes_url(worker).await);
    worker.until("its health", async |_| probes.is_healthy().await).await;
    probes
}

#[tokio::test(flavor = "multi_thread")]
async fn probes_get_health_and_metrics_without_a_login_and_nothing_else() {
    let stream = Stream::local(1).await;
    let sandbox = with_connector(&stream.connector(json!({})));
    let login = require_login(&sandbox, "admin: hunter2");
    sandbox.write("w.properties", format!("{login}\n{PROBES}\nlisteners=http://127.0.0.1:0"));
    let mut worker = sandbox.spawn(&["standalone", "w.properties", "c.json"]);
    let (probes, rest) = (probes_of(&mut worker).await, Rest::announced_by(&mut worker).await);
    stream.put_orders(0..1).await;
    worker.until_printed(1).await;

    for (line, mention) in [("GET /health", "healthy"), ("GET /metrics", "offtake_records_read")] {
        let (status, reply) = answer(probes.request(line).header("host", SERVICE)).await;
        assert!(status == 200 && reply.to_string().contains(mention), "{line}: {status} {reply}");
        assert_eq!(rest.call(line, Value::Null).await.0, 401);
    }
    for line in [
        "GET /",
        "GET /connectors/c/config",
        "PUT /connectors/c/pause",
        "GET /offtake/status",
        "GET /admin/loggers",
        "GET /ui",
    ] {
        let request = probes.request(line).basic_auth("admin", Some("hunter2"));
        assert_eq!(answer(request).await.0, 404, "{line}");
    }

    let other = crate::sandbox();
    other.write("w.properties", format!("probe.listeners={}", probes.url));
    let start = ["standalone", "w.properties", "--listen", "127.0.0.1:0"];
    other.run(&start).await.failure(1, &["cannot listen", "probe.listeners"]);
    other.write("w.properties", "probe.listeners=8084");
    other.run(&start).await.failure(2, &["probe.listeners", "addresses such as"]);
    worker.terminate().await.success();

    let mut worker = sandbox.start(&["w.properties", "c.json"]);
    probes_of(&mut worker).await;
    assert!(!worker.terminate().await.success().stderr.contains("REST API at"));
}

#[tokio::test(flavor = "multi_thread")]
async fn probes_over_https_have_a_key_store_of_their_own() {
    let sandbox = sandbox();
    let identity = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).unwrap();
    sandbox.write("probes.pem", identity.signing_key.serialize_pem() + &identity.cert.pem());
    sandbox.write("w.properties", "probe.listeners=https://127.0.0.1:0");
    let missing = "set probe.listeners.https.ssl.keystore.location";
    sandbox.run(&["validate", "w.properties"]).await.failure(2, &[missing]);

    let store = "probe.listeners.https.ssl.keystore.location=probes.pem";
    sandbox.write("w.properties", format!("probe.listeners=https://127.0.0.1:0\n{store}"));
    let (mut worker, _) = serving(&sandbox, &["w.properties"]).await;
    let trusted = reqwest::Certificate::from_pem(identity.cert.pem().as_bytes()).unwrap();
    let client = reqwest::Client::builder().no_proxy().tls_certs_only([trusted]).build().unwrap();
    let probes = Rest { url: probes_url(&mut worker).await, client };
    assert!(probes.url.starts_with("https://") && probes.is_healthy().await);
}

#[tokio::test(flavor = "multi_thread")]
async fn rest_clients_take_neither_a_probes_connection_nor_its_turn() {
    let (stream, sandbox) = (Stream::local(1).await, sandbox());
    let provider = "config.providers=dir\nconfig.providers.dir.class=DirectoryConfigProvider";
    let limits = "rest.max.connections=8\nrest.client.timeout.ms=600000";
    sandbox.write("w.properties", format!("{PROBES}\n{provider}\n{limits}"));
    // Reading a pipe blocks until something writes it, so each of these requests keeps its turn.
    let made = std::process::Command::new("mkfifo").arg(sandbox.path("pipe")).status();
    assert!(made.unwrap().success());
    let body = stream.connector(json!({"kafka.topic": "${dir:.:pipe}"})).to_string();
    let hanging = format!(
        "PUT /connectors/c/config HTTP/1.1\r\nHost: localhost\r\nContent-Length: {}\r\n\r\n{body}",
        body.len()
    );
    let (mut worker, rest) = serving(&sandbox, &["w.properties"]).await;
    let probes = probes_of(&mut worker).await;

    // Prometheus keeps its connection, which is then the one that has been idle longest.
    let mut scraper = BufReader::new(TcpStream::connect(probes.worker_id()).await.unwrap());
    let mut scrape = async || {
        scraper.write_all(b"HEAD /metrics HTTP/1.1\r\nHost: localhost\r\n\r\n").await.unwrap();
        let mut head = String::new();
        while !head.ends_with("\r\n\r\n") {
            assert_ne!(scraper.read_line(&mut head).await.unwrap(), 0, "it was closed");
        }
        assert!(head.starts_with("HTTP/1.1 200"), "{head}");
    };
    scrape().await;
    let mut clients = Vec::new();
    for _ in 0..100 {
        let mut client = TcpStream::connect(rest.worker_id()).await.unwrap();
        client.write_all(hanging.as_bytes()).await.unwrap();
        clients.push(client);
    }
    worker.until_logged("rest.max.connections").await;
    scrape().await;
    assert!(probes.is_healthy().await);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_sidecars_host_is_refused_with_the_setting_that_admits_it() {
    let sandbox = sandbox();
    let ask = async |rest: &Rest, host: &str| {
        answer(rest.request("GET /connectors").header("host", host)).await
    };
    let (worker, rest) = serving(&sandbox, &[]).await;
    let (status, reply) = ask(&rest, &format!("{SERVICE}:8083")).await;
    let advice = format!("add {SERVICE:?} to the worker's rest.allowed.hosts");
    assert!(status == 403 && reply["message"].as_str().unwrap().contains(&advice), "{reply}");
    worker.terminate().await.success();

    // People paste the whole header, port and all.
    sandbox.write("w.properties", format!("rest.allowed.hosts={SERVICE}, Kafka_Connect:8083"));
    let (_worker, rest) = serving(&sandbox, &["w.properties"]).await;
    for host in ["kafka_connect:8083", &format!("{SERVICE}:8083"), &format!("{SERVICE}.")] {
        assert_eq!(ask(&rest, host).await.0, 200, "{host}");
    }
    assert_eq!(ask(&rest, "kafka.svc").await.0, 403);
}

#[tokio::test(flavor = "multi_thread")]
async fn validate_says_where_the_api_will_be_and_what_replaces_the_old_keys() {
    let sandbox = sandbox();
    let cases = [
        ("offset.flush.interval.ms=1000", "set listeners=http://:8083\n", true),
        (
            "rest.port=28082",
            "rest.port: has no effect, as in Connect since 3.0; to listen there, set listeners=http://:28082\n",
            true,
        ),
        (
            "rest.host.name=connect\nrest.port=8084",
            "rest.host.name: has no effect, as in Connect since 3.0; to listen there, set listeners=http://connect:8084\n",
            true,
        ),
        ("rest.host.name=::1", "set listeners=http://[::1]:8083\n", true),
        ("rest.port=8084\nlisteners=http://:8083", "listeners gives the API's address", false),
    ];
    for (settings, mention, is_on_loopback) in cases {
        sandbox.write("w.properties", settings);
        let said = sandbox.run(&["validate", "w.properties"]).await.failure(0, &[mention]).stderr;
        assert_eq!(said.contains("will be on loopback"), is_on_loopback, "{said}");
    }
}
