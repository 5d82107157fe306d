//! What JetStream's answers mean.

use std::fmt;

use async_nats::{Message, StatusCode};
use serde::Deserialize;

const TOO_LARGE: u32 = 10054;
const ACCOUNT_OUT_OF_RESOURCES: u32 = 10002;
/// Its text tells a stream's own limit from a fault of the disk.
const STORE_FAILED: u32 = 10077;

/// The answer to one publish.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Reply {
    /// Now, or by an earlier publish with the same id.
    Stored,
    /// No stream answered: it is gone, or between leaders.
    NoResponders,
    TryAgain(String),
    /// As `Rejected`, unless the limit has just changed.
    TooLarge(String),
    Rejected(String),
}

#[derive(Deserialize)]
pub struct ApiError {
    code: u16,
    #[serde(default)]
    pub err_code: u32,
    #[serde(default)]
    description: String,
}

impl fmt::Display for ApiError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} (JetStream error {})", self.description, self.err_code)
    }
}

#[derive(Deserialize)]
struct Acknowledgement {
    error: Option<ApiError>,
    seq: Option<u64>,
}

impl Reply {
    pub fn of(message: &Message) -> Self {
        match message.status {
            Some(StatusCode::NO_RESPONDERS) => Self::NoResponders,
            _ => Self::parse(&message.payload),
        }
    }

    fn parse(payload: &[u8]) -> Self {
        let error = match serde_json::from_slice(payload) {
            Ok(Acknowledgement { error: Some(error), .. }) => error,
            Ok(Acknowledgement { seq: Some(_), .. }) => return Self::Stored,
            _ => return Self::TryAgain("the answer to a publish was no acknowledgement".into()),
        };
        let breaks_a_limit =
            ["maximum", "too large"].iter().any(|words| error.description.contains(words));
        match (error.err_code, error.code) {
            (TOO_LARGE, _) => Self::TooLarge(error.to_string()),
            (STORE_FAILED, _) if breaks_a_limit => Self::Rejected(error.to_string()),
            (ACCOUNT_OUT_OF_RESOURCES, _) | (_, 408 | 409 | 429) => {
                Self::TryAgain(error.to_string())
            }
            (_, 400..500) => Self::Rejected(error.to_string()),
            _ => Self::TryAgain(error.to_string()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn refusal(status: u16, code: u32, description: &str) -> Reply {
        let error =
            serde_json::json!({"code": status, "err_code": code, "description": description});
        Reply::parse(
            serde_json::json!({"error": error, "stream": "S", "seq": 0}).to_string().as_bytes(),
        )
    }

    #[test]
    fn only_an_acknowledgement_counts_as_stored() {
        assert_eq!(Reply::parse(br#"{"stream":"S","seq":7,"duplicate":true}"#), Reply::Stored);
        for other in [&b""[..], b"{}", b"ok"] {
            assert!(matches!(Reply::parse(other), Reply::TryAgain(_)));
        }
    }

    #[test]
    fn a_busy_or_full_server_is_retried_and_a_refused_message_is_not() {
        let transient = [
            (503, 10008),
            (500, 10118),
            (409, 10158),
            (429, 10167),
            (400, 10002),
            (503, 10023),
            (500, 10028),
            (500, 10047),
            (503, 10076),
            (503, 10039),
            (503, 10077),
        ];
        for (status, code) in transient {
            assert!(matches!(refusal(status, code, "no space left"), Reply::TryAgain(_)), "{code}");
        }
        for (status, code) in
            [(400, 10097), (404, 10059), (400, 10060), (400, 10109), (400, 10071), (400, 10164)]
        {
            assert!(matches!(refusal(status, code, ""), Reply::Rejected(_)), "{code}");
        }
        assert!(matches!(refusal(503, 10077, "maximum messages exceeded"), Reply::Rejected(_)));
    }
}
