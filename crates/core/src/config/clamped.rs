use std::time::Duration;

use super::{Config, Key, Problems};

/// A number for which Java allows more than works here. A value beyond that is moved to the nearest
/// one that does, with a warning. It suits only settings that cannot change the data.
#[derive(Clone, Copy, Debug)]
pub struct Clamped {
    /// With Java's range.
    pub key: Key,
    min: i64,
    max: i64,
}

impl Clamped {
    pub const fn new(key: Key, min: i64, max: i64) -> Self {
        Self { key, min, max }
    }

    pub fn int(&self, config: &Config) -> i64 {
        config.int::<i64>(&self.key).clamp(self.min, self.max)
    }

    pub fn millis(&self, config: &Config) -> Duration {
        Duration::from_millis(self.int(config).try_into().unwrap_or_default())
    }

    /// Warns if the config's value is not the one that is used.
    pub fn check(&self, config: &Config, problems: &mut Problems) {
        let written = config.text(&self.key).and_then(|text| self.key.parse_int(text));
        let used = self.int(config);
        if written.is_some_and(|written| written != used) {
            let Self { key, min, max } = self;
            let found = config.quoted(key);
            let message =
                format!("found {found}; {used} is used, since the range here is {min} to {max}");
            problems.warn(config.spelling(key), message);
        }
    }
}
