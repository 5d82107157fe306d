//! One task: pulls messages, batches whatever has arrived, and acknowledges after delivery.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use futures::FutureExt;
use google_cloud_pubsub::client::Subscriber;
use google_cloud_pubsub::model::Message;
use google_cloud_pubsub::subscriber::handler::Handler;
use google_cloud_pubsub::subscriber::{MessageStream, ShutdownBehavior, ShutdownToken};
use offtake_core::{
    Ack, Backoff, Batch, Checkpoint, Error, Fields, Outlet, Partition, Record, Result, Slot,
    Source, SourceContext, causes,
};
use tokio::sync::mpsc;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep};

use crate::mapping::Mapping;
use crate::probe::{Probe, failure};
use crate::settings::Settings;

const SUBJECT: &str = "pubsub";
const LARGEST_BATCH: usize = 10_000;
/// How long a silence may last before we check that the service is still there.
const PROBE_AFTER: Duration = Duration::from_secs(10);
const PROBE_AFTER_IN_BOUNDED_RUN: Duration = Duration::from_millis(250);

type Arrival = (Message, Handler);

pub struct PubSubSource {
    settings: Arc<Settings>,
    context: SourceContext,
    subscriber: Subscriber,
    probe: Probe,
    mapping: Mapping,
    partition: Arc<Partition>,
    count: u64,
    /// Each stream's lease keeper, which outlives it until its messages are settled.
    leases: Vec<ShutdownToken>,
}

impl PubSubSource {
    pub async fn open(settings: Arc<Settings>, context: SourceContext) -> Result<Self> {
        let credentials = settings.identity.credentials()?;
        let probe = Probe::new(&settings.endpoint, credentials.clone(), &settings.subscription)?;
        let subscriber = Subscriber::builder()
            .with_endpoint(&settings.endpoint)
            .with_credentials(credentials)
            .with_grpc_subchannel_count(settings.streams as usize)
            .build()
            .await
            .map_err(|error| {
                Error::fatal(format!("cannot create the Pub/Sub client: {}", causes(&error)))
            })?;
        let partition = Partition {
            slot: Slot::Task(context.task.task_id),
            stream: settings.subscription.clone(),
            id: String::new(),
            offset_field: settings.subscription.clone(),
            notes: Fields::new(),
        };
        // Google's connector may have left an ack id here instead of a count.
        let stored = context
            .offsets
            .get(&partition.slot)
            .and_then(|committed| committed.checkpoint.offset.as_ref());
        let count = stored
            .and_then(|offset| offset.get(&settings.subscription)?.as_str()?.parse().ok())
            .unwrap_or(0);
        Ok(Self {
            mapping: settings.mapping.clone(),
            partition: Arc::new(partition),
            settings,
            context,
            subscriber,
            probe,
            count,
            leases: Vec::new(),
        })
    }

    fn open_stream(&mut self) -> MessageStream {
        let settings = &self.settings;
        let stream = self
            .subscriber
            .subscribe(&settings.subscription)
            .set_max_outstanding_messages((settings.flow_messages / settings.streams).max(1))
            .set_max_outstanding_bytes((settings.flow_bytes / settings.streams).max(1))
            .set_max_lease(settings.max_lease)
            .set_max_lease_extension(settings.lease_step)
            .set_shutdown_behavior(ShutdownBehavior::WaitForProcessing)
            .build();
        self.leases.push(stream.shutdown_token());
        stream
    }

    /// Pulls until the run is idle (`Ok`), or the streams must be opened again.
    async fn pull(&mut self, outlet: &Outlet) -> Result<()> {
        self.probe.check().await?;
        self.context.task.monitor.recovered(SUBJECT);
        // Streams are drained apart from the budget: only a message that has been read off its
        // stream has its lease extended. The service's flow control keeps this queue short.
        let (queue, mut arrivals) =
            mpsc::channel(self.settings.flow_messages.min(1 << 20) as usize);
        let mut pumps = JoinSet::new();
        self.leases.retain(|lease| lease.shutdown().now_or_never().is_none());
        for _ in 0..self.settings.streams {
            pumps.spawn(pump(
                self.open_stream(),
                queue.clone(),
                self.settings.subscription.clone(),
            ));
        }
        let until_idle = self.context.until_idle;
        let probe_after =
            until_idle.map_or(PROBE_AFTER, |idle| idle.min(PROBE_AFTER_IN_BOUNDED_RUN));
        let mut quiet_since = Instant::now();
        let mut arrived = Vec::new();
        loop {
            tokio::select! {
                biased;
                _ = arrivals.recv_many(&mut arrived, LARGEST_BATCH) => {
                    self.send(&mut arrived, outlet).await;
                    quiet_since = Instant::now();
                }
                Some(ended) = pumps.join_next() => return Err(ended?),
                () = sleep(probe_after) => {
                    self.probe.check().await?;
                    // While messages await delivery, flow control may be the reason for the silence.
                    if outlet.budget.in_use() > 0 || !arrivals.is_empty() {
                        quiet_since = Instant::now();
                    } else if until_idle.is_some_and(|idle| quiet_since.elapsed() >= idle) {
                        return Ok(());
                    }
                }
            }
        }
    }

    async fn send(&mut self, arrived: &mut Vec<Arrival>, outlet: &Outlet) {
        let convert = |(message, handler)| {
            self.count = self.count.saturating_add(1);
            (self.mapping.record(message, self.count), handler)
        };
        let (records, handlers): (Vec<_>, Vec<_>) = arrived.drain(..).map(convert).unzip();
        let offset = records.last().map(|last| self.partition.offset_after(&last.position));
        let permit = outlet.budget.reserve(records.iter().map(Record::weight).sum()).await;
        outlet.send(Batch {
            partition: self.partition.clone(),
            records,
            checkpoint: Checkpoint { offset, notes: Fields::new() },
            ack: Some(Box::new(Handlers(handlers))),
            permit,
        });
    }
}

#[async_trait]
impl Source for PubSubSource {
    async fn read(&mut self, outlet: Outlet) -> Result<()> {
        let mut backoff = Backoff::default();
        loop {
            let began = Instant::now();
            match self.pull(&outlet).await {
                Err(error) if error.is_transient() => {
                    self.context.task.monitor.retrying(SUBJECT, error)
                }
                outcome => return outcome,
            }
            if began.elapsed() > 2 * PROBE_AFTER {
                backoff.reset();
            }
            backoff.wait().await;
        }
    }

    /// Sends the last acknowledgements, and hands back every message that has none.
    async fn close(&mut self) -> Result<()> {
        for lease in self.leases.drain(..) {
            lease.shutdown().await;
        }
        Ok(())
    }
}

/// Moves messages from a stream to the queue, and returns why the stream ended.
async fn pump(
    mut stream: MessageStream,
    queue: mpsc::Sender<Arrival>,
    subscription: String,
) -> Error {
    loop {
        let error = match stream.next().await {
            Some(Ok(arrival)) => {
                // If the receiver is gone, this task is about to be aborted.
                let _ = queue.send(arrival).await;
                continue;
            }
            Some(Err(error)) => error,
            None => return Error::transient("the service closed the stream"),
        };
        return match error.status() {
            Some(status) => {
                failure(&subscription, tonic::Code::from_i32(status.code as i32), &status.message)
            }
            None => Error::transient(causes(&error)),
        };
    }
}

/// A handler that is dropped unused hands its message back.
struct Handlers(Vec<Handler>);

impl Ack for Handlers {
    fn delivered(self: Box<Self>, records: usize) {
        self.0.into_iter().take(records).for_each(Handler::ack);
    }
}
