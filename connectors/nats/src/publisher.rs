//! Keeps a window of publishes in flight, and settles them in order.
//!
//! At the first fault nothing new is sent. Once the rest of the window has answered or timed out,
//! whatever is not stored goes out again, in its first order and with its first id.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use offtake_core::{
    Backoff, BadRecords, Cut, Error, PartialFailure, Result, Step, TaskContext, Unkept,
};
use tokio::sync::{mpsc, oneshot};
use tokio::time::{Instant, sleep_until};

use crate::buffers::{Buffer, Packing};
use crate::link::{LOST, Link, SUBJECT};
use crate::reply::Reply;

pub struct Job {
    pub step: Arc<Step>,
    pub receipt: oneshot::Sender<Result<(), PartialFailure>>,
}

/// A job whose messages are queued.
struct Begun {
    job: Job,
    /// The number after that of its last message.
    end: u64,
    /// What its receipt says if those are all settled.
    outcome: Result<(), PartialFailure>,
    /// The latest record to be skipped, which may have rows in several rejected messages.
    skipped: Option<Cut>,
    /// Kept before its receipt says that anything is delivered.
    unkept: Unkept,
}

impl Begun {
    /// Every record with a row in a rejected message is a bad record.
    fn skip(&mut self, buffer: &Buffer, cause: &str, bad_records: &BadRecords) -> Result<()> {
        let batch = &self.job.step.parcels[buffer.parcel];
        for &record in &buffer.records {
            let place = Cut { parcel: buffer.parcel, record };
            if self.skipped.replace(place) != Some(place) {
                let cause = format!("NATS rejected its message: {cause}");
                let records = &batch.records[record..=record];
                bad_records.skip_later(&batch.partition, records, cause, &mut self.unkept)?;
            }
        }
        Ok(())
    }
}

struct Pending {
    buffer: Buffer,
    reply: Option<Reply>,
}

pub struct Publisher {
    link: Link,
    packing: Packing,
    task: TaskContext,
    jobs: VecDeque<Begun>,
    queue: VecDeque<Pending>,
    /// The number of the message at the front of the queue.
    first: u64,
    /// How many messages at the front of the queue have been sent or need not be.
    sent: usize,
    /// How many of those await their reply.
    awaited: usize,
    /// When the server will have been silent for too long.
    deadline: Instant,
    /// Why some of the window must be sent again.
    fault: Option<String>,
    is_retrying: bool,
    backoff: Backoff,
}

impl Publisher {
    pub fn new(link: Link, packing: Packing, task: TaskContext) -> Self {
        Self {
            link,
            packing,
            task,
            jobs: VecDeque::new(),
            queue: VecDeque::new(),
            first: 0,
            sent: 0,
            awaited: 0,
            deadline: Instant::now(),
            fault: None,
            is_retrying: false,
            backoff: Backoff::new(Duration::from_millis(10), Duration::from_secs(1)),
        }
    }

    pub async fn run(mut self, mut jobs: mpsc::UnboundedReceiver<Job>) {
        if let Err(failure) = self.publish(&mut jobs).await
            && let Some(mut begun) = self.jobs.pop_front()
        {
            let kept = self.task.bad_records.keep(&mut begun.unkept).await;
            let _ = begun.job.receipt.send(Err(kept.map_or_else(Into::into, |()| failure)));
        }
    }

    /// A failure is that of the oldest job.
    async fn publish(
        &mut self,
        jobs: &mut mpsc::UnboundedReceiver<Job>,
    ) -> Result<(), PartialFailure> {
        loop {
            self.settle().await?;
            self.send().await;
            if self.awaited == 0
                && let Some(fault) = self.fault.take()
            {
                self.recover(Some(fault)).await.map_err(|error| self.stop_at_front(error))?;
                continue;
            }
            let is_cut_short = self.jobs.back().is_some_and(|begun| begun.outcome.is_err());
            let has_room = self.queue.len() < self.link.settings.window && !is_cut_short;
            tokio::select! {
                biased;
                job = jobs.recv(), if has_room => match job {
                    Some(job) => self.begin(job).await,
                    None => return Ok(()),
                },
                reply = self.link.reply(), if self.awaited > 0 => match reply {
                    Some((number, reply)) => self.note(number, reply),
                    None => self.stop_waiting(LOST.into()),
                },
                () = sleep_until(self.deadline), if self.awaited > 0 => { let cause = self.link.give_up(); self.stop_waiting(cause) }
                else => {}
            }
        }
    }

    async fn begin(&mut self, job: Job) {
        let refreshed = match self.link.has_moved() && self.queue.is_empty() {
            true => self.recover(None).await,
            false => Ok(()),
        };
        let (buffers, outcome) = match refreshed {
            Ok(()) => self.packing.cut(&job.step, self.link.limit).await,
            Err(error) => (Vec::new(), Err(error.into())),
        };
        self.queue.extend(buffers.into_iter().map(|buffer| Pending { buffer, reply: None }));
        self.jobs.push_back(Begun {
            job,
            end: self.first + self.queue.len() as u64,
            outcome,
            skipped: None,
            unkept: Unkept::default(),
        });
    }

    async fn send(&mut self) {
        while self.fault.is_none() && self.sent < self.queue.len().min(self.link.settings.window) {
            let (number, pending) = (self.first + self.sent as u64, &self.queue[self.sent]);
            self.sent += 1;
            if pending.reply.is_some() {
                continue;
            }
            let refusal = self.link.publish(number, &pending.buffer).await;
            if self.awaited == 0 {
                self.deadline = Instant::now() + self.link.settings.publish_timeout;
            }
            self.awaited += 1;
            if let Some(reply) = refusal {
                self.note(number, reply);
            }
        }
    }

    fn note(&mut self, number: u64, reply: Reply) {
        // A slow answer to an earlier try may find its message settled.
        let place = number.checked_sub(self.first).filter(|place| *place < self.sent as u64);
        let pending = place.map(|place| &mut self.queue[place as usize]);
        let Some(pending) = pending.filter(|pending| pending.reply.is_none()) else {
            return;
        };
        match &reply {
            Reply::Stored | Reply::Rejected(_) => {}
            Reply::NoResponders => self.fault = Some("no stream answered a publish".into()),
            Reply::TryAgain(cause) | Reply::TooLarge(cause) => self.fault = Some(cause.clone()),
        }
        pending.reply = Some(reply);
        self.awaited -= 1;
        self.deadline = Instant::now() + self.link.settings.publish_timeout;
    }

    fn stop_waiting(&mut self, cause: String) {
        self.awaited = 0;
        self.fault.get_or_insert(cause);
    }

    /// Looks the stream up, and decides for each unstored message whether it is sent again.
    async fn recover(&mut self, mut fault: Option<String>) -> Result<()> {
        let old_limit = self.link.limit;
        while let Err(error) = self.link.refresh().await {
            if !error.is_transient() {
                return Err(error);
            }
            // This says more than the fault did, and its pause serves for both.
            fault = None;
            self.pause(error.message).await;
        }
        self.reject_unroutable().await?;
        let Link { limit, is_bound, ref settings, .. } = self.link;
        if limit < old_limit {
            // The task starts again, and packs its rows anew.
            return Err(Error::transient(format!(
                "NATS's size limit fell from {old_limit} to {limit} bytes"
            )));
        }
        let mut sends_again = false;
        for pending in self.queue.iter_mut().take(std::mem::take(&mut self.sent)) {
            pending.reply = match pending.reply.take() {
                settled @ Some(Reply::Stored | Reply::Rejected(_)) => settled,
                Some(Reply::TooLarge(cause)) => Some(Reply::Rejected(cause)),
                // A plain subscriber to the subject turns "no responders" into silence.
                Some(Reply::NoResponders) | None if !is_bound => Some(Reply::Rejected(format!(
                    "the stream was deleted, or no longer takes the subject {}",
                    settings.subject
                ))),
                _ => None,
            };
            sends_again |= pending.reply.is_none();
        }
        if let Some(fault) = fault.filter(|_| sends_again) {
            self.pause(fault).await;
        }
        Ok(())
    }

    /// Gives up on unanswered messages whose own subject no stream takes.
    async fn reject_unroutable(&mut self) -> Result<()> {
        let mut verdicts = HashMap::new();
        for pending in self.queue.iter_mut().take(self.sent) {
            if let (Some(subject), Some(Reply::NoResponders) | None) =
                (&pending.buffer.subject, &pending.reply)
            {
                if !verdicts.contains_key(subject) {
                    verdicts.insert(subject.clone(), self.link.is_routable(subject).await?);
                }
                if !verdicts[subject] {
                    let cause = format!("no JetStream stream is bound to the subject {subject}");
                    pending.reply = Some(Reply::Rejected(cause));
                }
            }
        }
        Ok(())
    }

    async fn pause(&mut self, cause: String) {
        self.is_retrying = true;
        self.task.monitor.retrying(SUBJECT, cause);
        self.backoff.wait().await;
    }

    /// Takes what has a final answer off the queue's front, and gives finished jobs their receipts.
    async fn settle(&mut self) -> Result<(), PartialFailure> {
        while let Some(begun) = self.jobs.front_mut() {
            if begun.end == self.first {
                self.task.bad_records.keep(&mut begun.unkept).await?;
                begun.outcome.clone()?;
                if let Some(begun) = self.jobs.pop_front() {
                    let _ = begun.job.receipt.send(Ok(()));
                }
                continue;
            }
            match &self.queue[0].reply {
                Some(Reply::Stored) => self.link.is_bound = true,
                Some(Reply::Rejected(cause)) => {
                    let skipped = begun.skip(&self.queue[0].buffer, cause, &self.task.bad_records);
                    skipped.map_err(|error| self.stop_at_front(error))?;
                }
                _ => break,
            }
            self.queue.pop_front();
            self.first += 1;
            self.sent = self.sent.saturating_sub(1);
            if std::mem::take(&mut self.is_retrying) {
                self.backoff.reset();
                self.task.monitor.recovered(SUBJECT);
            }
        }
        Ok(())
    }

    /// Fails the oldest job just before the oldest unsettled message.
    fn stop_at_front(&self, error: Error) -> PartialFailure {
        let front = self.jobs.front().zip(self.queue.front());
        let cut = front.filter(|(begun, _)| begun.end > self.first).map(
            |(begun, Pending { buffer, .. })| {
                begun.job.step.cut_before(buffer.parcel, buffer.records[0])
            },
        );
        PartialFailure { delivered: cut.unwrap_or_default(), error }
    }
}
