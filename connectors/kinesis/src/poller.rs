//! Feeds a shard with `GetRecords`.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use offtake_core::Budget;
use tokio::time::{Instant, sleep_until};

use crate::client::Stream;
use crate::failure::Failure;
use crate::feed::{Feed, Page, RESERVATION};
use crate::lineage::Resume;

/// The service allows a shard five calls a second.
const CALL_SPACING: Duration = Duration::from_millis(205);

pub struct Poller {
    stream: Arc<Stream>,
    shard: String,
    budget: Budget,
    iterator: Option<String>,
    next_call: Instant,
}

impl Poller {
    pub fn new(stream: Arc<Stream>, shard: String, budget: Budget) -> Self {
        Self { stream, shard, budget, iterator: None, next_call: Instant::now() }
    }
}

#[async_trait]
impl Feed for Poller {
    async fn next(&mut self, resume: &Resume) -> Result<Page, Failure> {
        sleep_until(self.next_call).await;
        self.next_call = Instant::now() + CALL_SPACING;
        if self.iterator.is_none() {
            self.iterator = self.stream.iterator(&self.shard, resume).await?;
        }
        let Some(iterator) = &self.iterator else {
            return Ok(Page { children: Some(Vec::new()), ..Page::default() });
        };
        let permit = self.budget.reserve(RESERVATION).await;
        self.next_call = Instant::now() + CALL_SPACING;
        let reply = self.stream.records(iterator).await;
        let reply = reply.inspect_err(|failure| {
            self.iterator.take_if(|_| failure.is_expired_iterator());
        })?;
        self.iterator = reply.next_iterator;
        let settings = &self.stream.settings;
        let page = Page::new(reply.records, settings.record_limit as usize, reply.lag);
        if page.records.is_empty() && page.is_caught_up() {
            self.next_call = self.next_call.max(Instant::now() + settings.idle_pause);
        }
        Ok(Page { permit, children: self.iterator.is_none().then_some(reply.children), ..page })
    }

    fn forget_position(&mut self) {
        self.iterator = None;
    }
}
