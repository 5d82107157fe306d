//! `offtake offsets`.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use offtake_core::cluster::OffsetStores;
use offtake_core::config::Problems;
use offtake_core::{Error, OffsetRow};
use offtake_kafka::TopicStores;
use offtake_runtime::state::{self, read_versioned, write_versioned};
use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::exit::{Outcome, print, tell};
use crate::load::{Loaded, load};
use crate::remote::WorkerClient;
use crate::table;

const WHEREABOUTS: &str = "files.json";
const VERSION: u32 = 1;

/// The files that the last standalone worker was started with. They are named rather than copied,
/// so that their secrets stay where they are.
#[derive(Default, Serialize, Deserialize)]
pub struct Whereabouts {
    working_folder: PathBuf,
    files: Vec<PathBuf>,
    /// Whether any of their connectors keeps its offsets in a database or a topic.
    has_offsets_elsewhere: bool,
}

impl Whereabouts {
    pub fn record(state_dir: &Path, files: &[PathBuf], has_offsets_elsewhere: bool) -> Outcome {
        let working_folder = std::env::current_dir().unwrap_or_default();
        Ok(write_versioned(
            &state_dir.join(WHEREABOUTS),
            VERSION,
            &Self { working_folder, files: files.to_vec(), has_offsets_elsewhere },
        )?)
    }
}

pub async fn run(state_dir: &Path, worker: Option<&str>, as_json: bool) -> Outcome {
    let rows = match worker {
        Some(worker) => WorkerClient::new(worker)?.report("offsets").await?,
        None => stored_rows(state_dir).await?,
    };
    if as_json {
        return Ok(print(json!(rows).to_string())?);
    }
    let cells = |row: OffsetRow| {
        vec![
            row.connector,
            row.task_id.to_string(),
            row.batch_id.to_string(),
            row.key.to_string(),
            json!(row.value).to_string(),
        ]
    };
    Ok(print(table::render(
        &["CONNECTOR", "TASK", "BATCH", "KEY", "VALUE"],
        rows.into_iter().map(cells),
    ))?)
}

async fn stored_rows(state_dir: &Path) -> Outcome<Vec<OffsetRow>> {
    if !state_dir.is_dir() {
        tell(format!(
            "no worker has run in {}; name its folder with --state-dir, or use --worker",
            state_dir.display()
        ));
    }
    let file = Arc::new(state::read_offsets(state_dir)?);
    let mut rows = file.rows()?;
    rows.extend(crate::sql::offsets(state_dir).await?);

    let last_run: Whereabouts =
        read_versioned(&state_dir.join(WHEREABOUTS), VERSION)?.unwrap_or_default();
    let created = state::stored_connectors(state_dir)?;
    if !last_run.has_offsets_elsewhere && created.is_empty() {
        return Ok(rows);
    }
    // Paths in the configs are relative to where the worker ran.
    std::env::set_current_dir(&last_run.working_folder).map_err(|error| {
        Error::fatal(format!(
            "cannot enter {}, where the worker ran: {error}",
            last_run.working_folder.display()
        ))
    })?;
    let Loaded { planner, connectors } = load(&last_run.files)?;
    let stores =
        TopicStores::new(&planner.worker, TopicStores::of_worker(&planner.worker)?.unwrap_or(file));
    let created =
        created.iter().filter_map(|config| planner.plan_confined(config, &mut Problems::default()));
    for plan in created.chain(connectors.into_iter().map(|(_, plan)| plan)) {
        let store =
            plan.destination.own_store().map_or_else(|| stores.for_connector(&plan.config), Ok)?;
        rows.retain(|row| *row.connector != *plan.name);
        rows.extend(OffsetRow::list(&plan.name, &store.load(&plan.name).await?));
    }
    Ok(rows)
}
