use sqlparser::dialect::{GenericDialect, MySqlDialect};

/// A kind of database. Pipeline statements are in MySQL's dialect, whatever the database.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Dialect {
    Sqlite,
    Postgres,
    MySql,
}

impl Dialect {
    /// `name` as an identifier.
    pub fn quote(self, name: &str) -> String {
        match self {
            Self::MySql => format!("`{}`", name.replace('`', "``")),
            Self::Sqlite | Self::Postgres => format!("\"{}\"", name.replace('"', "\"\"")),
        }
    }

    /// A table's name, which may start with its schema and a dot.
    pub fn quote_table(self, name: &str) -> String {
        name.splitn(2, '.').map(|part| self.quote(part)).collect::<Vec<_>>().join(".")
    }

    /// `text` as a string literal that reads the same whether or not backslashes escape.
    pub fn literal(self, text: &str) -> String {
        let doubled = text.replace('\'', "''");
        match self {
            Self::Sqlite => format!("'{doubled}'"),
            Self::Postgres => format!("E'{}'", doubled.replace('\\', "\\\\")),
            Self::MySql => format!("_utf8mb4 X'{}'", crate::value::hex(text.as_bytes())),
        }
    }

    /// The marker for a statement's parameter number `index`, counted from 0.
    pub fn parameter(self, index: usize) -> String {
        match self {
            Self::Postgres => format!("${}", index + 1),
            Self::Sqlite | Self::MySql => "?".into(),
        }
    }

    pub(crate) fn grammar(self) -> &'static dyn sqlparser::dialect::Dialect {
        match self {
            Self::MySql => &MySqlDialect {},
            Self::Sqlite | Self::Postgres => &GenericDialect {},
        }
    }
}
