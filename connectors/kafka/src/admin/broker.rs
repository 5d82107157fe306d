//! A connection of our own to one broker, logged in with a token.

use std::fmt::Display;
use std::pin::Pin;
use std::time::Duration;

use bytes::Bytes;
use kafka_protocol::messages::{
    RequestHeader, ResponseHeader, SaslAuthenticateRequest, SaslHandshakeRequest,
};
use kafka_protocol::protocol::{Decodable, Encodable, HeaderVersion, Request};
use offtake_core::{Error, Result, blocking};
use offtake_oauth::Token;
use openssl::error::ErrorStack;
use openssl::pkey::PKey;
use openssl::ssl::{Ssl, SslConnector, SslMethod};
use openssl::x509::X509;
use openssl::x509::store::X509StoreBuilder;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio_openssl::SslStream;
use tokio_util::either::Either;

use crate::client::ClientSettings;
use crate::fault;

const LOGIN_TIMEOUT: Duration = Duration::from_secs(10);
/// Replies are about one topic. A larger size is the start of something that is not Kafka's protocol.
const LARGEST_REPLY: u32 = 16 << 20;

pub struct Broker {
    address: String,
    stream: Either<TcpStream, SslStream<TcpStream>>,
    client_id: String,
}

impl Broker {
    /// `address` is `host:port`.
    pub async fn connect(address: &str, settings: &ClientSettings, token: &Token) -> Result<Self> {
        let connect = async {
            let mut broker = Self {
                address: address.to_owned(),
                stream: open(address, settings).await?,
                client_id: settings.get("client.id").unwrap_or("offtake").to_owned(),
            };
            broker.log_in(token).await?;
            Ok(broker)
        };
        let outcome = tokio::time::timeout(LOGIN_TIMEOUT, connect).await;
        outcome.unwrap_or_else(|_| Err(broken(address, "the login timed out")))
    }

    /// As RFC 7628 has it.
    async fn log_in(&mut self, token: &Token) -> Result<()> {
        let handshake = SaslHandshakeRequest::default().with_mechanism("OAUTHBEARER".into());
        if self.ask(&handshake, 1).await?.error_code != 0 {
            return Err(fault::refused_login(format!(
                "{} does not take OAUTHBEARER",
                self.address
            )));
        }
        let greeting = format!("n,,\x01auth=Bearer {}\x01\x01", token.value.expose());
        let request = SaslAuthenticateRequest::default().with_auth_bytes(greeting.into());
        let reply = self.ask(&request, 1).await?;
        // A refusal of the token has no error code, but a JSON document where success has nothing.
        let document = String::from_utf8_lossy(&reply.auth_bytes);
        if reply.error_code == 0 && (document.is_empty() || document.starts_with('\0')) {
            return Ok(());
        }
        let message = reply.error_message.unwrap_or_default();
        Err(fault::refused_login(format!("{}: {message}{document}", self.address)))
    }

    pub async fn ask<R: Request>(&mut self, request: &R, version: i16) -> Result<R::Response> {
        let reply = self.exchange(request, version).await;
        reply.map_err(|cause| broken(&self.address, cause))
    }

    async fn exchange<R: Request>(
        &mut self,
        request: &R,
        version: i16,
    ) -> Result<R::Response, Box<dyn std::error::Error + Send + Sync>> {
        let header = RequestHeader::default()
            .with_request_api_key(R::KEY)
            .with_request_api_version(version)
            .with_client_id(Some(self.client_id.clone().into()));
        let mut message = Vec::new();
        header.encode(&mut message, R::header_version(version))?;
        request.encode(&mut message, version)?;
        let size = u32::try_from(message.len())?.to_be_bytes();
        self.stream.write_all(&[&size[..], &message].concat()).await?;
        self.stream.flush().await?;

        let size = self.stream.read_u32().await?;
        if size > LARGEST_REPLY {
            return Err("its reply is not Kafka's; check security.protocol".into());
        }
        let mut reply = vec![0; size as usize];
        self.stream.read_exact(&mut reply).await?;
        let mut reply = Bytes::from(reply);
        ResponseHeader::decode(&mut reply, R::Response::header_version(version))?;
        Ok(R::Response::decode(&mut reply, version)?)
    }
}

async fn open(
    address: &str,
    settings: &ClientSettings,
) -> Result<Either<TcpStream, SslStream<TcpStream>>> {
    let socket = TcpStream::connect(address).await.map_err(|error| broken(address, error))?;
    if settings.get("security.protocol") != Some("SASL_SSL") {
        return Ok(Either::Left(socket));
    }
    let host = address.rsplit_once(':').map_or(address, |(host, _)| host);
    let (host, settings) = (host.trim_matches(['[', ']']).to_owned(), settings.clone());
    let mut stream = blocking(move || {
        let stream = tls(&host, &settings).and_then(|tls| SslStream::new(tls, socket));
        stream.map_err(|error| Error::fatal(format!("cannot set up TLS for Kafka: {error}")))
    })
    .await?;
    Pin::new(&mut stream).connect().await.map_err(|error| broken(address, error))?;
    Ok(Either::Right(stream))
}

/// From the same properties as librdkafka's.
fn tls(host: &str, settings: &ClientSettings) -> Result<Ssl, ErrorStack> {
    let mut connector = SslConnector::builder(SslMethod::tls_client())?;
    let roots = match settings.get("ssl.ca.pem") {
        Some(pem) => X509::stack_from_pem(pem.as_bytes())?,
        None => {
            let found = rustls_native_certs::load_native_certs().certs;
            found.iter().filter_map(|root| X509::from_der(root).ok()).collect()
        }
    };
    let mut store = X509StoreBuilder::new()?;
    for root in roots {
        store.add_cert(root)?;
    }
    connector.set_cert_store(store.build());
    if let Some(key) = settings.get("ssl.key.pem") {
        let chain = settings.get("ssl.certificate.pem").unwrap_or_default();
        let mut chain = X509::stack_from_pem(chain.as_bytes())?.into_iter();
        if let Some(own) = chain.next() {
            connector.set_certificate(&own)?;
        }
        for issuer in chain {
            connector.add_extra_chain_cert(issuer)?;
        }
        let key = PKey::private_key_from_pem(key.as_bytes())?;
        connector.set_private_key(&key)?;
    }
    if let Some(suites) = settings.get("ssl.cipher.suites") {
        connector.set_cipher_list(suites)?;
    }
    let checks_host = settings.get("ssl.endpoint.identification.algorithm") != Some("none");
    connector.build().configure()?.verify_hostname(checks_host).into_ssl(host)
}

fn broken(address: &str, cause: impl Display) -> Error {
    fault::of_transport(&format!("{address}: {cause}"))
}
