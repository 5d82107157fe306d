//! The statements about a pipeline's bad records: the one that stopped it, and its dead letters.

use std::sync::{Arc, Mutex};

use async_trait::async_trait;
use chrono::{DateTime, SecondsFormat};
use offtake_core::config::split_list;
use offtake_core::{
    BadRecords, DeadLetters, EncodedBatch, Error, Partition, Record, Rejected, Result, lock,
    record_name, reported_record,
};
use offtake_database::Reply;
use offtake_runtime::ConnectorPlan;
use offtake_runtime::dead_letters::{self, Page, Queue, REPLAY_SUFFIX, SKIP_RECORDS};
use offtake_sql::Value;

use crate::pipeline::Pipeline;
use crate::sampling::without_dead_letters;
use crate::session::{SqlSession, reply};

/// How many records a config names for skipping. The oldest have long been passed.
const MAX_SKIPPED: usize = 100;

/// Looks out for one record of the service, among those that are read and those that are rejected.
struct Lookout {
    name: String,
    /// Its parts, each with its partition.
    found: Mutex<Vec<(String, Record)>>,
}

impl Lookout {
    fn look_at(&self, partition: &Partition, records: &[Record]) {
        let mut found = lock(&self.found);
        if found.is_empty() {
            let parts = records.iter().filter(|record| record_name(partition, record) == self.name);
            found.extend(parts.map(|record| (partition.to_string(), record.clone())));
        }
    }

    /// An error is the one way to end the reading early.
    fn end_if_found(&self) -> Result<()> {
        if lock(&self.found).is_empty() { Ok(()) } else { Err(Error::fatal("found")) }
    }
}

#[async_trait]
impl DeadLetters for Lookout {
    async fn keep(&self, rejected: &Rejected<'_>) -> Result<()> {
        self.look_at(rejected.partition, rejected.records);
        self.end_if_found()
    }
}

/// The name of the record that its last failure was at, and the cause.
fn stopping_record(pipeline: &Pipeline) -> Result<(String, &str)> {
    let failure = pipeline.failures.last().and_then(|failure| reported_record(&failure.message));
    failure.ok_or_else(|| {
        Error::fatal(format!(
            "pipeline {} has not stopped at a bad record; see information_schema.PIPELINES_ERRORS",
            pipeline.name()
        ))
    })
}

/// As text, or in hexadecimal if it is not UTF-8.
fn shown(payload: &[u8]) -> String {
    Value::Bytes(payload.into()).display().unwrap_or_default()
}

impl SqlSession {
    /// Payloads are kept in no log or table, so the record is read again from its stream.
    pub(crate) async fn show_bad_record(&mut self, name: &str) -> Result<Reply> {
        let pipeline = self.get_stopped(name).await?;
        let (record, cause) = stopping_record(&pipeline)?;
        let plan =
            self.plan_of_loader(name, &without_dead_letters(&pipeline.definition.config)).await?;
        let offsets = self.ledger(name).await?.offsets().await?;
        let lookout = Arc::new(Lookout { name: record, found: Mutex::default() });
        let look = |batch: &EncodedBatch| {
            lookout.look_at(&batch.partition, &batch.records);
            lookout.end_if_found()
        };
        let rule = BadRecords::kept_in(lookout.clone(), Arc::default());
        let read = self.read(rule, &plan, offsets, usize::MAX, look).await;
        let found = std::mem::take(&mut *lock(&lookout.found));
        if found.is_empty() {
            read?;
            return Err(Error::fatal(format!(
                "the record in {} is no longer ahead of the pipeline: it has been passed, or the stream no longer has it",
                lookout.name
            )));
        }
        let cause = cause.split(". Nothing is committed").next().unwrap_or_default();
        let row = |(partition, record): (String, Record)| {
            [
                partition,
                record.position.to_string(),
                record.part.to_string(),
                cause.into(),
                shown(&record.payload),
            ]
        };
        Ok(reply(["Partition", "Position", "Part", "Cause", "Payload"], found.into_iter().map(row)))
    }

    /// Names the record in the config. The next run skips it as it would a tolerated one, if it is still bad.
    pub(crate) async fn skip_bad_record(&mut self, name: &str) -> Result<()> {
        let pipeline = self.get_stopped(name).await?;
        let (record, _) = stopping_record(&pipeline)?;
        let mut definition = pipeline.definition.clone();
        let mut named =
            split_list(pipeline.definition.config.text(&SKIP_RECORDS).unwrap_or_default());
        named.retain(|known| *known != record);
        named.push(&record);
        definition
            .config
            .set(SKIP_RECORDS.name, named[named.len().saturating_sub(MAX_SKIPPED)..].join(", "));
        self.redefine(&definition).await?;
        self.observer.notice(&format!("pipeline {name} will skip the record in {record}"));
        Ok(())
    }

    async fn dead_letters(&mut self, name: &str) -> Result<(ConnectorPlan, Queue)> {
        let plan = self.plan_of_loader(name, &self.get(name).await?.definition.config).await?;
        let queue = plan
            .bad_records
            .queue()
            .map_err(|cause| Error::fatal(format!("pipeline {name} {cause}")))?
            .clone();
        Ok((plan, queue))
    }

    /// Those that have not been replayed.
    pub(crate) async fn show_dead_letters(&mut self, name: &str, page: Page) -> Result<Reply> {
        let (_, queue) = self.dead_letters(name).await?;
        self.database().await?.prepare_ledger().await?;
        let replayed = self.ledger(&format!("{name}{REPLAY_SUFFIX}")).await?.offsets().await?;
        let (mut letters, mut rows) = (queue.pending(&replayed, page), Vec::new());
        while let Some(letter) = letters.next_letter().await? {
            let kept_at = DateTime::from_timestamp_millis(letter.kept_at).unwrap_or_default();
            let record = letter.record();
            rows.push([
                kept_at.to_rfc3339_opts(SecondsFormat::Secs, true),
                letter.partition()?.to_string(),
                record.position.to_string(),
                letter.origin.part.to_string(),
                letter.reason,
                shown(&record.payload),
            ]);
        }
        Ok(reply(["Kept", "Partition", "Position", "Part", "Cause", "Payload"], rows))
    }

    pub(crate) async fn replay_dead_letters(&mut self, name: &str) -> Result<()> {
        let (plan, queue) = self.dead_letters(name).await?;
        let store = plan
            .destination
            .own_store()
            .ok_or_else(|| Error::fatal(format!("{name} loads no table")))?;
        let records =
            dead_letters::replay(plan, queue, store, &self.planner.worker, std::future::pending())
                .await?;
        self.observer.notice(&format!("replayed {records} records"));
        Ok(())
    }
}
