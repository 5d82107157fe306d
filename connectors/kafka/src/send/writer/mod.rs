//! Holds a task's messages in one lane for each partition, and sends the lanes' batches.

mod queueing;
mod reports;

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use offtake_core::{Result, TaskContext, Unkept};
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};
use tokio::time::{Instant, Interval, MissedTickBehavior};

use super::batching::Batching;
use super::lane::{LaneId, MessageId};
use super::producer::{DeliveryReport, Producer, ProducerBatch};
use super::steps::Steps;
use super::topics::Topics;
use crate::client::ClientSettings;
use crate::creation::Creation;

const HEALTH_CHECK: Duration = Duration::from_secs(1);

/// What it takes to open a task's writer, as often as that is needed.
pub struct WriterPlan {
    settings: ClientSettings,
    batching: Batching,
    topic: Arc<str>,
    creation: Option<Arc<Creation>>,
    task: TaskContext,
}

pub struct Writer {
    pub producer: Producer,
    pub batching: Batching,
    pub steps: Steps,
    task: TaskContext,
    topic: Arc<str>,
    creation: Option<Arc<Creation>>,
    is_transactional: bool,
    topics: Topics,
    /// The lanes that hold messages.
    busy: BTreeSet<LaneId>,
    in_flight: usize,
    /// The skipped records whose dead letters are not safe yet, and the earliest of their messages.
    unkept: Option<(MessageId, Unkept)>,
    reports: (UnboundedSender<DeliveryReport>, UnboundedReceiver<DeliveryReport>),
    health_check: Interval,
}

impl WriterPlan {
    pub fn new(
        mut settings: ClientSettings,
        topic: &str,
        creation: Option<Arc<Creation>>,
        task: &TaskContext,
    ) -> Self {
        let batching = Batching::take_over(&mut settings);
        Self { settings, batching, topic: topic.into(), creation, task: task.clone() }
    }

    /// How long a writer with nothing to send is worth keeping. `None` is for ever.
    pub fn max_idle(&self) -> Option<Duration> {
        self.settings.millis("connections.max.idle.ms").filter(|idle| !idle.is_zero())
    }

    pub async fn open(&self) -> Result<Writer> {
        let mut health_check = tokio::time::interval(HEALTH_CHECK);
        health_check.set_missed_tick_behavior(MissedTickBehavior::Delay);
        Ok(Writer {
            producer: Producer::open(&self.settings, &self.task.monitor).await?,
            batching: self.batching,
            steps: Steps::default(),
            task: self.task.clone(),
            topic: self.topic.clone(),
            creation: self.creation.clone(),
            is_transactional: self.settings.get("transactional.id").is_some(),
            topics: Topics::default(),
            busy: BTreeSet::new(),
            in_flight: 0,
            unkept: None,
            reports: unbounded_channel(),
            health_check,
        })
    }
}

impl Writer {
    /// Sends every batch that is full or has waited `linger`. Returns how long until the next is due.
    pub fn dispatch(&mut self, linger: Duration) -> Option<Duration> {
        let (now, mut next, mut due) = (Instant::now(), None, Vec::new());
        for &id in &self.busy {
            let share = self.batching.buffer_memory / self.busy.len();
            let limit = self.topics[id.topic].batch_limit.min(share);
            match self.topics[id].wait(limit, linger, now) {
                Some(Duration::ZERO) => {
                    self.topics[id].start_batch(limit);
                    due.push(id);
                }
                Some(wait) => next = Some(wait.min(next.unwrap_or(wait))),
                None => {}
            }
        }
        if !due.is_empty() {
            self.in_flight += due.len();
            let batch = |lane: LaneId| ProducerBatch {
                lane,
                topic: &self.topics[lane.topic].name,
                messages: self.topics[lane].batch().map(|place| self.steps.message(place)),
            };
            self.producer.send(due.into_iter().map(batch).collect(), &self.reports.0);
        }
        next
    }

    /// `None` if no batch is in flight. Nothing is lost if this is dropped unfinished.
    pub async fn next_report(&mut self) -> Option<DeliveryReport> {
        while self.in_flight > 0 {
            tokio::select! {
                biased;
                report = self.reports.1.recv() => {
                    self.in_flight -= 1;
                    return report;
                }
                // A client that has failed for good holds on to the batches that it meant to retry.
                _ = self.health_check.tick() => if self.producer.check_while_waiting().is_err() {
                    let _ = self.producer.abandon().await;
                },
            }
        }
        None
    }

    pub fn topic_of(&self, report: &DeliveryReport) -> Arc<str> {
        self.topics[report.lane.topic].name.clone()
    }
}
