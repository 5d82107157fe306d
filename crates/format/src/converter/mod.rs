//! Connect's converters.

mod avro;
mod direct;
mod json;
mod settings;
mod string;

use std::sync::Arc;

pub use self::direct::Direct;
pub use self::settings::{Converters, check, classes, header_classes};
pub use self::string::{ISO_FORMATS, text};
use crate::EncodeError;
use crate::data::{Datum, Type, Value};
use crate::subjects::Subjects;

#[derive(Clone)]
pub enum Converter {
    Json {
        schemas: bool,
    },
    String(string::Charset),
    ByteArray,
    /// A boolean or a number of this type, in its big-endian bytes.
    Binary(Type),
    Avro(avro::AvroConverter),
    SimpleHeader,
}

impl Converter {
    /// Whether it writes anything for `datum`. Otherwise Kafka gets a null.
    pub fn writes(&self, datum: &Datum) -> Result<bool, EncodeError> {
        let takes = match self {
            Self::ByteArray => Type::Bytes,
            Self::Binary(kind) if *kind == Type::Boolean || !datum.is_null() => *kind,
            _ => datum.kind,
        };
        if datum.kind != takes {
            let (takes, found) = (takes.name(), datum.kind.name());
            return Err(format!(
                "it takes only {takes}, and found {found}; use another, or a transform"
            ));
        }
        Ok(!datum.is_null() || matches!(self, Self::Json { .. }))
    }

    pub fn write(&self, datum: &Datum, out: &mut Vec<u8>) -> Result<(), EncodeError> {
        match (self, &datum.value) {
            (Self::Json { schemas }, _) => return json::write(datum, *schemas, out),
            (Self::String(charset), _) => return string::write(datum, *charset, out),
            (Self::Avro(avro), _) => return avro.write(datum, out),
            (Self::SimpleHeader, _) => return string::write_header(datum, false, out),
            (_, Value::Bytes(bytes)) => out.extend_from_slice(bytes),
            (_, Value::Boolean(flag)) => out.push(u8::from(*flag)),
            (_, Value::Float32(number)) => out.extend(number.to_be_bytes()),
            (_, Value::Float64(number)) => out.extend(number.to_be_bytes()),
            (Self::Binary(Type::Int16), Value::Int(number)) => {
                out.extend(&number.to_be_bytes()[6..])
            }
            (Self::Binary(Type::Int32), Value::Int(number)) => {
                out.extend(&number.to_be_bytes()[4..])
            }
            (_, Value::Int(number)) => out.extend(number.to_be_bytes()),
            _ => return Err("it takes no time; make it a number with TimestampConverter".into()),
        }
        Ok(())
    }

    pub fn subjects(&self) -> Option<Arc<Subjects>> {
        match self {
            Self::Avro(avro) => Some(avro.subjects.clone()),
            _ => None,
        }
    }
}
