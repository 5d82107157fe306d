//! Connectors that come and go over REST, one at a time.

use std::time::Duration;

use async_nats::jetstream::{self, stream::Config};
use offtake_testkit::conformance::{Flaw, Refusals};
use offtake_testkit::kafka::Topic;
use offtake_testkit::kinesis_fake::FakeStream;
use offtake_testkit::process::Sandbox;
use offtake_testkit::pubsub::fake::FakeSubscription;
use offtake_testkit::rest::Rest;
use offtake_testkit::{WAIT_LIMIT, merged, orders, services, unique};
use serde_json::{Value, json};
use tokio::time::{Instant, sleep, sleep_until};

use crate::steady::{BAD_ONE_IN, publish, subscription, tolerant};

/// A connector is given this long. Sixteen rounds take every source to every destination.
const ROUND: Duration = Duration::from_millis(12_500);
const ORDERS: u64 = 200;

pub struct Churn<'a> {
    sandbox: &'a Sandbox,
    rest: &'a Rest,
    pubsub: FakeSubscription,
    records: Vec<(String, Vec<u8>)>,
    sources: [Value; 4],
    destinations: [Value; 4],
}

impl<'a> Churn<'a> {
    pub async fn new(sandbox: &'a Sandbox, rest: &'a Rest, kinesis: &FakeStream) -> Self {
        let refusals = Refusals::every(BAD_ONE_IN, 0..ORDERS, Flaw::NotJson);
        let records: Vec<_> =
            (0..ORDERS).map(|id| (orders::key(id), refusals.payload(id))).collect();
        let pubsub = subscription().await;
        let polling = kinesis
            .stream
            .connector(json!({"output.value.field": "data", "kinesis.position": "LATEST"}));
        let sources = [
            merged(polling.clone(), json!({"kinesis.fanout.consumer": "churn"})),
            pubsub.connector(json!({"output.value.field": ""})),
            polling,
            s2_source(&records).await,
        ];
        let destinations = [
            json!({"kafka.topic": Topic::shared(2).await.name}),
            json!({"destination.type": "file", "destination.file.path": sandbox.path("churn")}),
            nats_destination().await,
            sqlite_destination(sandbox),
        ];
        Self { sandbox, rest, pubsub, records, sources, destinations }
    }

    /// Never returns. It counts the connectors that have come and gone.
    pub async fn run(&self, rounds: &mut usize) {
        loop {
            let (round, next) = (*rounds, Instant::now() + ROUND);
            let (source, destination) =
                (&self.sources[round % 4], &self.destinations[(round + round / 4) % 4]);
            let config = merged(
                merged(source.clone(), destination.clone()),
                tolerant(self.sandbox, "churn.dead"),
            );
            self.live(&format!("churn-{round}"), config).await;
            *rounds += 1;
            sleep_until(next).await;
        }
    }

    /// Its offsets are reset last, since those of a deleted connector are kept, as in Connect.
    async fn live(&self, name: &str, config: Value) {
        let path = format!("/connectors/{name}");
        self.rest.create(name, config.clone()).await;
        if config["cps.subscription"].is_string() {
            publish(&self.pubsub, &self.records);
            self.until(&format!("{path}/status"), |_| self.pubsub.state().backlog() == 0).await;
        } else {
            self.until(&format!("{path}/offsets"), |reply| reply["offsets"][0].is_object()).await;
        }
        self.command(&path, "pause", "PAUSED").await;
        self.command(&path, "resume", "RUNNING").await;
        self.rest.ok(&format!("PUT {path}/config"), merged(config, json!({"tasks.max": 3}))).await;
        sleep(Duration::from_secs(1)).await;
        self.command(&path, "stop", "STOPPED").await;
        self.rest.tell(&format!("DELETE {path}/offsets")).await;
        self.rest.tell(&format!("DELETE {path}")).await;
    }

    async fn command(&self, path: &str, verb: &str, state: &str) {
        self.rest.tell(&format!("PUT {path}/{verb}")).await;
        let is_done = |status: &Value| {
            let mut parts =
                status["tasks"].as_array().unwrap().iter().chain([&status["connector"]]);
            parts.all(|part| part["state"] == state)
        };
        self.until(&format!("{path}/status"), is_done).await;
    }

    /// Asks seldom, so as to add little to what is measured.
    async fn until(&self, path: &str, condition: impl Fn(&Value) -> bool) {
        let deadline = Instant::now() + WAIT_LIMIT;
        loop {
            sleep(Duration::from_millis(400)).await;
            let reply = self.rest.get(path).await;
            if condition(&reply) {
                return;
            }
            assert!(Instant::now() < deadline, "{path} still answers {reply}");
        }
    }
}

async fn s2_source(records: &[(String, Vec<u8>)]) -> Value {
    let (endpoint, basin) = (services::address("s2"), unique("basin").replace('_', "-"));
    let bodies = records.iter().map(|(_, data)| json!({"body": String::from_utf8_lossy(data)}));
    let calls = [
        ("POST /v1/basins", json!({"basin": basin})),
        ("POST /v1/streams", json!({"stream": "orders"})),
        ("POST /v1/streams/orders/records", json!({"records": Value::from_iter(bodies)})),
    ];
    for (line, body) in calls {
        let request = Rest::new(&endpoint).request(line).header("s2-basin", &basin).json(&body);
        request.send().await.unwrap().error_for_status().unwrap();
    }
    json!({
        "connector.class": "S2SourceConnector", "s2.endpoint": endpoint, "s2.auth.token": "test",
        "s2.basin": basin, "s2.stream": "orders", "output.value.field": "",
    })
}

async fn nats_destination() -> Value {
    let (url, name) = (services::address("nats"), unique("orders"));
    let context = jetstream::new(async_nats::connect(&url).await.unwrap());
    context.create_stream(Config { name: name.clone(), ..Config::default() }).await.unwrap();
    json!({"destination.type": "nats", "destination.nats.url": url, "destination.nats.subject": name})
}

fn sqlite_destination(sandbox: &Sandbox) -> Value {
    let path = sandbox.path("churn.db");
    let create = "CREATE TABLE orders (id BIGINT, event TEXT, amount DOUBLE PRECISION)";
    rusqlite::Connection::open(&path).unwrap().execute_batch(create).unwrap();
    let url = format!("sqlite:{}", path.display());
    json!({"destination.type": "sql", "destination.sql.url": url, "destination.sql.table": "orders"})
}
