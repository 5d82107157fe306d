//! Reading and editing a connector's offsets, wherever its destination keeps them.

use std::sync::Arc;
use std::time::Duration;

use offtake_core::cluster::Target;
use offtake_core::{Changes, Error, Fields, Offsets, lock};
use tokio::time::timeout;

use super::hosting::Runnable;
use super::{Herder, Refusal, Verdict, tenure};
use crate::ConnectorPlan;

const STOP_TIMEOUT: Duration = Duration::from_secs(60);

impl Herder {
    pub async fn offsets(&self, name: &str) -> Verdict<Offsets> {
        self.cluster().catch_up().await?;
        let store = match self.runnable(name) {
            Ok(runnable) => runnable.store,
            // Such as another worker's Java connector, whose offsets are in the usual place.
            Err(Refusal::Failed(_)) => {
                let config = self
                    .view()
                    .borrow()
                    .connectors
                    .get(name)
                    .map(|connector| connector.config.clone());
                self.setup.stores.for_connector(&config.unwrap_or_default())?
            }
            Err(refusal) => return Err(refusal),
        };
        Ok(store.load(name).await?)
    }

    /// Sets each partition's offset, or with `None` forgets it.
    pub async fn alter_offsets(
        &self,
        name: &str,
        edits: Vec<(Option<Fields>, Option<Fields>)>,
    ) -> Verdict {
        self.edit_offsets(name, |runnable, stored| {
            runnable.plan.offset_changes(&stored, edits).map_err(Refusal::BadRequest)
        })
        .await
    }

    pub async fn reset_offsets(&self, name: &str) -> Verdict {
        self.edit_offsets(name, |_, stored| {
            Ok(stored.into_keys().map(|slot| (slot, None)).collect())
        })
        .await
    }

    async fn edit_offsets(
        &self,
        name: &str,
        edit: impl FnOnce(&Runnable, Offsets) -> Verdict<Changes> + Send,
    ) -> Verdict {
        let _commanding = self.commanding.lock().await;
        self.cluster().catch_up().await?;
        let runnable = self.runnable(name)?;
        let mut view = self.view();
        if view.borrow().target(name) != Target::Stopped {
            return Err(Refusal::BadRequest(format!(
                "Connectors must be in the STOPPED state before their offsets can be changed; first PUT /connectors/{name}/stop"
            )));
        }
        // A task that is still draining would write over the edit.
        if timeout(STOP_TIMEOUT, view.wait_for(|view| view.busy_tasks(name).next().is_none()))
            .await
            .is_err()
        {
            return Err(
                Error::transient("the connector's tasks are still stopping; try again").into()
            );
        }
        if runnable.plan.is_transactional {
            let task_count =
                view.borrow().fencing.get(name).map_or(0, |fencing| fencing.task_count);
            tenure::fence(&runnable.plan, &self.setup.options, task_count).await?;
        }
        let changes = edit(&runnable, runnable.store.load(name).await?)?;
        Ok(runnable.store.save(name, &changes).await?)
    }

    pub fn plan(&self, name: &str) -> Verdict<Arc<ConnectorPlan>> {
        Ok(self.runnable(name)?.plan)
    }

    fn runnable(&self, name: &str) -> Verdict<Runnable> {
        self.reconcile();
        let hosting = lock(&self.hosting);
        Ok(hosting.plans.get(name).ok_or_else(|| Refusal::no_connector(name))?.runnable.clone()?)
    }
}
