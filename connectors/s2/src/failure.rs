//! Sorts S2's errors into those that may pass and those that need a person.

use std::cmp::Ordering;

use offtake_core::Error;
use s2_sdk::error::{ClientError, ReadError, ReadSessionError, RequestError};

use crate::settings::ENCRYPTION_KEY;

const WAY_OUT: &str = "set the connector's offset, or reset it so that start_from applies again";

pub fn of_request(stream: &str, error: &RequestError) -> Error {
    let code = error.server_error().map(|refusal| (refusal.code.as_str(), refusal.known_code()));
    let failed = format!("cannot read the S2 stream {stream}: {error}");
    let advice = match code {
        Some(("authn" | "permission_denied" | "access_token_not_found", _)) => {
            return Error::denied(format!(
                "{failed}; check the token, and that it may read the stream"
            ));
        }
        // A missing key has no code of its own.
        Some((code, _))
            if code == "decryption_failed" || error.to_string().contains("encryption key") =>
        {
            return Error::denied(format!("{failed}; check {}", ENCRYPTION_KEY.name));
        }
        Some(("basin_not_found" | "stream_not_found", _)) => "; create it, or correct its name",
        Some((_, None)) => "; this version does not know that error code",
        _ if error.is_retryable() || is_from_a_proxy(error) => return Error::transient(error),
        _ => "",
    };
    Error::fatal(failed + advice)
}

/// A gateway's error page, or a stream that it reset, says nothing of S2 itself.
fn is_from_a_proxy(error: &RequestError) -> bool {
    matches!(error, RequestError::Client(ClientError::ResponseDecode(_) | ClientError::Other(_)))
}

pub fn of_read(stream: &str, error: &ReadError) -> Error {
    match error.request_error() {
        Some(error) => of_request(stream, error),
        None => Error::fatal(format!("cannot read the S2 stream {stream}: {error}; {WAY_OUT}")),
    }
}

pub fn of_session(stream: &str, error: &ReadSessionError) -> Error {
    match error {
        ReadSessionError::Read(error) => of_read(stream, error),
        _ => Error::transient(error),
    }
}

pub fn unwritten(stream: &str, wanted: u64, tail: u64) -> Error {
    Error::fatal(format!(
        "sequence number {wanted} is unwritten in the S2 stream {stream}, whose tail is {tail}; \
         correct start_from, or if the stream was recreated, {WAY_OUT}"
    ))
}

pub fn recreated(stream: &str) -> Error {
    Error::fatal(format!(
        "the S2 stream {stream} was deleted and recreated, so its offset means nothing now; {WAY_OUT}"
    ))
}

/// Fails unless `found` is the number that should come next.
pub fn check_sequence(stream: &str, expected: u64, found: u64) -> Result<(), Error> {
    match found.cmp(&expected) {
        Ordering::Equal => Ok(()),
        Ordering::Greater => Err(Error::fatal(format!(
            "the S2 stream {stream} has a gap: records {expected} to {} were trimmed or expired \
             before they were read. To accept the loss and go on from {found}, {WAY_OUT}",
            found - 1
        ))),
        Ordering::Less => Err(Error::fatal(format!(
            "the S2 stream {stream} repeated sequence number {found} where {expected} was due; \
             restart the task, or if the stream was recreated, {WAY_OUT}"
        ))),
    }
}
