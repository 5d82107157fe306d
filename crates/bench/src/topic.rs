//! A run's topic: creating it, watching it fill, and checking what it holds.

use std::time::{Duration, Instant};

use rdkafka::admin::{AdminClient, AdminOptions, NewTopic, TopicReplication};
use rdkafka::client::DefaultClientContext;
use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::{ClientConfig, Message, Offset, TopicPartitionList};
use serde::Serialize;
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

use crate::Result;
use crate::stream::{FIRST_NUMBER, Spec, Stream};

const PATIENCE: Duration = Duration::from_secs(120);
const CALL_TIMEOUT: Duration = Duration::from_millis(500);
const GLANCE: Duration = Duration::from_millis(5);

pub struct Broker {
    admin: AdminClient<DefaultClientContext>,
    /// It sees only committed records.
    consumer: BaseConsumer,
}

#[derive(Serialize)]
pub struct Audit {
    /// Of every key and value, in any order.
    checksum: u64,
    p50_ms: Option<f64>,
    p99_ms: Option<f64>,
}

impl Broker {
    pub fn connect(address: &str) -> Result<Self> {
        let mut config = ClientConfig::new();
        let admin = config.set("bootstrap.servers", address).create()?;
        config
            .set("group.id", "bench")
            .set("enable.auto.commit", "false")
            .set("isolation.level", "read_committed")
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
            until("the topic", is_known)?;
            self.await_records(spec, 0)
        })
    }

    pub async fn delete(&self, spec: &Spec) -> Result<()> {
        self.admin.delete_topics(&[&spec.topic], &AdminOptions::new()).await?;
        Ok(())
    }

    pub fn await_records(&self, spec: &Spec, wanted: u64) -> Result<()> {
        until("records", || self.length(spec).is_some_and(|length| length >= wanted))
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
    pub fn audit(&self, stream: &Stream) -> Result<Audit> {
        let spec = &stream.spec;
        self.consumer.assign(&all(spec, Offset::Offset(0))?)?;
        if spec.rate.is_some() {
            self.consumer.poll(Duration::from_millis(100));
            stream.release();
        }
        let mut seen = vec![false; spec.records as usize];
        let (mut checksum, mut delays) = (0u64, Vec::new());
        for _ in 0..spec.records {
            // An error is about an earlier run's deleted topic, or else ends in the timeout.
            let mut polled = std::iter::from_fn(|| self.consumer.poll(PATIENCE));
            let message = polled.find_map(|polled| polled.ok()).ok_or("records are missing")?;
            let key = message.key().unwrap_or_default();
            let index = index_in(key).filter(|index| *index < spec.records).ok_or("a stray key")?;
            if std::mem::replace(&mut seen[index as usize], true) {
                return Err(format!("record {index} came twice").into());
            }
            let value = message.payload().unwrap_or_default();
            checksum = checksum.wrapping_add(xxh3_64_with_seed(value, xxh3_64(key)));
            // The start of a paced run includes the producer's first contact with the broker.
            if let Some(rate) = spec.rate.filter(|_| index >= spec.records / 3) {
                delays.push((stream.elapsed().as_secs_f64() - (index + 1) as f64 / rate) * 1e3);
            }
        }
        self.consumer.unassign()?;
        delays.sort_by(f64::total_cmp);
        let percentile = |share: usize| delays.get(delays.len() * share / 100).copied();
        Ok(Audit { checksum, p50_ms: percentile(50), p99_ms: percentile(99) })
    }
}

fn until(what: &str, is_done: impl Fn() -> bool) -> Result<()> {
    let began = Instant::now();
    while !is_done() {
        if began.elapsed() > PATIENCE {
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

/// A key's only digits are its record's number, however a converter has wrapped it.
fn index_in(key: &[u8]) -> Option<u64> {
    let mut digits = key.iter().filter(|byte| byte.is_ascii_digit());
    let append =
        |number: u64, digit: &u8| number.checked_mul(10)?.checked_add((digit - b'0').into());
    digits.try_fold(0, append)?.checked_sub(FIRST_NUMBER)
}
