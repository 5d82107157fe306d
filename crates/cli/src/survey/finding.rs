//! What would become of one connector.

use std::fmt;

use offtake_core::config::{Config, Key, Severity};
use offtake_core::shape::Shape;
use offtake_core::{Medium, SourcePlan};
use offtake_format::keys::{KEY_CONVERTER, VALUE_CONVERTER};
use offtake_format::uses_converters;
use offtake_runtime::{Planner, Rehearsal, WorkerSettings, keys};
use serde::Serialize;

use super::cluster::{Connector, LiveCluster};
use super::offsets::{Offsets, State};
use super::printable;
use crate::plugins::PLUGINS;

/// Every text in it is fit to print.
#[derive(Serialize)]
pub struct Finding {
    name: String,
    pub would_run: bool,
    errors: Vec<String>,
    warnings: Vec<String>,
    unchecked: Vec<String>,
    /// What the converters would get, and which they would be.
    records: Option<String>,
    /// `None` for a class that does not exist here.
    offsets: Option<Offsets>,
}

impl Finding {
    pub async fn of(
        connector: &Connector,
        planner: &Planner,
        worker: WorkerSettings,
        cluster: &LiveCluster,
    ) -> Self {
        let config = &connector.config;
        let class = config.text(&keys::CLASS).unwrap_or_default();
        if connector.is_sink {
            return Self::refused(connector, "is a sink connector");
        }
        if PLUGINS.source(class).is_none() {
            return Self::refused(connector, "is a Java plugin that is not built in");
        }
        let mut rehearsal = planner.rehearse(config, worker);
        for key in [KEY_CONVERTER, VALUE_CONVERTER] {
            let is_known = config.is_set(&key) || rehearsal.cloud_converters.is_some();
            if worker == WorkerSettings::Assumed && !is_known {
                let reason = "comes from the worker's settings, which were not given";
                rehearsal.note(key.name, reason.into());
            }
        }
        let Rehearsal { problems, unchecked, source, cloud_converters } = rehearsal;
        let offsets = Offsets::of(&connector.name, source.as_deref(), cluster).await;
        let of_severity = |severity| {
            problems.iter().filter(|problem| problem.severity == severity).map(printable).collect()
        };
        let (owner, defaults) = match &cloud_converters {
            Some(converters) => ("Cloud's", converters),
            None => ("the worker's", &planner.worker),
        };
        let source = source.filter(|_| uses_converters(config, defaults, Medium::Kafka));
        let are_known = cloud_converters.is_some() || worker == WorkerSettings::Given;
        let defaults = are_known.then_some(defaults);
        Self {
            name: printable(&connector.name),
            would_run: !problems.has_errors() && offsets.state != State::Foreign,
            errors: of_severity(Severity::Error),
            warnings: of_severity(Severity::Warning),
            unchecked: unchecked
                .iter()
                .map(|(key, why)| printable(format!("{key}: {why}")))
                .collect(),
            records: source.map(|source| printable(records(&*source, config, owner, defaults))),
            offsets: Some(offsets),
        }
    }

    /// Its other keys mean nothing here, so they are not reported one by one.
    fn refused(connector: &Connector, cause: &str) -> Self {
        let class = connector.config.text(&keys::CLASS).unwrap_or_default();
        let error = format!("{}: {class} {cause}; keep it on a JVM cluster", keys::CLASS.name);
        Self {
            name: printable(&connector.name),
            would_run: false,
            errors: vec![printable(error)],
            warnings: Vec::new(),
            unchecked: Vec::new(),
            records: None,
            offsets: None,
        }
    }
}

/// `defaults` are the converters that `owner` gives a connector without its own, if they are known.
fn records(
    source: &dyn SourcePlan,
    connector: &Config,
    owner: &str,
    defaults: Option<&Config>,
) -> String {
    let (key, value) = match source.shape() {
        _ if source.is_text() => ("null".into(), "a string".into()),
        Shape::Structs { key, value } if !source.converts_bare_payload() => {
            (format!("the struct {}", key.name), format!("the struct {}", value.name))
        }
        Shape::Structs { .. } | Shape::Payload => ("a string".into(), "the payload".into()),
        Shape::PayloadOrAttributes => {
            ("a string".into(), "the payload, or a struct of it and its attributes".into())
        }
    };
    let converter =
        |key: &Key| match (connector.text(key), defaults.and_then(|defaults| defaults.text(key))) {
            (Some(class), _) => class.to_owned(),
            (None, Some(class)) => format!("{owner} {class}"),
            (None, None) => "the worker's converter".to_owned(),
        };
    format!(
        "the key is {key}, for {}; the value is {value}, for {}",
        converter(&KEY_CONVERTER),
        converter(&VALUE_CONVERTER)
    )
}

impl fmt::Display for Finding {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let has_gaps = !self.unchecked.is_empty()
            || self.offsets.as_ref().is_some_and(|offsets| offsets.state == State::Unknown);
        let verdict = match (self.would_run, has_gaps) {
            (true, false) => "would run",
            (true, true) => "would run, as far as could be checked",
            (false, _) => "would not run",
        };
        write!(f, "{}: {verdict}", self.name)?;
        let lists = [
            ("error", self.errors.as_slice()),
            ("warning", self.warnings.as_slice()),
            ("unchecked", self.unchecked.as_slice()),
            ("records", self.records.as_slice()),
        ];
        for (label, lines) in lists {
            for line in lines {
                write!(f, "\n  {label}: {line}")?;
            }
        }
        match &self.offsets {
            Some(offsets) => write!(f, "\n  offsets: {}", offsets.detail),
            None => Ok(()),
        }
    }
}
