//! What librdkafka tells a producer: the fate of each message, and the faults of its connections.

use std::sync::{Arc, Mutex, OnceLock};
use std::time::{Duration, Instant};

use offtake_core::{Error, TaskMetrics, lock};
use rdkafka::ClientContext;
use rdkafka::config::RDKafkaLogLevel;
use rdkafka::error::{KafkaError, RDKafkaErrorCode as Code};
use rdkafka::producer::{DeliveryResult, ProducerContext};

use super::producer::Flight;
use crate::fault;
use crate::security::bearer::bearer_tokens;

const SUBJECT: &str = "kafka";
/// How long a producer that has been turned away still has to get an answer, once it needs one.
const LAST_CHANCE: Duration = Duration::from_millis(900);

pub struct Callbacks {
    pub monitor: Arc<TaskMetrics>,
    span: tracing::Span,
    /// Whatever waits for a broker holds a clone.
    pub in_use: Arc<()>,
    setback: Mutex<Option<Setback>>,
    failure: OnceLock<Error>,
}

/// A denial or a shortage since Kafka last answered. It may have passed while nothing was sent.
struct Setback {
    error: Error,
    /// When it was first found to hold something up.
    noticed: Option<Instant>,
}

impl Callbacks {
    pub fn new(monitor: Arc<TaskMetrics>) -> Self {
        let (in_use, setback, failure) = Default::default();
        Self { monitor, span: tracing::Span::current(), in_use, setback, failure }
    }

    pub fn is_in_use(&self) -> bool {
        Arc::strong_count(&self.in_use) > 1
    }

    pub fn note_contact(&self) {
        *lock(&self.setback) = None;
        self.monitor.recovered(SUBJECT);
    }

    /// Called while something waits in vain. If a setback is why, the producer is given up, so that
    /// the task can make another, with the credentials as they are then.
    pub fn note_wait(&self) {
        if let Some(setback) = &mut *lock(&self.setback)
            && setback.noticed.get_or_insert_with(Instant::now).elapsed() >= LAST_CHANCE
        {
            let _ = self.failure.set(setback.error.clone());
        }
    }

    /// Why the producer has been given up, if it has.
    pub fn failure(&self) -> Option<Error> {
        self.failure.get().cloned()
    }
}

impl ClientContext for Callbacks {
    bearer_tokens!();

    fn log(&self, _: RDKafkaLogLevel, facility: &str, message: &str) {
        // A broker's thread that got no pipe would, for good, notice messages only once a second.
        if facility == "WAKEUPFD" && message.contains("Failed") {
            let _ = self.failure.set(fault::shortage(message));
        }
        tracing::debug!(parent: &self.span, "librdkafka: {facility} {message}");
    }

    fn error(&self, error: KafkaError, reason: &str) {
        let _in_task = self.span.enter();
        // The call that fails for one of these tells the cause.
        if let Some(Code::Fenced | Code::ProducerFenced | Code::AllBrokersDown) =
            error.rdkafka_error_code()
        {
            return;
        }
        let fault = fault::of_connection(&error, reason);
        if !fault.is_transient() {
            self.monitor.retrying(SUBJECT, &fault);
            lock(&self.setback).get_or_insert(Setback { error: fault, noticed: None });
        } else if self.is_in_use() {
            self.monitor.retrying(SUBJECT, fault);
        } else {
            // An idle producer's connections come and go.
            tracing::debug!("{reason}");
        }
    }
}

impl ProducerContext for Callbacks {
    type DeliveryOpaque = Arc<Flight>;

    fn delivery(&self, result: &DeliveryResult<'_>, flight: Arc<Flight>) {
        if let Err((error, _)) = result {
            flight.fail(error);
        }
    }
}
