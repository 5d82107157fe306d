//! The librdkafka client: it sends whole batches, reports on each, and runs transactions.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use offtake_core::{Backoff, EncodedBatch, Error, Message, Result, TaskMetrics, lock};
use rdkafka::config::RDKafkaLogLevel;
use rdkafka::error::{KafkaError, RDKafkaErrorCode as Code};
use rdkafka::message::{Header, OwnedHeaders};
use rdkafka::producer::{
    BaseRecord, DeliveryResult, Producer as _, ProducerContext, PurgeConfig, ThreadedProducer,
};
use rdkafka::{ClientContext, TopicPartitionList};
use tokio::sync::mpsc::UnboundedSender;
use tokio::time::Instant;

use super::batching::headers_of;
use super::lane::LaneId;
use super::pause::Paused;
use super::refusal::{self, Refusal};
use crate::client::ClientSettings;
use crate::context::without_duration;
use crate::security::msk::msk_iam_tokens;

const SUBJECT: &str = "kafka";
/// How long Kafka may leave a call unanswered before the task's status says so.
const STALL: Duration = Duration::from_secs(10);
const ABORT_TIMEOUT: Duration = Duration::from_secs(2);
/// An abort drops what is queued and then waits for the rest. A message that librdkafka queues again
/// in between is dropped only by the next attempt, so each attempt is short.
const ABORT_ATTEMPT: Duration = Duration::from_millis(50);
const METADATA_BACKOFF: (Duration, Duration) = (Duration::from_millis(10), Duration::from_secs(1));

pub type Client = ThreadedProducer<Callbacks>;

/// What became of a batch.
pub struct DeliveryReport {
    pub lane: LaneId,
    /// Empty if Kafka has the batch. A broker's refusal gives one code for each message, in order.
    pub failures: Vec<Code>,
}

impl DeliveryReport {
    /// Why Kafka does not have the batch. A broker marks the messages that are not at fault.
    pub fn cause(&self) -> Option<Code> {
        let mut codes = self.failures.iter().copied();
        codes.find(|code| *code != Code::InvalidDifferentRecord).or(self.failures.first().copied())
    }

    /// Whether it failed by itself, and not along with its transaction.
    pub fn is_refusal(&self) -> bool {
        self.cause().is_some_and(|code| Refusal::of(code) != Refusal::Withdrawn)
    }
}

/// Each message of a batch holds a share of this, so the last to be reported sends the report.
pub struct Flight {
    lane: LaneId,
    failures: Mutex<Vec<Code>>,
    reports: UnboundedSender<DeliveryReport>,
    _in_use: Arc<()>,
}

impl Drop for Flight {
    fn drop(&mut self) {
        let failures = std::mem::take(&mut *lock(&self.failures));
        let _ = self.reports.send(DeliveryReport { lane: self.lane, failures });
    }
}

pub struct Callbacks {
    monitor: Arc<TaskMetrics>,
    span: tracing::Span,
    /// Whatever waits for a broker holds a clone.
    in_use: Arc<()>,
}

impl ClientContext for Callbacks {
    msk_iam_tokens!();

    fn log(&self, _: RDKafkaLogLevel, facility: &str, message: &str) {
        tracing::debug!(parent: &self.span, "librdkafka: {facility} {message}");
    }

    fn error(&self, error: KafkaError, reason: &str) {
        let _in_task = self.span.enter();
        // Durations are cut so that one cause logs once.
        let cause = without_duration(reason);
        match error.rdkafka_error_code() {
            // The call that fails for it tells the cause.
            Some(Code::Fenced | Code::ProducerFenced | Code::AllBrokersDown) => {}
            // A failure to get a token is reported only once, perhaps before the first record.
            Some(Code::Authentication) => self.monitor.retrying(SUBJECT, cause),
            // An idle producer's connections come and go.
            _ if Arc::strong_count(&self.in_use) == 1 => tracing::debug!("{reason}"),
            _ => self.monitor.retrying(SUBJECT, cause),
        }
    }
}

impl ProducerContext for Callbacks {
    type DeliveryOpaque = Arc<Flight>;

    fn delivery(&self, result: &DeliveryResult<'_>, flight: Arc<Flight>) {
        if let Err((error, _)) = result {
            lock(&flight.failures).push(code_of(error));
        }
    }
}

#[derive(Clone, Copy, Debug)]
pub enum Phase {
    /// Fences every earlier producer of this transactional id, and settles its last transaction.
    Init,
    Begin,
    Commit,
    Abort,
}

/// The messages for one partition.
pub struct ProducerBatch<'a, M> {
    pub lane: LaneId,
    pub topic: &'a str,
    pub messages: M,
}

#[derive(Clone)]
pub struct Producer {
    client: Client,
}

impl Producer {
    pub fn open(settings: &ClientSettings, monitor: &Arc<TaskMetrics>) -> Result<Self> {
        let callbacks = Callbacks {
            monitor: monitor.clone(),
            span: tracing::Span::current(),
            in_use: Arc::default(),
        };
        Ok(Self { client: settings.create(callbacks)? })
    }

    /// Each batch leaves in one request, and gets one report.
    pub fn send<'a, M>(
        &self,
        batches: Vec<ProducerBatch<'a, M>>,
        reports: &UnboundedSender<DeliveryReport>,
    ) where
        M: ExactSizeIterator<Item = (&'a EncodedBatch, &'a Message)>,
    {
        let mut partitions = TopicPartitionList::new();
        for batch in batches.iter().filter(|batch| batch.messages.len() > 1) {
            partitions.add_partition(batch.topic, batch.lane.partition as i32);
        }
        let paused = Paused::new(&self.client, partitions);
        for batch in batches {
            let flight = Arc::new(Flight {
                lane: batch.lane,
                failures: Mutex::default(),
                reports: reports.clone(),
                _in_use: self.client.context().in_use.clone(),
            });
            let queued = match paused {
                Some(_) => self.enqueue(batch, &flight),
                None => Err(Code::UnknownTopicOrPartition),
            };
            lock(&flight.failures).extend(queued.err());
        }
    }

    fn enqueue<'a>(
        &self,
        batch: ProducerBatch<'a, impl Iterator<Item = (&'a EncodedBatch, &'a Message)>>,
        flight: &Arc<Flight>,
    ) -> Result<(), Code> {
        // A partition's messages lie far apart in memory. A loop that does nothing but look them up
        // has its cache misses overlap, where one that also sends would wait for each.
        let mut messages = Vec::with_capacity(batch.messages.size_hint().0);
        for (encoded, message) in batch.messages {
            let mut headers = headers_of(encoded, message).peekable();
            let headers = headers.peek().is_some().then(|| {
                let add = |all: OwnedHeaders, (key, value)| all.insert(Header { key, value });
                headers.fold(OwnedHeaders::new(), add)
            });
            let (key, payload) = (encoded.messages.key(message), encoded.messages.value(message));
            messages.push((key, payload, message.timestamp, headers));
        }
        for (key, payload, timestamp, headers) in messages {
            let record = BaseRecord {
                topic: batch.topic,
                partition: Some(batch.lane.partition as i32),
                key,
                payload,
                timestamp,
                headers,
                delivery_opaque: flight.clone(),
            };
            self.client.send(record).map_err(|(error, _)| code_of(&error))?;
        }
        Ok(())
    }

    /// Waits for the brokers as long as it takes, and a while for a topic that they are creating.
    pub async fn partition_count(&self, topic: &str) -> Result<usize> {
        let mut backoff = Backoff::new(METADATA_BACKOFF.0, METADATA_BACKOFF.1);
        let mut missing_since = None;
        loop {
            match self.ask_for_partition_count(topic).await? {
                Ok(count) => return Ok(count),
                Err(code @ (Code::TopicAuthorizationFailed | Code::InvalidTopic)) => {
                    return Err(refusal::error(topic, code));
                }
                Err(code @ Code::UnknownTopicOrPartition)
                    if missing_since.get_or_insert_with(Instant::now).elapsed() > STALL =>
                {
                    return Err(refusal::error(topic, code));
                }
                Err(_) => backoff.wait().await,
            }
        }
    }

    async fn ask_for_partition_count(&self, topic: &str) -> Result<Result<usize, Code>> {
        let topic = topic.to_owned();
        self.blocking(move |client| {
            let metadata = client.client().fetch_metadata(Some(&topic), STALL);
            let metadata = metadata.map_err(|error| code_of(&error))?;
            let found = metadata.topics().first().ok_or(Code::UnknownTopicOrPartition)?;
            match (found.error(), found.partitions().len()) {
                (Some(error), _) => Err(error.into()),
                (None, 0) => Err(Code::LeaderNotAvailable),
                (None, count) => Ok(count),
            }
        })
        .await
    }

    /// A client that lacks a producer id asks for one each half second, and whenever metadata
    /// arrives. So this makes it ask now.
    pub async fn hasten_producer_id(&self, topic: &str) {
        let _ = self.ask_for_partition_count(topic).await;
    }

    /// Takes a transaction through one phase. A call that merely timed out is repeated, because only
    /// that can tell how a commit went.
    pub async fn transact(&self, phase: Phase) -> Result<()> {
        let (monitor, began) = (&self.client.context().monitor, Instant::now());
        let mut reported_at = None;
        loop {
            let call = move |client: &Client| match phase {
                Phase::Init => client.init_transactions(STALL),
                Phase::Begin => client.begin_transaction(),
                Phase::Commit => commit(client),
                Phase::Abort => client.abort_transaction(ABORT_ATTEMPT),
            };
            match self.blocking(call).await? {
                Ok(()) => break,
                Err(KafkaError::Transaction(cause)) if !cause.is_retriable() => {
                    let failed = || transaction_error(cause.code(), &cause.to_string());
                    return Err(self.fatal_error().unwrap_or_else(failed));
                }
                Err(_) if reported_at.unwrap_or(began).elapsed() < STALL => {}
                Err(_) => {
                    monitor.retrying("transaction", format!("{phase:?} has no answer from Kafka"));
                    reported_at = Some(Instant::now());
                }
            }
        }
        monitor.recovered("transaction");
        self.note_contact();
        Ok(())
    }

    /// Why the open transaction has failed. librdkafka says so only when asked to begin another.
    pub async fn transaction_failure(&self) -> Result<Option<Code>> {
        let refused = self.blocking(|client| client.begin_transaction().err()).await?;
        Ok(refused.map(|error| code_of(&error)))
    }

    /// If this fails, the next owner's start or the broker's timeout aborts it.
    pub async fn abort_if_open(&self) {
        let _ = tokio::time::timeout(ABORT_TIMEOUT, self.transact(Phase::Abort)).await;
    }

    /// What has put this client out of use for good, if anything has.
    pub fn fatal_error(&self) -> Option<Error> {
        self.client.client().fatal_error().map(|(code, reason)| transaction_error(code, &reason))
    }

    pub fn note_contact(&self) {
        self.client.context().monitor.recovered(SUBJECT);
    }

    /// Drops what is still queued, so that it cannot arrive after a successor's records.
    pub async fn abandon(&self) -> Result<()> {
        self.blocking(|client| client.purge(PurgeConfig::default().queue().inflight())).await
    }

    async fn blocking<T: Send + 'static>(
        &self,
        call: impl FnOnce(&Client) -> T + Send + 'static,
    ) -> Result<T> {
        let (client, _in_use) = (self.client.clone(), self.client.context().in_use.clone());
        Ok(tokio::task::spawn_blocking(move || call(&client)).await?)
    }
}

fn commit(client: &Client) -> Result<(), KafkaError> {
    // The last report's messages may be a moment from being freed, and for those the crate's
    // commit would sleep a tenth of a second.
    let started = std::time::Instant::now();
    while client.in_flight_count() > 0 && started.elapsed() < ABORT_TIMEOUT {
        std::thread::sleep(Duration::from_micros(100));
    }
    client.commit_transaction(STALL)
}

pub fn taken_over() -> Error {
    Error::fenced(
        "another worker has started this task and taken over its transactional id; run only one worker, or use a cluster",
    )
}

fn transaction_error(code: Code, reason: &str) -> Error {
    match code {
        Code::Fenced | Code::ProducerFenced => taken_over(),
        Code::TransactionalIdAuthorizationFailed => Error::fatal(
            "grant this producer Write and Describe on the transactional ids <group.id>-<connector>-<task>",
        ),
        Code::ClusterAuthorizationFailed => {
            Error::fatal("Kafka gives this client no producer id; grant it Write on the topic")
        }
        Code::InvalidTransactionTimeout => Error::fatal(
            "transaction.timeout.ms or transaction.boundary.interval.ms is too long for the broker's transaction.max.timeout.ms; lower it",
        ),
        _ => Error::transient(format!("Kafka's producer failed: {reason}")),
    }
}

/// Waits for `delivery`, and says in the task's status if that takes long.
pub async fn noting_stalls<T>(monitor: &TaskMetrics, delivery: impl Future<Output = T>) -> T {
    let mut delivery = std::pin::pin!(delivery);
    if let Ok(outcome) = tokio::time::timeout(STALL, &mut delivery).await {
        return outcome;
    }
    monitor.retrying(
        "delivery",
        "Kafka has confirmed nothing for 10 s; check the brokers and that the topic exists",
    );
    let outcome = delivery.await;
    monitor.recovered("delivery");
    outcome
}

fn code_of(error: &KafkaError) -> Code {
    error.rdkafka_error_code().unwrap_or(Code::InvalidArgument)
}
