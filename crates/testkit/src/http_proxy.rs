//! A forward proxy, as `HTTPS_PROXY` and `HTTP_PROXY` name one. It leads only to loopback.

use std::net::Ipv4Addr;
use std::sync::{Arc, Mutex};

use tokio::io::{self, AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::Notify;

/// The password of `HttpProxy::with_login`, as it stands in the URL.
pub const PASSWORD: &str = "pr0xy%40secret";
/// `ann:pr0xy@secret`.
const LOGIN: &str = "Basic YW5uOnByMHh5QHNlY3JldA==";

pub struct HttpProxy {
    /// With the user and the password, if it asks for them.
    pub url: String,
    /// `host:port`.
    pub address: String,
    connections: Connections,
}

type Connections = Arc<Mutex<Vec<Connection>>>;

struct Connection {
    /// Its first request's line and headers.
    head: String,
    silence: Arc<Notify>,
    is_open: bool,
}

impl HttpProxy {
    pub async fn start() -> Self {
        Self::listen(false).await
    }

    /// Answers 407 to a client that lacks the login in `url`.
    pub async fn with_login() -> Self {
        Self::listen(true).await
    }

    async fn listen(needs_login: bool) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let address = listener.local_addr().unwrap().to_string();
        let login = if needs_login { format!("ann:{PASSWORD}@") } else { String::new() };
        let connections = Connections::default();
        let shared = connections.clone();
        tokio::spawn(async move {
            while let Ok((client, _)) = listener.accept().await {
                tokio::spawn(serve(client, needs_login, shared.clone()));
            }
        });
        Self { url: format!("http://{login}{address}"), address, connections }
    }

    /// The `host:port` that each connection asked for, oldest first, refused ones included.
    pub fn targets(&self) -> Vec<String> {
        self.heads().iter().map(|head| target(head).to_owned()).collect()
    }

    /// The line and the headers of each connection's first request.
    pub fn heads(&self) -> Vec<String> {
        self.connections.lock().unwrap().iter().map(|connection| connection.head.clone()).collect()
    }

    /// Has one connection swallow everything from now on, as after a NAT has forgotten it.
    /// `number` is its place in `targets`.
    pub fn silence(&self, number: usize) {
        self.connections.lock().unwrap()[number].silence.notify_one();
    }

    pub fn is_open(&self, number: usize) -> bool {
        self.connections.lock().unwrap()[number].is_open
    }
}

fn target(head: &str) -> &str {
    let uri = head.split(' ').nth(1).unwrap_or_default();
    uri.trim_start_matches("http://").split('/').next().unwrap_or_default()
}

fn is_loopback(target: &str) -> bool {
    let host = target.split(':').next().unwrap_or_default();
    host == "localhost" || host.parse::<Ipv4Addr>().is_ok_and(|address| address.is_loopback())
}

async fn serve(mut client: TcpStream, needs_login: bool, all: Connections) -> io::Result<()> {
    let mut head = String::new();
    while !head.ends_with("\r\n\r\n") {
        head.push(client.read_u8().await?.into());
    }
    let silence = Arc::new(Notify::new());
    let number = {
        let mut all = all.lock().unwrap();
        all.push(Connection { head: head.clone(), silence: silence.clone(), is_open: true });
        all.len() - 1
    };
    let outcome = if needs_login && !head.contains(LOGIN) {
        refuse(client, "407 Proxy Authentication Required").await
    } else if is_loopback(target(&head)) {
        carry(client, &head, &silence).await
    } else {
        refuse(client, "403 Forbidden").await
    };
    all.lock().unwrap()[number].is_open = false;
    outcome
}

async fn refuse(mut client: TcpStream, status: &str) -> io::Result<()> {
    let reply = format!("HTTP/1.1 {status}\r\nContent-Length: 0\r\nConnection: close\r\n\r\n");
    client.write_all(reply.as_bytes()).await
}

async fn carry(mut client: TcpStream, head: &str, silence: &Notify) -> io::Result<()> {
    let Ok(mut server) = TcpStream::connect(target(head)).await else {
        return refuse(client, "502 Bad Gateway").await;
    };
    client.set_nodelay(true).and(server.set_nodelay(true))?;
    if head.starts_with("CONNECT ") {
        client.write_all(b"HTTP/1.1 200 Connection established\r\n\r\n").await?;
    } else {
        // A server must accept the absolute URL that a client sends to a proxy.
        server.write_all(head.as_bytes()).await?;
    }
    tokio::select! {
        biased;
        () = silence.notified() => {}
        outcome = io::copy_bidirectional(&mut client, &mut server) => return outcome.map(drop),
    }
    io::copy(&mut client, &mut io::sink()).await.map(drop)
}
