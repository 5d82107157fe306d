//! A TCP relay that a test can cut.

use std::sync::Arc;

use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch;

pub struct Relay {
    /// `host:port`.
    pub address: String,
    is_up: Arc<watch::Sender<bool>>,
}

impl Relay {
    pub async fn start(upstream: &str) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let relay = Self {
            address: listener.local_addr().unwrap().to_string(),
            is_up: Arc::new(watch::Sender::new(true)),
        };
        let (is_up, upstream) = (relay.is_up.clone(), upstream.to_owned());
        tokio::spawn(async move {
            while let Ok((mut client, _)) = listener.accept().await {
                let (mut is_up, upstream) = (is_up.subscribe(), upstream.clone());
                tokio::spawn(async move {
                    let carry = async {
                        tokio::io::copy_bidirectional(
                            &mut client,
                            &mut TcpStream::connect(upstream).await?,
                        )
                        .await
                    };
                    tokio::select! {
                        biased;
                        _ = is_up.wait_for(|is_up| !is_up) => {}
                        _ = carry => {}
                    }
                });
            }
        });
        relay
    }

    /// While down, it drops every connection, old and new.
    pub fn set_up(&self, is_up: bool) {
        self.is_up.send_replace(is_up);
    }
}
