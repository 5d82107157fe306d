//! The Kafka destination, on librdkafka, configured with the Java client's settings.

mod admin;
mod creation;
mod producer;
mod security;
mod settings;
mod sink;

use std::sync::Arc;

use async_trait::async_trait;
use offtake_core::config::{Config, Key, Problems, TOPIC};
use offtake_core::{
    AtLeastOnce, Destination, DestinationPlan, DestinationPlugin, Framing, Medium, Result,
    TaskContext,
};

use crate::creation::{Creation, Creator};
use crate::settings::{BOOTSTRAP_SERVERS, ClientSettings, Role};
use crate::sink::KafkaSink;

pub const KAFKA: DestinationPlugin = DestinationPlugin {
    name: "kafka",
    keys: &[
        Key::family(
            "producer.override.",
            "Java producer settings, laid over the worker's `producer.*`.",
        )
        .also(&["destination.kafka."]),
        Key::family(
            "admin.override.",
            "Java admin client settings, laid over the worker's `admin.*`.",
        ),
        Key::family("consumer.override.", "A source connector has no consumer.").no_effect(),
        creation::SETTINGS,
    ],
    worker_keys: &[
        BOOTSTRAP_SERVERS,
        Key::family("producer.", "Java producer settings for every connector."),
        Key::family("admin.", "Java admin client settings for every connector."),
        Key::family("security.", "`security.protocol`, for clients that do not set their own."),
        Key::family(
            "ssl.",
            "TLS settings, for clients that do not set their own `security.protocol`.",
        ),
        Key::family(
            "sasl.",
            "SASL settings, for clients that do not set their own `security.protocol`.",
        ),
        Key::family("consumer.", "Source connectors have no consumer.").no_effect(),
        creation::ENABLE,
        settings::OVERRIDE_POLICY,
        settings::OVERRIDE_ALLOWLIST,
    ],
    check_worker: settings::check_worker,
    plan,
};

struct KafkaPlan {
    topic: String,
    producer: ClientSettings,
    admin: ClientSettings,
    creation: Option<Arc<Creation>>,
}

fn plan(
    config: &Config,
    worker: &Config,
    problems: &mut Problems,
) -> Option<Arc<dyn DestinationPlan>> {
    let producer = ClientSettings::plan(Role::Producer, config, worker, problems);
    let admin = ClientSettings::plan(Role::Admin, config, worker, problems);
    let topic = config.string(&TOPIC);
    match &topic {
        None => problems.error(TOPIC.name, "is required when the destination is Kafka"),
        Some(topic) if !is_topic_name(topic) => problems.invalid(config, &TOPIC, TOPIC_RULE),
        Some(_) => {}
    }
    let admin = admin?;
    let creation = Creation::plan(config, worker, &admin, problems);
    Some(Arc::new(KafkaPlan { topic: topic?, producer: producer?, admin, creation }))
}

const TOPIC_RULE: &str = "a topic name: up to 249 ASCII letters, digits, '.', '_' and '-'";

fn is_topic_name(name: &str) -> bool {
    let legal = |byte: u8| byte.is_ascii_alphanumeric() || b"._-".contains(&byte);
    (1..=249).contains(&name.len()) && name.bytes().all(legal) && name != "." && name != ".."
}

#[async_trait]
impl DestinationPlan for KafkaPlan {
    fn medium(&self) -> Medium {
        Medium::Kafka
    }

    async fn open(&self, task: &TaskContext, _: &Framing) -> Result<Box<dyn Destination>> {
        let mut settings = self.producer.clone();
        settings.set_default(
            "client.id",
            format!("connector-producer-{}-{}", task.connector, task.task_id),
        );
        // The broker refuses a batch whole, so only a record that is too large by itself may exceed its limit.
        let existing = admin::max_message_bytes(&self.admin, &self.topic).await;
        let planned = self.creation.as_ref().and_then(|creation| creation.max_message_bytes());
        for limit in existing.into_iter().chain(planned) {
            settings.cap("batch.size", limit);
        }
        let creator = self.creation.clone().map(|plan| Creator::new(plan, task.monitor.clone()));
        let sink = KafkaSink::open(&settings, &self.topic, creator, task)?;
        Ok(Box::new(AtLeastOnce::new(sink, task)))
    }
}
