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

const KMS_ADVICE: &str = "; check the stream's KMS key, and that the caller may use kms:Decrypt";

pub struct CallError {
    code: Option<String>,
    pub error: Error,
}

impl CallError {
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
            "ResourceNotFoundException" if call == "SubscribeToShard" => {
                "; check kinesis.fanout.consumer, and restart the connector to register it again"
            }
            "ResourceInUseException" if call == "SubscribeToShard" => {
                "; if this lasts, give each connector a kinesis.fanout.consumer of its own"
            }
            "LimitExceededException" if call == "RegisterStreamConsumer" => {
                "; if the stream has all the consumers it may, deregister one"
            }
            "ResourceNotFoundException" => "; check kinesis.stream and kinesis.region",
            "AccessDeniedException" => "; allow this call in the caller's IAM policy",
            "InvalidArgumentException"
                if matches!(call, "GetShardIterator" | "SubscribeToShard") =>
            {
                "; if the stored offsets are from another stream, reset them or rename the connector"
            }
            _ if code.starts_with("KMS") && kind == ErrorKind::Fatal => KMS_ADVICE,
            _ => "",
        };
        let message = format!(
            "{call} on stream {} in {} failed: {cause}{advice}",
            settings.stream, settings.region
        );
        Self { code: error.code().map(str::to_owned), error: Error::new(kind, message) }
    }

    /// A `GetRecords` reply that began well, and broke off or made no sense.
    pub fn of_reply(settings: &Settings, error: &(dyn std::error::Error + 'static)) -> Self {
        let (stream, region, cause) = (&settings.stream, &settings.region, causes(error));
        Self::transient(&format!("GetRecords on stream {stream} in {region} failed: {cause}"))
    }

    /// An error in the middle of a subscription. If it lasts, subscribing again brings it out,
    /// except for a KMS key's, which show only once there are records to decrypt. Where the service
    /// named an exception, `cause` begins with the name.
    pub fn of_event(settings: &Settings, cause: &str) -> Self {
        let message = format!("a subscription to stream {} failed: {cause}", settings.stream);
        if cause.starts_with("KMS") && !cause.starts_with("KMSThrottlingException") {
            return Self { code: None, error: Error::fatal(format!("{message}{KMS_ADVICE}")) };
        }
        Self::transient(&message)
    }

    pub fn transient(cause: &str) -> Self {
        Self { code: None, error: Error::transient(cause) }
    }

    pub fn is(&self, code: &str) -> bool {
        self.code.as_deref() == Some(code)
    }

    pub fn is_expired_iterator(&self) -> bool {
        self.is("ExpiredIteratorException")
    }

    /// A healthy reader meets these too. "In use" answers a subscription within 5 s of the last.
    pub fn is_routine(&self) -> bool {
        self.is_expired_iterator()
            || self.is("ResourceInUseException")
            || THROTTLES.iter().any(|code| self.is(code))
    }
}

impl From<CallError> for Error {
    fn from(failure: CallError) -> Self {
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
