//! The worker inside `offtake sql`. It claims the state folder only once it has pipelines to run or
//! change, so that queries work beside another process that runs them.

use std::collections::BTreeMap;
use std::io::{IsTerminal, Write};
use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use futures::FutureExt;
use futures::future::{BoxFuture, Shared, join_all, try_join_all};
use offtake_core::config::Problems;
use offtake_core::{Error, OffsetRow, Result, lock};
use offtake_runtime::state::{self, StateDir};
use offtake_runtime::{Planner, Task, TaskOptions};
use offtake_sql::{Definition, OffsetEdit};

use super::catalog::Catalog;
use super::host::{Host, Pipeline, State, Target, plan, warn_of};
use crate::exit::tell;

pub struct Local<'a> {
    state_dir: &'a Path,
    target: &'a Target,
    planner: &'a Planner,
    catalog: Arc<Mutex<Catalog>>,
    claim: Option<(StateDir, TaskOptions)>,
    runs: BTreeMap<String, Run>,
    foreground: Option<String>,
    /// Under `--until-idle`, tasks wait for the script's end. One that caught up sooner would miss
    /// what later statements cause.
    defers_tasks: bool,
}

/// A pipeline's tasks, which fail together.
struct Run {
    tasks: Arc<Vec<Task>>,
    is_stopping: Arc<AtomicBool>,
    outcome: Shared<BoxFuture<'static, Result<()>>>,
}

impl Run {
    fn watch(name: String, tasks: Vec<Task>, catalog: Arc<Mutex<Catalog>>) -> Self {
        let (tasks, is_stopping) = (Arc::new(tasks), Arc::new(AtomicBool::new(false)));
        let (watched, is_asked) = (tasks.clone(), is_stopping.clone());
        let watching = tokio::spawn(async move {
            let Err(error) = try_join_all(watched.iter().map(Task::ended)).await else {
                return Ok(());
            };
            // A drain that is cut short does not keep the pipeline from running next time.
            let is_breakdown = !is_asked.load(Ordering::Relaxed);
            join_all(watched.iter().map(Task::stop)).await;
            if is_breakdown {
                lock(&catalog).note_breakdown(&name, &error.message)?;
            }
            Err(Error::fatal(format!("pipeline {name} failed: {error}")))
        });
        Self { tasks, is_stopping, outcome: async { watching.await? }.boxed().shared() }
    }

    fn failure(&self) -> Option<Error> {
        self.outcome.clone().now_or_never()?.err()
    }

    /// Fails only if the drain does.
    async fn stop(&self) -> Result<()> {
        let had_failed = self.failure().is_some();
        self.is_stopping.store(true, Ordering::Relaxed);
        join_all(self.tasks.iter().map(Task::stop)).await;
        self.outcome.clone().await.or_else(|error| if had_failed { Ok(()) } else { Err(error) })
    }

    fn progress(&self, elapsed: Duration) -> String {
        let monitors = || self.tasks.iter().map(|task| &task.monitor);
        let records: u64 = monitors().map(|monitor| monitor.records_out.get()).sum();
        let skipped: u64 = monitors().map(|monitor| monitor.skipped.get()).sum();
        let lag = monitors()
            .flat_map(|monitor| monitor.lags().into_values())
            .max()
            .filter(|lag| *lag > 0);
        let behind = lag.map(|millis| format!(", {} s behind", millis / 1000)).unwrap_or_default();
        format!("{records} records, {skipped} skipped, in {:.1} s{behind}", elapsed.as_secs_f64())
    }
}

impl<'a> Local<'a> {
    pub fn new(
        state_dir: &'a Path,
        target: &'a Target,
        planner: &'a Planner,
        defers_tasks: bool,
    ) -> Self {
        let catalog = Arc::new(Mutex::new(Catalog::new(state_dir, target)));
        Self {
            state_dir,
            target,
            planner,
            catalog,
            claim: None,
            runs: BTreeMap::new(),
            foreground: None,
            defers_tasks,
        }
    }

    fn options(&mut self) -> Result<TaskOptions> {
        if let Some((_, options)) = &self.claim {
            return Ok(options.clone());
        }
        let state = StateDir::claim(self.state_dir)?;
        let worker = &self.planner.worker;
        let options = TaskOptions::new(worker, Arc::new(state.open_offsets(worker)?));
        Ok(self.claim.insert((state, options)).1.clone())
    }

    /// They point at the database as this session reaches it, whose password may be newer.
    fn stored(&self) -> Result<Vec<Pipeline>> {
        let mut pipelines = lock(&self.catalog).pipelines()?;
        pipelines
            .iter_mut()
            .for_each(|pipeline| self.target.attach(&mut pipeline.definition.config));
        Ok(pipelines)
    }

    fn launch(
        &mut self,
        definition: &Definition,
        state: State,
        until_idle: Option<Duration>,
    ) -> Result<()> {
        let name = definition.name();
        let options = TaskOptions { until_idle, ..self.options()? };
        let plan = match plan(self.planner, &definition.config) {
            Ok(plan) => Arc::new(plan),
            Err(error) => {
                lock(&self.catalog).note_breakdown(name, &error.message)?;
                return Err(Error::fatal(format!("pipeline {name} cannot start: {error}")));
            }
        };
        lock(&self.catalog).set_state(name, state)?;
        let count = if self.defers_tasks && until_idle.is_none() { 0 } else { plan.task_count };
        let tasks = (0..count).map(|id| Task::spawn(plan.clone(), id, options.clone(), false));
        self.runs
            .insert(name.into(), Run::watch(name.into(), tasks.collect(), self.catalog.clone()));
        Ok(())
    }

    /// Launches each pipeline that is marked `Running` and is not, even if one of them cannot start.
    fn launch_marked(&mut self, until_idle: Option<Duration>) -> Result<()> {
        let mut outcome = Ok(());
        for Pipeline { definition, state, .. } in self.stored()? {
            if state == State::Running && !self.runs.contains_key(definition.name()) {
                outcome = outcome.and(self.launch(&definition, state, until_idle));
            }
        }
        outcome
    }

    async fn drain(&mut self, name: &str) -> Result<()> {
        let drained = match self.runs.get(name) {
            Some(run) => run.stop().await,
            None => Ok(()),
        };
        self.runs.remove(name);
        drained
    }
}

impl Host for Local<'_> {
    async fn pipelines(&self) -> Result<Vec<Pipeline>> {
        self.stored()
    }

    fn take_charge(&mut self) -> Result<()> {
        self.options().map(drop)
    }

    fn is_under_way(&self, pipeline: &Pipeline) -> bool {
        pipeline.state == State::Running && self.runs.contains_key(pipeline.definition.name())
    }

    async fn define(&mut self, definition: &Definition) -> Result<()> {
        let mut problems = Problems::default();
        let planned = self.planner.plan(&definition.config, &mut problems);
        warn_of(&problems);
        planned.ok_or_else(|| Error::fatal(problems))?;
        lock(&self.catalog).define(definition)?;
        if self.runs.get(definition.name()).is_some_and(|run| run.failure().is_none()) {
            // What a failed drain left is read again.
            let _ = self.drain(definition.name()).await;
            self.launch(definition, State::Running, None)?;
        }
        Ok(())
    }

    async fn start(&mut self, pipeline: &Pipeline) -> Result<()> {
        self.launch(&pipeline.definition, State::Running, None)
    }

    async fn run_in_foreground(&mut self, pipeline: &Pipeline, silence: Duration) -> Result<()> {
        let name = pipeline.definition.name();
        self.launch(&pipeline.definition, State::Stopped, Some(silence))?;
        self.foreground = Some(name.into());
        let (run, began) = (&self.runs[name], Instant::now());
        // At a terminal the line is written over; in a log it is repeated, and seldom.
        let (pause, clear, end) = match std::io::stderr().is_terminal() {
            true => (Duration::from_millis(200), "\x1b[K", "\r"),
            false => (Duration::from_secs(5), "", "\n"),
        };
        let outcome = loop {
            match tokio::time::timeout(pause, run.outcome.clone()).await {
                Ok(outcome) => break outcome,
                Err(_) => {
                    _ = write!(
                        std::io::stderr(),
                        "{clear}{name}: {}{end}",
                        run.progress(began.elapsed())
                    )
                }
            }
        };
        tell(format!("{clear}{name}: {}", run.progress(began.elapsed())));
        self.leave_foreground().await;
        outcome
    }

    async fn stop(&mut self, name: &str) -> Result<()> {
        let drained = self.drain(name).await;
        lock(&self.catalog).set_state(name, State::Stopped).and(drained)
    }

    async fn remove(&mut self, name: &str) -> Result<()> {
        lock(&self.catalog).remove(name)
    }

    async fn offsets(&self, name: &str) -> Result<Vec<OffsetRow>> {
        let rows = state::read_offsets(self.state_dir)?.rows()?;
        Ok(rows.into_iter().filter(|row| row.connector == name).collect())
    }

    async fn edit_offsets(
        &mut self,
        pipeline: &Pipeline,
        edits: Option<Vec<OffsetEdit>>,
    ) -> Result<()> {
        let Definition { config, .. } = &pipeline.definition;
        let name = pipeline.definition.name();
        // A reset must work even if the config no longer does, or the pipeline could not be dropped.
        let store = match config.is_set(&offtake_sql::keys::URL) {
            true => Arc::new(offtake_database::Store::new(self.target.address.clone())),
            false => self.options()?.store,
        };
        let stored = store.load(name).await?;
        let Some(edits) = edits else {
            return store.save(name, &stored.into_keys().map(|slot| (slot, None)).collect()).await;
        };
        let edits = edits.into_iter().map(|edit| (edit.partition, edit.offset));
        let changes =
            plan(self.planner, config)?.offset_changes(&stored, edits).map_err(Error::fatal)?;
        store.save(name, &changes).await
    }

    fn resume(&mut self) -> Result<()> {
        self.launch_marked(None)
    }

    async fn leave_foreground(&mut self) {
        if let Some(name) = self.foreground.take() {
            // Its failure has been logged.
            let _ = self.drain(&name).await;
        }
    }

    async fn keep_running(&mut self) -> Result<()> {
        if let Err(error) = self.launch_marked(None) {
            tell(format!("warning: {error}"));
        }
        join_all(self.runs.values().map(|run| run.outcome.clone())).await.into_iter().collect()
    }

    async fn catch_up(&mut self, silence: Duration) -> Result<()> {
        self.runs.clear();
        self.launch_marked(Some(silence))?;
        try_join_all(self.runs.values().map(|run| run.outcome.clone())).await.map(drop)
    }

    async fn shut_down(&mut self) -> Result<()> {
        let drained = join_all(self.runs.values().map(Run::stop)).await;
        self.runs.clear();
        drained.into_iter().collect()
    }
}
