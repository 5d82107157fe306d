//! Cuts a step into NATS messages that fit the size limit, and gives each its id.

use std::collections::HashMap;
use std::fmt::Write;
use std::sync::Arc;

use bytes::Bytes;
use offtake_core::{
    BadRecords, EncodedBatch, Framing, Packer, PartialFailure, Result, Step, TaskContext, Unkept,
};
use xxhash_rust::xxh3::xxh3_128;

use crate::settings::Settings;

/// One message to publish.
pub struct Buffer {
    pub payload: Bytes,
    pub id: Option<String>,
    /// A subject other than the connector's own.
    pub subject: Option<Arc<str>>,
    /// The index of its batch in the step.
    pub parcel: usize,
    /// The indexes in that batch of the records that it holds rows of, ascending.
    pub records: Vec<usize>,
    rows: usize,
}

pub struct Packing {
    /// With none, each encoded value is a message as it stands.
    packer: Option<Arc<dyn Packer>>,
    header_bytes: usize,
    /// What every transaction number of this connector is derived from; `None` sends no ids.
    origin: Option<String>,
    bad_records: BadRecords,
}

impl Packing {
    pub fn new(settings: &Settings, task: &TaskContext, framing: &Framing) -> Self {
        Self {
            packer: framing.packer().cloned(),
            header_bytes: settings.header_bytes,
            origin: settings.sends_ids.then(|| format!("{}\0{}", task.connector, settings.subject)),
            bad_records: task.bad_records.clone(),
        }
    }

    /// The step's messages, as far as the first bad record that may not be skipped.
    pub async fn cut(
        &self,
        step: &Step,
        limit: usize,
    ) -> (Vec<Buffer>, Result<(), PartialFailure>) {
        let (mut all, mut unkept, mut outcome) = (Vec::new(), Unkept::default(), Ok(()));
        for (index, batch) in step.parcels.iter().enumerate() {
            let mut buffers = Vec::new();
            outcome = self.cut_parcel(step, index, limit, &mut buffers, &mut unkept);
            if let Some(origin) = &self.origin {
                identify(origin, batch, &mut buffers);
            }
            all.append(&mut buffers);
            if outcome.is_err() {
                break;
            }
        }
        match self.bad_records.keep(&mut unkept).await {
            Ok(()) => (all, outcome),
            Err(error) => (Vec::new(), Err(error.into())),
        }
    }

    fn cut_parcel(
        &self,
        step: &Step,
        index: usize,
        limit: usize,
        buffers: &mut Vec<Buffer>,
        unkept: &mut Unkept,
    ) -> Result<(), PartialFailure> {
        let batch = &step.parcels[index];
        let room = limit.saturating_sub(self.header_bytes);
        let (mut owners, mut rows): (Vec<_>, Vec<_>) = (batch.messages.list.iter())
            .map(|message| (message.record, batch.messages.value(message).unwrap_or_default()))
            .unzip();
        let mut subjects: Vec<_> =
            batch.messages.list.iter().map(|message| &message.topic).collect();
        let mut outcome = Ok(());
        // The rows up to `run_end` go to one subject, and so may share a message.
        let (mut next, mut run_end) = (0, 0);
        while let Some(&record) = owners.get(next) {
            let stop = |error| PartialFailure { delivered: step.cut_before(index, record), error };
            if run_end <= next {
                run_end = next
                    + subjects[next..].iter().take_while(|own| **own == subjects[next]).count();
            }
            let (payload, count) = self.fill(&rows[next..run_end], room).map_err(stop)?;
            if payload.len() <= room {
                let mut records = owners[next..next + count].to_vec();
                records.dedup();
                buffers.push(Buffer {
                    payload: payload.into(),
                    id: None,
                    subject: subjects[next].clone(),
                    parcel: index,
                    records,
                    rows: count,
                });
                next += count;
                continue;
            }
            // Of one record of the service, all is delivered or nothing.
            let unit = batch.unit(record);
            let [first, mut end] =
                [unit.start, unit.end].map(|at| owners.partition_point(|owner| *owner < at));
            while next > first {
                next -= buffers.pop().map_or(next, |buffer| buffer.rows);
            }
            let cause = format!(
                "it makes a message of {} bytes, and NATS's limit of {limit} leaves {room} after the headers",
                payload.len()
            );
            if let Err(error) =
                self.bad_records.skip_later(&batch.partition, &batch.records[unit], cause, unkept)
            {
                outcome = Err(stop(error));
                end = rows.len();
            }
            owners.drain(first..end);
            rows.drain(first..end);
            subjects.drain(first..end);
            run_end = 0;
        }
        outcome
    }

    /// Packs as many of the first `rows` as fit in `room`, or the very first if none does.
    fn fill(&self, rows: &[&[u8]], room: usize) -> Result<(Vec<u8>, usize)> {
        let Some(packer) = &self.packer else {
            return Ok((rows[0].to_vec(), 1));
        };
        let mut size = 0;
        let likely = rows.iter().take(packer.max_rows()).take_while(|row| {
            size += row.len() + 1;
            size <= room
        });
        let mut wanted = likely.count();
        loop {
            let (payload, count) = packer.pack(&rows[..wanted.max(1)])?;
            if payload.len() <= room || count == 1 {
                return Ok((payload, count));
            }
            wanted = count * room / payload.len();
        }
    }
}

/// Gives each buffer `<transaction>-<hash>-<n>`. The transaction stands for the source records in
/// the buffer, so a replay reproduces it, and equal payloads from other records do not share it.
/// Changing how it is derived lets a replay across an upgrade store duplicates.
fn identify(origin: &str, batch: &EncodedBatch, buffers: &mut [Buffer]) {
    let mut identity = String::new();
    let mut seen = HashMap::<u128, u32>::new();
    // Counted by index, not by identity: a message that a queue hands out twice must get one id.
    for group in buffers.chunk_by_mut(|a, b| a.records == b.records) {
        identity.clear();
        seen.clear();
        // Writing to a String cannot fail.
        let _ = write!(identity, "{origin}\0{}\0{}", batch.partition.stream, batch.partition.id);
        for record in group[0].records.iter().map(|index| &batch.records[*index]) {
            let _ = write!(identity, "\0{}\0{}", record.position, record.part);
        }
        let transaction = xxh3_128(identity.as_bytes());
        for buffer in group {
            let hash = xxh3_128(&buffer.payload);
            let earlier = seen.entry(hash).or_default();
            buffer.id = Some(format!("{transaction}-{hash:032x}-{earlier}"));
            *earlier += 1;
        }
    }
}
