//! One task's loads. Rows and offsets commit together, in a transaction that first proves the task
//! is still ours, and last that the table is still as the rows were mapped for.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use offtake_core::{
    Cut, Error, ErrorKind, Framing, OffsetKey, Offsets, PartialFailure, Result, Step, TaskContext,
    Unkept, lock, record_name,
};
use offtake_sql::{Fault, Mapper, is_usable_name};

use crate::ledger::random;
use crate::refusals::{MAX_REFUSALS, Search, rehearse};
use crate::reports::{Reports, incident};
use crate::settings::{OnNewField, Settings};
use crate::slice::{Mapping, Slice, Unit};
use crate::writer::{Tally, Writer};
use crate::{Binding, Database, Ledger, Progress};

const PRUNE_EVERY: Duration = Duration::from_secs(60);
const MAX_COLUMNS: usize = 1000;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Outcome {
    Loaded,
    /// What is not committed yet must be mapped again.
    TableChanged,
}

pub struct Loader {
    settings: Arc<Settings>,
    task: TaskContext,
    framing: Framing,
    database: Database,
    binding: Binding,
    token: i64,
    /// The ledger's offsets, as this task last read or wrote them.
    progress: BTreeMap<OffsetKey, Progress>,
    /// How much of the current step is committed, and which of its records are skipped.
    delivered: Cut,
    skipped: BTreeSet<Cut>,
    reports: Reports,
    next_pruning: Instant,
    failure: Option<Error>,
}

impl Loader {
    pub async fn open(
        settings: Arc<Settings>,
        task: TaskContext,
        framing: Framing,
    ) -> Result<Self> {
        let mut database = settings.store.connect_as(&task.connector).await?;
        let binding = settings.prepare(&mut database, &task.connector, &framing).await?;
        Ok(Self {
            settings,
            task,
            framing,
            database,
            binding,
            token: 0,
            progress: BTreeMap::new(),
            delivered: Cut::default(),
            skipped: BTreeSet::new(),
            reports: Reports::default(),
            next_pruning: Instant::now(),
            failure: None,
        })
    }

    pub async fn recover(&mut self) -> Result<Offsets> {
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

    pub fn mapper(&self) -> Arc<Mapper> {
        self.binding.mapper.clone()
    }

    /// `first` is the step's first slice. After a failure it loads nothing more.
    pub async fn load(&mut self, step: &Arc<Step>, first: Mapping) -> Result<(), PartialFailure> {
        (self.delivered, self.reports.searched) = Default::default();
        self.skipped.clear();
        if self.failure.is_none() {
            self.failure = self.load_slices(step, first).await.err();
        }
        self.failure
            .clone()
            .map_or(Ok(()), |error| Err(PartialFailure { delivered: self.delivered, error }))
    }

    fn ledger(&mut self) -> Ledger<'_> {
        Ledger { database: &mut self.database, connector: &self.task.connector }
    }

    fn writer(&mut self) -> Writer<'_> {
        let ledger = Ledger { database: &mut self.database, connector: &self.task.connector };
        Writer::new(ledger, &self.settings, &self.binding.mapper)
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

    async fn is_stale(&mut self) -> Result<bool> {
        self.binding.is_stale(&mut self.database).await
    }

    /// Each slice is mapped while the one before it commits.
    async fn load_slices(&mut self, step: &Arc<Step>, mut next: Mapping) -> Result<()> {
        if !Arc::ptr_eq(&next.mapper, &self.binding.mapper) {
            next = Mapping::start(step, Cut::default(), self.mapper());
        }
        while let Some(slice) = next.finish().await? {
            next = Mapping::start(step, slice.span.end, self.mapper());
            if self.load_slice(step, &slice).await? == Outcome::TableChanged {
                self.binding = self.settings.bind(&mut self.database, &self.framing).await?;
                self.reports.table_changed(&self.binding.mapper.table);
                tracing::info!("table {} has changed", self.settings.table);
                next = Mapping::start(step, self.delivered, self.mapper());
            }
            tokio::task::spawn_blocking(move || drop(slice));
        }
        if self.task.task_id == 0 && self.next_pruning <= Instant::now() {
            let retention = Some(self.settings.retention);
            self.ledger().prune(retention).await?;
            if self.settings.keeps_deletions {
                self.ledger().prune_deletions(retention).await?;
            }
            self.next_pruning = Instant::now() + PRUNE_EVERY;
        }
        Ok(())
    }

    /// Gives columns to the fields that have none, if the config says so. `true` if it has added any.
    async fn add_columns(&mut self, slice: &Slice) -> Result<bool> {
        let table = &self.binding.mapper.table;
        let room = MAX_COLUMNS.saturating_sub(table.columns.len());
        let mut added = BTreeSet::new();
        for (name, seen) in
            slice.mapped.new_fields.iter().filter(|_| self.settings.on_new_field == OnNewField::Add)
        {
            let can_add = !seen.is_unknown()
                && is_usable_name(name, table.dialect)
                && table.position(name).is_none();
            if can_add && added.len() < room && added.insert(name.to_lowercase()) {
                let declared = seen.declaration(table.dialect, self.settings.wishes, false);
                self.database.add_column(table, name, &declared).await?;
                tracing::info!("added the column {name} to table {}", table.name);
            }
        }
        Ok(!added.is_empty())
    }

    async fn load_slice(&mut self, step: &Step, slice: &Slice) -> Result<Outcome> {
        let reports_fields = self.settings.on_new_field != OnNewField::Ignore;
        let has_complaints = !slice.faults.is_empty()
            || reports_fields && !self.reports.unreported(&slice.mapped).is_empty();
        if has_complaints && self.is_stale().await? || self.add_columns(slice).await? {
            return Ok(Outcome::TableChanged);
        }
        let table = &self.binding.mapper.table;
        if reports_fields {
            self.reports.report_fields(step, &slice.mapped, table);
        }
        self.reports.report_merging(step, &slice.mapped, table);
        if self.settings.is_one_message_a_record {
            self.reports.note_undecoded(step, &slice.span);
        }
        let stop = self.skip_each(step, slice.faults.iter().cloned()).await;
        self.load_units(step, slice, stop).await
    }

    /// Commits the slice's units. With `stop`, only those before that place, and then fails with that error.
    async fn load_units(
        &mut self,
        step: &Step,
        slice: &Slice,
        mut stop: Option<(Cut, Error)>,
    ) -> Result<Outcome> {
        let mut search = Search::new(usize::MAX);
        loop {
            let end = stop.as_ref().map_or(slice.span.end, |(at, _)| *at);
            let (tried, cut) = self.next_units(slice, end, search.length());
            let (rows, began) = (tried.iter().map(|unit| unit.rows.len()).sum(), Instant::now());
            let error = match self.commit(step, slice, &tried, cut).await {
                Ok(Outcome::TableChanged) => return Ok(Outcome::TableChanged),
                Ok(Outcome::Loaded) => {
                    self.settings.batch_limit.note_success(rows, began.elapsed());
                    if cut == end {
                        return stop.map_or(Ok(Outcome::Loaded), |(_, error)| Err(error));
                    }
                    search.passed(tried.len());
                    continue;
                }
                Err(error) => error,
            };
            if !error.is_transient() && !error.is_denied() {
                match self.is_stale().await {
                    Ok(true) => return Ok(Outcome::TableChanged),
                    Ok(false) => {}
                    // To a user without rights, a table seems not to exist.
                    Err(denial) if denial.is_denied() => return Err(denial),
                    // The error may have broken the connection, and says more than that.
                    Err(_) if error.kind == ErrorKind::Fatal => return Err(error),
                    Err(lost) => return Err(lost),
                }
            }
            let refused = match tried[..] {
                [unit] if error.kind == ErrorKind::BadRecord => Ok(vec![(unit, error)]),
                [_, _, ..] if error.kind == ErrorKind::BadRecord => {
                    self.find_refused(slice, &tried).await
                }
                _ => Err(error),
            };
            let refused = match refused {
                Ok(refused) => refused,
                Err(error) => {
                    self.shrink_or_fail(step, error, &tried)?;
                    continue;
                }
            };
            match refused.last() {
                // Those up to the last that was refused are known to be good now.
                Some((last, _)) if tried.len() > 1 => {
                    search = Search::new(
                        (tried.partition_point(|unit| unit.start <= last.start) - refused.len())
                            .max(1),
                    )
                }
                _ => search.failed(tried.len()),
            }
            let table = self.settings.table.clone();
            let fault = |(unit, error): (&Unit, Error)| {
                (unit.start, Fault::Constraint(format!("table {table} refuses it: {error}")))
            };
            stop = self
                .skip_each(step, refused.into_iter().map(fault).collect::<Vec<_>>())
                .await
                .or(stop);
        }
    }

    /// Up to `most` of the units that are still to load before `end`, and the place after them.
    fn next_units<'s>(&self, slice: &'s Slice, end: Cut, most: usize) -> (Vec<&'s Unit>, Cut) {
        let first = slice.units.partition_point(|unit| unit.start < self.delivered);
        let (mut units, mut rows, most_rows) = (Vec::new(), 0, self.settings.batch_limit.rows());
        for unit in slice.units[first..].iter().take_while(|unit| unit.start < end) {
            if self.skipped.contains(&unit.start) {
                continue;
            }
            if units.len() >= most || rows >= most_rows {
                return (units, unit.start);
            }
            rows += unit.rows.len();
            units.push(unit);
        }
        (units, end)
    }

    /// Passes `error` on, unless it is a timeout that fewer rows might avoid.
    fn shrink_or_fail(&mut self, step: &Step, error: Error, tried: &[&Unit]) -> Result<()> {
        let (limit, Some(elapsed)) = (&self.settings.batch_limit, self.database.take_timeout())
        else {
            return Err(error);
        };
        let rows = tried.iter().map(|unit| unit.rows.len()).sum::<usize>().min(limit.rows());
        if rows <= 1 {
            // It is no bad record, since the cause may be another's lock.
            let name = tried.first().map(|Unit { start, .. }| {
                let batch = &step.parcels[start.parcel];
                format!(
                    ", at the record in {}",
                    record_name(&batch.partition, &batch.records[start.record])
                )
            });
            return Err(Error::transient(format!("{error}{}", name.unwrap_or_default())));
        }
        limit.shrink(rows, elapsed);
        tracing::warn!("{error}; loading {} rows at a time", limit.rows());
        if self.database.is_usable() { Ok(()) } else { Err(error) }
    }

    /// Tries the units in a transaction that is rolled back. It finds none without savepoints, or if
    /// only the commit fails. Then the caller halves its transactions.
    async fn find_refused<'u>(
        &mut self,
        slice: &Slice,
        units: &[&'u Unit],
    ) -> Result<Vec<(&'u Unit, Error)>> {
        if !self.database.dialect.has_savepoints() {
            return Ok(Vec::new());
        }
        self.database.begin().await?;
        let refused = async {
            self.hold().await?;
            let fresh = self.ledger().admit_units(units).await?;
            rehearse(&mut self.writer(), slice, &fresh, MAX_REFUSALS).await
        }
        .await;
        let refused = self.database.roll_back(refused).await?;
        Ok(if self.is_stale().await? { Vec::new() } else { refused })
    }

    async fn commit(
        &mut self,
        step: &Step,
        slice: &Slice,
        units: &[&Unit],
        cut: Cut,
    ) -> Result<Outcome> {
        let advances = self.advances(step, cut);
        self.database.begin().await?;
        let tally = match self.write_all(step, slice, units, cut, &advances).await.transpose() {
            Some(written) => self.database.end(written).await?,
            None => return self.database.roll_back(Ok(Outcome::TableChanged)).await,
        };
        for (slot, next) in advances {
            match next {
                Some(next) => self.progress.insert(slot, next),
                None => self.progress.remove(&slot),
            };
        }
        self.delivered = cut;
        self.reports.forget_before(cut);
        self.task.monitor.skipped.add(tally.duplicates as usize);
        tally
            .reports()
            .for_each(|(_, text)| tracing::warn!("table {}: {text}", self.settings.table));
        Ok(Outcome::Loaded)
    }

    /// The offsets that move if everything before `cut` is committed. `None` forgets one.
    fn advances(&self, step: &Step, cut: Cut) -> Vec<(OffsetKey, Option<Progress>)> {
        let advance = |(slot, change): (OffsetKey, Option<_>)| {
            if change.is_none() {
                return Some((slot, None));
            }
            let previous = self.progress.get(&slot);
            let committed =
                change.filter(|new| previous.is_none_or(|old| old.committed != *new))?;
            let mut batches = step.parcels.iter().filter(|batch| batch.partition.slot == slot);
            let first = batches.find_map(|batch| {
                Some(batch.partition.offset_after(&batch.records.first()?.position))
            });
            let earliest = first.or_else(|| previous?.earliest.clone());
            Some((slot, Some(Progress { committed, earliest, stamp: random() })))
        };
        step.changes(cut).into_iter().filter_map(advance).collect()
    }

    /// The body of a transaction. `None` if the table has changed.
    async fn write_all(
        &mut self,
        step: &Step,
        slice: &Slice,
        units: &[&Unit],
        cut: Cut,
        advances: &[(OffsetKey, Option<Progress>)],
    ) -> Result<Option<Tally>> {
        self.hold().await?;
        let fresh = self.ledger().admit_units(units).await?;
        let mut writer = self.writer();
        writer.write(&slice.rows(&fresh)).await?;
        let tally = writer.tally;
        if !units.is_empty() && self.is_stale().await? {
            return Ok(None);
        }
        let mut ledger = Ledger { database: &mut self.database, connector: &self.task.connector };
        for (slot, next) in advances {
            let previous = self.progress.get(slot).map(|previous| previous.stamp);
            match next {
                Some(next) => ledger.advance(slot, previous, next).await?,
                None => ledger.forget(slot).await?,
            }
        }
        let counted: Vec<_> =
            tally.reports().map(|(kind, text)| incident(step, kind, text)).collect();
        for incident in self.reports.before(cut).chain(&counted) {
            ledger.note(incident).await?;
        }
        Ok(Some(tally))
    }

    /// Skips the records that begin at these places, up to one that may not be skipped.
    async fn skip_each(
        &mut self,
        step: &Step,
        faults: impl IntoIterator<Item = (Cut, Fault)>,
    ) -> Option<(Cut, Error)> {
        let (mut unkept, mut skipped, mut stop) = (Unkept::default(), BTreeMap::new(), None);
        for (start, fault) in faults {
            if self.skipped.contains(&start) || skipped.contains_key(&start) {
                continue;
            }
            let batch = &step.parcels[start.parcel];
            let records = &batch.records[batch.unit(start.record)];
            let rule = self.settings.rule_for(&fault, &self.task.bad_records);
            if let Err(error) = rule.skip_later(&batch.partition, records, &fault, &mut unkept) {
                stop = Some((start, error));
                break;
            }
            let message =
                format!("bad record in {} at {}: {fault}", batch.partition, records[0].position);
            skipped.insert(start, message);
        }
        if let Err(error) = self.task.bad_records.keep(&mut unkept).await {
            return Some((skipped.into_keys().next().unwrap_or(self.delivered), error));
        }
        for (start, message) in skipped {
            self.skipped.insert(start);
            self.reports.note_skipped(step, start, message);
        }
        stop
    }
}
