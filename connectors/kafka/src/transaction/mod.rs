//! Exactly-once delivery: records and their offsets in one Kafka transaction.

mod open;
mod state;

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use offtake_core::config::{Clamped, Config, Key, Problems};
use offtake_core::{Destination, Offsets, Receipt, Result, Resumption, Step, TaskContext, settled};
use tokio::sync::Mutex;
use tokio_util::task::AbortOnDropHandle;
use tracing::Instrument;

use self::open::{Commit, Transaction};
use crate::client::ClientSettings;
use crate::internal::keys::{GROUP, OFFSET_TOPIC};
use crate::send::Writer;
use crate::settings::keys::TRANSACTION_TIMEOUT;
use crate::settings::{Role, layers};

pub const BOUNDARY: Key = Key::choice(
    "transaction.boundary",
    &["poll", "interval"],
    "With exactly-once on, `poll` commits whatever is ready as soon as it can, and `interval` commits on a timer.",
).or("poll");
pub const INTERVAL: Clamped = Clamped::new(
    Key::int(
        "transaction.boundary.interval.ms",
        0,
        i64::MAX,
        "The timer's period, at most 14 minutes. The default is the worker's `offset.flush.interval.ms`.",
    ),
    0,
    LONGEST_INTERVAL.as_millis() as i64,
);

/// How long a transaction may stay open beyond its interval, unless the config says otherwise.
const TIMEOUT: Duration = Duration::from_secs(60);
/// With `TIMEOUT`, the longest transaction that a broker allows by default.
const LONGEST_INTERVAL: Duration = Duration::from_secs(840);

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
        INTERVAL.check(config, problems);
        let java = layers(Role::Producer, config, worker);
        Self {
            group: worker.string(&GROUP).or(worker.string(&OFFSET_TOPIC)).unwrap_or_default(),
            is_timed: config.choice(&BOUNDARY) == "interval",
            interval: config.is_set(&INTERVAL.key).then(|| INTERVAL.millis(config)),
            timeout: java
                .is_set(&TRANSACTION_TIMEOUT.key)
                .then(|| TRANSACTION_TIMEOUT.millis(&java)),
        }
    }

    pub fn configure(&self, settings: &mut ClientSettings, task: &TaskContext) {
        settings
            .set("transactional.id", format!("{}-{}-{}", self.group, task.connector, task.task_id));
        settings.set("enable.idempotence", true);
        settings.set("transaction.timeout.ms", self.timeout(task).as_millis());
        settings.set("message.timeout.ms", self.timeout(task).as_millis());
        settings.cap("socket.timeout.ms", self.timeout(task) - Duration::from_millis(100));
    }

    pub fn open(&self, writer: Writer, task: &TaskContext) -> Box<dyn Destination> {
        let transaction = Arc::new(Mutex::new(Transaction::new(writer, task, self.timeout(task))));
        let timer = self.interval(task).map(|interval| {
            AbortOnDropHandle::new(tokio::spawn(
                commit_every(interval, transaction.clone()).in_current_span(),
            ))
        });
        Box::new(Transactional { transaction, timer })
    }

    fn interval(&self, task: &TaskContext) -> Option<Duration> {
        Some(self.interval.unwrap_or(task.flush_interval.min(LONGEST_INTERVAL)))
            .filter(|interval| self.is_timed && !interval.is_zero())
    }

    /// A timeout that would end every transaction before its timer does is passed over.
    fn timeout(&self, task: &TaskContext) -> Duration {
        let interval = self.interval(task).unwrap_or_default();
        self.timeout.filter(|timeout| *timeout > interval).unwrap_or(interval + TIMEOUT)
    }
}

async fn commit_every(interval: Duration, transaction: Arc<Mutex<Transaction>>) {
    loop {
        tokio::time::sleep(interval).await;
        let mut transaction = transaction.lock().await;
        if let Err(failure) = transaction.write_step(None, Commit::Now).await {
            return transaction.task.alarm.raise(failure.error);
        }
    }
}

struct Transactional {
    transaction: Arc<Mutex<Transaction>>,
    timer: Option<AbortOnDropHandle<()>>,
}

#[async_trait]
impl Destination for Transactional {
    async fn recover(&mut self) -> Result<Offsets> {
        self.transaction.lock().await.recover().await
    }

    /// Under a timer, the receipt comes before the commit. That loses nothing: the offsets are in the
    /// same transaction, and a log can be read again. A queue cannot, so its steps commit at once,
    /// as do the empty batches that another task may be waiting for.
    async fn write(&mut self, step: Arc<Step>) -> Result<Receipt> {
        let mut transaction = self.transaction.lock().await;
        transaction.health.check()?;
        let is_urgent = step.parcels.iter().any(|batch| {
            batch.records.is_empty() || batch.partition.slot.resumption() == Resumption::Redelivery
        });
        let commit = if self.timer.is_some() && !is_urgent { Commit::Later } else { Commit::Now };
        Ok(settled(transaction.write_step(Some(step), commit).await))
    }

    async fn close(&mut self) -> Result<()> {
        let mut transaction = self.transaction.lock().await;
        self.timer = None;
        transaction.close().await
    }
}
