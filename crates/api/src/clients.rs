//! Caps the API's connections, and ends those whose clients keep it waiting.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use offtake_core::lock;
use tokio::time::{Instant, sleep_until};
use tokio_util::sync::CancellationToken;

/// The connections of the REST API's listeners, or of those for probes.
pub struct Clients {
    capacity: usize,
    /// What the log calls the capacity.
    limit_name: &'static str,
    timeout: Duration,
    next_id: AtomicU64,
    open: Mutex<BTreeMap<u64, Activity>>,
}

struct Activity {
    /// When it connected, or last began a request or was given a reply.
    since: Instant,
    /// How many of its requests the worker is at work on. With none, the next move is the client's.
    being_served: usize,
    evicted: CancellationToken,
}

impl Clients {
    pub fn new(capacity: usize, limit_name: &'static str, timeout: Duration) -> Arc<Self> {
        Arc::new(Self {
            capacity,
            limit_name,
            timeout,
            next_id: AtomicU64::new(0),
            open: Mutex::default(),
        })
    }

    /// At the cap, the client that has kept us waiting longest makes room. To refuse the new one
    /// instead would let stalled clients shut out a health check.
    pub fn admit(self: &Arc<Self>) -> Client {
        let mut open = lock(&self.open);
        if open.len() >= self.capacity {
            let idlest = open.iter().min_by_key(|(_, own)| (own.being_served > 0, own.since));
            if let Some(activity) = idlest.map(|(id, _)| *id).and_then(|id| open.remove(&id)) {
                activity.evicted.cancel();
                tracing::warn!(
                    "{} connections are open ({}), so the one that had been idle or stalled longest was closed",
                    self.capacity,
                    self.limit_name
                );
            }
        }
        let (id, evicted) =
            (self.next_id.fetch_add(1, Ordering::Relaxed), CancellationToken::new());
        let activity =
            Activity { since: Instant::now(), being_served: 0, evicted: evicted.clone() };
        open.insert(id, activity);
        Client { clients: self.clone(), id, evicted }
    }
}

/// One connection's place.
pub struct Client {
    clients: Arc<Clients>,
    id: u64,
    evicted: CancellationToken,
}

impl Client {
    /// Resolves when the connection is to be closed. One deadline covers the TLS handshake, a request's
    /// head, its body, the reading of the reply and idleness, so a trickle of bytes does not extend it.
    pub async fn dismissed(&self) {
        let timed_out = async {
            while let Some(deadline) = self.deadline().filter(|at| *at > Instant::now()) {
                sleep_until(deadline).await;
            }
        };
        self.evicted.run_until_cancelled(timed_out).await;
    }

    fn deadline(&self) -> Option<Instant> {
        let open = lock(&self.clients.open);
        let activity = open.get(&self.id)?;
        let since = if activity.being_served > 0 { Instant::now() } else { activity.since };
        Some(since + self.clients.timeout)
    }

    pub fn began_request(&self) {
        self.update(|count| count);
    }

    /// Stops the client's clock while the result lives.
    pub fn serve(&self) -> Serving<'_> {
        self.update(|count| count + 1);
        Serving(self)
    }

    fn update(&self, being_served: fn(usize) -> usize) {
        if let Some(activity) = lock(&self.clients.open).get_mut(&self.id) {
            activity.since = Instant::now();
            activity.being_served = being_served(activity.being_served);
        }
    }
}

impl Drop for Client {
    fn drop(&mut self) {
        lock(&self.clients.open).remove(&self.id);
    }
}

pub struct Serving<'a>(&'a Client);

impl Drop for Serving<'_> {
    fn drop(&mut self) {
        self.0.update(|count| count - 1);
    }
}
