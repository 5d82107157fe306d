//! Resolves Connect's `${provider:path:key}` references, of which Feldera's `${env:NAME}` and
//! `${secret:kubernetes:name/key}` are built in. Only the reference is ever stored.

mod aws;
mod kubernetes;
mod remote;
pub(crate) mod syntax;
mod unchecked;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::Instant;

use offtake_core::config::{self, Config, Key, Problems, properties, text};
use regex::Regex;

use self::aws::Aws;
use self::kubernetes::Kubernetes;
pub use self::remote::Lookup;
use self::remote::Remote;
use self::syntax::Reference;
pub use self::unchecked::Unchecked;
pub(crate) use self::unchecked::is_same;
use crate::keys;

const FILE: &str = "org.apache.kafka.common.config.provider.FileConfigProvider";
const DIRECTORY: &str = "org.apache.kafka.common.config.provider.DirectoryConfigProvider";
const ENVIRONMENT: &str = "org.apache.kafka.common.config.provider.EnvVarConfigProvider";
/// Strimzi had this one before Kafka did.
const OLD_ENVIRONMENT: &str = "io.strimzi.kafka.EnvVarConfigProvider";

/// The providers that need no class, and that a worker's own files may use unlisted.
const BUILT_IN: [&str; 2] = ["env", "secret"];
const MOUNT_VARIABLE: &str = "OFFTAKE_SECRETS_DIR";
const DEFAULT_MOUNT: &str = "/etc/feldera-secrets";

const MOUNT: Key = Key::path("param.dir", "The folder that holds `kubernetes/<name>/<key>`.");
const CLASS: Key = Key::text("class", "The provider's class.").required();
const ALLOWED_PATHS: Key =
    Key::list("param.allowed.paths", "The only folders and files that references may name.");
const ALLOWED_NAMES: Key =
    Key::text("param.allowlist.pattern", "The only variables that references may name.").or(".*");

enum Provider {
    File(AllowedPaths),
    Directory(AllowedPaths),
    Environment(Regex),
    Remote(Remote),
    /// Kubernetes secrets, mounted under this folder.
    Mounted(PathBuf),
    /// Its class is not built in, which matters only to a config that refers to it.
    Missing,
}

/// Empty allows everything.
struct AllowedPaths(Vec<PathBuf>);

impl AllowedPaths {
    fn read(
        &self,
        path: &Path,
        read: fn(&Path) -> Result<String, String>,
    ) -> Result<String, String> {
        let real = path.canonicalize().map_err(|error| format!("the file cannot be read: {error}"));
        let inside =
            |allowed: &PathBuf| Some(real.as_ref().ok()?.starts_with(allowed.canonicalize().ok()?));
        if !self.0.is_empty() && !self.0.iter().any(|allowed| inside(allowed) == Some(true)) {
            return Err("no such file is within the provider's allowed.paths".into());
        }
        read(&real?).map_err(|cause| format!("the file {cause}"))
    }
}

/// A worker's providers, by name.
#[derive(Default)]
pub struct Providers {
    /// Those listed in `config.providers`.
    declared: BTreeMap<String, Provider>,
    /// The built-in ones that are not.
    implied: BTreeMap<String, Provider>,
}

impl Providers {
    pub fn new(worker: &Config, problems: &mut Problems) -> Self {
        // One provider's settings may refer to another, such as an access key in a variable.
        let settings = worker.with_prefixes(&[keys::PROVIDERS.name]);
        let unreported = &mut Problems::default();
        Self::of(
            &Self::of(&settings, unreported).resolve(&settings, Lookup::Never, unreported),
            problems,
        )
    }

    fn of(worker: &Config, problems: &mut Problems) -> Self {
        let mut make = |name: &str| {
            let prefix = format!("config.providers.{name}.");
            let mut found = Problems::default();
            let provider = Provider::new(name, worker.under(&prefix), &mut found);
            problems.absorb(&prefix, found);
            Some((name.to_owned(), provider?))
        };
        let listed = worker.list(&keys::PROVIDERS);
        let unlisted = BUILT_IN.into_iter().filter(|name| !listed.contains(name));
        Self {
            declared: listed.iter().copied().filter_map(&mut make).collect(),
            implied: unlisted.filter_map(&mut make).collect(),
        }
    }

    /// Connect leaves a reference that it cannot resolve in place. Sending that on as a password or
    /// a topic helps nobody, so here it is an error.
    pub fn resolve(&self, config: &Config, lookup: Lookup, problems: &mut Problems) -> Config {
        self.resolve_with(&self.implied, config, lookup, problems)
    }

    /// As `resolve`, for a config from someone who may not read the worker's environment or
    /// secrets: only the providers listed in `config.providers` answer.
    pub fn resolve_declared(
        &self,
        config: &Config,
        lookup: Lookup,
        problems: &mut Problems,
    ) -> Config {
        self.resolve_with(&BTreeMap::new(), config, lookup, problems)
    }

    /// Whether a config that comes over REST can use the provider of this name.
    pub(crate) fn serves(&self, name: &str) -> bool {
        self.declared.get(name).is_some_and(|provider| !matches!(provider, Provider::Missing))
    }

    /// The references that `Lookup::Never` leaves as they are.
    pub fn unchecked(&self, config: &Config) -> Unchecked {
        let mut found = Vec::new();
        for (name, value) in config.values() {
            syntax::replace(value, |reference| {
                if let Some(Provider::Remote(_)) = self.declared.get(reference.provider) {
                    found.push((name.clone(), reference.provider.to_owned()));
                }
                String::new()
            });
        }
        found.dedup();
        Unchecked(found)
    }

    fn resolve_with(
        &self,
        implied: &BTreeMap<String, Provider>,
        config: &Config,
        lookup: Lookup,
        problems: &mut Problems,
    ) -> Config {
        let (mut resolved, began) = (config.clone(), Instant::now());
        for (name, value) in config.values() {
            let replaced = syntax::replace(value, |reference| {
                let provider = self.declared.get(reference.provider);
                let found = match provider.or(implied.get(reference.provider)) {
                    Some(provider) => provider.get(&reference, lookup, began),
                    None => Err("the worker's config.providers does not list its provider".into()),
                };
                found.unwrap_or_else(|cause| {
                    problems.error(name, format!("cannot resolve {}: {cause}", reference.whole));
                    reference.whole.to_owned()
                })
            });
            if let Some(value) = replaced {
                resolved.set_concealed(name, value);
            }
        }
        resolved
    }
}

impl Provider {
    fn new(name: &str, mut settings: Config, problems: &mut Problems) -> Option<Self> {
        match name {
            _ if settings.is_set(&CLASS) => {}
            "env" => settings.set(CLASS.name, ENVIRONMENT),
            "secret" => {
                config::check(&settings, &[&MOUNT], problems);
                let folder = settings.string(&MOUNT).or_else(|| std::env::var(MOUNT_VARIABLE).ok());
                let folder = folder.filter(|folder| !folder.is_empty());
                return Some(Self::Mounted(folder.as_deref().unwrap_or(DEFAULT_MOUNT).into()));
            }
            _ => {}
        }
        let settings = &settings;
        if let Some(remote) = remote(settings, problems) {
            return Some(Self::Remote(remote));
        }
        let classes = [FILE, DIRECTORY, ENVIRONMENT, OLD_ENVIRONMENT];
        let Some(class) = settings.text(&CLASS).and_then(|name| config::find_class(name, classes))
        else {
            let message = "is none of those that docs/configuration.md lists; \
                           Java classes cannot be loaded, so nothing may refer to this provider";
            problems.warn(CLASS.name, message);
            return Some(Self::Missing);
        };
        config::check(settings, &[&CLASS, &ALLOWED_PATHS, &ALLOWED_NAMES], problems);
        let paths =
            AllowedPaths(settings.list(&ALLOWED_PATHS).into_iter().map(PathBuf::from).collect());
        match class {
            FILE => Some(Self::File(paths)),
            DIRECTORY => Some(Self::Directory(paths)),
            _ => Regex::new(&format!("^(?:{})$", settings.text(&ALLOWED_NAMES)?))
                .map_err(|_| problems.invalid(settings, &ALLOWED_NAMES, "a regular expression"))
                .map(Self::Environment)
                .ok(),
        }
    }

    fn get(&self, reference: &Reference, lookup: Lookup, began: Instant) -> Result<String, String> {
        let Reference { whole, path, key, .. } = *reference;
        match self {
            Self::Missing => Err("its provider's class is not built in".into()),
            Self::File(allowed) => {
                let entry = properties::parse(&allowed.read(Path::new(path), text::read)?)?
                    .into_iter()
                    .rfind(|(name, _)| name == key);
                entry.map(|(_, value)| value).ok_or_else(|| "the file has no such key".into())
            }
            Self::Directory(_) if key.contains('/') => {
                Err("the key must be the name of a file in that folder".into())
            }
            Self::Directory(allowed) => allowed.read(&Path::new(path).join(key), text::read_secret),
            Self::Environment(allowed) if !allowed.is_match(key) => {
                Err("the provider's allowlist.pattern does not allow it".into())
            }
            Self::Environment(_) => {
                std::env::var(key).map_err(|_| "the variable is not set".into())
            }
            Self::Remote(remote) => {
                Ok(remote.get(path, key, lookup, began)?.unwrap_or_else(|| whole.into()))
            }
            Self::Mounted(folder) => match syntax::mounted_file(path, key) {
                Some(file) => {
                    let file = folder.join(file);
                    text::read_secret(&file).map_err(|cause| {
                        let file = file.display();
                        format!("{file} {cause}; mount it there, or set {MOUNT_VARIABLE}")
                    })
                }
                None => Err("expected the form ${secret:kubernetes:<name>/<key>}".into()),
            },
        }
    }
}

/// `None` if the class is not that of a provider which asks a service.
fn remote(settings: &Config, problems: &mut Problems) -> Option<Remote> {
    let name = settings.text(&CLASS)?;
    if let Some(class) = config::find_class(name, [kubernetes::SECRETS, kubernetes::CONFIG_MAPS]) {
        return Some(Remote::new(Kubernetes::new(class, settings, problems)));
    }
    let class = config::find_class(name, aws::CLASSES)?;
    Some(Remote::new(Aws::new(class, settings, problems)))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// What `reference` gives in a worker's own file and from outside it, or the error.
    fn resolved(listed: &str, reference: &str) -> [String; 2] {
        let mount = tempfile::tempdir().unwrap();
        std::fs::create_dir_all(mount.path().join("kubernetes/s2")).unwrap();
        std::fs::write(mount.path().join("kubernetes/s2/auth-token"), "hunter2").unwrap();
        std::fs::write(mount.path().join("outside"), "hunter3").unwrap();
        let worker = Config::from_iter([
            ("config.providers", listed),
            ("config.providers.secret.param.dir", mount.path().to_str().unwrap()),
        ]);
        let providers = Providers::new(&worker, &mut Problems::default());
        [Providers::resolve, Providers::resolve_declared].map(|resolve| {
            let mut problems = Problems::default();
            let config = resolve(
                &providers,
                &Config::from_iter([("k", reference)]),
                Lookup::Always,
                &mut problems,
            );
            if problems.has_errors() { problems.to_string() } else { config.values()["k"].clone() }
        })
    }

    #[test]
    fn built_in_providers_serve_outsiders_only_when_listed() {
        for (reference, value) in [
            ("${secret:kubernetes:s2/auth-token}", "hunter2"),
            ("${env:CARGO_PKG_NAME}", "offtake-runtime"),
        ] {
            let [own, outside] = resolved("", reference);
            assert_eq!(own, value);
            assert!(outside.contains("does not list its provider"), "{outside}");
            assert_eq!(resolved("env, secret", reference), [value, value]);
        }
    }

    #[test]
    fn a_malformed_or_missing_secret_is_an_error() {
        for reference in
            ["kubernetes:../outside", "kubernetes:s2", "vault:s2/auth-token", ".:./outside"]
        {
            let [error, _] = resolved("", &format!("${{secret:{reference}}}"));
            assert!(error.contains("expected the form"), "{error}");
        }
        assert!(resolved("", "${secret:kubernetes:s2/other}")[0].contains("cannot be read"));
        assert!(resolved("", "${env:NO_SUCH_VARIABLE}")[0].contains("not set"));
    }
}
