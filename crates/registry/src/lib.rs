//! Clients of the services that hold schemas: Confluent's Schema Registry, and AWS Glue's.

mod confluent;
mod glue;
pub mod inheritance;
mod login;
mod settings;

use std::time::Duration;

use offtake_core::config::text;
use offtake_core::{Error, Result, causes};
use reqwest::Response;
use serde_json::Value;

pub use crate::confluent::Registry;
pub use crate::glue::{Glue, GlueSubject};
pub use crate::settings::{KEYS, URL};

const TIMEOUT: Duration = Duration::from_secs(20);

/// Null if the body is not JSON.
async fn read_json(mut response: Response) -> Result<Value> {
    let mut body = Vec::new();
    while let Some(chunk) = response.chunk().await.map_err(unreachable)? {
        body.extend_from_slice(&chunk);
        if body.len() > text::MAX_BYTES {
            return Err(Error::fatal("its reply is larger than 1 MiB; check its URL"));
        }
    }
    Ok(serde_json::from_slice(&body).unwrap_or_default())
}

fn unreachable(error: reqwest::Error) -> Error {
    Error::transient(causes(&error.without_url()))
}
