//! The floor: reads with the product's clients and hands each payload to librdkafka as it is.
//! It encodes nothing, keeps no offsets, and acknowledges without waiting for the broker.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use aws_sdk_kinesis::config::{BehaviorVersion, Credentials, Region};
use aws_sdk_kinesis::types::ShardIteratorType;
use axum::http::uri::PathAndQuery;
use bytes::Bytes;
use futures::{StreamExt, stream};
use rdkafka::ClientConfig;
use rdkafka::producer::{BaseRecord, DefaultProducerContext, ThreadedProducer};
use rdkafka::types::RDKafkaErrorCode;
use serde::Deserialize;
use tokio::sync::Semaphore;
use tokio::time::{Instant, sleep, sleep_until};
use tonic::client::Grpc;
use tonic::transport::Endpoint;
use tonic_prost::ProstCodec;

use crate::Result;
use crate::pubsub::Request;

const CALL_SPACING: Duration = Duration::from_millis(205);
const CALLS_AT_ONCE: usize = 4;
const PULL: &str = "/google.pubsub.v1.Subscriber/StreamingPull";
const ACKNOWLEDGE: &str = "/google.pubsub.v1.Subscriber/Acknowledge";

#[derive(Deserialize)]
pub struct Job {
    source: String,
    endpoint: String,
    stream: String,
    topic: String,
    flow_messages: u64,
    flow_bytes: u64,
    /// By librdkafka's names.
    producer: HashMap<String, String>,
}

#[derive(Clone, PartialEq, prost::Message)]
struct Pulled {
    #[prost(message, repeated, tag = "1")]
    received: Vec<Received>,
}

#[derive(Clone, PartialEq, prost::Message)]
struct Received {
    #[prost(bytes = "bytes", tag = "1")]
    ack_id: Bytes,
    #[prost(message, optional, tag = "2")]
    message: Option<Published>,
}

#[derive(Clone, PartialEq, prost::Message)]
struct Published {
    #[prost(bytes = "bytes", tag = "1")]
    data: Bytes,
    #[prost(map = "string, string", tag = "2")]
    attributes: HashMap<String, String>,
}

struct Floor {
    job: Job,
    producer: ThreadedProducer<DefaultProducerContext>,
    calls: Semaphore,
}

/// Runs until it is killed.
pub async fn run(job: Job) -> Result<()> {
    let _ = rustls::crypto::aws_lc_rs::default_provider().install_default();
    let producer = ClientConfig::from_iter(job.producer.clone()).create()?;
    let floor = Arc::new(Floor { job, producer, calls: Semaphore::new(CALLS_AT_ONCE) });
    match floor.job.source.as_str() {
        "kinesis" => floor.read_stream().await,
        _ => tokio::spawn(floor.read_subscription()).await?,
    }
}

impl Floor {
    async fn read_stream(self: Arc<Self>) -> Result<()> {
        let config = aws_sdk_kinesis::Config::builder()
            .behavior_version(BehaviorVersion::latest())
            .region(Region::new("us-east-1"))
            .endpoint_url(&self.job.endpoint)
            .credentials_provider(Credentials::new("bench", "bench", None, None, "bench"));
        let client = aws_sdk_kinesis::Client::from_conf(config.build());
        let listed = client.list_shards().stream_name(&self.job.stream).send().await?;
        let readers = listed.shards.into_iter().flatten().map(async |shard| {
            tokio::spawn(self.clone().read_shard(client.clone(), shard.shard_id)).await?
        });
        futures::future::try_join_all(readers).await.map(drop)
    }

    async fn read_shard(
        self: Arc<Self>,
        client: aws_sdk_kinesis::Client,
        id: String,
    ) -> Result<()> {
        let opening = client.get_shard_iterator().stream_name(&self.job.stream).shard_id(id);
        let opened = opening.shard_iterator_type(ShardIteratorType::TrimHorizon).send().await?;
        let mut iterator = opened.shard_iterator;
        loop {
            let turn = self.calls.acquire().await?;
            let next_call = Instant::now() + CALL_SPACING;
            let page = client.get_records().set_shard_iterator(iterator).send().await?;
            for record in page.records {
                self.produce(record.partition_key.as_deref(), record.data.as_ref()).await?;
            }
            iterator = page.next_shard_iterator;
            drop(turn);
            sleep_until(next_call).await;
        }
    }

    async fn read_subscription(self: Arc<Self>) -> Result<()> {
        let subscription = format!("projects/bench/subscriptions/{}", self.job.stream);
        let first = Request {
            subscription: subscription.clone(),
            max_outstanding_messages: self.job.flow_messages,
            max_outstanding_bytes: self.job.flow_bytes,
            ..Request::default()
        };
        let endpoint = Endpoint::from_shared(self.job.endpoint.clone())?;
        let mut grpc = Grpc::new(endpoint.connect().await?);
        grpc.ready().await?;
        let requests = tonic::Request::new(stream::iter([first]).chain(stream::pending()).boxed());
        let codec = ProstCodec::<Request, Pulled>::default();
        let mut pages =
            grpc.streaming(requests, PathAndQuery::from_static(PULL), codec).await?.into_inner();
        loop {
            let page = pages.message().await?.ok_or("the stream ended")?;
            let mut ack = Request { subscription: subscription.clone(), ..Request::default() };
            for Received { ack_id, message } in page.received {
                let Published { data, attributes } = message.unwrap_or_default();
                self.produce(attributes.get("key").map(String::as_str), &data).await?;
                ack.ack_ids.push(ack_id);
            }
            let (mut grpc, method) = (grpc.clone(), PathAndQuery::from_static(ACKNOWLEDGE));
            // A lost acknowledgement stalls the run, which the script notices.
            tokio::spawn(async move {
                grpc.ready().await.ok()?;
                let codec = ProstCodec::<Request, ()>::default();
                grpc.unary(tonic::Request::new(ack), method, codec).await.ok()
            });
        }
    }

    async fn produce(&self, key: Option<&str>, payload: &[u8]) -> Result<()> {
        let key = key.unwrap_or_default();
        loop {
            match self.producer.send(BaseRecord::to(&self.job.topic).key(key).payload(payload)) {
                Ok(()) => return Ok(()),
                Err((error, _))
                    if error.rdkafka_error_code() == Some(RDKafkaErrorCode::QueueFull) =>
                {
                    sleep(Duration::from_millis(2)).await;
                }
                Err((error, _)) => return Err(error.into()),
            }
        }
    }
}
