//! The conditions under which a transform applies.

use offtake_core::config::{self, Config, Key, Problems};
use offtake_java::Pattern;

use super::{JAVA_PATTERN, TYPE, parsed};
use crate::EncodeError;
use crate::classes::{self, PLUGIN_VERSION, connect_class};
use crate::data::SourceRecord;

const NAME: Key = Key::text("name", "The header's name.").required();
const PATTERN: Key = Key::text("pattern", "What the whole topic name must match.").required();

#[derive(Clone, Copy)]
pub enum Class {
    HasHeaderKey,
    RecordIsTombstone,
    TopicNameMatches,
}

impl Class {
    pub fn keys(self) -> &'static [Key] {
        match self {
            Self::HasHeaderKey => &[NAME],
            Self::RecordIsTombstone => &[],
            Self::TopicNameMatches => &[PATTERN],
        }
    }
}

pub const CLASSES: &[(&str, Class)] = &[
    (connect_class!("transforms.predicates.HasHeaderKey"), Class::HasHeaderKey),
    (connect_class!("transforms.predicates.RecordIsTombstone"), Class::RecordIsTombstone),
    (connect_class!("transforms.predicates.TopicNameMatches"), Class::TopicNameMatches),
];

#[derive(Clone)]
pub enum Predicate {
    HasHeaderKey(String),
    RecordIsTombstone,
    TopicNameMatches(Box<Pattern>),
}

impl Predicate {
    pub fn read(config: &Config, problems: &mut Problems) -> Option<Self> {
        let class = classes::chosen(config, &TYPE, CLASSES, problems)?;
        let predicate = match class {
            Class::HasHeaderKey => config.string(&NAME).map(Self::HasHeaderKey),
            Class::TopicNameMatches => {
                let pattern = parsed(config, &PATTERN, JAVA_PATTERN, problems, Pattern::new);
                pattern.map(Box::new).map(Self::TopicNameMatches)
            }
            Class::RecordIsTombstone => Some(Self::RecordIsTombstone),
        };
        let keys: Vec<_> = class.keys().iter().chain([&TYPE, &PLUGIN_VERSION]).collect();
        config::check(config, &keys, problems);
        predicate
    }

    pub fn test(&self, record: &SourceRecord) -> Result<bool, EncodeError> {
        match self {
            Self::HasHeaderKey(name) => Ok(record.headers.iter().any(|(own, _)| own == name)),
            Self::RecordIsTombstone => Ok(record.is_tombstone || record.value.is_null()),
            Self::TopicNameMatches(pattern) => pattern.matches(&record.topic),
        }
    }
}
