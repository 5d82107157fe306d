//! The mapping list, `SET` and `WHERE`, before they meet a table.

use std::fmt;

use offtake_core::config::{Config, Key, Problems};
use sqlparser::tokenizer::Token;

use crate::cursor::{Cursor, Parsed};
use crate::expression::{Expr, Name};
use crate::{Dialect, Value, keys};

/// The keys that lead to a part of a document; none for the whole.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Path(pub Vec<String>);

impl Path {
    fn parse(cursor: &mut Cursor) -> Parsed<Self> {
        if cursor.eat("%") && !cursor.eat("::") {
            return Ok(Self::default());
        }
        let key = |cursor: &mut Cursor| match cursor.peek() {
            Token::SingleQuotedString(_) => cursor.string(),
            _ => cursor.name(),
        };
        cursor.separated("::", key).map(Self)
    }

    pub fn child(&self, key: &str) -> Self {
        Self([&self.0[..], &[key.to_owned()]].concat())
    }
}

impl fmt::Display for Path {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        // A payload's key must not read as a secret reference once it is in a config.
        let spell = |key: &String| match key.contains('{') {
            true => {
                format!("'{}'", key.replace('\\', r"\\").replace('\'', r"\'").replace('{', r"\{"))
            }
            false => Dialect::MySql.quote(key),
        };
        match self.0.is_empty() {
            true => f.write_str("%"),
            false => f.write_str(&self.0.iter().map(spell).collect::<Vec<_>>().join("::")),
        }
    }
}

pub struct Entry {
    pub target: Name,
    pub path: Path,
    pub default: Option<Value>,
}

#[derive(Default)]
pub struct Mapping {
    pub(crate) entries: Vec<Entry>,
    pub(crate) assignments: Vec<(String, Expr<Name>)>,
    pub(crate) filter: Option<Expr<Name>>,
    /// The object whose fields go to the columns of their names.
    pub(crate) fields: Option<Path>,
}

/// Parses `key`'s value, if it has one.
pub fn read_key<T>(
    config: &Config,
    key: &Key,
    problems: &mut Problems,
    parse: impl FnOnce(&mut Cursor) -> Parsed<T>,
) -> Option<T> {
    Cursor::whole(config.text(key)?, parse).map_err(|error| problems.error(key.name, error)).ok()
}

impl Mapping {
    pub fn read(config: &Config, problems: &mut Problems) -> Self {
        let mut mapping = Self::default();
        read_key(config, &keys::MAPPING, problems, |cursor| mapping.parse_entries(cursor));
        read_key(config, &keys::SET, problems, |cursor| mapping.parse_assignments(cursor));
        read_key(config, &keys::WHERE, problems, |cursor| mapping.parse_filter(cursor));
        let by_name = read_key(config, &keys::FIELDS, problems, Path::parse);
        mapping.fields = by_name.or_else(|| mapping.entries.is_empty().then(Path::default));
        mapping
    }

    pub(crate) fn parse_entries(&mut self, cursor: &mut Cursor) -> Parsed<()> {
        self.entries = cursor.separated(",", |cursor| {
            let target = Name::parse(cursor)?;
            cursor.expect("< -").map_err(|_| cursor.expected("<-"))?;
            let path = Path::parse(cursor)?;
            let default = cursor.eat("DEFAULT").then(|| Expr::constant(cursor)).transpose()?;
            Ok(Entry { target, path, default })
        })?;
        Ok(())
    }

    pub(crate) fn parse_assignments(&mut self, cursor: &mut Cursor) -> Parsed<()> {
        self.assignments = assignments(cursor, |cursor| {
            Expr::parse(cursor, |name| match name {
                Name::Column(name) => Err(format!(
                    "SET cannot read the column {name}; map its value to a variable, as (@v <- path)"
                )),
                _ => self.allows(name),
            })
        })?;
        Ok(())
    }

    pub(crate) fn parse_filter(&mut self, cursor: &mut Cursor) -> Parsed<()> {
        self.filter = Some(Expr::parse(cursor, |name| self.allows(name))?);
        Ok(())
    }

    fn allows(&self, name: &Name) -> Parsed<()> {
        match name {
            Name::Variable(text) if !self.entries.iter().any(|entry| entry.target == *name) => {
                Err(format!("the mapping list does not set {text}"))
            }
            Name::Incoming(_) => Err("VALUES() is for ON DUPLICATE KEY UPDATE".into()),
            _ => Ok(()),
        }
    }
}

/// `column = value, ...`.
pub fn assignments<T>(
    cursor: &mut Cursor,
    mut value: impl FnMut(&mut Cursor) -> Parsed<T>,
) -> Parsed<Vec<(String, T)>> {
    cursor.separated(",", |cursor| {
        let column = cursor.name()?;
        cursor.expect("=")?;
        Ok((column, value(cursor)?))
    })
}
