//! A compacted topic that is read from its beginning, and then followed.

use std::sync::Arc;
use std::time::Duration;

use offtake_core::{Error, Result};
use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::producer::FutureRecord;
use rdkafka::{Message, Offset, TopicPartitionList};
use tokio::sync::watch;

use super::connection::{Connection, InternalTopic, TIMEOUT, failure};
use crate::context::Context;

const POLL: Duration = Duration::from_millis(200);

pub struct Entry<'a> {
    pub key: &'a [u8],
    pub value: Option<&'a [u8]>,
    pub partition: i32,
    pub offset: i64,
}

impl Entry<'_> {
    /// The value is not shown, since it may hold a config.
    pub fn report_unreadable(&self, topic: &str) {
        tracing::warn!(
            "skipped an unreadable record in topic {topic}, partition {} at offset {}",
            self.partition,
            self.offset
        );
    }
}

pub struct Outgoing {
    pub key: Vec<u8>,
    pub value: Option<Vec<u8>>,
    /// `None` places it by its key.
    pub partition: Option<i32>,
}

pub struct Log {
    connection: Arc<Connection>,
    topic: String,
    /// For each partition, the offset before which everything has been applied. The reading thread
    /// ends when this is dropped.
    positions: watch::Receiver<Vec<i64>>,
}

impl Log {
    /// Returns once `apply` has had every committed record that is there now.
    pub async fn open(
        connection: &Arc<Connection>,
        topic: &InternalTopic,
        apply: impl FnMut(Entry) + Send + 'static,
    ) -> Result<Self> {
        let partitions = connection.ensure(topic).await?;
        let topic = topic.name.clone();
        let (progress, positions) =
            watch::channel(connection.bounds(&topic, partitions, Offset::Beginning).await?);
        let mut settings = connection.consumer.clone();
        // librdkafka wants a group even for assigned partitions. It never joins or commits.
        settings.set_default("group.id", "offtake".into());
        settings.set("isolation.level", "read_committed");
        settings.set("auto.offset.reset", "earliest");
        settings.set("enable.partition.eof", true);
        settings.set("fetch.error.backoff.ms", 100);
        let consumer: BaseConsumer<Context> = settings.create(Context::default())?;
        let mut all = TopicPartitionList::new();
        all.add_partition_range(&topic, 0, partitions - 1);
        all.set_all_offsets(Offset::Beginning)
            .and_then(|()| consumer.assign(&all))
            .map_err(|error| failure(&topic, &error))?;
        std::thread::Builder::new()
            .name("log".into())
            .spawn(move || follow(&consumer, &progress, apply))
            .map_err(Error::fatal)?;
        let log = Self { connection: connection.clone(), topic, positions };
        log.catch_up().await?;
        Ok(log)
    }

    /// Waits for everything written before the call, and so for any transaction that is open.
    pub async fn catch_up(&self) -> Result<()> {
        let partitions = self.positions.borrow().len() as i32;
        self.reach(&self.connection.bounds(&self.topic, partitions, Offset::End).await?).await
    }

    /// Returns once the records are durable and have been read back.
    pub async fn append(&self, records: Vec<Outgoing>) -> Result<()> {
        self.reach(&self.write(records).await?).await
    }

    /// Returns once the records are durable, with the offset after them in each partition.
    pub async fn write(&self, records: Vec<Outgoing>) -> Result<Vec<i64>> {
        let send = |record: &Outgoing| {
            let mut message = FutureRecord::to(&self.topic).key(&record.key);
            (message.payload, message.partition) = (record.value.as_ref(), record.partition);
            self.connection
                .producer
                .send_result(message)
                .map_err(|(error, _)| failure(&self.topic, &error))
        };
        let mut ends = vec![0; self.positions.borrow().len()];
        for delivery in records.iter().map(send).collect::<Result<Vec<_>>>()? {
            let delivery = delivery
                .await
                .map_err(Error::transient)?
                .map_err(|(error, _)| failure(&self.topic, &error))?;
            let grown = || {
                Error::fatal(format!(
                    "topic {} has gained partitions, which moves its keys; restart every worker",
                    self.topic
                ))
            };
            *ends.get_mut(delivery.partition as usize).ok_or_else(grown)? = delivery.offset + 1;
        }
        Ok(ends)
    }

    /// Gives up only when reading makes no progress, so that a long log can take its time.
    async fn reach(&self, ends: &[i64]) -> Result<()> {
        let mut positions = self.positions.clone();
        let missing = |positions: &[i64]| {
            positions.iter().zip(ends).map(|(position, end)| (end - position).max(0)).sum::<i64>()
        };
        let mut left = missing(&positions.borrow());
        while left > 0 {
            let nearer = positions.wait_for(|positions| missing(positions) < left);
            let Ok(Ok(nearer)) = tokio::time::timeout(TIMEOUT, nearer).await else {
                return Err(Error::transient(format!(
                    "cannot read topic {} to its end: the brokers are away, or a transaction is open",
                    self.topic
                )));
            };
            left = missing(&nearer);
        }
        Ok(())
    }
}

fn follow(
    consumer: &BaseConsumer<Context>,
    progress: &watch::Sender<Vec<i64>>,
    mut apply: impl FnMut(Entry),
) {
    let advance = |partition: i32, offset: i64| {
        progress.send_if_modified(|positions| {
            positions
                .get_mut(partition as usize)
                .filter(|position| **position < offset)
                .map(|position| *position = offset)
                .is_some()
        });
    };
    while !progress.is_closed() {
        if let Some(Ok(message)) = consumer.poll(POLL) {
            let (partition, offset) = (message.partition(), message.offset());
            apply(Entry {
                key: message.key().unwrap_or_default(),
                value: message.payload(),
                partition,
                offset,
            });
            advance(partition, offset + 1);
        } else if let Ok(positions) = consumer.position() {
            // Transaction markers are never delivered, and only this shows that they were passed.
            for position in positions.elements() {
                advance(position.partition(), position.offset().to_raw().unwrap_or(0));
            }
        }
    }
}
