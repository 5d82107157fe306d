//! Starts and stops this worker's tasks to match a view. Nothing here waits.

use std::collections::BTreeMap;
use std::sync::Arc;

use offtake_core::cluster::{Connector, Request, Restart, Target, View};
use offtake_core::config::{Problems, Severity};
use offtake_core::{Error, OffsetStore, Result};

use super::{Setup, Tenure};
use crate::{ConnectorPlan, Task, TaskOptions, TaskState};

/// A connector's plan on this worker, with the store of its offsets.
#[derive(Clone)]
pub struct Runnable {
    pub plan: Arc<ConnectorPlan>,
    pub store: Arc<dyn OffsetStore>,
}

pub struct Planned {
    pub revision: u64,
    pub runnable: Result<Runnable>,
}

pub struct Hosted {
    pub task: Task,
    pub revision: u64,
    pub is_leaving: bool,
}

pub struct Hosting {
    /// Every connector of the cluster, since any worker may come to lead.
    pub plans: BTreeMap<String, Planned>,
    pub tasks: BTreeMap<(String, u32), Hosted>,
    last_request: u64,
}

impl Hosting {
    pub fn new(last_request: u64) -> Self {
        Self { plans: BTreeMap::new(), tasks: BTreeMap::new(), last_request }
    }

    pub fn tasks(&self) -> impl Iterator<Item = (&str, &Task)> {
        self.tasks.iter().map(|((connector, _), hosted)| (connector.as_str(), &hosted.task))
    }

    pub fn is_draining(&self) -> bool {
        self.tasks.values().any(|hosted| hosted.is_leaving)
    }

    /// How many tasks the connector should have in the whole cluster.
    pub fn task_count(&self, connector: &str, view: &View) -> u32 {
        let runnable = self.plans.get(connector).and_then(|planned| planned.runnable.as_ref().ok());
        runnable
            .filter(|_| view.target(connector) != Target::Stopped)
            .map_or(0, |runnable| runnable.plan.task_count)
    }

    pub fn reconcile(&mut self, setup: &Setup, view: &View, is_closing: bool) {
        self.serve_requests(view);
        self.plans.retain(|name, planned| {
            view.connectors
                .get(name)
                .is_some_and(|connector| connector.revision == planned.revision)
        });
        for (name, connector) in &view.connectors {
            if !self.plans.contains_key(name) {
                let runnable = plan(setup, name, connector).inspect_err(|error| {
                    tracing::error!(connector = name, "cannot start: {error}")
                });
                self.plans.insert(name.clone(), Planned { revision: connector.revision, runnable });
            }
        }
        let is_wanted = |name: &str, id| {
            !is_closing
                && view.owner(name, id) == Some(&setup.cluster.me().id)
                && view.target(name) != Target::Stopped
        };
        self.tasks.retain(|(name, id), hosted| {
            let is_current = view
                .connectors
                .get(name)
                .is_some_and(|connector| connector.revision == hosted.revision);
            hosted.is_leaving |= !is_current || !is_wanted(name, *id);
            hosted.task.set_paused(view.target(name) == Target::Paused);
            if hosted.is_leaving {
                drop(hosted.task.stop());
            }
            !(hosted.is_leaving && hosted.task.state().has_ended())
        });
        for (name, planned) in &self.plans {
            let Ok(runnable) = &planned.runnable else { continue };
            // Partitions may change tasks with the config, so all of the old ones go first.
            let mut own = self.tasks.range((name.clone(), 0)..=(name.clone(), u32::MAX));
            if own.any(|(_, hosted)| hosted.revision != planned.revision) {
                continue;
            }
            for id in (0..runnable.plan.task_count).filter(|id| is_wanted(name, *id)) {
                self.tasks.entry((name.clone(), id)).or_insert_with(|| {
                    let tenure = Tenure::new(setup, runnable.plan.clone(), id, planned.revision);
                    let options =
                        TaskOptions { store: runnable.store.clone(), ..setup.options.clone() };
                    let task = Task::spawn_under(
                        Some(tenure),
                        runnable.plan.clone(),
                        id,
                        options,
                        view.target(name) == Target::Paused,
                    );
                    Hosted { task, revision: planned.revision, is_leaving: false }
                });
            }
        }
    }

    /// How a bounded run has ended, if it has.
    pub fn outcome(&self, view: &View) -> Option<Result<()>> {
        let mut is_done = true;
        for name in view.connectors.keys().filter(|name| view.target(name) == Target::Started) {
            if let Err(error) = &self.plans.get(name)?.runnable {
                return Some(Err(error.clone()));
            }
            for id in 0..self.task_count(name, view) {
                match self.tasks.get(&(name.clone(), id)).map(|hosted| hosted.task.state()) {
                    Some(TaskState::Failed(error)) => return Some(Err(error)),
                    state => is_done &= matches!(state, Some(TaskState::CaughtUp)),
                }
            }
        }
        is_done.then_some(Ok(()))
    }

    fn serve_requests(&mut self, view: &View) {
        let served = std::mem::replace(&mut self.last_request, view.last_request());
        for (_, request) in view.requests.iter().filter(|(number, _)| *number > served) {
            let Request::Restart { connector, tasks } = request else { continue };
            // Planning again picks up a secret that has been changed.
            self.plans.remove(connector);
            for ((_, id), hosted) in
                self.tasks.iter_mut().filter(|((name, _), _)| name == connector)
            {
                hosted.is_leaving |= match tasks {
                    Restart::NoTasks => false,
                    Restart::FailedTasks => matches!(hosted.task.state(), TaskState::Failed(_)),
                    Restart::AllTasks => true,
                    Restart::Task(wanted) => id == wanted,
                };
            }
        }
    }
}

fn plan(setup: &Setup, name: &str, connector: &Connector) -> Result<Runnable> {
    let mut problems = Problems::default();
    let plan = if setup.trusted.contains(&(name.to_owned(), connector.revision)) {
        setup.planner.plan(&connector.config, &mut problems)
    } else {
        let plan = setup.planner.plan_confined(&connector.config, &mut problems);
        for warning in problems.iter().filter(|problem| problem.severity == Severity::Warning) {
            tracing::warn!(connector = name, "{warning}");
        }
        plan
    };
    let plan = Arc::new(plan.ok_or_else(|| Error::fatal(&problems))?);
    let store = match plan.destination.own_store() {
        Some(store) => store,
        None => setup.stores.for_connector(&plan.config)?,
    };
    Ok(Runnable { plan, store })
}
