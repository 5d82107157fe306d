//! The references that a check without the network leaves open.

use offtake_core::config::{Problem, Problems, Severity};

/// Errors that hold whatever the value is.
const CERTAIN: [&str; 3] = ["is not a known key", "is not supported", "cannot resolve"];

/// Each is a key, and a reference in its value that only a service can resolve.
#[derive(Default)]
pub struct Unchecked(pub(crate) Vec<(String, String)>);

impl Unchecked {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Drops the errors that come from taking a reference's own text for its value.
    pub fn excuse(&self, problems: &mut Problems) {
        let is_excused = |problem: &Problem| {
            self.0.iter().any(|(key, _)| *key == problem.key)
                && !CERTAIN.iter().any(|start| problem.message.starts_with(start))
        };
        for problem in std::mem::take(problems).iter() {
            match problem.severity {
                Severity::Warning => problems.warn(&problem.key, &problem.message),
                Severity::Error if is_excused(problem) => {}
                Severity::Error => problems.error(&problem.key, &problem.message),
            }
        }
    }

    pub fn warn(&self, problems: &mut Problems) {
        for (key, reference) in &self.0 {
            problems
                .warn(key, format!("{reference} was not checked, since that needs the network"));
        }
    }
}
