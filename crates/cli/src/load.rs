//! Reads and checks every file of a command before anything starts.

use std::collections::BTreeMap;
use std::path::PathBuf;

use offtake_api::Settings;
use offtake_core::config::{Config, NAME, Problems, Severity};
use offtake_runtime::files::{self, ConfigFile, Document};
use offtake_runtime::{ConnectorPlan, Origin, Planner, keys};

use crate::exit::{ExitError, Outcome, print, tell};
use crate::plugins::PLUGINS;
use crate::signals;
use crate::variables::Variables;

/// What messages call the `CONNECT_*` variables together.
const ENVIRONMENT: &str = "environment";

pub struct Loaded {
    pub planner: Planner,
    /// Each connector's config as written, and its plan.
    pub connectors: Vec<(Config, ConnectorPlan)>,
}

pub struct Checked {
    pub planner: Planner,
    /// A connector may lack a plan if that takes a value which a service holds.
    pub connectors: Vec<(Config, Option<ConnectorPlan>)>,
}

/// It decides which references are looked up in a service, such as Secrets Manager.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Purpose {
    /// All of them.
    Command,
    /// Only the worker's. The herder looks up each connector's, so that one cannot hold up the others.
    Worker,
    /// None.
    Validation,
}

/// Reports every problem on stderr, and fails if any is an error.
pub fn load(paths: &[PathBuf]) -> Outcome<Loaded> {
    load_with(paths, None)
}

/// As `load`, where `variables` take the place of the worker's file.
pub fn load_with(paths: &[PathBuf], variables: Option<&Variables>) -> Outcome<Loaded> {
    let checked = check(paths, variables, Purpose::Command, |config| config)?;
    signals::allow_for_drain(checked.planner.worker.millis(&keys::GRACE));
    Ok(checked.into())
}

/// As `load_with`, for a worker whose herder will plan the connectors again.
pub fn load_worker(paths: &[PathBuf], variables: Option<&Variables>) -> Outcome<Checked> {
    let checked = check(paths, variables, Purpose::Worker, |config| config)?;
    signals::allow_for_drain(checked.planner.worker.millis(&keys::GRACE));
    Ok(checked)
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
    let checked = check(paths, None, Purpose::Command, |mut config| {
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
    });
    checked.map(Loaded::from)
}

/// Several workers' files, or several versions of one connector, can be checked in one go.
pub fn load_offline(paths: &[PathBuf], variables: Option<&Variables>) -> Outcome<Checked> {
    if variables.is_some_and(Variables::is_empty) {
        return Err(ExitError::Usage("--env was given, but no CONNECT_* variable is set".into()));
    }
    check(paths, variables, Purpose::Validation, |config| config)
}

pub fn validate(paths: &[PathBuf], variables: Option<&Variables>) -> Outcome {
    load_offline(paths, variables)?;
    if variables.is_some() {
        print(format!("{ENVIRONMENT}: ok"))?;
    }
    Ok(paths.iter().try_for_each(|path| print(format!("{}: ok", path.display())))?)
}

impl From<Checked> for Loaded {
    fn from(Checked { planner, connectors }: Checked) -> Self {
        let planned = connectors.into_iter().filter_map(|(config, plan)| Some((config, plan?)));
        Self { planner, connectors: planned.collect() }
    }
}

fn check(
    paths: &[PathBuf],
    variables: Option<&Variables>,
    purpose: Purpose,
    adjust: fn(Config) -> Config,
) -> Outcome<Checked> {
    let of_variables = variables.map(|variables| Document {
        place: ENVIRONMENT.into(),
        config: Some(ConfigFile::Worker(variables.config.clone())),
        problems: variables.problems.clone(),
    });
    let mut documents: Vec<_> =
        of_variables.into_iter().chain(paths.iter().flat_map(|path| files::read(path))).collect();
    let planner = check_workers(&mut documents, purpose, variables.is_some());
    let connectors = check_connectors(&mut documents, &planner, purpose, adjust);
    match report(&documents, variables) {
        0 => Ok(Checked { planner, connectors }),
        1 => Err(ExitError::Usage("1 error in the config".into())),
        errors => Err(ExitError::Usage(format!("{errors} errors in the config"))),
    }
}

/// Returns the planner of the first worker.
fn check_workers(documents: &mut [Document], purpose: Purpose, has_variables: bool) -> Planner {
    let mut first = None;
    for Document { place, config, problems } in documents {
        let Some(ConfigFile::Worker(config)) = config else { continue };
        if purpose != Purpose::Validation && first.is_some() {
            let fault = if has_variables {
                "is a worker's file, but --env takes the worker's settings from the variables"
            } else {
                "is a second worker file"
            };
            let advice = "if it is meant as a connector, it lacks connector.class";
            problems.error("", format!("{fault}; {advice}"));
        }
        let planner = match purpose {
            Purpose::Validation => Planner::offline(PLUGINS, config, problems),
            Purpose::Command | Purpose::Worker => Planner::new(PLUGINS, config, problems),
        };
        Settings::read(&planner.worker, problems);
        if purpose == Purpose::Validation {
            let unchecked = planner.unchecked(config);
            unchecked.excuse(problems);
            unchecked.warn(problems);
            if let Some(note) = offtake_api::loopback_note(&planner.worker) {
                tell(format!("note: {place}: {note}"));
            }
        }
        first.get_or_insert(planner);
    }
    first.unwrap_or_else(|| Planner::new(PLUGINS, &Config::default(), &mut Problems::default()))
}

fn check_connectors(
    documents: &mut [Document],
    planner: &Planner,
    purpose: Purpose,
    adjust: fn(Config) -> Config,
) -> Vec<(Config, Option<ConnectorPlan>)> {
    let mut names = BTreeMap::new();
    let mut connectors = Vec::new();
    for Document { place, config, problems } in documents {
        let Some(ConfigFile::Connector(config)) = config else { continue };
        let config = adjust(config.clone());
        if let Some(other) = names.insert(config.string(&NAME), place.clone()) {
            let message = format!(
                "is also the name of the connector in {other}, so they would share offsets; rename one"
            );
            if purpose == Purpose::Validation {
                problems.warn(NAME.name, message)
            } else {
                problems.error(NAME.name, message)
            }
        }
        let plan = if purpose == Purpose::Command {
            planner.plan(&config, Origin::Local, problems)
        } else {
            let plan = planner.plan_offline(&config, problems);
            let unchecked = planner.unchecked(&config);
            if purpose == Purpose::Validation {
                unchecked.excuse(problems);
                planner.unchecked(&planner.worker).excuse(problems);
                unchecked.warn(problems);
            } else {
                unchecked.defer(problems);
            }
            plan
        };
        connectors.push((config, plan));
    }
    connectors
}

/// Returns the number of errors. The first document is that of `variables`, if there are any.
fn report(documents: &[Document], variables: Option<&Variables>) -> usize {
    for (index, Document { place, problems, .. }) in documents.iter().enumerate() {
        for problem in problems.iter() {
            let label = if problem.severity == Severity::Error { "error" } else { "warning" };
            match variables.filter(|_| index == 0) {
                Some(variables) => tell(format!("{label}: {}", variables.describe(problem))),
                None => tell(format!("{label}: {place}: {problem}")),
            }
        }
    }
    documents.iter().map(|document| document.problems.errors().count()).sum()
}
