//! The librdkafka client: it sends whole batches, reports on each, and runs transactions.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use offtake_core::{Backoff, EncodedBatch, Error, Message, Result, TaskMetrics, blocking, lock};
use rdkafka::TopicPartitionList;
use rdkafka::error::{KafkaError, RDKafkaErrorCode as Code};
use rdkafka::message::{Header, OwnedHeaders};
use rdkafka::producer::{BaseRecord, Producer as _, PurgeConfig};
use tokio::sync::mpsc::UnboundedSender;
use tokio::time::Instant;

use super::batching::headers_of;
use super::callbacks::Callbacks;
use super::lane::LaneId;
use super::pause::Paused;
use super::polling::PolledProducer;
use super::refusal::{self, Refusal};
use crate::client::ClientSettings;

/// How long Kafka may leave a call unanswered before the task's status says so.
const STALL: Duration = Duration::from_secs(10);
/// How long a call blocks before it looks for a refused login, of which it would not hear.
const ATTEMPT: Duration = Duration::from_secs(1);
const ABORT_TIMEOUT: Duration = Duration::from_secs(2);
/// An abort drops what is queued and then waits for the rest. A message that librdkafka queues again
/// in between is dropped only by the next attempt, so each attempt is short.
const ABORT_ATTEMPT: Duration = Duration::from_millis(50);
const METADATA_BACKOFF: (Duration, Duration) = (Duration::from_millis(10), Duration::from_secs(1));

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

impl Flight {
    pub fn fail(&self, error: &KafkaError) {
        lock(&self.failures).push(code_of(error));
    }
}

impl Drop for Flight {
    fn drop(&mut self) {
        let failures = std::mem::take(&mut *lock(&self.failures));
        let _ = self.reports.send(DeliveryReport { lane: self.lane, failures });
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
    client: PolledProducer,
}

impl Producer {
    pub async fn open(settings: &ClientSettings, monitor: &Arc<TaskMetrics>) -> Result<Self> {
        let (settings, callbacks) = (settings.clone(), Callbacks::new(monitor.clone()));
        let client = blocking(move || PolledProducer::start(settings.create(callbacks)?)).await?;
        Ok(Self { client })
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
        let in_use = self.client.begin_use();
        let paused = Paused::new(&self.client, partitions);
        for batch in batches {
            let flight = Arc::new(Flight {
                lane: batch.lane,
                failures: Mutex::default(),
                reports: reports.clone(),
                _in_use: in_use.clone(),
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
        let (mut missing_since, mut timeout) = (None, ATTEMPT);
        loop {
            match self.ask_for_partition_count(topic, timeout).await? {
                Ok(count) => {
                    self.note_contact();
                    return Ok(count);
                }
                Err(code @ (Code::TopicAuthorizationFailed | Code::InvalidTopic)) => {
                    return Err(refusal::error(topic, code));
                }
                Err(code @ Code::UnknownTopicOrPartition)
                    if missing_since.get_or_insert_with(Instant::now).elapsed() > STALL =>
                {
                    return Err(refusal::error(topic, code));
                }
                Err(_) => self.check_while_waiting()?,
            }
            // Each attempt is a new request, and a distant broker may need longer than the first has.
            timeout = (timeout * 2).min(STALL);
            backoff.wait().await;
        }
    }

    async fn ask_for_partition_count(
        &self,
        topic: &str,
        timeout: Duration,
    ) -> Result<Result<usize, Code>> {
        let topic = topic.to_owned();
        self.blocking(move |client| {
            let metadata = client.client().fetch_metadata(Some(&topic), timeout);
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
        let _ = self.ask_for_partition_count(topic, ATTEMPT).await;
    }

    /// Takes a transaction through one phase. A call that merely timed out is repeated, because only
    /// that can tell how a commit went.
    pub async fn transact(&self, phase: Phase) -> Result<()> {
        let (monitor, began) = (&self.client.context().monitor, Instant::now());
        let mut reported_at = None;
        loop {
            let call = move |client: &PolledProducer| match phase {
                Phase::Init => client.init_transactions(ATTEMPT),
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
                Err(_) => self.check_while_waiting()?,
            }
            if reported_at.unwrap_or(began).elapsed() >= STALL {
                monitor.retrying("transaction", format!("{phase:?} has no answer from Kafka"));
                reported_at = Some(Instant::now());
            }
        }
        monitor.recovered("transaction");
        // No broker takes part in beginning one.
        if !matches!(phase, Phase::Begin) {
            self.note_contact();
        }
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
        match self.client.client().fatal_error() {
            Some((code, reason)) => Some(transaction_error(code, &reason)),
            None => self.client.context().failure(),
        }
    }

    /// For whatever has waited a while for Kafka. It fails if to wait longer is of no use.
    pub fn check_while_waiting(&self) -> Result<()> {
        self.client.context().note_wait();
        self.fatal_error().map_or(Ok(()), Err)
    }

    pub fn note_contact(&self) {
        self.client.context().note_contact();
    }

    /// Drops what is still queued, so that it cannot arrive after a successor's records.
    pub async fn abandon(&self) -> Result<()> {
        self.blocking(|client| client.purge(PurgeConfig::default().queue().inflight())).await
    }

    async fn blocking<T: Send + 'static>(
        &self,
        call: impl FnOnce(&PolledProducer) -> T + Send + 'static,
    ) -> Result<T> {
        let (client, _in_use) = (self.client.clone(), self.client.begin_use());
        Ok(tokio::task::spawn_blocking(move || call(&client)).await?)
    }
}

fn commit(client: &PolledProducer) -> Result<(), KafkaError> {
    // The last report's messages may be a moment from being freed, and for those the crate's
    // commit would sleep a tenth of a second.
    let started = std::time::Instant::now();
    while client.in_flight_count() > 0 && started.elapsed() < ABORT_TIMEOUT {
        std::thread::sleep(Duration::from_micros(100));
    }
    client.commit_transaction(ATTEMPT)
}

pub fn taken_over() -> Error {
    Error::fenced(
        "another worker has started this task and taken over its transactional id; run only one worker, or use a cluster",
    )
}

fn transaction_error(code: Code, reason: &str) -> Error {
    match code {
        Code::Fenced | Code::ProducerFenced => taken_over(),
        Code::TransactionalIdAuthorizationFailed => Error::denied(
            "grant this producer Write and Describe on the transactional ids <group.id>-<connector>-<task>",
        ),
        Code::ClusterAuthorizationFailed => {
            Error::denied("Kafka gives this client no producer id; grant it Write on the topic")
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
