//! Reads the letters in a part of a file or a topic, one at a time. Everything here blocks.

use std::fs::File;
use std::io::{self, BufRead, BufReader, ErrorKind, Seek, SeekFrom};
use std::ops::{ControlFlow, Range};
use std::path::{Path, PathBuf};

use offtake_core::{Error, MessageReader, Result};

use super::{Letter, Location, Queue, pieces};

/// Takes a letter with its cursor: the byte or the offset at which it begins.
pub type Visit<'a> = dyn FnMut(u64, Letter) -> Result<ControlFlow<()>> + 'a;

/// About the length of a line whose payload is small.
const LINE_BYTES: u64 = 512;

/// Every connector's letters that were in one place when this was opened.
pub struct Reader {
    pub cursors: Range<u64>,
    place: Place,
}

enum Place {
    Nowhere,
    /// It stays open, so a rotation does not change which file is read.
    File(PathBuf, BufReader<File>),
    Topic(String, Box<dyn MessageReader>),
}

impl Reader {
    pub fn open(queue: &Queue) -> Result<Self> {
        match &queue.place {
            Location::File(path) => Self::of_file(path),
            Location::Topic(topic) => {
                let reader = queue.destination.open_reader()?;
                let Range { start, end } = reader.offsets();
                let place = Place::Topic(topic.clone(), reader);
                Ok(Self { cursors: start as u64..end as u64, place })
            }
        }
    }

    fn of_file(path: &Path) -> Result<Self> {
        match File::open(path).and_then(|file| Ok((file.metadata()?.len(), file))) {
            Ok((length, file)) => {
                let place = Place::File(path.to_owned(), BufReader::new(file));
                Ok(Self { cursors: 0..length, place })
            }
            Err(error) if error.kind() == ErrorKind::NotFound => {
                Ok(Self { cursors: 0..0, place: Place::Nowhere })
            }
            Err(error) => Err(unreadable(path, error)),
        }
    }

    /// About how far apart the cursors of neighbouring letters are.
    pub fn spacing(&self) -> u64 {
        if matches!(self.place, Place::File(..)) { LINE_BYTES } else { 1 }
    }

    /// Shows `visit` the letters that begin at one of `cursors`, oldest first.
    pub fn read(&mut self, cursors: Range<u64>, visit: &mut Visit) -> Result<()> {
        match &mut self.place {
            Place::Nowhere => Ok(()),
            Place::File(path, file) => read_lines(path, file, cursors, visit),
            Place::Topic(topic, reader) => pieces::read(&mut **reader, topic, cursors, visit),
        }
    }
}

/// All the letters in a file at once, for tests.
pub fn read_file(path: &Path) -> Result<Vec<Letter>> {
    let (mut reader, mut letters) = (Reader::of_file(path)?, Vec::new());
    reader.read(reader.cursors.clone(), &mut |_, letter| {
        letters.push(letter);
        Ok(ControlFlow::Continue(()))
    })?;
    Ok(letters)
}

/// A worker may be writing the file.
fn read_lines(
    path: &Path,
    file: &mut BufReader<File>,
    bytes: Range<u64>,
    visit: &mut Visit,
) -> Result<()> {
    let failed = |error| unreadable(path, error);
    let mut next = file.seek(SeekFrom::Start(bytes.start.saturating_sub(1))).map_err(failed)?;
    if bytes.start > 0 {
        next += file.skip_until(b'\n').map_err(failed)? as u64;
    }
    let (mut line, mut number) = (Vec::new(), 0);
    while next < bytes.end {
        line.clear();
        let start = next;
        next += file.read_until(b'\n', &mut line).map_err(failed)? as u64;
        number += 1;
        let json = line.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&line).trim_ascii();
        let is_whole = line.ends_with(b"\n");
        let flow = match Letter::parse(json) {
            Ok(letter) => visit(start, letter)?,
            // A write that has not finished has let no offset pass.
            Err(_) if json.is_empty() || !is_whole => ControlFlow::Continue(()),
            Err(fault) => {
                let line = match bytes.start {
                    0 => format!("line {number}"),
                    _ => format!("the line at byte {start}"),
                };
                return Err(Error::fatal(format!(
                    "{line} of {} {fault}; correct or remove that line",
                    path.display()
                )));
            }
        };
        if flow.is_break() || !is_whole {
            break;
        }
    }
    Ok(())
}

fn unreadable(path: &Path, error: io::Error) -> Error {
    Error::fatal(format!("cannot read {}: {error}", path.display()))
}
