//! A TCP relay that a test can cut, freeze and slow down, and one that records.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use tokio::io::{self, AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch;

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
    /// `host:port`.
    pub address: String,
    link: watch::Sender<Link>,
    silenced: watch::Sender<()>,
}

/// Bytes to look for in replies, and others of the same length to put in their place.
type Swap = Option<[Vec<u8>; 2]>;

impl Relay {
    pub async fn start(upstream: &str) -> Self {
        Self::on("127.0.0.1", upstream).await
    }

    /// `host` is one of the loopback addresses.
    pub async fn on(host: &str, upstream: &str) -> Self {
        Self::start_with(host, upstream, |_| None).await
    }

    /// A broker tells its clients where to find it, so this one makes it name the relay instead.
    pub async fn before_kafka(broker: &str) -> Self {
        let on_the_wire = |address: &str| {
            let (host, port) = address.split_once(':').unwrap();
            [host.as_bytes(), &port.parse::<i32>().unwrap().to_be_bytes()].concat()
        };
        Self::start_with("127.0.0.1", broker, |own| Some([broker, own].map(on_the_wire))).await
    }

    async fn start_with(host: &str, upstream: &str, swap: impl FnOnce(&str) -> Swap) -> Self {
        let listener = TcpListener::bind((host, 0)).await.unwrap();
        let address = listener.local_addr().unwrap().to_string();
        let link = watch::Sender::new(Link::Up);
        let (watched, upstream, swap) = (link.clone(), upstream.to_owned(), swap(&address));
        let silenced = watch::Sender::new(());
        let silencer = silenced.clone();
        tokio::spawn(async move {
            while let Ok((client, _)) = listener.accept().await {
                let carrying = connect(client, upstream.clone(), watched.subscribe(), swap.clone());
                tokio::spawn(until_silenced(carrying, silencer.subscribe()));
            }
        });
        Self { address, link, silenced }
    }

    /// The connections that are open now stay open, and never pass anything again. New ones work.
    pub fn silence_open_connections(&self) {
        self.silenced.send_replace(());
    }

    pub fn set(&self, link: Link) {
        self.link.send_replace(link);
    }

    pub fn set_up(&self, is_up: bool) {
        self.set(if is_up { Link::Up } else { Link::Down });
    }
}

async fn until_silenced(carrying: impl Future<Output = ()>, mut silenced: watch::Receiver<()>) {
    // It holds the sockets, so it must outlive the silence.
    let mut carrying = std::pin::pin!(carrying);
    tokio::select! {
        biased;
        Ok(()) = silenced.changed() => std::future::pending().await,
        () = &mut carrying => {}
    }
}

async fn connect(mut client: TcpStream, upstream: String, link: watch::Receiver<Link>, swap: Swap) {
    let carrying = async {
        let mut server = TcpStream::connect(upstream).await?;
        client.set_nodelay(true).and(server.set_nodelay(true))?;
        let ((from_client, to_client), (from_server, to_server)) = (client.split(), server.split());
        tokio::try_join!(
            carry(from_client, to_server, link.clone(), None),
            carry(from_server, to_client, link.clone(), swap)
        )
    };
    let mut link = link.clone();
    tokio::select! {
        biased;
        _ = async { link.wait_for(|link| *link == Link::Down).await.is_ok() } => {}
        _ = carrying => {}
    }
}

async fn carry(
    mut from: impl AsyncRead + Unpin,
    mut to: impl AsyncWrite + Unpin,
    mut link: watch::Receiver<Link>,
    swap: Swap,
) -> io::Result<()> {
    let mut buffer = vec![0; 64 << 10];
    loop {
        let length = from.read(&mut buffer).await?;
        let bytes = &mut buffer[..length];
        // One read may hold several replies, and a client that learnt the real address would keep it.
        while let Some([old, new]) = &swap
            && let Some(at) = bytes.windows(old.len()).position(|window| window == old)
        {
            bytes[at..at + new.len()].copy_from_slice(new);
        }
        let delay = Duration::from_micros(100) * length as u32;
        let _ = tokio::time::timeout(delay, link.wait_for(|link| *link != Link::Slow)).await;
        let _ = link.wait_for(|link| matches!(link, Link::Up | Link::Slow)).await;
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
