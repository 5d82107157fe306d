//! An access token, and how long it lasts.

use std::time::Duration;

use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use offtake_core::config::Secret;
use offtake_core::now_millis;
use serde_json::Value;

/// For a token that does not say when it expires.
const ASSUMED_LIFETIME: Duration = Duration::from_secs(60);
const LONGEST_LIFETIME: Duration = Duration::from_secs(24 * 3600);

#[derive(Clone)]
pub struct Token {
    pub value: Secret,
    /// What it had left when it was handed out.
    pub lifetime: Duration,
}

impl Token {
    /// The issuer's `expires_in` comes before a JWT's `exp`, since it holds even if our clock is
    /// wrong. An error completes a sentence about the token.
    pub(crate) fn new(value: &str, expires_in: Option<Duration>) -> Result<Self, &'static str> {
        if value.is_empty() || !value.bytes().all(|byte| byte.is_ascii_graphic()) {
            return Err("is not one word of ASCII text; it must be the bare token");
        }
        let lifetime = expires_in.or_else(|| time_to_expiry(value)).unwrap_or(ASSUMED_LIFETIME);
        if lifetime.is_zero() {
            return Err("has expired; renew it, or correct this machine's clock");
        }
        Ok(Self { value: Secret::new(value), lifetime: lifetime.min(LONGEST_LIFETIME) })
    }
}

/// The signature is not checked: that is for whoever accepts the token.
fn time_to_expiry(jwt: &str) -> Option<Duration> {
    let claims = BASE64_URL_SAFE_NO_PAD.decode(jwt.split('.').nth(1)?.trim_end_matches('='));
    let expiry = serde_json::from_slice::<Value>(&claims.ok()?).ok()?["exp"].as_f64()?;
    // The cast makes 0 of a time that has passed.
    Some(Duration::from_millis((expiry * 1000.0 - now_millis() as f64) as u64))
}
