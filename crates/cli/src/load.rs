//! Reads and checks every file of a command before anything starts.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use offtake_api::Settings;
use offtake_core::config::{Config, NAME, Problems, Severity};
use offtake_runtime::files::{self, ConfigFile};
use offtake_runtime::{ConnectorPlan, Origin, Planner, keys};

use crate::exit::{ExitError, Outcome, print, tell};
use crate::plugins::PLUGINS;
use crate::signals;

pub struct Loaded {
    pub planner: Planner,
    /// Each connector's config as written, and its plan.
    pub connectors: Vec<(Config, ConnectorPlan)>,
}

/// Reports every problem on stderr, and fails if any is an error.
pub fn load(paths: &[PathBuf]) -> Outcome<Loaded> {
    let loaded = check(paths, true, |config| config)?;
    signals::allow_for_drain(loaded.planner.worker.millis(&keys::GRACE));
    Ok(loaded)
}

/// As `load`, with only what says how each connector reads. The rest may wait for the schema that is to be inferred.
pub fn load_sources(paths: &[PathBuf]) -> Outcome<Loaded> {
    const WRITING: [&str; 10] = [
        "destination.",
        "output.",
        "row.",
        "transforms",
        "predicates",
        "key.converter",
        "value.converter",
        "header.converter",
        "errors.deadletter",
        "exactly.once.",
    ];
    check(paths, true, |mut config| {
        let mut unwanted = config.with_prefixes(&WRITING);
        if config
            .get("input.format")
            .is_none_or(|own| ["json", "csv"].contains(&&*own.to_lowercase()))
        {
            unwanted.extend(
                ["input.format.schema", "input.format.schema.file"]
                    .map(|name| (name, ""))
                    .into_iter()
                    .collect(),
            );
        }
        unwanted.values().keys().for_each(|name| _ = config.remove(name));
        config.set("destination.type", "stdout");
        config
    })
}

/// Several workers' files, or several versions of one connector, can be checked in one go.
pub fn validate(paths: &[PathBuf]) -> Outcome {
    check(paths, false, |config| config)?;
    Ok(paths.iter().try_for_each(|path| print(format!("{}: ok", path.display())))?)
}

fn check(paths: &[PathBuf], run_together: bool, adjust: fn(Config) -> Config) -> Outcome<Loaded> {
    let mut reports: Vec<(&Path, Problems)> = Vec::new();
    let mut planner = None;
    let mut unplanned = Vec::new();
    for path in paths {
        let mut problems = Problems::default();
        match files::read(path, &mut problems) {
            Some(ConfigFile::Worker(config)) => {
                if run_together && planner.is_some() {
                    problems.error("", "is a second worker file; if it is meant as a connector, it lacks connector.class");
                }
                let own = Planner::new(PLUGINS, &config, &mut problems);
                Settings::read(&own.worker, &mut problems);
                if !run_together && let Some(note) = offtake_api::loopback_note(&own.worker) {
                    tell(format!("note: {}: {note}", path.display()));
                }
                planner.get_or_insert(own);
            }
            Some(ConfigFile::Connector(config)) => unplanned.push((reports.len(), adjust(config))),
            None => {}
        }
        reports.push((path, problems));
    }
    let planner = planner
        .unwrap_or_else(|| Planner::new(PLUGINS, &Config::default(), &mut Problems::default()));
    let mut names = BTreeMap::new();
    let mut connectors = Vec::new();
    for (index, config) in unplanned {
        let (path, problems) = &mut reports[index];
        if let Some(other) = names.insert(config.string(&NAME), *path) {
            let message = format!(
                "is also the name of the connector in {}, so they would share offsets; rename one",
                other.display()
            );
            if run_together {
                problems.error(NAME.name, message)
            } else {
                problems.warn(NAME.name, message)
            }
        }
        connectors
            .extend(planner.plan(&config, Origin::Local, problems).map(|plan| (config, plan)));
    }
    match report(&reports) {
        0 => Ok(Loaded { planner, connectors }),
        1 => Err(ExitError::Usage("1 error in the config".into())),
        errors => Err(ExitError::Usage(format!("{errors} errors in the config"))),
    }
}

/// Returns the number of errors.
fn report(reports: &[(&Path, Problems)]) -> usize {
    for (path, problems) in reports {
        for problem in problems.iter() {
            let label = if problem.severity == Severity::Error { "error" } else { "warning" };
            tell(format!("{label}: {}: {problem}", path.display()));
        }
    }
    reports.iter().map(|(_, problems)| problems.errors().count()).sum()
}
