//! Plans a connector of another cluster, whose files and secrets are not on this machine. None of them
//! is read: each is replaced by a stand-in, so that the rest of the config can still be checked.

use std::sync::Arc;

use offtake_core::SourcePlan;
use offtake_core::config::{Config, Problems};

use crate::references::{Lookup, Unchecked, is_same, syntax};
use crate::{Planner, cloud, confine, keys};

const STAND_IN: &str = "unchecked";
const URL_STAND_IN: &str = "https://unchecked.invalid";

/// Whether the planner has the real worker's settings.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum WorkerSettings {
    Given,
    Assumed,
}

#[derive(Default)]
pub struct Rehearsal {
    pub problems: Problems,
    /// The keys whose real values may yet be refused, each with the reason.
    pub unchecked: Vec<(String, String)>,
    /// As converters see it. It holds stand-ins, so it must not be opened.
    pub source: Option<Arc<dyn SourcePlan>>,
    /// For a config from Confluent Cloud, the converters that stand in for the worker's.
    pub cloud_converters: Option<Config>,
}

impl Planner {
    pub fn rehearse(&self, written: &Config, worker: WorkerSettings) -> Rehearsal {
        let mut rehearsal = Rehearsal::default();
        let mut config = written.clone();
        for (name, value) in written.values() {
            let stand_in = self
                .without_references(name, value, worker, &mut rehearsal)
                .or_else(|| self.without_file(name, value, worker, &mut rehearsal));
            if let Some(stand_in) = stand_in {
                config.set(name, stand_in);
            }
        }
        let is_replaced = |(name, value): &(String, String)| written.values()[name] != *value;
        let replaced = Unchecked(config.values().clone().into_iter().filter(is_replaced).collect());

        // A stand-in that its key refuses can end the checks early, so the key's default takes its place.
        let mut first = Problems::default();
        self.plan_offline(&config, &mut first);
        let mut certain = first.clone();
        replaced.excuse(&mut certain);
        for problem in first.errors().filter(|one| !certain.errors().any(|other| other == *one)) {
            for (key, _) in replaced.0.iter().filter(|(key, _)| is_same(key, &problem.key)) {
                config.remove(key);
            }
        }

        let mut found = Problems::default();
        self.plan_offline(&config, &mut found);
        replaced.excuse(&mut found);
        self.unchecked(&self.worker).excuse(&mut found);
        rehearsal.problems.absorb("", found);
        cloud::name_auth_mode(&mut config);
        rehearsal.cloud_converters = cloud::converters(&config);
        rehearsal.source = self.source_for_converters(&config);
        rehearsal
    }

    /// `None` if the value has none.
    fn without_references(
        &self,
        name: &str,
        value: &str,
        worker: WorkerSettings,
        rehearsal: &mut Rehearsal,
    ) -> Option<String> {
        syntax::replace(value, |reference| {
            let provider = reference.provider;
            if worker == WorkerSettings::Given && !self.providers.serves(provider) {
                // This reads nothing, and reports the cause as a worker would.
                let alone = Config::from_iter([(name, reference.whole)]);
                self.providers.resolve_declared(&alone, Lookup::Never, &mut rehearsal.problems);
            } else {
                let reason = format!("comes from the provider {provider}, which was not asked");
                rehearsal.note(name, reason);
            }
            let is_url = name.ends_with(".url") && value.starts_with(reference.whole);
            String::from(if is_url { URL_STAND_IN } else { STAND_IN })
        })
    }

    /// `None` if the value names none.
    fn without_file(
        &self,
        name: &str,
        value: &str,
        worker: WorkerSettings,
        rehearsal: &mut Rehearsal,
    ) -> Option<String> {
        let known: Vec<_> = self.plugins.connector_keys().collect();
        if value.trim().is_empty() || confine::files_named(name, value, &known).is_empty() {
            return None;
        }
        if worker == WorkerSettings::Given {
            let alone = Config::from_iter([(name, value)]);
            confine::check(&alone, &known, &self.worker, &mut rehearsal.problems);
            rehearsal.note(name, "names a file, which was not read".into());
        } else {
            let key = confine::list_for(name).name;
            let reason = format!("names a file, whose folder the worker must list in {key}");
            rehearsal.note(name, reason);
        }
        Some(STAND_IN.into())
    }

    /// Planned alone, so that a refused transform does not hide what the records and offsets are.
    fn source_for_converters(&self, config: &Config) -> Option<Arc<dyn SourcePlan>> {
        let plugin = self.plugins.source(config.text(&keys::CLASS)?)?;
        let source = (plugin.plan)(config, &mut Problems::default())?;
        Some(source.clone().for_converters().unwrap_or(source))
    }
}

impl Rehearsal {
    /// Adds to `unchecked`. A value may refer to one provider several times.
    pub fn note(&mut self, key: &str, reason: String) {
        let entry = (key.to_owned(), reason);
        if !self.unchecked.contains(&entry) {
            self.unchecked.push(entry);
        }
    }
}
