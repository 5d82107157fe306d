//! The finished files of a Parquet folder. A Parquet file cannot be appended to, so each is written whole.

use std::fs::{self, File};
use std::io::{self, BufWriter};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use offtake_codec::parquet::{self, Writer};
use offtake_value::json::{Reader, Spelling};
use offtake_value::{Allowance, Schema};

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

/// What makes a file's name its own. Ids sort by time.
pub fn new_id() -> String {
    let micros = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_micros();
    format!("{micros:016}-{:08x}", fastrand::u32(..))
}

/// Writes rows, each in the exact JSON of `schema`, into `partition` within the folder. The file
/// gets its name only once it is whole.
pub fn add(
    folder: &Path,
    partition: &str,
    id: &str,
    schema: &Schema,
    rows: impl Iterator<Item = io::Result<impl AsRef<str>>>,
) -> io::Result<()> {
    // On a full disk, half a file must not keep the last of the space.
    write(&folder.join(UNFINISHED), schema, rows).inspect_err(|_| _ = repair(folder))?;
    let place = folder.join(partition);
    fs::create_dir_all(&place)?;
    fs::rename(folder.join(UNFINISHED), place.join(format!("part-{id}.parquet")))?;
    // A new file survives a power cut only once each folder on the way to it does.
    place
        .ancestors()
        .take_while(|own| own.starts_with(folder))
        .try_for_each(|own| File::open(own)?.sync_all())
}

fn write(
    path: &Path,
    schema: &Schema,
    rows: impl Iterator<Item = io::Result<impl AsRef<str>>>,
) -> io::Result<()> {
    let file = BufWriter::new(File::create(path)?);
    let mut writer = Writer::new(schema, file).map_err(io::Error::other)?;
    for row in rows {
        let (row, allowance) = (row?, &mut Allowance::for_payload());
        let mut reader = Reader {
            spelling: Spelling::Exact,
            is_partial: false,
            on_unknown: &|_| Ok(()),
            allowance,
        };
        reader
            .read(row.as_ref(), schema)
            .and_then(|row| writer.add(&row))
            .map_err(io::Error::other)?;
    }
    writer.finish().map_err(io::Error::other)?.into_inner()?.sync_all()
}

/// The schema of the folder's newest file, if it has one.
pub fn stored_schema(folder: &Path) -> io::Result<Option<Schema>> {
    let Some(path) = newest(folder)? else {
        return Ok(None);
    };
    let unreadable =
        |cause| io::Error::other(format!("its file {} cannot be read: {cause}", path.display()));
    parquet::schema_of(&File::open(&path)?).map(Some).map_err(unreadable)
}

fn newest(folder: &Path) -> io::Result<Option<PathBuf>> {
    let mut names = Vec::new();
    for entry in fs::read_dir(folder)? {
        names.extend(entry?.file_name().into_string());
    }
    names.sort_unstable();
    if let Some(name) =
        names.iter().rfind(|name| name.starts_with("part-") && name.ends_with(".parquet"))
    {
        return Ok(Some(folder.join(name)));
    }
    let partitions =
        names.iter().rev().filter(|name| name.starts_with("date=") || name.starts_with("hour="));
    partitions.map(|name| newest(&folder.join(name))).find_map(Result::transpose).transpose()
}
