//! An open file or stdout, shared by every task that writes to it.

use std::collections::BTreeMap;
use std::fmt;
use std::fs::{self, File, TryLockError};
use std::io::{self, Write};
use std::os::fd::AsFd;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError, Weak};
use std::time::Duration;

use offtake_core::{Error, Framing, Layout, Messages, Packer, Result, Step, lock};

use crate::container::Container;
use crate::folder::Folder;
use crate::{csv, lines, parts};

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub enum OutputTarget {
    Stdout,
    File(PathBuf),
}

impl fmt::Display for OutputTarget {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Stdout => f.write_str("stdout"),
            Self::File(path) => path.display().fmt(f),
        }
    }
}

static OPEN: Mutex<BTreeMap<OutputTarget, Weak<Output>>> = Mutex::new(BTreeMap::new());
/// Outputs that cannot be read back stay open, so that a container's header is written only once.
static STREAMS: Mutex<Vec<Arc<Output>>> = Mutex::new(Vec::new());

pub struct Output {
    place: OutputTarget,
    /// That of the first connector to open it. Others may differ in their rows' settings.
    framing: Framing,
    container: Option<Container>,
    folder: Option<Mutex<Folder>>,
    /// For Parquet, the folder.
    file: Mutex<File>,
    /// The rest of a write that failed and could not be taken back. It goes before the next one.
    owed: Mutex<Vec<u8>>,
    /// A regular file or a folder, which can be repaired and synced; not a pipe or a terminal.
    regular: bool,
}

impl Output {
    pub fn shared(place: &OutputTarget, framing: &Framing) -> Result<Arc<Self>> {
        let failed = |error| Error::fatal(format!("cannot write to {place}: {error}"));
        let mut open = lock(&OPEN);
        let (place, file) = locate(place, framing).map_err(failed)?;
        if let Some(output) = open.get(&place).and_then(Weak::upgrade) {
            if layout(&output.framing) != layout(framing)
                || output.container.is_some() && output.framing != *framing
            {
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
        open.retain(|_, known| known.strong_count() > 0);
        open.insert(place, Arc::downgrade(&output));
        Ok(output)
    }

    fn prepare(place: OutputTarget, mut file: File, framing: &Framing) -> io::Result<Self> {
        let regular = place != OutputTarget::Stdout && is_regular(&file)?;
        if regular {
            lock_file(&file)?;
        }
        let length = file.metadata()?.len();
        let (mut had_unfinished_part, mut folder) = (false, None);
        match (layout(framing), &place) {
            (Some(Layout::JsonLines), _) if regular => lines::repair(&mut file)?,
            (Some(Layout::Csv), _) if regular => csv::repair(&mut file)?,
            (Some(Layout::Parquet), OutputTarget::File(path)) => {
                had_unfinished_part = parts::repair(path);
                folder = Some(Mutex::new(Folder::open(path)?));
            }
            _ => {}
        }
        let container = match framing {
            Framing::Avro { schema } if regular => Some(Container::resume(&mut file, schema)?),
            Framing::Avro { schema } => Some(Container::begin(&mut file, schema)?),
            Framing::Lines | Framing::Rows(_) => None,
        };
        if had_unfinished_part || regular && file.metadata()?.len() < length {
            tracing::warn!(
                "{place}: removed an unfinished write; its records were not committed and will be read again"
            );
        }
        Ok(Self {
            place,
            framing: framing.clone(),
            container,
            folder,
            file: Mutex::new(file),
            owed: Mutex::default(),
            regular,
        })
    }

    fn failure(&self, error: io::Error) -> Error {
        Error::fatal(format!(
            "cannot write to {}: {error}. Nothing is lost; clear the cause, and restart the task if it has failed",
            self.place
        ))
    }

    /// Works on the Parquet folder, which no other task does meanwhile.
    pub fn in_folder<T>(&self, work: impl FnOnce(&mut Folder) -> io::Result<T>) -> Result<T> {
        let folder =
            self.folder.as_ref().ok_or_else(|| io::Error::other("it is no Parquet folder"));
        folder.and_then(|folder| work(&mut lock(folder))).map_err(|error| self.failure(error))
    }

    /// Returns once the step is on disk, or for a stream, handed to the operating system.
    pub fn append(&self, step: &Step, packer: Option<&dyn Packer>) -> Result<()> {
        let rotated = match &self.place {
            OutputTarget::File(path) if self.regular => Some(path),
            _ => None,
        };
        let Some(path) = rotated.filter(|_| step.messages().next().is_some()) else {
            return self.append_to_open(step, packer);
        };
        self.follow(path).map_err(|error| self.failure(error))?;
        self.append_to_open(step, packer)?;
        // It may have been moved, compressed without this step, and deleted, all in that moment.
        if lock(&self.file).metadata().is_ok_and(|open| open.nlink() == 0) {
            return Err(Error::transient(format!("{} was deleted during a write", self.place)));
        }
        Ok(())
    }

    /// Opens `path` again if it now names another file or none, as after logrotate has moved it.
    fn follow(&self, path: &Path) -> io::Result<()> {
        let mut file = lock(&self.file);
        let open = file.metadata()?;
        match fs::metadata(path) {
            Ok(named) if (named.dev(), named.ino()) == (open.dev(), open.ino()) => return Ok(()),
            Err(error) if error.kind() != io::ErrorKind::NotFound => return Err(error),
            _ => {}
        }
        let (place, new) = locate(&self.place, &self.framing)?;
        if self.container.is_some() {
            // It keeps this container's marker, which other tasks' blocks may already end in.
            lock_file(&new)?;
            *file = new;
        } else {
            let new = Self::prepare(place, new, &self.framing)?;
            *file = new.file.into_inner().unwrap_or_else(PoisonError::into_inner);
        }
        // Half a line would mean nothing in the new file, and its records are read again.
        lock(&self.owed).clear();
        tracing::info!("{} was moved or deleted; writing a new file there", self.place);
        Ok(())
    }

    fn append_to_open(&self, step: &Step, packer: Option<&dyn Packer>) -> Result<()> {
        let batches = step.parcels.iter().map(|batch| &batch.messages);
        let mut bytes = Vec::new();
        match (packer, &self.container) {
            (None, Some(container)) => {
                batches.for_each(|batch| container.write_block(batch, &mut bytes))
            }
            (None, None) => batches.for_each(|batch| lines::write(batch, &mut bytes)),
            (Some(packer), _) => {
                let rows: Vec<_> = batches.flat_map(Messages::values).collect();
                let mut rest = &rows[..];
                while !rest.is_empty() {
                    let (mut buffer, count) = packer.pack(rest)?;
                    rest = &rest[count..];
                    bytes.append(&mut buffer);
                }
            }
        }
        self.write(bytes).map_err(|error| self.failure(error))
    }

    fn write(&self, bytes: Vec<u8>) -> io::Result<()> {
        let (mut file, mut owed) = (lock(&self.file), lock(&self.owed));
        if bytes.is_empty() {
            return Ok(());
        }
        if let Some(container) = self.container.as_ref().filter(|_| self.regular) {
            container.continue_in(&mut file)?;
        }
        write_out(&mut file, &mut owed)?;
        let length = if self.regular { Some(file.metadata()?.len()) } else { None };
        *owed = bytes;
        let outcome = write_out(&mut file, &mut owed);
        let Some(length) = length else {
            return outcome;
        };
        outcome.and_then(|()| file.sync_data()).inspect_err(|_| {
            // A full copy-on-write disk may refuse even this.
            if file.set_len(length).is_ok() {
                *owed = Vec::new();
            }
        })
    }
}

/// A task of this worker that has just ended may still be closing the file, so this waits a moment.
fn lock_file(file: &File) -> io::Result<()> {
    for _ in 0..20 {
        match file.try_lock() {
            Ok(()) => return Ok(()),
            Err(TryLockError::WouldBlock) => std::thread::sleep(Duration::from_millis(25)),
            Err(TryLockError::Error(error)) => return Err(error),
        }
    }
    Err(io::Error::other("another process is writing to it; give each worker its own file"))
}

/// As `write_all`, but leaves in `bytes` what was not written.
fn write_out(file: &mut File, bytes: &mut Vec<u8>) -> io::Result<()> {
    let mut rest = &bytes[..];
    let outcome = loop {
        if rest.is_empty() {
            break Ok(());
        }
        match file.write(rest) {
            Ok(0) => break Err(io::ErrorKind::WriteZero.into()),
            Ok(count) => rest = &rest[count..],
            Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
            Err(error) => break Err(error),
        }
    };
    *bytes = rest.to_vec();
    outcome
}

fn is_regular(file: &File) -> io::Result<bool> {
    file.metadata().map(|found| found.is_file() || found.is_dir())
}

/// `None` for an Avro container.
fn layout(framing: &Framing) -> Option<Layout> {
    match framing {
        Framing::Lines => Some(Layout::JsonLines),
        Framing::Avro { .. } => None,
        Framing::Rows(packer) => Some(packer.layout()),
    }
}

/// Opens `place`, and names it so that two paths to one file are equal.
fn locate(place: &OutputTarget, framing: &Framing) -> io::Result<(OutputTarget, File)> {
    let OutputTarget::File(path) = place else {
        return Ok((OutputTarget::Stdout, io::stdout().as_fd().try_clone_to_owned()?.into()));
    };
    let folder = path.parent().filter(|folder| *folder != Path::new("")).unwrap_or(Path::new("."));
    fs::create_dir_all(folder)?;
    let file = match layout(framing) {
        Some(Layout::Parquet) => parts::open(path)?,
        _ => File::options().read(true).append(true).create(true).open(path)?,
    };
    if is_regular(&file)? {
        // A new file survives a power cut only once its folder does.
        File::open(folder)?.sync_all()?;
    }
    Ok((OutputTarget::File(path.canonicalize().unwrap_or_else(|_| path.clone())), file))
}
