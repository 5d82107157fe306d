//! Who the connector signs in as.

use offtake_aws::CredentialSource::{
    Container, ContainerOrInstance, Environment, Instance, Profile, WebIdentity,
};
use offtake_aws::{CredentialSource, Login};
use offtake_core::config::aws::{
    ACCESS_KEY, ROLE, ROLE_EXTERNAL_ID, ROLE_SESSION, SECRET_KEY, SESSION_TOKEN,
};
use offtake_core::config::{Config, Key, Problems};

pub const PROVIDER: Key = Key::text(
    "kinesis.credentials.provider.class",
    "A Java provider, which stands for its source of credentials: the default chain, an assumed role, a web identity, the instance profile, the container, the environment or the profile file.",
);

/// Confluent's. It assumes the role, as any other class does when one is set.
const ASSUME_ROLE: &str = "AwsAssumeRoleCredentialsProvider";

/// By their simple names, in both versions of the Java SDK. `None` is the default chain.
const CLASSES: &[(&str, Option<CredentialSource>)] = &[
    ("DefaultAWSCredentialsProviderChain", None),
    ("DefaultCredentialsProvider", None),
    (ASSUME_ROLE, None),
    ("WebIdentityTokenCredentialsProvider", Some(WebIdentity)),
    ("WebIdentityTokenFileCredentialsProvider", Some(WebIdentity)),
    ("StsWebIdentityTokenFileCredentialsProvider", Some(WebIdentity)),
    ("InstanceProfileCredentialsProvider", Some(Instance)),
    ("ContainerCredentialsProvider", Some(Container)),
    ("EC2ContainerCredentialsProviderWrapper", Some(ContainerOrInstance)),
    ("EnvironmentVariableCredentialsProvider", Some(Environment)),
    ("ProfileCredentialsProvider", Some(Profile)),
];

pub fn login(config: &Config, region: &str, problems: &mut Problems) -> Login {
    check_static_key(config, problems);
    check_role(config, problems);
    Login { source: source(config, problems), ..Login::of(config, region) }
}

fn class(config: &Config) -> Option<&str> {
    config.text(&PROVIDER)?.rsplit('.').next()
}

fn source(config: &Config, problems: &mut Problems) -> Option<CredentialSource> {
    let class = class(config)?;
    let Some((_, source)) = CLASSES.iter().find(|(name, _)| *name == class) else {
        let names: Vec<_> = CLASSES.iter().map(|(name, _)| *name).collect();
        let allowed = format!("one of {}; Java classes cannot be loaded", names.join(", "));
        problems.invalid(config, &PROVIDER, allowed);
        return None;
    };
    if source.is_some() && config.is_set(&ACCESS_KEY) {
        let key = config.spelling(&ACCESS_KEY);
        problems.warn(PROVIDER.name, format!("has no effect beside the static key in {key}"));
    }
    *source
}

fn check_static_key(config: &Config, problems: &mut Problems) {
    if [ACCESS_KEY, SECRET_KEY, SESSION_TOKEN].iter().any(|key| config.is_set(key)) {
        for missing in [ACCESS_KEY, SECRET_KEY].iter().filter(|key| !config.is_set(key)) {
            problems.error(missing.name, "is missing; a static key needs both its id and its secret. Remove all of it to use the default credential chain");
        }
    }
    // These two travel in headers.
    for key in [ACCESS_KEY, SESSION_TOKEN] {
        if config.text(&key).is_some_and(|text| !text.bytes().all(|byte| byte.is_ascii_graphic())) {
            problems.invalid(config, &key, "printable ASCII with no spaces or line breaks");
        }
    }
}

fn check_role(config: &Config, problems: &mut Problems) {
    let wants_role = class(config) == Some(ASSUME_ROLE)
        || config.is_set(&ROLE_EXTERNAL_ID)
        || config.is_set(&ROLE_SESSION)
        || config.spelling(&ACCESS_KEY).contains(".sts.");
    if wants_role && !config.is_set(&ROLE) {
        problems.error(ROLE.name, "is required by the other settings for assuming a role");
    }
}
