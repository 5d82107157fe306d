//! One task: follows the stream's shards, and runs a poller for each that is its own and is ready.

use std::collections::BTreeSet;
use std::sync::Arc;

use async_trait::async_trait;
use offtake_core::{Error, Fields, Outlet, Partition, Result, Source, SourceContext};
use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio::time::Instant;
use tracing::Instrument;

use crate::client::Stream;
use crate::lineage::{self, Lineage, Resume, SEQUENCE_NUMBER, Shard, Standing};
use crate::poller::Poller;
use crate::start;

/// What a connector's tasks on this worker have learnt about the stream. Sharing it saves calls,
/// and lets a bounded run know that a shard's descendants in other tasks are caught up too.
#[derive(Default)]
pub struct Survey {
    lineage: Arc<Lineage>,
    listed_at: Option<Instant>,
    /// The shards that have ended, or have once reported no lag.
    caught_up: BTreeSet<String>,
}

pub struct KinesisSource {
    pub stream: Arc<Stream>,
    pub context: SourceContext,
    pub survey: watch::Sender<Survey>,
}

#[async_trait]
impl Source for KinesisSource {
    async fn read(&mut self, outlet: Outlet) -> Result<()> {
        let task = &self.context.task;
        // What an earlier run of this task had read may not have been committed.
        self.survey.send_modify(|survey| survey.caught_up.retain(|shard| !self.owns(shard)));
        let (identity, ()) = tokio::try_join!(
            start::identity(&self.stream, task, &self.context.offsets),
            self.list(Vec::new())
        )?;
        let start = start::resolve(&self.stream, task, &identity, &outlet).await?;

        let mut changes = self.survey.subscribe();
        let mut begun = BTreeSet::new();
        let mut pollers = JoinSet::new();
        loop {
            let lineage = changes.borrow_and_update().lineage.clone();
            let mut waiting: Vec<_> = lineage
                .0
                .keys()
                .filter(|shard| self.owns(shard) && !begun.contains(*shard))
                .collect();
            if !waiting.is_empty() {
                let offsets = task.load_offsets().await?;
                waiting.retain(|&shard| {
                    match lineage.standing(shard, &offsets, &start) {
                        Standing::AwaitsParent => return true,
                        Standing::Ended => mark_caught_up(&self.survey, shard),
                        Standing::Ready(resume) => {
                            let poller = self.poller(shard, resume, &identity, &outlet);
                            pollers.spawn(poller.run().in_current_span());
                        }
                    }
                    !begun.insert(shard.clone())
                });
            }
            if self.context.until_idle.is_some() && self.all_caught_up() {
                return Ok(());
            }
            tokio::select! {
                Some(ended) = pollers.join_next() => {
                    let (shard, children) = ended??;
                    // Its children must be known before it counts as done.
                    self.list(children).await?;
                    mark_caught_up(&self.survey, &shard);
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
}

impl KinesisSource {
    fn owns(&self, shard: &str) -> bool {
        let task = &self.context.task;
        lineage::owner(shard, task.task_count) == task.task_id
    }

    fn all_caught_up(&self) -> bool {
        let survey = self.survey.borrow();
        survey.lineage.0.keys().all(|shard| survey.caught_up.contains(shard))
    }

    /// Later tasks wait a little longer, so that they usually find the listing already renewed.
    fn next_listing(&self) -> Instant {
        let stagger = if self.context.task.task_id == 0 { 1.0 } else { 1.25 };
        let listed_at = self.survey.borrow().listed_at.unwrap_or_else(Instant::now);
        listed_at + self.stream.settings.discovery.mul_f64(stagger)
    }

    /// Renews the survey. `announced` are shards that a reply named, which the list may yet lack.
    async fn list(&self, announced: Vec<Shard>) -> Result<()> {
        let asked_at = Some(Instant::now());
        let listed =
            self.context.task.monitor.retry("listing shards", || self.stream.list_shards()).await?;
        let wanted = announced
            .into_iter()
            .chain(listed)
            .filter(|shard| self.stream.settings.shards.is_match(&shard.id));
        let mut lineage = Lineage(wanted.map(|shard| (shard.id, shard.parents)).collect());
        if lineage.0.is_empty() {
            let stream = &self.stream.settings.stream;
            return Err(Error::fatal(format!(
                "no shard of stream {stream} matches kinesis.shard.id; correct it or remove it"
            )));
        }
        self.survey.send_modify(|survey| {
            if survey.listed_at > asked_at {
                // Another task asked later and was answered first.
                lineage.0.extend(survey.lineage.0.clone());
            }
            survey.lineage = Arc::new(lineage);
            survey.listed_at = survey.listed_at.max(asked_at);
        });
        Ok(())
    }

    fn poller(&self, shard: &str, resume: Resume, identity: &Fields, outlet: &Outlet) -> Poller {
        tracing::debug!("reading {shard} from {resume:?}");
        let partition = Partition {
            slot: lineage::slot(shard),
            stream: self.stream.settings.stream.clone(),
            id: shard.to_owned(),
            offset_field: SEQUENCE_NUMBER.to_owned(),
            notes: identity.clone(),
        };
        Poller {
            stream: self.stream.clone(),
            partition: Arc::new(partition),
            resume,
            outlet: outlet.clone(),
            monitor: self.context.task.monitor.clone(),
            survey: self.context.until_idle.map(|_| self.survey.clone()),
        }
    }
}

pub fn mark_caught_up(survey: &watch::Sender<Survey>, shard: &str) {
    survey.send_if_modified(|survey| survey.caught_up.insert(shard.to_owned()));
}
