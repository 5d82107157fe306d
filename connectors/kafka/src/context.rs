//! The callbacks of clients that carry no records.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use offtake_core::{Error, lock};
use rdkafka::ClientContext;
use rdkafka::config::RDKafkaLogLevel;
use rdkafka::consumer::{BaseConsumer, Consumer, ConsumerContext};
use rdkafka::error::{KafkaError, RDKafkaErrorCode as Code};
use serde::Deserialize;

use crate::fault;
use crate::security::bearer::bearer_tokens;

pub const STATISTICS_INTERVAL: Duration = Duration::from_millis(500);
const SERVING_INTERVAL: Duration = Duration::from_secs(1);
/// librdkafka reports a fault that lasts every 30 s.
const FAULT_LIFETIME: Duration = Duration::from_secs(35);

pub struct Context<S = ()> {
    pub state: S,
    last_fault: LastFault,
    last_heard: Mutex<Option<Instant>>,
    is_joining: AtomicBool,
}

/// Why a connection last failed. A call that then times out cannot say.
#[derive(Clone, Default)]
pub struct LastFault(Arc<Mutex<Option<(Instant, Error)>>>);

impl LastFault {
    pub fn if_recent(&self) -> Option<Error> {
        let (at, fault) = lock(&self.0).clone()?;
        (at.elapsed() < FAULT_LIFETIME).then_some(fault)
    }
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

impl Context {
    pub fn reporting_to(last_fault: LastFault) -> Self {
        Self { last_fault, ..Self::default() }
    }
}

impl<S> Context<S> {
    pub fn with(state: S) -> Self {
        let (last_fault, last_heard, is_joining) = Default::default();
        Self { state, last_fault, last_heard, is_joining }
    }

    pub fn recent_fault(&self) -> Option<Error> {
        self.last_fault.if_recent()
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
    bearer_tokens!();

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
            *lock(&self.last_fault.0) =
                Some((Instant::now(), fault::of_connection(&error, reason)));
        }
    }
}

impl ConsumerContext for Context {}

/// As `Context::recent_fault`, for a consumer that nothing else polls.
pub fn recent_fault_of(consumer: &BaseConsumer<Context>) -> Option<Error> {
    serve_events(consumer);
    consumer.context().recent_fault()
}

/// Takes in the errors, and the requests for a token, of a consumer that reads no topic.
pub fn serve_events(consumer: &BaseConsumer<Context>) {
    // A poll of no length ends at the first log line, with nothing to show that more is queued.
    while consumer.poll(Duration::from_millis(1)).is_some() {}
}

/// Serves the events of a consumer that is seldom used, for as long as it lives. Its token would
/// otherwise expire, and it would offer that to the brokers every second until its next use.
pub fn keep_serving(consumer: &Arc<BaseConsumer<Context>>) {
    let consumer = Arc::downgrade(consumer);
    tokio::spawn(async move {
        while let Some(consumer) = consumer.upgrade() {
            let _ = tokio::task::spawn_blocking(move || serve_events(&consumer)).await;
            tokio::time::sleep(SERVING_INTERVAL).await;
        }
    });
}
