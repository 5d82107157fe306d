//! Puts rows into a table and takes them out, in bulk and in order. Values are always bound.

use std::collections::HashSet;

use offtake_core::{Error, Result};
use offtake_sql::{Cell, Dialect, Kind, OnDuplicate, Table, Value};

use crate::Database;
use crate::slice::Row;

const MAX_ROWS: usize = 1024;
/// SQLite's limit, which is the lowest.
const MAX_PARAMETERS: usize = 32_766;
const ENOUGH_BYTES: usize = 512 << 10;

pub struct Writer {
    table: Table,
    verb: &'static str,
    on_duplicate: String,
    /// PostgreSQL refuses to update one row twice in a statement.
    needs_distinct_keys: bool,
}

/// Divides `items` into lengths that are powers of two, so that few statements are prepared.
pub fn chunks<T>(mut items: &[T], most: usize) -> impl Iterator<Item = &[T]> {
    std::iter::from_fn(move || items.split_off(..1 << items.len().min(most).checked_ilog2()?))
}

fn set_columns(cells: &[Cell]) -> Vec<usize> {
    (0..cells.len()).filter(|index| cells[*index].is_some()).collect()
}

impl Writer {
    pub fn new(table: Table, policy: &OnDuplicate) -> Result<Self> {
        let (verb, on_duplicate) = policy.clauses(&table).map_err(Error::fatal)?;
        let needs_distinct_keys =
            table.dialect == Dialect::Postgres && on_duplicate.contains("DO UPDATE");
        Ok(Self { table, verb, on_duplicate, needs_distinct_keys })
    }

    /// Returns how many of the rows to insert had no effect.
    pub async fn write(&self, database: &mut Database, rows: &[Row<'_>]) -> Result<u64> {
        let alike = |a: &Row, b: &Row| {
            a.is_delete == b.is_delete
                && a.cells.iter().zip(b.cells).all(|(a, b)| a.is_some() == b.is_some())
        };
        let mut ignored = 0;
        for run in rows.chunk_by(alike) {
            let cells: Vec<_> = run.iter().map(|row| row.cells).collect();
            if run[0].is_delete {
                for row in cells {
                    self.delete(database, row).await?;
                }
            } else {
                ignored += self.insert(database, &cells).await?;
            }
        }
        Ok(ignored)
    }

    /// The rows all set the same columns.
    async fn insert(&self, database: &mut Database, mut rows: &[&[Cell]]) -> Result<u64> {
        let columns = set_columns(rows[0]);
        let target = format!("{} ({})", self.table.quoted(), self.table.column_list(&columns));
        if self.on_duplicate.is_empty() && database.copy(&target, rows).await? {
            return Ok(0);
        }
        let mut ignored = 0;
        let (mut sql, mut sql_is_for) = (String::new(), 0);
        while !rows.is_empty() {
            let (chunk, rest) = rows.split_at(self.statement_length(rows, columns.len()));
            if sql_is_for != chunk.len() {
                let values = self.markers(chunk.len(), columns.len());
                sql = format!("{} INTO {target} VALUES {values} {}", self.verb, self.on_duplicate);
                sql_is_for = chunk.len();
            }
            let mut parameters = Vec::with_capacity(chunk.len() * columns.len());
            chunk.iter().for_each(|row| parameters.extend(row.iter().flatten().cloned()));
            ignored += (chunk.len() as u64)
                .saturating_sub(database.call(&sql, parameters).await?.affected);
            rows = rest;
        }
        Ok(ignored)
    }

    /// How many of `rows` the next statement takes: a power of two.
    fn statement_length(&self, rows: &[&[Cell]], width: usize) -> usize {
        let (mut bytes, mut keys) = (0, HashSet::new());
        let fits = |row: &&&[Cell]| {
            bytes += row.iter().flatten().map(Value::size).sum::<usize>();
            let key = || {
                self.table
                    .key
                    .iter()
                    .map(|index| row[*index].as_ref()?.display())
                    .collect::<Option<Vec<_>>>()
            };
            bytes <= ENOUGH_BYTES
                && (!self.needs_distinct_keys || key().is_none_or(|key| keys.insert(key)))
        };
        let count =
            rows.iter().take(MAX_ROWS.min(MAX_PARAMETERS / width.max(1))).take_while(fits).count();
        1 << count.max(1).ilog2()
    }

    fn markers(&self, rows: usize, width: usize) -> String {
        let row = |row: usize| {
            let markers: Vec<_> =
                (0..width).map(|cell| self.table.dialect.parameter(row * width + cell)).collect();
            format!("({})", markers.join(","))
        };
        (0..rows).map(row).collect::<Vec<_>>().join(",")
    }

    /// Removes the row with this key. Without a key, it removes one row that is equal in all it sets.
    async fn delete(&self, database: &mut Database, row: &[Cell]) -> Result<()> {
        let table = &self.table;
        let is_given = |index: &usize| row[*index].as_ref().is_some_and(|value| !value.is_null());
        let has_key = !table.key.is_empty() && table.key.iter().all(is_given);
        let (mut tests, mut parameters) = (Vec::new(), Vec::new());
        for index in if has_key { table.key.clone() } else { set_columns(row) } {
            let (column, marker) =
                (table.quoted_column(index), table.dialect.parameter(parameters.len()));
            tests.push(match (table.dialect, table.columns[index].kind) {
                _ if !is_given(&index) => format!("{column} IS NULL"),
                (Dialect::Postgres, Kind::Json) => format!("{column}::jsonb = {marker}"),
                // The column's collation may take "a" and "A " for equal.
                (Dialect::MySql, Kind::Text) if !has_key => {
                    format!("CONVERT({column} USING utf8mb4) = BINARY {marker}")
                }
                _ => format!("{column} = {marker}"),
            });
            parameters.extend(row[index].clone().filter(|value| !value.is_null()));
        }
        let (name, test) = (table.quoted(), tests.join(" AND "));
        let one = |identity| {
            format!("({identity}) = (SELECT {identity} FROM {name} WHERE {test} LIMIT 1)")
        };
        let condition = match table.dialect {
            _ if has_key => test.clone(),
            Dialect::MySql => format!("{test} LIMIT 1"),
            Dialect::Sqlite => one("_rowid_"),
            Dialect::Postgres => one("tableoid, ctid"),
        };
        database.call(&format!("DELETE FROM {name} WHERE {condition}"), parameters).await.map(drop)
    }
}
