//! The Avro envelope. Its schema depends only on the source: a member that is switched off is null,
//! so readers need one schema whatever the `output.*` switches say.

use std::sync::Arc;

use apache_avro::Schema;
use apache_avro::headers::{HeaderBuilder, RabinFingerprintHeader};
use apache_avro::reader::datum::GenericDatumReader;
use apache_avro::types::Value as Avro;
use base64::Engine;
use offtake_core::avro::{write_bytes, write_long};
use offtake_core::shape::{Part, Shape, StructShape};
use offtake_core::{Medium, OffsetKey, Partition, Record};
use serde_json::{Value, json};

use crate::envelope::Members;
use crate::{Document, EncodeError, OutputSpec};

/// The two branches of `["null", T]`, as zigzag varints.
pub const NULL: u8 = 0;
pub const PRESENT: u8 = 2;

/// The schema that `schemas/` publishes for sources of this shape.
pub fn envelope_schema(shape: Shape) -> Value {
    let (name, key, value) = match shape {
        Shape::Structs { key, value } => {
            let simple_name = value.name.rsplit('.').next().unwrap_or_default();
            (simple_name.trim_end_matches("Value"), struct_schema(key), struct_schema(value))
        }
        Shape::Payload | Shape::PayloadOrAttributes => ("Bytes", json!("string"), json!("bytes")),
    };
    let header = json!({
        "type": "record",
        "name": "Header",
        "fields": [{"name": "key", "type": "string"}, {"name": "value", "type": "bytes"}],
    });
    json!({
        "type": "record",
        "name": format!("{name}Envelope"),
        "namespace": "offtake.v1",
        "fields": [
            nullable("topic", json!("string")),
            nullable("timestamp", json!("long")),
            nullable("key", key),
            nullable("value", value),
            nullable("headers", json!({"type": "array", "items": header})),
            nullable("sourcePartition", json!({"type": "map", "values": "string"})),
            nullable("sourceOffset", json!({"type": "map", "values": ["string", "long"]})),
        ],
    })
}

fn struct_schema(shape: &StructShape) -> Value {
    let (namespace, name) = shape.name.rsplit_once('.').unwrap_or(("", shape.name));
    let field = |&(name, part): &(&str, Part)| match part {
        Part::Payload => nullable(name, json!("bytes")),
        Part::Timestamp => nullable(name, timestamp_schema()),
        _ => nullable(name, json!("string")),
    };
    let fields: Vec<_> = shape.fields.iter().map(field).collect();
    json!({"type": "record", "name": name, "namespace": namespace, "fields": fields})
}

fn timestamp_schema() -> Value {
    json!({"type": "long", "logicalType": "timestamp-millis"})
}

fn nullable(name: &str, schema: Value) -> Value {
    json!({"name": name, "type": ["null", schema], "default": null})
}

fn single_object_prefix(schema: &str) -> Result<Vec<u8>, apache_avro::Error> {
    // The canonical form reduces a logical type to its bare primitive. The crate stops short of
    // that, which gives a fingerprint that no other reader knows.
    let reduced = schema.replace(&timestamp_schema().to_string(), "\"long\"");
    Ok(RabinFingerprintHeader::from_schema(&Schema::parse_str(&reduced)?).build_header())
}

/// Decodes an envelope, with or without its single-object prefix.
pub fn to_json(schema: &str, datum: &[u8]) -> Option<String> {
    let prefix = single_object_prefix(schema).ok()?;
    let schema = Schema::parse_str(schema).ok()?;
    let mut datum = datum.strip_prefix(&prefix[..]).unwrap_or(datum);
    let value = GenericDatumReader::builder(&schema).build().ok()?.read_value(&mut datum).ok()?;
    Some(plain(value).to_string())
}

fn plain(value: Avro) -> Value {
    match value {
        Avro::Union(_, inner) => plain(*inner),
        Avro::Record(fields) => {
            fields.into_iter().map(|(name, value)| (name, plain(value))).collect()
        }
        Avro::Array(items) => items.into_iter().map(plain).collect(),
        Avro::Bytes(bytes) => base64::prelude::BASE64_STANDARD.encode(bytes).into(),
        other => other.try_into().unwrap_or_default(),
    }
}

pub struct AvroEnvelope {
    pub schema: Arc<str>,
    /// What names the schema, where each datum travels alone.
    prefix: Vec<u8>,
    members: Members,
    shape: Shape,
    topic: String,
}

impl AvroEnvelope {
    /// `register` gives the prefix by which a Schema Registry would name the schema, if there is one.
    pub fn new(
        members: Members,
        target: OutputSpec,
        register: Option<impl Fn(&str) -> Result<Vec<u8>, EncodeError>>,
    ) -> Result<Self, String> {
        let schema = envelope_schema(target.shape).to_string();
        let prefix = match (target.medium, register) {
            (Medium::Stream, _) => Vec::new(),
            (_, Some(register)) => register(&schema)?,
            (_, None) => single_object_prefix(&schema).map_err(|error| error.to_string())?,
        };
        Ok(Self {
            schema: schema.into(),
            prefix,
            members,
            shape: target.shape,
            topic: target.topic.to_owned(),
        })
    }
}

impl Document for AvroEnvelope {
    fn write(
        &self,
        partition: &Partition,
        record: &Record,
        out: &mut Vec<u8>,
    ) -> Result<(), EncodeError> {
        let members = self.members;
        out.extend_from_slice(&self.prefix);
        optional(members.topic.then_some(self.topic.as_bytes()), out, write_bytes);
        optional(record.timestamp.filter(|_| members.timestamp), out, write_long);
        match self.shape {
            Shape::Structs { key, value } => {
                for (wanted, shape) in [(members.key, key), (members.value, value)] {
                    optional(wanted.then_some(shape), out, |shape, out| {
                        write_struct(shape, partition, record, out)
                    });
                }
            }
            Shape::Payload | Shape::PayloadOrAttributes => {
                optional(record.key.as_deref().filter(|_| members.key), out, write_string);
                optional(members.value.then_some(&record.payload[..]), out, write_bytes);
            }
        }
        optional(members.headers.then_some(&record.headers), out, |headers, out| {
            write_block(headers.iter(), out, |header, out| {
                write_string(&header.name, out);
                write_bytes(&header.value, out);
            });
        });
        let partition_key = match &partition.slot {
            OffsetKey::Partition(key) if members.source_partition => {
                serde_json::from_str::<offtake_core::Fields>(key).ok()
            }
            _ => None,
        };
        optional(partition_key, out, |key, out| {
            write_block(key.iter(), out, |(name, value), out| {
                write_string(name, out);
                write_string(value.as_str().unwrap_or_default(), out);
            });
        });
        let offset = members.source_offset.then(|| partition.offset_after(&record.position));
        optional(offset, out, |offset, out| {
            write_block(offset.iter(), out, |(name, value), out| {
                write_string(name, out);
                write_long(value.is_number().into(), out);
                match value.as_str() {
                    Some(text) => write_string(text, out),
                    None => write_long(value.as_i64().unwrap_or(i64::MAX), out),
                }
            });
        });
        Ok(())
    }
}

pub fn write_struct(
    shape: &StructShape,
    partition: &Partition,
    record: &Record,
    out: &mut Vec<u8>,
) {
    for &(_, part) in shape.fields {
        match part {
            Part::Payload => optional(Some(&record.payload[..]), out, write_bytes),
            Part::Timestamp => optional(record.timestamp, out, write_long),
            text => optional(record.text_of(text, partition).as_deref(), out, write_string),
        }
    }
}

fn optional<T>(value: Option<T>, out: &mut Vec<u8>, write: impl FnOnce(T, &mut Vec<u8>)) {
    out.push(if value.is_some() { PRESENT } else { NULL });
    if let Some(value) = value {
        write(value, out);
    }
}

fn write_string(text: &str, out: &mut Vec<u8>) {
    write_bytes(text.as_bytes(), out);
}

/// An array or a map, as one block and the empty block that ends it.
fn write_block<T>(
    items: impl ExactSizeIterator<Item = T>,
    out: &mut Vec<u8>,
    write: impl Fn(T, &mut Vec<u8>),
) {
    if items.len() > 0 {
        write_long(items.len() as i64, out);
        items.for_each(|item| write(item, out));
    }
    out.push(0);
}
