//! The `sasl.*` settings.

use offtake_core::config::{Config, Key, Problems};
use offtake_java::jaas::{self, Login};

use super::msk;
use crate::client::ClientSettings;

const MECHANISM: Key = Key::choice(
    "sasl.mechanism",
    &["PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512", "AWS_MSK_IAM", "OAUTHBEARER"],
    "OAUTHBEARER serves only MSK IAM.",
);
const JAAS: Key = Key::secret("sasl.jaas.config", "The login module and its options.");
const CLIENT_HANDLER: Key = Key::choice(
    "sasl.client.callback.handler.class",
    &["software.amazon.msk.auth.iam.IAMClientCallbackHandler", IAM_BEARER_HANDLER],
    "Only MSK's handlers are built in.",
);
const LOGIN_HANDLER: Key = Key::choice(
    "sasl.login.callback.handler.class",
    &[IAM_BEARER_HANDLER],
    "Only MSK's handler is built in.",
);
const IAM_BEARER_HANDLER: &str = "software.amazon.msk.auth.iam.IAMOAuthBearerLoginCallbackHandler";

pub const LOGIN: &[Key] = &[JAAS, MECHANISM];

pub const KEYS: &[Key] = &[
    MECHANISM,
    JAAS,
    CLIENT_HANDLER,
    LOGIN_HANDLER,
    Key::family("sasl.login.re", "librdkafka times its own logins.")
        .also(&["sasl.login.connect."])
        .no_effect(),
    Key::family(
        "sasl.",
        "SASL takes PLAIN, SCRAM and MSK IAM; Kerberos and OAuth are not built in.",
    )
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
            let message = format!("must be {IAM_BEARER_HANDLER}; OAUTHBEARER serves only MSK IAM");
            return problems.error(LOGIN_HANDLER.name, message);
        }
        _ => "ScramLoginModule",
    };
    let Some(text) = java.text(&JAAS) else {
        return;
    };
    let outcome = jaas::parse(text).map_err(str::to_owned).and_then(|login| match mechanism {
        _ if login.module != module => Err(format!("must name {module} for {mechanism}")),
        "AWS_MSK_IAM" | "OAUTHBEARER" => msk::configure(login.options, settings),
        _ => with_password(mechanism, login, settings),
    });
    if let Err(cause) = outcome {
        problems.error(JAAS.name, cause);
    }
}

fn with_password(
    mechanism: &str,
    mut login: Login,
    settings: &mut ClientSettings,
) -> Result<(), String> {
    settings.set("sasl.mechanism", mechanism);
    for (option, property) in [("username", "sasl.username"), ("password", "sasl.password")] {
        settings.set(property, login.options.remove(option).ok_or(format!("lacks {option}"))?);
    }
    // It is Kerberos's, and Java ignores it here too.
    login.options.remove("serviceName");
    match login.options.is_empty() {
        true => Ok(()),
        false => Err("may have only the options username and password".into()),
    }
}
