//! The calls that the source makes about one stream. None is retried here.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};

use aws_config::sts::AssumeRoleProvider;
use aws_config::timeout::TimeoutConfig;
use aws_config::{BehaviorVersion, ConfigLoader, Region};
use aws_sdk_kinesis::config::interceptors::BeforeDeserializationInterceptorContextRef;
use aws_sdk_kinesis::config::retry::RetryConfig;
use aws_sdk_kinesis::config::{
    ConfigBag, Credentials, Intercept, RuntimeComponents, SharedHttpClient,
    StalledStreamProtectionConfig,
};
use aws_sdk_kinesis::error::{BoxError, ProvideErrorMetadata, SdkError};
use aws_sdk_kinesis::operation::list_shards::builders::ListShardsFluentBuilder;
use aws_sdk_kinesis::primitives::DateTime;
use aws_sdk_kinesis::types::ShardIteratorType;
use aws_smithy_http_client::proxy::ProxyConfig;
use aws_smithy_http_client::tls::{Provider, rustls_provider::CryptoMode};
use aws_smithy_http_client::{Builder, Connector};
use offtake_core::{Error, Result, TaskMetrics, lock};

use crate::body::{Body, BodyTaker};
use crate::failure::CallError;
use crate::lineage::{Resume, Shard};
use crate::progress::Identity;
use crate::settings::Settings;

/// What the service says of a stream, as far as the caller may ask.
#[derive(Clone)]
pub struct Description {
    pub identity: Identity,
    pub arn: Option<String>,
    /// Milliseconds.
    pub retention: Option<i64>,
}

impl Description {
    /// The arrival time of the oldest record that the stream can still hold.
    pub fn horizon(&self) -> Option<i64> {
        self.retention.map(|retention| offtake_core::now_millis() - retention)
    }
}

pub struct Stream {
    pub settings: Arc<Settings>,
    pub client: aws_sdk_kinesis::Client,
    /// Credentials that once worked and now do not are probably being renewed.
    has_worked: AtomicBool,
}

impl Stream {
    pub async fn connect(settings: Arc<Settings>) -> Self {
        let shared = loader(&settings).load().await;
        // Every call and read has a timeout. Watching its throughput too would only cost CPU.
        let mut config = aws_sdk_kinesis::config::Builder::from(&shared)
            .stalled_stream_protection(StalledStreamProtectionConfig::disabled());
        if let Some(endpoint) = &settings.endpoint {
            config = config.endpoint_url(endpoint);
        }
        if let Some(role) = &settings.role {
            let sts = match &role.endpoint {
                Some(url) => loader(&settings).endpoint_url(url).load().await,
                None => shared,
            };
            let mut provider = AssumeRoleProvider::builder(&role.arn)
                .session_name(&role.session_name)
                .configure(&sts);
            if let Some(external_id) = &role.external_id {
                provider = provider.external_id(external_id.expose());
            }
            config = config.credentials_provider(provider.build().await);
        }
        let client = aws_sdk_kinesis::Client::from_conf(config.build());
        Self { settings, client, has_worked: AtomicBool::new(false) }
    }

    /// A client with the same credentials and connections of its own.
    pub fn separate_client(&self) -> aws_sdk_kinesis::Client {
        let proxy = self.settings.proxy.clone().unwrap_or_else(ProxyConfig::from_env);
        let config = self.client.config().to_builder().http_client(http_client(proxy));
        aws_sdk_kinesis::Client::from_conf(config.build())
    }

    /// A request takes the stream's name or its ARN, never both.
    fn name(&self) -> Option<String> {
        self.settings.arn.is_none().then(|| self.settings.stream.clone())
    }

    fn arn(&self) -> Option<String> {
        self.settings.arn.clone()
    }

    fn first_listing(&self) -> ListShardsFluentBuilder {
        self.client.list_shards().set_stream_name(self.name()).set_stream_arn(self.arn())
    }

    pub async fn list_shards(&self) -> Result<Vec<Shard>> {
        let mut shards = Vec::new();
        let mut request = self.first_listing();
        loop {
            let page = self.classify("ListShards", request.send().await)?;
            shards.extend(page.shards.into_iter().flatten().map(Shard::from));
            match page.next_token {
                // The service refuses any other parameter beside a token.
                Some(token) => request = self.client.list_shards().next_token(token),
                None => return Ok(shards),
            }
        }
    }

    pub async fn describe(&self, monitor: &TaskMetrics) -> Result<Description> {
        monitor.retry("describing the stream", || self.try_describe()).await
    }

    pub async fn try_describe(&self) -> Result<Description> {
        let request = self.client.describe_stream_summary();
        let request = request.set_stream_name(self.name()).set_stream_arn(self.arn());
        let summary = match self.classify("DescribeStreamSummary", request.send().await) {
            Ok(reply) => reply.stream_description_summary,
            Err(failure) if failure.is("AccessDeniedException") => {
                tracing::warn!(
                    "without the kinesis:DescribeStreamSummary permission, expired records and a recreated stream go unnoticed"
                );
                None
            }
            Err(failure) => return Err(failure.into()),
        };
        let created = summary.as_ref().map(|summary| summary.stream_creation_timestamp.secs());
        let hours = summary.as_ref().map(|summary| i64::from(summary.retention_period_hours));
        Ok(Description {
            identity: Identity { name: self.settings.stream.clone(), created },
            retention: hours.filter(|hours| *hours > 0).map(|hours| hours * 3_600_000),
            arn: summary.map(|summary| summary.stream_arn),
        })
    }

    /// The service's own time in epoch milliseconds, rounded down to a second.
    pub async fn clock(&self) -> Result<i64> {
        let date = DateHeader::default();
        let request = self.first_listing().max_results(1);
        self.classify("ListShards", request.customize().interceptor(date.clone()).send().await)?;
        let date =
            lock(&date.0).take().and_then(|date| chrono::DateTime::parse_from_rfc2822(&date).ok());
        date.map(|date| date.timestamp_millis()).ok_or_else(|| {
            Error::fatal("the endpoint's replies carry no Date, so LATEST cannot be fixed to a time; use kinesis.position=AT_TIMESTAMP")
        })
    }

    /// `None` if the shard has nothing left.
    pub async fn iterator(
        &self,
        shard: &str,
        resume: &Resume,
    ) -> Result<Option<String>, CallError> {
        let request = self.client.get_shard_iterator().shard_id(shard);
        let request = request.set_stream_name(self.name()).set_stream_arn(self.arn());
        let request = match resume {
            Resume::TrimHorizon => request.shard_iterator_type(ShardIteratorType::TrimHorizon),
            Resume::At(millis) => request
                .shard_iterator_type(ShardIteratorType::AtTimestamp)
                .timestamp(DateTime::from_millis(*millis)),
            Resume::After(sequence) => request
                .shard_iterator_type(ShardIteratorType::AfterSequenceNumber)
                .starting_sequence_number(sequence),
        };
        Ok(self.classify("GetShardIterator", request.send().await)?.shard_iterator)
    }

    pub async fn records(&self, iterator: &str) -> Result<Body, CallError> {
        let request =
            self.client.get_records().shard_iterator(iterator).limit(self.settings.record_limit);
        let body = BodyTaker::default();
        let request = request.set_stream_arn(self.arn()).customize().interceptor(body.clone());
        self.classify("GetRecords", request.send().await)?;
        body.take().ok_or_else(|| CallError::transient("GetRecords had no reply"))
    }

    pub fn classify<T, E>(
        &self,
        call: &str,
        outcome: Result<T, SdkError<E>>,
    ) -> Result<T, CallError>
    where
        E: ProvideErrorMetadata + std::error::Error + 'static,
    {
        let has_worked = self.has_worked.fetch_or(outcome.is_ok(), Ordering::Relaxed);
        outcome.map_err(|error| CallError::new(call, &self.settings, &error, has_worked))
    }
}

/// What Kinesis and STS clients have in common.
fn loader(settings: &Settings) -> ConfigLoader {
    let timeouts = TimeoutConfig::builder().operation_attempt_timeout(settings.timeout);
    let mut loader = aws_config::defaults(BehaviorVersion::latest())
        .region(Region::new(settings.region.clone()))
        .timeout_config(timeouts.build())
        .retry_config(RetryConfig::disabled());
    if let Some(key) = &settings.static_key {
        let token = key.session_token.as_ref().map(|token| token.expose().to_owned());
        loader = loader.credentials_provider(Credentials::new(
            key.id.expose(),
            key.secret.expose(),
            token,
            None,
            "config",
        ));
    }
    if let Some(proxy) = settings.proxy.clone() {
        loader = loader.http_client(http_client(proxy));
    }
    loader
}

fn http_client(proxy: ProxyConfig) -> SharedHttpClient {
    Builder::new().build_with_connector_fn(move |timeouts, components| {
        let mut builder = Connector::builder().proxy_config(proxy.clone());
        builder.set_connector_settings(timeouts.cloned());
        builder.set_sleep_impl(components.and_then(RuntimeComponents::sleep_impl));
        builder.tls_provider(Provider::Rustls(CryptoMode::AwsLc)).build()
    })
}

#[derive(Clone, Debug, Default)]
struct DateHeader(Arc<Mutex<Option<String>>>);

impl Intercept for DateHeader {
    fn name(&self) -> &'static str {
        "DateHeader"
    }

    fn read_after_transmit(
        &self,
        context: &BeforeDeserializationInterceptorContextRef<'_>,
        _: &RuntimeComponents,
        _: &mut ConfigBag,
    ) -> Result<(), BoxError> {
        *lock(&self.0) = context.response().headers().get("date").map(str::to_owned);
        Ok(())
    }
}
