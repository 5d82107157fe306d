//! The records that a broker has refused inside a transaction, remembered for the task's next run.

use std::collections::HashMap;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering};

use offtake_core::{Message, Parcel, lock};
use rdkafka::error::RDKafkaErrorCode as Code;

/// A source record's partition and position.
pub type RecordId = (String, String);

#[derive(Default)]
pub struct Verdicts {
    refused: Mutex<Known>,
    is_in_doubt: AtomicBool,
}

#[derive(Clone, Default)]
pub struct Known(HashMap<RecordId, Code>);

impl Known {
    pub fn of(&self, parcel: &Parcel, message: &Message) -> Option<(RecordId, Code)> {
        let id = (!self.0.is_empty()).then(|| id_of(parcel, message))?;
        self.0.get(&id).map(|code| (id, *code))
    }
}

impl Verdicts {
    pub fn known(&self) -> Known {
        lock(&self.refused).clone()
    }

    /// A broker refuses a batch whole, so only a message that failed alone is surely at fault.
    pub fn learn<'a>(
        &self,
        suspects: impl ExactSizeIterator<Item = (&'a Parcel, &'a Message, Code)>,
        were_sent_singly: bool,
    ) {
        let is_sure = were_sent_singly || suspects.len() == 1;
        self.is_in_doubt.store(!is_sure, Ordering::Relaxed);
        if is_sure {
            lock(&self.refused)
                .0
                .extend(suspects.map(|(parcel, message, code)| (id_of(parcel, message), code)));
        }
    }

    /// Whether the next run must send one message a batch, to tell which is at fault.
    pub fn is_in_doubt(&self) -> bool {
        self.is_in_doubt.load(Ordering::Relaxed)
    }

    pub fn forget(&self, passed: impl Iterator<Item = RecordId>) {
        passed.for_each(|id| _ = lock(&self.refused).0.remove(&id));
    }
}

fn id_of(parcel: &Parcel, message: &Message) -> RecordId {
    (parcel.partition.to_string(), parcel.records[message.record].position.to_string())
}
