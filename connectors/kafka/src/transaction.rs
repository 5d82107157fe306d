//! Exactly-once delivery: records and their offsets in one Kafka transaction.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use offtake_core::config::{Config, Key, Problems};
use offtake_core::{
    Backoff, Destination, Error, ErrorKind, Offsets, Receipt, Record, Result, Shortfall, Slot,
    Step, TaskContext, settled,
};
use rdkafka::error::RDKafkaErrorCode as Code;
use tokio::sync::Mutex;
use tokio::time::Instant;
use tokio_util::task::AbortOnDropHandle;
use tracing::Instrument;

use crate::internal::keys::{GROUP, OFFSET_TOPIC};
use crate::send::{Phase, Report, Writer, noting_stalls, taken_over};
use crate::settings::{ClientSettings, Role, TRANSACTION_TIMEOUT, layers};

pub const BOUNDARY: Key = Key::choice(
    "transaction.boundary",
    &["poll", "interval"],
    "With exactly-once on, `poll` commits whatever is ready as soon as it can, and `interval` commits on a timer.",
).or("poll");
pub const INTERVAL: Key = Key::int(
    "transaction.boundary.interval.ms",
    0,
    840_000,
    "The timer's period. The default is the worker's `offset.flush.interval.ms`.",
);

/// How long a transaction may stay open beyond its interval, unless the config says otherwise.
const TIMEOUT: Duration = Duration::from_secs(60);
/// The shortest timeout that librdkafka takes, and the longest that a broker does by default.
const TIMEOUT_RANGE: (Duration, Duration) = (Duration::from_secs(1), Duration::from_secs(900));

pub struct Transactions {
    group: String,
    is_timed: bool,
    interval: Option<Duration>,
    timeout: Option<Duration>,
}

impl Transactions {
    pub fn plan(
        config: &Config,
        worker: &Config,
        producer: &ClientSettings,
        problems: &mut Problems,
    ) -> Self {
        if producer.get("acks") == Some("1") {
            problems.error("producer.override.acks", "is 1, and transactions need all");
        }
        let java = layers(Role::Producer, config, worker);
        Self {
            group: worker.string(&GROUP).or(worker.string(&OFFSET_TOPIC)).unwrap_or_default(),
            is_timed: config.choice(&BOUNDARY) == "interval",
            interval: config.is_set(&INTERVAL).then(|| config.millis(&INTERVAL)),
            timeout: java.is_set(&TRANSACTION_TIMEOUT).then(|| java.millis(&TRANSACTION_TIMEOUT)),
        }
    }

    pub fn configure(&self, settings: &mut ClientSettings, task: &TaskContext) {
        settings
            .set("transactional.id", format!("{}-{}-{}", self.group, task.connector, task.task_id));
        settings.set("enable.idempotence", true);
        settings.set("transaction.timeout.ms", self.timeout(task).as_millis());
        settings.set("message.timeout.ms", self.timeout(task).as_millis());
    }

    pub fn open(&self, writer: Writer, task: &TaskContext) -> Box<dyn Destination> {
        let current = Arc::new(Mutex::new(Current {
            writer,
            task: task.clone(),
            timeout: self.timeout(task),
            began: None,
            held_bytes: 0,
            committed: Offsets::new(),
            may_have_gap: false,
            halted: None,
        }));
        let timer = self.interval(task).map(|interval| {
            AbortOnDropHandle::new(tokio::spawn(
                commit_every(interval, current.clone()).in_current_span(),
            ))
        });
        Box::new(Transactional { current, timer })
    }

    fn interval(&self, task: &TaskContext) -> Option<Duration> {
        Some(self.interval.unwrap_or(task.flush_interval))
            .filter(|interval| self.is_timed && !interval.is_zero())
    }

    /// A timeout that would end every transaction before its timer does is passed over.
    fn timeout(&self, task: &TaskContext) -> Duration {
        let interval = self.interval(task).unwrap_or_default();
        let chosen = self.timeout.map(|timeout| timeout.clamp(TIMEOUT_RANGE.0, TIMEOUT_RANGE.1));
        chosen.filter(|timeout| *timeout > interval).unwrap_or(interval + TIMEOUT)
    }
}

async fn commit_every(interval: Duration, current: Arc<Mutex<Current>>) {
    loop {
        tokio::time::sleep(interval).await;
        let mut current = current.lock().await;
        if let Err(shortfall) = current.advance(None, Commit::Now).await {
            return current.task.alarm.raise(shortfall.error);
        }
    }
}

struct Transactional {
    current: Arc<Mutex<Current>>,
    timer: Option<AbortOnDropHandle<()>>,
}

#[async_trait]
impl Destination for Transactional {
    async fn recover(&mut self) -> Result<Offsets> {
        let mut current = self.current.lock().await;
        current.writer.producer.transact(Phase::Init).await?;
        current.committed = current.task.load_offsets().await?;
        Ok(current.committed.clone())
    }

    /// Under a timer, the receipt comes before the commit. That loses nothing: the offsets are in the
    /// same transaction, and a log can be read again. A queue cannot, so its steps commit at once,
    /// as do the empty batches that another task may be waiting for.
    async fn write(&mut self, step: Arc<Step>) -> Result<Receipt> {
        let mut current = self.current.lock().await;
        current.halted.clone().map_or(Ok(()), Err)?;
        let is_urgent = step.parcels.iter().any(|parcel| {
            parcel.records.is_empty() || matches!(parcel.partition.slot, Slot::Task(_))
        });
        let commit = if self.timer.is_some() && !is_urgent { Commit::Later } else { Commit::Now };
        Ok(settled(current.advance(Some(step), commit).await))
    }

    async fn close(&mut self) -> Result<()> {
        let mut current = self.current.lock().await;
        self.timer = None;
        let committed = match current.halted {
            Some(_) => Ok(()),
            None => current.advance(None, Commit::Now).await,
        };
        // An open transaction would hold up every reader of the topics until it timed out.
        current.writer.producer.abort_if_open().await;
        committed.map_err(|shortfall| shortfall.error)
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Commit {
    Now,
    Later,
}

/// The transaction under way. The writer keeps its steps, so that it can be written again.
struct Current {
    writer: Writer,
    task: TaskContext,
    timeout: Duration,
    began: Option<Instant>,
    /// The memory that its steps take.
    held_bytes: usize,
    /// The offsets as this run found them or has left them.
    committed: Offsets,
    /// A refused batch leaves a gap in its partition's sequence numbers, which fails one more
    /// transaction before librdkafka starts them afresh.
    may_have_gap: bool,
    /// Why nothing more may be written or committed.
    halted: Option<Error>,
}

impl Current {
    /// After a `Shortfall`, what it calls delivered of `step` is committed.
    async fn advance(&mut self, step: Option<Arc<Step>>, commit: Commit) -> Result<(), Shortfall> {
        self.halted.clone().map_or(Ok(()), Err)?;
        // This stays if the future is dropped, so that half a write is never committed.
        self.halted = Some(Error::transient("a write to Kafka was cut short"));
        let monitor = self.task.monitor.clone();
        let outcome = match noting_stalls(&monitor, self.write(step, commit)).await {
            Ok(outcome) => outcome,
            Err(error) => Err(self.diagnose(error).await.into()),
        };
        self.halted = outcome.as_ref().err().map(|shortfall| shortfall.error.clone());
        outcome
    }

    /// Fails if the transaction does. Otherwise it gives the outcome of the latest step.
    async fn write(
        &mut self,
        step: Option<Arc<Step>>,
        commit: Commit,
    ) -> Result<Result<(), Shortfall>> {
        if let Some(step) = step {
            self.held_bytes += memory_of(&step);
            self.writer.push(step).await;
        }
        if self.writer.steps.numbers().is_empty() {
            return Ok(Ok(()));
        }
        let has_room = self.held_bytes < self.writer.batching.buffer_memory;
        if commit == Commit::Later && has_room && self.writer.steps.halted_at().is_none() {
            if self.send_queued().await? == Sent::Whole {
                return Ok(Ok(()));
            }
            self.start_over().await?;
        }
        self.commit().await?;
        self.held_bytes = 0;
        Ok(std::iter::from_fn(|| self.writer.steps.take_settled()).last().unwrap_or(Ok(())))
    }

    async fn commit(&mut self) -> Result<()> {
        let (store, connector) = (self.task.store.clone(), self.task.connector.clone());
        let changes = loop {
            let changes = self.writer.steps.changes();
            self.writer.push_offsets(store.records_for(&connector, &changes)?).await?;
            let sent = self.send_queued().await;
            self.writer.steps.drop_offsets();
            if sent? == Sent::Whole {
                break changes;
            }
            self.start_over().await?;
        };
        self.writer.producer.transact(Phase::Commit).await?;
        self.began = None;
        store.committed_elsewhere(&connector, &changes).await;
        for (slot, change) in changes {
            match change {
                Some(committed) => self.committed.insert(slot, committed),
                None => self.committed.remove(&slot),
            };
        }
        Ok(())
    }

    /// One refusal spoils a whole transaction. The rest is sent even so, in transactions that will
    /// not be committed either, so that one pass finds every bad record.
    async fn send_queued(&mut self) -> Result<Sent> {
        let mut sent = Sent::Whole;
        loop {
            if self.began.is_none() {
                self.writer.producer.transact(Phase::Begin).await?;
                self.began = Some(Instant::now());
            }
            self.writer.dispatch(Duration::ZERO);
            match self.writer.next_report().await {
                None => return Ok(sent),
                Some(report) if report.cause().is_none() => self.writer.absorb(report).await?,
                Some(refused) => {
                    self.abort_for(refused).await?;
                    sent = Sent::Spoilt;
                }
            }
        }
    }

    /// Aborts the transaction, and then acts on every batch that was in flight.
    async fn abort_for(&mut self, refused: Report) -> Result<()> {
        let failure = self.writer.producer.transaction_failure().await?;
        let abort = self.abort(&self.writer.topic_of(&refused)).await;
        // A transaction that may not write a topic never began at the broker, which then refuses
        // the abort too. The missing right is what the operator needs to hear.
        if failure != Some(Code::TopicAuthorizationFailed) {
            abort.clone()?;
        }
        let mut reports = vec![refused];
        while let Some(report) = self.writer.next_report().await {
            reports.push(report);
        }
        let is_gap = failure == Some(Code::OutOfOrderSequenceNumber) && self.may_have_gap;
        self.may_have_gap = reports.iter().any(Report::is_refusal);
        if abort.is_err() || !(self.may_have_gap || is_gap) {
            let failed = reports.iter().filter(|report| report.cause().is_some());
            return Err(aborted(failure, failed.map(|one| self.writer.topic_of(one)).collect()));
        }
        for report in reports {
            self.writer.absorb(report).await?;
        }
        Ok(())
    }

    /// An abort after a gap ends with a new producer epoch, which the coordinator grants only once
    /// it has finished that abort.
    async fn abort(&mut self, topic: &str) -> Result<()> {
        let producer = &self.writer.producer;
        let keep_asking = async {
            let mut backoff = Backoff::new(Duration::from_millis(10), Duration::from_secs(1));
            loop {
                backoff.wait().await;
                producer.hasten_producer_id(topic).await;
            }
        };
        tokio::select! {
            aborted = producer.transact(Phase::Abort) => aborted?,
            never = keep_asking => never,
        }
        self.began = None;
        Ok(())
    }

    async fn start_over(&mut self) -> Result<()> {
        self.writer.producer.transact(Phase::Abort).await?;
        self.began = None;
        self.writer.queue_again().await;
        Ok(())
    }

    /// The true cause of a failed transaction, which this aborts. A fenced producer's calls fail in
    /// many ways that look passing, and to start again would fence the new owner in turn.
    async fn diagnose(&self, error: Error) -> Error {
        if !matches!(error.kind, ErrorKind::Transient | ErrorKind::Fenced) {
            return error;
        }
        self.writer.producer.abort_if_open().await;
        if self.began.is_none_or(|began| began.elapsed() < self.timeout) {
            return self.writer.producer.fatal_error().unwrap_or(error);
        }
        // The broker fences a transaction that times out just as it does for a new owner. But a new
        // owner would have read these records too, and committed their offsets.
        let offsets = match self.task.load_offsets().await {
            Ok(offsets) => offsets,
            Err(error) => return error,
        };
        let has_moved = |slot| offsets.get(slot) != self.committed.get(slot);
        if self.writer.steps.changes().keys().any(has_moved) {
            return taken_over();
        }
        Error::transient(format!(
            "a transaction timed out after {} ms, because this worker or the brokers stood still",
            self.timeout.as_millis()
        ))
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Sent {
    /// The open transaction holds everything.
    Whole,
    Spoilt,
}

/// For a transaction that failed though no batch was refused.
fn aborted(failure: Option<Code>, topics: BTreeSet<Arc<str>>) -> Error {
    let topics = Vec::from_iter(topics).join(" and Write on topic ");
    match failure {
        Some(Code::TopicAuthorizationFailed) => {
            Error::fatal(format!("grant this connector's producer Write on topic {topics}"))
        }
        Some(code) => Error::transient(format!("Kafka aborted a transaction: {code}")),
        None => Error::transient("Kafka aborted a transaction"),
    }
}

fn memory_of(step: &Step) -> usize {
    let records = step.parcels.iter().flat_map(|parcel| &parcel.records);
    let encoded = step.parcels.iter().map(|parcel| parcel.messages.bytes.capacity());
    records.map(|record| Record::weight_of(0) + record.payload.len()).chain(encoded).sum()
}
