//! At-least-once delivery: steps join the partitions' queues as they come, and share batches.
//!
//! A producer costs several threads and descriptors, so a task has one only while it has messages.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use async_trait::async_trait;
use futures::future::OptionFuture;
use offtake_core::{Error, PartialFailure, Receipt, Result, Sink, Step, TaskMetrics, lock};
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};
use tokio::sync::oneshot;
use tokio::time::{Instant, sleep, sleep_until};
use tokio_util::task::AbortOnDropHandle;
use tracing::Instrument;

use crate::send::{Producer, Writer, WriterPlan, noting_stalls};

type Waiter = oneshot::Sender<Result<(), PartialFailure>>;
/// The producer, while there is one.
type Current = Arc<Mutex<Option<Producer>>>;

pub struct KafkaSink {
    steps: UnboundedSender<(Arc<Step>, Waiter)>,
    sending: AbortOnDropHandle<Result<()>>,
    producer: Current,
    monitor: Arc<TaskMetrics>,
}

impl KafkaSink {
    pub fn new(plan: WriterPlan, monitor: Arc<TaskMetrics>) -> Self {
        let (steps, to_send) = unbounded_channel();
        let producer = Current::default();
        let sending = tokio::spawn(send_all(plan, producer.clone(), to_send).in_current_span());
        Self { steps, sending: AbortOnDropHandle::new(sending), producer, monitor }
    }
}

async fn send_all(
    plan: WriterPlan,
    producer: Current,
    mut steps: UnboundedReceiver<(Arc<Step>, Waiter)>,
) -> Result<()> {
    while let Some((step, waiter)) = steps.recv().await {
        if !has_messages(&step) {
            let _ = waiter.send(Ok(()));
            continue;
        }
        let mut writer = match plan.open().await {
            Ok(writer) => writer,
            Err(error) => {
                let _ = waiter.send(Err(error.clone().into()));
                return Err(error);
            }
        };
        *lock(&producer) = Some(writer.producer.clone());
        writer.push(step).await;
        send_until_idle(writer, waiter, &mut steps, plan.max_idle()).await?;
        *lock(&producer) = None;
    }
    Ok(())
}

/// `first` waits for the one step that the writer holds.
async fn send_until_idle(
    mut writer: Writer,
    first: Waiter,
    steps: &mut UnboundedReceiver<(Arc<Step>, Waiter)>,
    max_idle: Option<Duration>,
) -> Result<()> {
    let (mut waiters, mut used_at) = (VecDeque::from([first]), Instant::now());
    loop {
        while let Some(outcome) = writer.steps.take_settled() {
            waiters.pop_front().map(|waiter| waiter.send(outcome));
        }
        let lingering = writer.dispatch(writer.batching.linger).map(sleep);
        // A writer that has halted must stay, since a new one would send what follows the halt.
        let may_close = waiters.is_empty() && writer.steps.halted_at().is_none();
        let idling = max_idle.filter(|_| may_close).map(|idle| sleep_until(used_at + idle));
        tokio::select! {
            Some(report) = writer.next_report() => {
                writer.handle_report(report).await?;
                used_at = Instant::now();
            }
            Some(()) = OptionFuture::from(lingering) => {}
            Some(()) = OptionFuture::from(idling) => {
                // A fault of its connections since the last message no longer belongs in the status.
                writer.producer.note_contact();
                return Ok(());
            }
            next = steps.recv() => {
                let Some((step, waiter)) = next else { return Ok(()) };
                waiters.push_back(waiter);
                writer.push(step).await;
            }
        }
    }
}

/// A step may hold only checkpoints.
fn has_messages(step: &Step) -> bool {
    step.messages().next().is_some()
}

#[async_trait]
impl Sink for KafkaSink {
    async fn write(&mut self, step: Arc<Step>) -> Result<Receipt> {
        let (waiter, outcome) = oneshot::channel();
        // If the sender has gone, so has the waiter, and the receipt says so.
        let _ = self.steps.send((step, waiter));
        let monitor = self.monitor.clone();
        Ok(Box::pin(async move {
            let closed = |_| Error::transient("the Kafka producer closed with records in flight");
            noting_stalls(&monitor, outcome).await.map_err(closed)?
        }))
    }

    async fn close(&mut self) -> Result<()> {
        self.sending.abort();
        let _ = (&mut self.sending).await;
        let Some(producer) = lock(&self.producer).take() else { return Ok(()) };
        producer.abandon().await
    }
}
