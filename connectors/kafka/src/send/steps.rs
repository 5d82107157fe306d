//! The steps that are being written, and what is left out of them.

use std::collections::{HashSet, VecDeque};
use std::sync::Arc;

use offtake_core::{
    Changes, Checkpoint, Cut, EncodedBatch, Error, Message, Messages, OffsetKey, PartialFailure,
    Partition, Step, TopicRecords,
};

use super::lane::MessageId;

pub struct OpenStep {
    pub step: Arc<Step>,
    /// Its messages that are queued or in flight.
    pub unsettled: usize,
    /// The bad records that are accounted for, by their batch and their index in it.
    pub skipped: HashSet<(usize, usize)>,
    /// It carries a transaction's offsets in place of records.
    pub holds_offsets: bool,
}

/// The earliest record that can be neither delivered nor skipped. Nothing from there on is sent.
struct Halt {
    place: MessageId,
    failure: PartialFailure,
}

#[derive(Default)]
pub struct Steps {
    open: VecDeque<OpenStep>,
    /// The number of the first open step.
    first: u64,
    halt: Option<Halt>,
}

impl Steps {
    /// Returns the step's number.
    pub fn push(&mut self, step: Arc<Step>, holds_offsets: bool) -> u64 {
        self.open.push_back(OpenStep {
            step,
            unsettled: 0,
            skipped: HashSet::new(),
            holds_offsets,
        });
        self.numbers().end - 1
    }

    pub fn numbers(&self) -> std::ops::Range<u64> {
        self.first..self.first + self.open.len() as u64
    }

    pub fn get(&self, number: u64) -> &OpenStep {
        &self.open[(number - self.first) as usize]
    }

    pub fn get_mut(&mut self, number: u64) -> &mut OpenStep {
        &mut self.open[(number - self.first) as usize]
    }

    pub fn message(&self, place: MessageId) -> (&EncodedBatch, &Message) {
        let batch = &self.get(place.step).step.parcels[place.parcel as usize];
        (batch, &batch.messages.list[place.message as usize])
    }

    pub fn settle(&mut self, places: impl Iterator<Item = MessageId>) {
        for place in places {
            self.get_mut(place.step).unsettled -= 1;
        }
    }

    /// The first message that is not to be sent.
    pub fn halted_at(&self) -> Option<MessageId> {
        self.halt.as_ref().map(|halt| halt.place)
    }

    pub fn is_past_halt(&self, place: MessageId) -> bool {
        self.halted_at().is_some_and(|halt| place >= halt)
    }

    /// Halts before the record of the service that this message was made from.
    pub fn halt(&mut self, place: MessageId, error: Error) {
        if self.is_past_halt(place) {
            return;
        }
        let (encoded, message) = self.message(place);
        let delivered = self.get(place.step).step.cut_before(place.parcel as usize, message.record);
        let first = encoded.messages.list.partition_point(|other| other.record < delivered.record);
        let place = MessageId { message: first as u32, ..place };
        self.halt = Some(Halt { place, failure: PartialFailure { delivered, error } });
    }

    fn outcome(&self, number: u64) -> Result<(), PartialFailure> {
        match &self.halt {
            Some(halt) if halt.place.step == number => Err(halt.failure.clone()),
            Some(halt) if halt.place.step < number => Err(halt.failure.error.clone().into()),
            _ => Ok(()),
        }
    }

    pub fn is_oldest_settled(&self) -> bool {
        self.open.front().is_some_and(|oldest| oldest.unsettled == 0)
    }

    /// Closes the oldest step, if Kafka has answered for all of it.
    pub fn take_settled(&mut self) -> Option<Result<(), PartialFailure>> {
        self.open.pop_front_if(|oldest| oldest.unsettled == 0)?;
        self.first += 1;
        Some(self.outcome(self.first - 1))
    }

    pub fn drop_offsets(&mut self) {
        self.open.pop_back_if(|last| last.holds_offsets);
    }

    /// The checkpoints of everything before the halt.
    pub fn changes(&self) -> Changes {
        let mut changes = Changes::new();
        for (number, OpenStep { step, .. }) in self.numbers().zip(&self.open) {
            let cut: Cut =
                self.outcome(number).map_or_else(|short| short.delivered, |()| step.end());
            changes.extend(step.changes(cut));
        }
        changes
    }
}

/// A step whose messages are offsets, so that they take the same path as records.
pub fn offsets_step(offsets: TopicRecords) -> Step {
    let topic: Arc<str> = offsets.topic.into();
    let mut messages = Messages::default();
    for (key, value) in offsets.records {
        let key = Some(messages.append(&key));
        let value = value.map(|value| messages.append(&value));
        messages.list.push(Message {
            key,
            value,
            topic: Some(topic.clone()),
            ..Message::default()
        });
    }
    let partition = Arc::new(Partition {
        slot: OffsetKey::Connector,
        stream: String::new(),
        id: String::new(),
        offset_field: String::new(),
        notes: Default::default(),
    });
    let encoded = EncodedBatch {
        partition,
        records: Vec::new(),
        messages,
        checkpoint: Checkpoint::default(),
    };
    Step { parcels: vec![encoded], task_id: 0, batch_id: 0 }
}
