//! The typed value that decoders, SQL expressions, transforms, converters, tables and Parquet share.
//!
//! It follows Kafka Connect's model of a schema and a value, with the finer types of Avro and Protobuf.

mod cache;
mod convert;
mod datum;
pub mod decimal;
pub mod json;
mod schema;
pub mod start_time;
pub mod time;

pub use bigdecimal::BigDecimal;
pub use cache::{BySchema, Declared};
pub use convert::Converter;
pub use datum::{Datum, Field, Value, check_names};
pub use schema::{DATE, DECIMAL, Member, Notes, Schema, TIME, TIMESTAMP, Type};
pub use time::Unit;

/// Why a value or a schema cannot be used. It never quotes a value.
pub type Misfit = String;

/// How deeply a value may nest. Only a type that holds itself can reach this.
pub const MAX_DEPTH: usize = 100;
pub const MAX_SCHEMA_DEPTH: usize = 30;
/// A named type counts each time that it is used, so a short schema can have very many.
pub const MAX_TYPES: usize = 20_000;
/// A null or a default takes no bytes of a payload, so the payload's size does not bound this.
pub const MAX_VALUES: usize = 2_000_000;

/// What one payload, or one schema, may still expand to.
pub struct Allowance {
    left: usize,
    limit: usize,
    deepest: usize,
    what: &'static str,
}

impl Allowance {
    pub fn for_payload() -> Self {
        Self { left: MAX_VALUES, limit: MAX_VALUES, deepest: MAX_DEPTH, what: "values" }
    }

    pub fn for_schema() -> Self {
        Self { left: MAX_TYPES, limit: MAX_TYPES, deepest: MAX_SCHEMA_DEPTH, what: "types" }
    }

    /// Takes `count` values or types that lie `depth` levels down.
    #[inline]
    pub fn take(&mut self, count: usize, depth: usize) -> Result<(), Misfit> {
        if depth > self.deepest {
            return Err(format!(
                "its {} nest deeper than the limit of {}",
                self.what, self.deepest
            ));
        }
        match self.left.checked_sub(count) {
            Some(left) => self.left = left,
            None => {
                return Err(format!("it has more than the limit of {} {}", self.limit, self.what));
            }
        }
        Ok(())
    }
}

/// Names the field in which a misfit was found, as in `field items.price: ...`.
pub fn in_field(name: &str, cause: Misfit) -> Misfit {
    match cause.strip_prefix("field ") {
        Some(rest) => format!("field {name}.{rest}"),
        None => format!("field {name}: {cause}"),
    }
}
