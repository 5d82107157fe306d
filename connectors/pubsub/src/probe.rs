//! Tells an empty subscription from one that cannot be reached.
//!
//! The client library reconnects in silence, and its own `GetSubscription` speaks REST, which
//! emulators lack. So this makes that one call over gRPC.

use std::time::Duration;

use google_cloud_auth::credentials::{CacheableResource, Credentials};
use offtake_core::{Error, Result, causes};
use tonic::metadata::MetadataMap;
use tonic::transport::{Channel, ClientTlsConfig, Endpoint};
use tonic::{Code, Extensions, Request};

const TIMEOUT: Duration = Duration::from_secs(10);
const METHOD: &str = "/google.pubsub.v1.Subscriber/GetSubscription";

#[derive(Clone, PartialEq, prost::Message)]
struct GetSubscription {
    #[prost(string, tag = "1")]
    subscription: String,
}

pub struct Probe {
    channel: Channel,
    credentials: Credentials,
    subscription: String,
}

impl Probe {
    pub fn new(endpoint: &str, credentials: Credentials, subscription: &str) -> Result<Self> {
        let mut built = Endpoint::from_shared(endpoint.to_owned());
        if endpoint.starts_with("https:") {
            built = built.and_then(|endpoint| {
                endpoint.tls_config(ClientTlsConfig::new().with_enabled_roots())
            });
        }
        let built = built.map_err(|error| {
            Error::fatal(format!("cannot use cps.endpoint: {}", causes(&error)))
        })?;
        Ok(Self {
            channel: built.connect_timeout(TIMEOUT).connect_lazy(),
            credentials,
            subscription: subscription.to_owned(),
        })
    }

    pub async fn check(&self) -> Result<()> {
        let answer = tokio::time::timeout(TIMEOUT, self.ask()).await;
        answer.unwrap_or_else(|_| Err(Error::transient("Pub/Sub did not answer within 10 s")))
    }

    async fn ask(&self) -> Result<()> {
        let headers = match self.credentials.headers(Extensions::new()).await {
            Ok(CacheableResource::New { data, .. }) => data,
            Ok(CacheableResource::NotModified) => Default::default(),
            Err(error) => {
                let message = format!(
                    "cannot get a Google access token: {}; check the credentials",
                    causes(&error)
                );
                return Err(if error.is_transient() {
                    Error::transient(message)
                } else {
                    Error::fatal(message)
                });
            }
        };
        let body = GetSubscription { subscription: self.subscription.clone() };
        let request =
            Request::from_parts(MetadataMap::from_headers(headers), Extensions::new(), body);
        let mut grpc = tonic::client::Grpc::new(self.channel.clone());
        grpc.ready().await.map_err(|error| Error::transient(causes(&error)))?;
        let method = http::uri::PathAndQuery::from_static(METHOD);
        match grpc.unary::<_, (), _>(request, method, tonic_prost::ProstCodec::default()).await {
            Ok(_) => Ok(()),
            // The subscriber role may consume and not look, and looking has a quota of its own.
            Err(status)
                if matches!(
                    status.code(),
                    Code::PermissionDenied | Code::Unimplemented | Code::ResourceExhausted
                ) =>
            {
                Ok(())
            }
            Err(status) => {
                let cause = std::error::Error::source(&status)
                    .map_or_else(|| status.message().to_owned(), causes);
                Err(failure(&self.subscription, status.code(), &cause))
            }
        }
    }
}

/// What a status from the service means for the task.
pub fn failure(subscription: &str, code: Code, cause: &str) -> Error {
    let advice = match code {
        Code::NotFound => "create it, or correct cps.project and cps.subscription",
        Code::PermissionDenied => "grant roles/pubsub.subscriber on it",
        Code::Unauthenticated => "check the credentials",
        Code::InvalidArgument | Code::FailedPrecondition | Code::Unimplemented => {
            "check that it is an attached pull subscription"
        }
        _ => return Error::transient(format!("cannot reach {subscription}: {cause}")),
    };
    Error::fatal(format!("cannot read {subscription}: {code:?}: {cause}; {advice}"))
}
