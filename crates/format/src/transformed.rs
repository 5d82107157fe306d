//! The encoder for connectors that need each record as a tree.

use std::ops::Range;

use offtake_core::shape::Shape;
use offtake_core::{Framing, Message, Messages, Partition, Record};

use crate::converter::{Converter, Converters};
use crate::data::{Datum, Header, SourceRecord};
use crate::transform::Chain;
use crate::{Document, EncodeError, Encoder};

pub struct Transformed {
    pub chain: Chain,
    pub converters: Converters,
    /// Writes the value if no converter does.
    pub document: Box<dyn Document>,
    pub framing: Framing,
    pub shape: Shape,
    pub topic: String,
}

impl Encoder for Transformed {
    fn encode(
        &self,
        partition: &Partition,
        record: &Record,
        index: usize,
        out: &mut Messages,
    ) -> Result<(), EncodeError> {
        let Converters { key, value, header } = &self.converters;
        // Only a value converter takes attributes as fields.
        let shape = match self.shape {
            Shape::PayloadOrAttributes if value.is_none() => Shape::Payload,
            shape => shape,
        };
        let source = SourceRecord::new(shape, &self.topic, partition, record)?;
        let Some(source) = self.chain.apply(source)? else {
            return Ok(());
        };
        let headers = source.headers.iter().map(|(name, content)| {
            let bytes = convert_header(header, content);
            Ok(((*name).to_owned(), bytes.map_err(|cause| format!("header.converter: {cause}"))?))
        });
        let message = Message {
            headers: Some(headers.collect::<Result<_, EncodeError>>()?),
            key: match key {
                Some(converter) => convert("key.converter", converter, &source.key, out)?,
                None => record.key.as_ref().map(|key| out.append(key.as_bytes())),
            },
            value: match value {
                Some(converter) => convert("value.converter", converter, &source.value, out)?,
                None => Some(out.span(|out| self.document.write(partition, record, out))?),
            },
            topic: (source.topic != self.topic).then(|| source.topic.as_ref().into()),
            ..Message::of(record, index)
        };
        out.list.push(message);
        Ok(())
    }

    fn framing(&self) -> Framing {
        self.framing.clone()
    }
}

fn convert(
    role: &str,
    converter: &Converter,
    datum: &Datum,
    out: &mut Messages,
) -> Result<Option<Range<usize>>, EncodeError> {
    let write =
        |writes: bool| writes.then(|| out.span(|out| converter.write(datum, out))).transpose();
    converter.writes(datum).and_then(write).map_err(|cause| format!("{role}: {cause}"))
}

fn convert_header(converter: &Converter, header: &Header) -> Result<Option<Vec<u8>>, EncodeError> {
    match header {
        Header::Raw(bytes) => Ok(Some(bytes.to_vec())),
        Header::Typed(datum) if converter.writes(datum)? => {
            let mut bytes = Vec::new();
            converter.write(datum, &mut bytes).map(|()| Some(bytes))
        }
        _ => Ok(None),
    }
}
