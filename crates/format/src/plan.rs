//! Chooses a connector's encoder from its config.

use std::sync::Arc;

use offtake_core::config::{self, Config, Key, Problems};
use offtake_core::shape::Shape;
use offtake_core::{Framing, Medium, Record};
use offtake_registry::inheritance;

use crate::avro::AvroEnvelope;
use crate::converter::{self, Converter, Converters, Direct};
use crate::data::{self, Contents, Side, SourceRecord};
use crate::envelope::{BarePayload, JsonEnvelope, Members, Payload};
use crate::inflating::Inflating;
use crate::subjects::{Known, Registered, Shown, Subjects};
use crate::transform::Chain;
use crate::transformed::{Conversion, Transformed};
use crate::{Document, Documents, Encoder, OutputSpec, Sampled, keys, rows};

pub fn check_worker(worker: &Config, problems: &mut Problems) {
    converter::check(&inheritance::of_worker(worker), problems);
}

/// The keys of this crate that the connector may have.
pub fn keys_for(config: &Config) -> [&'static [Key]; 4] {
    let output = if rows::applies(config) { keys::ROWS } else { keys::OUTPUT };
    [output, keys::SHAPES, keys::CONVERTERS, keys::TRANSFORMS]
}

/// Whether Connect's converters write this connector's messages.
pub fn uses_converters(config: &Config, worker: &Config, medium: Medium) -> bool {
    let names_one =
        |c: &&Config| c.is_set(&keys::VALUE_CONVERTER) || c.is_set(&keys::KEY_CONVERTER);
    medium == Medium::Kafka
        && !rows::applies(config)
        && output_key(config).is_none()
        && [config, worker].iter().any(names_one)
}

/// The one way in: the encoder for whichever output the config asks for.
pub fn plan(
    config: &Config,
    worker: &Config,
    target: OutputSpec,
    problems: &mut Problems,
) -> Option<Arc<dyn Encoder>> {
    let encoder = match rows::applies(config) {
        true => rows::plan(config, target, problems),
        false => plan_records(config, worker, target, problems),
    };
    Some(Inflating::around(encoder?, target.inflater))
}

/// An encoder that shows the connector's rows with their schemas, as for a table, whatever its output is.
/// Without `input.format`, payloads are taken for JSON rows.
pub fn plan_sample(
    config: &Config,
    target: OutputSpec,
    sampled: Sampled,
    problems: &mut Problems,
) -> Option<Arc<dyn Encoder>> {
    Some(Inflating::around(rows::plan_sample(config, target, sampled, problems)?, target.inflater))
}

/// Each record makes one message.
fn plan_records(
    config: &Config,
    worker: &Config,
    target: OutputSpec,
    problems: &mut Problems,
) -> Option<Arc<dyn Encoder>> {
    // A table's own mapper applies the clauses, also to an envelope.
    let is_clause =
        |key: &&Key| ["row.mapping", "row.fields", "row.set", "row.where"].contains(&key.name);
    for key in keys::SHAPES
        .iter()
        .filter(|key| config.is_set(key) && !(target.medium == Medium::Table && is_clause(key)))
    {
        problems.error(key.name, "works on rows; set input.format to say how payloads become rows");
    }
    converter::check(config, problems);
    let chain = plan_transforms(config, target, problems);
    let converts = uses_converters(config, worker, target.medium);
    let converters = match converts {
        true => Converters::chosen(config, &inheritance::of_worker(worker)),
        false => report_unused_converters(config, problems),
    };
    let is_bare = converts && target.converts_bare_payload;
    let contents = if is_bare { Contents::BARE } else { Contents::of(target.shape) };
    let contents = Contents { is_text: target.is_text, ..contents };
    check_sides(chain.as_ref(), &converters, Some(contents), problems);
    if let Some(chain) = &chain {
        if is_bare {
            check_needs_no_structs(chain, target, problems);
        }
        let advice = match target.shape {
            Shape::PayloadOrAttributes => {
                "that is right for an attribute, but a field of the payload needs input.format"
            }
            _ => {
                "to reach the payload's own fields, set input.format and the connector's value.converter"
            }
        };
        data::with_blank(|partition, record| {
            if let Ok(sample) = SourceRecord::new(contents, target.topic, partition, record) {
                chain.check_fields(sample, advice, problems);
            }
        });
    }
    let registry = plan_registry(config, target, problems);
    let (document, framing) = plan_document(config, target, registry.as_deref(), problems)?;

    let of_converters = [&converters.key, &converters.value].into_iter().flatten();
    let sides: Vec<_> = of_converters.filter_map(Converter::subjects).chain(registry).collect();
    let envelope = JsonEnvelope::new(Members::read(config), Payload::Base64, target);
    let direct = Direct::new(&converters, contents, envelope);
    let topic = target.topic.to_owned();
    let inner: Arc<dyn Encoder> = match (chain, direct) {
        (None, _) if !converts => {
            Arc::new(Documents { document, framing, keyed: target.medium == Medium::Kafka })
        }
        (None, Some(direct)) => Arc::new(direct),
        (chain, _) => {
            let conversion =
                Conversion { chain: chain.unwrap_or_default(), converters, topic: topic.clone() };
            Arc::new(Transformed { conversion, document, framing, contents })
        }
    };
    Some(Registered::around(inner, sides, topic, Shown::AsEnvelope))
}

/// Transforms that were written for the structs would make every bare record a bad one, which
/// `errors.tolerance=all` would then skip.
fn check_needs_no_structs(chain: &Chain, target: OutputSpec, problems: &mut Problems) {
    data::with_blank(|partition, blank| {
        let record = Record { key: Some("0".into()), ..blank.clone() };
        let failure = |contents| {
            let sample = SourceRecord::new(contents, target.topic, partition, &record).ok()?;
            chain.apply(sample).err()
        };
        if let Some(cause) = failure(Contents::BARE)
            && failure(Contents::of(target.shape)).is_none()
        {
            problems.error(
                keys::TRANSFORM_LIST.name,
                format!("need structs, and get the bare key and payload ({cause}); set kinesis.record.shape=struct, or remove that transform"),
            );
        }
    });
}

fn output_key(config: &Config) -> Option<&'static Key> {
    keys::OUTPUT.iter().find(|key| config.raw(key).is_some())
}

pub fn plan_transforms(
    config: &Config,
    target: OutputSpec,
    problems: &mut Problems,
) -> Option<Chain> {
    let chain = Chain::plan(config, problems);
    config.list(&keys::TRANSFORM_LIST).first()?;
    if target.medium != Medium::Kafka {
        let message = "Transforms apply only to Kafka; remove them, or change destination.type";
        problems.error(keys::TRANSFORM_LIST.name, format!("is not supported here. {message}"));
        return None;
    }
    Some(chain)
}

fn report_unused_converters(config: &Config, problems: &mut Problems) -> Converters {
    match output_key(config) {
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
    Converters::NONE
}

/// `contents` are those of the source's records, unless rows replace them.
pub fn check_sides(
    chain: Option<&Chain>,
    converters: &Converters,
    contents: Option<Contents>,
    problems: &mut Problems,
) {
    for (side, name, converter) in
        [(Side::Key, "key", &converters.key), (Side::Value, "value", &converters.value)]
    {
        match chain.and_then(|chain| chain.rewriter_of(side)) {
            None => contents
                .into_iter()
                .for_each(|contents| Direct::check(converter.as_ref(), side, contents, problems)),
            Some(alias) if converter.is_none() => problems.error(
                &format!("transforms.{alias}.type"),
                format!("changes the {name}, so it needs a {name}.converter and no output.* keys"),
            ),
            Some(_) => {}
        }
    }
}

/// The registry that `output.schema.registry.*` describes.
fn plan_registry(
    config: &Config,
    target: OutputSpec,
    problems: &mut Problems,
) -> Option<Arc<Subjects>> {
    let mut settings = config.under("output.");
    for name in config.under("output.").values().keys() {
        if !name.starts_with("schema.registry.") {
            settings.remove(name);
        }
    }
    settings.values().keys().next()?;
    let mut found = Problems::default();
    config::check(&settings, &offtake_registry::KEYS.iter().collect::<Vec<_>>(), &mut found);
    let subjects = Subjects::plan(&settings, Side::Value, &mut found);
    problems.absorb("output.", found);
    if config.choice(&keys::FORMAT) != "avro"
        || !matches!(target.medium, Medium::Kafka | Medium::Messages)
    {
        let message =
            "needs output.format=avro, and a destination of messages such as Kafka or NATS";
        problems.error(keys::REGISTRY.name, message);
    }
    Some(Arc::new(subjects))
}

fn plan_document(
    config: &Config,
    target: OutputSpec,
    registry: Option<&Subjects>,
    problems: &mut Problems,
) -> Option<(Box<dyn Document>, Framing)> {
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
        let register = registry.map(|subjects| |schema: &str| subjects.prefix(Known::avro(schema)));
        let envelope = AvroEnvelope::new(members, target, register);
        let envelope = envelope.map_err(|error| problems.error(keys::FORMAT.name, error)).ok()?;
        let framing = Framing::Avro { schema: envelope.schema.clone() };
        return Some((Box::new(envelope), framing));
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
        true => (Box::new(BarePayload(payload)), Framing::Lines),
        false => (Box::new(JsonEnvelope::new(members, payload, target)), Framing::Lines),
    })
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
