//! Chooses a connector's encoder from its config.

use std::sync::Arc;

use offtake_core::config::{Config, Key, Problems};
use offtake_core::shape::Shape;
use offtake_core::{Framing, Medium};

use crate::avro::AvroEnvelope;
use crate::converter::{self, Converters};
use crate::envelope::{BarePayload, JsonEnvelope, Members, Payload};
use crate::{Document, Documents, Encoder, keys};

/// What is being encoded, and for where.
#[derive(Clone, Copy)]
pub struct Target<'a> {
    pub shape: Shape,
    pub medium: Medium,
    pub topic: &'a str,
}

pub fn check_worker(worker: &Config, problems: &mut Problems) {
    converter::check(worker, problems);
}

pub fn plan(
    config: &Config,
    worker: &Config,
    target: Target,
    problems: &mut Problems,
) -> Option<Arc<dyn Encoder>> {
    converter::check(config, problems);
    let output_key = keys::OUTPUT.iter().find(|key| config.raw(key).is_some());
    let converts = [config, worker]
        .iter()
        .any(|c| c.is_set(&keys::VALUE_CONVERTER) || c.is_set(&keys::KEY_CONVERTER));
    match output_key {
        None if converts && target.medium == Medium::Kafka => {
            let otherwise = JsonEnvelope::new(Members::read(config), Payload::Base64, target);
            return Some(Arc::new(Converters::plan(
                config,
                worker,
                target.shape,
                otherwise,
                problems,
            )));
        }
        Some(output_key) if config.is_set(&keys::VALUE_CONVERTER) => problems.error(
            keys::VALUE_CONVERTER.name,
            format!(
                "cannot be combined with {}, since each decides the message's value; keep one",
                output_key.name
            ),
        ),
        _ => {
            let converters = [keys::KEY_CONVERTER, keys::VALUE_CONVERTER, keys::HEADER_CONVERTER];
            for key in converters.iter().filter(|key| config.is_set(key)) {
                problems.warn(key.name, "has no effect here. Converters apply to Kafka only, and not beside output.* keys.");
            }
        }
    }
    plan_documents(config, target, problems)
}

fn plan_documents(
    config: &Config,
    target: Target,
    problems: &mut Problems,
) -> Option<Arc<dyn Encoder>> {
    let members = Members::read(config);
    let field = names_payload(config, &keys::FIELD, target.shape, problems);
    let merge = names_payload(config, &keys::MERGE, target.shape, problems);
    if field && merge {
        problems.error(
            keys::MERGE.name,
            "cannot be combined with output.value.field; keep one of the two",
        );
    }
    if !field && !merge && config.is_set(&keys::PAYLOAD) {
        problems.warn(
            keys::PAYLOAD.name,
            "has no effect without output.value.field or output.value.merge",
        );
    }
    if config.choice(&keys::FORMAT) == "avro" {
        for key in [keys::FIELD, keys::MERGE].iter().filter(|key| config.raw(key).is_some()) {
            problems.error(key.name, "cannot be combined with output.format=avro, which keeps the payload as bytes; remove one");
        }
        check_schema_names(config, members, target.shape, problems);
        let envelope = AvroEnvelope::new(members, target);
        let envelope = envelope.map_err(|error| problems.error(keys::FORMAT.name, error)).ok()?;
        let framing = Framing::Avro { schema: envelope.schema.clone() };
        return Some(documents(envelope, framing, target));
    }
    let payload = match config.choice(&keys::PAYLOAD) {
        _ if !field && !merge => Payload::Base64,
        "text" => Payload::Text,
        "bytes" if field && target.medium != Medium::Stream => Payload::Bytes,
        "bytes" => {
            let allowed = "json or text; bytes needs output.value.field and a destination such as Kafka that keeps messages apart";
            problems.invalid(config, &keys::PAYLOAD, allowed);
            return None;
        }
        _ => Payload::Json { one_line: target.medium == Medium::Stream },
    };
    if (field || merge) && !members.value {
        problems.error(
            keys::VALUE.name,
            "is false, which would drop the payload that the output mode selects; remove one",
        );
    }
    Some(match field {
        true => documents(BarePayload(payload), Framing::Lines, target),
        false => documents(JsonEnvelope::new(members, payload, target), Framing::Lines, target),
    })
}

fn documents(
    document: impl Document + 'static,
    framing: Framing,
    target: Target,
) -> Arc<dyn Encoder> {
    Arc::new(Documents { document, framing, keyed: target.medium == Medium::Kafka })
}

/// Whether `key` is present. Blank is a value here: it names a value that is itself the payload.
fn names_payload(config: &Config, key: &Key, shape: Shape, problems: &mut Problems) -> bool {
    let Some(name) = config.raw(key) else {
        return false;
    };
    let valid = shape.payload_field();
    if !name.trim().eq_ignore_ascii_case(valid) {
        problems.invalid(
            config,
            key,
            format!("{valid:?}, the only field of this source that holds a payload"),
        );
    }
    true
}

fn check_schema_names(config: &Config, members: Members, shape: Shape, problems: &mut Problems) {
    let (key_name, value_name) = match shape {
        Shape::Structs { key, value } => (key.name, value.name),
        Shape::Payload | Shape::PayloadOrAttributes => ("string", "bytes"),
    };
    for (key, name, required) in
        [(keys::VALUE_SCHEMA, value_name, true), (keys::KEY_SCHEMA, key_name, members.key)]
    {
        match config.text(&key) {
            None if required => {
                problems.error(key.name, format!("is required for Avro; set it to {name}"))
            }
            Some(found) if !found.eq_ignore_ascii_case(name) => {
                problems.invalid(
                    config,
                    &key,
                    format!("{name}, the schema of every record of this source"),
                );
            }
            _ => {}
        }
    }
}
