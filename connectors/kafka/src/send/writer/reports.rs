//! Acts on a broker's answer to a batch. A record is bad only if it was refused alone.

use offtake_core::{Error, Message, Result, Unkept};
use rdkafka::error::RDKafkaErrorCode as Code;

use super::Writer;
use crate::send::lane::MessageId;
use crate::send::producer::DeliveryReport;
use crate::send::refusal::{self, Refusal};

/// What is left out along with a refused message, and so must be accounted for.
#[derive(Clone, Copy)]
pub enum Extent {
    /// Only its own record: the others may be in the topic already.
    Record,
    /// Everything that was unpacked from the same record of the service.
    Unit,
}

impl Writer {
    /// Acts on what became of a batch. It fails only if that batch held offsets.
    pub async fn handle_report(&mut self, report: DeliveryReport) -> Result<()> {
        let id = report.lane;
        match report.cause() {
            None => {
                self.steps.settle(self.topics[id].finish_batch());
                self.producer.note_contact();
            }
            Some(code) => self.absorb_refusal(report, code)?,
        }
        if self.topics[id].is_empty() {
            self.busy.remove(&id);
        }
        // In a transaction a refusal has every step queued again, and the letters are kept then.
        if !self.is_transactional && self.steps.is_oldest_settled() {
            self.keep_letters().await;
        }
        Ok(())
    }

    fn absorb_refusal(&mut self, report: DeliveryReport, code: Code) -> Result<()> {
        let (id, name) = (report.lane, self.topic_of(&report));
        let (length, refusal) = (self.topics[id].batch().len(), Refusal::of(code));
        let blames_batch = refusal.blames_batch() && report.failures.len() == length;
        if refusal == Refusal::Withdrawn && self.is_transactional {
            // The broker may have it all the same, and would take any other batch with its sequence
            // numbers for a repeat. So it goes again unchanged, even past a halt.
            self.topics[id].repeat_batch();
        } else if blames_batch && length > 1 && refusal == Refusal::TooLarge {
            // The topic's limit is below this size, so batches stay at least half as large as it.
            let half = self.topics[id].batch_bytes() / 2;
            self.topics[id.topic].batch_limit = self.topics[id.topic].batch_limit.min(half);
            self.topics[id].requeue_batch();
        } else if blames_batch && length > 1 {
            let is_suspect = |code: &Code| *code != Code::InvalidDifferentRecord;
            self.topics[id]
                .split_batch(&report.failures.iter().map(is_suspect).collect::<Vec<_>>());
        } else {
            let places: Vec<_> = self.topics[id].finish_batch().collect();
            let error = || self.producer.fatal_error().unwrap_or(refusal::error(&name, code));
            if self.steps.get(places[0].step).holds_offsets {
                return Err(error());
            } else if !blames_batch {
                self.halt(places[0], error());
            } else if self.is_transactional {
                self.reject(places[0], code, Extent::Unit);
            } else {
                self.reject(places[0], code, Extent::Record);
            }
            self.steps.settle(places.into_iter());
        }
        self.drop_past_halt();
        Ok(())
    }

    /// Applies the rule for bad records to a message that Kafka will not take.
    pub(super) fn reject(&mut self, place: MessageId, code: Code, extent: Extent) {
        let (encoded, message) = self.steps.message(place);
        if self.steps.is_past_halt(place) || self.is_skipped(place, message) {
            return;
        }
        let records = match extent {
            Extent::Record => message.record..message.record + 1,
            Extent::Unit => encoded.unit(message.record),
        };
        let cause = refusal::explain(message.topic.as_ref().unwrap_or(&self.topic), code);
        let rejected = &encoded.records[records.clone()];
        let (earliest, unkept) = self.unkept.get_or_insert_with(|| (place, Unkept::default()));
        *earliest = place.min(*earliest);
        match self.task.bad_records.skip_later(&encoded.partition, rejected, cause, unkept) {
            Ok(()) => {
                let skipped = records.map(|record| (place.parcel as usize, record));
                self.steps.get_mut(place.step).skipped.extend(skipped);
            }
            Err(error) => self.halt(place, error),
        }
    }

    /// Must come between `reject` and the step's receipt or commit.
    pub(super) async fn keep_letters(&mut self) {
        if let Some((earliest, mut unkept)) = self.unkept.take()
            && let Err(error) = self.task.bad_records.keep(&mut unkept).await
        {
            self.halt(earliest, error);
        }
    }

    pub(super) fn is_skipped(&self, place: MessageId, message: &Message) -> bool {
        self.steps.get(place.step).skipped.contains(&(place.parcel as usize, message.record))
    }

    pub(super) fn halt(&mut self, place: MessageId, error: Error) {
        self.steps.halt(place, error);
        self.drop_past_halt();
    }

    fn drop_past_halt(&mut self) {
        let Some(halt) = self.steps.halted_at() else { return };
        self.busy.retain(|&id| {
            self.steps.settle(self.topics[id].drop_from(halt));
            !self.topics[id].is_empty()
        });
    }
}
