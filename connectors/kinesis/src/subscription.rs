//! Receives the events of one fan-out subscription into the task's budget.
//!
//! The service pushes whether or not the shard's reader is ready, and what stays unread piles up
//! in the connection. So a task of its own takes each event as it comes, once it has room for it.

use std::sync::Arc;
use std::time::Duration;

use aws_sdk_kinesis::error::BoxError;
use aws_smithy_eventstream::frame::read_message_from;
use aws_smithy_eventstream::smithy::parse_response_headers;
use offtake_aws::ServiceClock;
use offtake_core::{Permit, causes};
use tokio::sync::Semaphore;
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};

use crate::body::Body;
use crate::failure::CallError;
use crate::reply::{self, Reply};
use crate::settings::Settings;
use crate::shard_budget::ShardBudget;

/// A subscription waits for room for as long as no more than this has been pushed meanwhile.
const LOOK_AHEAD: usize = 64 << 10;
/// How many of a task's subscriptions may wait on beyond that, and for how long. Each lets its
/// connection fill with up to 2 MiB, the window of HTTP/2, outside the budget.
pub const MAX_BLOCKED: usize = 16;
const LONGEST_BLOCK: Duration = Duration::from_secs(5);

pub enum Push {
    /// `length` is the event's on the wire, and `received_at` is by the service's clock.
    Event { reply: Reply, length: usize, permit: Permit, received_at: i64 },
    /// The subscription was given up, with no room for an event of this length.
    NoRoom { length: usize },
    /// The subscription has run out, as each does within five minutes.
    End,
}

/// Dropping it unsubscribes.
pub struct Subscription {
    pushes: UnboundedReceiver<Result<Push, CallError>>,
    _receiver: JoinSet<()>,
}

impl Subscription {
    pub fn start(receiver: Receiver) -> Self {
        let (sender, pushes) = unbounded_channel();
        let mut task = JoinSet::new();
        task.spawn(receiver.run(sender));
        Self { pushes, _receiver: task }
    }

    pub async fn next(&mut self) -> Result<Push, CallError> {
        self.pushes.recv().await.unwrap_or(Ok(Push::End))
    }
}

pub struct Receiver {
    pub settings: Arc<Settings>,
    pub clock: ServiceClock,
    pub body: Body,
    pub room: Arc<ShardBudget>,
    /// Has `MAX_BLOCKED` places, for the whole task.
    pub blocked: Arc<Semaphore>,
    /// Reserved before subscribing, so that a shard that is behind gets on with each subscription.
    pub reserved: Option<Permit>,
}

impl Receiver {
    async fn run(mut self, pushes: UnboundedSender<Result<Push, CallError>>) {
        loop {
            let push = self.receive().await;
            let is_last = !matches!(push, Ok(Push::Event { .. }));
            if pushes.send(push).is_err() || is_last {
                return;
            }
        }
    }

    async fn receive(&mut self) -> Result<Push, CallError> {
        loop {
            // A frame begins with its whole length, in four bytes.
            let mut frame = Vec::new();
            self.read(&mut frame, 4).await?;
            let length = match frame[..] {
                [] => return Ok(Push::End),
                [a, b, c, d] => u32::from_be_bytes([a, b, c, d]) as usize,
                _ => return Err(self.failure("it ended within an event".into())),
            };
            let Some(permit) = self.make_room(length).await? else {
                return Ok(Push::NoRoom { length });
            };
            self.read(&mut frame, length).await?;
            let received_at = self.clock.millis();
            match self.decode(&frame)? {
                None => self.reserved = Some(permit),
                Some(reply) if reply.records.is_empty() => {
                    self.reserved = reply.lag.is_some_and(|lag| lag > 0).then_some(permit);
                    return Ok(Push::Event {
                        reply,
                        length,
                        permit: Permit::default(),
                        received_at,
                    });
                }
                Some(reply) => return Ok(Push::Event { reply, length, permit, received_at }),
            }
        }
    }

    /// Leaves `frame` short if the subscription ends first.
    async fn read(&mut self, frame: &mut Vec<u8>, length: usize) -> Result<(), CallError> {
        match timeout(self.settings.timeout, self.body.read(frame, length)).await {
            Ok(Ok(_)) => Ok(()),
            Ok(Err(cause)) => Err(self.failure(cause)),
            Err(_) => Err(CallError::transient("the subscription fell silent")),
        }
    }

    /// `None` if too much was pushed during the wait.
    async fn make_room(&mut self, length: usize) -> Result<Option<Permit>, CallError> {
        let weight = self.room.weight_of(length);
        if let Some(mut permit) = self.reserved.take()
            && self.room.try_fit(&mut permit, weight)
        {
            return Ok(Some(permit));
        }
        let overflow = async {
            if !self.body.look_ahead(LOOK_AHEAD).await? {
                // Nothing more can come.
                std::future::pending::<()>().await;
            }
            if let Ok(_place) = self.blocked.try_acquire() {
                sleep(LONGEST_BLOCK).await;
            }
            Ok(None)
        };
        let outcome = tokio::select! {
            biased;
            permit = self.room.reserve(weight) => Ok(Some(permit)),
            outcome = overflow => outcome,
        };
        outcome.map_err(|cause| self.failure(cause))
    }

    /// `None` for a frame that is not about records, such as the first.
    fn decode(&self, frame: &[u8]) -> Result<Option<Reply>, CallError> {
        let message = read_message_from(frame).map_err(|cause| self.failure(cause.into()))?;
        let headers =
            parse_response_headers(&message).map_err(|cause| self.failure(cause.into()))?;
        match (headers.message_type.as_str(), headers.smithy_type.as_str()) {
            ("event", "SubscribeToShardEvent") => {
                reply::decode(message.payload()).map(Some).map_err(|cause| self.failure(cause))
            }
            ("event", _) => Ok(None),
            (_, exception) => {
                let detail = String::from_utf8_lossy(message.payload());
                Err(CallError::of_event(&self.settings, &format!("{exception}: {detail}")))
            }
        }
    }

    fn failure(&self, cause: BoxError) -> CallError {
        CallError::of_event(&self.settings, &causes(&*cause))
    }
}
