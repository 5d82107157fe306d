//! Takes a record, as a tree, through the transforms and the converters.

use std::ops::Range;

use offtake_core::{Framing, Message, Messages, Partition, Record};

use crate::converter::{Context, Converter, Converters};
use crate::data::{Contents, Datum, Header, SourceRecord};
use crate::transform::Chain;
use crate::{Document, Encoder, Failure};

pub struct Conversion {
    pub chain: Chain,
    pub converters: Converters,
    pub topic: String,
}

impl Conversion {
    /// Fills in what the converters write. A side that has none stays as it is in `message`.
    /// `None` if the record is filtered out.
    pub fn apply<'a>(
        &'a self,
        source: SourceRecord<'a>,
        mut message: Message,
        out: &mut Messages,
    ) -> Result<Option<Message>, Failure> {
        let Some(source) = self.chain.apply(source)? else {
            return Ok(None);
        };
        let Converters { key, value, header } = &self.converters;
        let context = Context { topic: &source.topic, has_schema: source.has_schema };
        let headers = source.headers.iter().map(|(name, content)| {
            let bytes = convert_header(header, content, context);
            Ok(((*name).to_owned(), bytes.map_err(|failure| failure.within("header.converter"))?))
        });
        message.headers = Some(headers.collect::<Result<_, Failure>>()?);
        // A tombstone needs a real key, and `JsonConverter` would write one for a null.
        let stays_null = source.key.is_null() && (source.is_tombstone || !source.has_key_schema);
        if let Some(converter) = key.as_ref().filter(|_| !stays_null) {
            message.key = convert(converter, &source.key, context, out)
                .map_err(|own| own.within("key.converter"))?;
        }
        if let Some(converter) = value.as_ref().filter(|_| !source.is_tombstone) {
            message.value = convert(converter, &source.value, context, out)
                .map_err(|own| own.within("value.converter"))?;
        }
        if source.topic != message.topic.as_deref().unwrap_or(&self.topic) {
            message.topic = Some(source.topic.as_ref().into());
        }
        Ok(Some(message))
    }
}

/// The encoder for connectors that need each record as a tree.
pub struct Transformed {
    pub conversion: Conversion,
    /// Writes the value if no converter does.
    pub document: Box<dyn Document>,
    pub framing: Framing,
    pub contents: Contents,
}

impl Encoder for Transformed {
    fn encode(
        &self,
        partition: &Partition,
        record: &Record,
        index: usize,
        out: &mut Messages,
    ) -> Result<(), Failure> {
        let Converters { key, value, .. } = &self.conversion.converters;
        // Only a value converter takes attributes as fields.
        let folds_attributes = self.contents.folds_attributes && value.is_some();
        let contents = Contents { folds_attributes, ..self.contents };
        let source = SourceRecord::new(contents, &self.conversion.topic, partition, record)?;
        let Some(mut message) = self.conversion.apply(source, Message::of(record, index), out)?
        else {
            return Ok(());
        };
        if key.is_none() {
            message.key = record.key.as_ref().map(|key| out.append(key.as_bytes()));
        }
        if value.is_none() {
            message.value = Some(out.span(|out| self.document.write(partition, record, out))?);
        }
        out.list.push(message);
        Ok(())
    }

    fn framing(&self) -> Framing {
        self.framing.clone()
    }
}

fn convert(
    converter: &Converter,
    datum: &Datum,
    context: Context,
    out: &mut Messages,
) -> Result<Option<Range<usize>>, Failure> {
    converter
        .writes(datum)?
        .then(|| out.span(|out| converter.write(datum, context, out)))
        .transpose()
}

fn convert_header(
    converter: &Converter,
    header: &Header,
    context: Context,
) -> Result<Option<Vec<u8>>, Failure> {
    match header {
        Header::Raw(bytes) => Ok(Some(bytes.to_vec())),
        Header::Typed(datum) if converter.writes(datum)? => {
            let mut bytes = Vec::new();
            converter.write(datum, context, &mut bytes).map(|()| Some(bytes))
        }
        _ => Ok(None),
    }
}
