//! Exactly-once delivery: records and their offsets in one Kafka transaction.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use async_trait::async_trait;
use offtake_core::config::{Config, Key, Problems};
use offtake_core::{
    Changes, Cut, Destination, Error, Offsets, Receipt, Result, Shortfall, Slot, Step, TaskContext,
    settled,
};
use rdkafka::error::RDKafkaErrorCode as Code;
use tokio::sync::Mutex;
use tokio_util::task::AbortOnDropHandle;
use tracing::Instrument;

use crate::internal::keys::{GROUP, OFFSET_TOPIC};
use crate::producer::{Failures, Outgoing, Phase};
use crate::settings::ClientSettings;
use crate::writer::{Writer, blames_record};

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

/// How long a transaction may stay open, beyond its interval, before the broker aborts it.
const TIMEOUT: Duration = Duration::from_secs(60);
/// The number under which offset records are sent, after every message's.
const OFFSETS: u32 = u32::MAX;

pub struct Transactions {
    group: String,
    is_timed: bool,
    interval: Option<Duration>,
    /// Set when a refusal has cost a timed transaction its earlier steps. The next run commits each
    /// step by itself, and so gets past the record or stops exactly at it.
    step_by_step: Arc<AtomicBool>,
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
        Self {
            group: worker.string(&GROUP).or(worker.string(&OFFSET_TOPIC)).unwrap_or_default(),
            is_timed: config.choice(&BOUNDARY) == "interval",
            interval: config.is_set(&INTERVAL).then(|| config.millis(&INTERVAL)),
            step_by_step: Arc::default(),
        }
    }

    pub fn configure(&self, settings: &mut ClientSettings, task: &TaskContext) {
        settings
            .set("transactional.id", format!("{}-{}-{}", self.group, task.connector, task.task_id));
        settings.set("enable.idempotence", true);
        let timeout = (TIMEOUT + self.interval(task).unwrap_or_default()).as_millis();
        settings.set("transaction.timeout.ms", timeout);
        settings.set("message.timeout.ms", timeout);
    }

    pub fn open(&self, writer: Writer, task: &TaskContext) -> Box<dyn Destination> {
        let interval =
            self.interval(task).filter(|_| !self.step_by_step.swap(false, Ordering::Relaxed));
        let current =
            Arc::new(Mutex::new(Current { writer, task: task.clone(), open: None, halted: None }));
        let timer = interval.map(|interval| {
            AbortOnDropHandle::new(tokio::spawn(
                commit_every(interval, current.clone()).in_current_span(),
            ))
        });
        Box::new(Transactional { current, timer, step_by_step: self.step_by_step.clone() })
    }

    fn interval(&self, task: &TaskContext) -> Option<Duration> {
        Some(self.interval.unwrap_or(task.flush_interval))
            .filter(|interval| self.is_timed && !interval.is_zero())
    }
}

async fn commit_every(interval: Duration, current: Arc<Mutex<Current>>) {
    loop {
        tokio::time::sleep(interval).await;
        let mut current = current.lock().await;
        if let Err(error) = current.commit().await {
            current.task.alarm.raise(error.clone());
            current.halted = Some(error);
        }
    }
}

struct Transactional {
    current: Arc<Mutex<Current>>,
    timer: Option<AbortOnDropHandle<()>>,
    step_by_step: Arc<AtomicBool>,
}

struct Current {
    writer: Writer,
    task: TaskContext,
    /// The checkpoints of the open transaction's records. While records are being added it is
    /// `None`, so that a write that is cut short can never be committed.
    open: Option<Changes>,
    halted: Option<Error>,
}

#[async_trait]
impl Destination for Transactional {
    async fn recover(&mut self) -> Result<Offsets> {
        let current = self.current.lock().await;
        current.writer.producer.transact(Phase::Init).await?;
        current.task.load_offsets().await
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
        let outcome = current.add(&step, &self.step_by_step).await;
        let outcome = match outcome {
            Ok(()) if self.timer.is_some() && !is_urgent => Ok(()),
            outcome => current.commit().await.map_err(Shortfall::from).and(outcome),
        };
        current.halted = outcome.as_ref().err().map(|shortfall| shortfall.error.clone());
        Ok(settled(outcome))
    }

    async fn close(&mut self) -> Result<()> {
        let mut current = self.current.lock().await;
        self.timer = None;
        let committed = current.commit().await;
        // An open transaction would hold up every reader of the topics until it timed out.
        current.writer.producer.abort_if_open().await;
        committed
    }
}

impl Current {
    /// Adds the step to the open transaction. After a `Shortfall`, what it calls delivered is there.
    async fn add(&mut self, step: &Step, step_by_step: &AtomicBool) -> Result<(), Shortfall> {
        self.writer.create_topics(step).await?;
        let (mut outcome, mut cut) = (Ok(()), step.end());
        let mut skipped = BTreeSet::new();
        loop {
            let earlier = self.open.take();
            if earlier.is_none() {
                self.writer.producer.transact(Phase::Begin).await?;
            }
            let is_wanted = |place: Cut| {
                place < cut && !skipped.contains(&step.cut_before(place.parcel, place.record))
            };
            let failures = self.send(step, is_wanted).await?;
            if failures.is_empty() {
                self.open.insert(earlier.unwrap_or_default()).extend(step.changes(cut));
                return outcome;
            }
            // One refusal spoils the whole transaction.
            self.writer.producer.transact(Phase::Abort).await?;
            if earlier.is_some() {
                step_by_step.store(true, Ordering::Relaxed);
                return Err(Error::transient(format!(
                    "Kafka refused a message: {}",
                    failures[0].1
                ))
                .into());
            }
            for (number, code) in self.culprits(step, failures).await? {
                let Some((parcel, message)) = step.messages().nth(number as usize) else { break };
                let unit = step.cut_before(parcel, message.record);
                if !skipped.insert(unit) {
                    continue;
                }
                if let Err(shortfall) = self.writer.refused(step, parcel, message, code).await {
                    (cut, outcome) = (unit, Err(shortfall));
                    break;
                }
            }
        }
    }

    async fn send(&self, step: &Step, is_wanted: impl Fn(Cut) -> bool) -> Result<Failures> {
        let mut group = self.writer.producer.group();
        let mut failures = Failures::new();
        for ((parcel, message), number) in step.messages().zip(0..) {
            if is_wanted(Cut { parcel, record: message.record }) {
                let queued =
                    group.send(number, self.writer.outgoing(&step.parcels[parcel], message)).await;
                failures.extend(queued.err().map(|code| (number, code)));
            }
        }
        failures.extend(group.seal().await?);
        failures.sort_unstable_by_key(|(number, _)| *number);
        Ok(failures)
    }

    /// The messages that failed for a reason of their own, in order. Never empty.
    async fn culprits(&self, step: &Step, mut failures: Failures) -> Result<Failures> {
        failures.retain(|(_, code)| {
            !matches!(code, Code::State | Code::PurgeQueue | Code::PurgeInflight)
        });
        let mut culprits = Failures::new();
        for (number, code) in failures {
            let Some((parcel, message)) =
                step.messages().nth(number as usize).filter(|_| blames_record(code))
            else {
                culprits.push((number, code));
                break;
            };
            // The broker refuses a whole batch for one record's fault, so each is tried on its own.
            self.writer.producer.transact(Phase::Begin).await?;
            let verdict = self.writer.send_alone(&step.parcels[parcel], message).await?;
            self.writer.producer.transact(Phase::Abort).await?;
            culprits.extend(verdict.map(|code| (number, code)));
        }
        let innocent = || {
            Error::transient(
                "Kafka refused a transaction and none of its records; if this goes on, lower producer.override.batch.size",
            )
        };
        Some(culprits).filter(|culprits| !culprits.is_empty()).ok_or_else(innocent)
    }

    async fn commit(&mut self) -> Result<()> {
        let Some(changes) = self.open.take() else {
            return Ok(());
        };
        let (store, connector) = (&self.task.store, &self.task.connector);
        let offsets = store.records_for(connector, &changes)?;
        let refused = |code| match code {
            Code::TopicAuthorizationFailed => Error::fatal(format!(
                "grant this connector's producer Write on topic {}",
                offsets.topic
            )),
            code => Error::transient(format!(
                "Kafka refused the offsets for topic {}: {code}",
                offsets.topic
            )),
        };
        let mut group = self.writer.producer.group();
        for (key, value) in &offsets.records {
            let mut record = Outgoing::with_opaque_to(&offsets.topic, 0).key(&key[..]);
            record.payload = value.as_deref();
            group.send(OFFSETS, record).await.map_err(refused)?;
        }
        group.seal().await?.pop().map_or(Ok(()), |(_, code)| Err(refused(code)))?;
        self.writer.producer.transact(Phase::Commit).await?;
        store.committed_elsewhere(connector, &changes).await;
        Ok(())
    }
}
