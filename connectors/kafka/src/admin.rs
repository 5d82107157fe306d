//! Questions about topics.

use std::time::Duration;

use rdkafka::admin::{AdminClient, AdminOptions, ResourceSpecifier};
use rdkafka::client::ClientContext;
use rdkafka::config::RDKafkaLogLevel;
use rdkafka::error::KafkaError;

use crate::settings::ClientSettings;

const PATIENCE: Duration = Duration::from_secs(2);

/// The producer meets the same faults and reports them.
struct Quiet;

impl ClientContext for Quiet {
    fn log(&self, _: RDKafkaLogLevel, _: &str, _: &str) {}
    fn error(&self, _: KafkaError, _: &str) {}
}

/// The topic's size limit, if the topic exists and we may ask.
pub async fn max_message_bytes(settings: &ClientSettings, topic: &str) -> Option<u64> {
    let admin: AdminClient<Quiet> = settings.create(Quiet).ok()?;
    let options = AdminOptions::new().request_timeout(Some(PATIENCE));
    let described = admin.describe_configs(&[ResourceSpecifier::Topic(topic)], &options).await;
    // Dropping a client joins its threads.
    tokio::task::spawn_blocking(move || drop(admin));
    described.ok()?.pop()?.ok()?.get("max.message.bytes")?.value.as_ref()?.parse().ok()
}
