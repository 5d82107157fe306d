//! Keeps this worker's tasks in line with what the cluster has agreed, and takes operators' commands.

mod balance;
mod commands;
mod hosting;
mod offsets;
mod reporting;
mod tenure;

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures::future::join_all;
use offtake_core::cluster::{Cluster, OffsetStores, View};
use offtake_core::{Result, lock};
use tokio::sync::watch;
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;

pub use self::commands::{Refusal, Verdict};
use self::hosting::Hosting;
pub(crate) use self::tenure::Tenure;
use crate::{Planner, Task, TaskOptions};

/// How often tasks are looked at when the cluster is quiet, and when one is about to change.
const QUIET_TICK: Duration = Duration::from_millis(250);
const BUSY_TICK: Duration = Duration::from_millis(10);
const FAREWELL_TIMEOUT: Duration = Duration::from_secs(3);

/// What a herder is made from.
pub struct Setup {
    pub planner: Planner,
    pub cluster: Arc<dyn Cluster>,
    pub stores: Arc<dyn OffsetStores>,
    /// Its `store` is replaced for each connector.
    pub options: TaskOptions,
    /// The connectors whose configs came from the command line, by name and revision. Any other
    /// config is confined to what the worker allows the REST API.
    pub trusted: BTreeSet<(String, u64)>,
    /// Whether other workers may take tasks over. A fenced task then asks again, instead of failing.
    pub has_peers: bool,
}

pub struct Herder {
    setup: Setup,
    hosting: Mutex<Hosting>,
    /// Held while a command decides and writes, and while statuses are written.
    commanding: tokio::sync::Mutex<()>,
    reporting: tokio::sync::Mutex<()>,
    closing: CancellationToken,
}

impl Herder {
    pub fn start(setup: Setup) -> Arc<Self> {
        let hosting = Hosting::new(setup.cluster.view().borrow().last_request());
        let herder = Arc::new(Self {
            setup,
            hosting: Mutex::new(hosting),
            commanding: Default::default(),
            reporting: Default::default(),
            closing: CancellationToken::new(),
        });
        // Two loops, so that tasks still stop while statuses cannot be written.
        tokio::spawn(herder.clone().repeat(async |herder| _ = herder.reconcile()));
        tokio::spawn(herder.clone().repeat(async |herder| herder.report().await));
        herder
    }

    pub fn planner(&self) -> &Planner {
        &self.setup.planner
    }

    pub fn cluster(&self) -> &dyn Cluster {
        &*self.setup.cluster
    }

    pub fn view(&self) -> watch::Receiver<View> {
        self.setup.cluster.view()
    }

    /// Looks at each task that runs on this worker.
    pub fn inspect<T>(&self, mut look: impl FnMut(&str, &Task) -> T) -> Vec<T> {
        lock(&self.hosting).tasks().map(|(connector, task)| look(connector, task)).collect()
    }

    /// Resolves once the cluster has admitted this worker.
    pub async fn joined(&self) {
        while !self.cluster().is_in_touch() {
            sleep(BUSY_TICK).await;
        }
    }

    /// Resolves when every running connector has caught up, or as soon as one fails.
    pub async fn idle(&self) -> Result<()> {
        loop {
            self.refresh().await;
            if let Some(outcome) = lock(&self.hosting).outcome(&self.view().borrow()) {
                return outcome;
            }
            sleep(BUSY_TICK).await;
        }
    }

    /// Drains every task, and then frees them for other workers.
    pub async fn shut_down(&self) -> Result<()> {
        self.closing.cancel();
        let stopping = self.inspect(|_, task| task.stop());
        let drained = join_all(stopping).await.into_iter().collect();
        let _ = timeout(FAREWELL_TIMEOUT, self.refresh()).await;
        let _ = timeout(FAREWELL_TIMEOUT, self.setup.cluster.leave()).await;
        drained
    }

    /// Whether a task is still on its way out.
    fn reconcile(&self) -> bool {
        let mut hosting = lock(&self.hosting);
        hosting.reconcile(&self.setup, &self.view().borrow(), self.closing.is_cancelled());
        hosting.is_draining()
    }

    /// Acts on the view and reports the result now, rather than at the next tick.
    async fn refresh(&self) {
        // The first round may write an assignment, which the second acts on.
        for _ in 0..2 {
            self.reconcile();
            self.report().await;
        }
    }

    async fn report(&self) {
        let _reporting = self.reporting.lock().await;
        let events = {
            let (mut hosting, view) = (lock(&self.hosting), self.view());
            let view = view.borrow();
            // Statuses must describe this very view, or a leader would undo a change that it has not acted on.
            hosting.reconcile(&self.setup, &view, self.closing.is_cancelled());
            reporting::news(&hosting, &self.setup, &view, self.closing.is_cancelled())
        };
        if !events.is_empty()
            && let Err(error) = self.setup.cluster.append(events).await
        {
            tracing::warn!("cannot write statuses: {error}; retrying");
        }
    }

    async fn repeat<F: Future<Output = ()>>(self: Arc<Self>, act: impl Fn(Arc<Self>) -> F) {
        let mut view = self.view();
        while !self.closing.is_cancelled() {
            view.mark_unchanged();
            act(self.clone()).await;
            let tick = if lock(&self.hosting).is_draining() { BUSY_TICK } else { QUIET_TICK };
            let _ = timeout(tick, view.changed()).await;
        }
    }
}
