//! A producer that counts deliveries for a group of messages at a time, with no future for each.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use offtake_core::{Error, Monitor, Result, TaskContext, lock};
use rdkafka::ClientContext;
use rdkafka::config::RDKafkaLogLevel;
use rdkafka::error::{KafkaError, RDKafkaErrorCode as Code};
use rdkafka::producer::{
    BaseRecord, DeliveryResult, Producer as _, ProducerContext, PurgeConfig, ThreadedProducer,
};
use tokio::sync::oneshot;

use crate::context::without_duration;
use crate::security::msk::msk_iam_tokens;
use crate::settings::ClientSettings;

const SUBJECT: &str = "kafka";
/// How long Kafka may leave messages unconfirmed before the task's status says so.
const STALL: Duration = Duration::from_secs(10);
const ABORT_PATIENCE: Duration = Duration::from_secs(2);
const START_PATIENCE: Duration = Duration::from_millis(250);
const PURGE_PAUSE: Duration = Duration::from_millis(100);
const QUEUE_FULL_PAUSE: Duration = Duration::from_millis(2);

/// The messages of a group that Kafka did not take, by the numbers they were sent with.
pub type Failures = Vec<(u32, Code)>;

pub type Outgoing<'a> = BaseRecord<'a, [u8], [u8], usize>;

#[derive(Default)]
struct Tally {
    reported: usize,
    failures: Failures,
    /// Set once the whole group is queued: its size, and who waits for it.
    sealed: Option<(usize, oneshot::Sender<Failures>)>,
    first_failure: Option<oneshot::Sender<()>>,
}

pub struct Reports {
    tallies: Mutex<HashMap<u32, Tally>>,
    task: TaskContext,
    span: tracing::Span,
}

impl Reports {
    fn update(&self, group: u32, change: impl FnOnce(&mut Tally)) {
        let mut tallies = lock(&self.tallies);
        let tally = tallies.entry(group).or_default();
        change(tally);
        if let Some((_, waiter)) = tally.sealed.take_if(|(size, _)| *size == tally.reported) {
            let _ = waiter.send(std::mem::take(&mut tally.failures));
            tallies.remove(&group);
        }
    }
}

impl ClientContext for Reports {
    msk_iam_tokens!();

    fn log(&self, _: RDKafkaLogLevel, facility: &str, message: &str) {
        tracing::debug!(parent: &self.span, "librdkafka: {facility} {message}");
    }

    fn error(&self, error: KafkaError, reason: &str) {
        let _in_task = self.span.enter();
        // Durations are cut so that one cause logs once.
        let cause = without_duration(reason);
        match error.rdkafka_error_code() {
            Some(Code::Fenced | Code::ProducerFenced) => self.task.alarm.raise(fenced()),
            // It says less than the error that led to it.
            Some(Code::AllBrokersDown) => {}
            // A failure to get a token is reported only once, perhaps before the first record.
            Some(Code::Authentication) => self.task.monitor.retrying(SUBJECT, cause),
            // An idle producer's connections come and go.
            _ if lock(&self.tallies).is_empty() => tracing::debug!("{reason}"),
            _ => self.task.monitor.retrying(SUBJECT, cause),
        }
    }
}

impl ProducerContext for Reports {
    /// The group in the upper half and the message's number in the lower, which needs no allocation.
    type DeliveryOpaque = usize;

    fn delivery(&self, result: &DeliveryResult<'_>, ticket: usize) {
        self.update((ticket >> 32) as u32, |tally| {
            tally.reported += 1;
            if let Err((error, _)) = result {
                tally.failures.push((ticket as u32, code_of(error)));
                tally.first_failure.take().map(|waiter| waiter.send(()));
            }
        });
    }
}

#[derive(Clone, Copy, Debug)]
pub enum Phase {
    /// Fences every earlier producer of this transactional id, and settles its last transaction.
    Init,
    Begin,
    Commit,
}

fn fenced() -> Error {
    Error::fenced(
        "another worker has started this task and taken over its transactional id, or a transaction timed out; run only one worker, or use a cluster",
    )
}

pub struct Producer {
    client: ThreadedProducer<Reports>,
    next_group: Mutex<u32>,
}

impl Producer {
    pub fn open(settings: &ClientSettings, task: &TaskContext) -> Result<Self> {
        let reports = Reports {
            tallies: Mutex::default(),
            task: task.clone(),
            span: tracing::Span::current(),
        };
        Ok(Self { client: settings.create(reports)?, next_group: Mutex::new(0) })
    }

    pub fn group(&self) -> Group<'_> {
        let mut next = lock(&self.next_group);
        *next = next.wrapping_add(1);
        self.client.context().update(*next, |_| {});
        Group { client: &self.client, id: *next, size: 0 }
    }

    /// librdkafka asks for its producer id when metadata arrives from a broker that it knows by id,
    /// or else after half a second. The first reply names the brokers, and the second comes from one.
    pub fn hasten_start(&self, topic: &str) {
        let (client, topic) = (self.client.clone(), topic.to_owned());
        let ask = move || client.client().fetch_metadata(Some(&topic), START_PATIENCE);
        tokio::task::spawn_blocking(move || ask().and_then(|_| ask()).is_ok());
    }

    /// Takes a transaction through one phase. A call that merely timed out is repeated, because only
    /// that can tell how a commit went.
    pub async fn transact(&self, phase: Phase) -> Result<()> {
        let monitor = &self.client.context().task.monitor;
        loop {
            let client = self.client.clone();
            let call = move || match phase {
                Phase::Init => client.init_transactions(STALL),
                Phase::Begin => client.begin_transaction(),
                Phase::Commit => client.commit_transaction(STALL),
            };
            let error = match tokio::task::spawn_blocking(call).await? {
                Ok(()) => break,
                Err(error) => error,
            };
            let code = match &error {
                KafkaError::Transaction(cause) if !cause.is_retriable() => {
                    self.client.client().fatal_error().map_or(cause.code(), |(code, _)| code)
                }
                _ => {
                    monitor.retrying("transaction", format!("{phase:?} has no answer from Kafka"));
                    continue;
                }
            };
            return Err(match code {
                Code::Fenced | Code::ProducerFenced => fenced(),
                Code::TransactionalIdAuthorizationFailed => Error::fatal(
                    "grant this producer Write and Describe on the transactional ids <group.id>-<connector>-<task>",
                ),
                Code::InvalidTransactionTimeout => Error::fatal(
                    "transaction.boundary.interval.ms is too long for the broker's transaction.max.timeout.ms; lower it",
                ),
                _ => Error::transient(format!("Kafka's transaction failed: {error}")),
            });
        }
        monitor.recovered("transaction");
        Ok(())
    }

    /// If this fails, the next owner's start or the broker's timeout aborts it.
    pub async fn abort_if_open(&self) {
        let client = self.client.clone();
        let _ = tokio::task::spawn_blocking(move || client.abort_transaction(ABORT_PATIENCE)).await;
    }

    /// The true cause of a failed transaction, which this aborts. A fenced producer's calls fail in
    /// many ways that look passing, and to start again would fence the new owner in turn.
    pub async fn diagnose(&self, error: Error) -> Error {
        if !error.is_transient() {
            return error;
        }
        self.abort_if_open().await;
        match self.client.client().fatal_error() {
            Some((Code::Fenced | Code::ProducerFenced, _)) => fenced(),
            _ => error,
        }
    }

    /// Never returns. Retries put messages back in the queue, so one purge is not enough.
    pub async fn keep_purging(&self) {
        loop {
            tokio::time::sleep(PURGE_PAUSE).await;
            self.client.purge(PurgeConfig::default().queue().inflight().non_blocking());
        }
    }

    /// Drops what is still queued, so that it cannot arrive after a successor's records.
    pub fn abandon(&self) {
        self.client.purge(PurgeConfig::default().queue().inflight());
    }
}

/// Messages whose fate is reported together.
pub struct Group<'a> {
    client: &'a ThreadedProducer<Reports>,
    id: u32,
    size: usize,
}

impl Group<'_> {
    /// Queues a message, waiting for room. An error means that it was refused outright.
    pub async fn send(&mut self, number: u32, mut message: Outgoing<'_>) -> Result<(), Code> {
        message.delivery_opaque = (self.id as usize) << 32 | number as usize;
        loop {
            match self.client.send(message) {
                Ok(()) => break,
                Err((error, refused)) if code_of(&error) == Code::QueueFull => message = refused,
                Err((error, _)) => return Err(code_of(&error)),
            }
            tokio::time::sleep(QUEUE_FULL_PAUSE).await;
        }
        self.size += 1;
        Ok(())
    }

    /// Yields `Ok` when the first message fails, and `Err` if none did. Call it before sending.
    pub fn first_failure(&self) -> oneshot::Receiver<()> {
        let (waiter, failure) = oneshot::channel();
        self.client.context().update(self.id, |tally| tally.first_failure = Some(waiter));
        failure
    }

    /// Resolves when Kafka has taken or refused every message of the group.
    pub fn seal(self) -> impl Future<Output = Result<Failures>> + use<> {
        let (waiter, outcome) = oneshot::channel();
        let reports = self.client.context();
        reports.update(self.id, |tally| tally.sealed = Some((self.size, waiter)));
        wait(outcome, reports.task.monitor.clone(), self.size > 0)
    }
}

async fn wait(
    mut outcome: oneshot::Receiver<Failures>,
    monitor: Arc<Monitor>,
    proves_contact: bool,
) -> Result<Failures> {
    let failures = match tokio::time::timeout(STALL, &mut outcome).await {
        Ok(failures) => failures,
        Err(_) => {
            monitor.retrying(
                "delivery",
                "Kafka has confirmed nothing for 10 s; check the brokers and that the topic exists",
            );
            outcome.await
        }
    };
    if proves_contact {
        monitor.recovered(SUBJECT);
        monitor.recovered("delivery");
    }
    failures.map_err(|_| Error::transient("the Kafka producer closed with records in flight"))
}

fn code_of(error: &KafkaError) -> Code {
    error.rdkafka_error_code().unwrap_or(Code::InvalidArgument)
}
