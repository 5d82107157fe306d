//! Makes a librdkafka client from its properties.

use std::collections::BTreeMap;
use std::time::Duration;

use offtake_core::{Error, Result, blocking};
use rdkafka::config::FromClientConfigAndContext;
use rdkafka::error::KafkaError;
use rdkafka::{ClientConfig, ClientContext};

use crate::fault::{NO_THREAD, shortage};
use crate::headroom::with_headroom;

/// librdkafka's properties for one client. It holds secrets, so it has no `Debug`.
#[derive(Clone, Default)]
pub struct ClientSettings {
    properties: BTreeMap<&'static str, String>,
}

impl ClientSettings {
    pub fn set(&mut self, name: &'static str, value: impl ToString) {
        self.properties.insert(name, value.to_string());
    }

    pub fn get(&self, name: &str) -> Option<&str> {
        self.properties.get(name).map(String::as_str)
    }

    pub fn millis(&self, name: &str) -> Option<Duration> {
        self.get(name)?.parse().ok().map(Duration::from_millis)
    }

    /// Sets a duration, unless it is shorter already.
    pub fn cap(&mut self, name: &'static str, longest: Duration) {
        self.set(name, self.millis(name).unwrap_or(longest).min(longest).as_millis());
    }

    pub fn set_default(&mut self, name: &'static str, value: String) {
        self.properties.entry(name).or_insert(value);
    }

    /// As `create`, off the async workers.
    pub async fn open<C, T>(&self, context: C) -> Result<T>
    where
        C: ClientContext + 'static,
        T: FromClientConfigAndContext<C> + Send + 'static,
    {
        let settings = self.clone();
        blocking(move || settings.create(context)).await
    }

    /// This blocks while other clients are being made.
    pub fn create<C: ClientContext, T: FromClientConfigAndContext<C>>(
        &self,
        context: C,
    ) -> Result<T> {
        let mut config = ClientConfig::new();
        for (name, value) in &self.properties {
            config.set(*name, value);
        }
        let brokers = self.get("bootstrap.servers").unwrap_or_default().split(',').count();
        let created = with_headroom(brokers, || config.create_with_context(context));
        created.map_err(shortage)?.map_err(|error| {
            let cause = match error {
                // Its own text would quote the value, which may be a key.
                KafkaError::ClientConfig(_, _, name, _) => {
                    format!("librdkafka refuses the value of {name}")
                }
                KafkaError::ClientCreation(cause) if cause.contains("create thread") => {
                    return shortage(NO_THREAD);
                }
                other => other.to_string(),
            };
            Error::fatal(format!("cannot create the Kafka client: {cause}"))
        })
    }
}
