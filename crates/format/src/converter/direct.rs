//! Converters applied straight to a typed record, with no tree in between.

use offtake_core::config::Problems;
use offtake_core::{Message, Messages, Partition, Record};

use super::string::Charset;
use super::{Converter, Converters, json, string};
use crate::data::{Content, Contents, Side, check_attributes};
use crate::envelope::{BarePayload, Payload};
use crate::{Document, EncodeError, Encoder, Failure, keys};

pub struct Direct {
    key: Box<dyn Document>,
    /// Most converters turn a null key into a Kafka null; JSON writes `null`.
    writes_null_key: bool,
    value: Box<dyn Document>,
    /// What writes the value of a record whose headers are folded into it.
    attributed_value: Option<Box<dyn Document>>,
}

impl Direct {
    /// `None` if a converter, or text, has no direct form. `otherwise` writes a value that has no converter.
    pub fn new(
        converters: &Converters,
        contents: Contents,
        otherwise: impl Document + 'static,
    ) -> Option<Self> {
        let Converters { key, value, header } = converters;
        if contents.is_text
            || !matches!(header, Converter::SimpleHeader | Converter::String(Charset::Utf8))
        {
            return None;
        }
        Some(Self {
            writes_null_key: matches!(key, Some(Converter::Json(_)))
                || key.is_some() && matches!(contents.key, Content::Struct(_)),
            key: match key {
                Some(converter) => document(converter, contents.key)?,
                None => Box::new(string::OfContent(Content::Key { is_optional: true })),
            },
            value: match value {
                Some(converter) => document(converter, contents.value)?,
                None => Box::new(otherwise),
            },
            attributed_value: value
                .as_ref()
                .filter(|_| contents.folds_attributes)
                .map(of_attributes),
        })
    }

    /// Reports a converter that can write no record of this source as it comes.
    pub fn check(
        converter: Option<&Converter>,
        side: Side,
        contents: Contents,
        problems: &mut Problems,
    ) {
        match (converter, side, contents.value) {
            (Some(Converter::ByteArray), Side::Value, _) if contents.is_text => problems.error(
                keys::VALUE_CONVERTER.name,
                "is ByteArrayConverter, which takes only bytes, and this source's values are strings; use StringConverter",
            ),
            (Some(Converter::ByteArray), Side::Key, _) if !contents.is_text => problems.error(
                keys::KEY_CONVERTER.name,
                "is ByteArrayConverter, which takes only bytes, and this source's keys are not; \
                 set the connector's key.converter to StringConverter or JsonConverter",
            ),
            (Some(Converter::ByteArray), Side::Value, Content::Struct(_)) => problems.error(
                keys::VALUE_CONVERTER.name,
                "is ByteArrayConverter, which takes only bytes, and this source's values are structs; \
                 for the bare payload use kinesis.record.shape=bytes, ExtractField$Value, or output.value.field with output.payload=bytes",
            ),
            _ => {}
        }
    }
}

fn document(converter: &Converter, content: Content) -> Option<Box<dyn Document>> {
    Some(match (converter, content) {
        (Converter::Json(own), _) => Box::new(json::layout(content, own.schemas)),
        (Converter::String(Charset::Utf8), _) => Box::new(string::OfContent(content)),
        (Converter::ByteArray, Content::Payload) => Box::new(BarePayload(Payload::Bytes)),
        (Converter::Registered(own), _) => Box::new(own.layout(content)?),
        _ => return None,
    })
}

fn of_attributes(converter: &Converter) -> Box<dyn Document> {
    match converter {
        Converter::Json(own) => Box::new(json::OfAttributes { schemas: own.schemas }),
        Converter::String(_) => Box::new(string::OfAttributes),
        Converter::Registered(own) => Box::new(super::registered::OfAttributes(own.clone())),
        _ => Box::new(NotBytes),
    }
}

impl Encoder for Direct {
    fn encode(
        &self,
        partition: &Partition,
        record: &Record,
        index: usize,
        out: &mut Messages,
    ) -> Result<(), Failure> {
        let mut message = Message::of(record, index);
        if record.key.is_some() || self.writes_null_key {
            message.key = Some(out.span(|out| self.key.write(partition, record, out))?);
        }
        let mut value = &self.value;
        if let Some(attributed) =
            self.attributed_value.as_ref().filter(|_| !record.headers.is_empty())
        {
            check_attributes(record)?;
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
    fn write(&self, _: &Partition, _: &Record, _: &mut Vec<u8>) -> Result<(), EncodeError> {
        Err("its attributes make its value a struct, which ByteArrayConverter cannot write; set kafka.record.headers=true".into())
    }
}
