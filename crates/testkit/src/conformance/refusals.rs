//! Seeded sets of orders that a destination will not take.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::path::Path;

use offtake_runtime::dead_letters;
use serde_json::json;

use crate::merged;
use crate::orders::{self, Audit};

/// A limit on a message's bytes that only an order with `Flaw::TooLarge` exceeds.
pub const SIZE_LIMIT: usize = 8000;
const ONE_IN: usize = 400;

/// What is wrong with an order. A test sets its destination up to refuse that.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Flaw {
    TooLarge,
    /// Its timestamp is from 2001.
    TooOld,
    NoKey,
    NegativeAmount,
    TextAmount,
    NotJson,
}

#[derive(Clone, Debug, Default)]
pub struct Refusals(BTreeMap<u64, Flaw>);

impl Refusals {
    /// Picks scattered orders, three in a row, and the first or the last. With no flaws, picks none.
    pub fn draw(ids: Range<u64>, flaws: &[Flaw], seed: u64) -> Self {
        let mut random = fastrand::Rng::with_seed(seed);
        let row = random.u64(ids.clone());
        let edge = if seed.is_multiple_of(2) { ids.start } else { ids.end - 1 };
        let mut picked: BTreeSet<_> = (row..ids.end).take(3).chain([edge]).collect();
        picked.extend(ids.clone().step_by(ONE_IN).map(|_| random.u64(ids.clone())));
        Self(picked.into_iter().zip(flaws.iter().copied().cycle()).collect())
    }

    /// Picks every `n`th order.
    pub fn every(n: usize, ids: Range<u64>, flaw: Flaw) -> Self {
        Self(ids.step_by(n).map(|id| (id, flaw)).collect())
    }

    /// How many orders before `end` are not refused.
    pub fn good_before(&self, end: u64) -> u64 {
        end - self.0.range(..end).count() as u64
    }

    pub fn flaw(&self, id: u64) -> Option<Flaw> {
        self.0.get(&id).copied()
    }

    pub fn ids(&self) -> impl Iterator<Item = u64> {
        self.0.keys().copied()
    }

    /// The payload of any order, with its flaw if it has one.
    pub fn payload(&self, id: u64) -> Vec<u8> {
        let mut payload = orders::payload(id);
        let change = match self.flaw(id) {
            Some(Flaw::TooLarge) => json!({"padding": "x".repeat(SIZE_LIMIT)}),
            Some(Flaw::NegativeAmount) => json!({"amount": -1}),
            Some(Flaw::TextAmount) => json!({"amount": "plenty"}),
            Some(Flaw::NotJson) => {
                payload.pop();
                return payload;
            }
            Some(Flaw::TooOld | Flaw::NoKey) | None => return payload,
        };
        merged(serde_json::from_slice(&payload).unwrap(), change).to_string().into()
    }

    /// Audits the orders that are not refused. A refused one must not have arrived.
    #[track_caller]
    pub fn audit(&self, sent: Range<u64>, delivered: Vec<u64>) -> Audit {
        let taken: Vec<_> = delivered.iter().filter(|id| self.0.contains_key(*id)).collect();
        assert!(taken.is_empty(), "the destination took the flawed orders {taken:?}");
        let audit = Audit::of(sent, delivered);
        Audit { lost: audit.lost - self.0.len(), ..audit }
    }

    /// Asserts that the file has dead letters for exactly these orders, with their payloads
    /// unchanged. Returns how many letters are repeats.
    #[track_caller]
    pub fn assert_kept_in(&self, file: &Path) -> usize {
        let letters = dead_letters::read_file(file).unwrap();
        let ids: BTreeMap<_, _> = self.ids().map(|id| (self.payload(id), id)).collect();
        let id_of =
            |payload: &[u8]| ids.get(payload).copied().unwrap_or_else(|| orders::id(payload));
        let skipped: BTreeSet<_> = letters.iter().map(|letter| id_of(&letter.payload)).collect();
        let refused: BTreeSet<_> = self.ids().collect();
        let good: Vec<_> = skipped.difference(&refused).collect();
        assert!(good.is_empty(), "{} good orders were skipped: {good:?}", good.len());
        assert_eq!(skipped, refused, "some refused orders have no dead letter");
        for letter in &letters {
            assert!(ids.contains_key(&letter.payload[..]), "a letter was changed");
        }
        letters.len() - refused.len()
    }
}
