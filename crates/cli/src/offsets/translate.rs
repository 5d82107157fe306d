//! `offtake offsets translate`.

use std::collections::BTreeSet;
use std::path::Path;

use offtake_core::config::{Config, NAME, Problems};
use offtake_core::{Error, Result};
use offtake_kafka::TopicStores;
use offtake_pipelines::folder;
use offtake_runtime::state::{LastRun, StateDir};
use offtake_runtime::{ConnectorPlan, Origin, Planner, TranslatedEntry, TranslationRequest};
use serde_json::json;

use crate::exit::{Outcome, print, tell};
use crate::flags::worker_client;
use crate::load::Loaded;
use crate::table;

#[derive(clap::Args)]
pub struct Args {
    /// The connector's name
    name: String,
    /// The field of each stored entry that holds the shard's id
    #[arg(long, value_name = "FIELD")]
    shard_field: String,
    /// The field that holds the sequence number of the last record delivered
    #[arg(long, value_name = "FIELD")]
    sequence_field: String,
    /// Show the translation, and change nothing
    #[arg(long)]
    dry_run: bool,
}

pub async fn run(args: Args, state_dir: &Path, worker: Option<&str>, as_json: bool) -> Outcome {
    let Args { name, shard_field, sequence_field, dry_run } = args;
    let request = TranslationRequest { shard_field, sequence_field, dry_run };
    let entries = match worker {
        Some(worker) => on_worker(worker, &name, &request).await?,
        None => in_folder(state_dir, &name, &request).await?,
    };
    if as_json {
        print(json!(entries).to_string())?;
    } else if !entries.is_empty() {
        let cells = |entry: &TranslatedEntry| {
            vec![json!(entry.from).to_string(), json!(entry.to).to_string()]
        };
        print(table::render(&["FROM", "TO"], entries.iter().map(cells)))?;
    }
    warn_of_losses(&entries);
    tell(match entries.len() {
        0 => format!("{name} has no offsets to translate"),
        _ if dry_run => "this was a dry run, and nothing was changed".into(),
        count => format!("offsets translated: {count}; {name} resumes from them when it starts"),
    });
    Ok(())
}

fn warn_of_losses(entries: &[TranslatedEntry]) {
    let unused: BTreeSet<_> = entries.iter().flat_map(|entry| &entry.unused_fields).collect();
    for field in unused {
        tell(format!(
            "warning: the field {field} is not used. If it counts the parts of a KPL aggregate, \
             reading resumes after that whole aggregate"
        ));
    }
    if entries.iter().any(|entry| !entry.is_kept) {
        tell(
            "warning: the translation replaces the original entries. Keep this output: \
             the old connector can resume only if you write them back",
        );
    }
}

async fn on_worker(
    url: &str,
    name: &str,
    request: &TranslationRequest,
) -> Outcome<Vec<TranslatedEntry>> {
    let path = ["offtake", "connectors", name, "offsets", "translate"];
    let reply = worker_client(url)?.post(&path, json!(request)).await?;
    let entries = reply.and_then(|reply| serde_json::from_value(reply).ok());
    Ok(entries.ok_or_else(|| {
        Error::fatal(format!(
            "the worker has no connector {name}, or is not an Offtake worker that can translate offsets"
        ))
    })?)
}

async fn in_folder(
    state_dir: &Path,
    name: &str,
    request: &TranslationRequest,
) -> Outcome<Vec<TranslatedEntry>> {
    let shown = state_dir.display();
    let last_run = LastRun::read(state_dir)?.ok_or_else(|| {
        Error::fatal(format!(
            "no worker has run in {shown}; start it once, name its folder with --state-dir, or use --worker"
        ))
    })?;
    let state_dir = std::path::absolute(state_dir).map_err(Error::fatal)?;
    let state = StateDir::try_claim(&state_dir)?.ok_or_else(|| {
        Error::fatal(format!("a worker is running in {shown}; stop it, or use --worker"))
    })?;
    let Loaded { planner, connectors } = super::load_again(&last_run)?;
    let is_named = |(config, _): &(Config, ConnectorPlan)| config.text(&NAME) == Some(name);
    let plan = match connectors.into_iter().find(is_named) {
        Some((_, plan)) => plan,
        None => plan_stored(&state_dir, name, &planner)?,
    };
    let stores = TopicStores::standalone(&planner.worker, || state.open_offsets(&planner.worker))?;
    let store = plan.offset_store(&stores)?;
    let stored = store.load(&plan.name).await?;
    let translation = plan.translate_offsets(&stored, request).map_err(Error::fatal)?;
    if !request.dry_run {
        translation.save(&*store, &plan.name).await?;
    }
    Ok(translation.entries)
}

/// For a connector that was created over REST or by `offtake sql`.
fn plan_stored(state_dir: &Path, name: &str, planner: &Planner) -> Result<ConnectorPlan> {
    let stored = folder::read(state_dir)?.connectors.remove(name).ok_or_else(|| {
        Error::fatal(format!("the last worker in {} had no connector {name}", state_dir.display()))
    })?;
    let origin = if stored.is_trusted { Origin::Local } else { Origin::Rest };
    let mut problems = Problems::default();
    let plan = planner.plan(&stored.config(), origin, &mut problems);
    plan.ok_or_else(|| Error::fatal(format!("the config of {name} has errors:\n{problems}")))
}
