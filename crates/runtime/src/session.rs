//! The task loop: one run of a task, from reading its offsets to its last commit.
//!
//! Four stages are joined by queues: read, encode, write, confirm. When a stage ends, the ones
//! before it see their queue close and stop, and the ones after it finish what they hold.

use std::sync::Arc;
use std::time::Duration;

use futures::future::OptionFuture;
use offtake_core::{
    Batch, Budget, Destination, Error, Medium, Outlet, Parcel, Receipt, Result, Source,
    SourceContext, Step, TaskContext,
};
use offtake_format::Encoder;
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;
use tracing::Instrument;

use crate::encode::{Claim, encode};
use crate::herder::Tenure;
use crate::{ConnectorPlan, TaskOptions};

/// What the task's status calls the run itself, when it has to be started again.
pub const SUBJECT: &str = "task";
/// How long the last commit and the last acknowledgements may each take.
const CLOSE_TIMEOUT: Duration = Duration::from_secs(10);
/// The part of the budget that may await a plain producer, and the least that it comes to.
const READ_AHEAD_SHARE: usize = 16;
const LEAST_READ_AHEAD: usize = 8 << 20;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Ending {
    CaughtUp,
    Interrupted,
}

pub struct Session<'a> {
    pub plan: &'a ConnectorPlan,
    pub options: &'a TaskOptions,
    pub context: TaskContext,
    pub tenure: Option<&'a Tenure>,
    pub budget: Budget,
    /// Stop reading, and finish what is in flight.
    pub drain: CancellationToken,
    /// As `drain`, and give up on what outlasts the grace period.
    pub stop: CancellationToken,
}

type Written = (Arc<Step>, Vec<Claim>, Receipt);

impl Session<'_> {
    pub async fn run(self) -> Result<Ending> {
        let framing = self.plan.encoder.framing();
        let opening = self.plan.destination.open(&self.context, &framing);
        let Some(mut destination) = self.drain.run_until_cancelled(opening).await.transpose()?
        else {
            return Ok(Ending::Interrupted);
        };
        let mut source = None;
        let ending = tokio::select! {
            biased;
            Some(error) = OptionFuture::from(self.tenure.map(Tenure::lost)) => Err(error),
            ending = self.flow(&mut *destination, &mut source) => ending,
            error = self.context.alarm.raised() => Err(error),
            error = self.grace_runs_out() => Err(error),
        };
        let committed = in_time("the last commit", destination.close()).await;
        let acknowledged = match &mut source {
            Some(source) => in_time("closing the source", source.close()).await,
            None => Ok(()),
        };
        // Clients may join threads as they drop.
        tokio::task::spawn_blocking(move || drop(destination));
        ending.and_then(|ending| committed.and(acknowledged).map(|()| ending))
    }

    async fn grace_runs_out(&self) -> Error {
        self.stop.cancelled().await;
        sleep(self.options.grace).await;
        Error::fatal(format!(
            "records were still unconfirmed after task.shutdown.graceful.timeout.ms ({} ms); they will be read again at the next start",
            self.options.grace.as_millis()
        ))
    }

    async fn flow(
        &self,
        destination: &mut dyn Destination,
        source: &mut Option<Box<dyn Source>>,
    ) -> Result<Ending> {
        let opening = async {
            let offsets = destination.recover().await?;
            // A stalled task may have fenced its successor just now, and must not go on to write.
            OptionFuture::from(self.tenure.map(Tenure::prove)).await.transpose()?;
            let last_batch =
                offsets.values().map(|committed| committed.batch_id).max().unwrap_or(0);
            let context = SourceContext {
                task: self.context.clone(),
                offsets,
                until_idle: self.options.until_idle,
            };
            Ok::<_, Error>((self.plan.source.open(context).await?, last_batch))
        };
        let Some((opened, last_batch)) =
            self.drain.run_until_cancelled(opening).await.transpose()?
        else {
            return Ok(Ending::Interrupted);
        };
        self.context.monitor.recovered(SUBJECT);

        let (batches, to_encode) = unbounded_channel();
        let (parcels, to_write) = unbounded_channel();
        let (written, to_confirm) = unbounded_channel();
        // Encoding has a task of its own, so that it overlaps a destination that commits in turn.
        let encoding =
            encode_all(to_encode, parcels, self.plan.encoder.clone(), self.context.clone());
        let encoding = AbortOnDropHandle::new(tokio::spawn(encoding.in_current_span()));
        let reading = self.read(&mut **source.insert(opened), batches);
        let writing = self.write_all(destination, to_write, written, last_batch);
        let producing = async { Ok(tokio::join!(reading, encoding, writing)) };
        let ((read, encoded, wrote), ()) =
            tokio::try_join!(producing, self.confirm_all(to_confirm))?;
        // The later the stage, the earlier in the stream its error lies.
        wrote.and(encoded?).and(read)
    }

    async fn read(
        &self,
        source: &mut dyn Source,
        batches: UnboundedSender<Batch>,
    ) -> Result<Ending> {
        // A transaction costs less the larger it is, whereas a plain producer only streams.
        let mut budget = self.budget.clone();
        if self.plan.destination.medium() == Medium::Kafka && !self.plan.is_transactional {
            let limit = (budget.capacity() / READ_AHEAD_SHARE).max(LEAST_READ_AHEAD);
            budget = budget.with_read_ahead(limit);
        }
        tokio::select! {
            biased;
            () = self.drain.cancelled() => Ok(Ending::Interrupted),
            () = batches.closed() => Ok(Ending::Interrupted),
            outcome = source.read(Outlet::new(batches.clone(), budget)) => outcome.map(|()| Ending::CaughtUp),
        }
    }

    async fn write_all(
        &self,
        destination: &mut dyn Destination,
        mut parcels: UnboundedReceiver<(Parcel, Claim)>,
        written: UnboundedSender<Written>,
        mut batch_id: u64,
    ) -> Result<()> {
        let mut ready = Vec::new();
        while parcels.recv_many(&mut ready, usize::MAX).await > 0 {
            batch_id = batch_id.saturating_add(1);
            let (parcels, claims) = ready.drain(..).unzip();
            let step = Arc::new(Step { parcels, task_id: self.context.task_id, batch_id });
            let receipt = destination.write(step.clone()).await?;
            let _ = written.send((step, claims, receipt));
        }
        Ok(())
    }

    async fn confirm_all(&self, mut written: UnboundedReceiver<Written>) -> Result<()> {
        let monitor = &self.context.monitor;
        while let Some((step, claims, receipt)) = written.recv().await {
            let outcome = receipt.await;
            let cut = outcome.as_ref().err().map_or(step.end(), |shortfall| shortfall.delivered);
            for (index, claim) in claims.into_iter().enumerate() {
                let delivered = step.records_before(index, cut);
                monitor.records_out.add(delivered);
                if let Some(ack) = claim.ack {
                    ack.delivered(delivered);
                }
            }
            outcome.map_err(|shortfall| shortfall.error)?;
            let bytes = step.parcels.iter().map(|parcel| parcel.messages.bytes.len()).sum();
            monitor.bytes_out.add(bytes);
            monitor.steps.add(1);
            if self.plan.destination.medium() == Medium::Kafka {
                let mut last = None;
                let topics = step
                    .messages()
                    .map(|(_, message)| message.topic.as_deref().unwrap_or(&self.plan.topic));
                monitor.wrote_to(topics.filter(|topic| {
                    !last.replace(*topic).is_some_and(|last| std::ptr::eq(last, *topic))
                }));
            }
        }
        Ok(())
    }
}

async fn encode_all(
    mut batches: UnboundedReceiver<Batch>,
    parcels: UnboundedSender<(Parcel, Claim)>,
    encoder: Arc<dyn Encoder>,
    context: TaskContext,
) -> Result<()> {
    loop {
        let batch = tokio::select! {
            batch = batches.recv() => batch,
            () = parcels.closed() => None,
        };
        let Some(batch) = batch else {
            return Ok(());
        };
        context.monitor.records_in.add(batch.records.len());
        context.monitor.bytes_in.add(batch.records.iter().map(|record| record.payload.len()).sum());
        let encoded = encode(batch, &*encoder, &context.bad_records).await;
        if let Some((mut parcel, claim)) = encoded.parcel {
            encoder.complete(&mut parcel.messages).await?;
            let _ = parcels.send((parcel, claim));
        }
        encoded.failure.map_or(Ok(()), Err)?;
    }
}

async fn in_time(what: &str, closing: impl Future<Output = Result<()>>) -> Result<()> {
    let late = |_| {
        Err(Error::transient(format!(
            "{what} took over {} s; some records may be read again",
            CLOSE_TIMEOUT.as_secs()
        )))
    };
    timeout(CLOSE_TIMEOUT, closing).await.unwrap_or_else(late)
}
