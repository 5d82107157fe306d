//! Encodes a batch, and applies the rule for bad records.

use bytes::Bytes;
use offtake_core::{Ack, BadRecords, Batch, Error, Messages, Parcel, Permit, Record};
use offtake_format::Encoder;

/// What a batch leaves behind until its receipt: the source's claim on it, and its memory.
pub struct Claim {
    pub ack: Option<Box<dyn Ack>>,
    permit: Permit,
}

pub struct Encoded {
    /// `None` when the batch's very first record stopped it.
    pub parcel: Option<(Parcel, Claim)>,
    /// The bad record at which the parcel was cut short.
    pub failure: Option<Error>,
}

pub async fn encode(batch: Batch, encoder: &dyn Encoder, bad_records: &BadRecords) -> Encoded {
    let Batch { partition, records, checkpoint, ack, permit } = batch;
    let size: usize = records.iter().map(|record| record.payload.len()).sum();
    let messages = Messages {
        bytes: Vec::with_capacity(size * 4 / 3 + records.len() * 320),
        list: Vec::with_capacity(records.len()),
    };
    let mut parcel = Parcel { partition, records, messages, checkpoint };
    let mut claim = Claim { ack, permit };

    let mut next = 0;
    while let Some((index, cause)) = encode_from(next, &mut parcel, encoder) {
        // Of one record of the service, all is delivered or nothing.
        let unit = parcel.unit(index);
        parcel
            .messages
            .list
            .truncate(parcel.messages.list.partition_point(|message| message.record < unit.start));
        let cause = match unit.len() {
            1 => cause,
            parts => format!("part {} of {parts}: {cause}", index - unit.start + 1),
        };
        let skipped = &parcel.records[unit.clone()];
        if let Err(error) = bad_records.skip_all(&parcel.partition, skipped, cause).await {
            let parcel = parcel.checkpoint_after(unit.start).map(|checkpoint| {
                parcel.records.truncate(unit.start);
                (Parcel { checkpoint, ..parcel }, claim)
            });
            return Encoded { parcel, failure: Some(error) };
        }
        next = unit.end;
    }
    // The destination may yet refuse a record, whose dead letter needs the payload.
    if !bad_records.needs_payloads() {
        claim.permit.shrink_to(parcel.records.iter().map(Record::weight).sum::<usize>() - size);
        parcel.records.iter_mut().for_each(|record| record.payload = Bytes::new());
    }
    Encoded { parcel: Some((parcel, claim)), failure: None }
}

/// Encodes records from `first` on, and returns the first that cannot be, with the reason.
fn encode_from(
    first: usize,
    parcel: &mut Parcel,
    encoder: &dyn Encoder,
) -> Option<(usize, String)> {
    let mut records = parcel.records.iter().enumerate().skip(first);
    records.find_map(|(index, record)| {
        Some((index, encoder.encode(&parcel.partition, record, index, &mut parcel.messages).err()?))
    })
}
