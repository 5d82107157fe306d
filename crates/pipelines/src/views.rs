//! The `information_schema.PIPELINES_*` views. A query of them runs on a copy in memory, so it works
//! the same whatever the database.

use offtake_core::{Fields, OffsetRow, Result};
use offtake_database::{Database, Ledger, Reply};
use offtake_sql::Value;
use serde_json::json;

use crate::pipeline::Pipeline;
use crate::session::SqlSession;

/// Each has the columns `DATABASE_NAME` and `PIPELINE_NAME` before these.
const VIEWS: [(&str, &str); 3] = [
    ("PIPELINES_SOURCE_OFFSETS", "BATCH_ID INTEGER, TASK_ID INTEGER, KEY TEXT, VALUE TEXT"),
    ("PIPELINES_CURSORS", "SOURCE_PARTITION_KEY TEXT, EARLIEST_OFFSET TEXT, LATEST_OFFSET TEXT"),
    (
        "PIPELINES_ERRORS",
        "ERROR_UNIX_TIMESTAMP REAL, ERROR_TYPE TEXT, ERROR_KIND TEXT, ERROR_MESSAGE TEXT, BATCH_ID INTEGER",
    ),
];

impl SqlSession {
    pub(crate) async fn inspect(&mut self, sql: &str) -> Result<Reply> {
        let mut copy = Database::in_memory("information_schema").await?;
        for (view, columns) in VIEWS {
            copy.run_typed(&format!("CREATE TABLE information_schema.{view} (DATABASE_NAME TEXT, PIPELINE_NAME TEXT, {columns})")).await?;
        }
        for pipeline in self.host.pipelines().await? {
            let is_here = self.db.holds(&pipeline.definition.config);
            let names =
                [is_here.then(|| self.db.address.database_name()).into(), pipeline.name().into()];
            for ((view, _), rows) in VIEWS.into_iter().zip(self.rows_of(&pipeline, is_here).await?)
            {
                for row in rows {
                    let insert = format!(
                        "INSERT INTO information_schema.{view} VALUES (?, ?{})",
                        ", ?".repeat(row.len())
                    );
                    copy.ask(&insert, [&names, &row[..]].concat()).await?;
                }
            }
        }
        copy.run_typed(sql).await
    }

    /// A pipeline's rows in each of `VIEWS`.
    async fn rows_of(
        &mut self,
        pipeline: &Pipeline,
        is_here: bool,
    ) -> Result<[Vec<Vec<Value>>; 3]> {
        let name = pipeline.name();
        let text = |offset: &Fields| json!(offset).to_string();
        let key = |key: &str| Value::from(Some(key).filter(|key| *key != "null"));
        let seconds = |millis: i64| Value::Float(millis as f64 / 1000.0);
        let (mut cursors, mut errors) = (Vec::new(), Vec::new());
        let offsets = if is_here && pipeline.loads_table() {
            let database = self.database().await?;
            database.prepare_ledger().await?;
            let mut ledger = Ledger { database, connector: name };
            for (slot, progress) in ledger.progress().await? {
                if let Some(latest) = &progress.committed.checkpoint.offset {
                    cursors.push(vec![
                        key(slot.public_key()),
                        progress.earliest.as_ref().map(text).into(),
                        text(latest).into(),
                    ]);
                }
            }
            for incident in ledger.incidents().await? {
                let batch = Value::Int(incident.batch_id as i64);
                errors.push(vec![
                    seconds(incident.seen_at),
                    "Warning".into(),
                    incident.kind.into(),
                    incident.message.into(),
                    batch,
                ]);
            }
            OffsetRow::list(name, &ledger.offsets().await?)
        } else {
            self.host.offsets(pipeline).await?
        };
        for failure in &pipeline.failures {
            let at = failure.at.map_or(Value::Null, seconds);
            errors.push(vec![
                at,
                "Error".into(),
                "Stopped".into(),
                failure.message.as_str().into(),
                Value::Null,
            ]);
        }
        let offset = |row: OffsetRow| {
            vec![
                Value::Int(row.batch_id as i64),
                Value::Int(row.task_id.into()),
                key(&row.key.to_string()),
                text(&row.value).into(),
            ]
        };
        Ok([offsets.into_iter().map(offset).collect(), cursors, errors])
    }
}
