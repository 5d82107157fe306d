//! Strimzi's providers of Kubernetes Secrets and ConfigMaps, read with the pod's service account.

use std::path::PathBuf;

use async_trait::async_trait;
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use offtake_core::config::{self, Config, Key, Problems, text};
use offtake_core::{Error, Result, causes};
use reqwest::{Certificate, Client, Response};
use serde_json::Value;

use super::CLASS;
use super::remote::{Service, TIMEOUT};

pub const SECRETS: &str = "io.strimzi.kafka.KubernetesSecretConfigProvider";
pub const CONFIG_MAPS: &str = "io.strimzi.kafka.KubernetesConfigMapConfigProvider";

const ACCOUNT: Key = Key::path(
    "param.service.account.dir",
    "The folder with the service account's `token`, `ca.crt` and `namespace`.",
)
.or("/var/run/secrets/kubernetes.io/serviceaccount");
/// A resource holds at most 1 MiB, which base64 and `kubectl`'s copy in an annotation enlarge.
const MAX_REPLY_BYTES: usize = 4 << 20;

pub struct Kubernetes {
    /// As the API and a Role spell it.
    resource: &'static str,
    is_base64: bool,
    account: PathBuf,
}

impl Kubernetes {
    pub fn new(class: &str, settings: &Config, problems: &mut Problems) -> Self {
        config::check(settings, &[&CLASS, &ACCOUNT], problems);
        Self {
            resource: if class == SECRETS { "secrets" } else { "configmaps" },
            is_base64: class == SECRETS,
            account: settings.text(&ACCOUNT).unwrap_or_default().into(),
        }
    }

    /// Read at each call, since the kubelet replaces the token every hour.
    fn account_file(&self, name: &str) -> Result<String> {
        let path = self.account.join(name);
        let content = text::read_secret(&path).map_err(|cause| {
            let advice = "the pod needs automountServiceAccountToken";
            Error::denied(format!("{} {cause}; {advice}", path.display()))
        })?;
        Ok(content.trim().to_owned())
    }

    fn client(&self) -> Result<Client> {
        let authorities = Certificate::from_pem_bundle(self.account_file("ca.crt")?.as_bytes());
        Client::builder()
            .timeout(TIMEOUT)
            .redirect(reqwest::redirect::Policy::none())
            .tls_certs_only(authorities.map_err(failed)?)
            .build()
            .map_err(failed)
    }
}

#[async_trait]
impl Service for Kubernetes {
    fn request(&self, path: &str, key: &str) -> Result<Value, String> {
        if key.is_empty() || path.split('/').count() > 2 || !path.split('/').all(is_name) {
            return Err(
                "expected <namespace>/<name>:<key>, or <name>:<key>, after the provider".into()
            );
        }
        Ok(path.into())
    }

    async fn fetch(&self, request: &Value) -> Result<Value> {
        let server = server()?;
        let path = request.as_str().unwrap_or_default();
        let (namespace, name) = match path.split_once('/') {
            Some((namespace, name)) => (namespace.to_owned(), name),
            None => (self.account_file("namespace")?, path),
        };
        let resource = self.resource;
        let url = format!("{server}/api/v1/namespaces/{namespace}/{resource}/{name}");
        let request = self.client()?.get(url).bearer_auth(self.account_file("token")?);
        let response = request.send().await.map_err(failed)?;
        match response.status().as_u16() {
            200 => data_of(response).await,
            404 => Err(Error::fatal(format!(
                "{name} is not among the {resource} of namespace {namespace}"
            ))),
            401 => Err(Error::denied("Kubernetes does not accept the service account's token")),
            403 => Err(Error::denied(format!(
                "the pod's service account needs a Role that may get {resource}/{name} in namespace {namespace}"
            ))),
            status => Err(Error::transient(format!("the Kubernetes API answered {status}"))),
        }
    }

    fn value_in(&self, data: &Value, key: &str) -> Result<String, String> {
        let value = data[key].as_str().ok_or("it has no such key")?;
        if !self.is_base64 {
            return Ok(value.into());
        }
        let text = BASE64_STANDARD.decode(value).ok().and_then(|own| String::from_utf8(own).ok());
        text.ok_or_else(|| "its value is not UTF-8 text".into())
    }
}

/// What Kubernetes allows in a name, none of which leads to another URL.
fn is_name(name: &str) -> bool {
    let is_allowed = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit();
    name.starts_with(is_allowed) && name.chars().all(|c| is_allowed(c) || c == '-' || c == '.')
}

fn server() -> Result<String> {
    let variable = |name| std::env::var(name).ok().filter(|value| !value.is_empty());
    let host = variable("KUBERNETES_SERVICE_HOST").ok_or_else(|| {
        Error::fatal("KUBERNETES_SERVICE_HOST is not set; this provider works only in a pod")
    })?;
    let host = if host.contains(':') { format!("[{host}]") } else { host };
    Ok(format!(
        "https://{host}:{}",
        variable("KUBERNETES_SERVICE_PORT").as_deref().unwrap_or("443")
    ))
}

async fn data_of(mut response: Response) -> Result<Value> {
    let mut body = Vec::new();
    while let Some(chunk) = response.chunk().await.map_err(failed)? {
        body.extend_from_slice(&chunk);
        if body.len() > MAX_REPLY_BYTES {
            return Err(Error::fatal("the Kubernetes API's reply is larger than 4 MiB"));
        }
    }
    match serde_json::from_slice(&body) {
        Ok(Value::Object(mut resource)) => Ok(resource.remove("data").unwrap_or_default()),
        _ => Err(Error::transient("the Kubernetes API's reply is not a resource")),
    }
}

fn failed(error: reqwest::Error) -> Error {
    Error::transient(format!("cannot reach the Kubernetes API: {}", causes(&error)))
}
