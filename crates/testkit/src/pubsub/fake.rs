//! A subscription that is as strict as the real service, and fails on demand.
//!
//! Google's pstest has no flow control, size limits or per-id errors, and is slow with a backlog.

use std::collections::{BTreeMap, HashMap};
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::{Duration, Instant};

use futures::future::BoxFuture;
use futures::stream::BoxStream;
use futures::{FutureExt, StreamExt};
use prost::Message as _;
use serde_json::Value;
use tonic::server::{Grpc, StreamingService, UnaryService};
use tonic::{Code, Request, Response, Status, Streaming};
use tonic_prost::ProstCodec;

use super::schema::Kind;
use super::wire::{self, Ids, PullRequest, PullResponse};
use super::{Message, connector};
use crate::{orders, serve};

const LARGEST_REQUEST: usize = 512_000;
const TICK: Duration = Duration::from_millis(10);

/// Decides what becomes of an `Acknowledge` call, given its ids.
type AckScript = Box<dyn FnMut(&[String]) -> Answer + Send>;
/// Given a call's method and its bearer token, which may be empty, names the code to refuse it with.
type Gate = Box<dyn FnMut(&str, &str) -> Option<Code> + Send>;

pub enum Answer {
    Accept,
    Fail(Code),
    Hang,
    /// Accepts all but these ids, each with its reason, as an exactly-once subscription does.
    Refuse(HashMap<String, String>),
}

#[derive(Default)]
pub struct State {
    pub is_exactly_once: bool,
    /// Ack ids are padded to this length.
    pub id_length: usize,
    /// Ends every stream, old and new, with this code.
    pub stream_fault: Option<Code>,
    pub on_ack: Option<AckScript>,
    pub gate: Option<Gate>,
    /// As an emulator may.
    pub ignores_keepalives: bool,
    /// The Avro schema that every `GetSchema` gets.
    pub schema: String,
    /// How often each method was called.
    pub calls: HashMap<String, usize>,
    pub first_requests: Vec<PullRequest>,
    pub keepalives: usize,
    pub redeliveries: usize,
    /// The seconds asked for by each `ModifyAckDeadline`.
    pub deadlines: Vec<i32>,
    /// The rules that the client has broken.
    pub offences: Vec<&'static str>,
    /// Added to the time between two looks for messages to send, each of which costs CPU.
    pub pause: Duration,
    published: u64,
    waiting: BTreeMap<u64, Stored>,
    leased: BTreeMap<u64, Lease>,
}

struct Stored {
    message: Message,
    deliveries: u32,
}

struct Lease {
    stored: Stored,
    stream: usize,
    until: Instant,
}

impl State {
    /// How many messages are not yet acknowledged.
    pub fn backlog(&self) -> usize {
        self.waiting.len() + self.leased.len()
    }

    pub fn leased(&self) -> usize {
        self.leased.len()
    }

    fn admit(&mut self, method: &str, headers: &http::HeaderMap) -> Option<Code> {
        *self.calls.entry(method.to_owned()).or_default() += 1;
        let login = headers.get("authorization").map_or("", |value| value.to_str().unwrap());
        self.gate.as_mut()?(method, login.trim_start_matches("Bearer "))
    }

    /// Lets every deadline run out now, which spares a test the wait.
    pub fn expire_leases(&mut self) {
        let leased = std::mem::take(&mut self.leased);
        self.waiting.extend(leased.into_iter().map(|(number, lease)| (number, lease.stored)));
    }

    fn offence(&mut self, rule: &'static str) -> Status {
        self.offences.push(rule);
        Status::invalid_argument(rule)
    }

    /// Only the newest id of a message works.
    fn number_of(&self, ack_id: &str) -> Option<u64> {
        let (number, delivery) = ack_id.trim_end_matches('=').split_once('-')?;
        let number = number.parse().ok()?;
        (self.leased.get(&number)?.stored.deliveries == delivery.parse::<u32>().ok()?)
            .then_some(number)
    }

    /// Messages go out oldest first, and an ordering key's only while no other stream holds some.
    fn lease(&mut self, stream: usize) -> Vec<wire::Received> {
        let (now, asked) = (Instant::now(), &self.first_requests[stream]);
        let expired = self.leased.extract_if(.., |_, lease| lease.until <= now);
        self.waiting.extend(expired.map(|(number, lease)| (number, lease.stored)));
        let own = self.leased.values().filter(|lease| lease.stream == stream);
        let (mut count, mut bytes) =
            own.fold((0, 0), |(n, bytes), lease| (n + 1, bytes + lease.stored.message.data.len()));
        let elsewhere = self.leased.values().filter(|lease| lease.stream != stream);
        let mut busy: std::collections::HashSet<_> =
            elsewhere.map(|lease| lease.stored.message.ordering_key.clone()).collect();
        busy.remove("");
        let mut received = Vec::new();
        let free = self.waiting.iter().take(2000);
        let free = free.filter(|(_, stored)| !busy.contains(&stored.message.ordering_key));
        for number in free.map(|(number, _)| *number).take(1000).collect::<Vec<_>>() {
            if count >= asked.max_outstanding_messages
                || bytes as i64 >= asked.max_outstanding_bytes
            {
                break;
            }
            let mut stored = self.waiting.remove(&number).unwrap();
            self.redeliveries += usize::from(stored.deliveries > 0);
            stored.deliveries += 1;
            (count, bytes) = (count + 1, bytes + stored.message.data.len());
            let ack_id = format!("{number}-{}", stored.deliveries);
            let message = Message { id: number.to_string(), ..stored.message.clone() };
            let ack_id = format!("{ack_id:=<0$}", self.id_length);
            received.push(wire::Received { ack_id, message: Some(message) });
            let until = now + Duration::from_secs(asked.ack_deadline_seconds as u64);
            self.leased.insert(number, Lease { stored, stream, until });
        }
        received
    }

    /// `None` to hang.
    fn answer(&mut self, method: &str, request: Ids) -> Option<Result<(), Status>> {
        if request.encoded_len() > LARGEST_REQUEST {
            return Some(Err(self.offence("a request of over 512 KB")));
        }
        if method == "ModifyAckDeadline" {
            if !(0..=600).contains(&request.seconds) {
                return Some(Err(self.offence("a deadline outside 0 to 600 s")));
            }
            self.deadlines.push(request.seconds);
            let until = Instant::now() + Duration::from_secs(request.seconds as u64);
            for id in &request.to_modify {
                if let Some(number) = self.number_of(id) {
                    self.leased.get_mut(&number).unwrap().until = until;
                }
            }
        } else if method == "Acknowledge" {
            let script = self.on_ack.as_mut();
            let refused = match script.map_or(Answer::Accept, |script| script(&request.to_ack)) {
                Answer::Accept => HashMap::new(),
                Answer::Refuse(refused) => refused,
                Answer::Fail(code) => return Some(Err(Status::new(code, "injected"))),
                Answer::Hang => return None,
            };
            for id in request.to_ack.iter().filter(|id| !refused.contains_key(*id)) {
                self.number_of(id).map(|number| self.leased.remove(&number));
            }
            if !refused.is_empty() {
                return Some(Err(wire::refusal(refused)));
            }
        }
        Some(Ok(()))
    }
}

#[derive(Clone)]
pub struct FakeSubscription {
    /// `host:port`.
    pub host: String,
    state: Arc<Mutex<State>>,
}

impl FakeSubscription {
    pub async fn start() -> Self {
        let state = Arc::<Mutex<State>>::default();
        let shared = state.clone();
        let handle = move |request: axum::extract::Request| {
            let method = request.uri().path().rsplit('/').next().unwrap().to_owned();
            let refusal = shared.lock().unwrap().admit(&method, request.headers());
            let call = Call { state: shared.clone(), method };
            async move {
                if let Some(code) = refusal {
                    return Status::new(code, "injected").into_http();
                }
                match call.method.as_str() {
                    "StreamingPull" => {
                        Grpc::new(ProstCodec::default()).streaming(call, request).await
                    }
                    "GetSchema" => {
                        Grpc::new(ProstCodec::default()).unary(GetSchema(call.state), request).await
                    }
                    _ => Grpc::new(ProstCodec::default()).unary(call, request).await,
                }
            }
        };
        let url = serve(axum::Router::new().fallback(handle)).await;
        Self { host: url.trim_start_matches("http://").into(), state }
    }

    pub fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap()
    }

    /// A connector that reads this subscription, with `more` laid over it.
    pub fn connector(&self, more: Value) -> Value {
        connector(&self.host, "test", "fake", more)
    }

    pub fn publish(&self, messages: impl IntoIterator<Item = Message>) {
        let mut state = self.state();
        for message in messages {
            state.published += 1;
            let number = state.published;
            state.waiting.insert(number, Stored { message, deliveries: 0 });
        }
    }

    /// Each order's key is its ordering key, and its attribute `key`.
    pub fn publish_orders(&self, ids: std::ops::Range<u64>) {
        self.publish(ids.map(|id| {
            let message = Message::new(&orders::payload(id), &[("key", &orders::key(id))]);
            Message { ordering_key: orders::key(id), ..message }
        }));
    }
}

struct Call {
    state: Arc<Mutex<State>>,
    method: String,
}

impl UnaryService<Ids> for Call {
    type Response = ();
    type Future = BoxFuture<'static, Result<Response<()>, Status>>;

    fn call(&mut self, request: Request<Ids>) -> Self::Future {
        match self.state.lock().unwrap().answer(&self.method, request.into_inner()) {
            Some(outcome) => std::future::ready(outcome.map(Response::new)).boxed(),
            None => std::future::pending().boxed(),
        }
    }
}

struct GetSchema(Arc<Mutex<State>>);

impl UnaryService<()> for GetSchema {
    type Response = wire::Schema;
    type Future = std::future::Ready<Result<Response<wire::Schema>, Status>>;

    fn call(&mut self, _: Request<()>) -> Self::Future {
        let definition = self.0.lock().unwrap().schema.clone();
        std::future::ready(Ok(Response::new(wire::Schema { kind: Kind::Avro as i32, definition })))
    }
}

impl StreamingService<PullRequest> for Call {
    type Response = PullResponse;
    type ResponseStream = BoxStream<'static, Result<PullResponse, Status>>;
    type Future = BoxFuture<'static, Result<Response<Self::ResponseStream>, Status>>;

    fn call(&mut self, request: Request<Streaming<PullRequest>>) -> Self::Future {
        let (state, mut requests) = (self.state.clone(), request.into_inner());
        Box::pin(async move {
            let first = requests.message().await?.unwrap_or_default();
            let mut locked = state.lock().unwrap();
            if !(10..=600).contains(&first.ack_deadline_seconds) {
                return Err(locked.offence("a stream deadline outside 10 to 600 s"));
            }
            let number = locked.first_requests.len();
            locked.first_requests.push(first);
            drop(locked);
            let replies = futures::stream::try_unfold(Pull { state, requests, number }, Pull::next);
            Ok(Response::new(replies.boxed()))
        })
    }
}

struct Pull {
    state: Arc<Mutex<State>>,
    requests: Streaming<PullRequest>,
    number: usize,
}

impl Pull {
    async fn next(mut self) -> Result<Option<(PullResponse, Self)>, Status> {
        loop {
            let tick = TICK + self.state.lock().unwrap().pause;
            let request = tokio::time::timeout(tick, self.requests.message()).await;
            let mut state = self.state.lock().unwrap();
            if let Some(code) = state.stream_fault {
                return if code == Code::Ok {
                    Ok(None)
                } else {
                    Err(Status::new(code, "injected"))
                };
            }
            let received = match request {
                Ok(Ok(Some(request))) if request == PullRequest::default() => {
                    state.keepalives += 1;
                    if state.ignores_keepalives {
                        continue;
                    }
                    Vec::new()
                }
                Ok(Ok(Some(_))) => return Err(state.offence("a first request's fields, repeated")),
                Ok(_) => return Ok(None),
                Err(_) => match state.lease(self.number) {
                    received if received.is_empty() => continue,
                    received => received,
                },
            };
            let properties = Some(wire::Properties { exactly_once: state.is_exactly_once });
            drop(state);
            return Ok(Some((PullResponse { received, properties }, self)));
        }
    }
}
