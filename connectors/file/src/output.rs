//! An open file or stdout, shared by every task that writes to it.

use std::collections::BTreeMap;
use std::fmt;
use std::fs::{self, File, TryLockError};
use std::io::{self, Write};
use std::os::fd::AsFd;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, Weak};

use offtake_core::{Error, Framing, Result, Step, lock};

use crate::container::Container;
use crate::lines;

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub enum Place {
    Stdout,
    File(PathBuf),
}

impl fmt::Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Stdout => f.write_str("stdout"),
            Self::File(path) => path.display().fmt(f),
        }
    }
}

static OPEN: Mutex<BTreeMap<Place, Weak<Output>>> = Mutex::new(BTreeMap::new());
/// Outputs that cannot be read back stay open, so that a container's header is written only once.
static STREAMS: Mutex<Vec<Arc<Output>>> = Mutex::new(Vec::new());

pub struct Output {
    place: Place,
    framing: Framing,
    container: Option<Container>,
    file: Mutex<File>,
    /// A regular file, which can be repaired and synced; not a pipe or a terminal.
    regular: bool,
}

impl Output {
    pub fn shared(place: &Place, framing: &Framing) -> Result<Arc<Self>> {
        let failed = |error| Error::fatal(format!("cannot write to {place}: {error}"));
        let mut open = lock(&OPEN);
        let (place, file) = locate(place).map_err(failed)?;
        if let Some(output) = open.get(&place).and_then(Weak::upgrade) {
            if output.framing != *framing {
                return Err(Error::fatal(format!(
                    "another connector writes to {place} in another format or schema; give each its own file"
                )));
            }
            return Ok(output);
        }
        let output = Arc::new(Self::prepare(place.clone(), file, framing).map_err(failed)?);
        if !output.regular {
            lock(&STREAMS).push(output.clone());
        }
        open.insert(place, Arc::downgrade(&output));
        Ok(output)
    }

    fn prepare(place: Place, mut file: File, framing: &Framing) -> io::Result<Self> {
        let regular = place != Place::Stdout && file.metadata()?.is_file();
        if regular {
            file.try_lock().map_err(|error| match error {
                TryLockError::WouldBlock => io::Error::other(
                    "another process is writing to it; give each worker its own file",
                ),
                TryLockError::Error(error) => error,
            })?;
        }
        let length = file.metadata()?.len();
        let container = match framing {
            Framing::Lines if regular => lines::repair(&mut file).map(|()| None)?,
            Framing::Lines => None,
            Framing::Avro { schema } if regular => Some(Container::resume(&mut file, schema)?),
            Framing::Avro { schema } => Some(Container::begin(&mut file, schema)?),
        };
        if regular && file.metadata()?.len() < length {
            tracing::warn!(
                "{place}: removed an unfinished write; its records were not committed and will be read again"
            );
        }
        Ok(Self { place, framing: framing.clone(), container, file: Mutex::new(file), regular })
    }

    /// Returns once the step is on disk, or for a stream, handed to the operating system.
    pub fn append(&self, step: &Step) -> Result<()> {
        let mut bytes = Vec::new();
        for messages in step.parcels.iter().map(|parcel| &parcel.messages) {
            match &self.container {
                Some(container) => container.write_block(messages, &mut bytes),
                None => lines::write(messages, &mut bytes),
            }
        }
        self.write(&bytes).map_err(|error| {
            Error::fatal(format!(
                "cannot write to {}: {error}. Nothing is lost; clear the cause and restart",
                self.place
            ))
        })
    }

    fn write(&self, bytes: &[u8]) -> io::Result<()> {
        let mut file = lock(&self.file);
        if !self.regular || bytes.is_empty() {
            return file.write_all(bytes);
        }
        let length = file.metadata()?.len();
        // Another task may append next, and must not follow half a record.
        file.write_all(bytes)
            .and_then(|()| file.sync_data())
            .or_else(|error| file.set_len(length).and(Err(error)))
    }
}

/// Opens `place`, and names it so that two paths to one file are equal.
fn locate(place: &Place) -> io::Result<(Place, File)> {
    let Place::File(path) = place else {
        return Ok((Place::Stdout, io::stdout().as_fd().try_clone_to_owned()?.into()));
    };
    let folder = path.parent().filter(|folder| *folder != Path::new("")).unwrap_or(Path::new("."));
    fs::create_dir_all(folder)?;
    let file = File::options().read(true).append(true).create(true).open(path)?;
    if file.metadata()?.is_file() {
        // A new file survives a power cut only once its folder does.
        File::open(folder)?.sync_all()?;
    }
    Ok((Place::File(path.canonicalize().unwrap_or_else(|_| path.clone())), file))
}
