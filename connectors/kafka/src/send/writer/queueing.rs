//! Puts each message of a step in the lane of its topic and partition.

use std::collections::HashSet;
use std::sync::Arc;

use futures::StreamExt;
use offtake_core::{Error, Message, Result, Step, TopicRecords};
use rdkafka::error::RDKafkaErrorCode as Code;
use tokio::time::Instant;

use super::Writer;
use super::reports::Extent;
use crate::send::batching::wire_size;
use crate::send::lane::LaneId;
use crate::send::lane::MessageId;
use crate::send::refusal;
use crate::send::steps::offsets_step;

/// How many new topics are looked up at once.
const LOOKUPS: usize = 8;

impl Writer {
    pub async fn push(&mut self, step: Arc<Step>) {
        let number = self.steps.push(step, false);
        self.queue(number).await;
    }

    /// Queues every open step anew, without what has been found bad.
    pub async fn queue_again(&mut self) {
        for number in self.steps.numbers() {
            self.queue(number).await;
        }
    }

    pub async fn push_offsets(&mut self, offsets: TopicRecords) -> Result<()> {
        let name: Arc<str> = offsets.topic.as_str().into();
        let topic = match self.topics.find(&name) {
            Some(topic) => topic,
            None => {
                let count = self.producer.partition_count(&name).await?;
                self.topics.add(name, count, &self.batching)
            }
        };
        let step = Arc::new(offsets_step(offsets));
        let (number, encoded) = (self.steps.push(step.clone(), true), &step.parcels[0]);
        for (message, index) in encoded.messages.list.iter().zip(0..) {
            let key = encoded.messages.key(message).unwrap_or_default();
            let lane = LaneId { topic, partition: self.topics[topic].partition_for_key(key) };
            let place = MessageId { step: number, parcel: 0, message: index };
            self.enqueue(lane, place, wire_size(encoded, message), Instant::now());
        }
        Ok(())
    }

    async fn queue(&mut self, number: u64) {
        let step = self.steps.get(number).step.clone();
        self.inspect(number, &step).await;
        self.keep_letters().await;
        let now = Instant::now();
        for (encoded, index) in step.parcels.iter().zip(0..) {
            for (message, place) in encoded.messages.list.iter().zip(places(number, index)) {
                if self.steps.is_past_halt(place) {
                    return;
                }
                let name = message.topic.as_ref().unwrap_or(&self.topic);
                let Some(topic) = self.topics.find(name) else {
                    return self.halt(place, refusal::error(name, Code::UnknownTopic));
                };
                if self.is_skipped(place, message) {
                    continue;
                }
                let size = wire_size(encoded, message);
                let partition = match (chosen_partition(message), encoded.messages.key(message)) {
                    (Some(partition), _) => partition,
                    (None, Some(key)) if !self.batching.ignores_keys => {
                        self.topics[topic].partition_for_key(key)
                    }
                    (None, _) => self.topics[topic].any_partition(size),
                };
                self.enqueue(LaneId { topic, partition }, place, size, now);
            }
        }
    }

    fn enqueue(&mut self, id: LaneId, place: MessageId, size: usize, now: Instant) {
        let lane = &mut self.topics[id];
        if lane.is_empty() {
            self.busy.insert(id);
        }
        lane.push(place, size, now);
        self.steps.get_mut(place.step).unsettled += 1;
    }

    /// Finds what is wrong with a step before any of it is sent, while a record of the service can
    /// still be left out whole.
    async fn inspect(&mut self, number: u64, step: &Step) {
        self.look_up_topics(number, step).await;
        for (encoded, index) in step.parcels.iter().zip(0..) {
            for (message, place) in encoded.messages.list.iter().zip(places(number, index)) {
                if self.steps.is_past_halt(place) {
                    return;
                }
                if wire_size(encoded, message) > self.batching.message_limit {
                    self.reject(place, Code::MessageSizeTooLarge, Extent::Unit);
                } else if let Some(partition) = chosen_partition(message)
                    && let Err(error) = self.require_partition(message, partition).await
                {
                    self.halt(place, error);
                }
            }
        }
    }

    /// Halts at the first message whose topic cannot be used.
    async fn look_up_topics(&mut self, number: u64, step: &Step) {
        let (mut seen, mut last, mut unknown) = (HashSet::new(), None, Vec::new());
        for (encoded, index) in step.parcels.iter().zip(0..) {
            for (message, place) in encoded.messages.list.iter().zip(places(number, index)) {
                let name = message.topic.as_ref().unwrap_or(&self.topic);
                if last.replace(name) == Some(name) || !seen.insert(name) {
                    continue;
                }
                match self.topics.find(name) {
                    Some(topic) => self.topics[topic].begin_step(&self.producer, &self.batching),
                    None if self.steps.is_past_halt(place) => {}
                    None => unknown.push((place, name.clone())),
                }
            }
        }
        if unknown.is_empty() {
            return;
        }
        let (producer, creation) = (self.producer.clone(), self.creation.clone());
        let monitor = self.task.monitor.clone();
        let look_up = async |name: &str| {
            if let Some(creation) = &creation {
                creation.create(name, &monitor).await?;
            }
            producer.partition_count(name).await
        };
        let lookups: Vec<_> = unknown.iter().map(|(_, name)| look_up(name)).collect();
        let mut counts =
            futures::stream::iter(lookups).buffered(LOOKUPS).zip(futures::stream::iter(&unknown));
        while let Some((count, (place, name))) = counts.next().await {
            let count = match count {
                Ok(count) => count,
                Err(error) => return self.halt(*place, error),
            };
            if self.topics.is_empty() && !self.is_transactional {
                let (producer, name) = (producer.clone(), name.clone());
                tokio::spawn(async move { producer.hasten_producer_id(&name).await });
            }
            self.topics.add(name.clone(), count, &self.batching);
        }
    }

    async fn require_partition(&mut self, message: &Message, partition: usize) -> Result<()> {
        let name = message.topic.as_ref().unwrap_or(&self.topic);
        let Some(topic) = self.topics.find(name).map(|topic| &mut self.topics[topic]) else {
            return Ok(());
        };
        if partition >= topic.partition_count() {
            // It may have been added since we last asked.
            topic.set_partition_count(self.producer.partition_count(name).await?);
        }
        if partition >= topic.partition_count() {
            return Err(Error::fatal(refusal::explain(name, Code::UnknownPartition)));
        }
        Ok(())
    }
}

fn places(step: u64, parcel: u32) -> impl Iterator<Item = MessageId> {
    (0..).map(move |message| MessageId { step, parcel, message })
}

fn chosen_partition(message: &Message) -> Option<usize> {
    message.partition.and_then(|partition| partition.try_into().ok())
}
