//! Calls a service of AWS that speaks JSON. Signing a few calls here spares the build a very large
//! SDK crate for each service.

use std::time::Duration;

use aws_credential_types::provider::ProvideCredentials;
use aws_sigv4::http_request::{SignableBody, SignableRequest, SigningSettings, sign};
use aws_sigv4::sign::v4::SigningParams;
use aws_smithy_runtime_api::client::orchestrator::HttpRequest;
use aws_smithy_types::body::SdkBody;
use aws_smithy_types::byte_stream::ByteStream;
use offtake_core::config::{Config, Key, Problems, text};
use offtake_core::{Error, Result, causes};
use serde_json::Value;
use url::Url;

use crate::{Http, Login, Network, ServiceClock, credentials_error, is_denial_code};

#[derive(Clone, Copy)]
pub struct JsonService {
    /// As its host, its signatures and IAM's actions spell it.
    pub name: &'static str,
    /// What precedes the action in `X-Amz-Target`.
    pub target: &'static str,
    /// The error for something that does not exist.
    pub not_found: &'static str,
    /// The errors, besides throttling, that may pass by themselves.
    pub transient: &'static [&'static str],
}

/// For rare calls. Each gets new credentials and a new connection, so neither can have gone stale.
pub struct JsonClient {
    service: JsonService,
    endpoint: Option<Url>,
    login: Login,
    timeout: Duration,
    clock: ServiceClock,
}

impl JsonClient {
    /// `settings` hold the two keys. The region is only checked here; `login` carries it.
    pub fn plan(
        service: JsonService,
        login: Login,
        timeout: Duration,
        settings: &Config,
        [region, endpoint]: [&Key; 2],
        problems: &mut Problems,
    ) -> Self {
        let name = settings.text(region).unwrap_or_default();
        if !name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'-') {
            problems.invalid(settings, region, "a region such as eu-west-1");
        }
        let is_plain =
            |url: &Url| matches!(url.scheme(), "http" | "https") && url.password().is_none();
        let url = settings.text(endpoint).and_then(|url| Url::parse(url).ok()).filter(is_plain);
        if settings.is_set(endpoint) && url.is_none() {
            problems.invalid(settings, endpoint, "an http:// or https:// URL");
        }
        Self { service, endpoint: url, login, timeout, clock: ServiceClock::default() }
    }

    /// Null if what it names does not exist.
    pub async fn call(&self, action: &str, body: &Value) -> Result<Value> {
        let outcome = tokio::time::timeout(self.timeout, self.exchange(action, body)).await;
        outcome.unwrap_or_else(|_| Err(Error::transient("it did not answer")))
    }

    async fn exchange(&self, action: &str, body: &Value) -> Result<Value> {
        let network = Network::new(None)?;
        let request = self.request(&network, action, body.to_string()).await?;
        let response = Http::new(network, self.clock.clone()).send(request).await;
        let response = response.map_err(|error| Error::transient(causes(&error)))?;
        let status = response.status().as_u16();
        let reply = read_json(response.into_body()).await?;
        let kind =
            reply["__type"].as_str().unwrap_or_default().rsplit('#').next().unwrap_or_default();
        let message = reply["Message"].as_str().or(reply["message"].as_str()).unwrap_or_default();
        // The service quotes the whole request, with its token, after a signature that it refuses.
        let said = format!("{status} {kind} {:.300}", message.lines().next().unwrap_or_default());
        let name = self.service.name;
        let advice =
            format!("check the region, the credentials and their right to {name}:{action}");
        match (status, kind) {
            (200..300, _) if reply.is_object() => Ok(reply),
            _ if kind == self.service.not_found => Ok(Value::Null),
            (408 | 429 | 500.., _) | (_, "ThrottlingException") => Err(Error::transient(said)),
            _ if self.service.transient.contains(&kind) => Err(Error::transient(said)),
            _ if is_denial_code(kind) || matches!(status, 401 | 403 | 407) => {
                Err(Error::denied(format!("{said}; {advice}")))
            }
            _ => Err(Error::fatal(format!("{said}; {advice}"))),
        }
    }

    async fn request(&self, network: &Network, action: &str, body: String) -> Result<HttpRequest> {
        let to_sts = Http::new(network.clone(), ServiceClock::default());
        let aws = self.login.load(&to_sts, self.timeout).await;
        let region = aws.region().map(ToString::to_string);
        let region =
            region.ok_or_else(|| Error::fatal("no region is set; set one, or AWS_REGION"))?;
        let provider = aws.credentials_provider().ok_or_else(|| Error::denied("no credentials"))?;
        let credentials = provider.provide_credentials().await;
        let identity = credentials.map_err(|error| credentials_error(&error))?.into();
        let name = self.service.name;
        let domain = if region.starts_with("cn-") { "amazonaws.com.cn" } else { "amazonaws.com" };
        let given = self.endpoint.as_ref().map(Url::as_str).or(aws.endpoint_url());
        let url = given.map_or_else(|| format!("https://{name}.{region}.{domain}/"), Into::into);

        let parameters = SigningParams::builder().identity(&identity).region(&region).name(name);
        let parameters = parameters.time(self.clock.time()).settings(SigningSettings::default());
        let parameters = parameters.build().map_err(Error::fatal)?;
        let target = format!("{}.{action}", self.service.target);
        let headers = [("content-type", "application/x-amz-json-1.1"), ("x-amz-target", &target)];
        let payload = SignableBody::Bytes(body.as_bytes());
        let signable = SignableRequest::new("POST", &url, headers.into_iter(), payload);
        let signed =
            sign(signable.map_err(Error::fatal)?, &parameters.into()).map_err(Error::fatal)?;

        let mut request = HttpRequest::new(SdkBody::from(body));
        request.set_method("POST").map_err(Error::fatal)?;
        request.set_uri(url).map_err(Error::fatal)?;
        for (name, value) in headers.into_iter().chain(signed.output().headers()) {
            let added = request.headers_mut().try_insert(name.to_owned(), value.to_owned());
            added
                .map_err(|_| Error::fatal("the credentials hold a character that no header may"))?;
        }
        Ok(request)
    }
}

/// Null if the body is not JSON.
async fn read_json(body: SdkBody) -> Result<Value> {
    let (mut chunks, mut bytes) = (ByteStream::new(body), Vec::new());
    while let Some(chunk) = chunks.next().await {
        bytes.extend_from_slice(&chunk.map_err(|error| Error::transient(causes(&error)))?);
        if bytes.len() > text::MAX_BYTES {
            return Err(Error::fatal("its reply is larger than 1 MiB; check its URL"));
        }
    }
    Ok(serde_json::from_slice(&bytes).unwrap_or_default())
}
