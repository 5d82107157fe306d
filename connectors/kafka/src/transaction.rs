//! Exactly-once delivery: records and their offsets in one Kafka transaction.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use offtake_core::config::{Config, Key, Problems};
use offtake_core::{
    Changes, Destination, Error, Offsets, Receipt, Result, Shortfall, Slot, Step, TaskContext,
    settled,
};
use rdkafka::error::RDKafkaErrorCode as Code;
use tokio::sync::Mutex;
use tokio_util::task::AbortOnDropHandle;
use tracing::Instrument;

use crate::internal::keys::{GROUP, OFFSET_TOPIC};
use crate::producer::{Failures, Outgoing, Phase};
use crate::settings::ClientSettings;
use crate::verdicts::{RecordId, Verdicts};
use crate::writer::{Extent, Writer, blames_record};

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
const BATCH_LIMIT: &str = "batch.num.messages";

pub struct Transactions {
    group: String,
    is_timed: bool,
    interval: Option<Duration>,
    verdicts: Arc<Verdicts>,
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
            verdicts: Arc::default(),
        }
    }

    pub fn configure(&self, settings: &mut ClientSettings, task: &TaskContext) {
        settings
            .set("transactional.id", format!("{}-{}-{}", self.group, task.connector, task.task_id));
        settings.set("enable.idempotence", true);
        let timeout = (TIMEOUT + self.interval(task).unwrap_or_default()).as_millis();
        settings.set("transaction.timeout.ms", timeout);
        settings.set("message.timeout.ms", timeout);
        if self.verdicts.is_in_doubt() {
            settings.set(BATCH_LIMIT, 1);
        }
    }

    /// `settings` are those that `writer` was opened with.
    pub fn open(
        &self,
        writer: Writer,
        settings: &ClientSettings,
        task: &TaskContext,
    ) -> Box<dyn Destination> {
        let interval = self.interval(task);
        let current = Arc::new(Mutex::new(Current {
            writer,
            task: task.clone(),
            open: None,
            halted: None,
            verdicts: self.verdicts.clone(),
            passed: Vec::new(),
            sends_singly: settings.get(BATCH_LIMIT).is_some(),
        }));
        let timer = interval.map(|interval| {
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
}

async fn commit_every(interval: Duration, current: Arc<Mutex<Current>>) {
    loop {
        tokio::time::sleep(interval).await;
        let mut current = current.lock().await;
        if let Err(error) = current.commit().await {
            let error = current.halt(error).await;
            current.task.alarm.raise(error);
        }
    }
}

struct Transactional {
    current: Arc<Mutex<Current>>,
    timer: Option<AbortOnDropHandle<()>>,
}

struct Current {
    writer: Writer,
    task: TaskContext,
    /// The checkpoints of the open transaction's records. While records are being added it is
    /// `None`, so that a write that is cut short can never be committed.
    open: Option<Changes>,
    halted: Option<Error>,
    verdicts: Arc<Verdicts>,
    /// The refused records that the open transaction has dealt with.
    passed: Vec<RecordId>,
    sends_singly: bool,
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
        let outcome = current.add(&step).await;
        let outcome = match outcome {
            Ok(()) if self.timer.is_some() && !is_urgent => Ok(()),
            outcome => current.commit().await.map_err(Shortfall::from).and(outcome),
        };
        Ok(settled(match outcome {
            Ok(()) => Ok(()),
            Err(Shortfall { delivered, error }) => {
                Err(Shortfall { delivered, error: current.halt(error).await })
            }
        }))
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
    /// Refuses every later step.
    async fn halt(&mut self, error: Error) -> Error {
        self.halted = Some(error.clone());
        self.halted.insert(self.writer.producer.diagnose(error).await).clone()
    }

    /// Adds the step to the open transaction. After a `Shortfall`, what it calls delivered is there.
    async fn add(&mut self, step: &Step) -> Result<(), Shortfall> {
        self.writer.create_topics(step).await?;
        let earlier = self.open.take();
        if earlier.is_none() {
            self.writer.producer.transact(Phase::Begin).await?;
        }
        let mut group = self.writer.producer.group();
        let mut first_failure = group.first_failure();
        let (known, mut outcome) = (self.verdicts.known(), Ok(()));
        let (mut spoilers, mut previous, mut skipped) = (Failures::new(), None, None);
        for ((parcel, message), number) in step.messages().zip(0..) {
            let unit = step.cut_before(parcel, message.record);
            let starts_unit = previous.replace(unit) != Some(unit);
            if skipped == Some(unit) {
                continue;
            }
            let refusal = match known.of(&step.parcels[parcel], message) {
                Some((id, code)) => {
                    self.passed.push(id);
                    Some(code)
                }
                None => group
                    .send(number, self.writer.outgoing(&step.parcels[parcel], message))
                    .await
                    .err(),
            };
            let Some(code) = refusal else { continue };
            if !(starts_unit && blames_record(code)) {
                spoilers.push((number, code));
                break;
            }
            // Nothing of its unit has been sent, so the transaction can go on without it.
            skipped = Some(unit);
            outcome = self.writer.refused(step, parcel, message, code, Extent::Unit).await;
            if outcome.is_err() {
                break;
            }
        }
        // The messages behind a refused one get no verdict until they are purged.
        let purge = async {
            if !spoilers.is_empty() || (&mut first_failure).await.is_ok() {
                self.writer.producer.keep_purging().await;
            }
            std::future::pending().await
        };
        let reported = tokio::select! {
            reported = group.seal() => reported?,
            never = purge => never,
        };
        spoilers.extend(reported);
        if !spoilers.is_empty() {
            return Err(self.spoilt_by(step, spoilers).await.into());
        }
        let cut = outcome.as_ref().err().map_or(step.end(), |shortfall| shortfall.delivered);
        self.open.insert(earlier.unwrap_or_default()).extend(step.changes(cut));
        outcome
    }

    /// One refusal spoils a whole transaction. The task starts again from its offsets, knowing which
    /// records to leave out.
    async fn spoilt_by(&self, step: &Step, mut failures: Failures) -> Error {
        failures.retain(|(_, code)| {
            !matches!(code, Code::State | Code::PurgeQueue | Code::PurgeInflight)
        });
        let failed = |&(number, code): &(u32, Code)| {
            step.messages().nth(number as usize).map(|(parcel, message)| (parcel, message, code))
        };
        let blamed: Vec<_> =
            failures.iter().filter(|(_, code)| blames_record(*code)).filter_map(failed).collect();
        if let Some((.., code)) = blamed.first() {
            let suspects = blamed
                .iter()
                .map(|(parcel, message, code)| (&step.parcels[*parcel], *message, *code));
            self.verdicts.learn(suspects, self.sends_singly);
            return Error::transient(format!(
                "Kafka refused a message, and with it a transaction: {code}"
            ));
        }
        let explained = match failures.first().and_then(failed) {
            Some((parcel, message, code)) => {
                self.writer.refused(step, parcel, message, code, Extent::Unit).await.err()
            }
            None => None,
        };
        explained.map_or_else(
            || Error::transient("Kafka aborted a transaction"),
            |shortfall| shortfall.error,
        )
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
        self.verdicts.forget(self.passed.drain(..));
        store.committed_elsewhere(connector, &changes).await;
        Ok(())
    }
}
