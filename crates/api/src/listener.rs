//! Binds the API's addresses, and serves them on a thread of its own.

use std::io::{self, ErrorKind};
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use axum::{Extension, Router};
use hyper_util::rt::{TokioExecutor, TokioIo};
use hyper_util::server::conn::auto;
use hyper_util::service::TowerToHyperService;
use offtake_core::{Error, Result};
use tokio::net::{TcpListener, TcpStream};
use tokio::runtime::{Builder, Handle};
use tokio_rustls::TlsAcceptor;
use tokio_util::either::Either;
use tokio_util::sync::{CancellationToken, DropGuard};

use crate::access::Peer;
use crate::clients::Clients;
use crate::dispatch::Dispatcher;
use crate::settings::{Address, machine_name};
use crate::{Api, Settings, admin_routes, guarded, main_routes};

const ACCEPT_RETRY: Duration = Duration::from_millis(100);
/// These two bound what one connection can make us hold.
const LARGEST_HEAD: usize = 64 << 10;
const HTTP2_STREAMS: u32 = 16;

/// The API is served until this is dropped.
pub struct Listeners {
    /// The advertised `host:port`.
    pub worker_id: String,
    server: Option<Server>,
}

impl Listeners {
    /// For a worker that has no API.
    pub fn none() -> Self {
        Self { worker_id: format!("{}:pid-{}", machine_name(), std::process::id()), server: None }
    }

    pub fn is_serving(&self) -> bool {
        self.server.is_some()
    }

    pub async fn serve(settings: &Settings, api: &Arc<Api>) -> Result<Self> {
        let mut listeners = Self::none();
        if settings.addresses.is_empty() && settings.admin_addresses.iter().all(Vec::is_empty) {
            return Ok(listeners);
        }
        let server = Server::start(settings)
            .map_err(|error| Error::fatal(format!("cannot start the REST API: {error}")))?;
        let dispatcher = Dispatcher::new(settings.max_connections, settings.stall_timeout);
        let guard = |routes| guarded(routes, api, &settings.access, &dispatcher);
        let routes = if settings.admin_addresses.is_some() {
            main_routes()
        } else {
            main_routes().merge(admin_routes())
        };
        let mut bound = Vec::new();
        for address in &settings.addresses {
            bound.push(server.bind(address, guard(routes.clone()), settings).await?);
        }
        for address in settings.admin_addresses.iter().flatten() {
            server.bind(address, guard(admin_routes()), settings).await?;
        }
        listeners.server = Some(server);
        if let Some((address, bound)) = settings.addresses.first().zip(bound.first()) {
            let own_host =
                if bound.ip().is_unspecified() { machine_name() } else { address.host.clone() };
            let host = settings.advertised_host.as_ref().unwrap_or(&own_host);
            listeners.worker_id =
                format!("{host}:{}", settings.advertised_port.unwrap_or(bound.port()));
        }
        Ok(listeners)
    }
}

struct Server {
    runtime: Handle,
    clients: Arc<Clients>,
    _stop_on_drop: DropGuard,
}

impl Server {
    fn start(settings: &Settings) -> io::Result<Self> {
        let runtime = Builder::new_current_thread().enable_all().build()?;
        let stop = CancellationToken::new();
        let server = Self {
            runtime: runtime.handle().clone(),
            clients: Clients::new(settings.max_connections, settings.client_timeout),
            _stop_on_drop: stop.clone().drop_guard(),
        };
        std::thread::Builder::new()
            .name("rest".into())
            .spawn(move || runtime.block_on(stop.cancelled()))?;
        Ok(server)
    }

    async fn bind(
        &self,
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
        let socket = TcpListener::bind((host, address.port)).await.and_then(|socket| {
            // A socket is woken by the runtime that it was made in.
            let _entered = self.runtime.enter();
            TcpListener::from_std(socket.into_std()?)
        });
        let socket = socket.map_err(failed)?;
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
        let tls = address.tls.clone().map(TlsAcceptor::from);
        self.runtime.spawn(accept(socket, tls, router, self.clients.clone()));
        Ok(bound)
    }
}

async fn accept(
    socket: TcpListener,
    tls: Option<TlsAcceptor>,
    router: Router,
    clients: Arc<Clients>,
) {
    loop {
        let (stream, address) = match socket.accept().await {
            Ok(accepted) => accepted,
            Err(error) if error.kind() == ErrorKind::ConnectionAborted => continue,
            // Such as when the process is out of descriptors. At once, it would fail the same way.
            Err(error) => {
                tracing::warn!("the REST API cannot accept a connection: {error}; retrying");
                tokio::time::sleep(ACCEPT_RETRY).await;
                continue;
            }
        };
        let client = Arc::new(clients.admit());
        let peer = Peer { is_loopback: address.ip().to_canonical().is_loopback() };
        let router = router.clone().layer((Extension(peer), Extension(client.clone())));
        let conversation = converse(stream, tls.clone(), router);
        tokio::spawn(async move {
            tokio::select! {
                () = conversation => {}
                () = client.dismissed() => {}
            }
        });
        // So that a connection that had to make room is closed before the next is opened.
        tokio::task::yield_now().await;
    }
}

/// A client that breaks off or speaks no HTTP is no fault of the worker's, and is not logged.
async fn converse(stream: TcpStream, tls: Option<TlsAcceptor>, router: Router) {
    let stream = match tls {
        None => Either::Left(stream),
        Some(tls) => match tls.accept(stream).await {
            Ok(secured) => Either::Right(secured),
            Err(_) => return,
        },
    };
    let mut http = auto::Builder::new(TokioExecutor::new());
    http.http1().max_buf_size(LARGEST_HEAD);
    http.http2().max_concurrent_streams(HTTP2_STREAMS);
    let _ = http.serve_connection(TokioIo::new(stream), TowerToHyperService::new(router)).await;
}
