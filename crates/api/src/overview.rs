//! `/offtake/status`: every connector and task at a glance, for `offtake status`.

use std::collections::BTreeMap;

use axum::Json;
use offtake_core::cluster::State;
use serde::{Deserialize, Serialize};

use crate::Ready;

/// A task, or a connector that has none.
#[derive(Serialize, Deserialize)]
pub struct StatusRow {
    pub connector: String,
    pub task_id: Option<u32>,
    pub state: State,
    pub worker_id: String,
    /// Why it failed, or what it is retrying.
    pub error: Option<String>,
    /// `None` for a task on another worker.
    pub progress: Option<Progress>,
}

#[derive(Serialize, Deserialize)]
pub struct Progress {
    pub records: u64,
    pub skipped: u64,
    /// By partition.
    pub lag_ms: BTreeMap<String, i64>,
}

pub async fn rows(Ready(herder): Ready) -> Json<Vec<StatusRow>> {
    let view = herder.current_view().await;
    let own = herder.inspect(|connector, task| {
        let monitor = &task.monitor;
        let progress = Progress {
            records: monitor.records_out.get(),
            skipped: monitor.skipped.get(),
            lag_ms: monitor.lags(),
        };
        ((connector.to_owned(), Some(task.id)), progress)
    });
    let mut own: BTreeMap<_, _> = own.into_iter().collect();
    let shown = view
        .statuses
        .iter()
        .filter(|((name, task), _)| task.is_some() || view.task_statuses(name).next().is_none());
    let rows = shown.map(|(key, status)| StatusRow {
        connector: key.0.clone(),
        task_id: key.1,
        state: status.state,
        worker_id: status.worker_id.clone(),
        error: status.trace.clone(),
        progress: own.remove(key),
    });
    Json(rows.collect())
}
