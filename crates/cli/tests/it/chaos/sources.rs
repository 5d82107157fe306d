//! Each source, behind a relay.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use offtake_testkit::conformance::Refusals;
use offtake_testkit::kinesis::Stream;
use offtake_testkit::kinesis_proxy::{Action, KinesisProxy};
use offtake_testkit::orders;
use offtake_testkit::pubsub::fake::{Answer, FakeSubscription};
use offtake_testkit::pubsub::{Message, short_lease};
use offtake_testkit::tcp::Relay;
use serde_json::{Value, json};

use crate::s2_nats::support::S2Stream;

pub const SOURCES: [&str; 4] = ["kinesis", "fan-out", "pubsub", "s2"];

#[expect(clippy::large_enum_variant, reason = "a run has only one")]
enum Service {
    Kinesis { stream: Stream, is_throttled: Arc<AtomicBool> },
    PubSub(FakeSubscription),
    S2(S2Stream),
}

pub struct Source {
    service: Service,
    pub relay: Relay,
    pub connector: Value,
}

impl Source {
    pub async fn create(name: &str) -> Self {
        let before = async |url: &str| Relay::start(url.trim_start_matches("http://")).await;
        match name {
            "kinesis" | "fan-out" => {
                let (stream, is_throttled) = (Stream::local(2).await, Arc::<AtomicBool>::default());
                let refuses = is_throttled.clone();
                let script = move |_: &_| match refuses.load(Ordering::Relaxed) {
                    true => Action::Fail(400, "ProvisionedThroughputExceededException"),
                    false => Action::Forward,
                };
                let relay =
                    before(&KinesisProxy::start(&stream.endpoint, script).await.endpoint).await;
                let connector = stream.connector(json!({
                    "kinesis.base.url": format!("http://{}", relay.address),
                    "kinesis.fanout.consumer": (name == "fan-out").then_some("chaos"),
                    "kinesis.empty.records.backoff.ms": 0,
                    "output.value.field": "data",
                }));
                Self { service: Service::Kinesis { stream, is_throttled }, relay, connector }
            }
            "pubsub" => {
                let fake = FakeSubscription::start().await;
                let relay = before(&fake.host).await;
                let connector = fake.connector(short_lease(
                    json!({"cps.endpoint": relay.address, "output.value.field": ""}),
                ));
                Self { service: Service::PubSub(fake), relay, connector }
            }
            "s2" => {
                let stream = S2Stream::shared().await;
                let relay = before(&stream.endpoint).await;
                let endpoint = format!("http://{}", relay.address);
                let connector =
                    stream.connector(json!({"s2.endpoint": endpoint, "output.value.field": ""}));
                Self { service: Service::S2(stream), relay, connector }
            }
            _ => panic!("{name} is not one of {SOURCES:?}"),
        }
    }

    pub fn is_queue(&self) -> bool {
        matches!(self.service, Service::PubSub(_))
    }

    pub async fn put(&self, ids: Range<u64>, refusals: &Refusals) {
        let mut next = ids.start;
        for flawed in refusals.ids().filter(|id| ids.contains(id)) {
            self.put_orders(next..flawed).await;
            self.put_one(&orders::key(flawed), &refusals.payload(flawed)).await;
            next = flawed + 1;
        }
        self.put_orders(next..ids.end).await;
    }

    async fn put_orders(&self, ids: Range<u64>) {
        match &self.service {
            Service::Kinesis { stream, .. } => stream.put_orders(ids).await,
            Service::PubSub(fake) => fake.publish_orders(ids),
            Service::S2(stream) => stream.put_orders(ids).await,
        }
    }

    async fn put_one(&self, key: &str, payload: &[u8]) {
        match &self.service {
            Service::Kinesis { stream, .. } => _ = stream.put(key, payload).await,
            Service::PubSub(fake) => {
                let message = Message::new(payload, &[("key", key)]);
                fake.publish([Message { ordering_key: key.into(), ..message }]);
            }
            Service::S2(stream) => stream.put(&[payload]).await,
        }
    }

    /// Has a queue leave acknowledgements unanswered.
    pub fn hold_acks(&self, is_on: bool) {
        if let Service::PubSub(fake) = &self.service {
            let answer = move |_: &[String]| if is_on { Answer::Hang } else { Answer::Accept };
            fake.state().on_ack = Some(Box::new(answer));
        }
    }

    pub async fn reshard(&self) {
        if let Service::Kinesis { stream, .. } = &self.service {
            stream.split(0).await;
        }
    }

    /// Has the service refuse calls, where a test can make it.
    pub fn throttle(&self, is_on: bool) {
        match &self.service {
            Service::Kinesis { is_throttled, .. } => is_throttled.store(is_on, Ordering::Relaxed),
            Service::PubSub(fake) => {
                fake.state().stream_fault = is_on.then_some(tonic::Code::ResourceExhausted);
            }
            Service::S2(_) => {}
        }
    }

    /// A run that ends when idle cannot see messages that are leased to a killed worker.
    pub fn has_no_leases_left(&self) -> bool {
        !matches!(&self.service, Service::PubSub(fake) if fake.state().backlog() > 0)
    }
}
