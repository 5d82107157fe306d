//! A stream of numbered records, served as Kinesis shards or as a subscription.

use std::sync::OnceLock;
use std::sync::atomic::AtomicU64;
use std::time::{Duration, Instant};

use base64::Engine;
use serde::Deserialize;
use tokio::sync::watch;

/// How many different payloads a stream cycles through.
const VARIETY: u64 = 16;
/// Records are numbered from here, so that every number has the same width.
pub const FIRST_NUMBER: u64 = 1_000_000_000;

#[derive(Deserialize)]
pub struct Spec {
    pub topic: String,
    pub partitions: i32,
    pub payload_bytes: usize,
    pub records: u64,
    pub shards: u64,
    /// The most records in one reply.
    pub page: u64,
    /// Records a second. Without it, all are there from the start.
    pub rate: Option<f64>,
}

pub struct Payload {
    pub raw: String,
    pub base64: String,
}

pub struct Stream {
    pub spec: Spec,
    /// Every record's time, in epoch seconds. It is the same in each run, so outputs can be compared.
    pub stamp: u64,
    payloads: Vec<Payload>,
    /// Whether a reader has asked for records. It gets none until the release.
    pub asked: watch::Sender<bool>,
    pub released: watch::Sender<bool>,
    began: OnceLock<Instant>,
    /// How many messages a subscription has sent, and has had acknowledged.
    pub sent: AtomicU64,
    pub acknowledged: watch::Sender<u64>,
}

impl Stream {
    pub fn new(spec: Spec, stamp: u64) -> Self {
        let payloads = (0..VARIETY).map(|seed| {
            let raw = order(seed, spec.payload_bytes);
            Payload { base64: base64::engine::general_purpose::STANDARD.encode(&raw), raw }
        });
        Self {
            payloads: payloads.collect(),
            spec,
            stamp,
            asked: Default::default(),
            released: Default::default(),
            began: OnceLock::new(),
            sent: AtomicU64::new(0),
            acknowledged: Default::default(),
        }
    }

    pub fn payload(&self, index: u64) -> &Payload {
        &self.payloads[(index % VARIETY) as usize]
    }

    pub fn release(&self) {
        self.began.get_or_init(Instant::now);
        self.released.send_replace(true);
    }

    pub async fn await_release(&self) {
        self.asked.send_if_modified(|asked| !std::mem::replace(asked, true));
        let _ = self.released.subscribe().wait_for(|released| *released).await;
    }

    pub fn elapsed(&self) -> Duration {
        self.began.get().map_or(Duration::ZERO, Instant::elapsed)
    }

    /// How many records have been published by now.
    pub fn published(&self) -> u64 {
        let due = self.spec.rate.map(|rate| (self.elapsed().as_secs_f64() * rate) as u64);
        due.unwrap_or(u64::MAX).min(self.spec.records)
    }
}

/// A JSON document of exactly `size` bytes, with as many small objects as fit.
fn order(seed: u64, size: usize) -> String {
    const END: &str = "\"}";
    let mut text = format!(r#"{{"id":{seed},"customer":"customer-{seed}","paid":true,"items":["#);
    for line in 0.. {
        let hash = xxhash_rust::xxh3::xxh3_64_with_seed(&u64::to_le_bytes(line), seed);
        let comma = if line == 0 { "" } else { "," };
        let (count, cents) = (hash % 9 + 1, hash % 100);
        let item =
            format!(r#"{comma}{{"sku":"{hash:016x}","count":{count},"price":19.{cents:02}}}"#);
        if text.len() + item.len() + 16 > size {
            break;
        }
        text += &item;
    }
    text += r#"],"note":""#;
    text += &"x".repeat(size.saturating_sub(text.len() + END.len()));
    text + END
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_payload_is_json_of_the_size_asked_for() {
        for size in [256, 4096, 102_400] {
            let text = super::order(15, size);
            assert_eq!(text.len(), size);
            assert!(serde_json::from_str::<serde_json::Value>(&text).is_ok());
        }
    }
}
