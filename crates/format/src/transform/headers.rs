//! Transforms that add and remove headers.

use offtake_core::config::{Config, Key, Problems};

use super::{Settings, Transform, literal, names, text_or_blank};
use crate::EncodeError;
use crate::data::{Header, Side, SourceRecord};

const HEADERS: Key = Key::list("headers", "The headers' names.").required();

pub struct DropHeaders(Vec<String>);

impl Settings for DropHeaders {
    const KEYS: &[Key] = &[HEADERS];

    fn read(config: &Config, _: &mut Problems) -> Option<Self> {
        Some(Self(names(config, &HEADERS)))
    }
}

impl Transform for DropHeaders {
    fn apply<'a>(&'a self, record: &mut SourceRecord<'a>, _: Side) -> Result<(), EncodeError> {
        record.headers.retain(|(name, _)| !self.0.iter().any(|dropped| dropped == name));
        Ok(())
    }

    fn rewrites(&self, _: Side) -> Option<Side> {
        None
    }
}

const HEADER: Key = Key::text("header", "The header's name.").required();
const LITERAL: Key = Key::text("value.literal", "The header's value.");

pub struct InsertHeader(String, Header<'static>);

impl Settings for InsertHeader {
    const KEYS: &[Key] = &[HEADER, LITERAL];

    fn read(config: &Config, problems: &mut Problems) -> Option<Self> {
        let Some(text) = text_or_blank(config, &LITERAL) else {
            problems.error(LITERAL.name, "is required");
            return None;
        };
        let value = literal::parse(text);
        if let Some(surprise) = literal::surprise(text, &value) {
            problems.warn(LITERAL.name, surprise);
        }
        Some(Self(config.string(&HEADER)?, value))
    }
}

impl Transform for InsertHeader {
    fn apply<'a>(&'a self, record: &mut SourceRecord<'a>, _: Side) -> Result<(), EncodeError> {
        record.headers.push((&self.0, self.1.clone()));
        Ok(())
    }

    fn rewrites(&self, _: Side) -> Option<Side> {
        None
    }
}

const FIELDS: Key = Key::list("fields", "The fields to take, one for each header.").required();
const OPERATION: Key =
    Key::choice("operation", &["move", "copy"], "Whether the fields stay.").required();

pub struct HeaderFrom {
    fields: Vec<String>,
    headers: Vec<String>,
    moves: bool,
}

impl Settings for HeaderFrom {
    const KEYS: &[Key] = &[FIELDS, HEADERS, OPERATION];

    fn read(config: &Config, problems: &mut Problems) -> Option<Self> {
        let (fields, headers) = (names(config, &FIELDS), names(config, &HEADERS));
        if fields.len() != headers.len() {
            problems.invalid(config, &HEADERS, "as many names as `fields` has");
        }
        Some(Self { fields, headers, moves: config.choice(&OPERATION) == "move" })
    }
}

impl Transform for HeaderFrom {
    fn apply<'a>(&'a self, record: &mut SourceRecord<'a>, side: Side) -> Result<(), EncodeError> {
        record.side(side).fields()?;
        for (field, header) in self.fields.iter().zip(&self.headers) {
            let value = record.side(side).field(field).cloned();
            let value = value.ok_or_else(|| format!("there is no field {field:?}"))?;
            record.headers.push((header, Header::Typed(value)));
        }
        if self.moves {
            let is_taken = |name: &str| self.fields.iter().any(|taken| taken == name);
            record.side(side).fields()?.retain(|(name, _)| !is_taken(name));
        }
        Ok(())
    }

    fn rewrites(&self, side: Side) -> Option<Side> {
        self.moves.then_some(side)
    }
}
