//! What `StringConverter` writes: Java's `toString()`. Java prints a byte array as its address,
//! which loses the payload, so there alone we write the payload's text instead.

use chrono::DateTime;
use offtake_core::shape::{Part, StructShape};
use offtake_core::{Partition, Record};

use super::MESSAGE_FIELD;
use crate::{Document, Unfit, json};

pub struct OfPart(pub Part);

impl Document for OfPart {
    fn write(
        &self,
        partition: &Partition,
        record: &Record,
        out: &mut Vec<u8>,
    ) -> Result<(), Unfit> {
        out.extend_from_slice(text_of(self.0, partition, record)?.unwrap_or_default().as_bytes());
        Ok(())
    }
}

pub struct OfStruct(pub &'static StructShape);

impl Document for OfStruct {
    fn write(
        &self,
        partition: &Partition,
        record: &Record,
        out: &mut Vec<u8>,
    ) -> Result<(), Unfit> {
        out.extend_from_slice(b"Struct{");
        let start = out.len();
        for &(name, part) in self.0.fields {
            if let Some(text) = text_of(part, partition, record)? {
                write_field(out.len() == start, name, text.as_bytes(), out);
            }
        }
        out.push(b'}');
        Ok(())
    }
}

pub struct OfAttributes;

impl Document for OfAttributes {
    fn write(&self, _: &Partition, record: &Record, out: &mut Vec<u8>) -> Result<(), Unfit> {
        out.extend_from_slice(b"Struct{");
        write_field(true, MESSAGE_FIELD, payload_text(record)?.as_bytes(), out);
        for header in &record.headers {
            write_field(false, &header.name, &header.value, out);
        }
        out.push(b'}');
        Ok(())
    }
}

fn write_field(first: bool, name: &str, value: &[u8], out: &mut Vec<u8>) {
    if !first {
        out.push(b',');
    }
    out.extend_from_slice(name.as_bytes());
    out.push(b'=');
    out.extend_from_slice(value);
}

fn text_of<'a>(
    part: Part,
    partition: &'a Partition,
    record: &'a Record,
) -> Result<Option<std::borrow::Cow<'a, str>>, Unfit> {
    Ok(match part {
        Part::Payload => Some(payload_text(record)?.into()),
        Part::Timestamp => {
            let time = record.timestamp.and_then(DateTime::from_timestamp_millis);
            time.map(|time| time.format("%a %b %d %H:%M:%S UTC %Y").to_string().into())
        }
        text => record.text_of(text, partition),
    })
}

fn payload_text(record: &Record) -> Result<&str, Unfit> {
    json::utf8(&record.payload).map_err(|cause| {
        format!("{cause}, so StringConverter cannot write it; use another value.converter")
    })
}
