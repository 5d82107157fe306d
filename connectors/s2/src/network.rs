//! How the SDK connects. By itself it knows of no proxy, and does not say why a connection failed.

use std::io;
use std::time::Duration;

use http::Uri;
use hyper_rustls::HttpsConnectorBuilder;
use hyper_util::client::legacy::connect::proxy::Tunnel;
use hyper_util::client::legacy::connect::{Connect, HttpConnector};
use hyper_util::client::proxy::matcher::Matcher;
use hyper_util::rt::TokioIo;
use offtake_core::{Error, Result, causes};
use tokio::net::TcpStream;
use tower::{BoxError, ServiceExt, service_fn};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);

/// Blocks while it reads the system's certificates.
pub fn connector() -> Result<impl Connect + Clone + Send + Sync + 'static> {
    let trusting = HttpsConnectorBuilder::new()
        .with_provider_and_native_roots(rustls::crypto::aws_lc_rs::default_provider())
        .map_err(|error| {
            Error::denied(format!("cannot read the system's certificates for S2: {error}"))
        })?;
    let connector = trusting.https_or_http().enable_http2().wrap_connector(service_fn(connect));
    // The SDK quotes only a few kinds of error.
    Ok(connector.map_err(|error: BoxError| {
        io::Error::new(io::ErrorKind::ConnectionAborted, causes(&*error))
    }))
}

async fn connect(server: Uri) -> Result<TokioIo<TcpStream>, BoxError> {
    let mut direct = HttpConnector::new();
    direct.set_nodelay(true);
    direct.set_connect_timeout(Some(CONNECT_TIMEOUT));
    // A proxy for plain HTTP would not speak HTTP/2.
    let is_https = server.scheme_str() == Some("https");
    let Some(proxy) = Matcher::from_env().intercept(&server).filter(|_| is_https) else {
        direct.enforce_http(false);
        return Ok(direct.oneshot(server).await?);
    };
    let mut tunnel = Tunnel::new(proxy.uri().clone(), direct);
    if let Some(login) = proxy.basic_auth() {
        tunnel = tunnel.with_auth(login.clone());
    }
    let failed = |error| format!("the proxy at {}: {}", proxy.uri(), causes(&error)).into();
    tunnel.oneshot(server).await.map_err(failed)
}
