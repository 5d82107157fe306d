//! Configs are flat maps of text, as in Connect. Each plugin describes its keys once, and that
//! description drives checking, reading and the reference.

pub mod aws;
mod check;
mod clamped;
mod key;
mod problem;
pub mod properties;
pub mod text;
pub mod url;

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::time::Duration;

pub use check::{check, find_class, nearest};
pub use clamped::Clamped;
pub use key::{Key, Kind, Support};
pub use problem::{Problem, Problems, Severity};

use crate::secrets::{HIDDEN, Secrets};

/// The connector's name. Defined here because destinations read it too.
pub const NAME: Key = Key::text(
    "name",
    "The connector's name; its offsets are stored under it. Defaults to the file's stem.",
);
pub const TOPIC: Key = Key::text(
    "kafka.topic",
    "The topic to write, and the envelope's `topic`. Required for Kafka; elsewhere it defaults to the connector's name.",
);

/// The worker's switch for Kafka transactions.
pub const EXACTLY_ONCE: Key = Key::choice(
    "exactly.once.source.support",
    &["disabled", "preparing", "enabled"],
    "`enabled` commits records and offsets to Kafka in one transaction.",
)
.or("disabled");

/// Marks a config as one from Confluent Cloud.
pub const CLOUD_AUTH_MODE: Key = Key::choice(
    "kafka.auth.mode",
    &["KAFKA_API_KEY", "SERVICE_ACCOUNT"],
    "Marks a config from Confluent Cloud. Its keys are then written as text and its values as bytes, unless it names converters itself.",
);
pub const CLOUD_API_SECRET: Key = Key::secret("kafka.api.secret", "The secret of `kafka.api.key`.");

/// Text that must reach no log or error. It has no `Display`, and its `Debug` hides it.
#[derive(Clone, PartialEq, Eq)]
pub struct Secret(String);

impl Secret {
    pub fn new(text: impl Into<String>) -> Self {
        Self(text.into())
    }

    pub fn expose(&self) -> &str {
        &self.0
    }
}

impl fmt::Debug for Secret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(HIDDEN)
    }
}

/// The getters trim, take a blank value as unset, and fall back to the key's default. They cannot
/// fail: `check` has already reported any value that does not fit its key.
#[derive(Clone, Default)]
pub struct Config {
    values: BTreeMap<String, String>,
    /// Keys whose values came from a secret reference.
    concealed: BTreeSet<String>,
    secrets: Secrets,
}

impl PartialEq for Config {
    fn eq(&self, other: &Self) -> bool {
        self.values == other.values && self.concealed == other.concealed
    }
}

impl Eq for Config {}

impl Config {
    pub fn values(&self) -> &BTreeMap<String, String> {
        &self.values
    }

    pub fn set(&mut self, name: impl Into<String>, value: impl Into<String>) {
        self.values.insert(name.into(), value.into());
    }

    pub fn remove(&mut self, name: &str) -> Option<String> {
        self.values.remove(name)
    }

    /// Sets a value that no problem report may quote.
    pub fn set_concealed(&mut self, name: &str, value: String) {
        self.concealed.insert(name.to_owned());
        self.set(name, value);
    }

    /// Has its secrets masked in every error and log line, while it or a clone of it lives.
    pub fn remember_secrets(&mut self, keys: &[&Key]) {
        self.secrets = Secrets::of_settings(keys, &self.values, &self.concealed);
    }

    /// Has the secrets that `other` remembers masked for as long as its own.
    pub fn keep_secrets_of(&mut self, other: &Self) {
        self.secrets.add(&other.secrets);
    }

    /// The value as written, even if blank.
    pub fn raw(&self, key: &Key) -> Option<&str> {
        self.values.get(self.spelling(key)).map(String::as_str)
    }

    /// Which of the key's names this config uses.
    pub fn spelling(&self, key: &Key) -> &'static str {
        key.names().find(|name| self.get(name).is_some()).unwrap_or(key.name)
    }

    /// The value under exactly this name, unless blank.
    pub fn get(&self, name: &str) -> Option<&str> {
        self.values.get(name).map(|value| value.trim()).filter(|value| !value.is_empty())
    }

    pub fn is_set(&self, key: &Key) -> bool {
        self.get(self.spelling(key)).is_some()
    }

    pub fn text(&self, key: &Key) -> Option<&str> {
        self.get(self.spelling(key)).or(key.default)
    }

    pub fn string(&self, key: &Key) -> Option<String> {
        self.text(key).map(str::to_owned)
    }

    pub fn secret(&self, key: &Key) -> Option<Secret> {
        self.text(key).map(Secret::new)
    }

    pub fn flag(&self, key: &Key) -> bool {
        self.parsed(key, key::parse_bool).unwrap_or(false)
    }

    /// The key's range must fit `T`.
    pub fn int<T: TryFrom<i64> + Default>(&self, key: &Key) -> T {
        let value = self.parsed(key, |text| key.parse_int(text));
        value.and_then(|value| value.try_into().ok()).unwrap_or_default()
    }

    pub fn millis(&self, key: &Key) -> Duration {
        Duration::from_millis(self.int(key))
    }

    /// The choice as the key spells it; empty if there is none.
    pub fn choice(&self, key: &Key) -> &'static str {
        self.parsed(key, |text| key.parse_choice(text)).unwrap_or_default()
    }

    pub fn list(&self, key: &Key) -> Vec<&str> {
        split_list(self.text(key).unwrap_or_default())
    }

    /// The entries under `prefix`, with it removed.
    pub fn under(&self, prefix: &str) -> Self {
        let strip = |name: &String| name.strip_prefix(prefix).map(str::to_owned);
        let values = self.values.iter();
        Self {
            values: values
                .filter_map(|(name, value)| Some((strip(name)?, value.clone())))
                .collect(),
            concealed: self.concealed.iter().filter_map(strip).collect(),
            secrets: self.secrets.clone(),
        }
    }

    /// The entries whose keys start with one of `prefixes`.
    pub fn with_prefixes(&self, prefixes: &[&str]) -> Self {
        let mut chosen = self.clone();
        chosen.values.retain(|name, _| prefixes.iter().any(|prefix| name.starts_with(prefix)));
        chosen
    }

    /// Lays `other` over this config.
    pub fn extend(&mut self, other: Self) {
        self.values.extend(other.values);
        self.concealed.extend(other.concealed);
    }

    /// The value as a problem report may show it.
    pub fn quoted(&self, key: &Key) -> String {
        let name = self.spelling(key);
        let value = self.values.get(name).map_or("", |value| value.trim());
        // An `@` may end the password in a URL.
        if key.kind == Kind::Secret || self.concealed.contains(name) || value.contains('@') {
            return "a hidden value".into();
        }
        match value.char_indices().nth(80) {
            Some((end, _)) => format!("{:?}...", &value[..end]),
            None => format!("{value:?}"),
        }
    }

    fn parsed<T>(&self, key: &Key, parse: impl Fn(&str) -> Option<T>) -> Option<T> {
        self.text(key).and_then(&parse).or_else(|| key.default.and_then(&parse))
    }
}

pub fn split_list(text: &str) -> Vec<&str> {
    text.split(',').map(str::trim).filter(|item| !item.is_empty()).collect()
}

impl<K: Into<String>, V: Into<String>> FromIterator<(K, V)> for Config {
    fn from_iter<I: IntoIterator<Item = (K, V)>>(pairs: I) -> Self {
        let values = pairs.into_iter().map(|(k, v)| (k.into(), v.into())).collect();
        Self { values, ..Self::default() }
    }
}

/// Shows keys only, since any value may be a secret.
impl fmt::Debug for Config {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_set().entries(self.values.keys()).finish()
    }
}
