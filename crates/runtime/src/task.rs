//! Supervises one task: runs it again after a passing fault, and pauses, resumes and stops it.

use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use futures::FutureExt;
use offtake_core::config::Config;
use offtake_core::{
    Alarm, Backoff, Budget, Error, ErrorKind, Monitor, OffsetStore, Result, TaskContext,
};
use tokio::sync::watch;
use tokio_util::sync::{CancellationToken, DropGuard};
use tracing::Instrument;

use crate::herder::Tenure;
use crate::session::{self, Ending, Session};
use crate::{ConnectorPlan, keys};

/// What all of a worker's tasks have in common.
#[derive(Clone)]
pub struct TaskOptions {
    /// For destinations that have no store of their own.
    pub store: Arc<dyn OffsetStore>,
    pub flush_interval: Duration,
    pub grace: Duration,
    /// See `SourceContext::until_idle`.
    pub until_idle: Option<Duration>,
}

impl TaskOptions {
    pub fn new(worker: &Config, store: Arc<dyn OffsetStore>) -> Self {
        Self {
            store,
            flush_interval: worker.millis(&keys::FLUSH_INTERVAL),
            grace: worker.millis(&keys::GRACE),
            until_idle: None,
        }
    }

    /// Where this connector's offsets are kept.
    pub fn store_for(&self, plan: &ConnectorPlan) -> Arc<dyn OffsetStore> {
        plan.destination.own_store().unwrap_or_else(|| self.store.clone())
    }

    pub(crate) fn context(
        &self,
        plan: &ConnectorPlan,
        task_id: u32,
        monitor: &Arc<Monitor>,
    ) -> TaskContext {
        TaskContext {
            connector: plan.name.clone(),
            task_id,
            task_count: plan.task_count,
            store: self.store_for(plan),
            flush_interval: self.flush_interval,
            monitor: monitor.clone(),
            bad_records: plan.bad_records.apply(&plan.name, task_id, monitor),
            alarm: Alarm::default(),
        }
    }
}

#[derive(Clone, Debug)]
pub enum TaskState {
    /// Its monitor says whether it is retrying something.
    Running,
    /// Everything read is committed, and nothing is held open.
    Paused,
    CaughtUp,
    Stopped,
    Failed(Error),
}

impl TaskState {
    pub fn has_ended(&self) -> bool {
        !matches!(self, Self::Running | Self::Paused)
    }
}

/// A running task. Dropping it stops the task.
pub struct Task {
    pub id: u32,
    pub monitor: Arc<Monitor>,
    pub budget: Budget,
    pub budget_limit: u32,
    has_claimed: Arc<AtomicBool>,
    paused: watch::Sender<bool>,
    state: watch::Receiver<TaskState>,
    stop: CancellationToken,
    _stop_on_drop: DropGuard,
}

impl Task {
    pub fn spawn(plan: Arc<ConnectorPlan>, id: u32, options: TaskOptions, paused: bool) -> Self {
        Self::spawn_under(None, plan, id, options, paused)
    }

    pub(crate) fn spawn_under(
        tenure: Option<Tenure>,
        plan: Arc<ConnectorPlan>,
        id: u32,
        options: TaskOptions,
        paused: bool,
    ) -> Self {
        let (state_sender, state) =
            watch::channel(if paused { TaskState::Paused } else { TaskState::Running });
        let stop = CancellationToken::new();
        let task = Self {
            id,
            monitor: Arc::default(),
            has_claimed: Arc::default(),
            budget: Budget::new(plan.budget),
            budget_limit: plan.budget,
            paused: watch::Sender::new(paused),
            state,
            _stop_on_drop: stop.clone().drop_guard(),
            stop,
        };
        let span = tracing::error_span!(parent: None, "task", connector = &*plan.name, id);
        let supervisor = Supervisor {
            plan,
            id,
            options,
            tenure,
            has_claimed: task.has_claimed.clone(),
            monitor: task.monitor.clone(),
            budget: task.budget.clone(),
            paused: task.paused.subscribe(),
            state: state_sender,
            stop: task.stop.clone(),
        };
        tokio::spawn(supervisor.run().instrument(span));
        task
    }

    pub fn state(&self) -> TaskState {
        self.state.borrow().clone()
    }

    /// Whether it has yet to take over from its previous owner.
    pub(crate) fn is_waiting(&self) -> bool {
        matches!(self.state(), TaskState::Running) && !self.has_claimed.load(Ordering::Relaxed)
    }

    pub fn set_paused(&self, paused: bool) {
        self.paused.send_if_modified(|current| std::mem::replace(current, paused) != paused);
    }

    /// Resolves once the task has caught up, stopped or failed.
    pub fn ended(&self) -> impl Future<Output = Result<()>> + use<> {
        let mut state = self.state.clone();
        async move {
            match state.wait_for(TaskState::has_ended).await.as_deref() {
                Ok(TaskState::Failed(error)) => Err(error.clone()),
                _ => Ok(()),
            }
        }
    }

    /// Begins the drain at once. The future fails only if the drain does, not for an earlier failure.
    pub fn stop(&self) -> impl Future<Output = Result<()>> + use<> {
        let had_ended = self.state().has_ended();
        self.stop.cancel();
        self.ended().map(move |outcome| if had_ended { Ok(()) } else { outcome })
    }
}

struct Supervisor {
    plan: Arc<ConnectorPlan>,
    id: u32,
    options: TaskOptions,
    monitor: Arc<Monitor>,
    budget: Budget,
    tenure: Option<Tenure>,
    has_claimed: Arc<AtomicBool>,
    paused: watch::Receiver<bool>,
    state: watch::Sender<TaskState>,
    stop: CancellationToken,
}

impl Supervisor {
    async fn run(self) {
        tracing::info!("starting");
        let panicked = |_| {
            Err(Error::fatal("the task panicked; this is a bug, please report it with the log"))
        };
        let state =
            AssertUnwindSafe(self.supervise()).catch_unwind().await.unwrap_or_else(panicked);
        let (records, skipped) = (self.monitor.records_out.get(), self.monitor.skipped.get());
        match &state {
            Ok(TaskState::CaughtUp) => tracing::info!(records, skipped, "caught up"),
            Ok(_) => tracing::info!(records, skipped, "stopped"),
            Err(error) => tracing::error!("failed: {error}"),
        }
        self.monitor.clear();
        state.as_ref().err().inspect(|error| self.monitor.remember(error.to_string()));
        self.state.send_replace(state.unwrap_or_else(TaskState::Failed));
    }

    async fn supervise(&self) -> Result<TaskState> {
        let mut backoff = Backoff::new(Duration::from_millis(100), self.plan.retry_cap);
        while self.wait_while_paused().await {
            let steps = self.monitor.steps.get();
            let outcome = self.run_session().await;
            self.monitor.clear();
            match outcome {
                Ok(Ending::CaughtUp) => return Ok(TaskState::CaughtUp),
                Ok(Ending::Interrupted) => {}
                Err(error) if self.may_pass(&error) && !self.stop.is_cancelled() => {
                    if self.monitor.steps.get() > steps {
                        backoff.reset();
                    }
                    self.monitor.retrying(session::SUBJECT, error);
                    tokio::select! {
                        () = backoff.wait() => {}
                        () = self.interrupted() => self.monitor.clear(),
                    }
                }
                Err(error) => return Err(error),
            }
        }
        Ok(TaskState::Stopped)
    }

    /// In a cluster, a stalled former owner can fence the rightful one, which must then go on.
    fn may_pass(&self, error: &Error) -> bool {
        error.is_transient()
            || (error.kind == ErrorKind::Fenced
                && self.tenure.as_ref().is_some_and(|tenure| tenure.has_peers))
    }

    async fn run_session(&self) -> Result<Ending> {
        let mut context = self.options.context(&self.plan, self.id, &self.monitor);
        if let Some(tenure) = &self.tenure {
            context.store = tenure.guard(context.store);
            tokio::select! {
                claimed = tenure.claim() => claimed?,
                () = self.interrupted() => return Ok(Ending::Interrupted),
            }
            self.has_claimed.store(true, Ordering::Relaxed);
        }
        let drain = self.stop.child_token();
        let session = Session {
            plan: &self.plan,
            options: &self.options,
            context,
            tenure: self.tenure.as_ref(),
            budget: self.budget.clone(),
            drain: drain.clone(),
            stop: self.stop.clone(),
        };
        let mut running = std::pin::pin!(session.run());
        tokio::select! {
            ending = &mut running => return ending,
            () = self.interrupted() => drain.cancel(),
        }
        running.await
    }

    async fn interrupted(&self) {
        self.stop.run_until_cancelled(self.paused_is(true)).await;
    }

    /// `false` if the task is to stop instead.
    async fn wait_while_paused(&self) -> bool {
        if *self.paused.borrow() {
            self.state.send_replace(TaskState::Paused);
            self.stop.run_until_cancelled(self.paused_is(false)).await;
        }
        self.state.send_replace(TaskState::Running);
        !self.stop.is_cancelled()
    }

    async fn paused_is(&self, wanted: bool) {
        // The sender goes only with the `Task`, whose drop stops us.
        if self.paused.clone().wait_for(|paused| *paused == wanted).await.is_err() {
            self.stop.cancel();
        }
    }
}
