//! Offtake's own tables in the target database: who owns each task, how far each partition is
//! loaded, which queued messages are in, and what was skipped. They hold no config.

use std::collections::{BTreeMap, HashSet};
use std::time::Duration;

use offtake_core::{Checkpoint, Committed, Error, ErrorKind, Fields, OffsetKey, Offsets, Result};
use offtake_sql::{Dialect, Value};
use serde_json::json;

use crate::driver::optional;
use crate::{Database, Reply};

const VERSION: i64 = 1;
pub const LONGEST_NAME: usize = 255;
const IDS_PER_STATEMENT: usize = 512;

/// NAME and LONG_NAME stand for types that compare exactly and can be in a key.
const TABLES: [&str; 5] = [
    "offtake_owners (connector NAME, task_id BIGINT, task_count BIGINT NOT NULL, token BIGINT NOT NULL,
        commits BIGINT NOT NULL, PRIMARY KEY (connector, task_id))",
    "offtake_offsets (connector NAME, slot LONG_NAME, earliest TEXT, latest TEXT NOT NULL, notes TEXT NOT NULL,
        task_id BIGINT NOT NULL, batch_id BIGINT NOT NULL, stamp BIGINT NOT NULL, PRIMARY KEY (connector, slot))",
    "offtake_messages (connector NAME, id NAME, seen_at BIGINT NOT NULL, PRIMARY KEY (connector, id),
        UNIQUE (seen_at, connector, id))",
    "offtake_errors (connector NAME, seen_at BIGINT, id BIGINT, batch_id BIGINT NOT NULL, kind TEXT NOT NULL,
        message TEXT NOT NULL, PRIMARY KEY (connector, seen_at, id))",
    "offtake_version (version BIGINT PRIMARY KEY)",
];

/// One partition's row.
#[derive(Clone)]
pub struct Progress {
    pub committed: Committed,
    /// The offset of the first record of its last batch.
    pub earliest: Option<Fields>,
    /// Random, and new at each write, so that a writer can tell whether another came between.
    pub(crate) stamp: i64,
}

/// A record that was skipped, or a field that was left out.
pub struct Incident {
    /// Milliseconds since the epoch.
    pub seen_at: i64,
    pub batch_id: u64,
    pub kind: String,
    pub message: String,
}

/// One connector's part of the tables.
pub struct Ledger<'a> {
    pub database: &'a mut Database,
    pub connector: &'a str,
}

pub fn now() -> i64 {
    std::time::UNIX_EPOCH.elapsed().unwrap_or_default().as_millis() as i64
}

pub fn random() -> i64 {
    fastrand::i64(0..)
}

fn fenced() -> Error {
    Error::fenced(
        "another process has taken over this task, or its offsets were altered; nothing more is loaded from here",
    )
}

fn session_name(token: &str) -> Value {
    format!("offtake {token}").into()
}

impl Database {
    /// Creates the tables if they are missing. Where they exist, that right is not needed.
    pub async fn prepare_ledger(&mut self) -> Result<()> {
        let found = optional(self.run("SELECT MAX(version) FROM offtake_version").await)?;
        match found.texts().next().and_then(|[version]| version.parse().ok()) {
            Some(VERSION) => return Ok(()),
            Some(other) => {
                return Err(Error::fatal(format!(
                    "the offtake_* tables have format version {other}, and this Offtake reads version {VERSION}; upgrade Offtake"
                )));
            }
            None => {}
        }
        for table in TABLES {
            self.create_own_table(table).await.map_err(|error| {
                Error::new(error.kind, format!("cannot create the offtake_* tables: {error}"))
            })?;
        }
        optional(self.ask("INSERT INTO offtake_version VALUES (?)", [VERSION.into()]).await)
            .map(drop)
    }

    pub(crate) async fn create_own_table(&mut self, table: &str) -> Result<Reply> {
        let (name, long_name, options) = match self.dialect {
            Dialect::MySql => ("VARBINARY(255)", "VARBINARY(2000)", "DEFAULT CHARSET = utf8mb4"),
            Dialect::Sqlite => ("TEXT", "TEXT", "WITHOUT ROWID"),
            Dialect::Postgres => ("TEXT", "TEXT", ""),
        };
        let table = table.replace("LONG_NAME", long_name).replace("NAME", name);
        let sql = format!("CREATE TABLE IF NOT EXISTS {table} {options}");
        match self.run(&sql).await {
            // On PostgreSQL this fails if another task is doing the same, and then works.
            Err(error) if !error.is_transient() => self.run(&sql).await,
            outcome => outcome,
        }
    }
}

impl Ledger<'_> {
    /// The first parameter of `sql` is the connector, and the rest are `more`. A key that is taken
    /// means here that another writer came first, and is no fault of a record.
    async fn ask(&mut self, sql: &str, more: impl IntoIterator<Item = Value>) -> Result<Reply> {
        let parameters = [self.connector.into()].into_iter().chain(more).collect();
        self.ask_with(sql, parameters).await
    }

    async fn ask_with(&mut self, sql: &str, parameters: Vec<Value>) -> Result<Reply> {
        self.database.ask(sql, parameters).await.map_err(|error| match error.kind {
            ErrorKind::BadRecord => {
                Error::transient(format!("another task wrote the same state first ({error})"))
            }
            _ => error,
        })
    }

    /// Each owner's task id, task count and token.
    async fn owners(&mut self) -> Result<Vec<[String; 3]>> {
        let sql = "SELECT task_id, task_count, token FROM offtake_owners WHERE connector = ?";
        Ok(self.ask(sql, []).await?.texts().collect())
    }

    /// Fences whoever had this task, and every task from a time with another task count.
    pub(crate) async fn claim(&mut self, task_id: u32, task_count: u32) -> Result<i64> {
        for [id, count, token] in self.owners().await? {
            if id == task_id.to_string() || count != task_count.to_string() {
                self.evict(&token).await?;
                let key = [id, token].map(|number| number.parse::<i64>().ok().into());
                self.ask(
                    "DELETE FROM offtake_owners WHERE connector = ? AND task_id = ? AND token = ?",
                    key,
                )
                .await?;
            }
        }
        let token = random();
        let row = [task_id.into(), task_count.into(), token].map(Value::Int);
        self.ask("INSERT INTO offtake_owners VALUES (?, ?, ?, ?, 0)", row).await?;
        Ok(token)
    }

    /// Marks this connection as the one that `evict` ends, in place of any earlier one.
    pub(crate) async fn attach(&mut self, token: i64) -> Result<()> {
        self.evict(&token.to_string()).await?;
        let sql = match self.database.dialect {
            Dialect::Sqlite => return Ok(()),
            Dialect::Postgres => {
                "SELECT set_config('application_name', ?, false), set_config('idle_in_transaction_session_timeout', '60s', false)"
            }
            Dialect::MySql => "SELECT GET_LOCK(?, 5)",
        };
        optional(self.database.ask(sql, [session_name(&token.to_string())]).await).map(drop)
    }

    /// Ends an owner's connection, whose open transaction would block us for as long as it is frozen.
    async fn evict(&mut self, token: &str) -> Result<()> {
        let database = &mut *self.database;
        match database.dialect {
            Dialect::Sqlite => {}
            Dialect::Postgres => {
                let sql = "SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE application_name = ?";
                optional(database.ask(sql, [session_name(token)]).await)?;
            }
            Dialect::MySql => {
                let holder =
                    optional(database.ask("SELECT IS_USED_LOCK(?)", [session_name(token)]).await)?;
                if let Some(id) = holder.texts().find_map(|[id]| id.parse::<u64>().ok()) {
                    optional(database.run(&format!("KILL {id}")).await)?;
                }
            }
        }
        Ok(())
    }

    pub(crate) async fn evict_all(&mut self) -> Result<()> {
        for [.., token] in self.owners().await? {
            self.evict(&token).await?;
        }
        Ok(())
    }

    pub(crate) async fn fence_all(&mut self) -> Result<()> {
        self.ask("DELETE FROM offtake_owners WHERE connector = ?", []).await.map(drop)
    }

    /// Fails unless `token` still owns the task. In a transaction, it goes on owning it to the end.
    pub(crate) async fn hold(&mut self, task_id: u32, token: i64) -> Result<()> {
        let sql = "UPDATE offtake_owners SET commits = commits + 1 WHERE connector = ? AND task_id = ? AND token = ?";
        let held = self.ask(sql, [task_id.into(), token].map(Value::Int)).await?.affected == 1;
        if held { Ok(()) } else { Err(fenced()) }
    }

    pub async fn progress(&mut self) -> Result<BTreeMap<OffsetKey, Progress>> {
        let sql = "SELECT slot, earliest, latest, notes, task_id, batch_id, stamp FROM offtake_offsets WHERE connector = ?";
        let read = |[slot, earliest, latest, notes, task_id, batch_id, stamp]: [String; 7]| {
            let checkpoint = Checkpoint {
                offset: serde_json::from_str(&latest).ok()?,
                notes: serde_json::from_str(&notes).ok()?,
            };
            let committed = Committed {
                checkpoint,
                task_id: task_id.parse().ok()?,
                batch_id: batch_id.parse().ok()?,
            };
            let earliest = serde_json::from_str(&earliest).ok();
            Some((slot.parse().ok()?, Progress { committed, earliest, stamp: stamp.parse().ok()? }))
        };
        self.ask(sql, []).await?.texts().map(read).collect::<Option<_>>().ok_or_else(|| {
            Error::fatal(format!(
                "a row of {} in offtake_offsets is damaged; correct it or delete it",
                self.connector
            ))
        })
    }

    pub async fn offsets(&mut self) -> Result<Offsets> {
        Ok(self
            .progress()
            .await?
            .into_iter()
            .map(|(slot, progress)| (slot, progress.committed))
            .collect())
    }

    /// Replaces the row that has the stamp `previous`, or with `None` adds one. Fails if it finds otherwise.
    pub(crate) async fn advance(
        &mut self,
        slot: &OffsetKey,
        previous: Option<i64>,
        next: &Progress,
    ) -> Result<()> {
        let Committed { checkpoint, task_id, batch_id } = &next.committed;
        let mut row: Vec<Value> = vec![
            next.earliest.as_ref().map(|offset| json!(offset).to_string()).into(),
            json!(checkpoint.offset).to_string().into(),
            json!(checkpoint.notes).to_string().into(),
            i64::from(*task_id).into(),
            (*batch_id as i64).into(),
            next.stamp.into(),
            self.connector.into(),
            slot.to_string().into(),
        ];
        row.extend(previous.map(Value::Int));
        let sql = match previous {
            None => {
                "INSERT INTO offtake_offsets (earliest, latest, notes, task_id, batch_id, stamp, connector, slot) VALUES (?, ?, ?, ?, ?, ?, ?, ?)"
            }
            Some(_) => {
                "UPDATE offtake_offsets SET earliest = ?, latest = ?, notes = ?, task_id = ?, batch_id = ?, stamp = ? WHERE connector = ? AND slot = ? AND stamp = ?"
            }
        };
        match self.ask_with(sql, row).await?.affected {
            1 => Ok(()),
            _ => Err(Error::transient(format!("another task has moved the offset of {slot}"))),
        }
    }

    pub(crate) async fn forget(&mut self, slot: &OffsetKey) -> Result<()> {
        self.ask(
            "DELETE FROM offtake_offsets WHERE connector = ? AND slot = ?",
            [slot.to_string().into()],
        )
        .await
        .map(drop)
    }

    /// Notes these messages as loaded, and returns those of them that were not already.
    pub(crate) async fn admit(&mut self, mut ids: Vec<String>) -> Result<HashSet<String>> {
        // In one order for all, so that two tasks with the same messages cannot deadlock.
        ids.sort_unstable();
        ids.dedup();
        let mut fresh: HashSet<_> = ids.iter().cloned().collect();
        for chunk in crate::writer::chunks(&ids, IDS_PER_STATEMENT) {
            let markers = vec!["?"; chunk.len()].join(", ");
            let sql = format!(
                "SELECT id FROM offtake_messages WHERE connector = ? AND id IN ({markers})"
            );
            for [id] in self.ask(&sql, chunk.iter().cloned().map(Value::Text)).await?.texts() {
                fresh.remove(&id);
            }
        }
        ids.retain(|id| fresh.contains(id));
        for chunk in crate::writer::chunks(&ids, IDS_PER_STATEMENT) {
            let sql = format!(
                "INSERT INTO offtake_messages VALUES {}",
                vec!["(?, ?, ?)"; chunk.len()].join(", ")
            );
            let seen_at = now();
            let rows = chunk
                .iter()
                .flat_map(|id| [self.connector.into(), id.as_str().into(), seen_at.into()]);
            self.ask_with(&sql, rows.collect()).await?;
        }
        Ok(fresh)
    }

    pub(crate) async fn note(&mut self, incident: &Incident) -> Result<()> {
        let Incident { seen_at, batch_id, kind, message } = incident;
        // A field's name may hold a character that the database refuses.
        let message: String = message.chars().filter(|c| *c != '\0').take(4000).collect();
        let row = [
            (*seen_at).into(),
            random().into(),
            (*batch_id as i64).into(),
            kind.as_str().into(),
            message.into(),
        ];
        self.ask("INSERT INTO offtake_errors VALUES (?, ?, ?, ?, ?, ?)", row).await.map(drop)
    }

    pub async fn incidents(&mut self) -> Result<Vec<Incident>> {
        let sql = "SELECT seen_at, batch_id, kind, message FROM offtake_errors WHERE connector = ? ORDER BY seen_at";
        let read = |[seen_at, batch_id, kind, message]: [String; 4]| {
            Some(Incident {
                seen_at: seen_at.parse().ok()?,
                batch_id: batch_id.parse().ok()?,
                kind,
                message,
            })
        };
        Ok(self.ask(sql, []).await?.texts().filter_map(read).collect())
    }

    /// Forgets the message ids and incidents that are older than `age`, or with `None` all of them.
    pub(crate) async fn prune(&mut self, age: Option<Duration>) -> Result<()> {
        let before = age.map_or(i64::MAX, |age| now().saturating_sub(age.as_millis() as i64));
        for table in ["offtake_messages", "offtake_errors"] {
            self.ask(
                &format!("DELETE FROM {table} WHERE connector = ? AND seen_at < ?"),
                [before.into()],
            )
            .await?;
        }
        Ok(())
    }
}
