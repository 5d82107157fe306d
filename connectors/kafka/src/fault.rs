//! Sorts the faults that librdkafka reports of its connections. It retries them all for ever, with
//! the same credentials, and a call that waits meanwhile merely times out.

use std::fmt::Display;

use offtake_core::Error;
use rdkafka::error::{KafkaError, RDKafkaErrorCode as Code};

/// How OpenSSL says that one side does not accept the other's certificate.
const REFUSED_CERTIFICATE: [&str; 7] = [
    "certificate verify failed",
    "alert bad certificate",
    "alert certificate",
    "alert unsupported certificate",
    "alert unknown ca",
    "alert access denied",
    "alert handshake failure",
];
/// The system's words for a lack of threads, which librdkafka leaves out and the task loop looks for.
pub const NO_THREAD: &str = "Resource temporarily unavailable";

/// How librdkafka passes on an error of ours.
const TOKEN_FAILURE: &str = "Failed to acquire SASL OAUTHBEARER token: ";

/// A denial, a shortage, or else a transient error.
pub fn of_connection(error: &KafkaError, reason: &str) -> Error {
    // Without its duration, one cause gives one text, and so is logged once.
    let cause = reason.split(" (after ").next().unwrap_or(reason);
    let code = error.rdkafka_error_code();
    // A connection that breaks during the login has this code too, and quotes a local error.
    let is_refused_login = code == Some(Code::Authentication) && !cause.contains("Local: ");
    if let Some(own) = cause.strip_prefix(TOKEN_FAILURE) {
        let error = Error::fatal(own);
        if error.is_denied() { error } else { Error::transient(own) }
    } else if is_refused_login {
        refused_login(cause)
    } else if code == Some(Code::CriticalSystemResource) {
        shortage(format!("{cause}: {NO_THREAD}"))
    } else {
        of_transport(cause)
    }
}

pub fn refused_login(cause: impl Display) -> Error {
    Error::denied(format!("cannot log in to Kafka: {cause}; check sasl.jaas.config"))
}

/// For a fault of TCP or TLS.
pub fn of_transport(cause: &str) -> Error {
    if REFUSED_CERTIFICATE.iter().any(|text| cause.contains(text)) {
        Error::denied(format!("TLS with Kafka failed: {cause}; check the key and trust stores"))
    } else if cause.contains("Too many open files") {
        shortage(cause)
    } else {
        Error::transient(cause)
    }
}

/// The task loop retries this, if `cause` holds the system's own text.
pub fn shortage(cause: impl Display) -> Error {
    Error::fatal(format!(
        "too few descriptors or threads are left for a Kafka client: {cause}; raise the worker's limits on open files and processes, or run fewer tasks"
    ))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_login_is_denied_only_if_the_broker_has_answered() {
        let sort = |reason| of_connection(&KafkaError::Global(Code::Authentication), reason);
        assert!(sort("SASL authentication error: Authentication failed (after 3ms)").is_denied());
        assert!(sort("SASL PLAIN mechanism handshake failed: Local: Timed out").is_transient());
    }
}
