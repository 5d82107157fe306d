//! A TCP relay that a test can cut, freeze, silence and slow down, and one that records.

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use tokio::io::{self, AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch;

/// For a server whose port must be known before it starts. The port lies below those that the kernel
/// hands to outgoing connections, so none of them can take it meanwhile.
pub fn free_port() -> u16 {
    loop {
        let port = fastrand::u16(2_000..10_000);
        if std::net::TcpListener::bind(("0.0.0.0", port)).is_ok() {
            return port;
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Link {
    Up,
    /// Drops every connection, old and new, with whatever it had not passed on.
    Down,
    /// Keeps connections open and passes nothing on.
    Frozen,
    /// Passes on about 10 KB a second each way.
    Slow,
}

pub struct Relay {
    /// `host:port`. Before several brokers, a list of them with commas.
    pub address: String,
    controls: Arc<Controls>,
}

struct Controls {
    link: watch::Sender<Link>,
    /// Each value strikes the connections that are open when it is sent.
    ending: watch::Sender<Ending>,
    disturbances: AtomicU64,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Ending {
    Cut,
    Silence,
}

/// Bytes to look for in replies, each with others of the same length to put in their place.
type Swaps = Vec<[Vec<u8>; 2]>;

impl Relay {
    pub async fn start(upstream: &str) -> Self {
        Self::on("127.0.0.1", upstream).await
    }

    /// `host` is one of the loopback addresses.
    pub async fn on(host: &str, upstream: &str) -> Self {
        Self::start_with(host, upstream, None).await
    }

    /// A broker tells its clients where to find it, so this one makes it name the relay instead.
    pub async fn before_kafka(broker: &str) -> Self {
        Self::before_brokers(broker, broker).await
    }

    /// One relay for a whole cluster. `upstreams` lists what leads to each of `brokers`.
    pub async fn before_brokers(brokers: &str, upstreams: &str) -> Self {
        Self::start_with("127.0.0.1", upstreams, Some(brokers)).await
    }

    async fn start_with(host: &str, upstreams: &str, brokers: Option<&str>) -> Self {
        let on_the_wire = |address: &str| {
            let (host, port) = address.split_once(':').unwrap();
            [host.as_bytes(), &port.parse::<i32>().unwrap().to_be_bytes()].concat()
        };
        let (mut listeners, mut addresses) = (Vec::new(), Vec::new());
        for upstream in upstreams.split(',') {
            let listener = TcpListener::bind((host, 0)).await.unwrap();
            addresses.push(listener.local_addr().unwrap().to_string());
            listeners.push((listener, upstream.to_owned()));
        }
        let brokers = brokers.into_iter().flat_map(|list| list.split(','));
        let swaps: Swaps =
            brokers.zip(&addresses).map(|(broker, own)| [broker, own].map(on_the_wire)).collect();
        let controls = Arc::new(Controls {
            link: watch::Sender::new(Link::Up),
            ending: watch::Sender::new(Ending::Cut),
            disturbances: AtomicU64::new(0),
        });
        for (listener, upstream) in listeners {
            let (controls, swaps) = (controls.clone(), swaps.clone());
            tokio::spawn(async move {
                while let Ok((client, _)) = listener.accept().await {
                    tokio::spawn(connect(
                        client,
                        upstream.clone(),
                        controls.clone(),
                        swaps.clone(),
                    ));
                }
            });
        }
        Self { address: addresses.join(","), controls }
    }

    pub fn set(&self, link: Link) {
        self.controls.link.send_replace(link);
    }

    pub fn set_up(&self, is_up: bool) {
        self.set(if is_up { Link::Up } else { Link::Down });
    }

    /// Drops the connections that are open. New ones work.
    pub fn cut(&self) {
        self.controls.ending.send_replace(Ending::Cut);
    }

    /// The connections that are open go silent for good, and new ones work. The server sees its
    /// side closed, and the client sees nothing.
    pub fn silence_open_connections(&self) {
        self.controls.ending.send_replace(Ending::Silence);
    }

    /// How often it has dropped or silenced a connection, or held bytes back.
    pub fn disturbances(&self) -> u64 {
        self.controls.disturbances.load(Ordering::Relaxed)
    }
}

async fn connect(mut client: TcpStream, upstream: String, controls: Arc<Controls>, swaps: Swaps) {
    let (mut link, mut ending) = (controls.link.subscribe(), controls.ending.subscribe());
    let carrying = async {
        let mut server = TcpStream::connect(upstream).await?;
        client.set_nodelay(true).and(server.set_nodelay(true))?;
        let ((from_client, to_client), (from_server, to_server)) = (client.split(), server.split());
        tokio::try_join!(
            carry(from_client, to_server, &controls, &[]),
            carry(from_server, to_client, &controls, &swaps)
        )
    };
    let ending = tokio::select! {
        biased;
        _ = async { link.wait_for(|link| *link == Link::Down).await.is_ok() } => Ending::Cut,
        _ = ending.changed() => *ending.borrow(),
        _ = carrying => return,
    };
    controls.disturbances.fetch_add(1, Ordering::Relaxed);
    if ending == Ending::Silence {
        let _ = io::copy(&mut client, &mut io::sink()).await;
        // Not even the client's goodbye is answered.
        std::future::pending::<()>().await;
    }
}

async fn carry(
    mut from: impl AsyncRead + Unpin,
    mut to: impl AsyncWrite + Unpin,
    controls: &Controls,
    swaps: &[[Vec<u8>; 2]],
) -> io::Result<()> {
    let (mut buffer, mut link) = (vec![0; 64 << 10], controls.link.subscribe());
    loop {
        let length = from.read(&mut buffer).await?;
        let bytes = &mut buffer[..length];
        // One read may hold several replies, and a client that learnt the real address would keep it.
        for [old, new] in swaps {
            while let Some(at) = bytes.windows(old.len()).position(|window| window == old) {
                bytes[at..at + new.len()].copy_from_slice(new);
            }
        }
        if *link.borrow() != Link::Up {
            controls.disturbances.fetch_add(1, Ordering::Relaxed);
            let delay = Duration::from_micros(100) * length as u32;
            let _ = tokio::time::timeout(delay, link.wait_for(|link| *link != Link::Slow)).await;
            let _ = link.wait_for(|link| matches!(link, Link::Up | Link::Slow)).await;
        }
        if length == 0 {
            return to.shutdown().await;
        }
        to.write_all(bytes).await?;
    }
}

/// A relay that keeps what each client sends.
pub struct Recorder {
    /// The server's URL, leading through the relay.
    pub url: String,
    sent: Arc<Mutex<Vec<Vec<u8>>>>,
}

impl Recorder {
    pub async fn before_url(url: &str) -> Self {
        let parsed = reqwest::Url::parse(url).unwrap();
        let upstream = format!("{}:{}", parsed.host_str().unwrap(), parsed.port().unwrap());
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = url.replace(&upstream, &listener.local_addr().unwrap().to_string());
        let recorder = Self { url, sent: Arc::default() };
        let sent = recorder.sent.clone();
        tokio::spawn(async move {
            while let Ok((client, _)) = listener.accept().await {
                let number = sent.lock().unwrap().len();
                sent.lock().unwrap().push(Vec::new());
                let sent = sent.clone();
                let keep = move |bytes: &[u8]| sent.lock().unwrap()[number].extend(bytes);
                tokio::spawn(record(client, upstream.clone(), keep));
            }
        });
        recorder
    }

    /// The bytes of each connection.
    pub fn sent(&self) -> Vec<Vec<u8>> {
        self.sent.lock().unwrap().clone()
    }
}

async fn record(
    mut client: TcpStream,
    upstream: String,
    keep: impl FnMut(&[u8]),
) -> io::Result<()> {
    let mut server = TcpStream::connect(upstream).await?;
    client.set_nodelay(true).and(server.set_nodelay(true))?;
    let (from_client, to_client) = client.split();
    let mut client = io::join(tokio_util::io::InspectReader::new(from_client, keep), to_client);
    io::copy_bidirectional(&mut client, &mut server).await.map(drop)
}
