//! `offtake validate --worker`: what would become of a running Connect cluster's connectors.

mod cluster;
mod finding;
mod offsets;

use std::path::PathBuf;

use offtake_core::config::{Config, EXACTLY_ONCE, Problems};
use offtake_core::secrets::mask;
use offtake_runtime::{Planner, WorkerSettings, keys};
use serde_json::json;

use self::cluster::LiveCluster;
use self::finding::Finding;
use crate::exit::{ExitError, Outcome, print, tell};
use crate::load::{Checked, load_offline};
use crate::plugins::PLUGINS;
use crate::variables::Variables;

/// `files` or `variables` may hold the worker's own settings.
pub async fn run(
    url: &str,
    files: &[PathBuf],
    variables: Option<&Variables>,
    as_json: bool,
) -> Outcome {
    let given = if files.is_empty() && variables.is_none() {
        None
    } else {
        Some(planner_of(load_offline(files, variables)?)?)
    };
    let cluster = LiveCluster::at(url)?;
    if given.is_none() {
        tell(
            "warning: the REST API does not show the worker's own settings; to check them too, give its properties or --env",
        );
    }
    let mut findings = Vec::new();
    for name in cluster.names().await? {
        let Some(connector) = cluster.connector(&name).await? else { continue };
        let finding = match &given {
            Some(planner) => {
                Finding::of(&connector, planner, WorkerSettings::Given, &cluster).await
            }
            None => {
                let planner = assumed_for(&connector.config);
                Finding::of(&connector, &planner, WorkerSettings::Assumed, &cluster).await
            }
        };
        if !as_json {
            print(finding.to_string())?;
        }
        findings.push(finding);
    }
    if as_json {
        print(json!(findings).to_string())?;
    } else if findings.is_empty() {
        print("the cluster has no connectors")?;
    }
    match findings.iter().filter(|finding| !finding.would_run).count() {
        0 => Ok(()),
        refused => Err(ExitError::Usage(format!(
            "{refused} of {} connectors would not run",
            findings.len()
        ))),
    }
}

fn planner_of(Checked { planner, connectors }: Checked) -> Outcome<Planner> {
    if !connectors.is_empty() || planner.worker.get("bootstrap.servers").is_none() {
        return Err(ExitError::Usage(
            "--worker reads the connectors from the cluster; beside it give only the worker's settings, with their bootstrap.servers".into(),
        ));
    }
    Ok(planner)
}

/// The worker that would accept most, so that no error rests on a guess.
fn assumed_for(connector: &Config) -> Planner {
    let mut worker = Config::from_iter([
        ("bootstrap.servers", "unseen.invalid:9092"),
        ("group.id", "unseen"),
        ("offset.storage.topic", "unseen"),
        ("key.converter", "JsonConverter"),
        ("value.converter", "JsonConverter"),
    ]);
    // Connect would have refused this connector otherwise.
    if connector.choice(&keys::EXACTLY_ONCE_SUPPORT) == "required" {
        worker.set(EXACTLY_ONCE.name, "enabled");
    }
    Planner::new(PLUGINS, &worker, &mut Problems::default())
}

/// Text from the cluster may hold a secret, or characters that steer a terminal.
fn printable(text: impl ToString) -> String {
    mask(&text.to_string()).replace(char::is_control, " ")
}
