//! CSV input. Every field is text, since only the destination knows the columns' types.

use csv::{ReaderBuilder, StringRecord};
use offtake_core::config::{Config, Problems};
use offtake_core::{Medium, Position};
use offtake_format::Unfit;
use serde_json::Value;

use crate::keys::{self, character};
use crate::row::{Emit, Row};

pub struct CsvInput {
    dialect: Box<ReaderBuilder>,
    has_header: bool,
    /// A table takes fields by position whatever the header says, as in Feldera.
    header_gives_names: bool,
    trims_fields: bool,
    trims_header: bool,
    columns: Vec<String>,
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
            .flexible(config.flag(&keys::FLEXIBLE));
        let columns: Vec<_> =
            config.list(&keys::INPUT_COLUMNS).into_iter().map(str::to_owned).collect();
        Some(Self {
            dialect,
            has_header: config.flag(&keys::HEADERS),
            header_gives_names: columns.is_empty() && medium != Medium::Table,
            trims_fields: matches!(config.choice(&keys::TRIM), "fields" | "all"),
            trims_header: matches!(config.choice(&keys::TRIM), "headers" | "all"),
            columns,
        })
    }

    pub fn parse(&self, payload: &str, position: &Position, emit: &mut Emit) -> Result<(), Unfit> {
        let mut lines = self.dialect.from_reader(payload.as_bytes()).into_records().peekable();
        let mut names: Vec<&str> = self.columns.iter().map(String::as_str).collect();
        let header = lines.next_if(|_| self.has_header).map(|line| read(line, self.trims_header));
        let header = header.transpose()?;
        if let Some(header) = &header {
            // Taking a lone row for a header would drop it without a trace.
            if lines.peek().is_none()
                && *position != Position::Index(0)
                && !header.iter().eq(names.iter().copied())
            {
                return Err(
                    "the payload is one line, which input.format.headers=true would skip".into()
                );
            }
            if self.header_gives_names {
                names = header.iter().collect();
            }
        }
        for line in lines {
            let line = read(line, self.trims_fields)?;
            let fields = line.iter().map(Value::from);
            let row: Value = match names.is_empty() {
                true => fields.collect(),
                false => names.iter().copied().zip(fields).collect(),
            };
            emit(Row { json: &row.to_string(), is_delete: false })?;
        }
        Ok(())
    }
}

fn read(line: csv::Result<StringRecord>, trims: bool) -> Result<StringRecord, Unfit> {
    let mut line = line.map_err(|error| format!("the payload is not CSV ({error})"))?;
    if trims {
        line.trim();
    }
    Ok(line)
}
