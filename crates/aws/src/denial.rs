//! Tells refused or missing credentials from a source of them that cannot be reached.

use aws_credential_types::provider::error::CredentialsError;
use aws_smithy_runtime_api::client::result::ConnectorError;
use offtake_core::{Error, causes};

/// How the codes begin by which STS and the other services refuse a caller.
const CODES: &[&str] = &[
    "AccessDenied",
    "ExpiredToken",
    "IDPRejectedClaim",
    "IncompleteSignature",
    "InvalidClientTokenId",
    "InvalidIdentityToken",
    "InvalidSignature",
    "MissingAuthenticationToken",
    "NotAuthorized",
    "SignatureDoesNotMatch",
    "UnrecognizedClient",
];

pub fn is_denial_code(code: &str) -> bool {
    CODES.iter().any(|known| code.starts_with(known))
}

/// Whether `error` came about because no credentials exist, or their source refused to give any.
pub fn lacks_credentials(error: &(dyn std::error::Error + 'static)) -> bool {
    // The SDK wraps a failure to get credentials in a `ConnectorError` too.
    let chain = || {
        let whole = std::iter::successors(Some(error), |error| error.source());
        whole.skip_while(|error| !error.is::<CredentialsError>())
    };
    if chain().any(|error| error.is::<ConnectorError>()) {
        return false;
    }
    match chain().filter_map(|error| error.downcast_ref()).last() {
        Some(CredentialsError::ProviderTimedOut(_)) | None => false,
        Some(CredentialsError::ProviderError(_)) => {
            // The SDK passes on a container endpoint's status only as text.
            let cause = causes(error);
            let refusals =
                ["StatusCode(400)", "StatusCode(401)", "StatusCode(403)", "StatusCode(404)"];
            CODES.iter().chain(&refusals).any(|text| cause.contains(text))
                || chain().any(|error| error.is::<std::io::Error>())
        }
        Some(_) => true,
    }
}

/// An error's causes on one line, without the request and its session token, which AWS quotes
/// after a signature that it refuses.
pub fn safe_causes(error: &(dyn std::error::Error + 'static)) -> String {
    let text = causes(error);
    let safe = text.split("The Canonical String").next().unwrap_or_default();
    safe.split_whitespace().collect::<Vec<_>>().join(" ")
}

pub fn credentials_error(error: &CredentialsError) -> Error {
    let cause = safe_causes(error);
    if lacks_credentials(error) { Error::denied(cause) } else { Error::transient(cause) }
}
