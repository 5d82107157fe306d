//! The stream's shards, as a connector's tasks share them.

use std::collections::BTreeSet;
use std::sync::Arc;

use offtake_core::{Error, Result, TaskMetrics};
use tokio::time::Instant;

use crate::client::Stream;
use crate::lineage::{Lineage, Shard};

/// A stream that lists this many shards is usually asked only for new ones.
const MANY_SHARDS: usize = 100;
/// It is listed whole, which shows what has expired, once in this many discovery intervals.
const INTERVALS_PER_WHOLE_LISTING: u32 = 10;

/// It also lets a bounded run know that a shard's descendants in other tasks are caught up too.
#[derive(Default)]
pub struct ShardList {
    pub lineage: Arc<Lineage>,
    /// The shards that have ended, or have once reported no lag.
    pub caught_up: BTreeSet<String>,
    /// When the last listing, and the last whole one, were asked for.
    pub listed_at: Option<Instant>,
    whole_at: Option<Instant>,
    /// How many shards the last whole listing had, and the highest id of any, before filtering.
    count: usize,
    newest: Option<String>,
}

impl ShardList {
    /// For a shard that `kinesis.shard.id` matches. Ids rise, so one that is missing after the newest
    /// may only be too new for the listing.
    pub fn has_expired(&self, shard: &str) -> bool {
        !self.lineage.0.contains_key(shard) && Some(shard) < self.newest.as_deref()
    }

    /// Whether any of them was new.
    fn add(&mut self, mut shards: Vec<Shard>) -> bool {
        shards.retain(|shard| !self.lineage.0.contains_key(&shard.id));
        if shards.is_empty() {
            return false;
        }
        let by_id = shards.into_iter().map(|shard| (shard.id.clone(), shard));
        Arc::make_mut(&mut self.lineage).0.extend(by_id);
        true
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Listing {
    Whole,
    NewShards,
}

impl Stream {
    pub fn mark_caught_up(&self, shard: &str) {
        self.shared.shard_list.send_if_modified(|list| list.caught_up.insert(shard.to_owned()));
    }

    /// Makes sure that the children of shards that have ended are listed. `children` are those that
    /// the last replies named, if they all did.
    pub async fn find_children(
        &self,
        children: Option<Vec<Shard>>,
        monitor: &TaskMetrics,
    ) -> Result<()> {
        let is_known =
            |child: &Shard| self.shared.shard_list.borrow().lineage.0.contains_key(&child.id);
        let children = children.map(|children| self.wanted(children));
        if children.as_ref().is_some_and(|children| children.iter().all(is_known)) {
            return Ok(());
        }
        // A merged child's other parent may be new too, and the listing may yet lack the children.
        self.list(Listing::NewShards, Instant::now(), monitor).await?;
        self.shared.shard_list.send_if_modified(|list| list.add(children.unwrap_or_default()));
        Ok(())
    }

    /// Renews the list, unless another task has asked for as much at `since` or later.
    pub async fn list(
        &self,
        listing: Listing,
        since: Instant,
        monitor: &TaskMetrics,
    ) -> Result<()> {
        monitor.retry("listing shards", || self.try_list(listing, since)).await
    }

    async fn try_list(&self, listing: Listing, since: Instant) -> Result<()> {
        let _turn = self.shared.listing.lock().await;
        let after = {
            let list = self.shared.shard_list.borrow();
            let last = if listing == Listing::Whole { list.whole_at } else { list.listed_at };
            if last >= Some(since) {
                return Ok(());
            }
            let interval = self.settings.discovery * INTERVALS_PER_WHOLE_LISTING;
            let is_whole = listing == Listing::Whole
                || list.count < MANY_SHARDS
                || list.whole_at.is_none_or(|at| at.elapsed() >= interval);
            list.newest.clone().filter(|_| !is_whole)
        };
        let asked_at = Some(Instant::now());
        let listed = self.list_shards(after.clone()).await?;
        let (count, newest) = (listed.len(), listed.iter().map(|shard| &shard.id).max().cloned());
        let wanted = self.wanted(listed);
        if after.is_some() {
            self.shared.shard_list.send_if_modified(|list| {
                (list.listed_at, list.newest) = (asked_at, newest.max(after));
                list.add(wanted)
            });
            return Ok(());
        }
        if wanted.is_empty() {
            return Err(Error::fatal(format!(
                "no shard of stream {} matches kinesis.shard.id; correct it or remove it",
                self.settings.stream
            )));
        }
        let lineage = Lineage(wanted.into_iter().map(|shard| (shard.id.clone(), shard)).collect());
        self.shared.shard_list.send_modify(|list| {
            let mut caught_up = std::mem::take(&mut list.caught_up);
            caught_up
                .retain(|shard| lineage.0.contains_key(shard) || Some(shard) > newest.as_ref());
            let (lineage, listed_at, whole_at) = (Arc::new(lineage), asked_at, asked_at);
            *list = ShardList { lineage, caught_up, listed_at, whole_at, count, newest };
        });
        Ok(())
    }

    fn wanted(&self, mut shards: Vec<Shard>) -> Vec<Shard> {
        shards.retain(|shard| self.settings.shards.is_match(&shard.id));
        shards
    }
}
