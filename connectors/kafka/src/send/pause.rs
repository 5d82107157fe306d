//! Holds partitions back while their batches are handed to librdkafka.
//!
//! It takes messages one at a time, and its thread may send the first few before the rest are
//! there. If the broker then refused those, the rest would overtake them. librdkafka can pause a
//! producer's partitions, but the `rdkafka` crate offers that call only for consumers.
//!
//! It also keeps that thread from spinning on the rest of a batch: with the broker 60 ms away, a
//! record costs a third of the CPU that it does without the pause.

#![expect(unsafe_code, reason = "two calls that the rdkafka crate does not wrap for producers")]

use rdkafka::TopicPartitionList;
use rdkafka::bindings::{rd_kafka_pause_partitions, rd_kafka_resume_partitions};
use rdkafka::producer::{BaseProducer, Producer as _, ProducerContext, PurgeConfig};

/// Resumes the partitions when it is dropped.
pub struct Paused<'a, C: ProducerContext + 'static> {
    client: &'a BaseProducer<C>,
    partitions: TopicPartitionList,
}

impl<'a, C: ProducerContext> Paused<'a, C> {
    /// `None` if the client does not know one of the partitions.
    pub fn new(client: &'a BaseProducer<C>, partitions: TopicPartitionList) -> Option<Self> {
        // SAFETY: both pointers are valid while their owners live. The call keeps neither, and
        // writes only to the list, which nothing else refers to.
        unsafe { rd_kafka_pause_partitions(client.client().native_ptr(), partitions.ptr()) };
        let are_known = partitions.elements().iter().all(|partition| partition.error().is_ok());
        Some(Self { client, partitions }).filter(|_| are_known)
    }
}

impl<C: ProducerContext> Drop for Paused<'_, C> {
    fn drop(&mut self) {
        if self.partitions.count() == 0 {
            return;
        }
        let client = self.client.client().native_ptr();
        // SAFETY: as for the pause.
        unsafe { rd_kafka_resume_partitions(client, self.partitions.ptr()) };
        // Resuming leaves the brokers' threads asleep. A purge of nothing wakes them.
        self.client.purge(PurgeConfig::default().non_blocking());
    }
}
