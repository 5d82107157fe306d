//! The columns of CSV and Parquet output: declared in the config, or found in the rows.

use std::collections::HashMap;

use offtake_core::config::{Config, Problems};
use serde_json::value::RawValue;

use crate::rows::keys;
use crate::rows::row::{Cells, text_of};

/// Beyond this, a double no longer holds every whole number.
const EXACT_IN_A_DOUBLE: u64 = 1 << 53;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Type {
    Boolean,
    Bigint,
    Double,
    String,
}

impl Type {
    const NAMES: [(&str, Self); 4] = [
        ("boolean", Self::Boolean),
        ("bigint", Self::Bigint),
        ("double", Self::Double),
        ("string", Self::String),
    ];

    /// Whether a column of this type takes `value`, which may be quoted, as CSV's fields are.
    pub fn takes(self, value: &RawValue) -> bool {
        let text = text_of(value);
        match self {
            Self::String => true,
            // How CSV spells a null.
            _ if matches!(&*text, "" | "NULL" | "null") => true,
            Self::Boolean => text.parse::<bool>().is_ok(),
            Self::Bigint => text.parse::<i64>().is_ok(),
            Self::Double => text.parse().is_ok_and(f64::is_finite),
        }
    }

    /// The narrowest type that holds each of these JSON texts.
    fn of<'a>(values: impl Iterator<Item = &'a str> + Clone) -> Self {
        let is_double = |text: &str| match text.contains(['.', 'e', 'E']) {
            true => text.parse().is_ok_and(f64::is_finite),
            false => text.parse().is_ok_and(|whole: i64| whole.unsigned_abs() <= EXACT_IN_A_DOUBLE),
        };
        let all = |fits: fn(&str) -> bool| values.clone().all(fits);
        match values.clone().next() {
            Some(_) if all(|text| text.parse::<bool>().is_ok()) => Self::Boolean,
            Some(_) if all(|text| text.parse::<i64>().is_ok()) => Self::Bigint,
            Some(_) if all(is_double) => Self::Double,
            _ => Self::String,
        }
    }
}

#[derive(Clone, Debug)]
pub struct Column {
    pub name: String,
    pub kind: Type,
}

/// A column, and its value in each row.
pub type Filled<'a> = (Column, Vec<Option<&'a RawValue>>);

pub fn declared(config: &Config, problems: &mut Problems) -> Vec<Column> {
    let mut columns: Vec<Column> = Vec::new();
    for entry in config.list(&keys::OUTPUT_COLUMNS) {
        let (name, kind) = entry.rsplit_once(':').unwrap_or((entry, "string"));
        let name = name.trim().to_owned();
        let kind = Type::NAMES.iter().find(|(known, _)| known.eq_ignore_ascii_case(kind.trim()));
        match kind {
            Some(&(_, kind)) if columns.iter().all(|column| column.name != name) => {
                columns.push(Column { name, kind })
            }
            _ => problems.invalid(
                config,
                &keys::OUTPUT_COLUMNS,
                "distinct names, each alone or with :boolean, :bigint, :double or :string",
            ),
        }
    }
    columns
}

/// Turns rows into columns. With none declared, each name in any row is one.
pub fn transpose<'a>(declared: &[Column], rows: &[Cells<'a>]) -> Vec<Filled<'a>> {
    if !declared.is_empty() {
        let values = |name| rows.iter().map(|row| row.get(name)).collect();
        return declared.iter().map(|column| (column.clone(), values(&column.name))).collect();
    }
    let mut places = HashMap::new();
    let mut found: Vec<(&str, Vec<Option<&RawValue>>)> = Vec::new();
    for (number, row) in rows.iter().enumerate() {
        for (name, value) in &row.0 {
            let place = *places.entry(name).or_insert_with(|| {
                found.push((name, vec![None; rows.len()]));
                found.len() - 1
            });
            found[place].1[number] = Some(*value).filter(|value| value.get() != "null");
        }
    }
    let typed = |(name, values): (&str, Vec<Option<&'a RawValue>>)| {
        let kind = Type::of(values.iter().flatten().map(|value| value.get()));
        (Column { name: name.to_owned(), kind }, values)
    };
    found.into_iter().map(typed).collect()
}
