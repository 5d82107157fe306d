//! Follows a topic or a file of bare orders as it grows, and reads each order only once.

use std::fs::File;
use std::io::{Read, Seek, SeekFrom};
use std::path::PathBuf;
use std::time::Duration;

use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::{Message, Offset, TopicPartitionList};

use crate::kafka::Topic;
use crate::orders;

/// The orders that have come at least once.
#[derive(Default)]
pub struct Arrivals {
    seen: Vec<bool>,
    count: u64,
}

impl Arrivals {
    pub fn count(&self) -> u64 {
        self.count
    }

    pub fn has(&self, id: u64) -> bool {
        self.seen.get(id as usize) == Some(&true)
    }

    pub fn add(&mut self, id: u64) {
        let id = id as usize;
        if self.seen.len() <= id {
            self.seen.resize(id + 1024, false);
        }
        self.count += u64::from(!std::mem::replace(&mut self.seen[id], true));
    }

    pub fn follow(&mut self, tail: &mut Tail) {
        match tail {
            Tail::Topic(consumer) => {
                while let Some(polled) = consumer.poll(Duration::ZERO) {
                    if let Ok(message) = polled {
                        self.add(orders::id(message.payload().unwrap()));
                    }
                }
            }
            Tail::File { path, read } => {
                let Ok(mut file) = File::open(path) else { return };
                let mut text = String::new();
                file.seek(SeekFrom::Start(*read)).unwrap();
                file.read_to_string(&mut text).unwrap();
                // The last line may not be whole yet.
                let lines = &text[..text.rfind('\n').map_or(0, |at| at + 1)];
                *read += lines.len() as u64;
                orders::ids(lines).into_iter().for_each(|id| self.add(id));
            }
        }
    }
}

pub enum Tail {
    Topic(BaseConsumer),
    File { path: PathBuf, read: u64 },
}

impl Tail {
    /// Of committed messages.
    pub fn of_topic(topic: &Topic) -> Self {
        let mut config = topic.client();
        config.set("group.id", "unused").set("enable.auto.commit", "false");
        let consumer: BaseConsumer = config.set("fetch.wait.max.ms", "500").create().unwrap();
        let mut assignment = TopicPartitionList::new();
        assignment.add_partition_range(&topic.name, 0, topic.partitions - 1);
        assignment.set_all_offsets(Offset::Beginning).unwrap();
        consumer.assign(&assignment).unwrap();
        Self::Topic(consumer)
    }

    pub fn of_file(path: impl Into<PathBuf>) -> Self {
        Self::File { path: path.into(), read: 0 }
    }
}
