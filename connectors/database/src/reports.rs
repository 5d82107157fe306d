//! What a task has to tell of records and fields that it left out, for the log and `offtake_errors`.

use std::collections::BTreeSet;
use std::ops::Range;

use offtake_core::{Cut, Step};
use offtake_sql::{Mapped, Table};

use crate::Incident;
use crate::ledger::now;
use crate::writer::Tally;

/// Bounds what a flood of bad records or odd names writes to `offtake_errors`. The log has them all.
const MAX_INCIDENTS: usize = 200;

#[derive(Default)]
pub struct Reports {
    /// Each with the place of its record, if it is about one.
    incidents: Vec<(Option<Cut>, Incident)>,
    fields: BTreeSet<String>,
    source_tables: BTreeSet<String>,
    /// How far the current step has been searched for undecoded records.
    pub searched: Cut,
}

pub fn incident(step: &Step, kind: &str, message: String) -> Incident {
    let message = offtake_core::secrets::mask(&message).into_owned();
    Incident { seen_at: now(), batch_id: step.batch_id, kind: kind.into(), message }
}

impl Reports {
    pub fn note_skipped(&mut self, step: &Step, at: Cut, message: String) {
        self.note(Some(at), incident(step, "Skipped", message));
    }

    fn note(&mut self, at: Option<Cut>, incident: Incident) {
        if self.incidents.len() < MAX_INCIDENTS {
            self.incidents.push((at, incident));
        }
    }

    /// Those for a transaction that ends at `cut` to store. A later record may yet not be passed.
    pub fn before(&self, cut: Cut) -> impl Iterator<Item = &Incident> {
        self.incidents.iter().filter(move |(at, _)| *at < Some(cut)).map(|(_, incident)| incident)
    }

    pub fn forget_before(&mut self, cut: Cut) {
        self.incidents.retain(|(at, _)| *at >= Some(cut));
    }

    fn warn(&mut self, step: &Step, kind: &str, message: String) {
        tracing::warn!("{message}");
        self.note(None, incident(step, kind, message));
    }

    /// The fields without a column that have not been reported yet.
    pub fn unreported<'m>(&self, mapped: &'m Mapped) -> Vec<&'m String> {
        let names = mapped
            .new_fields
            .iter()
            .filter(|(name, seen)| !seen.is_unknown() && !self.fields.contains(*name));
        names.map(|(name, _)| name).take(MAX_INCIDENTS - self.fields.len()).collect()
    }

    pub fn report_fields(&mut self, step: &Step, mapped: &Mapped, table: &Table) {
        for name in self.unreported(mapped) {
            self.fields.insert(name.clone());
            let message = match table.position(name) {
                Some(_) => format!(
                    "the field {name:?} is left out, since its column in table {} gets its value in another way",
                    table.name
                ),
                None => format!(
                    "the field {name:?} has no column in table {}, and is left out; add one, or set destination.sql.new.fields=add",
                    table.name
                ),
            };
            self.warn(step, "New field", message);
        }
    }

    /// A field that has gained a column is reported again if it loses it.
    pub fn table_changed(&mut self, table: &Table) {
        self.fields.retain(|name| table.position(name).is_none());
    }

    /// Merging is right for the shards of one table, so it is only reported.
    pub fn report_merging(&mut self, step: &Step, mapped: &Mapped, table: &Table) {
        if self.source_tables.len() > 1 {
            return;
        }
        self.source_tables.extend(mapped.source_tables.iter().cloned());
        if self.source_tables.len() > 1 {
            let names = Vec::from_iter(self.source_tables.iter().map(String::as_str)).join(", ");
            let message = format!(
                "changes to several source tables ({names}) all go to table {}; choose with input.format.table",
                table.name
            );
            self.warn(step, "Merged", message);
        }
    }

    /// Notes the records that were skipped on their way here, which are those without a message.
    pub fn note_undecoded(&mut self, step: &Step, span: &Range<Cut>) {
        let span = span.start.max(self.searched)..span.end;
        self.searched = self.searched.max(span.end);
        let batches =
            step.parcels.iter().enumerate().take(span.end.parcel + 1).skip(span.start.parcel);
        for (parcel, batch) in
            batches.filter(|(_, batch)| batch.messages.list.len() < batch.records.len())
        {
            for (index, record) in batch.records.iter().enumerate() {
                let has_message = batch
                    .messages
                    .list
                    .binary_search_by_key(&index, |message| message.record)
                    .is_ok();
                if record.part == 0 && !has_message && span.contains(&Cut { parcel, record: index })
                {
                    let cause = "its payload cannot be decoded; the log says why";
                    self.note_skipped(
                        step,
                        Cut { parcel, record: index },
                        format!(
                            "bad record in {} at {}: {cause}",
                            batch.partition, record.position
                        ),
                    );
                }
            }
        }
    }
}

impl Tally {
    /// The kind and the text of an incident for each count that is not zero.
    pub fn reports(self) -> impl Iterator<Item = (&'static str, String)> {
        let all = [
            (self.duplicates, "Skipped", "rows have keys that are already in the table"),
            (self.late_deletes, "Late", "deletes are older than their row, which stays"),
            (self.late, "Late", "changes are older than the delete of their row"),
            (
                self.unmatched,
                "Unmatched",
                "changes have a `before` that is like no row; give the table a key, or the source table REPLICA IDENTITY FULL",
            ),
        ];
        all.into_iter()
            .filter(|(count, ..)| *count > 0)
            .map(|(count, kind, text)| (kind, format!("{count} {text}")))
    }
}
