//! At-least-once delivery: steps join the partitions' queues as they come, and share batches.

use std::collections::VecDeque;
use std::sync::Arc;

use async_trait::async_trait;
use futures::future::OptionFuture;
use offtake_core::{Error, PartialFailure, Receipt, Result, Sink, Step, TaskMetrics};
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};
use tokio::sync::oneshot;
use tokio_util::task::AbortOnDropHandle;
use tracing::Instrument;

use crate::send::{Producer, Writer, noting_stalls};

type Waiter = oneshot::Sender<Result<(), PartialFailure>>;

pub struct KafkaSink {
    steps: UnboundedSender<(Arc<Step>, Waiter)>,
    sending: AbortOnDropHandle<Result<()>>,
    producer: Producer,
    monitor: Arc<TaskMetrics>,
}

impl KafkaSink {
    pub fn new(writer: Writer, monitor: Arc<TaskMetrics>) -> Self {
        let (steps, to_send) = unbounded_channel();
        let producer = writer.producer.clone();
        let sending = tokio::spawn(send_all(writer, to_send).in_current_span());
        Self { steps, sending: AbortOnDropHandle::new(sending), producer, monitor }
    }
}

async fn send_all(
    mut writer: Writer,
    mut steps: UnboundedReceiver<(Arc<Step>, Waiter)>,
) -> Result<()> {
    let mut waiters: VecDeque<Waiter> = VecDeque::new();
    loop {
        let lingering = writer.dispatch(writer.batching.linger).map(tokio::time::sleep);
        tokio::select! {
            Some(report) = writer.next_report() => writer.handle_report(report).await?,
            Some(()) = OptionFuture::from(lingering) => {}
            next = steps.recv() => {
                let Some((step, waiter)) = next else { return Ok(()) };
                waiters.push_back(waiter);
                writer.push(step).await;
            }
        }
        while let Some(outcome) = writer.steps.take_settled() {
            waiters.pop_front().map(|waiter| waiter.send(outcome));
        }
    }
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
        self.producer.abandon().await
    }
}
