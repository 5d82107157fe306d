//! Every value travels as text, so the server's own input rules apply to every type.

use std::collections::HashMap;
use std::fmt::Write;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use bytes::BytesMut;
use futures::{SinkExt, TryStreamExt};
use offtake_core::{Error, ErrorKind};
use offtake_sql::{Cell, Value};
use tokio_postgres::config::SslMode;
use tokio_postgres::types::{Format, IsNull, ToSql, Type, to_sql_checked};
use tokio_postgres::{Client, Row, SimpleQueryMessage, Statement};
use tokio_postgres_rustls::MakeRustlsConnect;
use tokio_util::task::AbortOnDropHandle;

use super::{Answer, Driver, DriverError, Reply};
use crate::address::Server;

const MAX_STATEMENTS: usize = 128;
const COPY_CHUNK: usize = 64 << 10;

pub struct Postgres {
    client: Client,
    statements: HashMap<String, Statement>,
    _connection: AbortOnDropHandle<Result<(), tokio_postgres::Error>>,
}

impl Postgres {
    pub async fn connect(server: &Server) -> Answer<Self> {
        let roots = server.roots().await?;
        let mut config = tokio_postgres::Config::new();
        config
            .host(&server.host)
            .port(server.port)
            .user(&server.user)
            .password(server.password.expose())
            .dbname(&server.database)
            .application_name("offtake")
            .keepalives_idle(Duration::from_secs(60))
            .ssl_mode(if roots.is_some() { SslMode::Require } else { SslMode::Disable });
        let mut trusted = rustls::RootCertStore::empty();
        trusted.add_parsable_certificates(roots.unwrap_or_default());
        let provider = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
        let tls = rustls::ClientConfig::builder_with_provider(provider)
            .with_safe_default_protocol_versions()
            .map_err(Error::fatal)?
            .with_root_certificates(trusted)
            .with_no_client_auth();
        let (client, connection) = config.connect(MakeRustlsConnect::new(tls)).await?;
        let _connection = AbortOnDropHandle::new(tokio::spawn(connection));
        client.batch_execute("SET TIME ZONE 'UTC'").await?;
        Ok(Self { client, statements: HashMap::new(), _connection })
    }

    async fn prepared(&mut self, sql: &str) -> Answer<Statement> {
        if let Some(statement) = self.statements.get(sql) {
            return Ok(statement.clone());
        }
        if self.statements.len() >= MAX_STATEMENTS {
            self.statements.clear();
        }
        let statement = self.client.prepare(sql).await?;
        self.statements.insert(sql.into(), statement.clone());
        Ok(statement)
    }
}

#[async_trait]
impl Driver for Postgres {
    async fn run(&mut self, sql: &str) -> Answer {
        let mut reply = Reply::default();
        for message in self.client.simple_query(sql).await? {
            match message {
                SimpleQueryMessage::RowDescription(columns) => {
                    reply.columns = columns.iter().map(|column| column.name().into()).collect()
                }
                SimpleQueryMessage::Row(row) => {
                    let cell = |index| row.try_get(index).map(|text| text.map(Into::into));
                    reply.rows.push((0..row.len()).map(cell).collect::<Result<_, _>>()?)
                }
                SimpleQueryMessage::CommandComplete(count) => reply.affected = count,
                _ => {}
            }
        }
        Ok(reply)
    }

    async fn call(&mut self, sql: &str, parameters: Vec<Value>) -> Answer {
        let statement = self.prepared(sql).await?;
        let found =
            self.client.query_raw(&statement, parameters.into_iter().map(Parameter)).await?;
        let (mut found, mut reply) = (std::pin::pin!(found), Reply::default());
        while let Some(row) = found.try_next().await? {
            reply
                .rows
                .push((0..row.len()).map(|index| text_of(&row, index)).collect::<Answer<_>>()?);
        }
        Ok(Reply { affected: found.rows_affected().unwrap_or(0), ..reply })
    }

    async fn copy(&mut self, target: &str, rows: &[&[Cell]]) -> Answer<bool> {
        let statement = self.prepared(&format!("COPY {target} FROM STDIN")).await?;
        let mut sink = std::pin::pin!(self.client.copy_in(&statement).await?);
        let mut chunk = BytesMut::new();
        for row in rows {
            write_line(row, &mut chunk);
            if chunk.len() >= COPY_CHUNK {
                sink.send(chunk.split().freeze()).await?;
                chunk.reserve(2 * COPY_CHUNK);
                // Lets the connection send it, so that the server works while the rest is written.
                tokio::task::yield_now().await;
            }
        }
        sink.send(chunk.freeze()).await?;
        sink.finish().await?;
        Ok(true)
    }
}

fn text_of(row: &Row, index: usize) -> Answer<Option<String>> {
    let value: Value = match *row.columns()[index].type_() {
        Type::INT8 => row.try_get::<_, Option<i64>>(index)?.into(),
        Type::BOOL => row.try_get::<_, Option<bool>>(index)?.map(i64::from).into(),
        _ => return Ok(row.try_get(index)?),
    };
    Ok(value.display())
}

fn write_text(value: &Value, out: &mut BytesMut) {
    // Writing to memory cannot fail.
    match value {
        Value::Int(number) => out.extend_from_slice(itoa::Buffer::new().format(*number).as_bytes()),
        Value::Float(number) => {
            out.extend_from_slice(zmij::Buffer::new().format(*number).as_bytes())
        }
        Value::Bytes(bytes) => {
            out.extend_from_slice(br"\x");
            bytes.iter().for_each(|byte| _ = write!(out, "{byte:02x}"));
        }
        other => out.extend_from_slice(&other.bytes()),
    }
}

/// One row in COPY's text format.
fn write_line(row: &[Cell], out: &mut BytesMut) {
    let is_special = |byte: &u8| matches!(byte, b'\\' | b'\t' | b'\n' | b'\r');
    for (index, value) in row.iter().flatten().enumerate() {
        if index > 0 {
            out.extend_from_slice(b"\t");
        }
        match value {
            Value::Null => out.extend_from_slice(br"\N"),
            Value::Text(text) | Value::Json(text) => {
                for run in text.as_bytes().split_inclusive(is_special) {
                    let (plain, escape): (_, &[u8]) = match run {
                        [plain @ .., b'\\'] => (plain, br"\\"),
                        [plain @ .., b'\t'] => (plain, br"\t"),
                        [plain @ .., b'\n'] => (plain, br"\n"),
                        [plain @ .., b'\r'] => (plain, br"\r"),
                        plain => (plain, b""),
                    };
                    out.extend_from_slice(plain);
                    out.extend_from_slice(escape);
                }
            }
            Value::Bytes(_) => {
                out.extend_from_slice(br"\");
                write_text(value, out);
            }
            _ => write_text(value, out),
        }
    }
    out.extend_from_slice(b"\n");
}

#[derive(Debug)]
struct Parameter(Value);

impl ToSql for Parameter {
    fn to_sql(
        &self,
        _: &Type,
        out: &mut BytesMut,
    ) -> Result<IsNull, Box<dyn std::error::Error + Sync + Send>> {
        write_text(&self.0, out);
        Ok(if self.0.is_null() { IsNull::Yes } else { IsNull::No })
    }

    fn accepts(_: &Type) -> bool {
        true
    }

    fn encode_format(&self, _: &Type) -> Format {
        Format::Text
    }

    to_sql_checked!();
}

impl From<tokio_postgres::Error> for DriverError {
    fn from(error: tokio_postgres::Error) -> Self {
        let Some(refusal) = error.as_db_error() else {
            return Self::of_link(&error);
        };
        let (code, message) = (refusal.code().code(), refusal.message());
        let kind = match (code.get(..2).unwrap_or_default(), code) {
            ("21" | "22" | "23" | "44" | "54", _) | (_, "P0001") => ErrorKind::BadRecord,
            // A failover can leave us on a server that is read-only for now.
            ("08" | "40" | "53" | "57" | "58", _) | (_, "25006" | "25P03" | "55P03") => {
                ErrorKind::Transient
            }
            _ => ErrorKind::Fatal,
        };
        let quoted = message.find('"').zip(message.rfind('"')).filter(|_| code.starts_with("22"));
        let discreet =
            quoted.map(|(first, last)| format!("{}...{}", &message[..first], &message[last + 1..]));
        Self { kind, message: message.into(), discreet }
    }
}
