//! Which of the service's errors pass, and what to tell the operator about the rest.

use aws_credential_types::provider::error::CredentialsError;
use aws_sdk_kinesis::error::{ProvideErrorMetadata, SdkError};
use offtake_core::{Error, ErrorKind, causes};

use crate::settings::Settings;

const THROTTLES: &[&str] = &[
    "ProvisionedThroughputExceededException",
    "LimitExceededException",
    "KMSThrottlingException",
    "ThrottlingException",
];
/// These come with status 400 and still pass by themselves.
const PASSING: &[&str] = &[
    "ExpiredIteratorException",
    "ExpiredNextTokenException",
    "ResourceInUseException",
    "InternalFailure",
    "InternalFailureException",
    "RequestExpired",
    "RequestTimeout",
    "ServiceUnavailable",
];
const CREDENTIALS: &[&str] = &[
    "ExpiredTokenException",
    "UnrecognizedClientException",
    "InvalidSignatureException",
    "InvalidClientTokenId",
];

pub struct Failure {
    code: Option<String>,
    pub error: Error,
}

impl Failure {
    pub fn new<E>(call: &str, settings: &Settings, error: &SdkError<E>, has_worked: bool) -> Self
    where
        E: ProvideErrorMetadata + std::error::Error + 'static,
    {
        let code = error.code().unwrap_or_default();
        let mut cause = match error.code() {
            // A signature error goes on to quote the request, session token included.
            Some(code) => format!(
                "{code}: {}",
                error.message().and_then(|text| text.lines().next()).unwrap_or("no detail")
            ),
            None => causes(error),
        };
        for secret in settings.static_key.iter().flat_map(|key| &key.session_token) {
            cause = cause.replace(secret.expose(), "[hidden]");
        }
        let about_credentials = CREDENTIALS.contains(&code) || lacks_credentials(error, &cause);
        let refused = error
            .raw_response()
            .map(|reply| reply.status().as_u16())
            .is_some_and(|status| matches!(status, 400..=407 | 409..=428));
        let kind = match error {
            _ if about_credentials && has_worked => ErrorKind::Transient,
            _ if about_credentials => ErrorKind::Fatal,
            SdkError::ConstructionFailure(_) => ErrorKind::Fatal,
            _ if refused && !THROTTLES.contains(&code) && !PASSING.contains(&code) => {
                ErrorKind::Fatal
            }
            _ => ErrorKind::Transient,
        };
        let advice = match code {
            _ if about_credentials => {
                "; check aws.access.key.id and its secret, aws.role.arn, or the default credential chain"
            }
            "ResourceNotFoundException" => "; check kinesis.stream and kinesis.region",
            "AccessDeniedException" => "; allow this call in the caller's IAM policy",
            "InvalidArgumentException" if call == "GetShardIterator" => {
                "; if the stored offsets are from another stream, reset them or rename the connector"
            }
            _ if code.starts_with("KMS") && kind == ErrorKind::Fatal => {
                "; check the stream's KMS key, and that the caller may use kms:Decrypt"
            }
            _ => "",
        };
        let message = format!(
            "{call} on stream {} in {} failed: {cause}{advice}",
            settings.stream, settings.region
        );
        Self { code: error.code().map(str::to_owned), error: Error::new(kind, message) }
    }

    pub fn is(&self, code: &str) -> bool {
        self.code.as_deref() == Some(code)
    }

    pub fn is_throttle(&self) -> bool {
        THROTTLES.iter().any(|code| self.is(code))
    }
}

impl From<Failure> for Error {
    fn from(failure: Failure) -> Self {
        failure.error
    }
}

/// Whether no credentials exist or STS refused them, as opposed to their source being unreachable.
fn lacks_credentials(error: &(dyn std::error::Error + 'static), cause: &str) -> bool {
    let mut chain = std::iter::successors(Some(error), |error| error.source());
    match chain.find_map(|error| error.downcast_ref()) {
        Some(CredentialsError::ProviderTimedOut(_)) | None => false,
        Some(CredentialsError::ProviderError(_)) => CREDENTIALS
            .iter()
            .chain(&["AccessDenied", "SignatureDoesNotMatch"])
            .any(|code| cause.contains(code)),
        Some(_) => true,
    }
}
