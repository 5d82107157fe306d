//! How a source's records look as Connect SourceRecords. Encoders read this description, so a new
//! source needs no change to them.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Shape {
    /// The key is an optional string and the value is the payload.
    Payload,
    /// As `Payload`, but converters see a record that has headers as a struct of the payload
    /// (`message`) and one string for each header. Google's connector does so.
    PayloadOrAttributes,
    /// Key and value are structs around the payload.
    Structs { key: &'static StructShape, value: &'static StructShape },
}

/// A required struct whose fields are all optional.
#[derive(Debug, PartialEq, Eq)]
pub struct StructShape {
    /// The Connect and Avro schema name.
    pub name: &'static str,
    /// In the schema's order.
    pub fields: &'static [(&'static str, Part)],
}

/// What a struct's field holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Part {
    // The JSON envelope lists fields in this order.
    Payload,
    Key,
    Position,
    PartitionId,
    Stream,
    Timestamp,
}

impl Shape {
    /// What `output.value.field` calls the payload; empty when the value is the payload.
    pub fn payload_field(self) -> &'static str {
        let Self::Structs { value, .. } = self else {
            return "";
        };
        let payload = value.fields.iter().find(|(_, part)| *part == Part::Payload);
        payload.map_or("", |(name, _)| name)
    }
}
