//! A folder of Parquet files. A Parquet file cannot be appended to, so each buffer is its own.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::Path;
use std::time::{Duration, SystemTime};

/// The least time between a task's writes, so that a trickle does not make a file of each record.
pub const INTERVAL: Duration = Duration::from_secs(1);
/// Readers of a folder pass over names that begin with a dot.
const UNFINISHED: &str = ".unfinished";

pub fn open(folder: &Path) -> io::Result<File> {
    if folder.exists() && !folder.is_dir() {
        return Err(io::Error::other("it is a file, and Parquet output needs a folder of its own"));
    }
    fs::create_dir_all(folder)?;
    File::open(folder)
}

/// Whether there was an unfinished file to remove.
pub fn repair(folder: &Path) -> bool {
    fs::remove_file(folder.join(UNFINISHED)).is_ok()
}

/// The file gets its name only once it is whole. Names sort by time.
pub fn add(folder: &Path, content: &[u8]) -> io::Result<()> {
    let mut file = File::create(folder.join(UNFINISHED))?;
    file.write_all(content)?;
    file.sync_all()?;
    let micros = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_micros();
    let name = format!("part-{micros:016}-{:08x}.parquet", fastrand::u32(..));
    fs::rename(folder.join(UNFINISHED), folder.join(name))?;
    File::open(folder)?.sync_all()
}
