//! The statements that read a stream without consuming it: inference and `TEST PIPELINE`.

use std::time::Duration;

use offtake_core::config::{Config, NAME};
use offtake_core::{EncodedBatch, Error, Offsets, Result, Seek};
use offtake_database::{Ledger, Reply};
use offtake_runtime::ConnectorPlan;
use offtake_sql::{Decoder, Definition, Inferred, NewFields, OnExisting, Sample, keys};

use crate::session::{SqlSession, reply};

const SAMPLE_SIZE: usize = 1000;
const TESTED_BY_DEFAULT: usize = 100;
/// A source retries without limit, and a statement must not.
const TIMEOUT: Duration = Duration::from_secs(60);

impl SqlSession {
    /// Returns how many messages it passed to `look`.
    async fn read(
        &self,
        plan: &ConnectorPlan,
        offsets: Offsets,
        limit: usize,
        look: impl FnMut(&EncodedBatch) -> Result<()> + Send,
    ) -> Result<usize> {
        let reading = offtake_runtime::preview(plan, offsets, limit, self.idle_timeout, look);
        let late = |_| {
            Error::fatal(format!(
                "the source was not read within {} s; the log says why",
                TIMEOUT.as_secs()
            ))
        };
        tokio::time::timeout(TIMEOUT + self.idle_timeout, reading).await.map_err(late)?
    }

    async fn infer(&self, config: &Config) -> Result<Inferred> {
        // Wherever the pipeline will begin, the records that exist show what they look like.
        let mut sampling = without_dead_letters(config);
        sampling.set("errors.tolerance", "all");
        let plan = self.plan(&sampling).await?;
        let decoder = Decoder::new(&plan.encoder.framing()).map_err(Error::fatal)?;
        let mut sample = Sample::new(config, plan.source.shape().payload_field());
        let look = |batch: &EncodedBatch| {
            batch
                .messages
                .values()
                .try_for_each(|message| decoder.read(message, |document| sample.add(document)))
                .map_err(Error::fatal)
        };
        if self.read(&plan, Seek::Earliest.offsets(), SAMPLE_SIZE, look).await? == 0 {
            return Err(Error::fatal(
                "the stream has no records to infer a table from; publish one first, or create the table and use CREATE PIPELINE ... INTO TABLE",
            ));
        }
        sample
            .infer(config.text(&keys::TABLE).unwrap_or_default(), self.db.address.dialect())
            .map_err(Error::fatal)
    }

    pub(crate) async fn show_inference(&self, mut definition: Definition) -> Result<Reply> {
        definition.config.set(NAME.name, "inferred");
        definition.config.set(keys::TABLE.name, "inferred");
        self.db.attach(&mut definition.config);
        let Inferred { create_table, config } = self.infer(&definition.config).await?;
        definition.config.extend(config);
        self.mark_secrets(&mut definition);
        Ok(reply(["Statement"], [create_table, definition.statement()].map(|sql| [sql + ";"])))
    }

    pub(crate) async fn create_inferred(
        &mut self,
        mut definition: Definition,
        on_existing: OnExisting,
    ) -> Result<()> {
        let table = definition.config.string(&keys::TABLE).unwrap_or_default();
        let exists = self.database().await?.describe(&table).await?.is_some();
        if exists && on_existing == OnExisting::Fail {
            return Err(Error::fatal(format!(
                "table {table} already exists; drop it, or use CREATE OR REPLACE to load it as it is"
            )));
        }
        let Inferred { create_table, config } = self.infer(&definition.config).await?;
        definition.config.extend(config);
        if !exists {
            self.database().await?.run_typed(&create_table).await?;
        }
        let checked = self.mapper(&definition.config, &offtake_core::Framing::Lines).await;
        let defined = match checked {
            Ok(_) => self.define(definition, on_existing).await,
            Err(error) => Err(error),
        };
        if defined.is_err() && !exists {
            let undone = self.undo("TABLE", &table).await;
            self.warn_if_left(&table, undone);
        }
        defined
    }

    /// The rows that the pipeline would load next.
    pub(crate) async fn test(&mut self, name: &str, limit: Option<usize>) -> Result<Reply> {
        let config = without_dead_letters(&self.get_stopped(name).await?.definition.config);
        if !config.is_set(&keys::URL) || !self.db.holds(&config) {
            return Err(Error::fatal(format!("{name} does not load a table of this database")));
        }
        let plan = self.plan(&config).await?;
        let mapper = self.mapper(&config, &plan.encoder.framing()).await?;
        let database = self.database().await?;
        database.prepare_ledger().await?;
        let offsets = Ledger { database, connector: name }.offsets().await?;
        let mut cells = Vec::new();
        let look = |batch: &EncodedBatch| {
            batch.messages.list.iter().filter(|message| !message.is_delete).try_for_each(
                |message| {
                    let document = batch.messages.value(message).unwrap_or_default();
                    mapper.map(document, &mut cells, &mut NewFields::new()).map_err(|fault| {
                        let position = &batch.records[message.record].position;
                        Error::fatal(format!(
                            "bad record in {} at {position}: {fault}",
                            batch.partition
                        ))
                    })
                },
            )
        };
        self.read(&plan, offsets, limit.unwrap_or(TESTED_BY_DEFAULT), look).await?;
        let columns = &mapper.table.columns;
        let rows = || cells.chunks(columns.len());
        let shown: Vec<_> = (0..columns.len())
            .filter(|index| cells.is_empty() || rows().any(|row| row[*index].is_some()))
            .collect();
        Ok(Reply {
            columns: shown.iter().map(|index| columns[*index].name.clone()).collect(),
            rows: rows()
                .map(|row| shown.iter().map(|index| row[*index].as_ref()?.display()).collect())
                .collect(),
            affected: 0,
        })
    }
}

/// A look at a stream must leave nothing behind.
fn without_dead_letters(config: &Config) -> Config {
    config.values().iter().filter(|(key, _)| !key.starts_with("errors.deadletter")).collect()
}
