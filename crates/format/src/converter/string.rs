//! What `StringConverter` and `SimpleHeaderConverter` write. The first is Java's `toString()`, which
//! prints a byte array as its address and so loses it. There alone we write the payload's text instead.

use std::borrow::Cow;
use std::sync::LazyLock;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use offtake_core::{Partition, Record};
use offtake_java::{DAY, DateFormat, number};

use super::join;
use crate::data::{self, Content, Datum, Value, millis};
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
    to_string(datum, out)?;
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

fn to_string(datum: &Datum, out: &mut Vec<u8>) -> Result<(), EncodeError> {
    static FORMAT: LazyLock<Option<DateFormat>> =
        LazyLock::new(|| DateFormat::new("EEE MMM dd HH:mm:ss z y"));
    let text: Cow<str> = match &datum.value {
        Value::Struct(fields) => {
            let present = fields.iter().filter(|(_, field)| !field.is_null());
            return join(["Struct{", ",", "}"], present, out, |(name, field), out| {
                out.extend_from_slice(name.as_bytes());
                out.push(b'=');
                to_string(field, out)
            });
        }
        Value::Array(items) => return join(["[", ", ", "]"], items.iter(), out, to_string),
        Value::Map(entries) => {
            return join(["{", ", ", "}"], entries.iter(), out, |(key, value), out| {
                to_string(key, out)?;
                out.push(b'=');
                to_string(value, out)
            });
        }
        Value::Bytes(bytes) => json::utf8(bytes)
            .map_err(|cause| {
                format!("{cause}, so StringConverter cannot write it; use another converter")
            })?
            .into(),
        Value::Instant(nanos) if datum.kind.connect_name().is_some() => {
            FORMAT.as_ref().and_then(|f| f.format(millis(*nanos))).ok_or(FAR)?.into()
        }
        _ => text(datum)?,
    };
    out.extend_from_slice(text.as_bytes());
    Ok(())
}

const FAR: &str = "a time is too far from now to be written as a date";

/// Connect's own text for a time, a date and a timestamp.
pub static ISO_FORMATS: LazyLock<[Option<DateFormat>; 3]> = LazyLock::new(|| {
    ["HH:mm:ss.SSS'Z'", "yyyy-MM-dd", "yyyy-MM-dd'T'HH:mm:ss.SSS'Z'"].map(DateFormat::new)
});

/// Connect's own text for anything but a struct, as `Cast` and headers have it.
pub fn text<'a>(datum: &Datum<'a>) -> Result<Cow<'a, str>, EncodeError> {
    Ok(match &datum.value {
        Value::Null => "null".into(),
        Value::Int(number) => number.to_string().into(),
        Value::Float32(number) => number::to_string(number).into(),
        Value::Float64(number) => number::to_string(number).into(),
        Value::Boolean(flag) => flag.to_string().into(),
        Value::String(text) | Value::Json(text) => text.clone(),
        Value::Decimal(number) => number.to_plain_string().into(),
        Value::Bytes(bytes) => BASE64_STANDARD.encode(bytes).into(),
        Value::Instant(nanos) if datum.kind.connect_name().is_none() => {
            offtake_value::time::to_iso(*nanos, datum.kind).ok_or(FAR)?.into()
        }
        Value::Instant(nanos) => {
            // The value decides, not its schema.
            let millis = millis(*nanos);
            let [time, date, timestamp] = &*ISO_FORMATS;
            let format = match millis {
                ..DAY => time,
                _ if millis % DAY == 0 => date,
                _ => timestamp,
            };
            format.as_ref().and_then(|format| format.format(millis)).ok_or(FAR)?.into()
        }
        Value::Struct(_) | Value::Array(_) | Value::Map(_) => {
            return Err(format!("a {} cannot become a string", datum.kind.name()));
        }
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
            join(["{", ",", "}"], fields.iter(), out, |(name, field), out| {
                quote(name, out);
                out.push(b':');
                write_header(field, true, out)
            })?
        }
        Value::Array(items) => {
            join(["[", ",", "]"], items.iter(), out, |item, out| write_header(item, true, out))?
        }
        Value::Map(entries) => join(["{", ",", "}"], entries.iter(), out, |(key, value), out| {
            write_header(key, true, out)?;
            out.push(b':');
            write_header(value, true, out)
        })?,
        Value::String(_) | Value::Bytes(_) if nested => quote(&text(datum)?, out),
        _ => out.extend_from_slice(text(datum)?.as_bytes()),
    }
    Ok(())
}

pub struct OfContent(pub Content);

impl Document for OfContent {
    fn write(
        &self,
        partition: &Partition,
        record: &Record,
        out: &mut Vec<u8>,
    ) -> Result<(), EncodeError> {
        to_string(&self.0.of(partition, record), out)
    }
}

pub struct OfAttributes;

impl Document for OfAttributes {
    fn write(&self, _: &Partition, record: &Record, out: &mut Vec<u8>) -> Result<(), EncodeError> {
        to_string(&data::of_attributes(record)?, out)
    }
}
