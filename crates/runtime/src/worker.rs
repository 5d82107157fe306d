//! The connectors that this process runs whole.

use std::collections::BTreeMap;
use std::sync::Arc;

use futures::future::{join_all, try_join_all};
use offtake_core::Result;

use crate::{ConnectorPlan, Task, TaskOptions};

pub struct Worker {
    pub options: TaskOptions,
    connectors: BTreeMap<Arc<str>, Vec<Task>>,
}

impl Worker {
    pub fn new(options: TaskOptions) -> Self {
        Self { options, connectors: BTreeMap::new() }
    }

    /// Starts every task of `plan`, after draining any earlier connector of that name.
    pub async fn start(&mut self, plan: ConnectorPlan) {
        // A failed drain is logged, and the new tasks resume from what it did commit.
        let _ = self.stop(&plan.name).await;

        let plan = Arc::new(plan);
        let tasks = (0..plan.task_count)
            .map(|id| Task::spawn(plan.clone(), id, self.options.clone(), false));
        self.connectors.insert(plan.name.clone(), tasks.collect());
    }

    /// Empty for a connector that is not started.
    pub fn tasks(&self, connector: &str) -> &[Task] {
        self.connectors.get(connector).map_or(&[], Vec::as_slice)
    }

    pub async fn stop(&mut self, connector: &str) -> Result<()> {
        stop_all(self.connectors.remove(connector).unwrap_or_default().iter()).await
    }

    /// Resolves when every task has caught up, or as soon as one fails.
    pub async fn idle(&self) -> Result<()> {
        try_join_all(self.connectors.values().flatten().map(Task::ended)).await.map(drop)
    }

    pub async fn shut_down(self) -> Result<()> {
        stop_all(self.connectors.values().flatten()).await
    }
}

async fn stop_all(tasks: impl Iterator<Item = &Task>) -> Result<()> {
    join_all(tasks.map(Task::stop)).await.into_iter().collect()
}
