//! The worker's settings for its API.

use std::net::Ipv6Addr;
use std::sync::Arc;
use std::time::Duration;

use axum::http::Uri;
use offtake_core::config::{Config, Key, Problems};
use rustls::ServerConfig;

use crate::access::{self, Access};
use crate::keys;
use crate::tls;
use crate::users::Users;

pub struct Address {
    /// The setting that lists it.
    pub key: &'static str,
    /// Empty for every interface.
    pub host: String,
    pub port: u16,
    pub tls: Option<Arc<ServerConfig>>,
}

impl Address {
    pub fn scheme(&self) -> &'static str {
        if self.tls.is_some() { "https" } else { "http" }
    }
}

pub struct Settings {
    pub(crate) addresses: Vec<Address>,
    /// `None` serves `/admin` beside the other routes.
    pub(crate) admin_addresses: Option<Vec<Address>>,
    pub(crate) probe_addresses: Vec<Address>,
    pub(crate) access: Arc<Access>,
    pub(crate) advertised_host: Option<String>,
    pub(crate) advertised_port: Option<u16>,
    pub(crate) max_connections: usize,
    pub(crate) client_timeout: Duration,
    pub(crate) stall_timeout: Duration,
}

impl Settings {
    /// The caller discards the result if a problem was reported.
    pub fn read(worker: &Config, problems: &mut Problems) -> Self {
        let mut addresses = |key: &Key| {
            let mut address = |url| {
                let Some((is_https, host, port)) = parse(url) else {
                    problems.invalid(worker, key, "addresses such as http://127.0.0.1:8083 or https://:8443, separated by commas");
                    return None;
                };
                let tls =
                    if is_https { Some(tls::server_config(worker, key, problems)?) } else { None };
                Some(Address { key: key.name, host, port, tls })
            };
            worker.list(key).into_iter().filter_map(&mut address).collect::<Vec<_>>()
        };
        let admin_addresses =
            worker.raw(&keys::ADMIN_LISTENERS).map(|_| addresses(&keys::ADMIN_LISTENERS));
        let probe_addresses = addresses(&keys::PROBE_LISTENERS);
        let addresses = addresses(&keys::LISTENERS);
        warn_of_old_address(worker, problems);
        let advertised_host = worker.string(&keys::ADVERTISED_HOST);
        let list = |key| worker.list(key).into_iter().map(str::to_owned);
        let bound = addresses
            .iter()
            .chain(admin_addresses.iter().flatten())
            .map(|address| address.host.clone());
        let hosts = list(&keys::ALLOWED_HOSTS)
            .map(|host| access::host_name(&host).unwrap_or(host))
            .chain(bound)
            .chain(advertised_host.clone())
            .chain([machine_name()]);
        let access = Access {
            users: Users::read(worker, problems),
            hosts: hosts.map(|host| host.to_lowercase()).collect(),
            origins: list(&keys::ALLOWED_ORIGINS).collect(),
            methods: list(&keys::ALLOWED_METHODS).collect(),
        };
        let advertised_port =
            worker.is_set(&keys::ADVERTISED_PORT).then(|| worker.int(&keys::ADVERTISED_PORT));
        Self {
            addresses,
            admin_addresses,
            probe_addresses,
            access: Arc::new(access),
            advertised_host,
            advertised_port,
            max_connections: worker.int(&keys::MAX_CONNECTIONS),
            client_timeout: worker.millis(&keys::CLIENT_TIMEOUT),
            stall_timeout: worker.millis(&keys::STALL_TIMEOUT),
        }
    }

    /// Keeps only the listeners for probes.
    pub fn without_rest_api(self) -> Self {
        Self { addresses: Vec::new(), admin_addresses: None, ..self }
    }
}

/// What to tell someone whose worker sets no `listeners`, since Connect's default is wider than ours.
pub fn loopback_note(worker: &Config) -> Option<String> {
    (!worker.is_set(&keys::LISTENERS)).then(|| {
        format!(
            "listeners: is not set, so the REST API will be on loopback only, at {}. To reach it from other machines, set listeners={}",
            keys::LISTENERS.default.unwrap_or_default(),
            old_address(worker)
        )
    })
}

/// Connect 4 ignores these keys, so to obey them could move an API that works today.
fn warn_of_old_address(worker: &Config, problems: &mut Problems) {
    for key in [keys::OLD_HOST, keys::OLD_PORT].iter().filter(|key| worker.is_set(key)) {
        let advice = if worker.is_set(&keys::LISTENERS) {
            "listeners gives the API's address".to_owned()
        } else {
            format!("to listen there, set listeners={}", old_address(worker))
        };
        problems.warn(key.name, format!("has no effect, as in Connect since 3.0; {advice}"));
    }
}

/// Where Connect 2 would listen, as a value for `listeners`.
fn old_address(worker: &Config) -> String {
    let host = worker.text(&keys::OLD_HOST).unwrap_or_default();
    let port = worker.text(&keys::OLD_PORT).unwrap_or("8083");
    if host.parse::<Ipv6Addr>().is_ok() {
        format!("http://[{host}]:{port}")
    } else {
        format!("http://{host}:{port}")
    }
}

pub fn machine_name() -> String {
    gethostname::gethostname().to_string_lossy().into_owned()
}

/// Whether it is HTTPS, the host and the port.
fn parse(url: &str) -> Option<(bool, String, u16)> {
    let (scheme, rest) = url.trim_end_matches('/').split_once("://")?;
    let (host, port) = rest.rsplit_once(':')?;
    let is_https = [("http", false), ("https", true)]
        .into_iter()
        .find(|(name, _)| scheme.eq_ignore_ascii_case(name))?
        .1;
    let is_host = host.is_empty() || (!host.contains(['@', '/']) && host.parse::<Uri>().is_ok());
    Some((is_https, host.trim_matches(['[', ']']).to_owned(), port.parse().ok()?))
        .filter(|_| is_host)
}
