//! What Confluent's `AvroConverter` writes, and the schema that it registers.

use std::borrow::Cow;
use std::fmt::Write;
use std::sync::Arc;

use offtake_core::avro::{write_bytes, write_long};
use offtake_core::shape::{Part, StructShape};
use offtake_core::{Partition, Record};

use crate::avro::{NULL, PRESENT, write_struct};
use crate::data::{self, DATE, Datum, Field, TIME, TIMESTAMP, Type, Value};
use crate::subjects::{Prefix, Subjects};
use crate::{Document, EncodeError, json};

const UNNAMED: &str = "io.confluent.connect.avro.ConnectDefault";

#[derive(Clone)]
pub struct AvroConverter {
    pub subjects: Arc<Subjects>,
    pub metadata: bool,
    pub scrub: bool,
}

impl AvroConverter {
    pub fn write(&self, datum: &Datum, out: &mut Vec<u8>) -> Result<(), EncodeError> {
        out.extend_from_slice(&self.prefix(datum)?);
        write_whole(datum, out)
    }

    /// The direct form, for a struct of this shape or else for the bare `part`.
    pub fn layout(
        &self,
        shape: Option<&'static StructShape>,
        part: Part,
    ) -> Result<Layout, EncodeError> {
        let prefix = data::with_sample(shape, part, |sample| self.prefix(sample))?;
        Ok(Layout { prefix, shape, part })
    }

    fn prefix(&self, datum: &Datum) -> Result<Prefix, EncodeError> {
        let mut schema = SchemaWriter { converter: self, text: String::new(), records: Vec::new() };
        schema.write(datum, "")?;
        self.subjects.prefix(&schema.text, schema.records.first().map(String::as_str))
    }
}

fn write_whole(datum: &Datum, out: &mut Vec<u8>) -> Result<(), EncodeError> {
    match datum.value {
        // Confluent's serializer leaves the length off here.
        Value::Bytes(bytes) if !datum.optional => out.extend_from_slice(bytes),
        _ => write_value(datum, out)?,
    }
    Ok(())
}

fn write_value(datum: &Datum, out: &mut Vec<u8>) -> Result<(), EncodeError> {
    datum.check()?;
    out.extend(datum.optional.then_some(if datum.is_null() { NULL } else { PRESENT }));
    match &datum.value {
        Value::Null => {}
        Value::Int(number) => write_long(*number, out),
        Value::Float32(number) => out.extend(number.to_le_bytes()),
        Value::Float64(number) => out.extend(number.to_le_bytes()),
        Value::Boolean(flag) => out.push(u8::from(*flag)),
        Value::String(text) => write_bytes(text.as_bytes(), out),
        Value::Bytes(bytes) => write_bytes(bytes, out),
        Value::Instant(millis) => write_long(datum.number_for(*millis), out),
        Value::Struct(fields) => {
            fields.iter().try_for_each(|(_, field)| write_value(field, out))?
        }
    }
    Ok(())
}

/// Writes a schema as Java's Avro prints it, since a registry may compare the text.
struct SchemaWriter<'a> {
    converter: &'a AvroConverter,
    text: String,
    /// The full names of the records so far, the outermost first.
    records: Vec<String>,
}

impl SchemaWriter<'_> {
    fn write(&mut self, datum: &Datum, namespace: &str) -> Result<(), EncodeError> {
        let kind = match datum.kind {
            Type::Int8 | Type::Int16 | Type::Int32 => "int",
            Type::Int64 => "long",
            Type::Float32 => "float",
            Type::Float64 => "double",
            Type::Struct => "record",
            other => other.name(),
        };
        let properties = self.properties(datum);
        self.text += if datum.optional { r#"["null","# } else { "" };
        if properties.is_empty() && datum.kind != Type::Struct {
            self.text.extend(["\"", kind, "\""]);
        } else {
            self.text.extend([r#"{"type":""#, kind, "\""]);
            if let Value::Struct(fields) = &datum.value {
                self.write_record(datum.name, fields, namespace)?;
            }
            self.text.extend([&properties, "}"]);
        }
        self.text += if datum.optional { "]" } else { "" };
        Ok(())
    }

    fn write_record(
        &mut self,
        name: Option<&str>,
        fields: &[Field],
        outer: &str,
    ) -> Result<(), EncodeError> {
        let unnamed = self.records.iter().filter(|name| name.starts_with(UNNAMED)).count();
        let full = match (name, unnamed) {
            (Some(name), _) => {
                let parts: Result<Vec<_>, _> =
                    name.split('.').map(|part| self.legal(part)).collect();
                parts?.join(".")
            }
            (None, 0) => UNNAMED.to_owned(),
            (None, _) => format!("{UNNAMED}{}", unnamed + 1),
        };
        if self.records.contains(&full) {
            return Err(format!("two structs are named {full}; rename one with SetSchemaMetadata"));
        }
        self.records.push(full.clone());
        let (namespace, name) = full.rsplit_once('.').unwrap_or(("", &full));
        self.text.extend([r#","name":""#, name, "\""]);
        if namespace != outer {
            self.text.extend([r#","namespace":""#, namespace, "\""]);
        }
        self.text += r#","fields":["#;
        for (index, (name, field)) in fields.iter().enumerate() {
            let name = self.legal(name)?;
            self.text.extend([
                if index > 0 { "," } else { "" },
                r#"{"name":""#,
                &name,
                r#"","type":"#,
            ]);
            self.write(field, namespace)?;
            self.text += if field.optional { r#","default":null}"# } else { "}" };
        }
        self.text.push(']');
        Ok(())
    }

    fn properties(&self, datum: &Datum) -> String {
        let mut text = String::new();
        if self.converter.metadata {
            if let Some(version) = datum.version {
                let _ = write!(text, r#","connect.version":{version}"#);
            }
            if let Some(name) = datum.name {
                text.extend([r#","connect.name":"#, &json::quoted(name)]);
            }
            if matches!(datum.kind, Type::Int8 | Type::Int16) {
                text.extend([r#","connect.type":""#, datum.kind.name(), "\""]);
            }
        }
        text + match datum.name {
            Some(TIMESTAMP) => r#","logicalType":"timestamp-millis""#,
            Some(DATE) => r#","logicalType":"date""#,
            Some(TIME) => r#","logicalType":"time-millis""#,
            _ => "",
        }
    }

    fn legal<'n>(&self, name: &'n str) -> Result<Cow<'n, str>, EncodeError> {
        let is_word = |byte: u8| byte.is_ascii_alphanumeric() || byte == b'_';
        let starts_well = name.starts_with(|c: char| c.is_ascii_alphabetic() || c == '_');
        if starts_well && name.bytes().all(is_word) {
            return Ok(name.into());
        }
        if !self.converter.scrub {
            return Err(format!(
                "Avro forbids the name {name:?}; set the converter's scrub.invalid.names=true"
            ));
        }
        // Confluent encodes the name as for a URL, then puts `_` for what Avro forbids.
        let mut scrubbed = String::from(if starts_well { "" } else { "x" });
        for byte in name.bytes() {
            match byte {
                _ if is_word(byte) => scrubbed.push(byte.into()),
                b'.' | b'-' | b'*' | b' ' => scrubbed.push('_'),
                _ => _ = write!(scrubbed, "_{byte:02X}"),
            }
        }
        Ok(scrubbed.into())
    }
}

pub struct Layout {
    prefix: Prefix,
    shape: Option<&'static StructShape>,
    part: Part,
}

impl Document for Layout {
    fn write(
        &self,
        partition: &Partition,
        record: &Record,
        out: &mut Vec<u8>,
    ) -> Result<(), EncodeError> {
        out.extend_from_slice(&self.prefix);
        match self.shape {
            Some(shape) => write_struct(shape, partition, record, out),
            None => write_whole(&Datum::of_part(self.part, partition, record), out)?,
        }
        Ok(())
    }
}

/// Each set of attributes has a schema of its own.
pub struct OfAttributes(pub AvroConverter);

impl Document for OfAttributes {
    fn write(&self, _: &Partition, record: &Record, out: &mut Vec<u8>) -> Result<(), EncodeError> {
        self.0.write(&Datum::of_attributes(record)?, out)
    }
}
