//! One connection to a database of any kind.

mod mysql;
mod postgres;
mod sqlite;

use std::time::{Duration, Instant};

use async_trait::async_trait;
use offtake_core::{Error, ErrorKind, Result};
use offtake_sql::{Dialect, Row, Table, Value};

use crate::Address;
use crate::address::{Check, Server};

/// How long any call may take, other than a statement that a person typed, unless the URL says.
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
    is_timeout: bool,
    is_denial: bool,
}

impl DriverError {
    fn new(kind: ErrorKind, message: impl ToString) -> Self {
        Self {
            kind,
            message: message.to_string(),
            discreet: None,
            is_timeout: false,
            is_denial: false,
        }
    }

    fn denied(message: impl ToString) -> Self {
        Self { is_denial: true, ..Self::new(ErrorKind::Fatal, message) }
    }

    fn reported_as(&self, message: &str) -> Error {
        if self.is_denial { Error::denied(message) } else { Error::new(self.kind, message) }
    }

    /// A fault on the way to a server.
    fn of_link(error: &(dyn std::error::Error + 'static)) -> Self {
        let message = offtake_core::causes(error);
        let has = |signs: &[&str]| signs.iter().any(|sign| message.contains(sign));
        let advice = if has(&["support TLS", "does not have this capability"]) {
            "the server offers no TLS, which the URL asks for"
        } else if has(&["certificate verify failed"]) {
            "name the server's CA with sslrootcert in the URL, --db-ca or destination.sql.ca.file, or go without the check with sslmode=require"
        } else if has(&["certificate", "alert unknown ca"]) {
            "check sslcert and sslkey in the URL"
        } else if has(&["channel binding", "password missing", "mysql_clear_password"]) {
            "check the URL"
        } else {
            return Self::new(ErrorKind::Transient, message);
        };
        Self::denied(format!("{message}; {advice}"))
    }
}

impl From<openssl::error::ErrorStack> for DriverError {
    fn from(error: openssl::error::ErrorStack) -> Self {
        Self::denied(format!("the certificates or the key cannot be used: {error}"))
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

    /// Appends rows to a table that `takes_copy`.
    async fn copy(&mut self, _table: &Table, _columns: &[usize], _rows: &[Row<'_>]) -> Answer<()> {
        Err(DriverError::new(ErrorKind::Fatal, "this database has no COPY"))
    }
}

/// After a transient error, or a call that was dropped midway, it must be dropped too. The exception
/// is an error for which `take_timeout` has an answer.
pub struct Database {
    /// `None` once a call has been given up, since the server may still be at it.
    driver: Option<Box<dyn Driver>>,
    pub dialect: Dialect,
    pub(crate) name: String,
    /// Whether the URL sets PostgreSQL's search path.
    pub(crate) has_search_path: bool,
    /// The schema of Offtake's own tables, quoted, once it has been looked up.
    pub(crate) own_schema: Option<String>,
    /// What PostgreSQL calls the connection while a transaction is open.
    pub(crate) transaction_name: Option<String>,
    /// How long a call may take.
    limit: Duration,
    timeout: Option<Duration>,
}

type Connected = (Box<dyn Driver>, Dialect);

async fn connect_once(server: &Server, check: Option<Check>) -> Answer<Connected> {
    if server.dialect == Dialect::Postgres {
        return Ok((Box::new(postgres::Postgres::connect(server, check).await?), server.dialect));
    }
    let driver = mysql::MySql::connect(server, check).await?;
    let dialect = driver.dialect;
    Ok((Box::new(driver), dialect))
}

/// As the databases' own clients do, it tries with and without TLS if the mode allows both.
async fn connect_to(server: &Server) -> Answer<Connected> {
    server.warn_if_unverified();
    let attempts = server.attempts();
    let first = match connect_once(server, attempts[0]).await {
        Err(first) if attempts.len() > 1 && first.kind == ErrorKind::Fatal => first,
        outcome => return outcome,
    };
    connect_once(server, attempts[1]).await.map_err(|second| {
        let lacks_tls = |error: &DriverError| error.message.contains("offers no TLS");
        if lacks_tls(&first) || first.message == second.message {
            second
        } else if lacks_tls(&second) {
            first
        } else {
            let way = if attempts[1].is_some() { "with" } else { "without" };
            DriverError {
                message: format!("{}; and {way} TLS: {}", first.message, second.message),
                ..second
            }
        }
    })
}

impl Database {
    pub async fn connect(address: &Address) -> Result<Self> {
        let (connected, has_search_path) = match address {
            Address::Sqlite(path) => {
                let opening = async {
                    Ok((Box::new(sqlite::Sqlite::open(path).await?) as _, Dialect::Sqlite))
                };
                (within(CONNECT_TIMEOUT, opening).await, false)
            }
            Address::Server(server) => {
                let limit =
                    server.connect_timeout.unwrap_or(CONNECT_TIMEOUT) * server.hosts.len() as u32;
                let options = server.postgres.get_options().unwrap_or_default();
                (within(limit, connect_to(server)).await, options.contains("search_path"))
            }
        };
        let (driver, dialect) = connected.map_err(|error| {
            error.reported_as(&format!("cannot open {address}: {}", error.message))
        })?;
        let limit = match address {
            Address::Sqlite(_) => None,
            Address::Server(server) => server.call_timeout,
        };
        Ok(Self {
            driver: Some(driver),
            dialect,
            name: address.database_name(),
            has_search_path,
            own_schema: None,
            transaction_name: None,
            limit: limit.unwrap_or(TIMEOUT),
            timeout: None,
        })
    }

    /// For a person's statements, which see times in UTC unless the URL says otherwise.
    pub async fn connect_for_shell(address: &Address) -> Result<Self> {
        let mut database = Self::connect(address).await?;
        if let Address::Server(server) = address
            && server.dialect == Dialect::Postgres
            && !server
                .postgres
                .get_options()
                .is_some_and(|options| options.to_lowercase().contains("timezone"))
        {
            // PgBouncer keeps this setting apart for each of its clients.
            database.run("SET TIME ZONE 'UTC'").await?;
        }
        Ok(database)
    }

    /// An empty SQLite database that lasts as long as the connection, and has a schema of this name.
    pub async fn in_memory(schema: &str) -> Result<Self> {
        let mut database = Self::connect(&Address::Sqlite(":memory:".into())).await?;
        database.ask("ATTACH ':memory:' AS ?", [schema.into()]).await?;
        Ok(database)
    }

    /// `false` once a call has been given up.
    pub(crate) fn is_usable(&self) -> bool {
        self.driver.is_some()
    }

    fn driver(&mut self) -> Result<&mut Box<dyn Driver>> {
        self.driver.as_mut().ok_or_else(|| Error::transient("the database has stopped answering"))
    }

    /// Runs a statement that a person typed, for as long as it takes, and reports its error in full.
    pub async fn run_typed(&mut self, sql: &str) -> Result<Reply> {
        self.driver()?.run(sql).await.map_err(|failure| Error::new(failure.kind, failure.message))
    }

    pub(crate) async fn run(&mut self, sql: &str) -> Result<Reply> {
        let (began, answer) = (Instant::now(), within(self.limit, self.driver()?.run(sql)).await);
        self.settle(began, answer)
    }

    /// `sql` has the dialect's own markers for parameters.
    pub(crate) async fn call(&mut self, sql: &str, parameters: Vec<Value>) -> Result<Reply> {
        let (began, answer) =
            (Instant::now(), within(self.limit, self.driver()?.call(sql, parameters)).await);
        self.settle(began, answer)
    }

    pub(crate) async fn copy(
        &mut self,
        table: &Table,
        columns: &[usize],
        rows: &[Row<'_>],
    ) -> Result<()> {
        let (began, answer) =
            (Instant::now(), within(self.limit, self.driver()?.copy(table, columns, rows)).await);
        self.settle(began, answer)
    }

    fn settle<T>(&mut self, began: Instant, answer: Answer<T>) -> Result<T> {
        answer.map_err(|failure| {
            if failure.is_timeout {
                self.timeout = Some(began.elapsed());
            }
            if failure.is_timeout && began.elapsed() >= self.limit {
                self.driver = None;
            }
            failure.reported_as(failure.discreet.as_ref().unwrap_or(&failure.message))
        })
    }

    /// If a statement has run out of time since the last call of this, how long it had.
    pub(crate) fn take_timeout(&mut self) -> Option<Duration> {
        self.timeout.take()
    }

    /// `sql` has `?` for each parameter, and nowhere else.
    pub async fn ask(&mut self, sql: &str, parameters: impl Into<Vec<Value>>) -> Result<Reply> {
        self.call(&self.with_markers(sql), parameters.into()).await
    }

    pub(crate) fn with_markers(&self, sql: &str) -> String {
        let mut parts = sql.split('?');
        let mut marked = parts.next().unwrap_or_default().to_owned();
        parts
            .enumerate()
            .for_each(|(index, part)| marked += &(self.dialect.parameter(index) + part));
        marked
    }

    pub(crate) async fn begin(&mut self) -> Result<()> {
        let mut sql = match self.dialect {
            Dialect::Sqlite => "BEGIN IMMEDIATE",
            // At a stricter level, the catalog would be read as it was when the transaction began.
            Dialect::Postgres => "BEGIN ISOLATION LEVEL READ COMMITTED; SET LOCAL TIME ZONE 'UTC'",
            // In Oracle's mode, `BEGIN` starts a block.
            Dialect::MariaDb => "START TRANSACTION",
            Dialect::MySql | Dialect::SingleStore => "BEGIN",
        }
        .to_owned();
        if let Some(name) = &self.transaction_name {
            sql += "; SET LOCAL idle_in_transaction_session_timeout = '60s'; SET LOCAL application_name = ";
            sql += &self.dialect.literal(name);
        }
        self.run(&sql).await.map(drop)
    }

    /// Commits if `outcome` is good, and else rolls back.
    pub(crate) async fn end<T>(&mut self, outcome: Result<T>) -> Result<T> {
        let error = match outcome {
            Ok(value) => match self.run("COMMIT").await {
                Ok(_) => return Ok(value),
                Err(error) => error,
            },
            Err(error) => error,
        };
        self.roll_back(Err(error)).await
    }

    /// Passes on `outcome`, that of the transaction's body.
    pub(crate) async fn roll_back<T>(&mut self, outcome: Result<T>) -> Result<T> {
        if !outcome.as_ref().is_err_and(Error::is_transient) {
            let ended = optional(self.run("ROLLBACK").await);
            // A `COPY` that is refused at its start leaves the driver's connection unusable.
            let is_fatal = outcome.as_ref().is_err_and(|error| error.kind == ErrorKind::Fatal);
            return if is_fatal { outcome } else { ended.and(outcome) };
        }
        // The connection may be dead. If it is not, its locks should not wait for its drop.
        if let Some(driver) = &mut self.driver
            && within(Duration::from_secs(1), driver.run("ROLLBACK")).await.is_err()
        {
            self.driver = None;
        }
        outcome
    }
}

/// For a statement that this server or this user may well refuse.
pub fn optional<T: Default>(outcome: Result<T>) -> Result<T> {
    outcome.or_else(|error| if error.is_transient() { Err(error) } else { Ok(T::default()) })
}

async fn within<T>(limit: Duration, call: impl Future<Output = Answer<T>>) -> Answer<T> {
    tokio::time::timeout(limit, call).await.unwrap_or_else(|_| {
        let message = format!("the database did not answer in {} s", limit.as_secs());
        Err(DriverError { is_timeout: true, ..DriverError::new(ErrorKind::Transient, message) })
    })
}
