//! Reads and replaces the state folder's files.

use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::{OpenOptionsExt, PermissionsExt};
use std::path::Path;

use offtake_core::{Error, Result};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

#[derive(Serialize, Deserialize)]
struct Versioned<T> {
    version: u32,
    #[serde(flatten)]
    content: T,
}

/// Reads a JSON file of ours, of any format version up to `version`; `None` if it does not exist.
pub fn read_versioned<T: DeserializeOwned>(path: &Path, version: u32) -> Result<Option<T>> {
    let Some(bytes) = read_if_present(path)? else {
        return Ok(None);
    };
    let unreadable = |error| unparsed(path, &error);
    let found = serde_json::from_slice::<Versioned<serde::de::IgnoredAny>>(&bytes)
        .map_err(unreadable)?
        .version;
    require_version(path, found, version)?;
    serde_json::from_slice(&bytes).map(Some).map_err(unreadable)
}

pub(super) fn require_version(path: &Path, found: u32, version: u32) -> Result<()> {
    if !(1..=version).contains(&found) {
        return Err(Error::fatal(format!(
            "{} has format version {found}, and this Offtake reads version {version}; upgrade Offtake",
            path.display()
        )));
    }
    Ok(())
}

/// The parser's own message could quote a stored secret.
pub(super) fn unparsed(path: &Path, error: &serde_json::Error) -> Error {
    damaged(path, &format!("at line {}, column {}", error.line(), error.column()))
}

/// Replaces a JSON file of ours. A new one is readable by its owner alone.
pub fn write_versioned(path: &Path, version: u32, content: &impl Serialize) -> Result<()> {
    let mut bytes = serde_json::to_vec(&Versioned { version, content }).map_err(Error::fatal)?;
    bytes.push(b'\n');
    replace(path, &bytes)
}

pub(super) fn read_if_present(path: &Path) -> Result<Option<Vec<u8>>> {
    match fs::read(path) {
        Ok(bytes) => Ok(Some(bytes)),
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        Err(error) => Err(Error::fatal(format!("cannot read {}: {error}", path.display()))),
    }
}

pub(super) fn damaged(path: &Path, detail: &str) -> Error {
    Error::fatal(format!(
        "{} is damaged ({detail}); restore it from a backup, or delete it to start over",
        path.display()
    ))
}

/// A crash at any point leaves either the old content or the new.
pub(super) fn replace(path: &Path, bytes: &[u8]) -> Result<()> {
    let write = || {
        // A link keeps pointing at the live file, and a JVM worker's user keeps its access.
        let path = path.canonicalize().unwrap_or_else(|_| path.to_owned());
        let mode = fs::metadata(&path).map_or(0o600, |old| old.permissions().mode());
        let draft = path.with_added_extension("new");
        let mut file =
            File::options().create(true).write(true).truncate(true).mode(mode).open(&draft)?;
        file.write_all(bytes)?;
        file.sync_all()?;
        fs::rename(&draft, &path)?;
        File::open(std::path::absolute(&path)?.parent().unwrap_or(Path::new("/")))?.sync_all()
    };
    write().map_err(|error| unwritable(path, &error))
}

/// Adds `bytes` to a file that is `length` long. `false` if someone has removed or changed it.
pub(super) fn append(path: &Path, length: usize, bytes: &[u8]) -> Result<bool> {
    let write = || {
        let mut file = match File::options().append(true).open(path) {
            Ok(file) if file.metadata()?.len() == length as u64 => file,
            _ => return Ok(false),
        };
        file.write_all(bytes).and_then(|()| file.sync_data()).map(|()| true)
    };
    write().map_err(|error| unwritable(path, &error))
}

fn unwritable(path: &Path, error: &io::Error) -> Error {
    Error::fatal(format!(
        "cannot write {}: {error}. Its earlier content is intact; clear the cause and restart",
        path.display()
    ))
}
