//! Reads a table's columns from the database's catalog, and adds to them.

use offtake_core::{Error, Result};
use offtake_sql::{Column, Dialect, Kind, Table, Type, Value};

use crate::Database;
use crate::driver::optional;

// Each gives a column's name and type, and whether it has a default, is generated and is in the key.
const SQLITE: &str =
    "SELECT name, type, dflt_value IS NOT NULL, hidden > 0, pk > 0 FROM pragma_table_xinfo(?)";
/// A key that the database fills by itself seldom collides, so any other comes first.
const POSTGRES: &str = "
    SELECT attname, format_type(atttypid, atttypmod), atthasdef OR attidentity <> '',
        attgenerated <> '' OR attidentity = 'a',
        attnum = ANY ((
            SELECT (indkey::int2[])[0 : indnkeyatts - 1] FROM pg_index
            WHERE indrelid = a.attrelid AND indisunique AND indimmediate AND indpred IS NULL AND indexprs IS NULL
            ORDER BY EXISTS (
                SELECT FROM pg_attribute k
                WHERE k.attrelid = indrelid AND k.attnum = ANY (indkey) AND (k.atthasdef OR k.attidentity <> '')
            ), NOT indisprimary, indexrelid
            LIMIT 1
        )::int2[])
    FROM pg_attribute a WHERE attrelid = to_regclass(?) AND attnum > 0 AND NOT attisdropped ORDER BY attnum";
const MYSQL: &str = "
    SELECT COLUMN_NAME, COLUMN_TYPE, COLUMN_DEFAULT <> 'NULL' OR EXTRA LIKE '%auto_increment%',
        EXTRA LIKE '% GENERATED%' OR EXTRA = 'computed', COLUMN_KEY = 'PRI'
    FROM information_schema.COLUMNS WHERE TABLE_SCHEMA = COALESCE(?, DATABASE()) AND TABLE_NAME = ?
    ORDER BY ORDINAL_POSITION";
/// MariaDB's JSON is text with this check.
const MARIADB_CHECKS: &str = "
    SELECT CHECK_CLAUSE FROM information_schema.CHECK_CONSTRAINTS
    WHERE CONSTRAINT_SCHEMA = COALESCE(?, DATABASE()) AND TABLE_NAME = ?";
const MYSQL_WITHOUT_TRANSACTIONS: &str = "
    SELECT ENGINE FROM information_schema.TABLES WHERE TABLE_SCHEMA = COALESCE(?, DATABASE()) AND TABLE_NAME = ?
    AND ENGINE IN ('MyISAM', 'Aria', 'MEMORY', 'CSV', 'ARCHIVE', 'BLACKHOLE')";

impl Database {
    /// `None` if there is no such table or view.
    pub async fn describe(&mut self, name: &str) -> Result<Option<Table>> {
        let dialect = self.dialect;
        let (schema, bare) =
            name.split_once('.').map_or((None, name), |(schema, bare)| (Some(schema), bare));
        let qualified: [Value; 2] = [schema.into(), bare.into()];
        let mut checks = Vec::new();
        let reply = match dialect {
            Dialect::Sqlite => self.ask(SQLITE, [bare.into()]).await?,
            Dialect::Postgres => self.ask(POSTGRES, [dialect.quote_table(name).into()]).await?,
            Dialect::MySql => {
                if let Some([engine]) =
                    self.ask(MYSQL_WITHOUT_TRANSACTIONS, qualified.clone()).await?.texts().next()
                {
                    return Err(Error::fatal(format!(
                        "table {name} uses the {engine} engine, which cannot commit rows together with offsets; use InnoDB"
                    )));
                }
                checks.extend(
                    optional(self.ask(MARIADB_CHECKS, qualified.clone()).await)?
                        .texts()
                        .map(|[check]| check),
                );
                self.ask(MYSQL, qualified).await?
            }
        };
        let mut table = Table { dialect, name: name.into(), columns: Vec::new(), key: Vec::new() };
        for [name, declared, has_default, is_generated, is_key] in reply.texts() {
            let is_json = checks.contains(&format!("json_valid({})", dialect.quote(&name)));
            let kind = if is_json { Kind::Json } else { Kind::of(&declared, dialect) };
            table.key.extend((is_key == "1").then_some(table.columns.len()));
            table.columns.push(Column {
                name,
                kind,
                has_default: has_default == "1",
                is_generated: is_generated == "1",
            });
        }
        Ok((!table.columns.is_empty()).then_some(table))
    }

    pub async fn table(&mut self, name: &str) -> Result<Table> {
        let missing = || {
            Error::fatal(format!(
                "table {name} does not exist; create it, or use CREATE INFERRED PIPELINE"
            ))
        };
        self.describe(name).await?.ok_or_else(missing)
    }

    /// Another task may be adding the same column.
    pub(crate) async fn add_column(&mut self, table: &Table, name: &str, seen: Type) -> Result<()> {
        let (column, declaration) = (self.dialect.quote(name), seen.declaration(self.dialect));
        match self
            .run(&format!("ALTER TABLE {} ADD COLUMN {column} {declaration}", table.quoted()))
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
