//! Keeps a config that came over REST to the files that the worker allows.

use std::path::{Component, Path, PathBuf};

use offtake_core::config::{Config, Key, Kind, Problems, url};
use serde_json::Value;

use crate::keys::{ALLOWED_PATHS, READABLE_PATHS};

/// FileStreamSource's key.
const DELIVERED_FILE: &str = "file";

/// Reports each value of `config` that names a file outside the worker's allowed folders.
pub fn check(config: &Config, keys: &[&Key], worker: &Config, problems: &mut Problems) {
    for (name, value) in config.values().keys().filter_map(|name| Some((name, config.get(name)?))) {
        let list = list_for(name);
        let is_allowed = |path: &PathBuf| {
            let mut folders = worker.list(&list).into_iter().map(Path::new).filter_map(resolve);
            resolve(path).is_some_and(|path| folders.any(|folder| path.starts_with(folder)))
        };
        if !files_named(name, value, keys).iter().all(is_allowed) {
            problems.error(name, format!("names a file outside the folders that the worker's {} lists; add its folder there", list.name));
        }
    }
}

/// The worker's key that lists the folders in which `name` may name a file. A connector that delivers
/// a file shows it to whoever made the connector, so the folders of credentials are closed to it.
pub fn list_for(name: &str) -> Key {
    if name == DELIVERED_FILE { READABLE_PATHS } else { ALLOWED_PATHS }
}

pub fn files_named(name: &str, value: &str, keys: &[&Key]) -> Vec<PathBuf> {
    let mut files = offtake_oauth::files_named(name, value);
    files.extend(paths_in(name, value, keys).into_iter().map(PathBuf::from));
    files
}

fn paths_in(name: &str, value: &str, keys: &[&Key]) -> Vec<String> {
    // Key and trust stores sit in families of keys, such as a producer's overrides.
    if name.ends_with(".location")
        || keys.iter().any(|key| key.kind == Kind::Path && key.matches(name))
    {
        return vec![value.to_owned()];
    }
    if name.ends_with(".url")
        && let Some((scheme, path)) = value.split_once(':')
        && scheme.eq_ignore_ascii_case("sqlite")
    {
        return vec![path.to_owned(), path.strip_prefix("//").unwrap_or(path).to_owned()];
    }
    let mut files = Vec::new();
    if name.ends_with(".url") {
        files.extend(url::files(value));
    }
    if name.ends_with(".json")
        && let Ok(credentials) = serde_json::from_str(value)
    {
        files_within(&credentials, &mut files);
    }
    files
}

/// Google's federated credentials can name a file, or a program, to take a token from.
fn files_within(credentials: &Value, files: &mut Vec<String>) {
    for (name, value) in credentials.as_object().into_iter().flatten() {
        match value {
            // No folder is the parent of the empty path, so a program is always refused.
            _ if name == "executable" => files.push(String::new()),
            Value::String(path)
                if name == "file" || name.ends_with("_location") || name.ends_with("_path") =>
            {
                files.push(path.clone())
            }
            nested => files_within(nested, files),
        }
    }
}

/// Where `path` really leads, even if its last parts do not exist yet.
fn resolve(path: &Path) -> Option<PathBuf> {
    let path = std::path::absolute(path).ok()?;
    // A link that leads nowhere yet exists by this test, and then fails to resolve.
    let existing = path.ancestors().find(|ancestor| ancestor.symlink_metadata().is_ok())?;
    let rest = path.strip_prefix(existing).ok()?;
    rest.components()
        .all(|part| matches!(part, Component::Normal(_)))
        .then_some(existing.canonicalize().ok()?.join(rest))
}
