//! MySQL, MariaDB and SingleStore.

mod errors;

use async_trait::async_trait;
use mysql_async::prelude::{Protocol, Queryable};
use mysql_async::{ClientIdentity, Conn, OptsBuilder, QueryResult, Row, SslOpts};
use offtake_core::ErrorKind;
use offtake_sql::{Dialect, Value};
use openssl::error::ErrorStack;
use openssl::pkcs12::Pkcs12;
use openssl::stack::Stack;

use super::{Answer, Driver, DriverError, Reply};
use crate::address::{Check, Credentials, KEEPALIVE, Server};

/// Outside this mode the server would cut a value to fit.
const STRICT: &str = "STRICT_ALL_TABLES";

pub struct MySql {
    connection: Conn,
    pub dialect: Dialect,
    largest_packet: usize,
}

impl MySql {
    /// Takes the first of the server's hosts that answers.
    pub async fn connect(server: &Server, check: Option<Check>) -> Answer<Self> {
        let tls = match check {
            Some(check) => Some(tls_options(server.tls.load(check).await?, check)?),
            None => None,
        };
        let mut failure = DriverError::new(ErrorKind::Fatal, "the URL has no host");
        for (host, port) in &server.hosts {
            let options = OptsBuilder::default()
                .ip_or_hostname(host)
                .tcp_port(*port)
                .user(Some(&server.user))
                .pass(Some(server.password.expose()))
                .db_name(Some(&server.database))
                .enable_cleartext_plugin(server.allows_cleartext)
                .prefer_socket(false)
                .tcp_keepalive(Some(KEEPALIVE))
                // It matters only to a pool. Given here, the driver does not ask the server for it.
                .wait_timeout(Some(28_800))
                .stmt_cache_size(64)
                .ssl_opts(tls.clone());
            match Conn::new(options).await {
                Ok(connection) => return Self::set_up(connection, server.dialect).await,
                Err(error) => failure = errors::of_connecting(error),
            }
        }
        Err(failure)
    }

    async fn set_up(mut connection: Conn, named: Dialect) -> Answer<Self> {
        let about = "SELECT @@version, @@version_comment, @@sql_mode, @@max_allowed_packet";
        let about = reply(connection.query_iter(about).await?).await?;
        let [version, comment, modes, largest_packet] = about.texts().next().unwrap_or_default();
        let dialect = match named {
            _ if comment.contains("SingleStore") || comment.contains("MemSQL") => {
                Dialect::SingleStore
            }
            Dialect::MySql if version.contains("MariaDB") => Dialect::MariaDb,
            named => named,
        };
        // SingleStore's values are written into its statements, with backslashes as escapes.
        let is_kept = |mode: &&str| {
            !mode.is_empty()
                && *mode != STRICT
                && (dialect != Dialect::SingleStore || *mode != "NO_BACKSLASH_ESCAPES")
        };
        let modes: Vec<_> = modes.split(',').filter(is_kept).chain([STRICT]).collect();
        connection
            .query_drop(format!("SET sql_mode = {}", dialect.literal(&modes.join(","))))
            .await?;
        let mut settings = vec!["SET NAMES utf8mb4", "SET autocommit = 1"];
        if dialect != Dialect::SingleStore {
            // Gap locks would make tasks deadlock.
            settings.extend([
                "SET time_zone = '+00:00'",
                "SET SESSION TRANSACTION ISOLATION LEVEL READ COMMITTED",
            ]);
        }
        for sql in settings {
            match connection.query_drop(sql).await.map_err(DriverError::from) {
                Err(error) if error.kind == ErrorKind::Transient => return Err(error),
                // Not every server of this protocol has every setting.
                _ => {}
            }
        }
        Ok(Self {
            connection,
            dialect,
            largest_packet: largest_packet.parse().unwrap_or(usize::MAX),
        })
    }

    /// The server would hang up, which looks like a transient fault.
    fn check_size(&self, size: usize) -> Answer<()> {
        if size + 64 <= self.largest_packet {
            return Ok(());
        }
        let limit = self.largest_packet;
        let message = format!("it is larger than the server's max_allowed_packet of {limit} bytes");
        Err(DriverError::new(ErrorKind::BadRecord, message))
    }
}

fn tls_options(credentials: Credentials, check: Check) -> Result<SslOpts, ErrorStack> {
    let roots = credentials.roots.iter().map(|root| Ok(root.to_der()?.into()));
    let mut options = SslOpts::default()
        .with_root_certs(roots.collect::<Result<_, ErrorStack>>()?)
        .with_disable_built_in_roots(true)
        .with_danger_accept_invalid_certs(check == Check::Nothing)
        .with_danger_skip_domain_validation(check != Check::Name);
    // The driver takes an identity only as an archive, which here never leaves memory.
    if let Some((certificate, issuers, key)) = credentials.identity {
        let mut chain = Stack::new()?;
        issuers.into_iter().try_for_each(|issuer| chain.push(issuer))?;
        let archive =
            Pkcs12::builder().cert(&certificate).pkey(&key).ca(chain).build2("offtake")?;
        let identity = ClientIdentity::new(archive.to_der()?.into()).with_password("offtake");
        options = options.with_client_identity(Some(identity));
    }
    Ok(options)
}

#[async_trait]
impl Driver for MySql {
    async fn run(&mut self, sql: &str) -> Answer {
        reply(self.connection.query_iter(sql).await?).await
    }

    async fn call(&mut self, sql: &str, parameters: Vec<Value>) -> Answer {
        // SingleStore has no prepared statements while its audit log is on.
        if self.dialect == Dialect::SingleStore {
            let sql = with_literals(sql, parameters);
            self.check_size(sql.len())?;
            return self.run(&sql).await;
        }
        self.check_size(parameters.iter().map(Value::size).sum())?;
        let parameters: Vec<_> = parameters.into_iter().map(to_mysql).collect();
        reply(self.connection.exec_iter(sql, parameters).await?).await
    }
}

/// Puts a literal in the place of each marker. `sql` is ours, and escapes a quote only by doubling it.
fn with_literals(sql: &str, parameters: Vec<Value>) -> String {
    let (mut text, mut parameters, mut quote) = (String::new(), parameters.into_iter(), None);
    for character in sql.chars() {
        match (character, quote) {
            ('?', None) => {
                text += &literal(parameters.next().unwrap_or(Value::Null));
                continue;
            }
            ('\'' | '`', None) => quote = Some(character),
            (_, Some(open)) if character == open => quote = None,
            _ => {}
        }
        text.push(character);
    }
    text
}

fn literal(value: Value) -> String {
    let is_number =
        |text: &str| text.bytes().all(|byte| byte.is_ascii_digit() || b"+-.eE".contains(&byte));
    match value {
        Value::Null => "NULL".into(),
        Value::Bool(value) => u8::from(value).to_string(),
        Value::Int(value) => value.to_string(),
        Value::Float(value) => format!("{value:e}"),
        Value::Decimal(text) if is_number(&text) => text,
        Value::Decimal(text) | Value::Text(text) | Value::Time(text) | Value::Json(text) => {
            Dialect::SingleStore.literal(&text)
        }
        Value::Bytes(bytes) => format!("X'{}'", hex::encode(bytes)),
    }
}

async fn reply(mut result: QueryResult<'_, '_, impl Protocol>) -> Answer {
    let columns = result.columns_ref().iter().map(|column| column.name_str().into()).collect();
    let affected = result.affected_rows();
    let rows = result.map(|row: Row| row.unwrap().into_iter().map(text_of).collect()).await?;
    result.drop_result().await?;
    Ok(Reply { columns, rows, affected })
}

fn to_mysql(value: Value) -> mysql_async::Value {
    match value {
        Value::Null => mysql_async::Value::NULL,
        Value::Bool(value) => value.into(),
        Value::Int(value) => value.into(),
        Value::Float(value) => value.into(),
        // As a string, it would be compared with an integer column as a double.
        Value::Decimal(text) => text.parse::<u64>().map_or_else(|_| text.into(), Into::into),
        Value::Text(text) | Value::Time(text) | Value::Json(text) => text.into(),
        Value::Bytes(bytes) => bytes.into(),
    }
}

fn text_of(value: mysql_async::Value) -> Option<String> {
    match value {
        mysql_async::Value::NULL => None,
        mysql_async::Value::Bytes(bytes) => Value::from_bytes(bytes).display(),
        number => Some(number.as_sql(true)),
    }
}
