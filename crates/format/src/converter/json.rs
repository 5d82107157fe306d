//! What `JsonConverter` writes.

use offtake_core::shape::{Part, StructShape};
use offtake_core::{Partition, Record};
use offtake_java::number;

use crate::data::{self, Datum, MESSAGE_FIELD, Type, Value};
use crate::envelope::{Hole, JsonEnvelope};
use crate::json::jackson_string;
use crate::{Document, EncodeError, json};

pub fn write(datum: &Datum, schemas: bool, out: &mut Vec<u8>) -> Result<(), EncodeError> {
    if schemas {
        open_envelope(datum, out);
    }
    write_value(datum, out)?;
    out.extend(schemas.then_some(b'}'));
    Ok(())
}

fn open_envelope(datum: &Datum, out: &mut Vec<u8>) {
    out.extend_from_slice(br#"{"schema":"#);
    open_schema(datum, out);
    out.extend_from_slice(br#"},"payload":"#);
}

/// All but the closing brace, before which a struct's member adds its name.
fn open_schema(datum: &Datum, out: &mut Vec<u8>) {
    out.extend_from_slice(br#"{"type":"#);
    let kind = match datum.kind {
        Type::Float32 => "float",
        Type::Float64 => "double",
        other => other.name(),
    };
    jackson_string(kind, out);
    if let Value::Struct(fields) = &datum.value {
        out.extend_from_slice(br#","fields":["#);
        for (index, (name, field)) in fields.iter().enumerate() {
            out.extend((index > 0).then_some(b','));
            open_schema(field, out);
            out.extend_from_slice(br#","field":"#);
            jackson_string(name, out);
            out.push(b'}');
        }
        out.push(b']');
    }
    out.extend_from_slice(br#","optional":"#);
    write_flag(datum.optional, out);
    if let Some(name) = datum.name {
        out.extend_from_slice(br#","name":"#);
        jackson_string(name, out);
    }
    if let Some(version) = datum.version {
        out.extend_from_slice(br#","version":"#);
        json::integer(version, out);
    }
}

fn write_value(datum: &Datum, out: &mut Vec<u8>) -> Result<(), EncodeError> {
    datum.check()?;
    match &datum.value {
        Value::Null => out.extend_from_slice(b"null"),
        Value::Int(number) => json::integer(*number, out),
        Value::Float32(number) => write_float(&number::to_string(number), number.is_finite(), out),
        Value::Float64(number) => write_float(&number::to_string(number), number.is_finite(), out),
        Value::Boolean(flag) => write_flag(*flag, out),
        Value::String(text) => jackson_string(text, out),
        Value::Bytes(bytes) => json::base64(bytes, out),
        Value::Instant(millis) => json::integer(datum.number_for(*millis), out),
        Value::Struct(fields) => {
            out.push(b'{');
            for (index, (name, field)) in fields.iter().enumerate() {
                out.extend((index > 0).then_some(b','));
                jackson_string(name, out);
                out.push(b':');
                write_value(field, out)?;
            }
            out.push(b'}');
        }
    }
    Ok(())
}

fn write_flag(flag: bool, out: &mut Vec<u8>) {
    out.extend_from_slice(if flag { b"true" } else { b"false" });
}

fn write_float(text: &str, is_finite: bool, out: &mut Vec<u8>) {
    match is_finite {
        true => out.extend_from_slice(text.as_bytes()),
        false => jackson_string(text, out),
    }
}

/// The direct form, for a struct of this shape or else for the bare `part`.
pub fn layout(shape: Option<&StructShape>, part: Part, schemas: bool) -> JsonEnvelope {
    let hole = |part| match part {
        Part::Payload | Part::Timestamp => Hole::Part(part),
        text => Hole::JacksonText(text),
    };
    let mut layout = JsonEnvelope::default();
    if schemas {
        let mut opening = Vec::new();
        data::with_sample(shape, part, |sample| open_envelope(sample, &mut opening));
        layout.text(&String::from_utf8_lossy(&opening));
    }
    match shape {
        Some(shape) => layout.object(shape.fields, hole),
        None => layout.hole(hole(part)),
    }
    if schemas {
        layout.text("}");
    }
    layout
}

/// A struct of the payload and the record's headers, whose schema differs from record to record.
pub struct OfAttributes {
    pub schemas: bool,
}

impl Document for OfAttributes {
    fn write(&self, _: &Partition, record: &Record, out: &mut Vec<u8>) -> Result<(), EncodeError> {
        if self.schemas {
            out.extend_from_slice(br#"{"schema":{"type":"struct","fields":[{"type":"bytes","optional":false,"field":"#);
            jackson_string(MESSAGE_FIELD, out);
            for header in &record.headers {
                out.extend_from_slice(br#"},{"type":"string","optional":false,"field":"#);
                jackson_string(&header.name, out);
            }
            out.extend_from_slice(br#"}],"optional":false},"payload":"#);
        }
        out.push(b'{');
        jackson_string(MESSAGE_FIELD, out);
        out.push(b':');
        json::base64(&record.payload, out);
        for header in &record.headers {
            out.push(b',');
            jackson_string(&header.name, out);
            out.push(b':');
            jackson_string(&String::from_utf8_lossy(&header.value), out);
        }
        out.extend_from_slice(if self.schemas { b"}}" } else { b"}" });
        Ok(())
    }
}
