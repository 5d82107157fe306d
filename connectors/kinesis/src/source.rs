//! One task: follows the stream's shards, and runs a reader for each that is its own and is ready.

use std::collections::BTreeSet;
use std::iter::{from_fn, once};
use std::sync::Arc;

use async_trait::async_trait;
use offtake_core::{BatchSender, Error, Result, Source, SourceContext};
use tokio::sync::{Semaphore, SetOnce, watch};
use tokio::task::JoinSet;
use tokio::time::Instant;
use tracing::Instrument;

use crate::client::{Description, Stream};
use crate::fan_out::{self, Subscriber};
use crate::lineage::{self, Lineage, Resume, Shard, ShardState};
use crate::poller::Poller;
use crate::progress::Progress;
use crate::reader::Reader;
use crate::shard_budget::ShardBudget;
use crate::shard_list::{ShardList, mark_caught_up};
use crate::subscription::MAX_BLOCKED;
use crate::unpack::Unpacker;
use crate::{loss, start};

pub struct KinesisSource {
    pub stream: Arc<Stream>,
    pub unpacker: Unpacker,
    pub context: SourceContext,
    pub shard_list: watch::Sender<ShardList>,
}

#[async_trait]
impl Source for KinesisSource {
    async fn read(&mut self, sender: BatchSender) -> Result<()> {
        let task = &self.context.task;
        // What an earlier run of this task had read may not have been committed.
        self.shard_list
            .send_modify(|shard_list| shard_list.caught_up.retain(|shard| !self.owns(shard)));
        let (described, ()) =
            tokio::try_join!(self.stream.describe(&task.monitor), self.list(Vec::new()))?;
        let lineage = self.shard_list.borrow().lineage.clone();
        let offsets = &self.context.offsets;
        loss::check_offsets(&self.stream, &described, task, offsets, &lineage, &sender)?;
        let start =
            start::resolve(&self.stream, &self.context, &described.identity, &sender).await?;
        let method = match &self.stream.settings.consumer {
            Some(name) => Method::FanOut {
                arn: fan_out::consumer_arn(&self.stream, &described, name, &task.monitor).await?,
                blocked: Arc::new(Semaphore::new(MAX_BLOCKED)),
            },
            None => Method::Polling { first_length: Arc::default() },
        };
        let run = Run { described, start, method, sender };
        match self.follow(&run).await {
            Err(error) if self.is_recreated(&run.described).await => {
                Err(Error::transient(format!("the stream was recreated: {error}")))
            }
            outcome => outcome,
        }
    }
}

/// What a task has settled before it reads.
struct Run {
    described: Description,
    start: Resume,
    method: Method,
    sender: BatchSender,
}

/// How the task reads, with what its shards' feeds share.
enum Method {
    Polling { first_length: Arc<SetOnce<usize>> },
    FanOut { arn: String, blocked: Arc<Semaphore> },
}

impl KinesisSource {
    async fn follow(&self, run: &Run) -> Result<()> {
        let mut changes = self.shard_list.subscribe();
        let mut begun = BTreeSet::new();
        let mut readers = JoinSet::new();
        loop {
            let lineage = changes.borrow_and_update().lineage.clone();
            let mut waiting: Vec<_> = lineage
                .0
                .values()
                .filter(|shard| self.owns(&shard.id) && !begun.contains(&shard.id))
                .collect();
            if !waiting.is_empty() {
                let offsets = self.context.task.load_offsets().await?;
                let stored = |shard: &str| run.described.identity.progress(shard, &offsets);
                waiting.retain(|shard| {
                    match lineage.state_of(&shard.id, stored, &run.start) {
                        ShardState::AwaitsParent => return true,
                        ShardState::Ended => mark_caught_up(&self.shard_list, &shard.id),
                        ShardState::Ready(resume) => {
                            let progress = lineage.progress(&shard.id, stored);
                            let reader = self.reader(run, shard, resume, progress);
                            readers.spawn(reader.run().in_current_span());
                        }
                    }
                    !begun.insert(shard.id.clone())
                });
            }
            if self.context.until_idle.is_some() && self.all_caught_up() {
                return Ok(());
            }
            tokio::select! {
                Some(first) = readers.join_next() => {
                    let (mut ended, mut announced) = (Vec::new(), Vec::new());
                    for outcome in once(first).chain(from_fn(|| readers.try_join_next())) {
                        let (shard, children) = outcome??;
                        ended.push(shard);
                        announced.extend(children);
                    }
                    // A shard's children must be known before it counts as done.
                    self.list(announced).await?;
                    ended.iter().for_each(|shard| mark_caught_up(&self.shard_list, shard));
                }
                _ = changes.changed() => {}
                () = tokio::time::sleep(start::COMMIT_POLL), if !waiting.is_empty() => {}
                () = tokio::time::sleep_until(self.next_listing()) => {
                    if self.next_listing() <= Instant::now() {
                        self.list(Vec::new()).await?;
                    }
                }
            }
        }
    }

    /// Calls fail in several ways on a recreated stream. A fresh start names the real cause.
    async fn is_recreated(&self, known: &Description) -> bool {
        let now = self.stream.try_describe().await.ok().and_then(|now| now.identity.created);
        now.zip(known.identity.created).is_some_and(|(now, known)| now != known)
    }

    fn owns(&self, shard: &str) -> bool {
        let task = &self.context.task;
        lineage::owner(shard, task.task_count) == task.task_id
    }

    fn all_caught_up(&self) -> bool {
        let shard_list = self.shard_list.borrow();
        shard_list.lineage.0.keys().all(|shard| shard_list.caught_up.contains(shard))
    }

    /// Later tasks wait a little longer, so that they usually find the listing already renewed.
    fn next_listing(&self) -> Instant {
        let stagger = if self.context.task.task_id == 0 { 1.0 } else { 1.25 };
        let listed_at = self.shard_list.borrow().listed_at.unwrap_or_else(Instant::now);
        listed_at + self.stream.settings.discovery.mul_f64(stagger)
    }

    /// Renews the shard list. `announced` are shards that a reply named, which the list may yet lack.
    async fn list(&self, announced: Vec<Shard>) -> Result<()> {
        let asked_at = Some(Instant::now());
        let listed =
            self.context.task.monitor.retry("listing shards", || self.stream.list_shards()).await?;
        let wanted = announced
            .into_iter()
            .chain(listed)
            .filter(|shard| self.stream.settings.shards.is_match(&shard.id));
        let mut lineage = Lineage(wanted.map(|shard| (shard.id.clone(), shard)).collect());
        if lineage.0.is_empty() {
            let stream = &self.stream.settings.stream;
            return Err(Error::fatal(format!(
                "no shard of stream {stream} matches kinesis.shard.id; correct it or remove it"
            )));
        }
        self.shard_list.send_modify(|shard_list| {
            if shard_list.listed_at > asked_at {
                // Another task asked later and was answered first.
                lineage.0.extend(shard_list.lineage.0.clone());
            }
            shard_list.lineage = Arc::new(lineage);
            shard_list.listed_at = shard_list.listed_at.max(asked_at);
        });
        Ok(())
    }

    fn reader(&self, run: &Run, shard: &Shard, resume: Resume, progress: Progress) -> Reader {
        tracing::debug!("reading {} from {resume:?}", shard.id);
        let (stream, id) = (self.stream.clone(), shard.id.clone());
        let room = Arc::new(ShardBudget::new(run.sender.budget.clone()));
        Reader {
            feed: match &run.method {
                Method::Polling { first_length } => {
                    Box::new(Poller::new(stream, id, room.clone(), first_length.clone()))
                }
                Method::FanOut { arn, blocked } => Box::new(Subscriber::new(
                    stream,
                    arn.clone(),
                    id,
                    room.clone(),
                    blocked.clone(),
                )),
            },
            room,
            stream: self.stream.clone(),
            described: run.described.clone(),
            unpacker: self.unpacker,
            shard: shard.id.clone(),
            hash_keys: shard.hash_keys.clone(),
            resume,
            progress,
            sender: run.sender.clone(),
            task: self.context.task.clone(),
            shard_list: self.context.until_idle.map(|_| self.shard_list.clone()),
        }
    }
}
