//! Sends steps inside a transaction, and commits them with their offsets.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use offtake_core::{
    Backoff, Error, ErrorKind, Offsets, PartialFailure, Record, Result, Step, TaskContext,
};
use rdkafka::error::RDKafkaErrorCode as Code;
use tokio::time::Instant;

use super::state::{Health, State};
use crate::send::{DeliveryReport, Phase, Writer, noting_stalls, taken_over};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Commit {
    Now,
    Later,
}

/// The transaction under way. The writer keeps its steps, so that it can be written again.
pub struct Transaction {
    writer: Writer,
    pub task: TaskContext,
    timeout: Duration,
    state: State,
    pub health: Health,
    /// The memory that its steps take.
    held_bytes: usize,
    /// The offsets as this session found them or has left them.
    committed: Offsets,
    /// A refused batch leaves a gap in its partition's sequence numbers, which fails one more
    /// transaction before librdkafka starts them afresh.
    may_have_gap: bool,
}

impl Transaction {
    pub fn new(writer: Writer, task: &TaskContext, timeout: Duration) -> Self {
        Self {
            writer,
            task: task.clone(),
            timeout,
            state: State::Ready,
            health: Health::Usable,
            held_bytes: 0,
            committed: Offsets::new(),
            may_have_gap: false,
        }
    }

    /// Fences earlier producers, and only then reads the offsets.
    pub async fn recover(&mut self) -> Result<Offsets> {
        self.writer.producer.transact(Phase::Init).await?;
        self.committed = self.task.load_offsets().await?;
        Ok(self.committed.clone())
    }

    pub async fn close(&mut self) -> Result<()> {
        let committed = match self.health {
            Health::Usable => self.write_step(None, Commit::Now).await,
            Health::Writing | Health::Failed(_) => Ok(()),
        };
        // An open transaction would hold up every reader of the topics until it timed out.
        self.writer.producer.abort_if_open().await;
        committed.map_err(|failure| failure.error)
    }

    /// After a `PartialFailure`, what it calls delivered of `step` is committed.
    pub async fn write_step(
        &mut self,
        step: Option<Arc<Step>>,
        commit: Commit,
    ) -> Result<(), PartialFailure> {
        self.health.check()?;
        self.health = Health::Writing;
        let monitor = self.task.monitor.clone();
        let outcome = match noting_stalls(&monitor, self.write(step, commit)).await {
            Ok(outcome) => outcome,
            Err(error) => Err(self.diagnose(error).await.into()),
        };
        self.health = match &outcome {
            Ok(()) => Health::Usable,
            Err(failure) => Health::Failed(failure.error.clone()),
        };
        outcome
    }

    /// The outer error means that nothing was committed. The inner one means that the records before
    /// a bad one were.
    async fn write(
        &mut self,
        step: Option<Arc<Step>>,
        commit: Commit,
    ) -> Result<Result<(), PartialFailure>> {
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
            self.abort_and_requeue().await?;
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
            self.abort_and_requeue().await?;
        };
        self.writer.producer.transact(Phase::Commit).await?;
        self.state = State::Ready;
        store.committed_elsewhere(&connector, &changes).await;
        for (slot, change) in changes {
            match change {
                Some(committed) => self.committed.insert(slot, committed),
                None => self.committed.remove(&slot),
            };
        }
        Ok(())
    }

    /// One refusal aborts a whole transaction. The rest is sent even so, in transactions that will
    /// not be committed either, so that one pass finds every bad record.
    async fn send_queued(&mut self) -> Result<Sent> {
        let mut sent = Sent::Whole;
        loop {
            if self.state == State::Ready {
                self.writer.producer.transact(Phase::Begin).await?;
                self.state = State::InTransaction { since: Instant::now() };
            }
            self.writer.dispatch(Duration::ZERO);
            match self.writer.next_report().await {
                None => return Ok(sent),
                Some(report) if report.cause().is_none() => {
                    self.writer.handle_report(report).await?
                }
                Some(refused) => {
                    self.abort_for(refused).await?;
                    sent = Sent::Aborted;
                }
            }
        }
    }

    /// Aborts the transaction, and then acts on every batch that was in flight.
    async fn abort_for(&mut self, refused: DeliveryReport) -> Result<()> {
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
        self.may_have_gap = reports.iter().any(DeliveryReport::is_refusal);
        if abort.is_err() || !(self.may_have_gap || is_gap) {
            let failed = reports.iter().filter(|report| report.cause().is_some());
            return Err(aborted(failure, failed.map(|one| self.writer.topic_of(one)).collect()));
        }
        for report in reports {
            self.writer.handle_report(report).await?;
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
        self.state = State::Ready;
        Ok(())
    }

    async fn abort_and_requeue(&mut self) -> Result<()> {
        self.writer.producer.transact(Phase::Abort).await?;
        self.state = State::Ready;
        self.writer.queue_again().await;
        Ok(())
    }

    /// The true cause of a failed transaction, which this aborts. A fenced producer's calls fail in
    /// many ways that look transient, and to start again would fence the new owner in turn.
    async fn diagnose(&self, error: Error) -> Error {
        if !matches!(error.kind, ErrorKind::Transient | ErrorKind::Fenced) {
            return error;
        }
        self.writer.producer.abort_if_open().await;
        if !self.state.has_timed_out(self.timeout) {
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
    /// A refusal has aborted a transaction that held a part.
    Aborted,
}

/// For a transaction that failed though no batch was refused.
fn aborted(failure: Option<Code>, topics: BTreeSet<Arc<str>>) -> Error {
    let topics = Vec::from_iter(topics).join(" and Write on topic ");
    match failure {
        Some(Code::TopicAuthorizationFailed) => {
            Error::denied(format!("grant this connector's producer Write on topic {topics}"))
        }
        Some(code) => Error::transient(format!("Kafka aborted a transaction: {code}")),
        None => Error::transient("Kafka aborted a transaction"),
    }
}

fn memory_of(step: &Step) -> usize {
    let records = step.parcels.iter().flat_map(|batch| &batch.records);
    let encoded = step.parcels.iter().map(|batch| batch.messages.bytes.capacity());
    records.map(|record| Record::weight_of(0) + record.payload.len()).chain(encoded).sum()
}
