//! The callbacks of clients that carry no records.

use std::collections::BTreeMap;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use offtake_core::lock;
use rdkafka::ClientContext;
use rdkafka::config::RDKafkaLogLevel;
use rdkafka::consumer::ConsumerContext;
use rdkafka::error::{KafkaError, RDKafkaErrorCode as Code};
use serde::Deserialize;

use crate::security::msk::msk_iam_tokens;

pub const STATISTICS_INTERVAL: Duration = Duration::from_millis(500);

pub struct Context<S = ()> {
    pub state: S,
    last_error: Mutex<Option<String>>,
    last_heard: Mutex<Option<Instant>>,
    is_joining: AtomicBool,
}

/// The part of librdkafka's statistics that is used.
#[derive(Deserialize)]
struct Statistics {
    brokers: BTreeMap<String, BrokerStatistics>,
    cgrp: Option<GroupStatistics>,
}

#[derive(Deserialize)]
struct GroupStatistics {
    join_state: String,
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
        let (last_error, last_heard, is_joining) = Default::default();
        Self { state, last_error, last_heard, is_joining }
    }

    /// Why a connection last failed. A call that then times out cannot say.
    pub fn last_error(&self) -> Option<String> {
        lock(&self.last_error).take()
    }

    /// When any broker last answered. Only a client with `statistics.interval.ms` knows.
    pub fn last_heard(&self) -> Option<Instant> {
        *lock(&self.last_heard)
    }

    /// Whether a consumer is in the middle of a rebalance. This too needs `statistics.interval.ms`.
    pub fn is_joining(&self) -> bool {
        self.is_joining.load(Ordering::Relaxed)
    }
}

impl<S: Send + Sync> ClientContext for Context<S> {
    msk_iam_tokens!();

    fn log(&self, _: RDKafkaLogLevel, facility: &str, message: &str) {
        tracing::debug!("librdkafka: {facility} {message}");
    }

    fn stats_raw(&self, json: &[u8]) {
        let Ok(Statistics { brokers, cgrp }) = serde_json::from_slice(json) else { return };
        let is_joining = cgrp.is_some_and(|group| group.join_state != "steady");
        self.is_joining.store(is_joining, Ordering::Relaxed);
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
