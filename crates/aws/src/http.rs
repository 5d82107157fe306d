//! The HTTP client under every call to AWS. Unlike the SDK's own, it gives up its connections after
//! a timeout, keeps credential endpoints off the proxy, and trusts `AWS_CA_BUNDLE`.

use std::collections::HashMap;
use std::fmt;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use aws_smithy_http_client::Connector;
use aws_smithy_http_client::proxy::ProxyConfig;
use aws_smithy_http_client::tls::rustls_provider::CryptoMode;
use aws_smithy_http_client::tls::{Provider, TlsContext, TrustStore};
use aws_smithy_runtime_api::client::http::{
    HttpClient, HttpConnector, HttpConnectorFuture, HttpConnectorSettings, SharedHttpConnector,
};
use aws_smithy_runtime_api::client::orchestrator::{HttpRequest, HttpResponse};
use aws_smithy_runtime_api::client::result::ConnectorError;
use aws_smithy_runtime_api::client::runtime_components::RuntimeComponents;
use chrono::{DateTime, NaiveDateTime};
use offtake_core::{Error, Result, lock};
use rustls::RootCertStore;
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;

use crate::ServiceClock;

const CA_BUNDLE: &str = "AWS_CA_BUNDLE";
/// A refusal is put down to the clock if the signature's time is off by more than this.
const SKEW_LIMIT_MS: u64 = 4 * 60_000;

/// The way to AWS: through which proxy, and trusting whom.
#[derive(Clone)]
pub struct Network {
    proxy: ProxyConfig,
    tls: TlsContext,
}

impl Network {
    /// Without `proxy`, the environment names one. Reads `AWS_CA_BUNDLE` anew.
    pub fn new(proxy: Option<ProxyConfig>) -> Result<Self> {
        let mut trusted = TrustStore::default();
        if let Some(path) = std::env::var(CA_BUNDLE).ok().filter(|path| !path.is_empty()) {
            trusted.add_pem_certificate(read_authorities(&path).map_err(|cause| {
                Error::denied(format!(
                    "cannot use {path}: {cause}; {CA_BUNDLE} must name a file of PEM certificates"
                ))
            })?);
        }
        let tls = TlsContext::builder().with_trust_store(trusted).build().map_err(Error::fatal)?;
        Ok(Self { proxy: proxy.unwrap_or_else(ProxyConfig::from_env), tls })
    }
}

/// The SDK panics on a certificate that it cannot read, so each is tried here first.
fn read_authorities(path: &str) -> Result<Vec<u8>, Box<dyn std::error::Error>> {
    let pem = std::fs::read(path)?;
    let mut roots = RootCertStore::empty();
    for certificate in CertificateDer::pem_slice_iter(&pem) {
        roots.add(certificate.map_err(|_| "its PEM is malformed")?)?;
    }
    if roots.is_empty() {
        return Err("it holds no certificate".into());
    }
    Ok(pem)
}

/// Connections to one service. Clones share them.
#[derive(Clone)]
pub struct Http(Arc<Shared>);

struct Shared {
    network: Network,
    clock: ServiceClock,
    pools: Mutex<Pools>,
}

#[derive(Default)]
struct Pools {
    by_route: HashMap<Route, SharedHttpConnector>,
    dropped_at: Option<Instant>,
}

#[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
struct Route {
    bypasses_proxy: bool,
    connect_timeout: Option<Duration>,
    read_timeout: Option<Duration>,
}

impl Http {
    /// The replies to signed requests set `clock`.
    pub fn new(network: Network, clock: ServiceClock) -> Self {
        Self(Arc::new(Shared { network, clock, pools: Mutex::default() }))
    }

    /// A client like this one, with connections of its own.
    pub fn separate(&self) -> Self {
        Self::new(self.0.network.clone(), self.0.clock.clone())
    }

    pub fn clock(&self) -> &ServiceClock {
        &self.0.clock
    }

    /// Has later calls open new connections, because one that began at `called_at` has failed.
    /// Calls under way keep theirs. It is done once for all the calls on one dead connection.
    pub fn reconnect(&self, called_at: Instant) {
        let mut pools = lock(&self.0.pools);
        if pools.dropped_at < Some(called_at) {
            *pools = Pools { by_route: HashMap::new(), dropped_at: Some(Instant::now()) };
        }
    }

    /// For a call that no SDK client makes. The caller sets the time limit.
    pub async fn send(&self, request: HttpRequest) -> Result<HttpResponse, ConnectorError> {
        self.send_by(Route::default(), request).await
    }

    async fn send_by(
        &self,
        route: Route,
        request: HttpRequest,
    ) -> Result<HttpResponse, ConnectorError> {
        let signed_at = signing_time(&request);
        let mut unanswered = Unanswered { http: self, since: Some(Instant::now()) };
        let response = self.pool(route).call(request).await?;
        unanswered.since = None;
        let date = response.headers().get("date").map(DateTime::parse_from_rfc2822);
        if let (Some(signed_at), Some(Ok(date))) = (signed_at, date) {
            self.0.clock.set(date.timestamp_millis());
            let skew = date.timestamp_millis().abs_diff(signed_at);
            if skew > SKEW_LIMIT_MS && matches!(response.status().as_u16(), 400 | 403) {
                let cause = format!(
                    "this machine's clock is {} s off the service's, whose time will be used",
                    skew / 1000
                );
                return Err(ConnectorError::io(cause.into()));
            }
        }
        Ok(response)
    }

    fn pool(&self, route: Route) -> SharedHttpConnector {
        let open = || {
            let Network { proxy, tls } = self.0.network.clone();
            let mut timeouts = HttpConnectorSettings::builder();
            timeouts.set_connect_timeout(route.connect_timeout);
            timeouts.set_read_timeout(route.read_timeout);
            let connector = Connector::builder()
                .connector_settings(timeouts.build())
                .proxy_config(if route.bypasses_proxy { ProxyConfig::disabled() } else { proxy })
                .tls_provider(Provider::Rustls(CryptoMode::AwsLc))
                .tls_context(tls);
            SharedHttpConnector::new(connector.build())
        };
        lock(&self.0.pools).by_route.entry(route).or_insert_with(open).clone()
    }
}

fn signing_time(request: &HttpRequest) -> Option<i64> {
    let time =
        NaiveDateTime::parse_from_str(request.headers().get("x-amz-date")?, "%Y%m%dT%H%M%SZ");
    Some(time.ok()?.and_utc().timestamp_millis())
}

/// A timeout shows here only as a call that is dropped. HTTP/2 would then go on using its connection.
struct Unanswered<'a> {
    http: &'a Http,
    since: Option<Instant>,
}

impl Drop for Unanswered<'_> {
    fn drop(&mut self) {
        if let Some(since) = self.since {
            self.http.reconnect(since);
        }
    }
}

/// The proxy's address may hold a password.
impl fmt::Debug for Http {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Http")
    }
}

impl HttpClient for Http {
    fn http_connector(
        &self,
        settings: &HttpConnectorSettings,
        _: &RuntimeComponents,
    ) -> SharedHttpConnector {
        SharedHttpConnector::new(SdkConnector { http: self.clone(), settings: settings.clone() })
    }
}

#[derive(Debug)]
struct SdkConnector {
    http: Http,
    settings: HttpConnectorSettings,
}

impl HttpConnector for SdkConnector {
    fn call(&self, request: HttpRequest) -> HttpConnectorFuture {
        let route = Route {
            // Every call of an AWS API has this header. The rest go to the instance's or the
            // container's credential endpoint, at whatever address, and no proxy may see their tokens.
            bypasses_proxy: !request.headers().contains_key("amz-sdk-invocation-id"),
            connect_timeout: self.settings.connect_timeout(),
            read_timeout: self.settings.read_timeout(),
        };
        let http = self.http.clone();
        HttpConnectorFuture::new(async move { http.send_by(route, request).await })
    }
}
