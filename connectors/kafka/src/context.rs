//! The callbacks of clients that carry no records.

use std::sync::Mutex;

use offtake_core::lock;
use rdkafka::ClientContext;
use rdkafka::config::RDKafkaLogLevel;
use rdkafka::consumer::ConsumerContext;
use rdkafka::error::{KafkaError, RDKafkaErrorCode as Code};

use crate::security::msk::msk_iam_tokens;

pub struct Context<S = ()> {
    pub state: S,
    last_error: Mutex<Option<String>>,
}

impl Default for Context {
    fn default() -> Self {
        Self::with(())
    }
}

impl<S> Context<S> {
    pub fn with(state: S) -> Self {
        Self { state, last_error: Mutex::default() }
    }

    /// Why a connection last failed. A call that then times out cannot say.
    pub fn last_error(&self) -> Option<String> {
        lock(&self.last_error).take()
    }
}

impl<S: Send + Sync> ClientContext for Context<S> {
    msk_iam_tokens!();

    fn log(&self, _: RDKafkaLogLevel, facility: &str, message: &str) {
        tracing::debug!("librdkafka: {facility} {message}");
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
