//! Makes a librdkafka client from its properties.

use std::collections::BTreeMap;

use offtake_core::{Error, Result};
use rdkafka::config::FromClientConfigAndContext;
use rdkafka::error::KafkaError;
use rdkafka::{ClientConfig, ClientContext};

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

    pub fn set_default(&mut self, name: &'static str, value: String) {
        self.properties.entry(name).or_insert(value);
    }

    pub fn create<C: ClientContext, T: FromClientConfigAndContext<C>>(
        &self,
        context: C,
    ) -> Result<T> {
        let mut config = ClientConfig::new();
        for (name, value) in &self.properties {
            config.set(*name, value);
        }
        config.create_with_context(context).map_err(|error| {
            let cause = match error {
                // Its own text would quote the value, which may be a key.
                KafkaError::ClientConfig(_, _, name, _) => {
                    format!("librdkafka refuses the value of {name}")
                }
                other => other.to_string(),
            };
            Error::fatal(format!("cannot create the Kafka client: {cause}"))
        })
    }
}
