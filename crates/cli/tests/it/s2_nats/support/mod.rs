//! Clients and faults for the real S2 and NATS servers.

mod jetstream;
mod nkeys;
mod s2_stream;
mod saboteur;

use offtake_testkit::merged;
use offtake_testkit::process::Sandbox;
use serde_json::{Value, json};

pub use self::jetstream::{ConfiguredServer, JetStream};
pub use self::nkeys::Nkey;
pub use self::s2_stream::S2Stream;
pub use self::saboteur::saboteur;
use crate::with_connector;

/// Settings that parse each payload as bare rows, with `more` laid over them.
pub fn rows(more: Value) -> Value {
    merged(json!({"input.format": "json", "input.format.update_format": "raw"}), more)
}

/// Settings that pass each JSON payload on as it is, with `more` laid over them.
pub fn bare(more: Value) -> Value {
    merged(json!({"output.value.field": ""}), more)
}

pub fn s2_to_nats(source: &S2Stream, target: &JetStream, more: Value) -> Sandbox {
    with_connector(&source.connector(target.destination(more)))
}

/// The next S2 sequence number that the sandbox's connector would read.
pub async fn seq_num(sandbox: &Sandbox) -> Option<u64> {
    sandbox.offsets().await.first().and_then(|row| row["value"]["seqNum"].as_u64())
}
