//! The Schema Registry's REST API.

use std::collections::{HashSet, VecDeque};
use std::sync::{Arc, Mutex};

use async_trait::async_trait;
use offtake_core::config::{Config, Problems};
use offtake_core::{Error, Result, SchemaDefinition, SchemaFormat, SchemaService, blocking, lock};
use offtake_java::https;
use reqwest::Client;
use reqwest::header::CONTENT_TYPE;
use serde_json::{Value, json};

use crate::settings::{Endpoint, Lookup, Settings};
use crate::{read_json, unreachable};

const MAX_REFERENCES: usize = 1000;

pub struct Registry {
    settings: Arc<Settings>,
    /// Built at first use and again after each failure, with new connections and certificates.
    client: Mutex<Option<Client>>,
}

/// What a call is for.
#[derive(Clone, Copy)]
struct Call<'a> {
    path: &'a [&'a str],
    body: Option<&'a Value>,
    /// As errors name it.
    about: &'a str,
    /// What to do if the registry lacks it. With none, that is no error.
    if_absent: Option<&'a str>,
}

impl Registry {
    /// `config` holds `KEYS`, and has been checked against them.
    pub fn plan(config: &Config, problems: &mut Problems) -> Self {
        Self { settings: Arc::new(Settings::read(config, problems)), client: Mutex::default() }
    }

    /// Whether the config chooses the schema to write with, without regard to ours.
    pub fn chooses_schema(&self) -> bool {
        matches!(self.settings.lookup, Lookup::Latest | Lookup::Fixed(_))
    }

    /// The id of our own schema, which is registered unless the config forbids that.
    pub async fn id_of(&self, subject: &str, format: SchemaFormat, schema: &str) -> Result<i32> {
        let mut body = json!({"schema": schema});
        if format != SchemaFormat::Avro {
            body["schemaType"] = format.name().into();
        }
        let (path, if_absent) = match self.settings.lookup {
            Lookup::Register => {
                (&["subjects", subject, "versions"][..], "check schema.registry.url")
            }
            _ => (&["subjects", subject][..], REGISTER_IT),
        };
        let about = &format!("subject {subject}");
        id_in(
            &self.call(Call { path, body: Some(&body), about, if_absent: Some(if_absent) }).await?,
        )
    }

    /// The schema that the config chooses, with its id.
    pub async fn chosen(&self, subject: &str) -> Result<(i32, SchemaDefinition)> {
        let about = &format!("subject {subject}");
        let latest = Call {
            path: &["subjects", subject, "versions", "latest"],
            body: None,
            about,
            if_absent: Some(REGISTER_IT),
        };
        let (id, reply) = match self.settings.lookup {
            Lookup::Fixed(id) => (
                id,
                self.call(Call { path: &["schemas", "ids", &id.to_string()], ..latest }).await?,
            ),
            _ => {
                let reply = self.call(latest).await?;
                (id_in(&reply)?, reply)
            }
        };
        Ok((id, self.with_references(&reply).await?))
    }

    async fn with_references(&self, reply: &Value) -> Result<SchemaDefinition> {
        let listed = |reply: &Value| reply["references"].as_array().cloned().unwrap_or_default();
        let (mut waiting, mut seen, mut references) =
            (VecDeque::from(listed(reply)), HashSet::new(), Vec::new());
        while let Some(reference) = waiting.pop_front() {
            let [name, subject] =
                ["name", "subject"].map(|key| reference[key].as_str().unwrap_or_default());
            if !seen.insert(name.to_owned()) {
                continue;
            }
            if seen.len() > MAX_REFERENCES {
                return Err(Error::fatal(format!("a schema has over {MAX_REFERENCES} references")));
            }
            let path = &["subjects", subject, "versions", &reference["version"].to_string()];
            let about = &format!("subject {subject}, which a schema refers to");
            let found = self
                .call(Call { path, body: None, about, if_absent: Some("register it again") })
                .await?;
            references.push((name.to_owned(), text_in(&found)?));
            waiting.extend(listed(&found));
        }
        let format = reply["schemaType"]
            .as_str()
            .and_then(SchemaFormat::named)
            .unwrap_or(SchemaFormat::Avro);
        Ok(SchemaDefinition { format, text: text_in(reply)?, references })
    }

    /// Tries each URL once. The caller repeats after a transient fault. Null means absent.
    async fn call(&self, call: Call<'_>) -> Result<Value> {
        let mut outcome = Err(Error::fatal("the Schema Registry has no URL"));
        for endpoint in &self.settings.endpoints {
            outcome = self.ask(endpoint, call).await.map_err(|error| {
                *lock(&self.client) = None;
                let place = format!("the Schema Registry at {}", endpoint.url);
                Error::new(error.kind, format!("{place}, for {}: {error}", call.about))
            });
            if !outcome.as_ref().is_err_and(Error::is_transient) {
                break;
            }
        }
        outcome
    }

    async fn ask(&self, endpoint: &Endpoint, call: Call<'_>) -> Result<Value> {
        let mut url = endpoint.url.clone();
        if let Ok(mut path) = url.path_segments_mut() {
            path.pop_if_empty().extend(call.path);
        }
        let client = self.client().await?;
        let mut request = match call.body {
            Some(body) => client
                .post(url)
                .query(&[("normalize", self.settings.normalize)])
                .header(CONTENT_TYPE, "application/vnd.schemaregistry.v1+json")
                .body(body.to_string()),
            None => client.get(url),
        };
        if let Some((user, password)) = &endpoint.login {
            request = request.basic_auth(user, Some(password.expose()));
        }
        if let Some(tokens) = &self.settings.tokens {
            request = request.bearer_auth(tokens.token().await?.value.expose());
        }
        let response = request.send().await.map_err(unreachable)?;
        let status = response.status();
        let reply = read_json(response).await?;
        let said = format!("{status} {:.500}", reply["message"].as_str().unwrap_or_default());
        let denied = |advice| Err(Error::denied(format!("{}; {advice}", said.trim_end())));
        let advice = match (status.as_u16(), call.if_absent) {
            (200..300, _) if reply.is_object() => return Ok(reply),
            (408 | 429 | 500.., _) => return Err(Error::transient(&said)),
            (401 | 403, _) if self.settings.tokens.is_some() => {
                return denied(
                    "it refuses the issuer's token; check bearer.auth.*, and the client's rights",
                );
            }
            (401 | 403, _) => {
                return denied("check basic.auth.user.info or bearer.auth.token, and its rights");
            }
            (407, _) => return denied("check the user and password in HTTP_PROXY"),
            // A wrong URL gives 404 too, and must not make every record a bad one.
            (404, None) if reply.is_object() && reply["error_code"] != 404 => {
                return Ok(Value::Null);
            }
            (404, Some(advice)) => advice,
            (409, _) => "write to another subject, or relax this one's compatibility level",
            (422, _) => "check the subject's mode and the schema's names",
            _ => "check schema.registry.url",
        };
        Err(Error::fatal(format!("{}; {advice}", said.trim_end())))
    }

    async fn client(&self) -> Result<Client> {
        if let Some(client) = lock(&self.client).clone() {
            return Ok(client);
        }
        let settings = self.settings.clone();
        let client = blocking(move || new_client(&settings)).await?;
        Ok(lock(&self.client).insert(client).clone())
    }
}

fn new_client(settings: &Settings) -> Result<Client> {
    let uses_tls = settings.endpoints.iter().any(|endpoint| endpoint.url.scheme() == "https");
    https::client(&settings.tls, uses_tls, |mut builder| {
        if let Some(proxy) = &settings.proxy {
            builder = builder.proxy(proxy.clone());
        }
        if let Some(timeout) = settings.connect_timeout {
            builder = builder.connect_timeout(timeout);
        }
        builder.timeout(settings.timeout).default_headers(settings.headers.clone())
    })
}

#[async_trait]
impl SchemaService for Registry {
    async fn definition(&self, id: &str) -> Result<Option<SchemaDefinition>> {
        let about = &format!("schema {id}");
        match self
            .call(Call { path: &["schemas", "ids", id], body: None, about, if_absent: None })
            .await?
        {
            Value::Null => Ok(None),
            reply => self.with_references(&reply).await.map(Some),
        }
    }
}

const REGISTER_IT: &str = "register the schema, or set auto.register.schemas=true";

fn id_in(reply: &Value) -> Result<i32> {
    let id = reply["id"].as_i64().and_then(|id| id.try_into().ok());
    id.ok_or_else(|| {
        Error::fatal("the Schema Registry's reply holds no id; check schema.registry.url")
    })
}

fn text_in(reply: &Value) -> Result<String> {
    let text = reply["schema"].as_str().map(Into::into);
    text.ok_or_else(|| {
        Error::fatal("the Schema Registry's reply holds no schema; check schema.registry.url")
    })
}
