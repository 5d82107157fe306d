use std::fmt::{self, Display};

use super::{Config, Key};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Severity {
    Warning,
    Error,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Problem {
    pub severity: Severity,
    /// Empty for a problem with the whole file.
    pub key: String,
    pub message: String,
}

impl Display for Problem {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.key.as_str() {
            "" => f.write_str(&self.message),
            key => write!(f, "{}: {}", key.escape_debug(), self.message),
        }
    }
}

/// Everything that is wrong with a config, so that it can be corrected in one go.
#[derive(Clone, Debug, Default)]
pub struct Problems(Vec<Problem>);

impl Problems {
    pub fn error(&mut self, key: &str, message: impl Display) {
        self.add(Severity::Error, key, message);
    }

    pub fn warn(&mut self, key: &str, message: impl Display) {
        self.add(Severity::Warning, key, message);
    }

    /// Reports that `key` holds something other than what is `allowed`.
    pub fn invalid(&mut self, config: &Config, key: &Key, allowed: impl Display) {
        let found = config.quoted(key);
        self.error(config.spelling(key), format!("found {found}; expected {allowed}"));
    }

    /// Takes over the problems of a config that was read from under `prefix`.
    pub fn absorb(&mut self, prefix: &str, other: Self) {
        for problem in other.0 {
            self.add(problem.severity, &format!("{prefix}{}", problem.key), problem.message);
        }
    }

    pub fn iter(&self) -> impl Iterator<Item = &Problem> {
        self.0.iter()
    }

    pub fn errors(&self) -> impl Iterator<Item = &Problem> {
        self.iter().filter(|problem| problem.severity == Severity::Error)
    }

    pub fn has_errors(&self) -> bool {
        self.errors().next().is_some()
    }

    fn add(&mut self, severity: Severity, key: &str, message: impl Display) {
        let message = crate::secrets::mask(&message.to_string()).into_owned();
        self.0.push(Problem { severity, key: key.to_owned(), message });
    }
}

/// The errors, one a line.
impl Display for Problems {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let lines: Vec<_> = self.errors().map(Problem::to_string).collect();
        f.write_str(&lines.join("\n"))
    }
}
