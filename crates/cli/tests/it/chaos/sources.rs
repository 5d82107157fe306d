//! Each source, behind a relay and a gate.

use std::ops::Range;
use std::time::Duration;

use offtake_testkit::conformance::Refusals;
use offtake_testkit::kinesis::Stream;
use offtake_testkit::kinesis_fake::FakeStream;
use offtake_testkit::pubsub::fake::{Answer, FakeSubscription};
use offtake_testkit::pubsub::{Message, short_lease};
use offtake_testkit::tcp::Relay;
use offtake_testkit::{orders, serve};
use serde_json::{Value, json};

use super::accounts::{SECRET_PREFIX, SOURCE_SECRET};
use super::gate::{Api, Gate};
use crate::s2_nats::support::S2Stream;

pub const SOURCES: [&str; 6] =
    ["pubsub", "fake-kinesis", "fake-fan-out", "s2", "kinesis", "fan-out"];
/// The sources that are cheap enough for millions of records.
pub const FAKES: [&str; 3] = ["pubsub", "fake-kinesis", "fake-fan-out"];
const TIMEOUT_MS: u64 = 3000;

enum Service {
    Kinesis(Stream),
    FakeKinesis(FakeStream),
    PubSub(FakeSubscription),
    S2(Box<S2Stream>),
}

pub struct Source {
    service: Service,
    pub gate: Gate,
    pub relay: Relay,
    pub connector: Value,
}

impl Source {
    pub async fn create(name: &str) -> Self {
        let service = match name {
            "kinesis" | "fan-out" => Service::Kinesis(Stream::local(2).await),
            "fake-kinesis" | "fake-fan-out" => Service::FakeKinesis(FakeStream::start(2).await),
            "pubsub" => Service::PubSub(FakeSubscription::start().await),
            "s2" => Service::S2(S2Stream::shared().await.into()),
            _ => panic!("{name} is not one of {SOURCES:?}"),
        };
        let gate = match &service {
            Service::Kinesis(stream) | Service::FakeKinesis(FakeStream { stream, .. }) => {
                Gate::start(Api::Kinesis, &stream.endpoint).await
            }
            Service::PubSub(fake) => {
                Gate::start(Api::PubSub, &format!("http://{}", fake.host)).await
            }
            Service::S2(stream) => Gate::start(Api::S2, &stream.endpoint).await,
        };
        let relay = Relay::start(&gate.front.address.replace("localhost", "127.0.0.1")).await;
        // The certificate is for this name.
        let host = relay.address.replace("127.0.0.1", "localhost");
        let connector = match &service {
            Service::Kinesis(stream) | Service::FakeKinesis(FakeStream { stream, .. }) => stream
                .connector(json!({
                    "kinesis.base.url": format!("https://{host}"),
                    "kinesis.fanout.consumer": name.ends_with("fan-out").then_some("chaos"),
                    "kinesis.request.timeout.ms": TIMEOUT_MS,
                    "kinesis.throughput.exceeded.backoff.ms": 1000,
                    "aws.access.key.id": SOURCE_SECRET,
                    "output.value.field": "data",
                })),
            Service::PubSub(fake) => {
                fake.state().pause = Duration::from_millis(60);
                let user = json!({
                    "type": "authorized_user", "client_id": "c", "client_secret": "s",
                    "refresh_token": SOURCE_SECRET, "token_uri": token_service().await,
                });
                fake.connector(short_lease(json!({
                    "cps.endpoint": host, "cps.useEmulator": false,
                    "gcp.credentials.json": user.to_string(), "output.value.field": "",
                })))
            }
            Service::S2(stream) => stream.connector(json!({
                "s2.endpoint": format!("https://{host}"), "s2.auth.token": SOURCE_SECRET,
                "s2.request.timeout.ms": TIMEOUT_MS, "output.value.field": "",
            })),
        };
        Self { service, gate, relay, connector }
    }

    pub fn is_queue(&self) -> bool {
        matches!(self.service, Service::PubSub(_))
    }

    pub async fn put(&self, ids: Range<u64>, refusals: &Refusals) {
        let records: Vec<_> = ids.map(|id| (orders::key(id), refusals.payload(id))).collect();
        match &self.service {
            Service::Kinesis(stream) => stream.put_all(records).await,
            Service::FakeKinesis(fake) => fake.put_all(records),
            Service::PubSub(fake) => {
                fake.publish(records.into_iter().map(|(ordering_key, data)| Message {
                    data,
                    ordering_key,
                    ..Message::default()
                }))
            }
            Service::S2(stream) => {
                stream.put(&Vec::from_iter(records.into_iter().map(|(_, data)| data))).await
            }
        }
    }

    /// Has a queue leave acknowledgements unanswered.
    pub fn hold_acks(&self, is_on: bool) {
        if let Service::PubSub(fake) = &self.service {
            let answer = move |_: &[String]| if is_on { Answer::Hang } else { Answer::Accept };
            fake.state().on_ack = Some(Box::new(answer));
        }
    }

    /// Has a queue send again at once what it would send again when the deadlines ran out.
    pub fn expire_leases(&self) {
        if let Service::PubSub(fake) = &self.service {
            fake.state().expire_leases();
        }
    }

    pub async fn reshard(&self) {
        match &self.service {
            Service::Kinesis(stream) => stream.split(0).await,
            Service::FakeKinesis(fake) => fake.split(),
            Service::PubSub(_) | Service::S2(_) => {}
        }
    }

    /// Has the service refuse calls, where a test can make it.
    pub fn throttle(&self, is_on: bool) {
        self.gate.rules().is_throttled = is_on;
        if let Service::PubSub(fake) = &self.service {
            fake.state().stream_fault = is_on.then_some(tonic::Code::ResourceExhausted);
        }
    }

    /// A run that ends when idle cannot see messages that are leased to a killed worker.
    pub fn has_no_leases_left(&self) -> bool {
        !matches!(&self.service, Service::PubSub(fake) if fake.state().backlog() > 0)
    }
}

/// Answers a refresh token with an access token that holds it, and returns its URL.
async fn token_service() -> String {
    let answer = async |request: String| {
        let token = &request[request.find(SECRET_PREFIX).unwrap()..];
        let token = token.split(['"', '&']).next();
        axum::Json(json!({"access_token": token, "token_type": "Bearer", "expires_in": 3600}))
    };
    serve(axum::Router::new().fallback(answer)).await
}
