//! The JSON envelope, and the payload on its own.

use offtake_core::config::Config;
use offtake_core::shape::{Part, Shape};
use offtake_core::{Header, Partition, Record};

use crate::{Document, EncodeError, OutputSpec, json, keys};

/// Which members the envelope has.
#[derive(Clone, Copy)]
pub struct Members {
    pub topic: bool,
    pub timestamp: bool,
    pub key: bool,
    pub value: bool,
    pub headers: bool,
    pub source_partition: bool,
    pub source_offset: bool,
}

impl Members {
    pub fn read(config: &Config) -> Self {
        Self {
            topic: config.flag(&keys::TOPIC),
            timestamp: config.flag(&keys::TIMESTAMP),
            key: config.flag(&keys::KEY),
            value: config.flag(&keys::VALUE),
            headers: config.flag(&keys::HEADERS),
            source_partition: config.flag(&keys::SOURCE_PARTITION),
            source_offset: config.flag(&keys::SOURCE_OFFSET),
        }
    }
}

/// How the payload is written.
#[derive(Clone, Copy)]
pub enum Payload {
    Base64,
    Json { one_line: bool },
    Text,
    Bytes,
}

impl Payload {
    fn write(self, payload: &[u8], out: &mut Vec<u8>) -> Result<(), EncodeError> {
        match self {
            Self::Base64 => json::base64(payload, out),
            Self::Json { one_line } => json::splice(payload, one_line, out)?,
            Self::Text => json::string(json::utf8(payload)?, out),
            Self::Bytes => out.extend_from_slice(payload),
        }
        Ok(())
    }
}

/// Single-value mode.
pub struct BarePayload(pub Payload);

impl Document for BarePayload {
    fn write(&self, _: &Partition, record: &Record, out: &mut Vec<u8>) -> Result<(), EncodeError> {
        self.0.write(&record.payload, out)
    }
}

/// A JSON document laid out once, as constant text with holes for what each record brings.
#[derive(Default)]
pub struct JsonEnvelope {
    holes: Vec<(String, Hole)>,
    tail: String,
}

#[derive(Clone, Copy)]
pub enum Hole {
    Payload(Payload),
    Part(Part),
    /// A part that is text, escaped as Connect's JSON library does it.
    JacksonText(Part),
    Headers,
    SourcePartition,
    SourceOffset,
}

impl JsonEnvelope {
    pub fn new(members: Members, payload: Payload, target: OutputSpec) -> Self {
        let mut layout = Self::default();
        layout.text("{");
        if members.topic {
            layout.member("topic").text(&json::quoted(target.topic));
        }
        if members.timestamp {
            layout.member("timestamp").hole(Hole::Part(Part::Timestamp));
        }
        if members.key {
            layout.member("key").hole(Hole::Part(Part::Key));
        }
        match target.shape {
            _ if !members.value => {}
            Shape::Structs { value, .. } => {
                let mut fields = value.fields.to_vec();
                fields.sort_by_key(|(_, part)| *part);
                layout.member("value").object(&fields, |part| match part {
                    Part::Payload => Hole::Payload(payload),
                    other => Hole::Part(other),
                });
            }
            Shape::Payload | Shape::PayloadOrAttributes => {
                layout.member("value").hole(Hole::Payload(payload))
            }
        }
        let extras = [
            (members.headers, "headers", Hole::Headers),
            (members.source_partition, "sourcePartition", Hole::SourcePartition),
            (members.source_offset, "sourceOffset", Hole::SourceOffset),
        ];
        for (_, name, hole) in extras.into_iter().filter(|(wanted, ..)| *wanted) {
            layout.member(name).hole(hole);
        }
        layout.text("}");
        layout
    }

    pub fn text(&mut self, text: &str) {
        self.tail.push_str(text);
    }

    pub fn hole(&mut self, hole: Hole) {
        self.holes.push((std::mem::take(&mut self.tail), hole));
    }

    pub fn object(&mut self, fields: &[(&str, Part)], hole: impl Fn(Part) -> Hole) {
        self.text("{");
        for &(name, part) in fields {
            self.member(name).hole(hole(part));
        }
        self.text("}");
    }

    fn member(&mut self, name: &str) -> &mut Self {
        let comma = if self.tail.ends_with('{') { "" } else { "," };
        self.text(&format!("{comma}{}:", json::quoted(name)));
        self
    }
}

impl Document for JsonEnvelope {
    fn write(
        &self,
        partition: &Partition,
        record: &Record,
        out: &mut Vec<u8>,
    ) -> Result<(), EncodeError> {
        for (text, hole) in &self.holes {
            out.extend_from_slice(text.as_bytes());
            match *hole {
                Hole::Payload(payload) => payload.write(&record.payload, out)?,
                Hole::Part(part) => json::part(part, partition, record, out),
                Hole::JacksonText(part) => match record.text_of(part, partition) {
                    Some(text) => json::jackson_string(&text, out),
                    None => out.extend_from_slice(b"null"),
                },
                Hole::Headers => write_headers(&record.headers, out),
                Hole::SourcePartition => {
                    out.extend_from_slice(partition.slot.public_key().as_bytes())
                }
                Hole::SourceOffset => json::offset(partition, record, out),
            }
        }
        out.extend_from_slice(self.tail.as_bytes());
        Ok(())
    }
}

fn write_headers(headers: &[Header], out: &mut Vec<u8>) {
    out.push(b'{');
    for (index, header) in headers.iter().enumerate() {
        if index > 0 {
            out.push(b',');
        }
        json::string(&header.name, out);
        out.push(b':');
        match std::str::from_utf8(&header.value) {
            Ok(text) => json::string(text, out),
            Err(_) => {
                out.extend_from_slice(b"{\"base64\":");
                json::base64(&header.value, out);
                out.push(b'}');
            }
        }
    }
    out.push(b'}');
}
