//! One task's loads. Rows and offsets commit together, in a transaction that first proves the task
//! is still ours. A row that the table refuses is found by halving the transaction.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use async_trait::async_trait;
use offtake_core::{
    BadRecords, Cut, Destination, Error, ErrorKind, Framing, OffsetKey, Offsets, PartialFailure,
    Receipt, Result, Step, TaskContext, lock, settled,
};
use offtake_sql::{Decoder, Fault, Mapper, NewFields, OnDuplicate, is_usable_name};
use tokio::task::JoinHandle;

use crate::ledger::{now, random};
use crate::settings::{OnNewField, OnViolation, Settings};
use crate::slice::{Slice, Unit};
use crate::writer::Writer;
use crate::{Database, Incident, Ledger, Progress};

const PRUNE_EVERY: Duration = Duration::from_secs(60);
/// Bounds what a flood of bad records or odd names writes to `offtake_errors`. The log has them all.
const MAX_INCIDENTS: usize = 200;
const MAX_COLUMNS: usize = 1000;

pub struct TableDestination {
    settings: Arc<Settings>,
    task: TaskContext,
    framing: Framing,
    database: Database,
    mapper: Arc<Mapper>,
    writer: Writer,
    token: i64,
    /// The ledger's offsets, as this task last read or wrote them.
    progress: BTreeMap<OffsetKey, Progress>,
    /// How much of the current step is committed.
    delivered: Cut,
    /// For the next transaction to store.
    incidents: Vec<Incident>,
    reported_fields: BTreeSet<String>,
    next_pruning: Instant,
    failure: Option<Error>,
}

async fn bind(
    database: &mut Database,
    settings: &Settings,
    framing: &Framing,
) -> Result<(Arc<Mapper>, Writer)> {
    let table = database.table(&settings.table).await?;
    let writer = Writer::new(table.clone(), &settings.on_duplicate)?;
    let mapper =
        Decoder::new(framing).and_then(|decoder| Mapper::new(&settings.mapping, table, decoder));
    Ok((Arc::new(mapper.map_err(Error::fatal)?), writer))
}

impl TableDestination {
    pub async fn open(
        settings: Arc<Settings>,
        task: TaskContext,
        framing: Framing,
    ) -> Result<Self> {
        let mut database = settings.store.connect_as(&task.connector).await?;
        let (mapper, writer) = bind(&mut database, &settings, &framing).await?;
        Ok(Self {
            settings,
            task,
            framing,
            database,
            mapper,
            writer,
            token: 0,
            progress: BTreeMap::new(),
            delivered: Cut::default(),
            incidents: Vec::new(),
            reported_fields: BTreeSet::new(),
            next_pruning: Instant::now(),
            failure: None,
        })
    }

    fn ledger(&mut self) -> Ledger<'_> {
        Ledger { database: &mut self.database, connector: &self.task.connector }
    }

    /// Once it has been told, a task that is run again may claim anew.
    async fn hold(&mut self) -> Result<()> {
        let (task_id, token) = (self.task.task_id, self.token);
        let held = self.ledger().hold(task_id, token).await;
        if held.as_ref().is_err_and(|error| error.kind == ErrorKind::Fenced) {
            lock(&self.settings.tokens).remove(&self.task.instance());
        }
        held
    }

    fn map_from(&self, step: &Arc<Step>, first: usize) -> Option<JoinHandle<Slice>> {
        let (step, mapper) = (step.clone(), self.mapper.clone());
        (first < step.parcels.len())
            .then(|| tokio::task::spawn_blocking(move || Slice::map(&step, first, &mapper)))
    }

    /// Each slice is mapped while the one before it commits.
    async fn load(&mut self, step: &Arc<Step>) -> Result<()> {
        let mut next = self.map_from(step, 0);
        while let Some(mapping) = next {
            let slice = mapping.await?;
            if self.adopt(step, &slice.new_fields).await? {
                next = self.map_from(step, slice.batches.start);
                continue;
            }
            next = self.map_from(step, slice.batches.end);
            self.load_slice(step, &slice).await?;
            tokio::task::spawn_blocking(move || drop(slice));
        }
        if self.task.task_id == 0 && self.next_pruning <= Instant::now() {
            let retention = self.settings.retention;
            self.ledger().prune(Some(retention)).await?;
            self.next_pruning = Instant::now() + PRUNE_EVERY;
        }
        Ok(())
    }

    /// Adds or reports the fields that have no column. `true` if the table has changed.
    async fn adopt(&mut self, step: &Step, fields: &NewFields) -> Result<bool> {
        let mapper = self.mapper.clone();
        let table = &mapper.table;
        let can_add =
            |name: &str| is_usable_name(name, table.dialect) && table.position(name).is_none();
        if self.settings.on_new_field == OnNewField::Add
            && table.columns.len() < MAX_COLUMNS
            && let Some((name, seen)) = fields.iter().find(|(name, _)| can_add(name))
        {
            self.database.add_column(table, name, *seen).await?;
            tracing::info!("added the column {name} to table {}", table.name);
            (self.mapper, self.writer) =
                bind(&mut self.database, &self.settings, &self.framing).await?;
            return Ok(true);
        }
        for name in fields.keys() {
            if self.settings.on_new_field != OnNewField::Ignore
                && self.reported_fields.len() < MAX_INCIDENTS
                && self.reported_fields.insert(name.clone())
            {
                let message = format!(
                    "the field {name:?} has no column in table {}, and is left out; add one and restart, or set destination.sql.new.fields=add",
                    table.name
                );
                tracing::warn!("{message}");
                self.note(step, "New field", message);
            }
        }
        Ok(false)
    }

    async fn load_slice(&mut self, step: &Step, slice: &Slice) -> Result<()> {
        self.note_undecoded(step, slice);
        for (start, fault) in &slice.faults {
            if let Err(error) = self.skip(step, *start, fault).await {
                let before = slice.units.partition_point(|unit| unit.start < *start);
                return self
                    .load_units(step, slice, &slice.units[..before], *start)
                    .await
                    .and(Err(error));
            }
        }
        self.load_units(step, slice, &slice.units, Cut { parcel: slice.batches.end, record: 0 })
            .await
    }

    /// Commits `units`, and offsets up to `end`.
    async fn load_units(
        &mut self,
        step: &Step,
        slice: &Slice,
        mut units: &[Unit],
        end: Cut,
    ) -> Result<()> {
        let mut length = units.len();
        loop {
            let (tried, rest) = units.split_at(length.min(units.len()));
            let cut = rest.first().map_or(end, |unit| unit.start);
            match (self.commit(step, slice, tried, cut).await, tried) {
                (Ok(()), _) if rest.is_empty() => return Ok(()),
                (Ok(()), _) => (units, length) = (rest, length * 2),
                (Err(error), [unit]) if error.kind == ErrorKind::BadRecord => {
                    let cause = format!("table {} refuses it: {error}", self.settings.table);
                    self.skip(step, unit.start, &Fault::Constraint(cause)).await?;
                    units = rest;
                }
                (Err(error), [_, _, ..]) if error.kind == ErrorKind::BadRecord => {
                    length = tried.len() / 2
                }
                (Err(error), _) => return Err(error),
            }
        }
    }

    async fn commit(&mut self, step: &Step, slice: &Slice, units: &[Unit], cut: Cut) -> Result<()> {
        let advances = self.advances(step, cut);
        self.database.begin().await?;
        let written = self.write_all(step, slice, units, &advances).await;
        let duplicates = self.database.end(written).await?;
        self.progress.extend(advances);
        self.delivered = cut;
        self.incidents.clear();
        if duplicates > 0 {
            self.task.monitor.skipped.add(duplicates as usize);
            tracing::warn!(
                "skipped {duplicates} rows whose keys are already in table {}",
                self.settings.table
            );
        }
        Ok(())
    }

    /// The offsets that move if everything before `cut` is committed.
    fn advances(&self, step: &Step, cut: Cut) -> Vec<(OffsetKey, Progress)> {
        let advance = |(slot, change): (OffsetKey, Option<_>)| {
            let previous = self.progress.get(&slot);
            let committed =
                change.filter(|new| previous.is_none_or(|old| old.committed != *new))?;
            let mut batches = step.parcels.iter().filter(|batch| batch.partition.slot == slot);
            let first = batches.find_map(|batch| {
                Some(batch.partition.offset_after(&batch.records.first()?.position))
            });
            let earliest = first.or_else(|| previous?.earliest.clone());
            Some((slot, Progress { committed, earliest, stamp: random() }))
        };
        step.changes(cut).into_iter().filter_map(advance).collect()
    }

    /// The body of a transaction. Returns how many rows were skipped for their keys.
    async fn write_all(
        &mut self,
        step: &Step,
        slice: &Slice,
        units: &[Unit],
        advances: &[(OffsetKey, Progress)],
    ) -> Result<u64> {
        self.hold().await?;
        let mut ledger = Ledger { database: &mut self.database, connector: &self.task.connector };
        let mut fresh =
            ledger.admit(units.iter().filter_map(|unit| unit.message_id(step)).collect()).await?;
        let mut rows = Vec::with_capacity(units.len());
        for unit in
            units.iter().filter(|unit| unit.message_id(step).is_none_or(|id| fresh.remove(&id)))
        {
            rows.extend(slice.rows(unit));
        }
        let ignored = self.writer.write(ledger.database, &rows).await?;
        for (slot, next) in advances {
            ledger
                .advance(slot, self.progress.get(slot).map(|previous| previous.stamp), next)
                .await?;
        }
        let duplicates =
            if matches!(self.settings.on_duplicate, OnDuplicate::Skip) { ignored } else { 0 };
        let counted = (duplicates > 0).then(|| {
            incident(
                step,
                "Skipped",
                format!("{duplicates} rows have keys that are already in the table"),
            )
        });
        for incident in self.incidents.iter().chain(&counted) {
            ledger.note(incident).await?;
        }
        Ok(duplicates)
    }

    /// `Ok` if offsets may pass the unit that begins at `start`.
    async fn skip(&mut self, step: &Step, start: Cut, fault: &Fault) -> Result<()> {
        let batch = &step.parcels[start.parcel];
        let records = &batch.records[batch.unit(start.record)];
        let own_rule = |tolerated| BadRecords::new(tolerated, self.task.monitor.clone());
        let rule = match (self.settings.on_violation, fault) {
            (OnViolation::Skip, Fault::Constraint(_))
                if !self.task.bad_records.needs_payloads() =>
            {
                own_rule(true)
            }
            (OnViolation::Fail, Fault::Constraint(_)) => own_rule(false),
            _ => self.task.bad_records.clone(),
        };
        rule.skip_all(&batch.partition, records, fault).await?;
        self.note(
            step,
            "Skipped",
            format!("bad record in {} at {}: {fault}", batch.partition, records[0].position),
        );
        Ok(())
    }

    /// Notes the records that were skipped on their way here.
    fn note_undecoded(&mut self, step: &Step, slice: &Slice) {
        let batches = step.parcels[slice.batches.clone()]
            .iter()
            .filter(|batch| batch.messages.list.len() < batch.records.len());
        for batch in batches.filter(|_| self.settings.is_one_message_a_record).collect::<Vec<_>>() {
            for (index, record) in batch.records.iter().enumerate() {
                if record.part == 0
                    && batch
                        .messages
                        .list
                        .binary_search_by_key(&index, |message| message.record)
                        .is_err()
                {
                    let cause = "its payload cannot be decoded; the log says why";
                    self.note(
                        step,
                        "Skipped",
                        format!(
                            "bad record in {} at {}: {cause}",
                            batch.partition, record.position
                        ),
                    );
                }
            }
        }
    }

    fn note(&mut self, step: &Step, kind: &str, message: String) {
        if self.incidents.len() < MAX_INCIDENTS {
            self.incidents.push(incident(step, kind, message));
        }
    }
}

fn incident(step: &Step, kind: &str, message: String) -> Incident {
    Incident { seen_at: now(), batch_id: step.batch_id, kind: kind.into(), message }
}

#[async_trait]
impl Destination for TableDestination {
    async fn recover(&mut self) -> Result<Offsets> {
        let (task_id, task_count) = (self.task.task_id, self.task.task_count);
        let known = lock(&self.settings.tokens).get(&self.task.instance()).copied();
        let token = match known {
            Some(token) => token,
            None => self.ledger().claim(task_id, task_count).await?,
        };
        self.token = token;
        lock(&self.settings.tokens).insert(self.task.instance(), token);
        self.ledger().attach(token).await?;
        // This also waits out a commit of ours whose reply was lost.
        self.hold().await?;
        self.progress = self.ledger().progress().await?;
        Ok(self
            .progress
            .iter()
            .map(|(slot, progress)| (slot.clone(), progress.committed.clone()))
            .collect())
    }

    async fn write(&mut self, step: Arc<Step>) -> Result<Receipt> {
        self.failure.clone().map_or(Ok(()), Err)?;
        self.delivered = Cut::default();
        let outcome = self.load(&step).await;
        self.failure = outcome.clone().err();
        Ok(settled(outcome.map_err(|error| PartialFailure { delivered: self.delivered, error })))
    }

    async fn close(&mut self) -> Result<()> {
        Ok(())
    }
}
