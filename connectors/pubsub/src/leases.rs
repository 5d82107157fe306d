//! Every message that a task holds, from its arrival until its acknowledgement is confirmed.

use std::collections::{BTreeMap, HashMap};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use bytes::Bytes;
use futures::{StreamExt, TryStreamExt, stream};
use offtake_core::{Alarm, Backoff, Budget, Error, Result, TaskMetrics, lock};
use tokio::sync::Notify;
use tokio::time::{Instant, sleep, timeout};
use tonic::{Code, Status};

use crate::client::Client;
use crate::wire;

/// Nothing tells how much of the first deadline was spent on the way here, so it is extended early.
const FIRST_EXTENSION: Duration = Duration::from_secs(2);
/// An exactly-once subscription voids an ack id the moment that its deadline passes.
const EXACTLY_ONCE_DEADLINE: Duration = Duration::from_secs(60);
const EXTENSION_TICK: Duration = Duration::from_millis(500);
const LONGEST_PAUSE: Duration = Duration::from_secs(2);
const HAND_BACK_TIMEOUT: Duration = Duration::from_secs(5);
const MAX_IDS: usize = 1000;
/// The service refuses a request of over 512 KB.
const MAX_ID_BYTES: usize = 400_000;
const CALLS_AT_ONCE: usize = 8;
/// An id that is refused for this long is left to be redelivered, so that others can go ahead.
const SETTLE_TIMEOUT: Duration = Duration::from_secs(60);

/// Names the messages of one reply. Tickets rise in the order of arrival.
pub type Ticket = u64;

struct Lease {
    ack_ids: Vec<Bytes>,
    bytes: usize,
    received: Instant,
    extend_at: Instant,
}

#[derive(Default)]
struct Held {
    leases: BTreeMap<Ticket, Lease>,
    next_ticket: Ticket,
    /// Leases with how many of their messages are delivered, in the order of delivery.
    delivered: Vec<(Ticket, usize)>,
}

#[derive(Clone, Copy)]
enum Verb {
    Acknowledge,
    Extend(Duration),
    HandBack,
}

/// The calls that settle messages.
pub trait Subscriber {
    async fn acknowledge(&self, ack_ids: Vec<Bytes>) -> Result<(), Status>;

    /// Zero seconds hands the messages back.
    async fn set_deadline(&self, ack_ids: Vec<Bytes>, seconds: i32) -> Result<(), Status>;

    fn failure(&self, status: &Status) -> Error;
}

impl Subscriber for Client {
    async fn acknowledge(&self, ack_ids: Vec<Bytes>) -> Result<(), Status> {
        Client::acknowledge(self, ack_ids).await
    }

    async fn set_deadline(&self, ack_ids: Vec<Bytes>, seconds: i32) -> Result<(), Status> {
        Client::set_deadline(self, ack_ids, seconds).await
    }

    fn failure(&self, status: &Status) -> Error {
        Client::failure(self, status)
    }
}

pub struct Leases<S = Client> {
    client: S,
    monitor: Arc<TaskMetrics>,
    step: Duration,
    longest: Duration,
    held: Mutex<Held>,
    /// When a message last arrived or was acknowledged.
    active_at: Mutex<Instant>,
    is_exactly_once: AtomicBool,
    is_closing: AtomicBool,
    has_delivered: Notify,
    has_leased: Notify,
    denial: Alarm,
}

impl<S: Subscriber> Leases<S> {
    /// Each extension is by `step`, for `longest` in all.
    pub fn new(client: S, monitor: Arc<TaskMetrics>, step: Duration, longest: Duration) -> Self {
        Self {
            client,
            monitor,
            step,
            longest,
            held: Mutex::default(),
            active_at: Mutex::new(Instant::now()),
            is_exactly_once: AtomicBool::new(false),
            is_closing: AtomicBool::new(false),
            has_delivered: Notify::new(),
            has_leased: Notify::new(),
            denial: Alarm::default(),
        }
    }

    pub fn set_exactly_once(&self, is_on: bool) {
        self.is_exactly_once.store(is_on, Ordering::Relaxed);
    }

    fn is_exactly_once(&self) -> bool {
        self.is_exactly_once.load(Ordering::Relaxed)
    }

    pub fn hold(&self, ack_ids: Vec<Bytes>, bytes: usize) -> Ticket {
        let received = Instant::now();
        *lock(&self.active_at) = received;
        let wait = if self.is_exactly_once() { Duration::ZERO } else { FIRST_EXTENSION };
        let mut held = lock(&self.held);
        held.next_ticket += 1;
        let ticket = held.next_ticket;
        held.leases.insert(ticket, Lease { ack_ids, bytes, received, extend_at: received + wait });
        if held.leases.len() == 1 {
            self.has_leased.notify_one();
        }
        ticket
    }

    /// How many messages and bytes are held.
    pub fn load(&self) -> (usize, usize) {
        let add =
            |(count, bytes), lease: &Lease| (count + lease.ack_ids.len(), bytes + lease.bytes);
        lock(&self.held).leases.values().fold((0, 0), add)
    }

    /// Has the first so many messages of each lease acknowledged.
    pub fn deliver(&self, delivered: impl Iterator<Item = (Ticket, usize)>) {
        lock(&self.held).delivered.extend(delivered);
        self.has_delivered.notify_one();
    }

    /// How long the task has had nothing to do; `None` while it has. Until its messages are
    /// delivered and acknowledged, flow control may be the reason for a silence.
    pub fn idle_for(&self, budget: &Budget) -> Option<Duration> {
        let is_idle = budget.in_use() == 0 && lock(&self.held).delivered.is_empty();
        is_idle.then(|| lock(&self.active_at).elapsed())
    }

    /// Resolves when a call is denied. The leases are still kept while the task drains, so that a
    /// denial which passes repeats nothing.
    pub async fn denied(&self) -> Error {
        self.denial.raised().await
    }

    /// Makes `keep` send the last acknowledgements, hand back the rest and return.
    pub fn close(&self) {
        self.is_closing.store(true, Ordering::Release);
        self.has_delivered.notify_one();
    }

    pub async fn keep(&self) -> Result<()> {
        tokio::select! {
            outcome = self.acknowledge_all() => outcome?,
            outcome = self.extend_all() => outcome?,
        }
        // Only now are the streams closed. Any sooner, and these would come straight back to us.
        let rest = std::mem::take(&mut lock(&self.held).leases);
        let rest = rest.into_values().flat_map(|lease| lease.ack_ids).collect();
        // If this fails, the messages come back when their deadlines pass.
        let _ = timeout(HAND_BACK_TIMEOUT, self.send(Verb::HandBack, rest)).await;
        Ok(())
    }

    async fn acknowledge_all(&self) -> Result<()> {
        loop {
            let is_closing = self.is_closing.load(Ordering::Acquire);
            let (count, ack_ids) = {
                let held = lock(&self.held);
                let ids = held.delivered.iter().flat_map(|(ticket, count)| {
                    held.leases
                        .get(ticket)
                        .into_iter()
                        .flat_map(|lease| &lease.ack_ids)
                        .take(*count)
                });
                (held.delivered.len(), ids.cloned().collect())
            };
            match count {
                0 if is_closing => return Ok(()),
                0 => self.has_delivered.notified().await,
                _ => self.send(Verb::Acknowledge, ack_ids).await?,
            }
            *lock(&self.active_at) = Instant::now();
            let Held { leases, delivered, .. } = &mut *lock(&self.held);
            for (ticket, count) in delivered.drain(..count) {
                if let Some(lease) = leases.get_mut(&ticket) {
                    lease.ack_ids.drain(..count.min(lease.ack_ids.len()));
                    if lease.ack_ids.is_empty() {
                        leases.remove(&ticket);
                    }
                }
            }
        }
    }

    async fn extend_all(&self) -> Result<()> {
        loop {
            while lock(&self.held).leases.is_empty() {
                self.has_leased.notified().await;
            }
            sleep(EXTENSION_TICK).await;
            let least = if self.is_exactly_once() { EXACTLY_ONCE_DEADLINE } else { Duration::ZERO };
            let (now, step) = (Instant::now(), self.step.max(least));
            let mut due = Vec::new();
            for lease in lock(&self.held).leases.values_mut() {
                if lease.extend_at <= now && now - lease.received < self.longest {
                    lease.extend_at = now + step / 3;
                    due.extend_from_slice(&lease.ack_ids);
                }
            }
            self.send(Verb::Extend(step), due).await?;
        }
    }

    async fn send(&self, verb: Verb, ack_ids: Vec<Bytes>) -> Result<()> {
        // With ordering keys, an exactly-once subscription refuses acknowledgements out of order.
        let is_ordered = self.is_exactly_once() && matches!(verb, Verb::Acknowledge);
        let calls = stream::iter(requests(ack_ids)).map(|ids| self.send_one(verb, ids));
        calls.buffer_unordered(if is_ordered { 1 } else { CALLS_AT_ONCE }).try_collect().await
    }

    async fn send_one(&self, verb: Verb, mut ids: Vec<Bytes>) -> Result<()> {
        let subject = match verb {
            Verb::Acknowledge => "acknowledging",
            Verb::Extend(_) => "extending deadlines",
            Verb::HandBack => "handing messages back",
        };
        let (monitor, began) = (&self.monitor, Instant::now());
        let mut backoff = Backoff::new(Duration::from_millis(100), LONGEST_PAUSE);
        loop {
            let outcome = match verb {
                Verb::Acknowledge => self.client.acknowledge(ids.clone()).await,
                Verb::Extend(by) => {
                    self.client.set_deadline(ids.clone(), by.as_secs() as i32).await
                }
                Verb::HandBack => self.client.set_deadline(ids.clone(), 0).await,
            };
            let Err(status) = outcome else { break };
            let mut refused = wire::refused_ids(&status);
            if refused.is_empty() && status.code() == Code::InvalidArgument {
                refused = HashMap::from_iter(ids.iter().map(|id| (id.clone(), false)));
            }
            let error = self.client.failure(&status);
            if !refused.is_empty() {
                let may_retry = began.elapsed() < SETTLE_TIMEOUT;
                ids.retain(|id| may_retry && refused.get(id) == Some(&true));
                let lost = refused.len() - ids.len().min(refused.len());
                if lost > 0 && matches!(verb, Verb::Acknowledge) {
                    tracing::warn!(
                        "Pub/Sub refused {lost} acknowledgements, so those messages may come again"
                    );
                }
                if ids.is_empty() {
                    break;
                }
                monitor.retrying(subject, "Pub/Sub refused some ack ids for now");
            } else if error.is_transient() {
                monitor.retrying(subject, error);
            } else if error.is_denied() {
                self.denial.raise(error.clone());
                monitor.retrying(subject, error);
            } else {
                return Err(error);
            }
            backoff.wait().await;
        }
        monitor.recovered(subject);
        Ok(())
    }
}

/// Divides ids, in order, among requests that the service will take.
fn requests(ack_ids: Vec<Bytes>) -> Vec<Vec<Bytes>> {
    let (mut requests, mut bytes) = (Vec::<Vec<Bytes>>::new(), 0);
    for id in ack_ids {
        bytes += id.len();
        match requests.last_mut() {
            Some(last) if last.len() < MAX_IDS && bytes <= MAX_ID_BYTES => last.push(id),
            _ => {
                bytes = id.len();
                requests.push(vec![id]);
            }
        }
    }
    requests
}

#[cfg(test)]
mod tests;
