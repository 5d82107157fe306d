//! Keeps one streaming pull open, and leases whatever arrives on it.

use std::convert::Infallible;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use futures::{Stream, StreamExt, TryStreamExt, stream};
use google_cloud_pubsub::model::Message;
use offtake_core::{Backoff, Error, TaskMetrics, lock};
use tokio::sync::mpsc;
use tokio::time::{Instant, interval_at, sleep, timeout};
use tokio_util::sync::CancellationToken;
use tonic::Status;

use crate::client::Client;
use crate::leases::{Leases, Ticket};
use crate::wire::{PullRequest, PullResponse};

const KEEPALIVE: Duration = Duration::from_secs(30);
/// A stream that has answered keepalives and then misses two is dead, even if its connection is not.
const LONGEST_SILENCE: Duration = Duration::from_secs(75);
/// How long a closing stream may go on sending messages for us to hand back.
const LAST_WORDS: Duration = Duration::from_secs(1);
const ROOM_POLL: Duration = Duration::from_millis(100);

pub enum Event {
    Arrived(Ticket, Vec<Message>),
    /// The service has just answered, and this stream has had nothing to deliver for so long.
    Quiet {
        stream: usize,
        time: Duration,
    },
    Failed(Error),
}

pub struct PullStream {
    pub number: usize,
    pub client: Client,
    pub first_request: PullRequest,
    /// How many messages and bytes the whole task may hold.
    pub limits: (usize, usize),
    /// How long a silence may last before we check that the service is still there.
    pub probe_after: Duration,
    pub leases: Arc<Leases>,
    pub events: mpsc::Sender<Event>,
    pub monitor: Arc<TaskMetrics>,
    pub stop: CancellationToken,
}

impl PullStream {
    pub async fn run(self) {
        let mut backoff = Backoff::default();
        while self.stop.run_until_cancelled(self.wait_for_room()).await.is_some() {
            let mut has_worked = false;
            let Some(status) = self.pull(&mut has_worked).await else { return };
            match self.client.failure(&status) {
                error if !error.is_transient() => {
                    let _ = self.events.send(Event::Failed(error)).await;
                    return;
                }
                // The service ends healthy streams all the time.
                error if has_worked => {
                    tracing::debug!("{error}");
                    backoff.reset();
                }
                error => self.monitor.retrying(&self.subject(), error),
            }
            self.stop.run_until_cancelled(backoff.wait()).await;
        }
    }

    fn subject(&self) -> String {
        format!("pubsub stream {}", self.number)
    }

    /// The service counts what is outstanding for each stream, so a new one would start from zero.
    async fn wait_for_room(&self) {
        while matches!(self.leases.load(), (count, bytes) if count >= self.limits.0 || bytes >= self.limits.1)
        {
            sleep(ROOM_POLL).await;
        }
    }

    /// Returns why the stream ended, or `None` if it was stopped.
    async fn pull(&self, has_worked: &mut bool) -> Option<Status> {
        let (requests, receiver) = mpsc::channel(1);
        let _ = requests.try_send(self.first_request.clone());
        let mut replies = pin!(stream::once(self.client.pull(receiver)).try_flatten());
        let quiet_since = std::sync::Mutex::new(Instant::now());
        let mut has_replies = false;
        let ending = tokio::select! {
            biased;
            () = self.stop.cancelled() => None,
            status = self.receive(&mut replies, &quiet_since, &mut has_replies) => Some(status),
            status = self.watch(&quiet_since, has_worked) => Some(status),
            never = keep_alive(&requests) => match never {},
        };
        *has_worked |= has_replies;
        if ending.is_none() {
            drop(requests);
            let leftovers = async {
                while let Some(Ok(reply)) = replies.next().await {
                    self.lease(reply);
                }
            };
            let _ = timeout(LAST_WORDS, leftovers).await;
        }
        ending
    }

    async fn receive(
        &self,
        replies: &mut (impl Stream<Item = Result<PullResponse, Status>> + Unpin),
        quiet_since: &std::sync::Mutex<Instant>,
        has_replies: &mut bool,
    ) -> Status {
        let mut longest_silence = Duration::MAX;
        loop {
            let reply = match timeout(longest_silence, replies.next()).await {
                Ok(Some(Ok(reply))) => reply,
                Ok(Some(Err(status))) => return status,
                Ok(None) => return Status::unavailable("the service closed the stream"),
                Err(_) => return Status::deadline_exceeded("the stream fell silent"),
            };
            if !std::mem::replace(has_replies, true) {
                self.monitor.recovered(&self.subject());
            }
            match self.lease(reply) {
                Some(arrived) => {
                    *lock(quiet_since) = Instant::now();
                    let _ = self.events.send(arrived).await;
                }
                None => longest_silence = LONGEST_SILENCE,
            }
        }
    }

    /// Returns when the service cannot be reached.
    async fn watch(
        &self,
        quiet_since: &std::sync::Mutex<Instant>,
        has_worked: &mut bool,
    ) -> Status {
        loop {
            sleep(self.probe_after).await;
            // While the queue is full the stream is not read, and its data may block the answer.
            if lock(quiet_since).elapsed() < self.probe_after || self.events.capacity() == 0 {
                continue;
            }
            if let Err(status) = self.client.probe().await {
                *has_worked = false;
                return status;
            }
            *has_worked = true;
            self.monitor.recovered(&self.subject());
            let time = lock(quiet_since).elapsed();
            let _ = self.events.try_send(Event::Quiet { stream: self.number, time });
        }
    }

    /// `None` for the answer to a keepalive.
    fn lease(&self, reply: PullResponse) -> Option<Event> {
        if let Some(properties) = reply.properties {
            self.leases.set_exactly_once(properties.exactly_once);
        }
        let received = reply.received.into_iter();
        let (ack_ids, messages): (Vec<_>, Vec<_>) =
            received.filter_map(|one| Some((one.ack_id, Message::from(one.message?)))).unzip();
        let bytes = messages.iter().map(|message| message.data.len()).sum();
        (!messages.is_empty()).then(|| Event::Arrived(self.leases.hold(ack_ids, bytes), messages))
    }
}

async fn keep_alive(requests: &mpsc::Sender<PullRequest>) -> Infallible {
    let mut ticks = interval_at(Instant::now() + KEEPALIVE, KEEPALIVE);
    loop {
        ticks.tick().await;
        let _ = requests.try_send(PullRequest::default());
    }
}
