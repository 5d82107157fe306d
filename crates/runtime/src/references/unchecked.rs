//! The references that a check without the network leaves open.

use offtake_core::config::{Problem, Problems, Severity};

/// Errors that hold whatever any value is.
const CERTAIN: [&str; 4] =
    ["may not be overridden", "is not a known key", "is not supported", "cannot resolve"];

/// Each is a key, and the provider of a reference in its value that only a service can resolve.
pub struct Unchecked(pub(crate) Vec<(String, String)>);

impl Unchecked {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Drops the errors of these keys, which come from taking a reference's own text for its value.
    pub fn excuse(&self, problems: &mut Problems) {
        drop_errors(problems, |reported| self.0.iter().any(|(key, _)| is_same(key, reported)));
    }

    /// Drops every error that a value could be the cause of, for a config that will be checked again.
    pub fn defer(&self, problems: &mut Problems) {
        drop_errors(problems, |_| !self.is_empty());
    }

    pub fn warn(&self, problems: &mut Problems) {
        for (key, provider) in &self.0 {
            let message =
                format!("was not checked, since the provider {provider} needs the network");
            problems.warn(key, message);
        }
    }
}

/// A Kafka client reports a setting under its own prefix, wherever that was set.
pub(crate) fn is_same(written: &str, reported: &str) -> bool {
    reported == written
        || reported == written.replace(".override.", ".")
        || reported.split_once('.').is_some_and(|(client, setting)| {
            ["producer", "admin", "consumer"].contains(&client) && setting == written
        })
}

fn drop_errors(problems: &mut Problems, of_key: impl Fn(&str) -> bool) {
    let is_certain =
        |problem: &Problem| CERTAIN.iter().any(|start| problem.message.starts_with(start));
    for problem in std::mem::take(problems).iter() {
        match problem.severity {
            Severity::Warning => problems.warn(&problem.key, &problem.message),
            Severity::Error if of_key(&problem.key) && !is_certain(problem) => {}
            Severity::Error => problems.error(&problem.key, &problem.message),
        }
    }
}
