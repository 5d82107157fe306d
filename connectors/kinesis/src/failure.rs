//! Which of the service's errors pass, and what to tell the operator about the rest.

use aws_sdk_kinesis::error::{ProvideErrorMetadata, SdkError};
use offtake_aws::{is_denial_code, lacks_credentials, safe_causes};
use offtake_core::{Error, causes};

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
const KMS_ADVICE: &str = "; check the stream's KMS key, and that the caller may use kms:Decrypt";

pub struct CallError {
    code: Option<String>,
    pub error: Error,
}

impl CallError {
    pub fn new<E>(call: &str, settings: &Settings, error: &SdkError<E>) -> Self
    where
        E: ProvideErrorMetadata + std::error::Error + 'static,
    {
        let code = error.code().unwrap_or_default();
        let mut cause = match error.code() {
            Some(code) => format!("{code}: {}", error.message().unwrap_or("no detail")),
            None => safe_causes(error),
        };
        // A signature error goes on to quote the request, session token included.
        cause.truncate(cause.find(['\r', '\n']).unwrap_or(cause.len()));
        if let Some(token) = settings.login.key.as_ref().and_then(|key| key.session_token()) {
            cause = cause.replace(token, "[hidden]");
        }
        let status = error.raw_response().map_or(0, |reply| reply.status().as_u16());
        let passes = THROTTLES.contains(&code) || PASSING.contains(&code);
        let is_refused = matches!(status, 400..=407 | 409..=428) && !passes;
        let about_key = is_refused && code.starts_with("KMS");
        let about_credentials = is_denial_code(code) || lacks_credentials(error);
        let advice = match code {
            "AccessDeniedException" => "; allow this call in the caller's IAM policy",
            _ if about_credentials && settings.login.source.is_some() => {
                "; check the source that kinesis.credentials.provider.class names, and aws.role.arn"
            }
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
            "InvalidArgumentException"
                if matches!(call, "GetShardIterator" | "SubscribeToShard") =>
            {
                "; if the stored offsets are from another stream, reset them or rename the connector"
            }
            _ if about_key => KMS_ADVICE,
            _ => "",
        };
        let message = format!(
            "{call} on stream {} in {} failed: {cause}{advice}",
            settings.stream, settings.region
        );
        let is_denied = is_refused && matches!(status, 401 | 403 | 407);
        let classified = if is_denied || about_credentials || about_key {
            Error::denied(message)
        } else if is_refused || matches!(error, SdkError::ConstructionFailure(_)) {
            Error::fatal(message)
        } else {
            Error::transient(message)
        };
        Self { code: error.code().map(str::to_owned), error: classified }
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
            return Self { code: None, error: Error::denied(format!("{message}{KMS_ADVICE}")) };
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

impl From<Error> for CallError {
    fn from(error: Error) -> Self {
        Self { code: None, error }
    }
}
