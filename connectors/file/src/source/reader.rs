//! Reads whole lines from a position, and makes sure that the file is still the one that was read.
//! Everything here blocks.

use std::fs::{self, File, Metadata};
use std::io::{self, ErrorKind, Read, Seek, SeekFrom};
use std::os::unix::fs::MetadataExt;
use std::time::SystemTime;

use bytes::Bytes;
use memchr::memrchr2;
use offtake_core::{Error, Result};

use super::lines::{self, MAX_LINE_BYTES, MAX_LINE_MEBIBYTES};
use super::sample::{SAMPLE_BYTES, Sample};

const CHUNK_BYTES: usize = 256 << 10;

pub enum Found {
    Lines(Chunk),
    /// No whole line is left, only this many bytes of one.
    End {
        unfinished: u64,
    },
    NoFile,
}

/// New lines, after enough of the older bytes to take a sample anywhere.
pub struct Chunk {
    pub bytes: Bytes,
    /// Where `bytes` begin in the file.
    pub base: u64,
    /// Where the new lines begin in `bytes`.
    pub start: usize,
}

impl Chunk {
    /// The sample before `bytes[end]`.
    pub fn sample(&self, end: usize) -> Sample {
        Sample::of(&self.bytes[..end], self.base + end as u64)
    }
}

pub struct Reader {
    path: String,
    file: Option<File>,
    /// The start of the next line.
    position: u64,
    /// `None` at the start of the file, and for an offset that a JVM worker or a person has stored.
    sample: Option<Sample>,
    /// The end of a batch of which only a part was committed, until the file has been checked against it.
    ahead: Option<Sample>,
    /// The file's length and time when it last had no new line, which saves reading it at each poll.
    when_idle: Option<(u64, SystemTime)>,
}

impl Reader {
    pub fn new(path: &str, position: u64, sample: Option<Sample>, ahead: Option<Sample>) -> Self {
        Self { path: path.into(), file: None, position, sample, ahead, when_idle: None }
    }

    pub fn read(&mut self) -> Result<Found> {
        if let Some(file) = self.file.take() {
            // Asked first, so that the old file is read to its very end before it is left.
            let is_replaced = self.names_another_than(&file);
            let found = self.read_from(&file)?;
            if !is_replaced || matches!(found, Found::Lines(_)) {
                self.file = Some(file);
                return Ok(found);
            }
            tracing::warn!(
                "{} is now another file; going on if it holds the same lines",
                self.path
            );
        }
        let Some(file) = self.open()? else {
            return Ok(Found::NoFile);
        };
        let found = self.read_from(&file);
        self.file = Some(file);
        found
    }

    fn names_another_than(&self, file: &File) -> bool {
        let identity = |metadata: Metadata| (metadata.dev(), metadata.ino());
        let named = fs::metadata(&self.path).map(identity);
        named.is_ok_and(|named| file.metadata().is_ok_and(|open| identity(open) != named))
    }

    fn open(&mut self) -> Result<Option<File>> {
        let metadata = match fs::metadata(&self.path) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
            outcome => outcome.map_err(|error| self.unreadable(error))?,
        };
        // Opening a pipe would wait for its writer, and it has no positions.
        if !metadata.is_file() {
            return Err(Error::fatal(format!(
                "{} is not a regular file; name one, or leave `file` out and send the lines to stdin",
                self.path
            )));
        }
        let file = File::open(&self.path).map_err(|error| self.unreadable(error))?;
        self.when_idle = None;
        if self.sample.is_none() && self.position > 0 {
            self.check_length(metadata.len())?;
            self.adopt_offset(&file).map_err(|error| self.unreadable(error))?;
        }
        if let Some(ahead) = self.ahead.take() {
            self.check_length(metadata.len())?;
            self.check_partial_batch(&file, &ahead)?;
        }
        Ok(Some(file))
    }

    /// No sample ends at such an offset. A change further on is often the repair of the line that
    /// stopped the task, so it is allowed if the offset still begins a line.
    fn check_partial_batch(&self, file: &File, ahead: &Sample) -> Result<()> {
        if sample_at(file, ahead.end).map_err(|error| self.unreadable(error))? == *ahead {
            return Ok(());
        }
        self.check_sample(file)?;
        let start = start_of_line(file, self.position).map_err(|error| self.unreadable(error))?;
        if start != self.position {
            return Err(self.changed("no line begins there now"));
        }
        tracing::warn!(
            "{} has changed since the task stopped at byte {}; going on from there. \
             If it is another file, reset the offsets to read its earlier lines",
            self.path,
            self.position
        );
        Ok(())
    }

    /// Kafka's connector counts characters but resumes by skipping bytes, so after text that is not
    /// ASCII its offset falls short, often within a line. How far short cannot be known.
    fn adopt_offset(&mut self, file: &File) -> io::Result<()> {
        let start = start_of_line(file, self.position)?;
        if start < self.position {
            tracing::warn!(
                "the offset {} of {} lies within a line, as a JVM worker's does after text that is not ASCII; \
                 starting with that line at byte {start}, so some lines may be repeated",
                self.position,
                self.path
            );
        }
        self.position = start;
        self.sample = Some(sample_at(file, start)?);
        Ok(())
    }

    fn read_from(&mut self, file: &File) -> Result<Found> {
        let metadata = file.metadata().map_err(|error| self.unreadable(error))?;
        self.check_length(metadata.len())?;
        let state = metadata.modified().ok().map(|time| (metadata.len(), time));
        if state.is_some() && state == self.when_idle {
            return Ok(Found::End { unfinished: metadata.len() - self.position });
        }
        let base = self.position.saturating_sub(SAMPLE_BYTES as u64);
        let start = (self.position - base) as usize;
        let mut wanted = CHUNK_BYTES;
        loop {
            let bytes =
                read_at(file, base, start + wanted).map_err(|error| self.unreadable(error))?;
            // After the read, so that a file which is rewritten meanwhile is noticed too.
            self.check_length(base + bytes.len() as u64)?;
            self.check_sample(file)?;
            let new = &bytes[start..];
            if let Some(length) = lines::end_of_last(new) {
                let chunk = Chunk { bytes: bytes.into(), base, start };
                self.position += length as u64;
                self.sample = Some(chunk.sample(start + length));
                return Ok(Found::Lines(chunk));
            }
            if new.len() < wanted {
                self.when_idle = state;
                return Ok(Found::End { unfinished: new.len() as u64 });
            }
            if wanted > MAX_LINE_BYTES {
                return Err(Error::fatal(format!(
                    "the line at byte {} of {} is longer than {MAX_LINE_MEBIBYTES} MiB; \
                     divide it, or set the offset to the start of the next line",
                    self.position, self.path
                )));
            }
            // The longest line may end in CRLF.
            wanted = (wanted * 4).min(MAX_LINE_BYTES + 2);
        }
    }

    fn check_length(&self, length: u64) -> Result<()> {
        if length < self.position {
            return Err(self.changed(&format!("it now has only {length} bytes")));
        }
        Ok(())
    }

    fn check_sample(&self, file: &File) -> Result<()> {
        if let Some(sample) = &self.sample
            && sample_at(file, sample.end).map_err(|error| self.unreadable(error))? != *sample
        {
            return Err(self.changed("what was read is no longer in it"));
        }
        Ok(())
    }

    fn changed(&self, sign: &str) -> Error {
        Error::fatal(format!(
            "{} was truncated or replaced after byte {} had been reached: {sign}. \
             Put the old file back, or stop the connector and reset its offsets to read this one from its start",
            self.path, self.position
        ))
    }

    fn unreadable(&self, error: io::Error) -> Error {
        let message = format!("cannot read {}: {error}", self.path);
        match error.kind() {
            ErrorKind::PermissionDenied => Error::denied(message),
            ErrorKind::NotADirectory | ErrorKind::InvalidFilename | ErrorKind::InvalidInput => {
                Error::fatal(message)
            }
            _ => Error::transient(message),
        }
    }
}

/// Fewer bytes if the file ends first.
fn read_at(mut file: &File, from: u64, length: usize) -> io::Result<Vec<u8>> {
    // Records keep this buffer alive, so it is no larger than what there is to read.
    let left = file.metadata()?.len().saturating_sub(from);
    let mut bytes = Vec::with_capacity(left.min(length as u64) as usize);
    file.seek(SeekFrom::Start(from))?;
    file.take(length as u64).read_to_end(&mut bytes)?;
    Ok(bytes)
}

fn sample_at(file: &File, end: u64) -> io::Result<Sample> {
    let from = end.saturating_sub(SAMPLE_BYTES as u64);
    Ok(Sample::of(&read_at(file, from, (end - from) as usize)?, end))
}

/// Of the line that holds the byte at `position`, which is above 0.
fn start_of_line(file: &File, position: u64) -> io::Result<u64> {
    let splits_crlf = read_at(file, position - 1, 2)? == b"\r\n";
    let mut end = position - u64::from(splits_crlf);
    while end > 0 {
        let from = end.saturating_sub(CHUNK_BYTES as u64);
        if let Some(at) = memrchr2(b'\n', b'\r', &read_at(file, from, (end - from) as usize)?) {
            return Ok(from + at as u64 + 1);
        }
        end = from;
    }
    Ok(0)
}
