//! A Parquet folder: its one schema, and which file each row goes to.

use std::collections::BTreeMap;
use std::io;
use std::path::{Path, PathBuf};
use std::time::Duration;

use offtake_codec::parquet;
use offtake_core::{Cut, EncodedBatch, Message, Step, now_millis};
use offtake_value::json::{self, Reader, Spelling};
use offtake_value::{Allowance, Converter, Datum, Declared, Schema, Type, Unit, Value, time};

use crate::parts;
use crate::pending::{self, Pending};
use crate::settings::{Partitioning, Rolling};

/// Each takes a file descriptor.
const MAX_PENDING: usize = 64;

pub struct Folder {
    path: PathBuf,
    /// `None` until its first rows come.
    schema: Option<Schema>,
    /// The oldest first.
    pending: Vec<Pending>,
}

/// A row that fits the folder.
pub struct Fitted {
    /// The start of its record of the service.
    pub unit: Cut,
    partition: String,
    json: String,
}

/// A step's rows, and the first misfit of each record of the service that has one.
pub type Sorted = (Vec<Fitted>, BTreeMap<Cut, String>);

impl Folder {
    pub fn open(path: &Path) -> io::Result<Self> {
        pending::finish_all(path)?;
        Ok(Self { path: path.into(), schema: parts::stored_schema(path)?, pending: Vec::new() })
    }

    pub fn sort(&mut self, step: &Step, partitioning: Option<&Partitioning>) -> Sorted {
        let (mut rows, mut misfits) = Sorted::default();
        let mut declared = Declared::default();
        for (parcel, message) in step.messages() {
            let schema = self.schema.get_or_insert_with(|| first_schema(step));
            let batch = &step.parcels[parcel];
            let unit = Cut {
                parcel,
                record: message.record.saturating_sub(batch.records[message.record].part as usize),
            };
            let described = declared.set(batch.messages.change(message).declared);
            match described.and_then(|()| {
                fit(batch, message, declared.schema.as_deref(), schema, partitioning)
            }) {
                Ok((partition, json)) => rows.push(Fitted { unit, partition, json }),
                Err(cause) => _ = misfits.entry(unit).or_insert(cause),
            }
        }
        (rows, misfits)
    }

    /// Writes the rows as finished files.
    pub fn add(&mut self, rows: &mut [Fitted], max_rows: usize) -> io::Result<()> {
        let Some(schema) = &self.schema else { return Ok(()) };
        rows.sort_by(|a, b| a.partition.cmp(&b.partition));
        for rows in
            rows.chunk_by(|a, b| a.partition == b.partition).flat_map(|own| own.chunks(max_rows))
        {
            parts::add(
                &self.path,
                &rows[0].partition,
                &parts::new_id(),
                schema,
                rows.iter().map(|row| Ok(&row.json)),
            )?;
        }
        Ok(())
    }

    /// Adds the rows to pending files, and finishes those that fill up.
    pub fn gather(&mut self, rows: &mut [Fitted], rolling: Rolling) -> io::Result<()> {
        let Some(schema) = self.schema.clone() else { return Ok(()) };
        rows.sort_by(|a, b| a.partition.cmp(&b.partition));
        for row in rows {
            let index = match self.pending.iter().position(|own| own.partition == row.partition) {
                Some(index) => index,
                None => {
                    if self.pending.len() >= MAX_PENDING {
                        self.finish(0)?;
                    }
                    self.pending.push(Pending::create(&self.path, &row.partition, &schema)?);
                    self.pending.len() - 1
                }
            };
            let pending = &mut self.pending[index];
            pending.push(&row.json);
            if pending.bytes >= rolling.bytes || pending.rows >= rolling.rows {
                self.finish(index)?;
            }
        }
        self.pending.iter_mut().try_for_each(Pending::sync)
    }

    /// Finishes the pending files of this age, and says how long until another can be, if any is left.
    pub fn finish_older(&mut self, age: Duration) -> io::Result<Option<Duration>> {
        while let Some(oldest) = self.pending.first() {
            match age.checked_sub(oldest.opened.elapsed()) {
                Some(wait) if !wait.is_zero() => return Ok(Some(wait)),
                _ => self.finish(0)?,
            }
        }
        Ok(None)
    }

    fn finish(&mut self, index: usize) -> io::Result<()> {
        self.pending[index].finish(&self.path)?;
        self.pending.remove(index);
        Ok(())
    }
}

fn text_of<'a>(batch: &'a EncodedBatch, message: &Message) -> &'a str {
    batch.messages.value(message).and_then(|value| str::from_utf8(value).ok()).unwrap_or_default()
}

fn first_schema(step: &Step) -> Schema {
    let mut messages =
        step.messages().map(|(parcel, message)| (&step.parcels[parcel], message)).peekable();
    let declared = messages.peek().and_then(|(batch, message)| {
        Schema::from_text(batch.messages.change(message).declared).ok()
    });
    match declared {
        Some(schema) => parquet::columns_for(&schema),
        None => parquet::infer(messages.map(|(batch, message)| text_of(batch, message))).0,
    }
}

/// The row's partition, and the row as the folder's schema has it.
fn fit(
    batch: &EncodedBatch,
    message: &Message,
    declared: Option<&Schema>,
    schema: &Schema,
    partitioning: Option<&Partitioning>,
) -> Result<(String, String), String> {
    let on_unknown = &|name: &str| Err(format!("it has the field {name:.100}, which they lack"));
    let (json, allowance) = (text_of(batch, message), &mut Allowance::for_payload());
    let row = match declared {
        Some(own) => {
            let row = Reader { spelling: Spelling::Exact, is_partial: true, on_unknown, allowance }
                .read(json, own)?;
            Converter { matches_tags: false, is_partial: false, on_unknown, allowance }
                .convert(&row, schema)
        }
        None => Reader { spelling: Spelling::Loose, is_partial: false, on_unknown, allowance }
            .read(json, schema),
    };
    let row = row.map_err(|cause| {
        format!("a row does not fit the schema of the folder's files: {cause}; declare the rows' types, and write to a new folder")
    })?;
    parquet::check(&row)?;
    let partition = partitioning.map(|own| partition_of(&row, message, own)).transpose()?;
    Ok((partition.unwrap_or_default(), json::to_exact_string(&row)))
}

fn partition_of(
    row: &Datum,
    message: &Message,
    partitioning: &Partitioning,
) -> Result<String, String> {
    // A query engine would show the folder's value in place of the row's.
    let is_hidden = |name: &&str| partitioning.layout.contains(name) && row.field(name).is_some();
    if let Some(name) = ["date", "hour"]
        .into_iter()
        .find(is_hidden)
        .filter(|name| partitioning.field.as_deref() != Some(name))
    {
        return Err(format!(
            "a row has the column {name}, as the folders do; rename it with row.mapping"
        ));
    }
    let nanos = match &partitioning.field {
        None => {
            Some(i128::from(message.timestamp.unwrap_or_else(now_millis)) * Unit::Millis.nanos())
        }
        Some(name) => row.field(name).and_then(|field| match &field.value {
            Value::Instant(nanos) if !matches!(field.kind, Type::Time(_)) => Some(*nanos),
            Value::String(text) => time::parse(text, &Type::Timestamp(Unit::Nanos)).ok(),
            _ => None,
        }),
    };
    let time = nanos
        .and_then(time::from_nanos)
        .ok_or("a row has no time in its destination.file.partition.field")?;
    Ok(time.format(partitioning.layout).to_string())
}
