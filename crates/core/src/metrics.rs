use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::fmt::Display;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};

use crate::secrets::mask;
use crate::{Backoff, Histogram, Result, lock};

const ERRORS_KEPT: usize = 20;

#[derive(Debug, Default)]
pub struct Counter(AtomicU64);

impl Counter {
    pub fn add(&self, amount: usize) {
        self.0.fetch_add(amount as u64, Ordering::Relaxed);
    }

    pub fn get(&self) -> u64 {
        self.0.load(Ordering::Relaxed)
    }
}

/// Tells one life of a task from every other in this process. It stays the same when the task
/// starts over after a transient fault, and changes when an operator restarts it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct TaskInstance(u64);

impl Default for TaskInstance {
    fn default() -> Self {
        static NEXT: AtomicU64 = AtomicU64::new(0);
        Self(NEXT.fetch_add(1, Ordering::Relaxed))
    }
}

/// What one task has done, and what is holding it up.
#[derive(Debug, Default)]
pub struct TaskMetrics {
    pub(crate) instance: TaskInstance,
    pub records_in: Counter,
    pub bytes_in: Counter,
    /// Source records that are past the commit, skipped ones included.
    pub records_out: Counter,
    pub bytes_out: Counter,
    pub steps: Counter,
    /// From the start of each step's write to its receipt.
    pub commit_times: Histogram,
    pub skipped: Counter,
    pub retries: Counter,
    pub throttles: Counter,
    /// Stretches of data that the service had lost, and that the config said to pass over.
    pub gaps: Counter,
    has_source_worked: AtomicBool,
    retry_causes: Mutex<BTreeMap<String, String>>,
    lag_ms: Mutex<BTreeMap<String, i64>>,
    topics: Mutex<BTreeSet<String>>,
    errors: Mutex<VecDeque<(i64, String)>>,
}

impl TaskMetrics {
    /// A source calls this when the service has let it read, even if there was nothing to read.
    /// From then on an `Error::denied` is retried.
    pub fn source_worked(&self) {
        self.has_source_worked.store(true, Ordering::Relaxed);
    }

    pub fn has_source_worked(&self) -> bool {
        self.has_source_worked.load(Ordering::Relaxed) || self.records_in.get() > 0
    }

    /// Notes that `subject` is failing and being retried. A cause is logged once, not at each try.
    pub fn retrying(&self, subject: &str, cause: impl Display) {
        self.retries.add(1);
        let cause = mask(&cause.to_string()).into_owned();
        let previous = lock(&self.retry_causes).insert(subject.to_owned(), cause.clone());
        if previous.as_ref() != Some(&cause) {
            tracing::warn!("{subject}: {cause}; retrying");
            self.remember(format!("{subject}: {cause}"));
        }
    }

    pub fn remember(&self, error: String) {
        let error = mask(&error).into_owned();
        let mut errors = lock(&self.errors);
        errors.push_back((crate::now_millis(), error));
        if errors.len() > ERRORS_KEPT {
            errors.pop_front();
        }
    }

    /// Oldest first, each with its time in epoch milliseconds.
    pub fn recent_errors(&self) -> Vec<(i64, String)> {
        lock(&self.errors).iter().cloned().collect()
    }

    pub fn recovered(&self, subject: &str) {
        if lock(&self.retry_causes).remove(subject).is_some() {
            tracing::info!("{subject}: recovered");
        }
    }

    /// Repeats `call` until it succeeds or fails for good.
    pub async fn retry<T, F: Future<Output = Result<T>>>(
        &self,
        subject: &str,
        mut call: impl FnMut() -> F,
    ) -> Result<T> {
        let mut backoff = Backoff::default();
        loop {
            match call().await {
                Err(error) if error.is_transient() => self.retrying(subject, error),
                outcome => return outcome.inspect(|_| self.recovered(subject)),
            }
            backoff.wait().await;
        }
    }

    /// Everything that is being retried now, one cause a line.
    pub fn retry_status(&self) -> Option<String> {
        let retry_causes = lock(&self.retry_causes);
        let lines: Vec<_> =
            retry_causes.iter().map(|(subject, cause)| format!("{subject}: {cause}")).collect();
        (!lines.is_empty()).then(|| lines.join("\n"))
    }

    /// Forgets the retry causes and lags of a run that has ended.
    pub fn clear(&self) {
        lock(&self.retry_causes).clear();
        lock(&self.lag_ms).clear();
    }

    /// How far behind its newest record a partition is read; `None` once it has ended.
    pub fn set_lag(&self, partition: &str, millis: Option<i64>) {
        let mut lags = lock(&self.lag_ms);
        match millis {
            Some(millis) => lags.insert(partition.to_owned(), millis),
            None => lags.remove(partition),
        };
    }

    pub fn wrote_to<'a>(&self, topics: impl Iterator<Item = &'a str>) {
        let mut known = lock(&self.topics);
        for topic in topics {
            if !known.contains(topic) {
                known.insert(topic.to_owned());
            }
        }
    }

    /// The topics written since the last call.
    pub fn take_topics(&self) -> BTreeSet<String> {
        std::mem::take(&mut lock(&self.topics))
    }

    pub fn lags(&self) -> BTreeMap<String, i64> {
        lock(&self.lag_ms).clone()
    }
}
