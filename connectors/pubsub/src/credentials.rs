//! Who the source signs in as.

use std::path::Path;

use google_cloud_auth::credentials::{self as google, Credentials};
use offtake_core::config::{Config, Key, Problems, text};
use serde_json::Value;

pub const ACCOUNT_FILE: Key = Key::path(
    "gcp.sa.credentials.file.path",
    "A service account's key file. Of the four credential keys, the first that is set wins; with none, Application Default Credentials are used.",
);
pub const ACCOUNT_JSON: Key =
    Key::secret("gcp.sa.credentials.json", "A service account's key, as JSON.");
pub const ANY_FILE: Key =
    Key::path("gcp.credentials.file.path", "A Google credentials file of any type.");
pub const ANY_JSON: Key =
    Key::secret("gcp.credentials.json", "Google credentials of any type, as JSON.");

const SERVICE_ACCOUNT: &str = "service_account";
const TYPES: &[&str] = &[
    SERVICE_ACCOUNT,
    "authorized_user",
    "impersonated_service_account",
    "external_account",
    "external_account_authorized_user",
];

/// It may hold a private key, so it has no `Debug`.
#[derive(Clone)]
pub enum Identity {
    Anonymous,
    ApplicationDefault,
    /// A key and its value. A file is read each time that credentials are built, since keys rotate.
    Given(Box<Key>, String),
}

impl Identity {
    pub fn read(config: &Config, problems: &mut Problems) -> Option<Self> {
        if config.is_set(&ANY_FILE) && config.is_set(&ANY_JSON) {
            problems.error(
                ANY_JSON.name,
                format!("cannot be combined with {}; keep one", ANY_FILE.name),
            );
        }
        let Some(key) = [ACCOUNT_FILE, ACCOUNT_JSON, ANY_FILE, ANY_JSON]
            .into_iter()
            .find(|key| config.is_set(key))
        else {
            return Some(Self::ApplicationDefault);
        };
        let value = config.string(&key)?;
        load(&key, &value).map_err(|cause| problems.error(key.name, cause)).ok()?;
        Some(Self::Given(key.into(), value))
    }

    pub fn credentials(&self) -> Result<Credentials, String> {
        let built = match self {
            Self::Anonymous => return Ok(google::anonymous::Builder::new().build()),
            Self::ApplicationDefault => google::Builder::default().build(),
            Self::Given(key, value) => {
                let json = load(key, value).map_err(|cause| format!("{}: {cause}", key.name))?;
                match (json["type"].as_str().unwrap_or_default(), json.clone()) {
                    (SERVICE_ACCOUNT, json) => google::service_account::Builder::new(json).build(),
                    ("authorized_user", json) => google::user_account::Builder::new(json).build(),
                    ("impersonated_service_account", json) => {
                        google::impersonated::Builder::new(json).build()
                    }
                    ("external_account", json) => {
                        google::external_account::Builder::new(json).build()
                    }
                    (_, json) => {
                        google::external_account_authorized_user::Builder::new(json).build()
                    }
                }
            }
        };
        built.map_err(|error| {
            // A parser's message may quote a value, so only what precedes a quotation is kept.
            let cause = error.to_string();
            let cause = cause.split('"').next().unwrap_or_default();
            format!(
                "cannot load what the gcp.* keys or GOOGLE_APPLICATION_CREDENTIALS name: {cause}"
            )
        })
    }
}

fn load(key: &Key, value: &str) -> Result<Value, String> {
    let json = if [ACCOUNT_FILE, ANY_FILE].contains(key) {
        // The path goes unquoted, since people paste the key itself there.
        text::read(Path::new(value)).map_err(|cause| format!("the file {cause}"))?
    } else {
        value.to_owned()
    };
    let types = if [ACCOUNT_FILE, ACCOUNT_JSON].contains(key) { &TYPES[..1] } else { TYPES };
    let has_type = |json: &Value| json["type"].as_str().is_some_and(|found| types.contains(&found));
    serde_json::from_str(&json).ok().filter(has_type).ok_or_else(|| {
        format!(
            "does not hold Google credentials; expected a JSON object whose \"type\" is {}",
            types.join(", ")
        )
    })
}
