//! REST clients that stall.

use std::time::Duration;

use nix::sys::resource::{Resource, getrlimit, setrlimit};
use offtake_testkit::kinesis::Stream;
use offtake_testkit::process::{Process, Sandbox};
use offtake_testkit::rest::Rest;
use serde_json::json;
use tokio::io::AsyncWriteExt;
use tokio::net::TcpStream;

use super::health;
use crate::sandbox;

const IN_BODY: &[u8] =
    b"POST /connectors HTTP/1.1\r\nHost: localhost\r\nContent-Length: 100\r\n\r\n{";
const IN_HEAD: &[u8] = b"GET /connectors HTTP/1.1\r\nHos";
const AFTER_REPLY: &[u8] = b"GET / HTTP/1.1\r\nHost: localhost\r\n\r\n";
const IN_HTTP2: &[u8] = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n";
const IN_HANDSHAKE: &[u8] = b"\x16\x03\x01\x02\x00\x01";

/// A worker with a plain listener and one for TLS, and each way to stall: an address, and what to send.
async fn start(sandbox: &Sandbox, more: &str) -> (Process, Rest, [(String, &'static [u8]); 6]) {
    let identity = rcgen::generate_simple_self_signed(["localhost".to_owned()]).unwrap();
    sandbox.write("server.pem", identity.signing_key.serialize_pem() + &identity.cert.pem());
    sandbox.write(
        "w.properties",
        format!("listeners=http://127.0.0.1:0,https://127.0.0.1:0\nlisteners.https.ssl.keystore.location=server.pem\n{more}"),
    );
    let mut worker = sandbox.spawn(&["standalone", "w.properties"]);
    let rest = Rest::of(&mut worker).await;
    worker.until_logged("https://").await;
    let log = worker.stderr();
    let secure = log.split_once("https://").unwrap().1.lines().next().unwrap();
    let plain = rest.worker_id();
    let stalls = [
        (plain, IN_BODY),
        (plain, IN_HEAD),
        (plain, AFTER_REPLY),
        (plain, IN_HTTP2),
        (plain, b""),
        (secure, IN_HANDSHAKE),
    ];
    let stalls = stalls.map(|(address, sent)| (address.to_owned(), sent));
    (worker, rest, stalls)
}

async fn stall(address: &str, sent: &[u8]) -> TcpStream {
    let mut client = TcpStream::connect(address).await.unwrap();
    client.write_all(sent).await.unwrap();
    client
}

fn sockets(worker: &Process) -> usize {
    let open = std::fs::read_dir(format!("/proc/{}/fd", worker.id())).unwrap();
    let targets = open.filter_map(|entry| std::fs::read_link(entry.ok()?.path()).ok());
    targets.filter(|target| target.to_string_lossy().starts_with("socket:")).count()
}

#[tokio::test(flavor = "multi_thread")]
async fn eleven_hundred_stalled_clients_stop_neither_health_nor_a_connector() {
    let (_, hard) = getrlimit(Resource::RLIMIT_NOFILE).unwrap();
    setrlimit(Resource::RLIMIT_NOFILE, hard, hard).unwrap();
    let stream = Stream::local(1).await;
    stream.put_orders(0..5).await;
    let sandbox = sandbox().after_shell("ulimit -n 1024");
    let (mut worker, rest, stalls) = start(&sandbox, "rest.client.timeout.ms=600000").await;
    let mut clients = Vec::new();
    let ways = std::iter::repeat_n(&stalls[0], 1100).chain(stalls.iter().cycle().take(600));
    for (address, sent) in ways {
        clients.push(stall(address, sent).await);
        if clients.len() % 50 == 0 {
            assert_eq!(health(&rest).await, 200);
        }
    }
    assert!((500..600).contains(&sockets(&worker)), "{}", sockets(&worker));
    rest.create("c", stream.connector(json!({}))).await;
    worker.until_printed(5).await;
    let log = worker.terminate().await.failure(0, &["rest.max.connections"]).stderr;
    assert!(!log.contains("retrying"), "{log}");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_client_is_timed_out_wherever_it_stalls() {
    let sandbox = sandbox();
    let (mut worker, rest, stalls) = start(&sandbox, "rest.client.timeout.ms=1500").await;
    let before = sockets(&worker);
    // The replies are more than the sockets' buffers hold, and are never read.
    let unread = "GET /ui/form.js HTTP/1.1\r\nHost: localhost\r\n\r\n".repeat(2000);
    let mut clients = vec![stall(rest.worker_id(), unread.as_bytes()).await];
    // Three of each, since `before` may count a health check's socket that was about to close.
    for (address, sent) in stalls.iter().cycle().take(3 * stalls.len()) {
        clients.push(stall(address, sent).await);
    }
    worker.until("the clients", async |worker| sockets(worker) > before + 3).await;
    let mut trickle = stall(rest.worker_id(), IN_HEAD).await;
    worker.until("a trickle to be cut off", async |_| trickle.write_all(b"t").await.is_err()).await;
    worker.until("all to be closed", async |worker| sockets(worker) <= before).await;
    let unread = &mut clients[0];
    worker.until("a reset", async |_| unread.write_all(b"\r\n").await.is_err()).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn out_of_descriptors_the_api_waits_without_spinning_and_recovers() {
    let sandbox = sandbox().env("OFFTAKE_LOG_LIMIT", "0").after_shell("ulimit -n 64");
    let (mut worker, rest, _) = start(&sandbox, "").await;
    let began = std::time::Instant::now();
    let mut clients = Vec::new();
    for _ in 0..80 {
        clients.push(stall(rest.worker_id(), IN_HEAD).await);
    }
    let failures = |worker: &Process| worker.stderr().matches("Too many open files").count() as u32;
    worker.until("some failures", async |worker| failures(worker) >= 5).await;
    assert!(Duration::from_millis(100) * (failures(&worker) - 1) <= began.elapsed());
    drop(clients);
    assert_eq!(health(&rest).await, 200);
}
