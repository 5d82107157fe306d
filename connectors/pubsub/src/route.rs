//! The way to the service: directly, or through the proxy that the environment names.

use std::time::Duration;

use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::client::legacy::connect::proxy::Tunnel;
use hyper_util::client::proxy::matcher::{Intercept, Matcher};
use offtake_core::{Error, Result, causes};
use tonic::transport::{Channel, ClientTlsConfig, Endpoint};

/// An exactly-once subscription lists every id that it refuses in the reply's trailers.
const LARGEST_TRAILERS: u32 = 4 << 20;
/// A stream brings at most this much each round trip. It is also how much may wait unread, with its
/// deadlines running, while the destination is slow, so it is no larger than distance calls for.
const STREAM_WINDOW: u32 = 4 << 20;
/// Streams that wait unread must leave room for the answers to other calls.
const CONNECTION_WINDOW: u32 = 1 << 30;
/// Many load balancers and proxies forget a connection that has been idle for a minute. A stream's
/// own keepalives come sooner, so only a connection without one is pinged.
const PING_AFTER: Duration = Duration::from_secs(50);

#[derive(Clone)]
pub struct Route {
    endpoint: Endpoint,
    proxy: Option<Intercept>,
}

impl Route {
    /// An `http:` URL is an emulator's, which is reached directly.
    pub fn to(url: &str, timeout: Duration) -> Result<Self> {
        let unusable = |error| Error::fatal(format!("cannot use cps.endpoint: {}", causes(&error)));
        let mut endpoint = Endpoint::from_shared(url.to_owned())
            .map_err(unusable)?
            .connect_timeout(timeout)
            .http2_keep_alive_interval(PING_AFTER)
            .keep_alive_timeout(timeout)
            .keep_alive_while_idle(true)
            .initial_stream_window_size(STREAM_WINDOW)
            .initial_connection_window_size(CONNECTION_WINDOW)
            .http2_max_header_list_size(LARGEST_TRAILERS);
        let mut proxy = None;
        if url.starts_with("https:") {
            let tls = ClientTlsConfig::new().with_enabled_roots();
            endpoint = endpoint.tls_config(tls).map_err(unusable)?;
            proxy = Matcher::from_env().intercept(endpoint.uri());
        }
        if let Some(proxy) = proxy.as_ref().filter(|proxy| proxy.uri().scheme_str() != Some("http"))
        {
            return Err(Error::fatal(format!(
                "Pub/Sub cannot use the proxy {}; name an http:// proxy in HTTPS_PROXY, or list {} in NO_PROXY",
                proxy.uri(),
                endpoint.uri().host().unwrap_or_default()
            )));
        }
        Ok(Self { endpoint, proxy })
    }

    /// A new connection, made at its first use.
    pub fn connect(&self) -> Channel {
        let mut tcp = HttpConnector::new();
        tcp.enforce_http(false);
        tcp.set_nodelay(true);
        // It shares the timeout among a name's addresses, so that a dead one does not use it up.
        tcp.set_connect_timeout(self.endpoint.get_connect_timeout());
        let Some(proxy) = &self.proxy else {
            return self.endpoint.connect_with_connector_lazy(tcp);
        };
        let mut tunnel = Tunnel::new(proxy.uri().clone(), tcp);
        if let Some(login) = proxy.basic_auth() {
            tunnel = tunnel.with_auth(login.clone());
        }
        self.endpoint.connect_with_connector_lazy(tunnel)
    }

    /// Words for an error: the proxy without its login, or nothing.
    pub fn via(&self) -> String {
        let address = self.proxy.as_ref().and_then(|proxy| proxy.uri().authority());
        address.map(|address| format!(" through the proxy {address}")).unwrap_or_default()
    }
}
