//! Connect's converters, applied straight to a typed record.

mod class;
mod json;
mod string;

use offtake_core::config::{Config, Problems};
use offtake_core::shape::{Part, Shape};
use offtake_core::{Message, Messages, Partition, Record};

use self::class::Converter;
pub use self::class::check;
use crate::envelope::JsonEnvelope;
use crate::{Document, Encoder, Unfit, keys};

/// The field that holds the payload when a message's attributes make its value a struct.
const MESSAGE_FIELD: &str = "message";

pub struct Converters {
    key: Box<dyn Document>,
    /// String and byte-array converters turn a null key into a Kafka null; JSON writes `null`.
    writes_null_key: bool,
    value: Box<dyn Document>,
    /// What writes the value of a record whose headers are folded into it.
    attributed_value: Option<Box<dyn Document>>,
}

impl Converters {
    /// `otherwise` writes the value when only a key converter is configured.
    pub fn plan(
        config: &Config,
        worker: &Config,
        shape: Shape,
        otherwise: JsonEnvelope,
        problems: &mut Problems,
    ) -> Self {
        let key = Converter::chosen(&keys::KEY_CONVERTER, config, worker);
        let value = Converter::chosen(&keys::VALUE_CONVERTER, config, worker);
        let (key_struct, value_struct) = match shape {
            Shape::Structs { key, value } => (Some(key), Some(value)),
            Shape::Payload | Shape::PayloadOrAttributes => (None, None),
        };
        if key == Some(Converter::ByteArray) {
            problems.error(
                keys::KEY_CONVERTER.name,
                "is ByteArrayConverter, which takes only bytes, and this source's keys are not; \
                 set the connector's key.converter to StringConverter or JsonConverter",
            );
        }
        if value == Some(Converter::ByteArray) && value_struct.is_some() {
            problems.error(
                keys::VALUE_CONVERTER.name,
                "is ByteArrayConverter, which takes only bytes, and this source's values are structs; \
                 for the bare payload use output.value.field with output.payload=bytes",
            );
        }
        Self {
            writes_null_key: matches!(key, Some(Converter::Json { .. }))
                || key.and(key_struct).is_some(),
            key: match (key, key_struct) {
                (Some(Converter::Json { schemas }), Some(shape)) => {
                    Box::new(json::of_struct(shape, schemas))
                }
                (Some(Converter::Json { schemas }), None) => {
                    Box::new(json::of_part(Part::Key, schemas))
                }
                (Some(_), Some(shape)) => Box::new(string::OfStruct(shape)),
                _ => Box::new(string::OfPart(Part::Key)),
            },
            value: match (value, value_struct) {
                (None, _) => Box::new(otherwise),
                (Some(Converter::Json { schemas }), Some(shape)) => {
                    Box::new(json::of_struct(shape, schemas))
                }
                (Some(Converter::Json { schemas }), None) => {
                    Box::new(json::of_part(Part::Payload, schemas))
                }
                (Some(_), Some(shape)) => Box::new(string::OfStruct(shape)),
                (Some(Converter::String), None) => Box::new(string::OfPart(Part::Payload)),
                (Some(Converter::ByteArray), None) => {
                    Box::new(crate::envelope::BarePayload(crate::envelope::Payload::Bytes))
                }
            },
            attributed_value: value.filter(|_| shape == Shape::PayloadOrAttributes).map(
                |value| -> Box<dyn Document> {
                    match value {
                        Converter::Json { schemas } => Box::new(json::OfAttributes { schemas }),
                        Converter::String => Box::new(string::OfAttributes),
                        Converter::ByteArray => Box::new(NotBytes),
                    }
                },
            ),
        }
    }
}

impl Encoder for Converters {
    fn encode(
        &self,
        partition: &Partition,
        record: &Record,
        index: usize,
        out: &mut Messages,
    ) -> Result<(), Unfit> {
        let mut message = Message::of(record, index);
        if record.key.is_some() || self.writes_null_key {
            message.key = Some(out.span(|out| self.key.write(partition, record, out))?);
        }
        let mut value = &self.value;
        if let Some(attributed) =
            self.attributed_value.as_ref().filter(|_| !record.headers.is_empty())
        {
            if record.headers.iter().any(|header| header.name == MESSAGE_FIELD) {
                return Err(format!(
                    "its attribute `{MESSAGE_FIELD}` collides with the payload's field; set kafka.record.headers=true"
                ));
            }
            value = attributed;
            message.headers = Some(Vec::new());
        }
        message.value = Some(out.span(|out| value.write(partition, record, out))?);
        out.list.push(message);
        Ok(())
    }
}

struct NotBytes;

impl Document for NotBytes {
    fn write(&self, _: &Partition, _: &Record, _: &mut Vec<u8>) -> Result<(), Unfit> {
        Err("its attributes make its value a struct, which ByteArrayConverter cannot write; set kafka.record.headers=true".into())
    }
}
