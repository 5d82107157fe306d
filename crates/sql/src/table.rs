//! A table's columns, and what a value must be to go into one.

use bigdecimal::{RoundingMode, ToPrimitive};

use crate::expression::time;
use crate::{Dialect, EncodeError, Node, Value};

/// The digits that survive SQLite's conversion of a DECIMAL to a float.
pub(crate) const FLOAT_DIGITS: u64 = 15;

#[derive(Clone, Debug)]
pub struct Table {
    pub dialect: Dialect,
    pub name: String,
    pub columns: Vec<Column>,
    /// The columns of its primary key, or else of a unique one; empty if it has neither.
    pub key: Vec<usize>,
}

#[derive(Clone, Debug)]
pub struct Column {
    pub name: String,
    pub kind: Kind,
    /// The database has a value for it when a row has none.
    pub has_default: bool,
    /// The database computes it, and refuses any other value.
    pub is_generated: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Bool,
    Integer,
    /// `size` is the precision and the scale.
    Decimal {
        size: Option<(i64, i64)>,
        kept_as_float: bool,
    },
    Float,
    Text,
    Json,
    Bytes,
    Timestamp,
    /// The database alone judges the value.
    Other,
}

impl Table {
    /// The column of exactly this name, or else the first that differs only by case.
    pub fn position(&self, name: &str) -> Option<usize> {
        let names = || self.columns.iter().map(|column| &column.name);
        let folded = || names().position(|own| own.to_lowercase() == name.to_lowercase());
        names().position(|own| own == name).or_else(folded)
    }

    pub fn find(&self, name: &str) -> Result<usize, String> {
        self.position(name).ok_or_else(|| {
            let names: Vec<_> = self.columns.iter().map(|column| column.name.as_str()).collect();
            format!("table {} has no column {name}; it has {}", self.name, names.join(", "))
        })
    }

    pub fn quoted(&self) -> String {
        self.dialect.quote_table(&self.name)
    }

    pub fn quoted_column(&self, index: usize) -> String {
        self.dialect.quote(&self.columns[index].name)
    }

    pub fn column_list(&self, indexes: &[usize]) -> String {
        indexes.iter().map(|index| self.quoted_column(*index)).collect::<Vec<_>>().join(", ")
    }
}

impl Kind {
    pub fn of(declared: &str, dialect: Dialect) -> Self {
        let declared = declared.to_ascii_uppercase();
        let parts = || declared.split(|c: char| !c.is_ascii_alphanumeric());
        let mut sizes = parts().filter_map(|part| part.parse().ok());
        match parts().next().unwrap_or_default() {
            _ if declared.ends_with(']') => Self::Other,
            "BOOL" | "BOOLEAN" => Self::Bool,
            "TINYINT" | "SMALLINT" | "MEDIUMINT" | "INT" | "INTEGER" | "BIGINT" => Self::Integer,
            "DECIMAL" | "NUMERIC" => Self::Decimal {
                size: sizes.next().map(|precision| (precision, sizes.next().unwrap_or(0))),
                kept_as_float: dialect == Dialect::Sqlite && !declared.contains("TEXT"),
            },
            "FLOAT" | "REAL" | "DOUBLE" => Self::Float,
            "JSON" | "JSONB" => Self::Json,
            "DATETIME" | "TIMESTAMP" => Self::Timestamp,
            word if word.contains("CHAR") || word.ends_with("TEXT") => Self::Text,
            word if word.ends_with("BLOB") || word.ends_with("BINARY") || word == "BYTEA" => {
                Self::Bytes
            }
            _ => Self::Other,
        }
    }

    /// `value` as a column of this kind stores it. SQLite would take anything, so checking here is
    /// what makes all databases agree.
    pub(crate) fn fit(self, value: Value, dialect: Dialect) -> Result<Value, EncodeError> {
        use Value::*;
        Ok(match (self, value) {
            (_, Null) => Null,
            (Self::Bool, value @ Bool(_))
            | (Self::Integer, value @ Int(_))
            | (Self::Text, value @ Text(_))
            | (Self::Json, value @ Json(_))
            | (Self::Bytes, value @ Bytes(_)) => value,
            (Self::Bool, value) => match value.text()?.trim().to_ascii_lowercase().as_str() {
                "1" | "true" | "t" => Bool(true),
                "0" | "false" | "f" => Bool(false),
                _ => return Err("the value is not a boolean".into()),
            },
            (Self::Integer, value) => integer(&value, dialect)?,
            (Self::Decimal { size, kept_as_float }, value) => decimal(&value, size, kept_as_float)?,
            (Self::Float, value) => Float(value.float()?),
            (Self::Json, Bool(value)) => Json(value.to_string()),
            (Self::Json, value) => {
                let text = value.text()?;
                Node::parse(&text).ok_or("the value is not JSON")?;
                Json(text.into_owned())
            }
            // Row formats write binary data as an array of byte numbers.
            (Self::Bytes, Json(text)) => {
                Bytes(serde_json::from_str(&text).unwrap_or_else(|_| text.into_bytes()))
            }
            (Self::Bytes, value) => Bytes(value.bytes().into_owned()),
            (Self::Timestamp, value) => time::show(time::parse(&value)?),
            (Self::Other, value @ Decimal(_)) if dialect == Dialect::Sqlite => {
                decimal(&value, None, true).unwrap_or(value)
            }
            (Self::Other, value) if dialect == Dialect::Sqlite => value,
            (Self::Text | Self::Other, value) => Text(value.text()?.into_owned()),
        })
    }
}

fn integer(value: &Value, dialect: Dialect) -> Result<Value, EncodeError> {
    let number = value.exact()?;
    if !number.is_integer() {
        return Err("the number has a fraction".into());
    }
    match Value::from(number.with_scale(0)) {
        // Only MySQL has integers beyond 63 bits.
        Value::Decimal(_) if dialect != Dialect::MySql => Err("the number is out of range".into()),
        whole => Ok(whole),
    }
}

pub(crate) fn decimal(
    value: &Value,
    size: Option<(i64, i64)>,
    kept_as_float: bool,
) -> Result<Value, EncodeError> {
    let mut number = value.exact()?;
    if let Some((precision, scale)) = size {
        number = number.with_scale_round(scale.min(1000), RoundingMode::HalfUp);
        if number.digits() as i64 > precision {
            return Err("the number is out of range".into());
        }
    }
    match number.to_i64().filter(|_| number.is_integer()) {
        _ if !kept_as_float => Ok(number.into()),
        Some(whole) => Ok(Value::Int(whole)),
        None if number.normalized().digits() <= FLOAT_DIGITS => {
            Value::from(number).float().map(Value::Float)
        }
        None => Err(format!(
            "SQLite would round the number to {FLOAT_DIGITS} digits; declare the column as DECIMAL TEXT"
        )),
    }
}
