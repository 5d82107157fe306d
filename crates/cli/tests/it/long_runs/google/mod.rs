//! Pub/Sub on a real cloud's network.

mod access;
mod connections;
mod proxies;

use std::ops::Range;

use offtake_testkit::merged;
use offtake_testkit::orders::{self, Audit};
use offtake_testkit::process::{Process, Sandbox};
use offtake_testkit::pubsub::fake::FakeSubscription;
use offtake_testkit::pubsub::metadata::{Answer, MetadataServer};
use offtake_testkit::tls::TlsFront;
use serde_json::{Value, json};

use crate::with_connector;

/// A subscription behind TLS with a private authority, and a metadata server.
struct Cloud {
    fake: FakeSubscription,
    front: TlsFront,
    metadata: MetadataServer,
}

impl Cloud {
    async fn start() -> Self {
        Self::with_tokens(|_| Answer::Token(3600)).await
    }

    async fn with_tokens(script: fn(usize) -> Answer) -> Self {
        let fake = FakeSubscription::start().await;
        let front = TlsFront::start(&fake.host, "h2").await;
        Self { fake, front, metadata: MetadataServer::start(script).await }
    }

    /// With a connector that prints the payloads.
    fn sandbox(&self, more: Value) -> Sandbox {
        let own = json!({"cps.endpoint": self.front.address, "cps.useEmulator": false, "output.value.field": ""});
        let sandbox = with_connector(&merged(self.fake.connector(own), more));
        sandbox.write("ca.pem", &self.front.certificate);
        sandbox.env("SSL_CERT_FILE", "ca.pem").env("GCE_METADATA_HOST", &self.metadata.host)
    }

    fn calls(&self, method: &str) -> usize {
        self.fake.state().calls.get(method).copied().unwrap_or(0)
    }

    async fn deliver(&self, worker: &mut Process, ids: Range<u64>) {
        self.fake.publish_orders(ids);
        self.settle(worker).await;
    }

    async fn settle(&self, worker: &mut Process) {
        worker.until("every acknowledgement", async |_| self.fake.state().backlog() == 0).await;
    }
}

/// Stops the worker, and returns its log.
async fn assert_printed_once(worker: Process, ids: Range<u64>) -> String {
    let exit = worker.terminate().await.success();
    Audit::of(ids, orders::ids(&exit.stdout())).assert_exactly_once();
    exit.stderr
}

/// A federated identity, whose own token comes from `source` and is exchanged at `exchange`.
fn federated(source: Value, exchange: &str) -> Value {
    json!({
        "type": "external_account", "audience": "test", "token_url": exchange, "credential_source": source,
        "subject_token_type": "urn:ietf:params:oauth:token-type:jwt",
    })
}

/// Answers as every one of Google's token services would, with a token that ends at `expiry`.
async fn token_service(expiry: &str) -> String {
    let reply = json!({
        "access_token": "t", "token_type": "Bearer", "expires_in": 3600, "issued_token_type": "access_token",
        "accessToken": "t", "expireTime": expiry,
    });
    offtake_testkit::serve(axum::Router::new().fallback(async move || axum::Json(reply))).await
}
