//! Reads a table's columns and keys from the database's catalog, and adds columns.

mod mysql;
mod postgres;
mod sqlite;

use offtake_core::{Error, Result};
use offtake_sql::{Dialect, Table};

use crate::Database;
use crate::driver::optional;

/// Which foreign keys to look for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Referrer {
    Itself,
    Any,
}

/// A table's schema, if its name has one, and the rest.
fn split(name: &str) -> (Option<&str>, &str) {
    name.split_once('.').map_or((None, name), |(schema, bare)| (Some(schema), bare))
}

/// Adds the keys that `parts` list: for each of an index's columns in turn, the index's name and the
/// column's. An index with a part that is no column cannot name a row.
fn add_keys(table: &mut Table, parts: &[[String; 2]]) {
    for index in parts.chunk_by(|one, other| one[0] == other[0]) {
        let position =
            |[_, name]: &[String; 2]| table.columns.iter().position(|column| column.name == *name);
        match index.iter().map(position).collect::<Option<Vec<_>>>() {
            Some(key) if table.keys.contains(&key) => {}
            Some(key) => table.keys.push(key),
            None => table.has_other_keys = true,
        }
    }
}

impl Database {
    /// `None` if there is no such table or view.
    pub async fn describe(&mut self, name: &str) -> Result<Option<Table>> {
        let mut table = Table::new(self.dialect, name);
        match self.dialect {
            Dialect::Sqlite => sqlite::describe(self, &mut table).await?,
            Dialect::Postgres => postgres::describe(self, &mut table).await?,
            _ => mysql::describe(self, &mut table).await?,
        }
        // The table under a view may have a default for it.
        table.columns.iter_mut().for_each(|column| column.has_default |= table.is_view);
        Ok((!table.columns.is_empty()).then_some(table))
    }

    pub async fn table(&mut self, name: &str) -> Result<Table> {
        if let Some(table) = self.describe(name).await? {
            return Ok(table);
        }
        let advice = "create it, or use CREATE INFERRED PIPELINE";
        // The catalog hides a table from a user who has no right to it.
        let table = Table::new(self.dialect, name);
        let checked = match self.dialect {
            Dialect::Sqlite => Ok(()),
            Dialect::Postgres => postgres::check_schemas(self, name).await,
            _ => self.run(&format!("SELECT 1 FROM {} LIMIT 0", table.quoted())).await.map(drop),
        };
        Err(match checked {
            Err(error) if error.is_transient() => error,
            Err(error) if error.is_denied() => Error::fatal(format!(
                "{error}; grant the use of table {name}, or if it does not exist, {advice}"
            )),
            _ => Error::fatal(format!("table {name} does not exist; {advice}")),
        })
    }

    pub(crate) async fn is_referenced(&mut self, table: &Table, by: Referrer) -> Result<bool> {
        let found = match self.dialect {
            Dialect::Sqlite => sqlite::references(self, table, by).await?,
            Dialect::Postgres => postgres::references(self, table, by).await?,
            Dialect::MySql | Dialect::MariaDb => mysql::references(self, table, by).await?,
            // It enforces no foreign key.
            Dialect::SingleStore => return Ok(false),
        };
        Ok(!found.rows.is_empty())
    }

    /// Whether the server refuses to create a table that has no primary key.
    pub async fn requires_primary_key(&mut self) -> Result<bool> {
        let sql = match self.dialect {
            Dialect::MySql => "SELECT @@sql_require_primary_key",
            Dialect::MariaDb => "SELECT @@innodb_force_primary_key",
            _ => return Ok(false),
        };
        Ok(optional(self.run(sql).await)?.texts().any(|[value]| value == "1"))
    }

    /// Another task may be adding the same column.
    pub(crate) async fn add_column(
        &mut self,
        table: &Table,
        name: &str,
        declared: &str,
    ) -> Result<()> {
        let column = self.dialect.quote(name);
        match self
            .run(&format!("ALTER TABLE {} ADD COLUMN {column} {declared}", table.quoted()))
            .await
        {
            Err(error)
                if error.is_transient()
                    || self.table(&table.name).await?.position(name).is_none() =>
            {
                Err(Error::new(
                    error.kind,
                    format!("cannot add the column {name} to table {}: {error}", table.name),
                ))
            }
            _ => Ok(()),
        }
    }
}
