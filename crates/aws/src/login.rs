//! Who to sign in as, and the SDK's config for that.

use std::time::Duration;

use aws_config::retry::RetryConfig;
use aws_config::sts::AssumeRoleProvider;
use aws_config::timeout::TimeoutConfig;
use aws_config::{BehaviorVersion, ConfigLoader, Region, SdkConfig};
use aws_credential_types::Credentials;
use aws_credential_types::provider::error::CredentialsError;
use aws_credential_types::provider::{ProvideCredentials, SharedCredentialsProvider, future};
use offtake_core::config::{Config, aws};

use crate::source::CredentialSource;
use crate::{Http, session_name};

#[derive(Clone, Default)]
pub struct Login {
    /// Without one, the environment or the profile names it.
    pub region: Option<String>,
    /// Without a key, a source or a profile, the SDK's default chain is used.
    pub key: Option<Credentials>,
    pub source: Option<CredentialSource>,
    pub profile: Option<String>,
    /// Assumed with the credentials above.
    pub role: Option<Role>,
    /// For a web identity or a profile's role that names no session. The SDK would make up a new
    /// name at each renewal.
    pub default_session_name: Option<&'static str>,
}

#[derive(Clone, Default)]
pub struct Role {
    pub arn: String,
    pub session_name: String,
    pub external_id: Option<String>,
    pub sts_endpoint: Option<String>,
    pub sts_region: Option<String>,
}

impl Login {
    /// From a connector's `aws.*` keys.
    pub fn of(config: &Config, region: &str) -> Self {
        let key = |(id, secret): (&str, &str)| {
            Credentials::new(id, secret, config.string(&aws::SESSION_TOKEN), None, "config")
        };
        // The Java SDK takes a bare host to mean HTTPS.
        let url =
            |text: &str| if text.contains("://") { text.into() } else { format!("https://{text}") };
        let role = |arn| Role {
            arn,
            session_name: config.string(&aws::ROLE_SESSION).unwrap_or_default(),
            external_id: config.string(&aws::ROLE_EXTERNAL_ID),
            sts_endpoint: config.text(&aws::STS_ENDPOINT).map(url),
            sts_region: None,
        };
        Self {
            region: Some(region.into()),
            key: config.text(&aws::ACCESS_KEY).zip(config.text(&aws::SECRET_KEY)).map(key),
            role: config.string(&aws::ROLE).map(role),
            ..Self::default()
        }
    }

    /// Reads the environment and the profile files anew, and gets no credentials yet. They will come
    /// over `http`, in time for a call that may take `timeout`.
    pub async fn load(&self, http: &Http, timeout: Duration) -> SdkConfig {
        let mut loader = self.loader(http, timeout);
        if let Some(key) = &self.key {
            loader = loader.credentials_provider(key.clone());
        }
        let mut config = loader.load().await;
        if self.key.is_none()
            && let Some(provider) = session_name::provider(self, &config, http).await
        {
            config = config.into_builder().credentials_provider(provider).build();
        }
        let Some(mut provider) = config.credentials_provider() else {
            return config;
        };
        if let Some(role) = &self.role {
            let sts = match &role.sts_endpoint {
                Some(url) => self.loader(http, timeout).endpoint_url(url).load().await,
                None => config.clone(),
            };
            let mut builder = AssumeRoleProvider::builder(&role.arn)
                .session_name(&role.session_name)
                .configure(&sts);
            if let Some(region) = role.sts_region.clone() {
                builder = builder.region(Region::new(region));
            }
            if let Some(external_id) = &role.external_id {
                builder = builder.external_id(external_id);
            }
            provider = SharedCredentialsProvider::new(builder.build_from_provider(provider).await);
        }
        let in_time = InTime { provider, limit: timeout * 3 / 4 };
        config.into_builder().credentials_provider(SharedCredentialsProvider::new(in_time)).build()
    }

    fn loader(&self, http: &Http, timeout: Duration) -> ConfigLoader {
        let loader = aws_config::defaults(BehaviorVersion::latest())
            .http_client(http.clone())
            .time_source(http.clock().clone())
            .timeout_config(TimeoutConfig::builder().operation_attempt_timeout(timeout).build())
            // The second attempt is for a first that showed the clock to be off.
            .retry_config(RetryConfig::standard().with_max_attempts(2));
        match self.region.clone() {
            Some(region) => loader.region(Region::new(region)),
            None => loader,
        }
    }
}

/// Gives up on a renewal before the call that needs it does. The SDK then goes on with the
/// credentials that it has, where otherwise every call would hang on a new attempt to renew them.
#[derive(Debug)]
struct InTime {
    provider: SharedCredentialsProvider,
    limit: Duration,
}

impl ProvideCredentials for InTime {
    fn provide_credentials<'a>(&'a self) -> future::ProvideCredentials<'a>
    where
        Self: 'a,
    {
        future::ProvideCredentials::new(async {
            let outcome =
                tokio::time::timeout(self.limit, self.provider.provide_credentials()).await;
            outcome.unwrap_or_else(|_| Err(CredentialsError::provider_timed_out(self.limit)))
        })
    }
}
