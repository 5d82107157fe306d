//! A record as Connect's transforms see it: a tree that borrows from the record and the config.
//!
//! It is smaller than Connect's model, because no source and no transform makes an array, a map,
//! a decimal, a default or an optional struct. Each value carries its own schema.

use std::borrow::Cow;

use offtake_core::shape::{Part, Shape, StructShape};
use offtake_core::{OffsetKey, Partition, Position, Record};
use offtake_java::DAY;

use crate::EncodeError;

/// The field that holds the payload when a message's attributes make its value a struct.
pub const MESSAGE_FIELD: &str = "message";

pub const TIMESTAMP: &str = "org.apache.kafka.connect.data.Timestamp";
pub const DATE: &str = "org.apache.kafka.connect.data.Date";
pub const TIME: &str = "org.apache.kafka.connect.data.Time";
const DECIMAL: &str = "org.apache.kafka.connect.data.Decimal";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Type {
    Int8,
    Int16,
    Int32,
    Int64,
    Float32,
    Float64,
    Boolean,
    String,
    Bytes,
    Struct,
}

impl Type {
    pub fn name(self) -> &'static str {
        match self {
            Self::Int8 => "int8",
            Self::Int16 => "int16",
            Self::Int32 => "int32",
            Self::Int64 => "int64",
            Self::Float32 => "float32",
            Self::Float64 => "float64",
            Self::Boolean => "boolean",
            Self::String => "string",
            Self::Bytes => "bytes",
            Self::Struct => "struct",
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq)]
pub enum Value<'a> {
    #[default]
    Null,
    Int(i64),
    Float32(f32),
    Float64(f64),
    Boolean(bool),
    String(Cow<'a, str>),
    Bytes(&'a [u8]),
    /// A Timestamp, Date or Time, in epoch milliseconds.
    Instant(i64),
    Struct(Vec<Field<'a>>),
}

pub type Field<'a> = (Cow<'a, str>, Datum<'a>);

#[derive(Clone, Debug, PartialEq)]
pub struct Datum<'a> {
    pub kind: Type,
    pub optional: bool,
    pub name: Option<&'a str>,
    pub version: Option<i32>,
    pub value: Value<'a>,
}

impl<'a> Datum<'a> {
    pub fn required(kind: Type, value: Value<'a>) -> Self {
        Self { kind, optional: false, name: None, version: None, value }
    }

    pub fn text(text: impl Into<Cow<'a, str>>) -> Self {
        Self::required(Type::String, Value::String(text.into()))
    }

    /// `name` is `TIMESTAMP`, `DATE` or `TIME`.
    pub fn instant(name: &'static str, millis: Option<i64>) -> Self {
        let kind = if name == TIMESTAMP { Type::Int64 } else { Type::Int32 };
        let value = millis.map_or(Value::Null, Value::Instant);
        Self { name: Some(name), version: Some(1), ..Self::required(kind, value) }
    }

    pub fn structure(fields: Vec<Field<'a>>) -> Result<Self, EncodeError> {
        check_names(&fields)?;
        Ok(Self::required(Type::Struct, Value::Struct(fields)))
    }

    pub fn optional(self, optional: bool) -> Self {
        Self { optional, ..self }
    }

    /// A source's key or value.
    pub fn of_struct(shape: &StructShape, partition: &'a Partition, record: &'a Record) -> Self {
        let field = |&(name, part): &(&'static str, Part)| {
            (name.into(), Self::of_part(part, partition, record).optional(true))
        };
        let fields = Value::Struct(shape.fields.iter().map(field).collect());
        Self { name: Some(shape.name), ..Self::required(Type::Struct, fields) }
    }

    pub fn of_part(part: Part, partition: &'a Partition, record: &'a Record) -> Self {
        match part {
            Part::Payload => Self::required(Type::Bytes, Value::Bytes(&record.payload)),
            Part::Timestamp => Self::instant(TIMESTAMP, record.timestamp),
            text => {
                let value = record.text_of(text, partition).map_or(Value::Null, Value::String);
                Self::required(Type::String, value).optional(true)
            }
        }
    }

    /// The struct of a payload and its attributes.
    pub fn of_attributes(record: &'a Record) -> Result<Self, EncodeError> {
        check_attributes(record)?;
        let payload = Self::required(Type::Bytes, Value::Bytes(&record.payload));
        let attributes = record.headers.iter().map(|header| {
            (header.name.as_str().into(), Self::text(String::from_utf8_lossy(&header.value)))
        });
        Self::structure([(MESSAGE_FIELD.into(), payload)].into_iter().chain(attributes).collect())
    }

    pub fn is_null(&self) -> bool {
        matches!(self.value, Value::Null)
    }

    pub fn fields(&mut self) -> Result<&mut Vec<Field<'a>>, EncodeError> {
        match &mut self.value {
            Value::Struct(fields) => Ok(fields),
            Value::Null => Err("it needs a struct, and found null".into()),
            _ => Err(format!("it needs a struct, and found {}", self.kind.name())),
        }
    }

    pub fn field(&self, name: &str) -> Option<&Self> {
        let Value::Struct(fields) = &self.value else {
            return None;
        };
        fields.iter().find(|(own, _)| own == name).map(|(_, field)| field)
    }

    /// The number that stands for an instant under its schema: days for a Date, else milliseconds.
    pub fn number_for(&self, millis: i64) -> i64 {
        if self.name == Some(DATE) { ((millis / DAY) as i32).into() } else { millis }
    }

    /// Converters that read the schema refuse a value that it does not describe.
    pub fn check(&self) -> Result<(), EncodeError> {
        let fits = match (&self.value, self.name) {
            (Value::Null, _) if self.optional => true,
            (Value::Null, _) => return Err("a required field is null".into()),
            (Value::Instant(_), Some(TIMESTAMP)) => true,
            (Value::Instant(millis), Some(DATE)) => millis % DAY == 0,
            (Value::Instant(millis), Some(TIME)) => (0..=DAY).contains(millis),
            (Value::Instant(_), _) | (_, Some(TIMESTAMP | DATE | TIME | DECIMAL)) => false,
            _ => true,
        };
        fits.then_some(()).ok_or_else(|| {
            "a transform left a schema whose name does not fit its value; change a time's type with TimestampConverter".into()
        })
    }
}

/// Shows `inspect` a struct of this shape, or else the bare `part`, for the sake of its schema.
pub fn with_sample<T>(
    shape: Option<&StructShape>,
    part: Part,
    inspect: impl FnOnce(&Datum) -> T,
) -> T {
    let record = Record::new(Default::default(), Position::Index(0));
    let partition = Partition {
        slot: OffsetKey::Connector,
        stream: String::new(),
        id: String::new(),
        offset_field: String::new(),
        notes: Default::default(),
    };
    inspect(&match shape {
        Some(shape) => Datum::of_struct(shape, &partition, &record),
        None => Datum::of_part(part, &partition, &record),
    })
}

pub fn check_names(fields: &[Field]) -> Result<(), EncodeError> {
    for (index, (name, _)) in fields.iter().enumerate() {
        if name.is_empty() || fields[..index].iter().any(|(other, _)| other == name) {
            return Err(format!("the field name {name:?} is empty or taken"));
        }
    }
    Ok(())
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
}

impl<'a> SourceRecord<'a> {
    pub fn new(
        shape: Shape,
        topic: &'a str,
        partition: &'a Partition,
        record: &'a Record,
    ) -> Result<Self, EncodeError> {
        let part = |part| Datum::of_part(part, partition, record);
        let (key, value, headers) = match shape {
            Shape::Structs { key, value } => {
                let [key, value] = [key, value].map(|s| Datum::of_struct(s, partition, record));
                (key, value, &record.headers[..])
            }
            Shape::PayloadOrAttributes if !record.headers.is_empty() => {
                (part(Part::Key), Datum::of_attributes(record)?, &[][..])
            }
            _ => (part(Part::Key), part(Part::Payload), &record.headers[..]),
        };
        let headers = headers.iter().map(|header| {
            let text = str::from_utf8(&header.value).map(Datum::text);
            (header.name.as_str(), text.map_or(Header::Raw(&header.value), Header::Typed))
        });
        Ok(Self {
            topic: topic.into(),
            partition: record.target_partition,
            timestamp: record.timestamp,
            key,
            value,
            headers: headers.collect(),
        })
    }

    pub fn side(&mut self, side: Side) -> &mut Datum<'a> {
        match side {
            Side::Key => &mut self.key,
            Side::Value => &mut self.value,
        }
    }
}
