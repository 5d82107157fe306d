//! A standalone worker's state folder.

mod java_map;
mod offset_file;
mod solo;

use std::fs::{self, File, TryLockError};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};

use offtake_core::config::Config;
use offtake_core::{Error, Result};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use self::offset_file::Codec;
pub use self::offset_file::OffsetFile;
pub use self::solo::{Solo, stored_connectors};
use crate::keys;

const OFFSETS: &str = "offsets.json";
const WORKER: &str = "worker.json";

/// What other commands need to know about the worker that last ran in a folder.
#[derive(Default, PartialEq, Serialize, Deserialize)]
struct LastWorker {
    offsets_file: Option<PathBuf>,
}

/// A state folder that this process owns until it drops this or ends.
pub struct StateDir {
    pub path: PathBuf,
    _lock: File,
}

impl StateDir {
    pub fn claim(path: &Path) -> Result<Self> {
        let failed = |error| {
            Error::fatal(format!(
                "cannot use the state folder {}: {error}; choose another with --state-dir",
                path.display()
            ))
        };
        fs::DirBuilder::new().recursive(true).mode(0o700).create(path).map_err(failed)?;
        Ok(Self { path: path.to_owned(), _lock: lock_file(&path.join("lock")).map_err(failed)? })
    }

    /// The worker's offset store: Connect's file if the worker names one, else ours in this folder.
    pub fn open_offsets(&self, worker: &Config) -> Result<OffsetFile> {
        let named = worker
            .text(&keys::OFFSETS_FILE)
            .map(|path| std::path::absolute(path).unwrap_or_else(|_| path.into()));
        let now = LastWorker { offsets_file: named };
        let store = offset_file(&self.path, &now, true)?;
        if read_versioned::<LastWorker>(&self.path.join(WORKER), 1)?.unwrap_or_default() != now {
            write_versioned(&self.path.join(WORKER), 1, &now)?;
        }
        Ok(store)
    }
}

/// The offsets of the worker that last ran in `folder`, as they stand. It may still be running.
pub fn read_offsets(folder: &Path) -> Result<OffsetFile> {
    offset_file(folder, &read_versioned(&folder.join(WORKER), 1)?.unwrap_or_default(), false)
}

fn offset_file(folder: &Path, worker: &LastWorker, own: bool) -> Result<OffsetFile> {
    let Some(path) = &worker.offsets_file else {
        return OffsetFile::open(folder.join(OFFSETS), Codec::Json, None);
    };
    // Two workers with state folders of their own could still name one file.
    let lock = own.then(|| {
        path.parent()
            .map_or(Ok(()), fs::create_dir_all)
            .and_then(|()| lock_file(&path.with_added_extension("lock")))
    });
    let lock = lock.transpose().map_err(|error| {
        Error::fatal(format!(
            "cannot use {}: {error}; change {}",
            path.display(),
            keys::OFFSETS_FILE.name
        ))
    })?;
    OffsetFile::open(path.clone(), Codec::Java, lock)
}

fn lock_file(path: &Path) -> io::Result<File> {
    let file = File::options().create(true).append(true).open(path)?;
    match file.try_lock() {
        Ok(()) => Ok(file),
        Err(TryLockError::WouldBlock) => {
            Err(io::Error::other("it is in use by another Offtake process"))
        }
        Err(TryLockError::Error(error)) => Err(error),
    }
}

#[derive(Serialize, Deserialize)]
struct Versioned<T> {
    version: u32,
    #[serde(flatten)]
    content: T,
}

/// Reads a JSON file of ours; `None` if it does not exist.
pub fn read_versioned<T: DeserializeOwned>(path: &Path, version: u32) -> Result<Option<T>> {
    let Some(bytes) = read_if_present(path)? else {
        return Ok(None);
    };
    // The parser's own message could quote a stored secret.
    let unreadable = |error: serde_json::Error| {
        damaged(path, &format!("at line {}, column {}", error.line(), error.column()))
    };
    let found = serde_json::from_slice::<Versioned<serde::de::IgnoredAny>>(&bytes)
        .map_err(unreadable)?
        .version;
    if found != version {
        return Err(Error::fatal(format!(
            "{} has format version {found}, and this Offtake reads version {version}; upgrade Offtake",
            path.display()
        )));
    }
    serde_json::from_slice(&bytes).map(Some).map_err(unreadable)
}

/// Replaces a JSON file of ours. A new one is readable by its owner alone.
pub fn write_versioned(path: &Path, version: u32, content: &impl Serialize) -> Result<()> {
    let mut bytes = serde_json::to_vec(&Versioned { version, content }).map_err(Error::fatal)?;
    bytes.push(b'\n');
    replace(path, &bytes)
}

fn read_if_present(path: &Path) -> Result<Option<Vec<u8>>> {
    match fs::read(path) {
        Ok(bytes) => Ok(Some(bytes)),
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        Err(error) => Err(Error::fatal(format!("cannot read {}: {error}", path.display()))),
    }
}

fn damaged(path: &Path, detail: &str) -> Error {
    Error::fatal(format!(
        "{} is damaged ({detail}); restore it from a backup, or delete it to start over",
        path.display()
    ))
}

/// A crash at any point leaves either the old content or the new.
fn replace(path: &Path, bytes: &[u8]) -> Result<()> {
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
    write().map_err(|error| {
        Error::fatal(format!(
            "cannot write {}: {error}. Its earlier content is intact; clear the cause and restart",
            path.display()
        ))
    })
}
