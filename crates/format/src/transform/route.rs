//! Transforms that choose the topic.

use offtake_core::config::{Config, Key, Problems};
use offtake_java::{DateFormat, Pattern, Replacement};

use super::{JAVA_DATE, JAVA_PATTERN, Settings, Transform, parsed, text_or_blank};
use crate::EncodeError;
use crate::data::{Side, SourceRecord};

/// Whether the name is legal is the broker's to say, but these two cannot even be sent.
fn route(topic: String, record: &mut SourceRecord) -> Result<(), EncodeError> {
    if topic.is_empty() || topic.contains('\0') {
        return Err(format!("{topic:?} cannot be a topic's name"));
    }
    record.topic = topic.into();
    Ok(())
}

const REGEX: Key = Key::text("regex", "What the whole topic name must match.").required();
const REPLACEMENT: Key =
    Key::text("replacement", "The new name, with `$1` for a group.").required();

pub struct RegexRouter(Pattern, Replacement);

impl Settings for RegexRouter {
    const KEYS: &[Key] = &[REGEX, REPLACEMENT];

    fn read(config: &Config, problems: &mut Problems) -> Option<Self> {
        let pattern = parsed(config, &REGEX, JAVA_PATTERN, problems, Pattern::new)?;
        let allowed = "text in which each $ names a group of the regex";
        let replacement =
            parsed(config, &REPLACEMENT, allowed, problems, |text| pattern.replacement(text))?;
        Some(Self(pattern, replacement))
    }
}

impl Transform for RegexRouter {
    fn apply<'a>(&'a self, record: &mut SourceRecord<'a>, _: Side) -> Result<(), EncodeError> {
        if self.0.matches(&record.topic)? {
            return route(self.0.replace_first(&record.topic, &self.1)?, record);
        }
        Ok(())
    }

    fn rewrites(&self, _: Side) -> Option<Side> {
        None
    }
}

const TOPIC_FORMAT: Key = Key::text("topic.format", "The new name.").or("${topic}-${timestamp}");
const TIME_FORMAT: Key = Key::text("timestamp.format", "How the time is written.").or("yyyyMMdd");

pub struct TimestampRouter {
    topic: String,
    time: DateFormat,
}

impl Settings for TimestampRouter {
    const KEYS: &[Key] = &[TOPIC_FORMAT, TIME_FORMAT];

    fn read(config: &Config, problems: &mut Problems) -> Option<Self> {
        let time = parsed(config, &TIME_FORMAT, JAVA_DATE, problems, DateFormat::new)?;
        Some(Self { topic: text_or_blank(config, &TOPIC_FORMAT)?.to_owned(), time })
    }
}

impl Transform for TimestampRouter {
    fn apply<'a>(&'a self, record: &mut SourceRecord<'a>, _: Side) -> Result<(), EncodeError> {
        let time = record.timestamp.and_then(|millis| self.time.format(millis));
        let time = time.ok_or("the record has no usable timestamp")?;
        route(self.topic.replace("${topic}", &record.topic).replace("${timestamp}", &time), record)
    }

    fn rewrites(&self, _: Side) -> Option<Side> {
        None
    }
}
