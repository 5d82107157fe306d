//! A record as Connect's transforms and converters see it.

use std::borrow::Cow;

use offtake_core::shape::{Part, Shape, StructShape};
use offtake_core::{OffsetKey, Partition, Position, Record};
use offtake_value::Schema;
pub use offtake_value::{Datum, Field, Type, Unit, Value, check_names};

use crate::EncodeError;

/// The field that holds the payload when a message's attributes make its value a struct.
pub const MESSAGE_FIELD: &str = "message";

/// Connect's own types for times.
pub const TIMESTAMP: &Type = &Type::Timestamp(Unit::Millis);
pub const DATE: &Type = &Type::Date;
pub const TIME: &Type = &Type::Time(Unit::Millis);

/// An instant in Connect's unit.
pub fn millis(nanos: i128) -> i64 {
    nanos.div_euclid(Unit::Millis.nanos()) as i64
}

pub fn structure(fields: Vec<Field>) -> Result<Datum, EncodeError> {
    check_names(&fields).map(|()| Datum::structure(fields))
}

/// A source's key or value.
pub fn of_struct<'a>(
    shape: &StructShape,
    partition: &'a Partition,
    record: &'a Record,
) -> Datum<'a> {
    let field = |&(name, part): &(&'static str, Part)| {
        (name.into(), of_part(part, partition, record).optional(true))
    };
    Datum { name: Some(shape.name), ..Datum::structure(shape.fields.iter().map(field).collect()) }
}

pub fn of_part<'a>(part: Part, partition: &'a Partition, record: &'a Record) -> Datum<'a> {
    match part {
        Part::Payload => payload_of(record),
        Part::Timestamp => Datum::instant(TIMESTAMP, record.timestamp),
        text => {
            let value = record.text_of(text, partition).map_or(Value::Null, Value::String);
            Datum::required(&Type::String, value).optional(true)
        }
    }
}

fn payload_of(record: &Record) -> Datum<'_> {
    Datum::required(&Type::Bytes, Value::Bytes(Cow::Borrowed(&record.payload)))
}

/// The struct of a payload and its attributes.
pub fn of_attributes(record: &Record) -> Result<Datum<'_>, EncodeError> {
    check_attributes(record)?;
    let attributes = record.headers.iter().map(|header| {
        (header.name.as_str().into(), Datum::text(String::from_utf8_lossy(&header.value)))
    });
    structure([(MESSAGE_FIELD.into(), payload_of(record))].into_iter().chain(attributes).collect())
}

/// Shows `inspect` an empty record, for the sake of its schemas.
pub fn with_blank<T>(inspect: impl FnOnce(&Partition, &Record) -> T) -> T {
    let partition = Partition {
        slot: OffsetKey::Connector,
        stream: String::new(),
        id: String::new(),
        offset_field: String::new(),
        notes: Default::default(),
    };
    inspect(&partition, &Record::new(Default::default(), Position::Index(0)))
}

/// What a converter gets as a source's key or value.
#[derive(Clone, Copy)]
pub enum Content {
    Struct(&'static StructShape),
    Key { is_optional: bool },
    Payload,
}

impl Content {
    pub fn of<'a>(self, partition: &'a Partition, record: &'a Record) -> Datum<'a> {
        match self {
            Self::Struct(shape) => of_struct(shape, partition, record),
            Self::Key { is_optional } => {
                of_part(Part::Key, partition, record).optional(is_optional)
            }
            Self::Payload => payload_of(record),
        }
    }

    pub fn schema(self) -> Schema {
        with_blank(|partition, record| self.of(partition, record).schema())
    }
}

/// How transforms and converters see a source's records.
#[derive(Clone, Copy)]
pub struct Contents {
    pub key: Content,
    pub value: Content,
    /// Whether a record's headers make its value a struct.
    pub folds_attributes: bool,
    /// Whether the payload is a string, beside which there is no key.
    pub is_text: bool,
}

impl Contents {
    /// For a source whose every record has a key.
    pub const BARE: Self = Self {
        key: Content::Key { is_optional: false },
        value: Content::Payload,
        folds_attributes: false,
        is_text: false,
    };

    pub fn of(shape: Shape) -> Self {
        let (key, value) = match shape {
            Shape::Structs { key, value } => (Content::Struct(key), Content::Struct(value)),
            Shape::Payload | Shape::PayloadOrAttributes => {
                (Content::Key { is_optional: true }, Content::Payload)
            }
        };
        Self { key, value, folds_attributes: shape == Shape::PayloadOrAttributes, is_text: false }
    }
}

pub fn check_attributes(record: &Record) -> Result<(), EncodeError> {
    match record.headers.iter().any(|header| header.name == MESSAGE_FIELD) {
        true => Err(format!(
            "its attribute `{MESSAGE_FIELD}` collides with the payload's field; set kafka.record.headers=true"
        )),
        false => Ok(()),
    }
}

#[derive(Clone, Debug, PartialEq)]
pub enum Header<'a> {
    /// Null, with no schema.
    Null,
    /// A source's header that is not text. It is delivered as it is.
    Raw(&'a [u8]),
    Typed(Datum<'a>),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Side {
    Key,
    Value,
}

pub struct SourceRecord<'a> {
    pub topic: Cow<'a, str>,
    pub partition: Option<i32>,
    pub timestamp: Option<i64>,
    pub key: Datum<'a>,
    pub value: Datum<'a>,
    pub headers: Vec<(&'a str, Header<'a>)>,
    /// False for a row that is bare JSON.
    pub has_schema: bool,
    /// The value is a deleted row. Transforms may take a key from it, and then it is written as null.
    pub is_tombstone: bool,
    /// False if the source gives neither a key nor a schema for one. No converter writes such a null.
    pub has_key_schema: bool,
}

impl<'a> SourceRecord<'a> {
    pub fn new(
        contents: Contents,
        topic: &'a str,
        partition: &'a Partition,
        record: &'a Record,
    ) -> Result<Self, EncodeError> {
        let key = contents.key.of(partition, record);
        if contents.is_text {
            let value = Datum::text(String::from_utf8_lossy(&record.payload));
            return Ok(Self {
                has_key_schema: false,
                ..Self::of(topic.into(), key, value, record)
            });
        }
        if contents.folds_attributes && !record.headers.is_empty() {
            let folded = Self::of(topic.into(), key, of_attributes(record)?, record);
            return Ok(Self { headers: Vec::new(), ..folded });
        }
        Ok(Self::of(topic.into(), key, contents.value.of(partition, record), record))
    }

    /// With the rest from `record`.
    pub fn of(topic: Cow<'a, str>, key: Datum<'a>, value: Datum<'a>, record: &'a Record) -> Self {
        let headers = record.headers.iter().map(|header| {
            let text = str::from_utf8(&header.value).map(Datum::text);
            (header.name.as_str(), text.map_or(Header::Raw(&header.value), Header::Typed))
        });
        Self {
            topic,
            partition: record.target_partition,
            timestamp: record.timestamp,
            key,
            value,
            headers: headers.collect(),
            has_schema: true,
            is_tombstone: false,
            has_key_schema: true,
        }
    }

    pub fn side(&mut self, side: Side) -> &mut Datum<'a> {
        match side {
            Side::Key => &mut self.key,
            Side::Value => &mut self.value,
        }
    }
}
