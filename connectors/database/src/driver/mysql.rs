use async_trait::async_trait;
use mysql_async::prelude::{Protocol, Queryable};
use mysql_async::{Conn, OptsBuilder, QueryResult, Row, SslOpts};
use offtake_core::ErrorKind;
use offtake_sql::Value;

use super::{Answer, Driver, DriverError, Reply};
use crate::address::Server;

/// Outside strict mode the server would cut a value to fit. Gap locks would make tasks deadlock.
const SETUP: [&str; 4] = [
    "SET NAMES utf8mb4",
    "SET autocommit = 1, time_zone = '+00:00'",
    "SET sql_mode = CONCAT_WS(',', NULLIF(@@sql_mode, ''), 'STRICT_ALL_TABLES')",
    "SET SESSION TRANSACTION ISOLATION LEVEL READ COMMITTED",
];

/// Refusals of a row whose SQLSTATE is not one of the classes for that.
const ROW_ERRORS: [u16; 6] = [1265, 1300, 1364, 1366, 1644, 3819];
const PASSING_ERRORS: [u16; 12] =
    [1021, 1040, 1114, 1180, 1203, 1205, 1290, 1317, 1735, 1777, 1836, 1927];

pub struct MySql {
    connection: Conn,
    largest_packet: usize,
}

impl MySql {
    pub async fn connect(server: &Server) -> Answer<Self> {
        let tls = server.roots().await?.map(|roots| {
            let roots = roots.into_iter().map(|root| root.to_vec().into()).collect();
            SslOpts::default().with_root_certs(roots).with_disable_built_in_roots(true)
        });
        let options = OptsBuilder::default()
            .ip_or_hostname(&server.host)
            .tcp_port(server.port)
            .user(Some(&server.user))
            .pass(Some(server.password.expose()))
            .db_name(Some(&server.database))
            .prefer_socket(false)
            .stmt_cache_size(64)
            .ssl_opts(tls);
        let mut connection = Conn::new(options).await?;
        for sql in SETUP {
            // Not every server of this protocol has every setting.
            match connection.query_drop(sql).await {
                Ok(()) | Err(mysql_async::Error::Server(_)) => {}
                Err(error) => return Err(error.into()),
            }
        }
        let largest_packet = connection.query_first("SELECT @@max_allowed_packet").await?;
        Ok(Self { connection, largest_packet: largest_packet.unwrap_or(usize::MAX) })
    }
}

#[async_trait]
impl Driver for MySql {
    async fn run(&mut self, sql: &str) -> Answer {
        reply(self.connection.query_iter(sql).await?).await
    }

    async fn call(&mut self, sql: &str, parameters: Vec<Value>) -> Answer {
        // The server would hang up, which looks like a transient fault.
        if parameters.iter().map(Value::size).sum::<usize>() + 64 > self.largest_packet {
            let message = format!(
                "it is larger than the server's max_allowed_packet of {} bytes",
                self.largest_packet
            );
            return Err(DriverError::new(ErrorKind::BadRecord, message));
        }
        let parameters: Vec<_> = parameters.into_iter().map(to_mysql).collect();
        reply(self.connection.exec_iter(sql, parameters).await?).await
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
        Value::Decimal(text) | Value::Text(text) | Value::Json(text) => text.into(),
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

impl From<mysql_async::Error> for DriverError {
    fn from(error: mysql_async::Error) -> Self {
        let mysql_async::Error::Server(refusal) = error else {
            return Self::of_link(&error);
        };
        let (class, message) = (refusal.state.get(..2).unwrap_or_default(), refusal.message);
        let kind = match class {
            _ if ROW_ERRORS.contains(&refusal.code) => ErrorKind::BadRecord,
            _ if PASSING_ERRORS.contains(&refusal.code) => ErrorKind::Transient,
            "22" | "23" => ErrorKind::BadRecord,
            "08" | "40" => ErrorKind::Transient,
            _ => ErrorKind::Fatal,
        };
        // As in "Duplicate entry 'x' for key 'k'". Names come after the last "for", or in backticks.
        let discreet =
            message.find('\'').filter(|_| kind == ErrorKind::BadRecord).and_then(|first| {
                let names = message.rfind(" for ").unwrap_or(message.len());
                (first < names && !message.starts_with("Column ") && !message.starts_with("Field "))
                    .then(|| format!("{}...{}", &message[..first], &message[names..]))
            });
        Self { kind, message, discreet }
    }
}
