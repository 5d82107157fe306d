//! A relay whose open connections go silent while new ones work, as behind a NAT that forgets them.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};

use tokio::io;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch;

#[derive(Default)]
struct State {
    silenced: watch::Sender<()>,
    silences_next: AtomicBool,
    /// How many silent connections their clients still hold.
    held: AtomicUsize,
}

pub struct Silencer {
    /// The server's URL, leading through the relay.
    pub url: String,
    state: Arc<State>,
}

impl Silencer {
    pub async fn before_url(url: &str) -> Self {
        let parsed = url::Url::parse(url).unwrap();
        let upstream = format!("{}:{}", parsed.host_str().unwrap(), parsed.port().unwrap());
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = url.replace(&upstream, &listener.local_addr().unwrap().to_string());
        let silencer = Self { url, state: Arc::default() };
        let state = silencer.state.clone();
        tokio::spawn(async move {
            while let Ok((client, _)) = listener.accept().await {
                tokio::spawn(carry(client, upstream.clone(), state.clone()));
            }
        });
        silencer
    }

    pub fn silence_open(&self) {
        self.state.silenced.send_replace(());
    }

    pub fn silence_next(&self) {
        self.state.silences_next.store(true, Ordering::SeqCst);
    }

    pub fn held(&self) -> usize {
        self.state.held.load(Ordering::SeqCst)
    }
}

async fn carry(mut client: TcpStream, upstream: String, state: Arc<State>) -> io::Result<()> {
    let mut silenced = state.silenced.subscribe();
    let mut server = TcpStream::connect(upstream).await?;
    client.set_nodelay(true).and(server.set_nodelay(true))?;
    if !state.silences_next.swap(false, Ordering::SeqCst) {
        tokio::select! {
            biased;
            _ = silenced.changed() => {}
            ended = io::copy_bidirectional(&mut client, &mut server) => return ended.map(drop),
        }
    }
    state.held.fetch_add(1, Ordering::SeqCst);
    let _ = io::copy(&mut client, &mut io::sink()).await;
    state.held.fetch_sub(1, Ordering::SeqCst);
    // The server never learns that its client has gone.
    std::future::pending().await
}
