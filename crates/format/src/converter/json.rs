//! What `JsonConverter` writes.

use offtake_codec::connect;
use offtake_core::shape::Part;
use offtake_core::{Partition, Record};
use offtake_java::number;
use offtake_value::{BySchema, Schema, decimal};

use super::join;
use crate::data::{Content, Datum, MESSAGE_FIELD, Type, Value};
use crate::envelope::{Hole, JsonEnvelope};
use crate::json::jackson_string;
use crate::{Document, EncodeError, json};

pub struct JsonConverter {
    pub schemas: bool,
    pub style: Style,
    /// What precedes a value of each schema.
    pub openings: BySchema<Vec<u8>>,
}

#[derive(Clone, Copy)]
pub struct Style {
    pub has_numeric_decimals: bool,
    /// Leave out a null field, unless its default is an explicit null. Another's JSON Schema may allow it no other way.
    pub omits_nulls: bool,
    /// Write a JSON value, or a number of no fixed scale, as itself. Connect has no type for those, so under its schemas they are strings.
    pub embeds_json: bool,
}

impl JsonConverter {
    pub fn write(
        &self,
        datum: &Datum,
        has_schema: bool,
        out: &mut Vec<u8>,
    ) -> Result<(), EncodeError> {
        let style = Style { embeds_json: !(self.schemas && has_schema), ..self.style };
        match (self.schemas, has_schema) {
            (false, _) => return write_value(datum, style, out),
            (true, false) => out.extend_from_slice(br#"{"schema":null,"payload":"#),
            (true, true) => out.extend_from_slice(
                &self.openings.get(datum, |own| Ok::<_, EncodeError>(opening(own)))?.1,
            ),
        }
        write_value(datum, style, out).map(|()| out.push(b'}'))
    }
}

fn opening(schema: &Schema) -> Vec<u8> {
    let mut out = br#"{"schema":"#.to_vec();
    write_schema(schema, None, &mut out);
    out.extend_from_slice(br#","payload":"#);
    out
}

/// `field` is its name in a struct.
fn write_schema(schema: &Schema, field: Option<&str>, out: &mut Vec<u8>) {
    let member =
        |name: &str, out: &mut Vec<u8>| out.extend_from_slice(format!(r#","{name}":"#).as_bytes());
    out.extend_from_slice(br#"{"type":"#);
    jackson_string(connect::type_name(&schema.kind), out);
    let inner = match &schema.kind {
        Type::Array(items) => vec![("items", &**items)],
        Type::Map(own) => vec![("keys", &own[0]), ("values", &own[1])],
        Type::Struct(members) | Type::Union(members) => {
            member("fields", out);
            let _ = join(["[", ",", "]"], members.iter(), out, |own, out| {
                write_schema(&own.schema, Some(&own.name), out);
                Ok(())
            });
            Vec::new()
        }
        _ => Vec::new(),
    };
    for (name, schema) in inner {
        member(name, out);
        write_schema(schema, None, out);
    }
    member("optional", out);
    write_flag(schema.optional, out);
    if let Some(name) = schema.name.as_deref().or(schema.kind.debezium_name()) {
        member("name", out);
        jackson_string(name, out);
    }
    if let Some(version) = schema.version {
        member("version", out);
        json::integer(version, out);
    }
    if let Some(parameters) = connect::parameters(&schema.kind) {
        member("parameters", out);
        out.extend_from_slice(parameters.to_string().as_bytes());
    }
    if let Some(field) = field {
        member("field", out);
        jackson_string(field, out);
    }
    out.push(b'}');
}

/// `JsonSchemaConverter` writes values this way too.
pub fn write_value(datum: &Datum, style: Style, out: &mut Vec<u8>) -> Result<(), EncodeError> {
    datum.check()?;
    let write = |datum: &Datum, out: &mut Vec<u8>| write_value(datum, style, out);
    match &datum.value {
        Value::Null => out.extend_from_slice(b"null"),
        Value::Int(number) => json::integer(*number, out),
        Value::Float32(number) => write_float(&number::to_string(number), number.is_finite(), out),
        Value::Float64(number) => write_float(&number::to_string(number), number.is_finite(), out),
        Value::Boolean(flag) => write_flag(*flag, out),
        Value::Json(text) if style.embeds_json => crate::rows::compact(text, out)?,
        Value::String(text) | Value::Json(text) => jackson_string(text, out),
        Value::Bytes(bytes) => json::base64(bytes, out),
        Value::Decimal(number) if *datum.kind == Type::Number && !style.embeds_json => {
            jackson_string(&number.to_plain_string(), out)
        }
        Value::Decimal(number) if style.has_numeric_decimals || *datum.kind == Type::Number => {
            out.extend(number.to_plain_string().bytes())
        }
        Value::Decimal(number) => json::base64(&decimal::to_bytes(number), out),
        Value::Instant(nanos) => json::integer(datum.count(*nanos)?, out),
        Value::Struct(fields) => {
            let is_written = |field: &Datum| {
                !(style.omits_nulls && field.is_null())
                    || field.notes.is_some_and(|notes| notes.default.is_some())
            };
            join(
                ["{", ",", "}"],
                fields.iter().filter(|(_, field)| is_written(field)),
                out,
                |(name, field), out| {
                    jackson_string(name, out);
                    out.push(b':');
                    write(field, out)
                },
            )?
        }
        Value::Array(items) => join(["[", ",", "]"], items.iter(), out, write)?,
        Value::Map(entries) if matches!(datum.kind, Type::Map(own) if own[0].kind == Type::String) => {
            join(["{", ",", "}"], entries.iter(), out, |(key, value), out| {
                join(["", ":", ""], [key, value].into_iter(), out, write)
            })?
        }
        Value::Map(entries) => join(["[", ",", "]"], entries.iter(), out, |(key, value), out| {
            join(["[", ",", "]"], [key, value].into_iter(), out, write)
        })?,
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
pub fn layout(content: Content, schemas: bool) -> JsonEnvelope {
    let hole = |part| match part {
        Part::Payload | Part::Timestamp => Hole::Part(part),
        text => Hole::JacksonText(text),
    };
    let mut layout = JsonEnvelope::default();
    if schemas {
        layout.text(&String::from_utf8_lossy(&opening(&content.schema())));
    }
    match content {
        Content::Struct(shape) => layout.object(shape.fields, hole),
        Content::Key { .. } => layout.hole(hole(Part::Key)),
        Content::Payload => layout.hole(hole(Part::Payload)),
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
