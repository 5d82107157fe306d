//! `offtake offsets`.

use std::path::Path;

use offtake_core::config::Problems;
use offtake_core::{Error, OffsetRow};
use offtake_kafka::TopicStores;
use offtake_pipelines::folder;
use offtake_runtime::Origin;
use offtake_runtime::state::{self, LastRun};
use serde_json::json;

use crate::exit::{Outcome, print, tell};
use crate::flags::worker_client;
use crate::load::{Loaded, load};
use crate::progress::Stderr;
use crate::table;

pub async fn run(state_dir: &Path, worker: Option<&str>, as_json: bool) -> Outcome {
    let rows = match worker {
        Some(worker) => worker_client(worker)?.report("offsets").await?,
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
    let file = state::read_offsets(state_dir)?;
    let mut rows = file.rows()?;
    rows.extend(folder::offsets(state_dir, &Stderr::default()).await?);

    let Some(last_run) = LastRun::read(state_dir)? else { return Ok(rows) };
    let mut created = folder::read(state_dir)?.connectors;
    created.retain(|_, connector| !folder::is_pipeline(connector));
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
    let stores = TopicStores::standalone(&planner.worker, || Ok(file))?;
    let created = created.values().filter_map(|stored| {
        planner.plan(&stored.config(), Origin::Rest, &mut Problems::default())
    });
    for plan in created.chain(connectors.into_iter().map(|(_, plan)| plan)) {
        let store = plan.offset_store(&stores)?;
        rows.retain(|row| *row.connector != *plan.name);
        rows.extend(OffsetRow::list(&plan.name, &store.load(&plan.name).await?));
    }
    Ok(rows)
}
