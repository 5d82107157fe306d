//! `offtake offsets`.

mod translate;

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
use crate::load::{Loaded, load_with};
use crate::progress::Stderr;
use crate::table;
use crate::variables::Variables;

#[derive(clap::Args)]
pub struct Args {
    /// Print a JSON array
    #[arg(long, global = true)]
    json: bool,
    /// Ask the running worker at this URL, rather than reading the state folder
    #[arg(long, global = true, value_name = "URL")]
    worker: Option<String>,
    #[command(subcommand)]
    action: Option<Action>,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Make a Kinesis connector resume from the offsets that another connector left under its name
    #[command(
        after_help = "Example:\n  offtake offsets translate orders --shard-field shard --sequence-field position --dry-run"
    )]
    Translate(translate::Args),
}

pub async fn run(args: Args, state_dir: &Path) -> Outcome {
    let worker = args.worker.as_deref();
    match args.action {
        Some(Action::Translate(command)) => {
            translate::run(command, state_dir, worker, args.json).await
        }
        None => list(state_dir, worker, args.json).await,
    }
}

async fn list(state_dir: &Path, worker: Option<&str>, as_json: bool) -> Outcome {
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
    let Loaded { planner, connectors } = load_again(&last_run)?;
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

/// Enters the folder where the worker ran, since paths in its configs are relative to that.
fn load_again(last_run: &LastRun) -> Outcome<Loaded> {
    std::env::set_current_dir(&last_run.working_folder).map_err(|error| {
        Error::fatal(format!(
            "cannot enter {}, where the worker ran: {error}",
            last_run.working_folder.display()
        ))
    })?;
    let variables = last_run.has_variables.then(|| Variables::read(false));
    if variables.as_ref().is_some_and(Variables::is_empty) {
        let cause = "the worker had its settings from CONNECT_* variables; set them here too, or use --worker";
        return Err(Error::fatal(cause).into());
    }
    load_with(&last_run.files, variables.as_ref())
}
