//! CSV input. Every field is text, since only the destination knows the columns' types.

use std::fmt::Display;
use std::io::{Cursor, SeekFrom};
use std::sync::{Mutex, Once};

use crate::{EncodeError, Failure};
use csv::{Reader, ReaderBuilder, StringRecord};
use offtake_core::config::{Config, Problems};
use offtake_core::{Medium, Position, lock};

use super::insert;
use crate::rows::keys::{self, character};
use crate::rows::row::Emit;

pub struct CsvInput {
    dialect: Box<ReaderBuilder>,
    /// Building a reader's tables costs far more than reading a short payload, so readers are reused.
    idle: Mutex<Vec<Reader<Cursor<Vec<u8>>>>>,
    is_flexible: bool,
    has_header: bool,
    /// A table takes fields by position whatever the header says, as in Feldera, unless a schema names them.
    header_gives_names: bool,
    trims_fields: bool,
    trims_header: bool,
    columns: Vec<String>,
    surplus_warning: Once,
}

impl CsvInput {
    pub fn plan(config: &Config, medium: Medium, problems: &mut Problems) -> Option<Self> {
        let [delimiter, quote, escape, comment] =
            [keys::INPUT_DELIMITER, keys::QUOTE, keys::ESCAPE, keys::COMMENT]
                .map(|key| character(config, &key, problems));
        let mut dialect = Box::new(ReaderBuilder::new());
        dialect
            .has_headers(false)
            .delimiter(delimiter?)
            .quote(quote?)
            .escape(escape)
            .comment(comment)
            .double_quote(config.flag(&keys::DOUBLE_QUOTE))
            .quoting(config.flag(&keys::QUOTING))
            .flexible(true);
        let columns: Vec<_> =
            config.list(&keys::INPUT_COLUMNS).into_iter().map(str::to_owned).collect();
        Some(Self {
            dialect,
            idle: Mutex::default(),
            is_flexible: config.flag(&keys::FLEXIBLE),
            has_header: config.flag(&keys::HEADERS),
            header_gives_names: columns.is_empty()
                && (medium != Medium::Table || config.is_set(&keys::schema_key(config))),
            trims_fields: matches!(config.choice(&keys::TRIM), "fields" | "all"),
            trims_header: matches!(config.choice(&keys::TRIM), "headers" | "all"),
            columns,
            surplus_warning: Once::new(),
        })
    }

    pub fn parse(
        &self,
        payload: &str,
        position: &Position,
        emit: &mut Emit,
    ) -> Result<(), Failure> {
        let idle = lock(&self.idle).pop();
        let mut reader = idle.unwrap_or_else(|| self.dialect.from_reader(Cursor::default()));
        // The reader takes the end of its input for a closing quote. A line that is whole ends at the
        // first of these line feeds, so only one with an open quote is read to the very end.
        let padded = [payload.as_bytes(), b"\n\n"].concat();
        let end = padded.len() as u64;
        *reader.get_mut() = Cursor::new(padded);
        reader.seek_raw(SeekFrom::Start(0), csv::Position::new()).map_err(not_csv)?;
        let mut records = reader.records();
        let lines = std::iter::from_fn(|| {
            let line = records.next()?.map_err(not_csv);
            let is_open = records.reader().position().byte() == end;
            Some(if is_open { Err(not_csv("it ends inside a quoted field")) } else { line })
        });
        let outcome = self.parse_lines(lines, position, emit);
        lock(&self.idle).push(reader);
        outcome
    }

    fn parse_lines(
        &self,
        lines: impl Iterator<Item = Result<StringRecord, EncodeError>>,
        position: &Position,
        emit: &mut Emit,
    ) -> Result<(), Failure> {
        let mut lines = lines.peekable();
        let mut names: Vec<&str> = self.columns.iter().map(String::as_str).collect();
        let header = lines.next_if(|_| self.has_header).map(|line| read(line, self.trims_header));
        let header = header.transpose()?;
        if let Some(header) = &header {
            // Taking a lone row for a header would drop it without a trace.
            let is_surely_a_header = *position == Position::Index(0) || *header == names;
            if lines.peek().is_none() && !is_surely_a_header {
                return Err(
                    "the payload is one line, which input.format.headers=true would skip".into()
                );
            }
            if self.header_gives_names {
                names = header.iter().collect();
            }
        }
        let mut width = header.as_ref().map(StringRecord::len);
        for line in lines {
            let line = read(line, self.trims_fields)?;
            if !self.is_flexible && *width.get_or_insert(line.len()) != line.len() {
                return Err(not_csv(
                    "its lines differ in length, and input.format.flexible is false",
                )
                .into());
            }
            if !names.is_empty() && line.iter().skip(names.len()).any(|field| !field.is_empty()) {
                let surplus = format!(
                    "a line has {} fields, and only {} have names",
                    line.len(),
                    names.len()
                );
                // The config may name only the first few on purpose.
                if self.columns.is_empty() {
                    return Err(format!("{surplus}; name them all in input.format.columns").into());
                }
                self.surplus_warning.call_once(|| {
                    tracing::warn!("{surplus} in input.format.columns; the rest are left out")
                });
            }
            insert(&names, &line, emit)?;
        }
        Ok(())
    }
}

fn read(line: Result<StringRecord, EncodeError>, trims: bool) -> Result<StringRecord, EncodeError> {
    let mut line = line?;
    if trims {
        line.trim();
    }
    Ok(line)
}

fn not_csv(cause: impl Display) -> EncodeError {
    format!("the payload is not CSV ({cause})")
}
