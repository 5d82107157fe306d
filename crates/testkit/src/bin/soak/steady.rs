//! The connectors that last the whole run, and what feeds them.

use std::time::Duration;

use offtake_testkit::arrivals::{Arrivals, Tail};
use offtake_testkit::conformance::{Flaw, Refusals};
use offtake_testkit::kafka::Topic;
use offtake_testkit::kinesis_fake::FakeStream;
use offtake_testkit::process::Sandbox;
use offtake_testkit::pubsub::Message;
use offtake_testkit::pubsub::fake::FakeSubscription;
use offtake_testkit::rest::Rest;
use offtake_testkit::{merged, orders};
use serde_json::{Value, json};

/// For each source.
const ORDERS_A_SECOND: u64 = 500;
pub const BAD_ONE_IN: usize = 100;
const SECONDS_BETWEEN_RESHARDS: u64 = 3;
const CLOSED_SHARD_LIFE: Duration = Duration::from_secs(60);

struct Connector {
    name: &'static str,
    /// With none, it writes to the file of its name.
    topic: Option<Topic>,
    tail: Tail,
    arrivals: Arrivals,
}

pub struct Steady<'a> {
    pub kinesis: FakeStream,
    pubsub: FakeSubscription,
    sandbox: &'a Sandbox,
    connectors: Vec<Connector>,
    refusals: Refusals,
    sent: u64,
    /// How many orders every connector is known to have dealt with.
    delivered: u64,
    reshards: u64,
    expired: usize,
}

/// The keys that skip bad records, and keep them in the file of that name.
pub fn tolerant(sandbox: &Sandbox, letters: &str) -> Value {
    json!({"tasks.max": 2, "errors.tolerance": "all", "errors.deadletterqueue.file": sandbox.path(letters)})
}

pub fn publish(pubsub: &FakeSubscription, records: &[(String, Vec<u8>)]) {
    let message = |(ordering_key, data)| Message { data, ordering_key, ..Message::default() };
    pubsub.publish(records.iter().cloned().map(message));
}

pub async fn subscription() -> FakeSubscription {
    let pubsub = FakeSubscription::start().await;
    pubsub.state().pause = Duration::from_millis(200);
    pubsub
}

impl<'a> Steady<'a> {
    pub async fn start(sandbox: &'a Sandbox, rest: &Rest, length: Duration) -> Self {
        let (kinesis, pubsub) = (FakeStream::start(4).await, subscription().await);
        let polling = kinesis.stream.connector(json!({"output.value.field": "data"}));
        let fan_out = merged(polling.clone(), json!({"kinesis.fanout.consumer": "steady"}));
        let queue = pubsub.connector(json!({"output.value.field": ""}));
        let mut connectors = Vec::new();
        for (name, source) in
            [("kinesis-kafka", polling), ("fan-out-file", fan_out), ("pubsub-kafka", queue)]
        {
            let (topic, tail, destination) = if name.ends_with("kafka") {
                let topic = Topic::shared(1).await;
                (Some(topic.clone()), Tail::of_topic(&topic), json!({"kafka.topic": topic.name}))
            } else {
                let path = sandbox.path(name);
                (
                    None,
                    Tail::of_file(&path),
                    json!({"destination.type": "file", "destination.file.path": path}),
                )
            };
            let config =
                merged(merged(source, destination), tolerant(sandbox, &format!("{name}.dead")));
            rest.create(name, config).await;
            connectors.push(Connector { name, topic, tail, arrivals: Arrivals::default() });
        }
        let refusals =
            Refusals::every(BAD_ONE_IN, 0..length.as_secs() * ORDERS_A_SECOND, Flaw::NotJson);
        Self {
            kinesis,
            pubsub,
            sandbox,
            connectors,
            refusals,
            sent: 0,
            delivered: 0,
            reshards: 0,
            expired: 0,
        }
    }

    /// One second's work.
    pub fn feed(&mut self, second: u64) {
        self.read_on();
        while self.delivered < self.sent && self.is_dealt_with(self.delivered) {
            self.delivered += 1;
        }
        // No shard expires unread, even if the machine is too busy to keep up.
        self.expired += self.kinesis.expire(CLOSED_SHARD_LIFE, self.delivered);

        let ids = self.sent..self.sent + ORDERS_A_SECOND;
        let records: Vec<_> = ids.map(|id| (orders::key(id), self.refusals.payload(id))).collect();
        self.sent += ORDERS_A_SECOND;
        publish(&self.pubsub, &records);
        self.kinesis.put_all(records);
        if second.is_multiple_of(SECONDS_BETWEEN_RESHARDS) {
            if self.reshards.is_multiple_of(2) {
                self.kinesis.split();
            } else {
                self.kinesis.merge();
            }
            self.reshards += 1;
        }
    }

    fn read_on(&mut self) {
        for connector in &mut self.connectors {
            connector.arrivals.follow(&mut connector.tail);
        }
    }

    fn is_dealt_with(&self, id: u64) -> bool {
        self.connectors.iter().all(|connector| connector.arrivals.has(id))
            || self.refusals.flaw(id).is_some()
    }

    pub fn has_caught_up(&mut self) -> bool {
        self.read_on();
        (self.delivered..self.sent).all(|id| self.is_dealt_with(id))
    }

    /// Reads everything back. The dead letters must be exactly the bad records.
    pub async fn audit(&self) -> bool {
        println!(
            "\n| Connector | Records | Dead letters | Lost | Repeated | Out of order |\n|---|---|---|---|---|---|"
        );
        let mut is_whole = true;
        for Connector { name, topic, .. } in &self.connectors {
            let ids = match topic {
                Some(topic) => topic.order_ids().await,
                None => orders::ids(&self.sandbox.read(name)),
            };
            let audit = self.refusals.audit(0..self.sent, ids);
            let repeats = self.refusals.assert_kept_in(&self.sandbox.path(&format!("{name}.dead")));
            let (sent, letters) = (self.sent, self.refusals.ids().count() + repeats);
            println!(
                "| `{name}` | {sent} | {letters} | {} | {} | {} |",
                audit.lost, audit.repeated, audit.out_of_order
            );
            is_whole &= audit.lost == 0 && audit.out_of_order == 0;
        }
        println!(
            "\nThe stream had {} splits and merges, and {} shards expired.",
            self.reshards, self.expired
        );
        is_whole
    }
}
