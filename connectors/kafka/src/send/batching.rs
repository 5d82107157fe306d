//! The producer settings that shape batches. We apply them ourselves, in librdkafka's place.

use std::time::Duration;

use offtake_core::{EncodedBatch, Message};

use crate::client::ClientSettings;

/// The bytes of a record batch's own header.
pub const BATCH_OVERHEAD: usize = 61;
/// The most bytes that a record's lengths, attributes and deltas can take.
const MESSAGE_OVERHEAD: usize = 36;
/// What a topic takes unless it is configured otherwise, rounded down.
const USUAL_BATCH_LIMIT: usize = 1_000_000;
/// librdkafka's own limits on a request's size and on the messages in a batch.
const LARGEST_REQUEST: usize = 1_000_000_000;
const MAX_MESSAGES: usize = 1_000_000;
/// librdkafka counts the request's header, with its ids and the topic's name, as part of a batch.
const REQUEST_OVERHEAD: usize = 40 << 10;

#[derive(Clone, Copy)]
pub struct Batching {
    /// The bytes of a batch that holds several messages.
    pub batch_limit: usize,
    pub message_limit: usize,
    /// The bytes of all the batches that are handed over at once.
    pub buffer_memory: usize,
    pub linger: Duration,
    pub ignores_keys: bool,
    /// How long a topic's number of partitions is trusted.
    pub metadata_max_age: Duration,
}

impl Batching {
    /// Reads the settings, and changes them so that librdkafka sends whatever it is handed for a
    /// partition at once and as one batch.
    pub fn take_over(settings: &mut ClientSettings) -> Self {
        let number = |name| settings.get(name).and_then(|text| text.parse::<usize>().ok());
        let millis = |name, default| Duration::from_millis(number(name).unwrap_or(default) as u64);
        let batch_size = number("batch.size").unwrap_or(USUAL_BATCH_LIMIT);
        let message_limit = number("message.max.bytes").unwrap_or(USUAL_BATCH_LIMIT);
        // Java would have several batches in flight, so our one holds as much as they would.
        let in_flight = batch_size * number("max.in.flight").unwrap_or(1);
        let batch_limit = batch_size.max(in_flight.min(USUAL_BATCH_LIMIT));
        let batching = Self {
            batch_limit: batch_limit.min(message_limit).min(MAX_MESSAGES * MESSAGE_OVERHEAD),
            message_limit,
            buffer_memory: number("queue.buffering.max.kbytes").unwrap_or(1) << 10,
            linger: millis("linger.ms", 5),
            ignores_keys: settings.get("partitioner") == Some("random"),
            metadata_max_age: millis("topic.metadata.refresh.interval.ms", 300_000),
        };
        settings.set("linger.ms", 0);
        settings.set("batch.size", batching.batch_limit + REQUEST_OVERHEAD);
        settings.set("batch.num.messages", MAX_MESSAGES);
        settings.set("message.max.bytes", LARGEST_REQUEST);
        settings.set("queue.buffering.max.messages", 0);
        settings.set("queue.buffering.max.kbytes", i32::MAX);
        batching
    }
}

pub fn headers_of<'a>(
    encoded: &'a EncodedBatch,
    message: &'a Message,
) -> impl Iterator<Item = (&'a str, Option<&'a [u8]>)> {
    // A message that holds an offset comes from no record.
    message.headers(encoded.records.get(message.record).map_or(&[], |record| &record.headers))
}

/// The most bytes that the message takes in a batch, before compression.
pub fn wire_size(encoded: &EncodedBatch, message: &Message) -> usize {
    let with_length = |length: usize| length + (length * 2 + 1).ilog2() as usize / 7 + 1;
    let headers = headers_of(encoded, message)
        .map(|(name, value)| with_length(name.len()) + with_length(value.map_or(0, <[u8]>::len)));
    let key = message.key.as_ref().map_or(0, ExactSizeIterator::len);
    let value = message.value.as_ref().map_or(0, ExactSizeIterator::len);
    MESSAGE_OVERHEAD + key + value + headers.sum::<usize>()
}
