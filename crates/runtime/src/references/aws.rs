//! AWS Secrets Manager and Parameter Store, under the names of the Java providers that people use.

use std::collections::BTreeMap;

use async_trait::async_trait;
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use offtake_aws::{JsonClient, JsonService, Login};
use offtake_core::config::{self, Config, Key, Problems, aws, url};
use offtake_core::{Error, Result};
use serde_json::value::RawValue;
use serde_json::{Value, json};

use super::CLASS;
use super::remote::{Service, TIMEOUT};

const MSK: &str = "com.amazonaws.kafka.config.providers.SecretsManagerConfigProvider";
const MSK_PARAMETERS: &str = "com.amazonaws.kafka.config.providers.SsmParamStoreConfigProvider";
const CUSTENBORDER: &str = "com.github.jcustenborder.kafka.config.aws.SecretsManagerConfigProvider";
const CONFLUENT: &str = "io.confluent.csid.config.provider.aws.SecretsManagerConfigProvider";
const LENSES: &str = "io.lenses.connect.secrets.providers.AWSSecretProvider";
pub const CLASSES: [&str; 5] = [MSK, MSK_PARAMETERS, CUSTENBORDER, CONFLUENT, LENSES];

const SECRETS_MANAGER: JsonService = JsonService {
    name: "secretsmanager",
    target: "secretsmanager",
    not_found: "ResourceNotFoundException",
    transient: &[],
};
const PARAMETER_STORE: JsonService = JsonService {
    name: "ssm",
    target: "AmazonSSM",
    not_found: "ParameterNotFound",
    transient: &[],
};

const REGION: Key = Key::text("param.region", "The region.").also(&["param.aws.region"]);
const ENDPOINT: Key = Key::text("param.endpoint", "Another URL for the service.")
    .also(&["param.endpoint.override", "param.aws.endpoint.override"]);
const PREFIX: Key = Key::text("param.secret.prefix", "Put before each secret's name.");
const ACCESS_KEY: Key = Key::secret("param.aws.access.key", "A static access key.");
const SECRET_KEY: Key = Key::secret("param.aws.secret.key", "The access key's secret.");
const ROLE: Key = Key::text("param.aws.sts.role.arn", "A role to assume.");
const ROLE_SESSION: Key = Key::text("param.aws.sts.session.name", "The role's session name.");
const AUTH_METHOD: Key = Key::choice(
    "param.aws.auth.method",
    &["credentials", "default"],
    "`default` ignores the static key.",
);

const KEYS: &[Key] = &[
    CLASS,
    REGION,
    ENDPOINT,
    PREFIX,
    ACCESS_KEY,
    SECRET_KEY,
    ROLE,
    ROLE_SESSION,
    AUTH_METHOD,
    Key::text("param.secret.type", "A secret must be a JSON object.").or("json").refused(),
    Key::text("param.NotFoundStrategy", "A missing secret is always an error.")
        .also(&["param.notfoundstrategy"])
        .no_effect(),
    Key::text("param.secret.ttl.ms", "Secrets are read when a connector starts or retries.")
        .also(&[
            "param.secret.default.ttl",
            "param.polling.enabled",
            "param.polling.interval.seconds",
        ])
        .no_effect(),
    Key::text("param.retry.count", "A connector tries until it has its secrets.")
        .also(&["param.retry.interval.seconds", "param.timeout.seconds", "param.thread.count"])
        .no_effect(),
    Key::family("param.file.", "No secret is written to a file.").no_effect(),
];

pub struct Aws {
    /// One of `CLASSES`. Each has its own way to write a reference.
    class: &'static str,
    prefix: String,
    client: JsonClient,
}

impl Aws {
    pub fn new(class: &'static str, settings: &Config, problems: &mut Problems) -> Self {
        config::check(settings, &KEYS.iter().collect::<Vec<_>>(), problems);
        let service = if class == MSK_PARAMETERS { PARAMETER_STORE } else { SECRETS_MANAGER };
        let login = Login { region: settings.string(&REGION), ..login(settings, problems) };
        let client =
            JsonClient::plan(service, login, TIMEOUT, settings, [&REGION, &ENDPOINT], problems);
        Self { class, prefix: settings.string(&PREFIX).unwrap_or_default(), client }
    }

    fn secret_request(&self, path: &str) -> Value {
        let prefix = &self.prefix;
        match self.class {
            // A reference cannot hold the colons of an ARN, so these two take it URL-encoded.
            MSK => json!({"SecretId": format!("{prefix}{}", url::decode(path))}),
            CONFLUENT => {
                let (name, query) = path.split_once('?').unwrap_or((path, ""));
                let mut request = json!({"SecretId": format!("{prefix}{}", url::decode(name))});
                if let Some(version) = query.split('&').find_map(|own| own.strip_prefix("version="))
                {
                    request["VersionId"] = version.into();
                }
                request
            }
            CUSTENBORDER if !prefix.is_empty() => {
                let name = [prefix.trim_end_matches('/'), path.trim_start_matches('/')].join("/");
                json!({"SecretId": name})
            }
            _ => json!({"SecretId": format!("{prefix}{path}")}),
        }
    }

    /// MSK's providers take options after the key, as in `password?ttl=300000`.
    fn without_options<'a>(&self, key: &'a str) -> &'a str {
        match key.split_once('?') {
            Some((key, _)) if [MSK, MSK_PARAMETERS].contains(&self.class) => key,
            _ => key,
        }
    }

    /// Lenses' provider reads from the start of a key's name how its value is stored.
    fn is_lenses_key(&self, key: &str, start: &str) -> bool {
        self.class == LENSES && key.to_lowercase().starts_with(start)
    }
}

fn login(settings: &Config, problems: &mut Problems) -> Login {
    let has_key = settings.is_set(&ACCESS_KEY) && settings.choice(&AUTH_METHOD) != "default";
    if has_key && !settings.is_set(&SECRET_KEY) {
        problems.error(SECRET_KEY.name, format!("is required by {}", ACCESS_KEY.name));
    }
    // The Java provider that has both ignores the role when it has a key.
    let spellings = if has_key {
        [(aws::ACCESS_KEY, ACCESS_KEY), (aws::SECRET_KEY, SECRET_KEY)]
    } else {
        [(aws::ROLE, ROLE), (aws::ROLE_SESSION, ROLE_SESSION)]
    };
    let given =
        spellings.iter().filter_map(|(ours, theirs)| Some((ours.name, settings.text(theirs)?)));
    Login::of(&given.collect(), "")
}

#[async_trait]
impl Service for Aws {
    fn request(&self, path: &str, key: &str) -> Result<Value, String> {
        let key = self.without_options(key);
        if self.class == MSK_PARAMETERS {
            if !path.is_empty() || key.is_empty() {
                return Err(
                    "expected two colons after the provider, and then the parameter's name".into(),
                );
            }
            return Ok(json!({"Name": key, "WithDecryption": true}));
        }
        if path == "arn" {
            return Err(
                "an ARN's colons end the name; give the secret's name, or write each as %3A".into(),
            );
        }
        if path.is_empty() || key.is_empty() {
            return Err("expected <name>:<key> after the provider".into());
        }
        if self.is_lenses_key(key, "utf8_file") || self.is_lenses_key(key, "base64_file") {
            return Err("no secret is written to a file here; mount that file instead".into());
        }
        Ok(self.secret_request(path))
    }

    async fn fetch(&self, request: &Value) -> Result<Value> {
        let action = if self.class == MSK_PARAMETERS { "GetParameter" } else { "GetSecretValue" };
        match self.client.call(action, request).await {
            Ok(Value::Null) => {
                Err(Error::fatal("AWS has nothing of that name; check it and the region"))
            }
            Ok(reply) => Ok(reply),
            Err(error) => Err(Error::new(error.kind, format!("AWS's {action}: {error}"))),
        }
    }

    fn value_in(&self, reply: &Value, key: &str) -> Result<String, String> {
        if self.class == MSK_PARAMETERS {
            let value = reply["Parameter"]["Value"].as_str();
            return value.map(String::from).ok_or_else(|| "it has no value".into());
        }
        let json = match reply["SecretString"].as_str() {
            Some(text) => text.to_owned(),
            None => decode(reply["SecretBinary"].as_str().unwrap_or_default())?,
        };
        let members: BTreeMap<String, Option<&RawValue>> = serde_json::from_str(&json)
            .map_err(|_| "it is not a JSON object of keys and values")?;
        let member = members.get(self.without_options(key)).copied().flatten();
        let member = member.ok_or("it has no such key")?.get();
        // A number, such as the port in a secret of RDS, is taken as it is written.
        let value = serde_json::from_str(member).unwrap_or_else(|_| member.to_owned());
        if self.is_lenses_key(key, "base64") { decode(&value) } else { Ok(value) }
    }
}

fn decode(base64: &str) -> Result<String, String> {
    let text = BASE64_STANDARD.decode(base64).ok().and_then(|bytes| String::from_utf8(bytes).ok());
    text.ok_or_else(|| "it is not UTF-8 text in base64".into())
}
