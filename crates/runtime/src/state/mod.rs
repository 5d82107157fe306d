//! A standalone worker's state folder.

mod connectors;
mod files;
mod java_map;
mod journal;
mod last_run;
mod offset_file;
mod standalone;

use std::fs::{self, File, TryLockError};
use std::io;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::sync::Mutex;

use offtake_core::config::Config;
use offtake_core::{Error, Result, lock};
use serde::{Deserialize, Serialize};

pub use self::connectors::{RecordedFailure, StoredConnector, StoredConnectors};
pub use self::files::{read_versioned, write_versioned};
pub use self::last_run::LastRun;
use self::offset_file::Codec;
pub use self::offset_file::OffsetFile;
pub use self::standalone::StandaloneCluster;
use crate::keys;

const OFFSETS: &str = "offsets.json";
const WORKER: &str = "worker.json";
const IN_USE: &str = "it is in use by another Offtake process";

/// What other commands need to know about the worker that last ran in a folder.
#[derive(Default, PartialEq, Serialize, Deserialize)]
struct LastWorker {
    offsets_file: Option<PathBuf>,
}

/// A state folder that this process owns until it drops this or ends.
pub struct StateDir {
    pub path: PathBuf,
    offsets: Mutex<Option<OffsetFile>>,
    _lock: File,
}

impl Drop for StateDir {
    fn drop(&mut self) {
        if let Some(Err(error)) = lock(&self.offsets).as_ref().map(OffsetFile::compact) {
            tracing::warn!("{error}");
        }
    }
}

impl StateDir {
    pub fn claim(path: &Path) -> Result<Self> {
        Self::try_claim(path)?.ok_or_else(|| Self::in_use(path))
    }

    /// `None` if another process owns it.
    pub fn try_claim(path: &Path) -> Result<Option<Self>> {
        let failed = |error| unusable(path, error);
        fs::DirBuilder::new().recursive(true).mode(0o700).create(path).map_err(failed)?;
        let lock = try_lock(&path.join("lock")).map_err(failed)?;
        Ok(lock.map(|lock| Self { path: path.to_owned(), offsets: Mutex::default(), _lock: lock }))
    }

    /// Whether some process owns the folder now.
    pub fn is_owned(path: &Path) -> bool {
        File::open(path.join("lock")).is_ok_and(|file| file.try_lock_shared().is_err())
    }

    pub fn in_use(path: &Path) -> Error {
        unusable(path, io::Error::other(IN_USE))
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
        *lock(&self.offsets) = Some(store.clone());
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
            .and_then(|()| try_lock(&path.with_added_extension("lock")))
            .and_then(|lock| lock.ok_or_else(|| io::Error::other(IN_USE)))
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

fn unusable(folder: &Path, error: io::Error) -> Error {
    Error::fatal(format!(
        "cannot use the state folder {}: {error}; choose another with --state-dir",
        folder.display()
    ))
}

/// `None` if another process holds the lock.
fn try_lock(path: &Path) -> io::Result<Option<File>> {
    let file = File::options().create(true).append(true).open(path)?;
    loop {
        match file.try_lock() {
            Ok(()) => return Ok(Some(file)),
            // `is_owned` holds a shared lock for a moment, and that is no owner.
            Err(TryLockError::WouldBlock) if file.try_lock_shared().is_ok() => file.unlock()?,
            Err(TryLockError::WouldBlock) => return Ok(None),
            Err(TryLockError::Error(error)) => return Err(error),
        }
        std::thread::yield_now();
    }
}
