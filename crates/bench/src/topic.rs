//! A run's topic: creating it, watching it fill, and reading it back.

use std::time::{Duration, Instant};

use rdkafka::admin::{AdminClient, AdminOptions, NewTopic, TopicReplication};
use rdkafka::client::DefaultClientContext;
use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::{ClientConfig, Message, Offset, TopicPartitionList};

use crate::Result;
use crate::audit::{Audit, Findings};
use crate::stream::{Spec, Stream};

const CALL_TIMEOUT: Duration = Duration::from_millis(500);
const GLANCE: Duration = Duration::from_millis(5);
/// How long to look for a record too many.
const AFTERMATH: Duration = Duration::from_millis(30);

pub struct Broker {
    admin: AdminClient<DefaultClientContext>,
    /// It sees only committed records.
    consumer: BaseConsumer,
}

impl Broker {
    pub fn connect(address: &str) -> Result<Self> {
        let mut config = ClientConfig::new();
        let admin = config.set("bootstrap.servers", address).create()?;
        config
            .set("group.id", "bench")
            .set("enable.auto.commit", "false")
            .set("isolation.level", "read_committed")
            .set("max.partition.fetch.bytes", "2097152")
            .set("fetch.wait.max.ms", "20")
            .set("fetch.queue.backoff.ms", "5");
        Ok(Self { admin, consumer: config.create()? })
    }

    pub async fn create(&self, spec: &Spec) -> Result<()> {
        let topic = NewTopic::new(&spec.topic, spec.partitions, TopicReplication::Fixed(1))
            .set("file.delete.delay.ms", "0");
        for outcome in self.admin.create_topics([&topic], &AdminOptions::new()).await? {
            outcome.map_err(|(_, code)| code)?;
        }
        // Until the broker knows the topic, asking for its offsets would wait in vain.
        let is_known = || {
            let found = self.consumer.fetch_metadata(Some(&spec.topic), CALL_TIMEOUT);
            found.is_ok_and(|found| found.topics().iter().all(|topic| topic.error().is_none()))
        };
        tokio::task::block_in_place(|| {
            until("the topic", spec, is_known)?;
            self.await_records(spec, 0)
        })
    }

    pub async fn delete(&self, spec: &Spec) -> Result<()> {
        self.admin.delete_topics(&[&spec.topic], &AdminOptions::new()).await?;
        Ok(())
    }

    pub fn await_records(&self, spec: &Spec, wanted: u64) -> Result<()> {
        until("records", spec, || self.length(spec).is_some_and(|length| length >= wanted))
    }

    /// `None` while a partition has no leader.
    fn length(&self, spec: &Spec) -> Option<u64> {
        let ends =
            self.consumer.offsets_for_times(all(spec, Offset::End).ok()?, CALL_TIMEOUT).ok()?;
        let ends = ends.elements();
        ends.iter().map(|end| u64::try_from(end.offset().to_raw()?).ok()).sum()
    }

    /// Fails unless the topic has each record once. A paced stream is released here, once the
    /// consumer is ready, and each record is timed from its publication to its arrival.
    pub fn audit(&self, stream: &Stream) -> Result<Findings> {
        let spec = &stream.spec;
        self.consumer.assign(&all(spec, Offset::Offset(0))?)?;
        if spec.rate.is_some() {
            self.consumer.poll(Duration::from_millis(100));
            stream.release();
        }
        let findings = self.read(stream);
        self.consumer.unassign()?;
        findings
    }

    fn read(&self, stream: &Stream) -> Result<Findings> {
        let mut audit = Audit::new(stream);
        loop {
            let patience = Duration::from_secs(stream.spec.patience_seconds);
            match self.consumer.poll(if audit.missing() > 0 { patience } else { AFTERMATH }) {
                Some(Ok(message)) => audit.check(
                    message.key().unwrap_or_default(),
                    message.payload().unwrap_or_default(),
                )?,
                // An error is about an earlier run's deleted topic, or else ends in the timeout.
                Some(Err(_)) => {}
                None => return audit.finish(),
            }
        }
    }
}

fn until(what: &str, spec: &Spec, is_done: impl Fn() -> bool) -> Result<()> {
    let began = Instant::now();
    while !is_done() {
        if began.elapsed().as_secs() >= spec.patience_seconds {
            return Err(format!("gave up waiting for {what}").into());
        }
        std::thread::sleep(GLANCE);
    }
    Ok(())
}

fn all(spec: &Spec, offset: Offset) -> Result<TopicPartitionList> {
    let mut list = TopicPartitionList::new();
    for partition in 0..spec.partitions {
        list.add_partition_offset(&spec.topic, partition, offset)?;
    }
    Ok(list)
}
