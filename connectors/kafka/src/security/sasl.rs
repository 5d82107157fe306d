//! The `sasl.*` settings.

use offtake_core::config::{Config, Key, Problems};
use offtake_java::jaas;
use offtake_oauth::kafka::JAAS;
use offtake_oauth::{Options, kafka, strimzi};

use super::bearer::Login;
use super::msk;
use crate::client::ClientSettings;

const MECHANISM: Key = Key::choice(
    "sasl.mechanism",
    &["PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512", "AWS_MSK_IAM", "OAUTHBEARER"],
    "OAUTHBEARER needs a login handler.",
);
const CLIENT_HANDLER: Key = Key::choice(
    "sasl.client.callback.handler.class",
    &["software.amazon.msk.auth.iam.IAMClientCallbackHandler", MSK_HANDLER],
    "Only MSK's handlers are built in.",
);
const LOGIN_HANDLER: Key = Key::choice(
    "sasl.login.callback.handler.class",
    &[KAFKA_HANDLER, KAFKA_3_HANDLER, STRIMZI_HANDLER, GOOGLE_HANDLER, MSK_HANDLER],
    "Says where OAUTHBEARER gets its tokens.",
);
const KAFKA_HANDLER: &str =
    "org.apache.kafka.common.security.oauthbearer.OAuthBearerLoginCallbackHandler";
const KAFKA_3_HANDLER: &str =
    "org.apache.kafka.common.security.oauthbearer.secured.OAuthBearerLoginCallbackHandler";
const STRIMZI_HANDLER: &str = "io.strimzi.kafka.oauth.client.JaasClientOauthLoginCallbackHandler";
const GOOGLE_HANDLER: &str = "com.google.cloud.hosted.kafka.auth.GcpLoginCallbackHandler";
const MSK_HANDLER: &str = "software.amazon.msk.auth.iam.IAMOAuthBearerLoginCallbackHandler";

pub const LOGIN: &[Key] = &[JAAS, MECHANISM];

pub const KEYS: &[Key] = &[
    MECHANISM,
    JAAS,
    CLIENT_HANDLER,
    LOGIN_HANDLER,
    Key::family("sasl.login.re", "librdkafka times its own logins.")
        .also(&["sasl.login.connect."])
        .no_effect(),
    Key::family("sasl.", "SASL takes PLAIN, SCRAM, OAUTHBEARER and MSK IAM, but not Kerberos.")
        .refused(),
];

pub fn translate(java: &Config, settings: &mut ClientSettings, problems: &mut Problems) {
    for key in LOGIN.iter().filter(|key| !java.is_set(key)) {
        problems.error(key.name, "is required for SASL; Kerberos and JAAS files are not supported");
    }
    let mechanism = java.choice(&MECHANISM);
    let module = match mechanism {
        "" => return,
        "PLAIN" => "PlainLoginModule",
        "AWS_MSK_IAM" => "IAMLoginModule",
        "OAUTHBEARER" if java.is_set(&LOGIN_HANDLER) => "OAuthBearerLoginModule",
        "OAUTHBEARER" => {
            let message = format!(
                "is required for OAUTHBEARER, since Java's unsigned tokens are not built in; for OIDC it is {KAFKA_HANDLER}"
            );
            return problems.error(LOGIN_HANDLER.name, message);
        }
        _ => "ScramLoginModule",
    };
    let Some(text) = java.text(&JAAS) else {
        return;
    };
    let outcome = jaas::parse(text).map_err(str::to_owned).and_then(|login| match mechanism {
        _ if login.module != module => Err(format!("must name {module} for {mechanism}")),
        "AWS_MSK_IAM" => msk::configure(login.options, settings),
        "OAUTHBEARER" => with_tokens(java, login.options, settings, problems),
        _ => with_password(mechanism, login.options, settings),
    });
    if let Err(cause) = outcome {
        problems.error(JAAS.name, cause);
    }
}

fn with_tokens(
    java: &Config,
    options: Options,
    settings: &mut ClientSettings,
    problems: &mut Problems,
) -> Result<(), String> {
    let (login, extension) = match java.choice(&LOGIN_HANDLER) {
        // The check of the keys reports a handler that is not known.
        "" => return Ok(()),
        MSK_HANDLER => return msk::configure(options, settings),
        GOOGLE_HANDLER if options.is_empty() => (Some(Login::Google), kafka::EXTENSION),
        GOOGLE_HANDLER => {
            return Err("may have no options, since Google's handler takes the Application Default Credentials".into());
        }
        STRIMZI_HANDLER => (strimzi::read(&options, problems).map(Login::Oidc), strimzi::EXTENSION),
        _ => (kafka::read(java, &options, problems).map(Login::Oidc), kafka::EXTENSION),
    };
    // The rdkafka crate gives librdkafka a token and nothing beside it.
    if options.keys().any(|name| name.starts_with(extension)) {
        return Err(format!(
            "has {extension}* options, and SASL extensions cannot be sent; for Confluent Cloud, which needs them, use an API key with sasl.mechanism=PLAIN"
        ));
    }
    if let Some(login) = login {
        login.apply(settings);
    }
    Ok(())
}

fn with_password(
    mechanism: &str,
    mut options: Options,
    settings: &mut ClientSettings,
) -> Result<(), String> {
    settings.set("sasl.mechanism", mechanism);
    for (option, property) in [("username", "sasl.username"), ("password", "sasl.password")] {
        settings.set(property, options.remove(option).ok_or(format!("lacks {option}"))?);
    }
    // It is Kerberos's, and Java ignores it here too.
    options.remove("serviceName");
    match options.is_empty() {
        true => Ok(()),
        false => Err("may have only the options username and password".into()),
    }
}
