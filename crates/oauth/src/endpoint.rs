//! The call to a token endpoint, as in RFC 6749.

use std::collections::BTreeMap;
use std::time::Duration;

use offtake_core::config::{self, Config, Problems, text};
use offtake_core::secrets::HIDDEN;
use offtake_core::{Error, Result, blocking, causes};
use offtake_java::{https, ssl};
use reqwest::header::{ACCEPT, CONTENT_TYPE};
use reqwest::{Response, StatusCode};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use url::{Url, form_urlencoded};

use crate::{Credential, Token};

const TIMEOUT: Duration = Duration::from_secs(10);

/// A token endpoint, and what to ask of it. It holds secrets, so it has no `Debug`.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Endpoint {
    url: String,
    /// The client's id and secret, as they go into the `Authorization` header.
    pub(crate) client: Option<(String, String)>,
    parameters: Vec<(String, String)>,
    secret_parameters: Vec<(String, Credential)>,
    /// Java's `ssl.*` settings.
    tls: BTreeMap<String, String>,
    pub(crate) timeout: Duration,
    pub(crate) longest_lifetime: Option<Duration>,
}

impl Endpoint {
    /// `None` unless `url` is an HTTP or HTTPS one.
    pub fn new(url: &str, grant_type: &str) -> Option<Self> {
        let url = Url::parse(url).ok().filter(|url| matches!(url.scheme(), "http" | "https"))?;
        Some(Self {
            url: url.into(),
            client: None,
            parameters: vec![("grant_type".into(), grant_type.into())],
            secret_parameters: Vec::new(),
            tls: BTreeMap::new(),
            timeout: TIMEOUT,
            longest_lifetime: None,
        })
    }

    pub(crate) fn add(&mut self, name: &str, value: Option<&str>) {
        self.parameters.extend(value.map(|value| (name.into(), value.into())));
    }

    pub fn add_secret(&mut self, name: &str, value: Credential) {
        self.secret_parameters.push((name.into(), value));
    }

    /// Takes the `ssl.*` settings among `options`, and reports what is wrong with them.
    pub(crate) fn secure(&mut self, options: &Config, problems: &mut Problems) {
        let tls = options.with_prefixes(&["ssl."]);
        config::check(&tls, &ssl::KEYS.iter().collect::<Vec<_>>(), problems);
        https::check(&tls, problems);
        self.tls = tls.values().clone();
    }

    /// The URL, less any part that may hold a secret.
    pub(crate) fn place(&self) -> String {
        let short = |url: Url| url.origin().ascii_serialization() + url.path();
        Url::parse(&self.url).map(short).unwrap_or_default()
    }

    pub(crate) async fn fetch(&self) -> Result<Token> {
        let (tls, uses_tls) = (Config::from_iter(self.tls.clone()), self.url.starts_with("https"));
        let http = blocking(move || https::client(&tls, uses_tls, |builder| builder)).await?;
        let (mut form, mut secrets) = (self.parameters.clone(), Vec::new());
        for (name, credential) in &self.secret_parameters {
            let secret = credential.read().await?;
            form.push((name.clone(), secret.clone()));
            secrets.push(secret);
        }
        let body = form_urlencoded::Serializer::new(String::new()).extend_pairs(form).finish();
        let mut request = http
            .post(&self.url)
            .header(ACCEPT, "application/json")
            .header(CONTENT_TYPE, "application/x-www-form-urlencoded")
            .body(body);
        if let Some((id, secret)) = &self.client {
            request = request.basic_auth(id, Some(secret));
            secrets.push(secret.clone());
        }
        let response = request.send().await.map_err(unreachable)?;
        let status = response.status();
        let reply = read_json(response).await?;
        if !status.is_success() {
            return Err(refusal(status, &reply, &secrets));
        }
        let mut token = token_in(&reply)?;
        token.lifetime = token.lifetime.min(self.longest_lifetime.unwrap_or(Duration::MAX));
        Ok(token)
    }
}

fn token_in(reply: &Value) -> Result<Token> {
    // Kafka's handler also settles for an ID token.
    let Some(value) = reply["access_token"].as_str().or(reply["id_token"].as_str()) else {
        return Err(Error::denied("its reply holds no access_token; check the URL"));
    };
    // Microsoft's first version writes the number as text.
    let seconds = &reply["expires_in"];
    let seconds = seconds.as_u64().or_else(|| seconds.as_str()?.parse().ok());
    Token::new(value, seconds.filter(|seconds| *seconds > 0).map(Duration::from_secs))
        .map_err(|cause| Error::denied(format!("the token that it gave {cause}")))
}

fn refusal(status: StatusCode, reply: &Value, secrets: &[String]) -> Error {
    let parts = ["error", "error_description"].map(|name| reply[name].as_str().unwrap_or_default());
    let mut said = parts.join(" ").replace(char::is_control, " ");
    // An issuer may repeat what it was sent.
    for secret in secrets.iter().filter(|secret| !secret.is_empty()) {
        said = said.replace(secret, HIDDEN);
    }
    let said = format!("{status} {said:.300}");
    let advice = match status.as_u16() {
        408 | 429 | 500.. => return Error::transient(said.trim_end()),
        400 | 401 | 403 => "check the client's id, its credentials and the scope",
        407 => "check the user and password in HTTP_PROXY",
        _ => "check the URL",
    };
    Error::denied(format!("{}; {advice}", said.trim_end()))
}

/// Null if the body is not JSON.
async fn read_json(mut response: Response) -> Result<Value> {
    let mut body = Vec::new();
    while let Some(chunk) = response.chunk().await.map_err(unreachable)? {
        body.extend_from_slice(&chunk);
        if body.len() > text::MAX_BYTES {
            return Err(Error::denied("its reply is larger than 1 MiB; check the URL"));
        }
    }
    Ok(serde_json::from_slice(&body).unwrap_or_default())
}

fn unreachable(error: reqwest::Error) -> Error {
    let cause = causes(&error.without_url());
    if cause.contains("invalid peer certificate") {
        return Error::denied(format!("{cause}; give this login a trust store that accepts it"));
    }
    Error::transient(cause)
}
