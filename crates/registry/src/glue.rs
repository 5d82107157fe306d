//! AWS Glue's Schema Registry. Its four calls are signed here, which spares the build a very large SDK crate.

use async_trait::async_trait;
use aws_credential_types::provider::ProvideCredentials;
use aws_sigv4::http_request::{SignableBody, SignableRequest, SigningSettings, sign};
use aws_sigv4::sign::v4::SigningParams;
use aws_smithy_runtime_api::client::orchestrator::HttpRequest;
use aws_smithy_types::body::SdkBody;
use aws_smithy_types::byte_stream::ByteStream;
use offtake_aws::{Http, Login, Network, ServiceClock, credentials_error, is_denial_code};
use offtake_core::config::{Config, Key, Problems, text};
use offtake_core::{Error, Result, SchemaDefinition, SchemaFormat, SchemaService, causes};
use serde_json::{Value, json};
use url::Url;

use crate::TIMEOUT;

/// A schema is asked for once, so calls are rare. Each gets new credentials and a new connection,
/// and neither can have gone stale.
pub struct Glue {
    region: String,
    endpoint: Option<Url>,
    login: Login,
    clock: ServiceClock,
}

/// Where a schema is registered.
pub struct GlueSubject {
    pub registry: String,
    /// With none, it is the topic's.
    pub name: Option<String>,
    pub registers: bool,
    pub compatibility: &'static str,
    pub description: Option<String>,
}

impl Glue {
    /// `settings` hold the two keys, and `connector` the credentials.
    pub fn plan(
        settings: &Config,
        [region, endpoint]: [&Key; 2],
        connector: &Config,
        problems: &mut Problems,
    ) -> Self {
        let name = settings.string(region).unwrap_or_default();
        if !name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'-') {
            problems.invalid(settings, region, "a region such as eu-west-1");
        }
        let is_plain =
            |url: &Url| matches!(url.scheme(), "http" | "https") && url.password().is_none();
        let url = settings.text(endpoint).and_then(|url| Url::parse(url).ok()).filter(is_plain);
        if settings.is_set(endpoint) && url.is_none() {
            problems.invalid(settings, endpoint, "an http:// or https:// URL");
        }
        let login = Login::of(connector, &name);
        Self { region: name, endpoint: url, login, clock: ServiceClock::default() }
    }

    /// The id of the version that has this Avro schema.
    pub async fn version_of(
        &self,
        subject: &GlueSubject,
        topic: &str,
        schema: &str,
    ) -> Result<String> {
        let name = subject.name.as_deref().unwrap_or(topic);
        let version = json!({"SchemaId": {"RegistryName": subject.registry, "SchemaName": name}, "SchemaDefinition": schema});
        let mut reply = self.call("GetSchemaByDefinition", &version).await?;
        if reply.is_null() && subject.registers {
            reply = self.call("RegisterSchemaVersion", &version).await?;
        }
        if reply.is_null() && subject.registers {
            let first = json!({
                "RegistryId": {"RegistryName": subject.registry},
                "SchemaName": name,
                "DataFormat": SchemaFormat::Avro.name(),
                "Compatibility": subject.compatibility,
                "Description": subject.description.as_deref().unwrap_or_default(),
                "SchemaDefinition": schema,
            });
            reply = self.call("CreateSchema", &first).await?;
        }
        let place = format!("schema {name} in Glue's registry {}", subject.registry);
        match (
            reply["SchemaVersionId"].as_str(),
            reply["Status"].as_str().or(reply["SchemaVersionStatus"].as_str()),
        ) {
            (None, _) if subject.registers => {
                Err(Error::fatal(format!("cannot create {place}; create that registry")))
            }
            (None, _) => Err(Error::fatal(format!(
                "{place} has no such version; register it, or set schemaAutoRegistrationEnabled=true: {schema}"
            ))),
            (_, Some("PENDING")) => {
                Err(Error::transient(format!("{place} is still being checked")))
            }
            (_, Some("FAILURE" | "DELETING")) => Err(Error::fatal(format!(
                "{place} refused the new version; set another schemaName, or relax its compatibility"
            ))),
            (Some(id), _) => Ok(id.into()),
        }
    }

    /// Null if what it names does not exist.
    async fn call(&self, action: &str, body: &Value) -> Result<Value> {
        let asking = async {
            let network = Network::new(None)?;
            let request = self.request(&network, action, body.to_string()).await?;
            let response = Http::new(network, self.clock.clone()).send(request).await;
            let response = response.map_err(|error| Error::transient(causes(&error)))?;
            let status = response.status().as_u16();
            let reply = read_json(response.into_body()).await?;
            let kind =
                reply["__type"].as_str().unwrap_or_default().rsplit('#').next().unwrap_or_default();
            let message =
                reply["Message"].as_str().or(reply["message"].as_str()).unwrap_or_default();
            // The service quotes the whole request, with its token, after a signature that it refuses.
            let said =
                format!("{status} {kind} {:.300}", message.lines().next().unwrap_or_default());
            let advice =
                format!("check the region, the credentials and their right to glue:{action}");
            match (status, kind) {
                (200..300, _) if reply.is_object() => Ok(reply),
                (_, "EntityNotFoundException") => Ok(Value::Null),
                (408 | 429 | 500.., _)
                | (_, "ThrottlingException" | "OperationTimeoutException")
                | (_, "AlreadyExistsException" | "ConcurrentModificationException") => {
                    Err(Error::transient(said))
                }
                _ if is_denial_code(kind) || matches!(status, 401 | 403 | 407) => {
                    Err(Error::denied(format!("{said}; {advice}")))
                }
                _ => Err(Error::fatal(format!("{said}; {advice}"))),
            }
        };
        let outcome = tokio::time::timeout(TIMEOUT, asking).await;
        let outcome = outcome.unwrap_or_else(|_| Err(Error::transient("it did not answer")));
        outcome.map_err(|error| {
            Error::new(error.kind, format!("Glue's {action} in {}: {error}", self.region))
        })
    }

    async fn request(&self, network: &Network, action: &str, body: String) -> Result<HttpRequest> {
        let to_sts = Http::new(network.clone(), ServiceClock::default());
        let aws = self.login.load(&to_sts, TIMEOUT).await;
        let provider = aws.credentials_provider().ok_or_else(|| Error::denied("no credentials"))?;
        let credentials = provider.provide_credentials().await;
        let identity = credentials.map_err(|error| credentials_error(&error))?.into();
        let domain =
            if self.region.starts_with("cn-") { "amazonaws.com.cn" } else { "amazonaws.com" };
        let given = self.endpoint.as_ref().map(Url::as_str).or(aws.endpoint_url());
        let url =
            given.map_or_else(|| format!("https://glue.{}.{domain}/", self.region), Into::into);

        let parameters =
            SigningParams::builder().identity(&identity).region(&self.region).name("glue");
        let parameters = parameters.time(self.clock.time()).settings(SigningSettings::default());
        let parameters = parameters.build().map_err(Error::fatal)?;
        let target = format!("AWSGlue.{action}");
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

#[async_trait]
impl SchemaService for Glue {
    async fn definition(&self, id: &str) -> Result<Option<SchemaDefinition>> {
        let reply = self.call("GetSchemaVersion", &json!({"SchemaVersionId": id})).await?;
        let format = reply["DataFormat"]
            .as_str()
            .and_then(SchemaFormat::named)
            .unwrap_or(SchemaFormat::Avro);
        Ok(reply["SchemaDefinition"].as_str().map(|text| SchemaDefinition {
            format,
            text: text.into(),
            references: Vec::new(),
        }))
    }
}
