//! Binds the API's addresses and serves them.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::extract::connect_info::Connected;
use axum::serve::{IncomingStream, Listener};
use offtake_core::{Error, Result};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinSet;
use tokio_rustls::TlsAcceptor;
use tokio_util::either::Either;

use crate::access::Peer;
use crate::settings::{Address, machine_name};
use crate::{Api, Settings, admin_routes, guarded, main_routes};

const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);

/// The API is served until this is dropped.
pub struct Listeners {
    /// The advertised `host:port`.
    pub worker_id: String,
    servers: JoinSet<io::Result<()>>,
}

impl Listeners {
    /// For a worker that has no API.
    pub fn none() -> Self {
        Self {
            worker_id: format!("{}:pid-{}", machine_name(), std::process::id()),
            servers: JoinSet::new(),
        }
    }

    pub fn is_serving(&self) -> bool {
        !self.servers.is_empty()
    }

    pub async fn serve(settings: &Settings, api: &Arc<Api>) -> Result<Self> {
        let mut listeners = Self::none();
        let routes = if settings.admin_addresses.is_some() {
            main_routes()
        } else {
            main_routes().merge(admin_routes())
        };
        let mut bound = Vec::new();
        for address in &settings.addresses {
            bound.push(
                listeners
                    .bind(address, guarded(routes.clone(), api, &settings.access), settings)
                    .await?,
            );
        }
        for address in settings.admin_addresses.iter().flatten() {
            listeners
                .bind(address, guarded(admin_routes(), api, &settings.access), settings)
                .await?;
        }
        if let Some((address, bound)) = settings.addresses.first().zip(bound.first()) {
            let own_host =
                if bound.ip().is_unspecified() { machine_name() } else { address.host.clone() };
            let host = settings.advertised_host.as_ref().unwrap_or(&own_host);
            listeners.worker_id =
                format!("{host}:{}", settings.advertised_port.unwrap_or(bound.port()));
        }
        Ok(listeners)
    }

    async fn bind(
        &mut self,
        address: &Address,
        router: Router,
        settings: &Settings,
    ) -> Result<SocketAddr> {
        let host = if address.host.is_empty() { "0.0.0.0" } else { &address.host };
        let failed = |error| {
            Error::fatal(format!(
                "cannot listen on {host}:{}: {error}; change `listeners`, or pass --listen ADDR or --listen off",
                address.port
            ))
        };
        let socket = TcpListener::bind((host, address.port)).await.map_err(failed)?;
        let bound = socket.local_addr().map_err(failed)?;
        tracing::info!(
            "REST API at {}://{bound}",
            if address.tls.is_some() { "https" } else { "http" }
        );
        if !bound.ip().is_loopback() && settings.access.users.is_none() {
            tracing::warn!(
                "{bound} is open to the network without authentication: anyone who reaches it can read every config, secrets included, and start connectors"
            );
        }
        let acceptor = Acceptor {
            socket,
            tls: address.tls.clone().map(TlsAcceptor::from),
            handshakes: JoinSet::new(),
        };
        self.servers.spawn(
            axum::serve(acceptor, router.into_make_service_with_connect_info::<Peer>())
                .into_future(),
        );
        Ok(bound)
    }
}

type Secured = tokio_rustls::server::TlsStream<TcpStream>;

struct Acceptor {
    socket: TcpListener,
    tls: Option<TlsAcceptor>,
    /// Apart from accepting, so that one slow client holds up no other.
    handshakes: JoinSet<Option<(Secured, SocketAddr)>>,
}

impl Listener for Acceptor {
    type Io = Either<TcpStream, Secured>;
    type Addr = SocketAddr;

    async fn accept(&mut self) -> (Self::Io, SocketAddr) {
        loop {
            tokio::select! {
                (stream, peer) = Listener::accept(&mut self.socket) => {
                    let Some(tls) = &self.tls else { return (Either::Left(stream), peer) };
                    let handshake = tokio::time::timeout(HANDSHAKE_TIMEOUT, tls.accept(stream));
                    self.handshakes.spawn(async move { Some((handshake.await.ok()?.ok()?, peer)) });
                }
                Some(done) = self.handshakes.join_next() => {
                    if let Ok(Some((stream, peer))) = done {
                        return (Either::Right(stream), peer);
                    }
                }
            }
        }
    }

    fn local_addr(&self) -> io::Result<SocketAddr> {
        self.socket.local_addr()
    }
}

impl Connected<IncomingStream<'_, Acceptor>> for Peer {
    fn connect_info(stream: IncomingStream<'_, Acceptor>) -> Self {
        Self { is_loopback: stream.remote_addr().ip().to_canonical().is_loopback() }
    }
}
