//! What `JsonConverter` writes.

use offtake_core::shape::{Part, StructShape};
use offtake_core::{Partition, Record};

use super::MESSAGE_FIELD;
use crate::envelope::{Hole, JsonEnvelope, Payload};
use crate::{Document, Unfit, json};

pub fn of_struct(shape: &StructShape, schemas: bool) -> JsonEnvelope {
    let field = |&(name, part): &(&str, Part)| {
        let schema = match part {
            Part::Payload => r#""type":"bytes","optional":true"#,
            Part::Timestamp => {
                r#""type":"int64","optional":true,"name":"org.apache.kafka.connect.data.Timestamp","version":1"#
            }
            _ => r#""type":"string","optional":true"#,
        };
        format!(r#"{{{schema},"field":{}}}"#, json::quoted(name))
    };
    let fields = shape.fields.iter().map(field).collect::<Vec<_>>().join(",");
    let schema = format!(
        r#"{{"type":"struct","fields":[{fields}],"optional":false,"name":{}}}"#,
        json::quoted(shape.name)
    );
    wrap(schemas.then_some(&schema), |layout| layout.object(shape.fields, Payload::Base64))
}

/// A bare payload, or a bare key.
pub fn of_part(part: Part, schemas: bool) -> JsonEnvelope {
    let schema = match part {
        Part::Payload => r#"{"type":"bytes","optional":false}"#,
        _ => r#"{"type":"string","optional":true}"#,
    };
    wrap(schemas.then_some(schema), |layout| layout.hole(Hole::Part(part)))
}

fn wrap(schema: Option<&str>, payload: impl FnOnce(&mut JsonEnvelope)) -> JsonEnvelope {
    let mut layout = JsonEnvelope::default();
    if let Some(schema) = schema {
        layout.text(&format!(r#"{{"schema":{schema},"payload":"#));
    }
    payload(&mut layout);
    if schema.is_some() {
        layout.text("}");
    }
    layout
}

/// A struct of the payload and the record's headers, whose schema differs from record to record.
pub struct OfAttributes {
    pub schemas: bool,
}

impl Document for OfAttributes {
    fn write(&self, _: &Partition, record: &Record, out: &mut Vec<u8>) -> Result<(), Unfit> {
        if self.schemas {
            out.extend_from_slice(br#"{"schema":{"type":"struct","fields":[{"type":"bytes","optional":false,"field":"#);
            json::string(MESSAGE_FIELD, out);
            for header in &record.headers {
                out.extend_from_slice(br#"},{"type":"string","optional":false,"field":"#);
                json::string(&header.name, out);
            }
            out.extend_from_slice(br#"}],"optional":false},"payload":"#);
        }
        out.push(b'{');
        json::string(MESSAGE_FIELD, out);
        out.push(b':');
        json::base64(&record.payload, out);
        for header in &record.headers {
            out.push(b',');
            json::string(&header.name, out);
            out.push(b':');
            json::string(&String::from_utf8_lossy(&header.value), out);
        }
        out.extend_from_slice(if self.schemas { b"}}" } else { b"}" });
        Ok(())
    }
}
