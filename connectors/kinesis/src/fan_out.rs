//! Feeds a shard with `SubscribeToShard`, the service's enhanced fan-out.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use aws_sdk_kinesis::operation::subscribe_to_shard::SubscribeToShardOutput;
use aws_sdk_kinesis::primitives::DateTime;
use aws_sdk_kinesis::types::{
    self, ConsumerStatus, ShardIteratorType, StartingPosition, SubscribeToShardEvent,
    SubscribeToShardEventStream,
};
use offtake_core::{Budget, Error, Monitor, Permit, Position, Record, Result};
use tokio::time::{Instant, sleep, sleep_until, timeout};

use crate::client::{Description, Stream};
use crate::failure::Failure;
use crate::feed::{Feed, Page, RESERVATION};
use crate::lineage::{Resume, Shard};

/// The service allows a consumer one call a second for each shard.
const CALL_SPACING: Duration = Duration::from_millis(1010);
const CONSUMER_POLL: Duration = Duration::from_millis(500);
const LARGEST_EVENT: usize = 10_000;
/// What is pushed while we wait for room lies outside the budget, so a longer wait unsubscribes.
const LONGEST_WAIT: Duration = Duration::from_secs(5);

/// The ARN of the consumer that the config names, once it is registered and active.
pub async fn consumer_arn(
    stream: &Stream,
    described: &Description,
    consumer: &str,
    monitor: &Monitor,
) -> Result<String> {
    if consumer.starts_with("arn:") {
        return Ok(consumer.to_owned());
    }
    let stream_arn = stream.settings.arn.as_ref().or(described.arn.as_ref()).ok_or_else(|| {
        Error::fatal("fan-out needs the stream's ARN; give it as kinesis.stream, or allow kinesis:DescribeStreamSummary")
    })?;
    let look_up = async || {
        let request = stream.client.describe_stream_consumer().stream_arn(stream_arn);
        match stream.judge("DescribeStreamConsumer", request.consumer_name(consumer).send().await) {
            Ok(reply) => return Ok(reply.consumer_description),
            Err(failure) if failure.is("ResourceNotFoundException") => {}
            Err(failure) => return Err(failure.error),
        }
        let request = stream.client.register_stream_consumer().stream_arn(stream_arn);
        match stream.judge("RegisterStreamConsumer", request.consumer_name(consumer).send().await) {
            Ok(_) => tracing::info!("registered the fan-out consumer {consumer}"),
            // Another task was first.
            Err(failure) if failure.is("ResourceInUseException") => {}
            Err(failure) => return Err(failure.error),
        }
        Ok(None)
    };
    loop {
        match monitor.retry("the fan-out consumer", &look_up).await? {
            Some(found) if found.consumer_status == ConsumerStatus::Active => {
                return Ok(found.consumer_arn);
            }
            _ => sleep(CONSUMER_POLL).await,
        }
    }
}

pub struct Subscriber {
    stream: Arc<Stream>,
    /// Each shard has a connection of its own. On a shared one, the unread events of a shard that
    /// waits for room would use up the window of all the others.
    client: aws_sdk_kinesis::Client,
    consumer_arn: String,
    shard: String,
    budget: Budget,
    subscription: Option<SubscribeToShardOutput>,
    /// Where to renew the subscription. It moves on even while no records arrive.
    continuation: Option<String>,
    is_behind: bool,
    next_call: Instant,
}

impl Subscriber {
    pub fn new(stream: Arc<Stream>, consumer_arn: String, shard: String, budget: Budget) -> Self {
        Self {
            client: stream.separate_client(),
            stream,
            consumer_arn,
            shard,
            budget,
            subscription: None,
            continuation: None,
            is_behind: true,
            next_call: Instant::now(),
        }
    }

    fn position(&self, resume: &Resume) -> Option<StartingPosition> {
        let position = StartingPosition::builder();
        let position = match (&self.continuation, resume) {
            // The number may be the last record's or the next one's. AT can repeat a record, which
            // the reader drops; AFTER could skip one.
            (Some(number), _) => {
                position.r#type(ShardIteratorType::AtSequenceNumber).sequence_number(number)
            }
            (None, Resume::TrimHorizon) => position.r#type(ShardIteratorType::TrimHorizon),
            (None, Resume::At(millis)) => position
                .r#type(ShardIteratorType::AtTimestamp)
                .timestamp(DateTime::from_millis(*millis)),
            (None, Resume::After(number)) => {
                position.r#type(ShardIteratorType::AfterSequenceNumber).sequence_number(number)
            }
        };
        position.build().ok()
    }

    /// `None` when the subscription has run out, as each does within five minutes.
    async fn receive(&mut self, resume: &Resume) -> Result<Option<SubscribeToShardEvent>, Failure> {
        let mut subscription = match self.subscription.take() {
            Some(subscription) => subscription,
            None => {
                self.next_call = Instant::now() + CALL_SPACING;
                let request = self
                    .client
                    .subscribe_to_shard()
                    .consumer_arn(&self.consumer_arn)
                    .shard_id(&self.shard)
                    .set_starting_position(self.position(resume));
                self.stream.judge("SubscribeToShard", request.send().await)?
            }
        };
        loop {
            match subscription.event_stream.recv().await {
                Ok(Some(SubscribeToShardEventStream::SubscribeToShardEvent(event))) => {
                    self.subscription = Some(subscription);
                    return Ok(Some(event));
                }
                Ok(Some(_)) => {}
                Ok(None) => return Ok(None),
                Err(error) => return Err(Failure::of_event(&self.stream.settings, &error)),
            }
        }
    }

    /// `None` if the wait was too long, and the subscription is given up.
    async fn reserve_soon(&mut self, bytes: usize) -> Option<Permit> {
        let permit = timeout(LONGEST_WAIT, self.budget.reserve(bytes)).await.ok();
        self.subscription.take_if(|_| permit.is_none());
        permit
    }

    /// `None` if the attempt must be made again with a new subscription.
    async fn try_next(&mut self, resume: &Resume) -> Result<Option<Page>, Failure> {
        // A shard that is behind gets its next event at once, and it may be large. One that has
        // caught up gets a small one after a while, and must not hold up the others meanwhile.
        let mut permit = None;
        let is_new = self.subscription.is_none();
        // Any attempt that is given up leaves the shard behind.
        let was_behind = std::mem::replace(&mut self.is_behind, true);
        if is_new {
            sleep_until(self.next_call).await;
        }
        if was_behind && is_new {
            permit = Some(self.budget.reserve(RESERVATION).await);
        } else if was_behind {
            let Some(reserved) = self.reserve_soon(RESERVATION).await else {
                return Ok(None);
            };
            permit = Some(reserved);
        }
        let event = timeout(self.stream.settings.timeout, self.receive(resume)).await;
        let event = match event.map_err(|_| Failure::passing("the subscription fell silent"))?? {
            Some(event) => event,
            None if is_new => return Err(Failure::passing("the subscription ended with no event")),
            None => {
                self.is_behind = was_behind;
                return Ok(None);
            }
        };
        let records = event.records.into_iter().map(convert).collect();
        let mut page = Page::new(records, LARGEST_EVENT, Some(event.millis_behind_latest));
        if permit.is_none() {
            permit = self.reserve_soon(page.records.iter().map(Record::weight).sum()).await;
        }
        let Some(permit) = permit else {
            return Ok(None);
        };
        self.continuation = Some(event.continuation_sequence_number).filter(|n| !n.is_empty());
        let children: Vec<_> = event.child_shards.into_iter().flatten().map(Shard::from).collect();
        if !children.is_empty() {
            // Some emulators name the children before the last record.
            page.is_full = true;
            page.children =
                (self.continuation.is_none() || page.records.is_empty()).then_some(children);
        }
        self.is_behind = !page.is_caught_up();
        Ok(Some(Page { permit, ..page }))
    }
}

#[async_trait]
impl Feed for Subscriber {
    async fn next(&mut self, resume: &Resume) -> Result<Page, Failure> {
        loop {
            if let Some(page) = self.try_next(resume).await? {
                return Ok(page);
            }
        }
    }

    fn forget_position(&mut self) {
        (self.subscription, self.continuation, self.is_behind) = (None, None, true);
    }
}

fn convert(record: types::Record) -> Record {
    // The wire has fractional seconds as a float, so 0.705 may arrive as 0.70499998.
    let millis = |time: DateTime| {
        time.secs()
            .saturating_mul(1000)
            .saturating_add(i64::from((time.subsec_nanos() + 500_000) / 1_000_000))
    };
    Record {
        key: record.partition_key,
        timestamp: record.approximate_arrival_timestamp.map(millis),
        ..Record::new(record.data.into_bytes(), Position::Sequence(record.sequence_number))
    }
}
