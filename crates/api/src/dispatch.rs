//! Hands requests from the API's thread to the worker's. Routes take locks that tasks hold, so only
//! `/health` is answered on the API's thread, and it answers whatever the worker is doing.

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use axum::Extension;
use axum::body::Body;
use axum::extract::{Request, State};
use axum::http::StatusCode;
use axum::middleware::Next;
use axum::response::Response;
use futures::StreamExt;
use offtake_core::config::text::MAX_BYTES;
use offtake_core::{Error, lock};
use tokio::runtime::Handle;
use tokio::sync::{Semaphore, SemaphorePermit};
use tokio::task::JoinHandle;
use tokio_util::task::AbortOnDropHandle;

use crate::clients::Client;
use crate::reply::{ApiError, Reply};

/// Bodies larger than this take turns, or each connection could hold `MAX_BYTES`.
const SMALL_BODY: usize = 64 << 10;
const LARGE_BODIES: usize = 32;

pub struct Dispatcher {
    worker: Handle,
    /// Fewer than there are connections, so that some connection can always make room for a new one.
    turns: Semaphore,
    large_bodies: Semaphore,
    stall_timeout: Duration,
    /// An empty task on the worker's threads, and when it was given to them.
    probe: Mutex<Option<(JoinHandle<()>, Instant)>>,
}

impl Dispatcher {
    /// The worker's runtime is the one that calls this.
    pub fn new(max_connections: usize, stall_timeout: Duration) -> Arc<Self> {
        Arc::new(Self {
            worker: Handle::current(),
            turns: Semaphore::new(max_connections / 2),
            large_bodies: Semaphore::new(LARGE_BODIES),
            stall_timeout,
            probe: Mutex::default(),
        })
    }

    /// Whether the worker's threads have yet to get to what an earlier call gave them long ago.
    pub fn is_worker_stuck(&self) -> bool {
        let mut probe = lock(&self.probe);
        match &*probe {
            Some((task, since)) if !task.is_finished() => since.elapsed() >= self.stall_timeout,
            _ => {
                *probe = Some((self.worker.spawn(async {}), Instant::now()));
                false
            }
        }
    }

    /// Reads just past the limit, which the route then reports.
    async fn read(&self, body: Body) -> Reply<(Body, Option<SemaphorePermit<'_>>)> {
        let (mut chunks, mut bytes, mut permit) = (body.into_data_stream(), Vec::new(), None);
        while bytes.len() <= MAX_BYTES
            && let Some(chunk) = chunks.next().await
        {
            let chunk = chunk.map_err(|_| ApiError::bad_request("The body could not be read"))?;
            if permit.is_none() && bytes.len() + chunk.len() > SMALL_BODY {
                permit = self.large_bodies.acquire().await.ok();
            }
            bytes.extend_from_slice(&chunk);
        }
        Ok((bytes.into(), permit))
    }
}

pub async fn hand_over(
    State(dispatcher): State<Arc<Dispatcher>>,
    Extension(client): Extension<Arc<Client>>,
    mut request: Request,
    next: Next,
) -> Reply<Response> {
    client.began_request();
    if request.uri().path() == "/health" {
        request.extensions_mut().insert(dispatcher);
        return Ok(next.run(request).await);
    }
    let (head, body) = request.into_parts();
    let (body, _room) = dispatcher.read(body).await?;
    let _turn = dispatcher.turns.acquire().await;
    let _serving = client.serve();
    let route = dispatcher.worker.spawn(next.run(Request::from_parts(head, body)));
    AbortOnDropHandle::new(route)
        .await
        .map_err(|error| ApiError::new(StatusCode::INTERNAL_SERVER_ERROR, Error::from(error)))
}
