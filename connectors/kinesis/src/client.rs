//! The calls that the source makes about one stream. None is retried here.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};

use aws_config::sts::AssumeRoleProvider;
use aws_config::timeout::TimeoutConfig;
use aws_config::{BehaviorVersion, ConfigLoader, Region};
use aws_sdk_kinesis::config::interceptors::BeforeDeserializationInterceptorContextRef;
use aws_sdk_kinesis::config::retry::RetryConfig;
use aws_sdk_kinesis::config::{ConfigBag, Credentials, Intercept, RuntimeComponents};
use aws_sdk_kinesis::error::{BoxError, ProvideErrorMetadata, SdkError};
use aws_sdk_kinesis::operation::get_records::GetRecordsOutput;
use aws_sdk_kinesis::primitives::DateTime;
use aws_sdk_kinesis::types::ShardIteratorType;
use aws_smithy_http_client::tls::{Provider, rustls_provider::CryptoMode};
use aws_smithy_http_client::{Builder, Connector};
use offtake_core::{Error, Result, lock};

use crate::failure::Failure;
use crate::lineage::{Resume, Shard};
use crate::settings::Settings;

pub struct Stream {
    pub settings: Arc<Settings>,
    client: aws_sdk_kinesis::Client,
    /// Credentials that once worked and now do not are probably being renewed.
    has_worked: AtomicBool,
}

impl Stream {
    pub async fn connect(settings: Arc<Settings>) -> Self {
        let shared = loader(&settings).load().await;
        let mut config = aws_sdk_kinesis::config::Builder::from(&shared);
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

    pub async fn list_shards(&self) -> Result<Vec<Shard>> {
        let mut shards = Vec::new();
        let mut request = self.client.list_shards().stream_name(&self.settings.stream);
        loop {
            let page = self.judge("ListShards", request.send().await)?;
            shards.extend(page.shards.into_iter().flatten().map(|shard| {
                Shard {
                    parents: shard
                        .parent_shard_id
                        .into_iter()
                        .chain(shard.adjacent_parent_shard_id)
                        .collect(),
                    id: shard.shard_id,
                }
            }));
            match page.next_token {
                // The service refuses any other parameter beside a token.
                Some(token) => request = self.client.list_shards().next_token(token),
                None => return Ok(shards),
            }
        }
    }

    /// When the stream was created, which tells it from an earlier one of the same name.
    pub async fn created_at(&self) -> Result<Option<i64>> {
        let request = self.client.describe_stream_summary().stream_name(&self.settings.stream);
        match self.judge("DescribeStreamSummary", request.send().await) {
            Ok(reply) => Ok(reply
                .stream_description_summary
                .map(|summary| summary.stream_creation_timestamp.secs())),
            Err(failure) if failure.is("AccessDeniedException") => {
                tracing::warn!(
                    "without the kinesis:DescribeStreamSummary permission, a recreated stream goes unnoticed"
                );
                Ok(None)
            }
            Err(failure) => Err(failure.into()),
        }
    }

    /// The service's own time in epoch milliseconds, rounded down to a second.
    pub async fn clock(&self) -> Result<i64> {
        let date = DateHeader::default();
        let request = self.client.list_shards().stream_name(&self.settings.stream).max_results(1);
        self.judge("ListShards", request.customize().interceptor(date.clone()).send().await)?;
        let date =
            lock(&date.0).take().and_then(|date| chrono::DateTime::parse_from_rfc2822(&date).ok());
        date.map(|date| date.timestamp_millis()).ok_or_else(|| {
            Error::fatal("the endpoint's replies carry no Date, so LATEST cannot be fixed to a time; use kinesis.position=AT_TIMESTAMP")
        })
    }

    /// `None` if the shard has nothing left.
    pub async fn iterator(&self, shard: &str, resume: &Resume) -> Result<Option<String>, Failure> {
        let request =
            self.client.get_shard_iterator().stream_name(&self.settings.stream).shard_id(shard);
        let request = match resume {
            Resume::TrimHorizon => request.shard_iterator_type(ShardIteratorType::TrimHorizon),
            Resume::At(millis) => request
                .shard_iterator_type(ShardIteratorType::AtTimestamp)
                .timestamp(DateTime::from_millis(*millis)),
            Resume::After(sequence) => request
                .shard_iterator_type(ShardIteratorType::AfterSequenceNumber)
                .starting_sequence_number(sequence),
        };
        Ok(self.judge("GetShardIterator", request.send().await)?.shard_iterator)
    }

    pub async fn records(&self, iterator: &str) -> Result<GetRecordsOutput, Failure> {
        let request =
            self.client.get_records().shard_iterator(iterator).limit(self.settings.record_limit);
        self.judge("GetRecords", request.send().await)
    }

    fn judge<T, E>(&self, call: &str, outcome: Result<T, SdkError<E>>) -> Result<T, Failure>
    where
        E: ProvideErrorMetadata + std::error::Error + 'static,
    {
        let has_worked = self.has_worked.fetch_or(outcome.is_ok(), Ordering::Relaxed);
        outcome.map_err(|error| Failure::new(call, &self.settings, &error, has_worked))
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
        loader = loader.http_client(Builder::new().build_with_connector_fn(
            move |timeouts, components| {
                let mut builder = Connector::builder().proxy_config(proxy.clone());
                builder.set_connector_settings(timeouts.cloned());
                builder.set_sleep_impl(components.and_then(RuntimeComponents::sleep_impl));
                builder.tls_provider(Provider::Rustls(CryptoMode::AwsLc)).build()
            },
        ));
    }
    loader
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
