//! What `StringConverter` and `SimpleHeaderConverter` write. The first is Java's `toString()`, which
//! prints a byte array as its address and so loses it. There alone we write the payload's text instead.

use std::borrow::Cow;
use std::sync::LazyLock;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use offtake_core::shape::{Part, StructShape};
use offtake_core::{Partition, Record};
use offtake_java::{DAY, DateFormat, number};

use crate::data::{Datum, MESSAGE_FIELD, Value};
use crate::{Document, EncodeError, json};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Charset {
    Utf8,
    Utf16 {
        big_endian: bool,
        marked: bool,
    },
    /// Characters past `last` become question marks.
    OneByte {
        last: u8,
    },
}

impl Charset {
    pub fn named(name: &str) -> Self {
        match name {
            "UTF-16" | "UTF-16BE" | "UTF-16LE" => {
                Self::Utf16 { big_endian: name != "UTF-16LE", marked: name == "UTF-16" }
            }
            "ISO-8859-1" => Self::OneByte { last: 0xff },
            "US-ASCII" => Self::OneByte { last: 0x7f },
            _ => Self::Utf8,
        }
    }
}

pub fn write(datum: &Datum, charset: Charset, out: &mut Vec<u8>) -> Result<(), EncodeError> {
    let start = out.len();
    to_string(&datum.value, out)?;
    let mut written = || String::from_utf8_lossy(&out.split_off(start)).into_owned();
    match charset {
        Charset::Utf8 => {}
        Charset::Utf16 { big_endian, marked } => {
            let text = written();
            let mark = (marked && !text.is_empty()).then_some(0xfeff);
            let order = if big_endian { u16::to_be_bytes } else { u16::to_le_bytes };
            out.extend(mark.into_iter().chain(text.encode_utf16()).flat_map(order));
        }
        Charset::OneByte { last } => {
            let text = written();
            let narrow = |c| u8::try_from(c).ok().filter(|byte| *byte <= last).unwrap_or(b'?');
            out.extend(text.chars().map(narrow));
        }
    }
    Ok(())
}

fn to_string(value: &Value, out: &mut Vec<u8>) -> Result<(), EncodeError> {
    static FORMAT: LazyLock<Option<DateFormat>> =
        LazyLock::new(|| DateFormat::new("EEE MMM dd HH:mm:ss z y"));
    let text: Cow<str> = match value {
        Value::Struct(fields) => {
            return write_struct(fields.iter().map(|(name, field)| (&**name, &field.value)), out);
        }
        Value::Bytes(bytes) => json::utf8(bytes)
            .map_err(|cause| {
                format!("{cause}, so StringConverter cannot write it; use another converter")
            })?
            .into(),
        Value::Instant(millis) => {
            FORMAT.as_ref().and_then(|f| f.format(*millis)).ok_or(FAR)?.into()
        }
        other => text(other)?,
    };
    out.extend_from_slice(text.as_bytes());
    Ok(())
}

fn write_struct<'a>(
    fields: impl Iterator<Item = (&'a str, impl std::borrow::Borrow<Value<'a>>)>,
    out: &mut Vec<u8>,
) -> Result<(), EncodeError> {
    out.extend_from_slice(b"Struct{");
    let present = fields.filter(|(_, value)| !matches!(value.borrow(), Value::Null));
    for (index, (name, value)) in present.enumerate() {
        out.extend((index > 0).then_some(b','));
        out.extend_from_slice(name.as_bytes());
        out.push(b'=');
        to_string(value.borrow(), out)?;
    }
    out.push(b'}');
    Ok(())
}

const FAR: &str = "a time is too far from now to be written as a date";

/// Connect's own text for a time, a date and a timestamp.
pub static ISO_FORMATS: LazyLock<[Option<DateFormat>; 3]> = LazyLock::new(|| {
    ["HH:mm:ss.SSS'Z'", "yyyy-MM-dd", "yyyy-MM-dd'T'HH:mm:ss.SSS'Z'"].map(DateFormat::new)
});

/// Connect's own text for anything but a struct, as `Cast` and headers have it.
pub fn text<'a>(value: &Value<'a>) -> Result<Cow<'a, str>, EncodeError> {
    Ok(match value {
        Value::Null => "null".into(),
        Value::Int(number) => number.to_string().into(),
        Value::Float32(number) => number::to_string(number).into(),
        Value::Float64(number) => number::to_string(number).into(),
        Value::Boolean(flag) => flag.to_string().into(),
        Value::String(text) => text.clone(),
        Value::Bytes(bytes) => BASE64_STANDARD.encode(bytes).into(),
        Value::Instant(millis) => {
            // The value decides, not its schema.
            let [time, date, timestamp] = &*ISO_FORMATS;
            let format = match millis {
                ..DAY => time,
                _ if millis % DAY == 0 => date,
                _ => timestamp,
            };
            format.as_ref().and_then(|format| format.format(*millis)).ok_or(FAR)?.into()
        }
        Value::Struct(_) => return Err("a struct cannot become a string".into()),
    })
}

/// `nested` text is quoted.
pub fn write_header(datum: &Datum, nested: bool, out: &mut Vec<u8>) -> Result<(), EncodeError> {
    let quote = |text: &str, out: &mut Vec<u8>| {
        let escaped = text.replace('\\', "\\\\").replace('"', "\\\"");
        out.extend_from_slice(format!("\"{escaped}\"").as_bytes());
    };
    match &datum.value {
        Value::Struct(fields) => {
            out.push(b'{');
            for (index, (name, field)) in fields.iter().enumerate() {
                out.extend((index > 0).then_some(b','));
                quote(name, out);
                out.push(b':');
                write_header(field, true, out)?;
            }
            out.push(b'}');
        }
        value @ (Value::String(_) | Value::Bytes(_)) if nested => quote(&text(value)?, out),
        value => out.extend_from_slice(text(value)?.as_bytes()),
    }
    Ok(())
}

pub struct OfPart(pub Part);

impl Document for OfPart {
    fn write(
        &self,
        partition: &Partition,
        record: &Record,
        out: &mut Vec<u8>,
    ) -> Result<(), EncodeError> {
        to_string(&Datum::of_part(self.0, partition, record).value, out)
    }
}

pub struct OfStruct(pub &'static StructShape);

impl Document for OfStruct {
    fn write(
        &self,
        partition: &Partition,
        record: &Record,
        out: &mut Vec<u8>,
    ) -> Result<(), EncodeError> {
        let field = |&(name, part)| (name, Datum::of_part(part, partition, record).value);
        write_struct(self.0.fields.iter().map(field), out)
    }
}

pub struct OfAttributes;

impl Document for OfAttributes {
    fn write(&self, _: &Partition, record: &Record, out: &mut Vec<u8>) -> Result<(), EncodeError> {
        let attributes = record.headers.iter().map(|h| (h.name.as_str(), Value::Bytes(&h.value)));
        let payload = (MESSAGE_FIELD, Value::Bytes(&record.payload));
        write_struct([payload].into_iter().chain(attributes), out)
    }
}
