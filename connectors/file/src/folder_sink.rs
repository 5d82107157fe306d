//! One task's way into a Parquet folder.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use offtake_core::{
    BadRecords, Error, PartialFailure, Receipt, Result, Sink, Step, TaskContext, Unkept, blocking,
    settled,
};
use tokio::sync::Notify;
use tokio::time::{Instant, sleep, sleep_until};
use tokio_util::task::AbortOnDropHandle;

use crate::output::Output;
use crate::settings::FolderSettings;

/// Where files do not roll, the least time between a task's writes, so that a trickle does not make a file of each record.
const INTERVAL: Duration = Duration::from_secs(1);

pub struct FolderSink {
    output: Arc<Output>,
    settings: FolderSettings,
    max_rows: usize,
    bad_records: BadRecords,
    next_write: Instant,
    /// Once a step is cut short, no later one may be written.
    failure: Option<Error>,
    /// Wakes `_ageing`, which has no timer while no file is pending.
    written: Arc<Notify>,
    _ageing: Option<AbortOnDropHandle<()>>,
}

impl FolderSink {
    pub fn new(
        output: Arc<Output>,
        settings: FolderSettings,
        max_rows: usize,
        task: &TaskContext,
    ) -> Self {
        let written = Arc::new(Notify::new());
        let ageing = settings.rolling.and_then(|rolling| rolling.age).map(|age| {
            let (output, alarm, written) = (output.clone(), task.alarm.clone(), written.clone());
            AbortOnDropHandle::new(tokio::spawn(async move {
                loop {
                    match finish_older(&output, age).await {
                        Ok(Some(wait)) => sleep(wait).await,
                        Ok(None) => written.notified().await,
                        Err(error) => return alarm.raise(error),
                    }
                }
            }))
        });
        let bad_records = task.bad_records.clone();
        Self {
            output,
            settings,
            max_rows,
            bad_records,
            next_write: Instant::now(),
            failure: None,
            written,
            _ageing: ageing,
        }
    }
}

async fn finish_older(output: &Arc<Output>, age: Duration) -> Result<Option<Duration>> {
    let output = output.clone();
    blocking(move || output.in_folder(|folder| folder.finish_older(age))).await
}

#[async_trait]
impl Sink for FolderSink {
    async fn write(&mut self, step: Arc<Step>) -> Result<Receipt> {
        if let Some(error) = &self.failure {
            return Err(error.clone());
        }
        if self.settings.rolling.is_none() && step.messages().next().is_some() {
            sleep_until(self.next_write).await;
            self.next_write = Instant::now() + INTERVAL;
        }
        let (output, own, partitioning) =
            (self.output.clone(), step.clone(), self.settings.partitioning.clone());
        let (mut rows, misfits) = blocking(move || {
            output.in_folder(|folder| Ok(folder.sort(&own, partitioning.as_ref())))
        })
        .await?;
        let (mut skipped, mut unkept, mut outcome) = (BTreeSet::new(), Unkept::default(), Ok(()));
        for (unit, cause) in misfits {
            let batch = &step.parcels[unit.parcel];
            let records = &batch.records[batch.unit(unit.record)];
            if let Err(error) =
                self.bad_records.skip_later(&batch.partition, records, cause, &mut unkept)
            {
                outcome = Err(PartialFailure { delivered: unit, error });
                break;
            }
            skipped.insert(unit);
        }
        if let Err(error) = self.bad_records.keep(&mut unkept).await {
            let delivered = skipped.first().copied().unwrap_or_default();
            outcome = Err(PartialFailure { delivered, error });
        }
        if let Err(failure) = &outcome {
            rows.retain(|row| row.unit < failure.delivered);
            self.failure = Some(failure.error.clone());
        }
        rows.retain(|row| !skipped.contains(&row.unit));
        let (output, rolling, max_rows) =
            (self.output.clone(), self.settings.rolling, self.max_rows);
        blocking(move || {
            output.in_folder(|folder| match rolling {
                Some(rolling) => folder.gather(&mut rows, rolling),
                None => folder.add(&mut rows, max_rows),
            })
        })
        .await?;
        self.written.notify_one();
        Ok(settled(outcome))
    }

    async fn close(&mut self) -> Result<()> {
        finish_older(&self.output, Duration::ZERO).await.map(drop)
    }
}
