//! A client of the Schema Registry's REST API, for finding the id of a schema.

mod settings;

use std::sync::OnceLock;
use std::time::Duration;

use offtake_core::config::{Config, Problems, text};
use offtake_core::{Error, Result, causes};
use reqwest::header::CONTENT_TYPE;
use reqwest::{Client, Response};
use serde_json::{Value, json};

use crate::settings::{Endpoint, Lookup, Settings};
pub use crate::settings::{KEYS, URL};

const TIMEOUT: Duration = Duration::from_secs(20);

pub struct Registry {
    settings: Settings,
    /// Built at first use, since it reads the system's certificates.
    client: OnceLock<Result<Client>>,
}

pub struct Found {
    pub id: i32,
    /// What the id stands for, when the config chose it without regard to our schema.
    pub schema: Option<String>,
}

impl Registry {
    /// `config` holds `KEYS`, and has been checked against them.
    pub fn plan(config: &Config, problems: &mut Problems) -> Self {
        Self { settings: Settings::read(config, problems), client: OnceLock::new() }
    }

    /// Tries each URL once. The caller repeats after a transient fault.
    pub async fn find(&self, subject: &str, schema: &str) -> Result<Found> {
        let mut outcome = Err(Error::fatal("the Schema Registry has no URL"));
        for endpoint in &self.settings.endpoints {
            outcome = self.ask(endpoint, subject, schema).await.map_err(|error| {
                let place = format!("the Schema Registry at {}", endpoint.url);
                Error::new(error.kind, format!("{place}, for subject {subject}: {error}"))
            });
            if !outcome.as_ref().is_err_and(Error::is_transient) {
                break;
            }
        }
        outcome
    }

    async fn ask(&self, endpoint: &Endpoint, subject: &str, schema: &str) -> Result<Found> {
        let lookup = self.settings.lookup;
        let mut url = endpoint.url.clone();
        if let Ok(mut path) = url.path_segments_mut() {
            path.pop_if_empty();
            match lookup {
                Lookup::Register => path.extend(["subjects", subject, "versions"]),
                Lookup::Find => path.extend(["subjects", subject]),
                Lookup::Latest => path.extend(["subjects", subject, "versions", "latest"]),
                Lookup::Fixed(id) => path.extend(["schemas", "ids", &id.to_string()]),
            };
        }
        let client = self.client.get_or_init(|| self.connect()).clone()?;
        let sends_schema = matches!(lookup, Lookup::Register | Lookup::Find);
        let mut request = match sends_schema {
            true => client
                .post(url)
                .query(&[("normalize", self.settings.normalize)])
                .header(CONTENT_TYPE, "application/vnd.schemaregistry.v1+json")
                .body(json!({"schema": schema}).to_string()),
            false => client.get(url),
        };
        if let Some((user, password)) = &endpoint.login {
            request = request.basic_auth(user, Some(password.expose()));
        }
        let reply = classify(request.send().await.map_err(unreachable)?, lookup).await?;
        let id = match lookup {
            Lookup::Fixed(id) => Some(id),
            _ => reply["id"].as_i64().and_then(|id| id.try_into().ok()),
        };
        Ok(Found {
            id: id
                .ok_or_else(|| Error::fatal("its reply holds no id; check schema.registry.url"))?,
            schema: (!sends_schema).then(|| reply["schema"].as_str().unwrap_or_default().into()),
        })
    }

    fn connect(&self) -> Result<Client> {
        let settings = &self.settings;
        let mut builder = Client::builder()
            .timeout(TIMEOUT)
            .no_proxy()
            .redirect(reqwest::redirect::Policy::none())
            .default_headers(settings.headers.clone());
        let uses_tls = settings.endpoints.iter().any(|endpoint| endpoint.url.scheme() == "https");
        if settings.roots.is_some() || !uses_tls {
            builder = builder.tls_certs_only(settings.roots.clone().unwrap_or_default());
        }
        if let Some(identity) = settings.identity.clone() {
            builder = builder.identity(identity);
        }
        builder.build().map_err(|error| Error::fatal(causes(&error)))
    }
}

async fn classify(mut response: Response, lookup: Lookup) -> Result<Value> {
    let mut body = Vec::new();
    while let Some(chunk) = response.chunk().await.map_err(unreachable)? {
        body.extend_from_slice(&chunk);
        if body.len() > text::MAX_BYTES {
            return Err(Error::fatal("its reply is larger than 1 MiB; check schema.registry.url"));
        }
    }
    let reply: Value = serde_json::from_slice(&body).unwrap_or_default();
    let status = response.status();
    let said = format!("{status} {:.500}", reply["message"].as_str().unwrap_or_default());
    let advice = match status.as_u16() {
        200..300 => return Ok(reply),
        408 | 429 | 500.. => return Err(Error::transient(said)),
        401 | 403 => "check basic.auth.user.info or bearer.auth.token, and its rights",
        404 if lookup != Lookup::Register => {
            "register the schema, or set auto.register.schemas=true"
        }
        409 => "write to another subject, or relax this one's compatibility level",
        422 => "check the subject's mode and the schema's names",
        _ => "check schema.registry.url",
    };
    Err(Error::fatal(format!("{}; {advice}", said.trim_end())))
}

fn unreachable(error: reqwest::Error) -> Error {
    Error::transient(causes(&error.without_url()))
}
