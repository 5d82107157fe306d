//! Numbered payloads, and the check that they all arrived.

use std::collections::HashMap;
use std::ops::Range;

use serde_json::Value;

const KEYS: u64 = 101;

pub fn key(id: u64) -> String {
    format!("customer-{}", id % KEYS)
}

pub fn payload(id: u64) -> Vec<u8> {
    let amount = (id * 37 % 10_000 + 500) as f64 / 100.0;
    format!(r#"{{"id":{id},"event":"order_placed","amount":{amount:?}}}"#).into()
}

pub fn id(payload: &[u8]) -> u64 {
    unchanged_id(payload).unwrap_or_else(|| {
        serde_json::from_slice::<Value>(payload).unwrap()["id"].as_u64().unwrap()
    })
}

/// Spares the parser, which in a debug build is too slow for millions of orders.
fn unchanged_id(bytes: &[u8]) -> Option<u64> {
    let text = str::from_utf8(bytes).ok()?.strip_prefix(r#"{"id":"#)?;
    let id = text.split_once(',')?.0.parse::<u32>().ok()?.into();
    (payload(id) == bytes).then_some(id)
}

/// The ids in JSON lines of bare payloads.
pub fn ids(lines: &str) -> Vec<u64> {
    lines.lines().map(|line| id(line.as_bytes())).collect()
}

/// What became of the orders that were sent.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct Audit {
    pub lost: usize,
    pub repeated: usize,
    /// First deliveries that came after a later order of the same key.
    pub out_of_order: usize,
}

impl Audit {
    pub fn of(sent: Range<u64>, delivered: impl IntoIterator<Item = u64>) -> Self {
        let mut audit = Self::default();
        let mut seen = vec![false; sent.clone().count()];
        let mut newest = HashMap::new();
        for id in delivered {
            assert!(sent.contains(&id), "order {id} was never sent");
            if std::mem::replace(&mut seen[(id - sent.start) as usize], true) {
                audit.repeated += 1;
            } else if newest.insert(id % KEYS, id).is_some_and(|previous| previous > id) {
                audit.out_of_order += 1;
            }
        }
        Self { lost: seen.iter().filter(|seen| !**seen).count(), ..audit }
    }

    #[track_caller]
    pub fn assert_exactly_once(&self) {
        assert_eq!(*self, Self::default());
    }

    #[track_caller]
    pub fn assert_at_least_once(&self) {
        assert_eq!((self.lost, self.out_of_order), (0, 0), "{self:?}");
    }
}
