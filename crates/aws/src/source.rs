//! The one place to take credentials from, where a config names it by its Java provider class.

use aws_config::ecs::EcsCredentialsProvider;
use aws_config::environment::EnvironmentVariableCredentialsProvider;
use aws_config::imds::credentials::ImdsCredentialsProvider;
use aws_config::profile::ProfileFileCredentialsProvider;
use aws_config::provider_config::ProviderConfig;
use aws_config::web_identity_token::WebIdentityTokenCredentialsProvider;
use aws_credential_types::provider::SharedCredentialsProvider;

const CONTAINER_VARIABLES: [&str; 2] =
    ["AWS_CONTAINER_CREDENTIALS_RELATIVE_URI", "AWS_CONTAINER_CREDENTIALS_FULL_URI"];

/// Nothing else is tried when it has no credentials, since that would sign in as somebody else.
#[derive(Clone, Copy)]
pub enum CredentialSource {
    WebIdentity,
    Instance,
    Container,
    ContainerOrInstance,
    Environment,
    Profile,
}

impl CredentialSource {
    pub(crate) fn provider(self, settings: &ProviderConfig) -> SharedCredentialsProvider {
        let is_in_container = CONTAINER_VARIABLES.iter().any(|name| std::env::var(name).is_ok());
        match self {
            Self::WebIdentity => SharedCredentialsProvider::new(
                WebIdentityTokenCredentialsProvider::builder().configure(settings).build(),
            ),
            Self::Instance => SharedCredentialsProvider::new(
                ImdsCredentialsProvider::builder().configure(settings).build(),
            ),
            Self::Container => SharedCredentialsProvider::new(
                EcsCredentialsProvider::builder().configure(settings).build(),
            ),
            Self::ContainerOrInstance if is_in_container => Self::Container.provider(settings),
            Self::ContainerOrInstance => Self::Instance.provider(settings),
            Self::Environment => {
                SharedCredentialsProvider::new(EnvironmentVariableCredentialsProvider::new())
            }
            Self::Profile => SharedCredentialsProvider::new(
                ProfileFileCredentialsProvider::builder().configure(settings).build(),
            ),
        }
    }
}
