//! Puts real TLS in front of a plaintext emulator.

use std::sync::{Arc, Mutex};

use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use rustls::ServerConfig;
use rustls::pki_types::PrivatePkcs8KeyDer;
use tokio::io;
use tokio::net::{TcpListener, TcpStream};
use tokio_rustls::TlsAcceptor;
use tokio_util::sync::CancellationToken;

use crate::unique;

pub struct TlsFront {
    /// `localhost:port`.
    pub address: String,
    /// The PEM to trust: a private authority, which has signed the front's own certificate.
    pub certificate: String,
    connections: Connections,
}

type Connections = Arc<Mutex<Vec<Connection>>>;

struct Connection {
    protocol: String,
    version: String,
    silence: CancellationToken,
    is_open: bool,
}

impl TlsFront {
    /// `protocol` is what the upstream speaks: `h2` or `http/1.1`.
    pub async fn start(upstream: &str, protocol: &str) -> Self {
        let mut authority = CertificateParams::default();
        authority.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        authority.distinguished_name.push(DnType::CommonName, unique("authority"));
        let authority =
            CertifiedIssuer::self_signed(authority, KeyPair::generate().unwrap()).unwrap();
        let key = KeyPair::generate().unwrap();
        let own = CertificateParams::new(["localhost".to_owned()]).unwrap();
        let own = own.signed_by(&key, &authority).unwrap();
        let mut config = ServerConfig::builder_with_provider(Arc::new(
            rustls::crypto::aws_lc_rs::default_provider(),
        ))
        .with_safe_default_protocol_versions()
        .unwrap()
        .with_no_client_auth()
        .with_single_cert(
            vec![own.der().clone()],
            PrivatePkcs8KeyDer::from(key.serialize_der()).into(),
        )
        .unwrap();
        config.alpn_protocols = vec![protocol.into()];
        let acceptor = TlsAcceptor::from(Arc::new(config));
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let address = format!("localhost:{}", listener.local_addr().unwrap().port());
        let upstream = upstream.trim_start_matches("http://").to_owned();
        let connections = Connections::default();
        let shared = connections.clone();
        tokio::spawn(async move {
            while let Ok((client, _)) = listener.accept().await {
                tokio::spawn(relay(client, acceptor.clone(), upstream.clone(), shared.clone()));
            }
        });
        Self { address, certificate: authority.pem(), connections }
    }

    pub fn url(&self) -> String {
        format!("https://{}", self.address)
    }

    /// What each connection negotiated, oldest first.
    pub fn protocols(&self) -> Vec<String> {
        self.connections.lock().unwrap().iter().map(|one| one.protocol.clone()).collect()
    }

    /// The version of TLS on each connection, such as `TLSv1_3`.
    pub fn versions(&self) -> Vec<String> {
        self.connections.lock().unwrap().iter().map(|one| one.version.clone()).collect()
    }

    /// Has the connections that are open swallow everything from now on, as after a NAT has
    /// forgotten them. New ones work.
    pub fn silence(&self) {
        self.connections.lock().unwrap().iter().for_each(|one| one.silence.cancel());
    }

    /// Whether a client still holds a connection that was silenced.
    pub fn has_silent_connection(&self) -> bool {
        self.connections.lock().unwrap().iter().any(|one| one.is_open && one.silence.is_cancelled())
    }
}

async fn relay(
    client: TcpStream,
    acceptor: TlsAcceptor,
    upstream: String,
    all: Connections,
) -> io::Result<()> {
    let mut server = TcpStream::connect(upstream).await;
    client.set_nodelay(true)?;
    let mut client = acceptor.accept(client).await?;
    let protocol = String::from_utf8_lossy(client.get_ref().1.alpn_protocol().unwrap_or_default());
    let version = format!("{:?}", client.get_ref().1.protocol_version().unwrap());
    let silence = CancellationToken::new();
    let number = {
        let mut all = all.lock().unwrap();
        all.push(Connection {
            protocol: protocol.into(),
            version,
            silence: silence.clone(),
            is_open: true,
        });
        all.len() - 1
    };
    if let Ok(server) = &mut server {
        let _ = server.set_nodelay(true);
        if silence.run_until_cancelled(io::copy_bidirectional(&mut client, server)).await.is_none()
        {
            let _ = io::copy(&mut client, &mut io::sink()).await;
        }
    }
    all.lock().unwrap()[number].is_open = false;
    Ok(())
}

/// A new RSA private key as PEM.
pub fn rsa_key() -> String {
    rcgen::KeyPair::generate_for(&rcgen::PKCS_RSA_SHA256).unwrap().serialize_pem()
}
