//! Credentials from a chosen profile, and roles whose session keeps one name. The name is part of
//! the principal, which MSK does not let change on a connection.

use aws_config::environment::EnvironmentVariableCredentialsProvider;
use aws_config::meta::credentials::CredentialsProviderChain;
use aws_config::profile::ProfileFileCredentialsProvider;
use aws_config::provider_config::ProviderConfig;
use aws_config::web_identity_token::{StaticConfiguration, WebIdentityTokenCredentialsProvider};
use aws_config::{BehaviorVersion, SdkConfig};
use aws_credential_types::provider::SharedCredentialsProvider;
use aws_runtime::env_config::file::{EnvConfigFileKind, EnvConfigFiles};
use aws_types::os_shim_internal::{Env, Fs};

use crate::{Http, Login};

/// What to use in place of the default chain of `config`, if anything.
pub async fn provider(
    login: &Login,
    config: &SdkConfig,
    http: &Http,
) -> Option<SharedCredentialsProvider> {
    let settings = ProviderConfig::without_region()
        .with_behavior_version(Some(BehaviorVersion::latest()))
        .with_region(config.region().cloned())
        .with_use_fips(config.use_fips())
        .with_use_dual_stack(config.use_dual_stack())
        .with_http_client(http.clone())
        .with_time_source(http.clock().clone());
    if let Some(source) = login.source {
        return Some(source.provider(&settings));
    }
    let mut profile = ProfileFileCredentialsProvider::builder().configure(&settings);
    if let Some(files) = files_with_session_name(login).await {
        profile = profile.profile_files(files);
    }
    if let Some(name) = &login.profile {
        return Some(SharedCredentialsProvider::new(profile.profile_name(name).build()));
    }
    let session_name = login.default_session_name?;
    // The default chain's first three, in its order.
    let environment = EnvironmentVariableCredentialsProvider::new();
    let mut chain = CredentialsProviderChain::first_try("Environment", environment)
        .or_else("Profile", profile.build());
    if let Some(identity) = web_identity(session_name) {
        let provider = WebIdentityTokenCredentialsProvider::builder().configure(&settings);
        chain = chain.or_else("WebIdentityToken", provider.static_configuration(identity).build());
    }
    Some(SharedCredentialsProvider::new(chain.or_else("Default", config.credentials_provider()?)))
}

/// The profile files with the session's name laid over them, if the profile has a role and no name.
async fn files_with_session_name(login: &Login) -> Option<EnvConfigFiles> {
    let session_name = login.default_session_name?;
    let (files, chosen) = (EnvConfigFiles::default(), login.profile.clone().map(Into::into));
    let profiles =
        aws_config::profile::load(&Fs::real(), &Env::real(), &files, chosen).await.ok()?;
    if profiles.get("role_arn").is_none() || profiles.get("role_session_name").is_some() {
        return None;
    }
    let named = format!("[{}]\nrole_session_name = {session_name}\n", profiles.selected_profile());
    let files = EnvConfigFiles::builder()
        .include_default_config_file(true)
        .include_default_credentials_file(true);
    Some(files.with_contents(EnvConfigFileKind::Credentials, named).build())
}

fn web_identity(session_name: &str) -> Option<StaticConfiguration> {
    let variable = |name| std::env::var(name).ok();
    Some(StaticConfiguration {
        web_identity_token_file: variable("AWS_WEB_IDENTITY_TOKEN_FILE")?.into(),
        role_arn: variable("AWS_ROLE_ARN")?,
        session_name: variable("AWS_ROLE_SESSION_NAME").unwrap_or_else(|| session_name.into()),
    })
}
