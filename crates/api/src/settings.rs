//! The worker's settings for its API.

use std::sync::Arc;
use std::time::Duration;

use axum::http::Uri;
use offtake_core::config::{Config, Key, Problems};
use rustls::ServerConfig;

use crate::access::Access;
use crate::keys;
use crate::tls;
use crate::users::Users;

pub struct Address {
    /// Empty for every interface.
    pub host: String,
    pub port: u16,
    pub tls: Option<Arc<ServerConfig>>,
}

pub struct Settings {
    pub(crate) addresses: Vec<Address>,
    /// `None` serves `/admin` beside the other routes.
    pub(crate) admin_addresses: Option<Vec<Address>>,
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
                Some(Address { host, port, tls })
            };
            worker.list(key).into_iter().filter_map(&mut address).collect::<Vec<_>>()
        };
        let admin_addresses =
            worker.raw(&keys::ADMIN_LISTENERS).map(|_| addresses(&keys::ADMIN_LISTENERS));
        let addresses = addresses(&keys::LISTENERS);
        let advertised_host = worker.string(&keys::ADVERTISED_HOST);
        let list = |key| worker.list(key).into_iter().map(str::to_owned);
        let bound = addresses
            .iter()
            .chain(admin_addresses.iter().flatten())
            .map(|address| address.host.clone());
        let hosts = list(&keys::ALLOWED_HOSTS)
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
            access: Arc::new(access),
            advertised_host,
            advertised_port,
            max_connections: worker.int(&keys::MAX_CONNECTIONS),
            client_timeout: worker.millis(&keys::CLIENT_TIMEOUT),
            stall_timeout: worker.millis(&keys::STALL_TIMEOUT),
        }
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
