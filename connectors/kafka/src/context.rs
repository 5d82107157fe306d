//! The callbacks of clients that carry no records.

use std::collections::BTreeMap;
use std::sync::Mutex;
use std::time::{Duration, Instant};

use offtake_core::lock;
use rdkafka::ClientContext;
use rdkafka::config::RDKafkaLogLevel;
use rdkafka::consumer::ConsumerContext;
use rdkafka::error::{KafkaError, RDKafkaErrorCode as Code};
use serde::Deserialize;

use crate::security::msk::msk_iam_tokens;

pub struct Context<S = ()> {
    pub state: S,
    last_error: Mutex<Option<String>>,
    last_heard: Mutex<Option<Instant>>,
}

/// The part of librdkafka's statistics that is used.
#[derive(Deserialize)]
struct Statistics {
    brokers: BTreeMap<String, BrokerStatistics>,
}

#[derive(Deserialize)]
struct BrokerStatistics {
    /// Microseconds since the broker last sent anything, or -1 without a connection.
    rxidle: i64,
}

impl Default for Context {
    fn default() -> Self {
        Self::with(())
    }
}

impl<S> Context<S> {
    pub fn with(state: S) -> Self {
        Self { state, last_error: Mutex::default(), last_heard: Mutex::default() }
    }

    /// Why a connection last failed. A call that then times out cannot say.
    pub fn last_error(&self) -> Option<String> {
        lock(&self.last_error).take()
    }

    /// When any broker last answered. Only a client with `statistics.interval.ms` knows.
    pub fn last_heard(&self) -> Option<Instant> {
        *lock(&self.last_heard)
    }
}

impl<S: Send + Sync> ClientContext for Context<S> {
    msk_iam_tokens!();

    fn log(&self, _: RDKafkaLogLevel, facility: &str, message: &str) {
        tracing::debug!("librdkafka: {facility} {message}");
    }

    fn stats_raw(&self, json: &[u8]) {
        let Ok(Statistics { brokers }) = serde_json::from_slice(json) else { return };
        let idle = brokers.values().filter_map(|broker| u64::try_from(broker.rxidle).ok()).min();
        let heard = idle.and_then(|idle| Instant::now().checked_sub(Duration::from_micros(idle)));
        let mut last_heard = lock(&self.last_heard);
        *last_heard = heard.max(*last_heard);
    }

    fn error(&self, error: KafkaError, reason: &str) {
        if error.rdkafka_error_code() != Some(Code::AllBrokersDown) {
            *lock(&self.last_error) = Some(without_duration(reason).to_owned());
        }
    }
}

impl ConsumerContext for Context {}

/// Without it, one cause gives one text, and so is logged once.
pub fn without_duration(reason: &str) -> &str {
    reason.split(" (after ").next().unwrap_or(reason)
}
