//! Puts real TLS in front of a plaintext emulator.

use std::sync::Arc;

use rustls::ServerConfig;
use rustls::pki_types::PrivatePkcs8KeyDer;
use tokio::net::{TcpListener, TcpStream};
use tokio_rustls::TlsAcceptor;

pub struct TlsFront {
    /// `localhost:port`.
    pub address: String,
    /// The PEM to trust.
    pub certificate: String,
}

impl TlsFront {
    /// `protocol` is what the upstream speaks: `h2` or `http/1.1`.
    pub async fn start(upstream: &str, protocol: &str) -> Self {
        let identity = rcgen::generate_simple_self_signed(["localhost".to_owned()]).unwrap();
        let key = PrivatePkcs8KeyDer::from(identity.signing_key.serialize_der());
        let mut config = ServerConfig::builder_with_provider(Arc::new(
            rustls::crypto::aws_lc_rs::default_provider(),
        ))
        .with_safe_default_protocol_versions()
        .unwrap()
        .with_no_client_auth()
        .with_single_cert(vec![identity.cert.der().clone()], key.into())
        .unwrap();
        config.alpn_protocols = vec![protocol.into()];
        let acceptor = TlsAcceptor::from(Arc::new(config));
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let address = format!("localhost:{}", listener.local_addr().unwrap().port());
        let upstream = upstream.trim_start_matches("http://").to_owned();
        tokio::spawn(async move {
            while let Ok((client, _)) = listener.accept().await {
                let (accepting, upstream) = (acceptor.accept(client), upstream.clone());
                tokio::spawn(async move {
                    tokio::io::copy_bidirectional(
                        &mut accepting.await?,
                        &mut TcpStream::connect(upstream).await?,
                    )
                    .await
                });
            }
        });
        Self { address, certificate: identity.cert.pem() }
    }
}

/// A new RSA private key as PEM.
pub fn rsa_key() -> String {
    rcgen::KeyPair::generate_for(&rcgen::PKCS_RSA_SHA256).unwrap().serialize_pem()
}
