//! A relay that lets a test lose or alter single frames of the NATS protocol.

use std::sync::{Arc, Mutex};

use tokio::io::{self, AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::tcp::{OwnedReadHalf, OwnedWriteHalf};
use tokio::net::{TcpListener, TcpStream};

/// Returns its URL. `edit` sees each frame of either direction, and returns what to pass on.
pub async fn saboteur(url: &str, edit: impl FnMut(String) -> String + Send + 'static) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let own_url = format!("nats://{}", listener.local_addr().unwrap());
    let (upstream, edit) = (url.replace("nats://", ""), Arc::new(Mutex::new(edit)));
    tokio::spawn(async move {
        while let Ok((client, _)) = listener.accept().await {
            let server = TcpStream::connect(&upstream).await.unwrap();
            let [(from_client, to_client), (from_server, to_server)] =
                [client, server].map(|socket| {
                    socket.set_nodelay(true).unwrap();
                    socket.into_split()
                });
            tokio::spawn(carry(from_client, to_server, edit.clone()));
            tokio::spawn(carry(from_server, to_client, edit.clone()));
        }
    });
    own_url
}

async fn carry(
    from: OwnedReadHalf,
    mut to: OwnedWriteHalf,
    edit: Arc<Mutex<impl FnMut(String) -> String>>,
) -> io::Result<()> {
    let mut from = BufReader::new(from);
    let mut frame = String::new();
    while from.read_line(&mut frame).await? > 0 {
        if ["PUB", "HPUB", "MSG", "HMSG"].iter().any(|verb| frame.starts_with(verb)) {
            let length: u64 = frame.split_whitespace().last().unwrap().parse().unwrap();
            (&mut from).take(length + 2).read_to_string(&mut frame).await?;
        }
        let edited = edit.lock().unwrap()(std::mem::take(&mut frame));
        to.write_all(edited.as_bytes()).await?;
    }
    Ok(())
}
