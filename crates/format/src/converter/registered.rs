//! The converters whose schemas live in a registry: Confluent's three, and Glue's for Avro.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use offtake_codec::{Names, avro, json_schema, protobuf};
use offtake_core::{Error, FirstTime, Partition, Record, SchemaDefinition, SchemaFormat, lock};
use offtake_value::{Allowance, BySchema, Converter, Schema};

use super::json;
use crate::avro::write_struct;
use crate::codec::Codec;
use crate::data::{self, Content, Datum, Type, Value};
use crate::subjects::{Known, Subjects};
use crate::{Document, EncodeError, Failure, framing};

#[derive(Clone, Copy)]
pub enum Language {
    Avro(avro::Style),
    Protobuf(Names),
    Json(json::Style),
}

pub struct SchemaConverter {
    pub subjects: Arc<Subjects>,
    language: Language,
    own: BySchema<Writer>,
    /// For each of our schemas, the one that the config chooses on each topic.
    chosen: BySchema<Mutex<HashMap<String, Arc<Writer>>>>,
    dropped_fields: FirstTime,
}

struct Writer {
    prefix: Vec<u8>,
    codec: Arc<Codec>,
}

impl SchemaConverter {
    pub fn new(subjects: Subjects, language: Language) -> Self {
        let (own, chosen, dropped_fields) = Default::default();
        Self { subjects: Arc::new(subjects), language, own, chosen, dropped_fields }
    }

    pub fn write(&self, datum: &Datum, topic: &str, out: &mut Vec<u8>) -> Result<(), Failure> {
        if !self.subjects.chooses_schema() {
            return Ok(self.write_own(datum, out)?);
        }
        let writer = self.chosen_writer(datum, topic)?;
        let on_unknown = &|name: &str| {
            if self.dropped_fields.for_name(name) {
                tracing::warn!(
                    "leaving out the field {name:?}, which the registry's schema for topic {topic} lacks"
                );
            }
            Ok(())
        };
        let allowance = &mut Allowance::for_payload();
        let mut converter =
            Converter { matches_tags: false, is_partial: false, on_unknown, allowance };
        let converted = converter.convert(datum, writer.codec.schema());
        let converted =
            converted.map_err(|cause| format!("it does not fit the registry's schema: {cause}"))?;
        Ok(self.write_with(&writer, &converted, out)?)
    }

    fn write_own(&self, datum: &Datum, out: &mut Vec<u8>) -> Result<(), EncodeError> {
        self.write_with(&self.own.get(datum, |schema| self.own_writer(schema))?.1, datum, out)
    }

    fn write_with(
        &self,
        writer: &Writer,
        datum: &Datum,
        out: &mut Vec<u8>,
    ) -> Result<(), EncodeError> {
        out.extend_from_slice(&writer.prefix);
        let start = out.len();
        match (&*writer.codec, &datum.value, self.language) {
            // Confluent's serializer leaves the length off here.
            (Codec::Avro(_), Value::Bytes(bytes), _)
                if *datum.kind == Type::Bytes
                    && !datum.optional
                    && self.subjects.is_confluent() =>
            {
                out.extend_from_slice(bytes)
            }
            (Codec::Avro(avro), ..) => avro.write(datum, out)?,
            (Codec::Protobuf(protobuf), ..) => {
                framing::write_indexes(&protobuf.indexes, out);
                protobuf.write(datum, out)?;
            }
            (Codec::Json { .. }, _, language) => {
                let is_theirs = self.subjects.chooses_schema();
                let has_numeric_decimals = is_theirs
                    || matches!(language, Language::Json(own) if own.has_numeric_decimals);
                json::write_value(
                    datum,
                    json::Style {
                        has_numeric_decimals,
                        omits_nulls: is_theirs,
                        embeds_json: is_theirs,
                    },
                    out,
                )?
            }
        }
        if self.subjects.compresses() { framing::compress_from(start, out) } else { Ok(()) }
    }

    /// Our schema in the converter's language, and the name of its record.
    fn declare(&self, schema: &Schema) -> Result<(SchemaDefinition, Option<String>), EncodeError> {
        let name = schema.name.clone().filter(|_| matches!(schema.kind, Type::Struct(_)));
        let (format, text, name) = match self.language {
            Language::Avro(style) => {
                let declared = avro::declare(schema, style)?;
                (SchemaFormat::Avro, declared.json.to_string(), declared.record_name)
            }
            Language::Protobuf(names) => {
                (SchemaFormat::Protobuf, protobuf::declare(schema, names)?, name)
            }
            Language::Json(style) => (
                SchemaFormat::Json,
                json_schema::declare(schema, style.has_numeric_decimals).to_string(),
                name,
            ),
        };
        Ok((SchemaDefinition { format, text, references: Vec::new() }, name))
    }

    fn own_writer(&self, schema: &Schema) -> Result<Writer, EncodeError> {
        let (definition, record_name) = self.declare(schema)?;
        let codec = Codec::parse(&definition, |file| file.at(&[0]));
        self.writer(
            &definition,
            codec.map_err(|cause| format!("its schema cannot be declared: {cause}"))?,
            record_name,
            None,
        )
    }

    fn writer(
        &self,
        definition: &SchemaDefinition,
        codec: Codec,
        record_name: Option<String>,
        id: Option<i32>,
    ) -> Result<Writer, EncodeError> {
        let known = Known {
            format: definition.format,
            text: definition.text.as_str().into(),
            record_name,
            id,
        };
        let codec = Arc::new(codec);
        Ok(Writer { prefix: self.subjects.prefix_of(known, Some(&codec))?, codec })
    }

    fn chosen_writer(&self, datum: &Datum, topic: &str) -> Result<Arc<Writer>, Failure> {
        let entry = self.chosen.get(datum, |_| Ok::<_, Failure>(Mutex::default()))?;
        let (ours, by_topic) = &*entry;
        if let Some(writer) = lock(by_topic).get(topic) {
            return Ok(writer.clone());
        }
        let (own, record_name) =
            self.declare(&Schema { kind: without_members(&ours.kind), ..ours.clone() })?;
        let subject = self.subjects.subject(topic, record_name.as_deref())?;
        let chosen = self.subjects.chosen(&subject)?;
        let (id, theirs) = &*chosen;
        let codec = match theirs.format == own.format {
            true => Codec::parse(theirs, |file| {
                file.named(ours.name.as_deref()).or_else(|_| file.at(&[0]))
            }),
            false => Err(format!(
                "it is {}, and the converter writes {}",
                theirs.format.name(),
                own.format.name()
            )),
        };
        let codec = codec.and_then(|codec| codec.schema().check_takes(ours).map(|()| codec)).map_err(|cause| {
            Failure::stopping(Error::fatal(format!(
                "schema {id} is not compatible with the records for subject {subject}: {cause}; \
                 register one that is, or remove use.latest.version and use.schema.id"
            )))
        })?;
        let writer = Arc::new(self.writer(theirs, codec, record_name, Some(*id))?);
        lock(by_topic).insert(topic.into(), writer.clone());
        Ok(writer)
    }

    /// The direct form, for a struct of this shape or else for the bare `part`. Only plain Avro has one.
    pub fn layout(self: &Arc<Self>, content: Content) -> Option<Layout> {
        let is_plain = !self.subjects.chooses_schema() && !self.subjects.compresses();
        if !(is_plain && matches!(self.language, Language::Avro(_))) {
            return None;
        }
        let writer = self.own_writer(&content.schema()).ok()?;
        Some(Layout { converter: self.clone(), writer, content })
    }
}

/// Only the record's name is wanted, and its fields may have names that the registry's schema spells otherwise.
fn without_members(kind: &Type) -> Type {
    if matches!(kind, Type::Struct(_)) { Type::Struct(Vec::new()) } else { kind.clone() }
}

pub struct Layout {
    converter: Arc<SchemaConverter>,
    writer: Writer,
    content: Content,
}

impl Document for Layout {
    fn write(
        &self,
        partition: &Partition,
        record: &Record,
        out: &mut Vec<u8>,
    ) -> Result<(), EncodeError> {
        let Content::Struct(shape) = self.content else {
            return self.converter.write_with(
                &self.writer,
                &self.content.of(partition, record),
                out,
            );
        };
        out.extend_from_slice(&self.writer.prefix);
        write_struct(shape, partition, record, out);
        Ok(())
    }
}

/// Each set of attributes has a schema of its own.
pub struct OfAttributes(pub Arc<SchemaConverter>);

impl Document for OfAttributes {
    fn write(&self, _: &Partition, record: &Record, out: &mut Vec<u8>) -> Result<(), EncodeError> {
        self.0.write_own(&data::of_attributes(record)?, out)
    }
}
