//! Resolves Connect's `${provider:path:key}` references. Only the reference is ever stored.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use offtake_core::config::{self, Config, Key, Problems, properties, text};
use regex::{Captures, Regex};

use crate::keys;

const FILE: &str = "org.apache.kafka.common.config.provider.FileConfigProvider";
const DIRECTORY: &str = "org.apache.kafka.common.config.provider.DirectoryConfigProvider";
const ENVIRONMENT: &str = "org.apache.kafka.common.config.provider.EnvVarConfigProvider";

const CLASS: Key = Key::text("class", "The provider's class.").required();
const ALLOWED_PATHS: Key =
    Key::list("param.allowed.paths", "The only folders and files that references may name.");
const ALLOWED_NAMES: Key =
    Key::text("param.allowlist.pattern", "The only variables that references may name.").or(".*");

static REFERENCE: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"\$\{([^}]*?):(?:([^}]*?):)?([^}]*?)\}").expect("the pattern is valid")
});

enum Provider {
    File(AllowedPaths),
    Directory(AllowedPaths),
    Environment(Regex),
}

/// Empty allows everything.
struct AllowedPaths(Vec<PathBuf>);

impl AllowedPaths {
    fn read(&self, path: &Path) -> Result<String, String> {
        let real = path.canonicalize().map_err(|error| format!("the file cannot be read: {error}"));
        let inside =
            |allowed: &PathBuf| Some(real.as_ref().ok()?.starts_with(allowed.canonicalize().ok()?));
        if !self.0.is_empty() && !self.0.iter().any(|allowed| inside(allowed) == Some(true)) {
            return Err("no such file is within the provider's allowed.paths".into());
        }
        text::read(&real?).map_err(|cause| format!("the file {cause}"))
    }
}

/// The providers that a worker enables, by name.
#[derive(Default)]
pub struct Providers(BTreeMap<String, Provider>);

impl Providers {
    pub fn new(worker: &Config, problems: &mut Problems) -> Self {
        let mut providers = BTreeMap::new();
        for name in worker.list(&keys::PROVIDERS) {
            let prefix = format!("config.providers.{name}.");
            let mut found = Problems::default();
            providers.extend(
                Provider::new(&worker.under(&prefix), &mut found)
                    .map(|provider| (name.to_owned(), provider)),
            );
            problems.absorb(&prefix, found);
        }
        Self(providers)
    }

    /// Connect leaves a reference that it cannot resolve in place. Sending that on as a password or
    /// a topic helps nobody, so here it is an error.
    pub fn resolve(&self, config: &Config, problems: &mut Problems) -> Config {
        let mut resolved = config.clone();
        for (name, value) in config.values().iter().filter(|(_, value)| REFERENCE.is_match(value)) {
            let value = REFERENCE.replace_all(value, |reference: &Captures| {
                let path = reference.get(2).map_or("", |path| path.as_str());
                let found = match self.0.get(&reference[1]) {
                    Some(provider) => provider.get(path, &reference[3]),
                    None => Err("the worker's config.providers does not list its provider".into()),
                };
                found.unwrap_or_else(|cause| {
                    problems.error(name, format!("cannot resolve {}: {cause}", &reference[0]));
                    reference[0].to_owned()
                })
            });
            resolved.set_concealed(name, value.into_owned());
        }
        resolved
    }
}

impl Provider {
    fn new(settings: &Config, problems: &mut Problems) -> Option<Self> {
        config::check(settings, &[&CLASS, &ALLOWED_PATHS, &ALLOWED_NAMES], problems);
        let paths =
            AllowedPaths(settings.list(&ALLOWED_PATHS).into_iter().map(PathBuf::from).collect());
        match config::find_class(settings.text(&CLASS)?, [FILE, DIRECTORY, ENVIRONMENT]) {
            Some(FILE) => Some(Self::File(paths)),
            Some(DIRECTORY) => Some(Self::Directory(paths)),
            Some(_) => Regex::new(&format!("^(?:{})$", settings.text(&ALLOWED_NAMES)?))
                .map_err(|_| problems.invalid(settings, &ALLOWED_NAMES, "a regular expression"))
                .map(Self::Environment)
                .ok(),
            None => {
                problems.invalid(
                    settings,
                    &CLASS,
                    format!(
                        "one of {FILE}, {DIRECTORY}, {ENVIRONMENT}; Java classes cannot be loaded"
                    ),
                );
                None
            }
        }
    }

    fn get(&self, path: &str, key: &str) -> Result<String, String> {
        match self {
            Self::File(allowed) => {
                let entry = properties::parse(&allowed.read(Path::new(path))?)?
                    .into_iter()
                    .rfind(|(name, _)| name == key);
                entry.map(|(_, value)| value).ok_or_else(|| "the file has no such key".into())
            }
            Self::Directory(_) if key.contains('/') => {
                Err("the key must be the name of a file in that folder".into())
            }
            Self::Directory(allowed) => allowed.read(&Path::new(path).join(key)),
            Self::Environment(allowed) if !allowed.is_match(key) => {
                Err("the provider's allowlist.pattern does not allow it".into())
            }
            Self::Environment(_) => {
                std::env::var(key).map_err(|_| "the variable is not set".into())
            }
        }
    }
}
