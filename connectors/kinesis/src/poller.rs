//! Reads one shard to its end with `GetRecords`.

use std::sync::Arc;
use std::time::Duration;

use aws_sdk_kinesis::operation::get_records::GetRecordsOutput;
use aws_sdk_kinesis::types;
use offtake_core::{
    Ack, Backoff, Batch, Budget, Checkpoint, Monitor, Outlet, Partition, Permit, Position, Record,
    Result,
};
use tokio::sync::watch;
use tokio::time::{Instant, sleep, sleep_until};

use crate::client::Stream;
use crate::failure::Failure;
use crate::lineage::{ENDED, Resume, Shard};
use crate::source::{Survey, mark_caught_up};

/// The service allows a shard five calls a second.
const CALL_SPACING: Duration = Duration::from_millis(205);
const LARGEST_REPLY: usize = 10 << 20;
/// Enough to fetch while the last batch is delivered; more would only fill memory.
const BATCHES_AHEAD: u32 = 2;
/// Throttling is routine, so it shows in the task's status only when it persists.
const THROTTLES_BEFORE_REPORT: u32 = 5;

pub struct Poller {
    pub stream: Arc<Stream>,
    pub partition: Arc<Partition>,
    pub resume: Resume,
    pub outlet: Outlet,
    pub monitor: Arc<Monitor>,
    /// Where to report catching up, in a bounded run.
    pub survey: Option<watch::Sender<Survey>>,
}

/// Frees the shard's place in the pipeline when its batch leaves it, delivered or not.
struct Turn(#[expect(dead_code, reason = "held for its drop")] Permit);

impl Ack for Turn {
    fn delivered(self: Box<Self>, _: usize) {}
}

impl Poller {
    /// Returns the shard's id and whichever children the last reply named.
    pub async fn run(mut self) -> Result<(String, Vec<Shard>)> {
        let shard = self.partition.id.clone();
        let turns = Budget::new(BATCHES_AHEAD);
        let mut iterator = None;
        let mut next_call = Instant::now();
        let children = loop {
            let turn = Turn(turns.reserve(1).await);
            let Some((page, permit)) = self.fetch(&mut iterator, &mut next_call).await? else {
                break Vec::new();
            };
            let was_empty = page.records.is_empty();
            let bytes: usize = page.records.iter().map(|record| record.data.as_ref().len()).sum();
            let was_full = page.records.len() >= self.stream.settings.record_limit as usize
                || bytes > LARGEST_REPLY / 2;
            self.send(page.records, permit, turn);
            iterator = page.next_shard_iterator;
            if iterator.is_none() {
                let child = |child: types::ChildShard| Shard {
                    id: child.shard_id,
                    parents: child.parent_shards,
                };
                break page.child_shards.into_iter().flatten().map(child).collect();
            }
            self.monitor.set_lag(&shard, page.millis_behind_latest);
            // An empty page says nothing by itself: a shard that is behind can have many in a row.
            let has_no_lag = page.millis_behind_latest.map_or(was_empty, |lag| lag == 0);
            // Lag is coarse: a full page of fresh records can report none with more behind it.
            if has_no_lag && !was_full {
                self.survey.iter().for_each(|survey| mark_caught_up(survey, &shard));
            }
            if has_no_lag && was_empty {
                sleep(self.stream.settings.idle_pause).await;
            }
        };
        let mut end = self.checkpoint();
        end.notes.insert(ENDED.into(), true.into());
        self.outlet.send(Batch::empty(self.partition.clone(), end));
        self.monitor.set_lag(&shard, None);
        tracing::info!("{shard} is read to its end");
        Ok((shard, children))
    }

    /// The next page and the budget reserved for it, or `None` if the shard yields no iterator.
    async fn fetch(
        &self,
        iterator: &mut Option<String>,
        next_call: &mut Instant,
    ) -> Result<Option<(GetRecordsOutput, Permit)>> {
        let shard = &self.partition.id;
        let mut faults = Backoff::default();
        let mut throttling =
            Backoff::new(Duration::from_millis(250), self.stream.settings.throttle_pause);
        let mut throttles = 0;
        loop {
            sleep_until(*next_call).await;
            let failure = match self.try_fetch(iterator, next_call).await {
                Ok(page) => {
                    self.monitor.recovered(shard);
                    return Ok(page);
                }
                Err(failure) => failure,
            };
            *next_call = Instant::now() + CALL_SPACING;
            if failure.is("ExpiredIteratorException") {
                *iterator = None;
            } else if failure.is_throttle() {
                self.monitor.throttles.add(1);
                throttles += 1;
                if throttles >= THROTTLES_BEFORE_REPORT {
                    self.monitor.retrying(shard, failure.error);
                }
                throttling.wait().await;
            } else if failure.error.is_transient() {
                self.monitor.retrying(shard, failure.error);
                faults.wait().await;
            } else {
                return Err(failure.error);
            }
        }
    }

    async fn try_fetch(
        &self,
        iterator: &mut Option<String>,
        next_call: &mut Instant,
    ) -> Result<Option<(GetRecordsOutput, Permit)>, Failure> {
        if iterator.is_none() {
            *iterator = self.stream.iterator(&self.partition.id, &self.resume).await?;
        }
        let Some(iterator) = iterator else {
            return Ok(None);
        };
        // A reply's size is known only once it is in memory, so reserve for the largest.
        let permit = self.outlet.budget.reserve(Record::weight_of(LARGEST_REPLY)).await;
        *next_call = Instant::now() + CALL_SPACING;
        Ok(Some((self.stream.records(iterator).await?, permit)))
    }

    fn send(&mut self, records: Vec<types::Record>, mut permit: Permit, turn: Turn) {
        // Asked for a time past the last record, some emulators open at the first.
        let precedes_start = |record: &Record| matches!((&self.resume, record.timestamp), (Resume::At(start), Some(time)) if time < *start);
        let records: Vec<_> = records.into_iter().map(convert).skip_while(precedes_start).collect();
        let Some(last) = records.last() else {
            return;
        };
        self.resume = Resume::After(last.position.to_string());
        permit.shrink_to(records.iter().map(Record::weight).sum());
        let (partition, checkpoint) = (self.partition.clone(), self.checkpoint());
        self.outlet.send(Batch {
            partition,
            records,
            checkpoint,
            ack: Some(Box::new(turn)),
            permit,
        });
    }

    fn checkpoint(&self) -> Checkpoint {
        let offset = match &self.resume {
            Resume::After(sequence) => {
                Some(self.partition.offset_after(&Position::Sequence(sequence.clone())))
            }
            Resume::TrimHorizon | Resume::At(_) => None,
        };
        Checkpoint { offset, notes: self.partition.notes.clone() }
    }
}

fn convert(record: types::Record) -> Record {
    // The wire has fractional seconds as a float, so 0.705 may arrive as 0.70499998.
    let millis = |time: aws_sdk_kinesis::primitives::DateTime| {
        time.secs()
            .saturating_mul(1000)
            .saturating_add(i64::from((time.subsec_nanos() + 500_000) / 1_000_000))
    };
    Record {
        key: record.partition_key,
        timestamp: record.approximate_arrival_timestamp.map(millis),
        ..Record::new(record.data.into_bytes(), Position::Sequence(record.sequence_number))
    }
}
