use std::fmt::Display;
use std::sync::Arc;

use async_trait::async_trait;

use crate::{Error, ErrorKind, Partition, Record, Result, TaskMetrics};

const REPORT: &str = "bad record in ";

/// How a config names one record. It has no comma, since it stands in a list.
pub fn record_name(partition: &Partition, record: &Record) -> String {
    format!("{partition} at {}", record.position).replace(',', "_")
}

/// The `record_name` and the cause in the error of a task that stopped at a bad record.
pub fn reported_record(error: &str) -> Option<(String, &str)> {
    let (name, cause) = error.split_once(REPORT)?.1.split_once(": ")?;
    Some((name.replace(',', "_"), cause))
}

/// Records that are skipped together, and why.
pub struct Rejected<'a> {
    pub partition: &'a Partition,
    pub records: &'a [Record],
    pub cause: &'a str,
    /// The source could not unpack them, so they are still as the service holds them.
    pub is_packed: bool,
}

/// Where skipped records are kept.
#[async_trait]
pub trait DeadLetters: Send + Sync {
    /// Returns once the records cannot be lost.
    async fn keep(&self, rejected: &Rejected<'_>) -> Result<()>;

    /// As `keep` for each in turn, but free to wait only once.
    async fn keep_all(&self, all: &[Rejected<'_>]) -> Result<()> {
        for rejected in all {
            self.keep(rejected).await?;
        }
        Ok(())
    }
}

/// Bad records that may be skipped, and whose dead letters are still to be kept. No offset may pass
/// one of them, and none may be acknowledged, until `BadRecords::keep` has succeeded.
#[derive(Default)]
pub struct Unkept(Vec<Held>);

struct Held {
    partition: Partition,
    records: Vec<Record>,
    cause: String,
    is_packed: bool,
}

impl Held {
    fn rejected(&self) -> Rejected<'_> {
        let Self { partition, records, cause, is_packed } = self;
        Rejected { partition, records, cause, is_packed: *is_packed }
    }
}

/// Decides what becomes of a record that cannot be encoded or that a destination refuses.
#[derive(Clone)]
pub struct BadRecords {
    tolerated: bool,
    /// The `record_name`s of those that are skipped even if others are not.
    named: Arc<[String]>,
    dead_letters: Option<Arc<dyn DeadLetters>>,
    monitor: Arc<TaskMetrics>,
}

impl BadRecords {
    pub fn new(tolerated: bool, monitor: Arc<TaskMetrics>) -> Self {
        Self { tolerated, named: Arc::default(), dead_letters: None, monitor }
    }

    /// Skips bad records, each only once `dead_letters` has it.
    pub fn kept_in(dead_letters: Arc<dyn DeadLetters>, monitor: Arc<TaskMetrics>) -> Self {
        Self { dead_letters: Some(dead_letters), ..Self::new(true, monitor) }
    }

    pub fn tolerating(self, tolerated: bool) -> Self {
        Self { tolerated, ..self }
    }

    /// Also skips the records of these `record_name`s, if they are bad.
    pub fn and_named(self, named: Arc<[String]>) -> Self {
        Self { named, ..self }
    }

    /// Whether records must keep their payloads until the destination has taken them.
    pub fn needs_payloads(&self) -> bool {
        self.dead_letters.is_some()
    }

    /// `Ok` means that the record is accounted for and offsets may pass it. After `Err` the caller
    /// delivers what came before the record and nothing else. `cause` must not quote the payload.
    pub async fn skip(
        &self,
        partition: &Partition,
        record: &Record,
        cause: impl Display + Send,
    ) -> Result<()> {
        self.skip_all(partition, std::slice::from_ref(record), cause).await
    }

    /// As `skip`, for a caller that leaves out a whole `EncodedBatch::unit` for one record's fault.
    pub async fn skip_all(
        &self,
        partition: &Partition,
        records: &[Record],
        cause: impl Display + Send,
    ) -> Result<()> {
        let cause = cause.to_string();
        self.reject(Rejected { partition, records, cause: &cause, is_packed: false }).await
    }

    pub async fn reject(&self, rejected: Rejected<'_>) -> Result<()> {
        let mut unkept = Unkept::default();
        self.reject_later(rejected, &mut unkept)?;
        self.keep(&mut unkept).await
    }

    /// As `skip_all`, but `Ok` holds only once `keep` has taken `unkept`. So many records share one
    /// wait for the disk or the broker. Call `keep` after an `Err` too, for those before this one.
    pub fn skip_later(
        &self,
        partition: &Partition,
        records: &[Record],
        cause: impl Display,
        unkept: &mut Unkept,
    ) -> Result<()> {
        let cause = cause.to_string();
        self.reject_later(Rejected { partition, records, cause: &cause, is_packed: false }, unkept)
    }

    /// Is to `reject` what `skip_later` is to `skip_all`.
    pub fn reject_later(&self, rejected: Rejected<'_>, unkept: &mut Unkept) -> Result<()> {
        let Rejected { partition, records: records @ [first, ..], cause, is_packed } = rejected
        else {
            return Ok(());
        };
        if !self.tolerated && !self.named.contains(&record_name(partition, first)) {
            let way_out = "Nothing is committed past it; correct the config, or set errors.tolerance=all to skip it";
            let report = report(&rejected);
            return Err(Error::new(ErrorKind::BadRecord, format!("{report}. {way_out}")));
        }
        if self.dead_letters.is_none() {
            self.count(&rejected);
            return Ok(());
        }
        let (partition, records) = (partition.clone(), records.to_vec());
        let cause = crate::secrets::mask(cause).into_owned();
        unkept.0.push(Held { partition, records, cause, is_packed });
        Ok(())
    }

    /// Empties `unkept`, and returns once its letters cannot be lost. After `Err` none of those
    /// records is skipped, and the caller commits nothing from the first of them on.
    pub async fn keep(&self, unkept: &mut Unkept) -> Result<()> {
        let held = std::mem::take(&mut unkept.0);
        let all: Vec<_> = held.iter().map(Held::rejected).collect();
        let (Some(dead_letters), Some(first)) = (&self.dead_letters, all.first()) else {
            return Ok(());
        };
        dead_letters.keep_all(&all).await.map_err(|error| {
            let report = report(first);
            Error::new(error.kind, format!("cannot keep a dead letter: {error} (for a {report})"))
        })?;
        all.iter().for_each(|rejected| self.count(rejected));
        Ok(())
    }

    fn count(&self, rejected: &Rejected) {
        let report = report(rejected);
        self.monitor.skipped.add(rejected.records.len());
        self.monitor.remember(format!("skipped a {report}"));
        tracing::warn!(skipped = self.monitor.skipped.get(), "skipped a {report}");
    }
}

/// `rejected` has at least one record.
fn report(rejected: &Rejected) -> String {
    let Rejected { partition, records, cause, .. } = rejected;
    format!("{REPORT}{partition} at {}: {cause}", records[0].position)
}
