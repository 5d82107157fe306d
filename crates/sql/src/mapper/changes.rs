//! Decides what each message does to the table, and which row it means.

use offtake_core::{EncodedBatch, Message, Operation};

use super::draft::Purpose;
use super::{Fault, Mapped, Mapper};
use crate::{Action, Cell, Origin, Value, value_in};

const MAX_SOURCE_TABLES: usize = 10;
/// For the rows of one record of the service, which are held together.
const MAX_MEBIBYTES: usize = 256;

impl Mapper {
    /// Adds the rows of one record of the service: all of them, or none if there is a fault.
    pub fn map(
        &self,
        batch: &EncodedBatch,
        list: &[Message],
        out: &mut Mapped,
    ) -> Result<(), Fault> {
        let first_row = out.rows.count();
        self.map_each(batch, list, out).inspect_err(|_| out.rows.truncate(first_row))
    }

    fn map_each(
        &self,
        batch: &EncodedBatch,
        list: &[Message],
        out: &mut Mapped,
    ) -> Result<(), Fault> {
        let (messages, mut before) = (&batch.messages, None);
        let size_before = out.rows.size();
        for message in list {
            let (change, document) =
                (messages.change(message), messages.value(message).unwrap_or(b"null"));
            if change.operation == Operation::Before {
                before = Some(document);
                continue;
            }
            out.schema.set(change.schema).map_err(Fault::Parser)?;
            out.declared.set(change.declared).map_err(Fault::Parser)?;
            let origin =
                Origin { partition: &batch.partition, record: &batch.records[message.record] };
            out.metadata.clear();
            out.metadata.extend(self.metadata.iter().map(|(_, metadata)| metadata.of(origin)));
            let tables = &mut out.source_tables;
            if !change.table.is_empty()
                && tables.len() < MAX_SOURCE_TABLES
                && !tables.contains(change.table)
            {
                tables.insert(change.table.into());
            }
            out.before.clear();
            out.cells.clear();
            let action = match change.operation {
                Operation::Insert => {
                    self.add(document, Purpose::Insert, out)?.then_some(Action::Insert)
                }
                Operation::Create => self.create(document, out)?,
                Operation::Read => self.read(document, out)?,
                Operation::Update => self.update(before.take(), document, out)?,
                Operation::Truncate => Some(Action::Truncate),
                Operation::Delete | Operation::Before => self.delete(document, out)?,
            };
            if let Some(action) = action {
                out.rows.push(action, &mut out.before, &mut out.cells);
            }
            if out.rows.size() - size_before > MAX_MEBIBYTES << 20 {
                return Err(Fault::Parser(format!(
                    "its rows take more than the limit of {MAX_MEBIBYTES} MiB"
                )));
            }
        }
        Ok(())
    }

    /// Makes `out.cells` of a row to store. `false` if `WHERE` rejects it.
    fn add(&self, document: &[u8], purpose: Purpose, out: &mut Mapped) -> Result<bool, Fault> {
        if !self.fill(document, purpose, out)? {
            return Ok(false);
        }
        self.fit(&mut out.draft, &mut out.cells)?;
        match self.version {
            Some(version) if value_in(&out.cells, version).is_none_or(Value::is_null) => {
                Err(self.unfit(version, "the row has no version".into()))
            }
            _ => Ok(true),
        }
    }

    /// The action for a change that `add` has just mapped.
    fn whole_or_partial(&self, whole: Action, out: &Mapped) -> Action {
        if out.draft.lacks_column(self.table.columns.len()) { Action::PartialUpdate } else { whole }
    }

    fn create(&self, document: &[u8], out: &mut Mapped) -> Result<Option<Action>, Fault> {
        if !self.add(document, Purpose::Change, out)? {
            return Ok(None);
        }
        match self.whole_or_partial(Action::Create, out) {
            Action::PartialUpdate if self.table.key_of(&out.cells).is_none() => {
                Err(self.names_no_row())
            }
            action => Ok(Some(action)),
        }
    }

    /// A row that `WHERE` now rejects may have been loaded as it was before.
    fn read(&self, document: &[u8], out: &mut Mapped) -> Result<Option<Action>, Fault> {
        if let Some(action) = self.create(document, out)? {
            return Ok(Some(action));
        }
        self.identify(document, out)?;
        Ok(self.keep_only_key(&mut out.cells).then_some(Action::Delete))
    }

    fn update(
        &self,
        before: Option<&[u8]>,
        after: &[u8],
        out: &mut Mapped,
    ) -> Result<Option<Action>, Fault> {
        let mut old = std::mem::take(&mut out.before);
        let mut old_fault = None;
        if let Some(before) = before {
            let was_kept = self.identify(before, out)?;
            old_fault = out.draft.fault.take().filter(|_| was_kept);
            std::mem::swap(&mut old, &mut out.cells);
        }
        if !self.add(after, Purpose::Change, out)? {
            return self.leave_filter(old, after, out);
        }
        let action = self.whole_or_partial(Action::Update, out);
        match self.table.key_of(&out.cells).map(|key| &self.table.keys[key]) {
            // The row had no key until now, so it is found by its other values, and gives way.
            Some(key)
                if self.table.key_of(&old).is_none()
                    && old_fault.is_none()
                    && has_null(&old, key) =>
            {
                self.add_nulls(&mut old);
                out.rows.push(Action::Delete, &mut Vec::new(), &mut old);
            }
            Some(key) => {
                old.retain(|(column, value)| key.contains(column) && !value.is_null());
                let is_same = |(column, value): &Cell| value_in(&out.cells, *column) == Some(value);
                if old.len() < key.len() || old.iter().all(is_same) {
                    old.clear();
                }
            }
            None if before.is_none() => return Err(self.names_no_row()),
            None => old_fault.map_or(Ok(()), Err).map(|()| self.add_nulls(&mut old))?,
        }
        out.before = old;
        Ok(Some(action))
    }

    /// An update whose new values `WHERE` rejects removes the row, as of the new version.
    fn leave_filter(
        &self,
        old: Vec<Cell>,
        after: &[u8],
        out: &mut Mapped,
    ) -> Result<Option<Action>, Fault> {
        self.identify(after, out)?;
        let version = self.version.and_then(|at| Some((at, value_in(&out.cells, at)?.clone())));
        let has_key = |cells| self.table.key_of(cells).is_some();
        if has_key(&old) || !has_key(&out.cells) && !old.is_empty() {
            out.cells = old;
        } else if !has_key(&out.cells) {
            return Err(self.names_no_row());
        }
        if let Some((column, value)) = version {
            out.cells.retain(|(own, _)| *own != column);
            out.cells.insert(out.cells.partition_point(|(own, _)| *own < column), (column, value));
        }
        self.keep_only_key(&mut out.cells);
        Ok(Some(Action::Delete))
    }

    fn delete(&self, document: &[u8], out: &mut Mapped) -> Result<Option<Action>, Fault> {
        let was_kept = self.identify(document, out)?;
        if self.keep_only_key(&mut out.cells) {
            return Ok(Some(Action::Delete));
        }
        // Without a key it means a row that is equal in every column.
        match out.draft.fault.take() {
            Some(fault) if was_kept => return Err(fault),
            Some(_) => return Ok(None),
            None if !was_kept && !self.payloads.are_events() => return Ok(None),
            None => self.add_nulls(&mut out.cells),
        }
        if out.cells.is_empty() { Err(self.names_no_row()) } else { Ok(Some(Action::Delete)) }
    }

    /// Completes a row as an insert would have. An event's rows are whole, and lack only local columns.
    fn add_nulls(&self, cells: &mut Vec<Cell>) {
        if !self.payloads.are_events() {
            let lacking = self.null_columns().filter(|column| value_in(cells, *column).is_none());
            cells.extend(Vec::from_iter(lacking.map(|column| (column, Value::Null))));
            cells.sort_unstable_by_key(|(column, _)| *column);
        }
    }

    /// Makes `out.cells` of whatever can be told of a stored row. `false` if `WHERE` rejects it.
    fn identify(&self, document: &[u8], out: &mut Mapped) -> Result<bool, Fault> {
        let is_kept = self.fill(document, Purpose::Identify, out)?;
        self.fit(&mut out.draft, &mut out.cells).map(|()| is_kept)
    }

    /// Leaves a delete with its key and its version. `false` if it has no key.
    fn keep_only_key(&self, cells: &mut Vec<Cell>) -> bool {
        let Some(key) = self.table.key_of(cells) else {
            return false;
        };
        // Where only the key is logged, Debezium fills the other columns with nulls or zeros.
        let is_filler = |value: &Value| match value {
            Value::Text(text) => text.is_empty() || text.starts_with("1970-01-01"),
            other => other.truth() != Ok(Some(true)),
        };
        cells.retain(|(column, value)| {
            self.table.keys[key].contains(column)
                || Some(*column) == self.version && !is_filler(value)
        });
        true
    }

    fn names_no_row(&self) -> Fault {
        Fault::Constraint(format!(
            "the event has no value for a unique key of table {}, and no whole `before`, so it names no row; add a key, or name a view's with destination.sql.key",
            self.table.name
        ))
    }
}

fn has_null(cells: &[Cell], key: &[usize]) -> bool {
    key.iter().any(|column| value_in(cells, *column).is_some_and(Value::is_null))
}
