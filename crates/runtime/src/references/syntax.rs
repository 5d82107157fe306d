//! Finds references in a value. It reads no file and no variable.

use std::path::PathBuf;
use std::sync::LazyLock;

use regex::{Captures, Regex};

static REFERENCE: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"\$\{([^}]*?):(?:([^}]*?):)?([^}]*?)\}").expect("the pattern is valid")
});

pub struct Reference<'a> {
    /// As it was written.
    pub whole: &'a str,
    pub provider: &'a str,
    /// Empty in `${provider:key}`.
    pub path: &'a str,
    pub key: &'a str,
}

/// `value` with each reference replaced; `None` if it has none.
pub fn replace(value: &str, mut resolve: impl FnMut(Reference) -> String) -> Option<String> {
    let replacement = |found: &Captures| {
        let path = found.get(2).map_or("", |path| path.as_str());
        resolve(Reference { whole: &found[0], provider: &found[1], path, key: &found[3] })
    };
    REFERENCE.is_match(value).then(|| REFERENCE.replace_all(value, replacement).into_owned())
}

/// The file of `${secret:kubernetes:<name>/<key>}`, within the folder where secrets are mounted.
pub fn mounted_file(path: &str, key: &str) -> Option<PathBuf> {
    let (name, entry) = key.split_once('/')?;
    let is_valid = path == "kubernetes" && is_secret_name(name) && is_secret_name(entry);
    is_valid.then(|| PathBuf::from_iter([path, name, entry]))
}

/// What Kubernetes allows in a secret's name or key, none of which leads out of a folder.
fn is_secret_name(name: &str) -> bool {
    let is_allowed = |byte: u8| byte.is_ascii_alphanumeric() || b"-_.".contains(&byte);
    !matches!(name, "" | ".") && !name.starts_with("..") && name.bytes().all(is_allowed)
}
