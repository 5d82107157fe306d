//! One connection to any of the three kinds of database.

mod mysql;
mod postgres;
mod sqlite;

use std::time::Duration;

use async_trait::async_trait;
use offtake_core::{Error, ErrorKind, Result};
use offtake_sql::{Cell, Dialect, Value};

use crate::Address;

/// How long any call may take, other than a statement that a person typed.
const TIMEOUT: Duration = Duration::from_secs(120);
const CONNECT_TIMEOUT: Duration = Duration::from_secs(20);

#[derive(Default)]
pub struct Reply {
    /// Empty for a statement that returns no rows.
    pub columns: Vec<String>,
    pub rows: Vec<Vec<Option<String>>>,
    pub affected: u64,
}

impl Reply {
    /// The first `N` columns of each row, with an empty string for null.
    pub(crate) fn texts<const N: usize>(self) -> impl Iterator<Item = [String; N]> {
        self.rows.into_iter().map(|row| {
            let mut cells = row.into_iter();
            std::array::from_fn(|_| cells.next().flatten().unwrap_or_default())
        })
    }
}

/// `BadRecord` stands for any refusal that the values of a row can cause.
struct DriverError {
    kind: ErrorKind,
    message: String,
    /// The message without the values that it quotes, where it does.
    discreet: Option<String>,
}

impl DriverError {
    fn new(kind: ErrorKind, message: impl ToString) -> Self {
        Self { kind, message: message.to_string(), discreet: None }
    }

    /// A fault on the way to a server. A certificate or a lack of TLS will not mend itself.
    fn of_link(error: &(dyn std::error::Error + 'static)) -> Self {
        let message = offtake_core::causes(error);
        let is_about_tls = ["certificate", "support TLS", "does not have this capability"]
            .iter()
            .any(|sign| message.contains(sign));
        let advice = "name the server's CA with --db-ca or destination.sql.ca.file, or add ?sslmode=disable to the URL";
        match is_about_tls {
            true => Self::new(ErrorKind::Fatal, format!("{message}; {advice}")),
            false => Self::new(ErrorKind::Transient, message),
        }
    }
}

impl From<Error> for DriverError {
    fn from(error: Error) -> Self {
        Self::new(error.kind, error.message)
    }
}

type Answer<T = Reply> = Result<T, DriverError>;

#[async_trait]
trait Driver: Send {
    async fn run(&mut self, sql: &str) -> Answer;

    /// Runs a prepared statement.
    async fn call(&mut self, sql: &str, parameters: Vec<Value>) -> Answer;

    /// Appends rows by a faster way than `INSERT`; `false` if there is none.
    async fn copy(&mut self, _target: &str, _rows: &[&[Cell]]) -> Answer<bool> {
        Ok(false)
    }
}

/// After a transient error, or a call that was dropped midway, it must be dropped too.
pub struct Database {
    driver: Box<dyn Driver>,
    pub dialect: Dialect,
}

impl Database {
    pub async fn connect(address: &Address) -> Result<Self> {
        let connecting = async {
            Ok::<Box<dyn Driver>, _>(match address {
                Address::Sqlite(path) => Box::new(sqlite::Sqlite::open(path).await?),
                Address::Postgres(server) => Box::new(postgres::Postgres::connect(server).await?),
                Address::MySql(server) => Box::new(mysql::MySql::connect(server).await?),
            })
        };
        let driver = within(CONNECT_TIMEOUT, connecting).await;
        let driver = driver
            .map_err(|error| Error::new(error.kind, format!("cannot open {address}: {error}")))?;
        Ok(Self { driver, dialect: address.dialect() })
    }

    /// An empty SQLite database that lasts as long as the connection, and has a schema of this name.
    pub async fn in_memory(schema: &str) -> Result<Self> {
        let mut database = Self::connect(&Address::Sqlite(":memory:".into())).await?;
        database.ask("ATTACH ':memory:' AS ?", [schema.into()]).await?;
        Ok(database)
    }

    /// Runs a statement that a person typed, for as long as it takes, and reports its error in full.
    pub async fn run_typed(&mut self, sql: &str) -> Result<Reply> {
        self.driver.run(sql).await.map_err(|failure| Error::new(failure.kind, failure.message))
    }

    pub(crate) async fn run(&mut self, sql: &str) -> Result<Reply> {
        within(TIMEOUT, self.driver.run(sql)).await
    }

    /// `sql` has the dialect's own markers for parameters.
    pub(crate) async fn call(&mut self, sql: &str, parameters: Vec<Value>) -> Result<Reply> {
        within(TIMEOUT, self.driver.call(sql, parameters)).await
    }

    /// `sql` has `?` for each parameter, and nowhere else.
    pub async fn ask(&mut self, sql: &str, parameters: impl Into<Vec<Value>>) -> Result<Reply> {
        let mut parts = sql.split('?');
        let mut marked = parts.next().unwrap_or_default().to_owned();
        parts
            .enumerate()
            .for_each(|(index, part)| marked += &(self.dialect.parameter(index) + part));
        self.call(&marked, parameters.into()).await
    }

    /// `target` is a table with its list of columns, for which each row has the cells that are set.
    pub(crate) async fn copy(&mut self, target: &str, rows: &[&[Cell]]) -> Result<bool> {
        within(TIMEOUT, self.driver.copy(target, rows)).await
    }

    pub(crate) async fn begin(&mut self) -> Result<()> {
        let sql = if self.dialect == Dialect::Sqlite { "BEGIN IMMEDIATE" } else { "BEGIN" };
        self.run(sql).await.map(drop)
    }

    /// Commits if `outcome` is good, and else rolls back.
    pub(crate) async fn end<T>(&mut self, outcome: Result<T>) -> Result<T> {
        let outcome = match outcome {
            Ok(value) => self.run("COMMIT").await.map(|_| value),
            failed => failed,
        };
        match outcome {
            Ok(value) => Ok(value),
            // The connection may be dead. If it is not, its locks should not wait for its drop.
            Err(error) if error.is_transient() => {
                let _ = within(Duration::from_secs(1), self.driver.run("ROLLBACK")).await;
                Err(error)
            }
            Err(error) => optional(self.run("ROLLBACK").await).and(Err(error)),
        }
    }
}

/// For a statement that this server or this user may well refuse.
pub fn optional(outcome: Result<Reply>) -> Result<Reply> {
    outcome.or_else(|error| if error.is_transient() { Err(error) } else { Ok(Reply::default()) })
}

async fn within<T>(limit: Duration, call: impl Future<Output = Answer<T>>) -> Result<T> {
    let late =
        |_| Error::transient(format!("the database did not answer in {} s", limit.as_secs()));
    let answer = tokio::time::timeout(limit, call).await.map_err(late)?;
    answer.map_err(|failure| Error::new(failure.kind, failure.discreet.unwrap_or(failure.message)))
}
