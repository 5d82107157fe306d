//! Kafka's built-in transforms, and the chain that a connector makes of them.

mod cast;
mod fields;
mod headers;
mod literal;
mod nesting;
mod predicate;
mod route;
mod timestamp;

use offtake_core::config::{self, Config, Key, Problems};

use self::predicate::Predicate;
use crate::classes::{self, PLUGIN_VERSION, TRANSFORMATION};
use crate::data::{Side, SourceRecord};
use crate::{Unfit, keys};

const TYPE: Key = Key::text("type", "The Java class.").required();
const PREDICATE: Key = Key::text("predicate", "Apply it only where this predicate holds.");
const NEGATE: Key = Key::flag("negate", false, "Apply it where the predicate does not hold.");
const COMMON: &[Key] = &[
    TYPE,
    PREDICATE,
    NEGATE,
    PLUGIN_VERSION,
    Key::flag("replace.null.with.default", true, "No field has a default."),
];

trait Transform: Send + Sync {
    /// `side` is the class's `$Key` or `$Value`; a class with neither ignores it.
    fn apply<'a>(&'a self, record: &mut SourceRecord<'a>, side: Side) -> Result<(), Unfit>;

    /// Which side it changes.
    fn rewrites(&self, side: Side) -> Option<Side> {
        Some(side)
    }
}

/// A transform's config keys, and how to read them.
trait Settings: Transform + Sized + 'static {
    const KEYS: &[Key];

    fn read(config: &Config, problems: &mut Problems) -> Option<Self>;
}

enum Action {
    Drop,
    Apply(Box<dyn Transform>, Side),
}

struct Stage {
    alias: String,
    /// A predicate, and the verdict on which the action is taken.
    condition: Option<(Predicate, bool)>,
    action: Action,
}

#[derive(Default)]
pub struct Chain(Vec<Stage>);

impl Chain {
    pub fn plan(config: &Config, problems: &mut Problems) -> Self {
        let predicates = each(config, &keys::PREDICATE_LIST, problems, |_, settings, problems| {
            Predicate::read(settings, problems)
        });
        let stages = each(config, &keys::TRANSFORM_LIST, problems, |alias, settings, problems| {
            let action = Action::read(settings, problems);
            let mut condition = None;
            if let Some(name) = settings.text(&PREDICATE) {
                let Some((_, predicate)) = predicates.iter().find(|(own, _)| *own == name) else {
                    problems.invalid(settings, &PREDICATE, "a name that `predicates` lists");
                    return None;
                };
                condition = Some((predicate.clone()?, !settings.flag(&NEGATE)));
            } else if settings.is_set(&NEGATE) {
                problems.error(NEGATE.name, "needs a predicate; name one, or remove it");
            }
            Some(Stage { alias: alias.to_owned(), condition, action: action? })
        });
        Self(stages.into_iter().filter_map(|(_, stage)| stage).collect())
    }

    /// The alias of the first transform that changes this side.
    pub fn rewriter_of(&self, side: Side) -> Option<&str> {
        let rewrites = |stage: &&Stage| match &stage.action {
            Action::Apply(transform, own) => transform.rewrites(*own) == Some(side),
            Action::Drop => false,
        };
        self.0.iter().find(rewrites).map(|stage| stage.alias.as_str())
    }

    /// `None` if the record is filtered out.
    pub fn apply<'a>(
        &'a self,
        mut record: SourceRecord<'a>,
    ) -> Result<Option<SourceRecord<'a>>, Unfit> {
        for stage in &self.0 {
            let blame = |cause| format!("transform {}: {cause}", stage.alias);
            if let Some((predicate, wanted)) = &stage.condition
                && predicate.test(&record).map_err(blame)? != *wanted
            {
                continue;
            }
            match &stage.action {
                Action::Drop => return Ok(None),
                Action::Apply(transform, side) => {
                    transform.apply(&mut record, *side).map_err(blame)?
                }
            }
        }
        Ok(Some(record))
    }
}

/// Reads the settings of each alias that `list` names.
fn each<'c, T>(
    config: &'c Config,
    list: &Key,
    problems: &mut Problems,
    mut read: impl FnMut(&str, &Config, &mut Problems) -> Option<T>,
) -> Vec<(&'c str, Option<T>)> {
    let aliases = config.list(list);
    if (1..aliases.len()).any(|index| aliases[..index].contains(&aliases[index])) {
        problems.invalid(config, list, "each name once");
    }
    let family = format!("{}.", list.name);
    for name in config.under(&family).values().keys() {
        if !aliases.iter().any(|alias| name.starts_with(&format!("{alias}."))) {
            let message = format!("has no effect, since `{}` does not list it", list.name);
            problems.warn(&format!("{family}{name}"), message);
        }
    }
    let read_one = |alias: &'c str| {
        let (prefix, mut found) = (format!("{family}{alias}."), Problems::default());
        let settings = config.under(&prefix);
        if !settings.is_set(&TYPE) {
            found.error(TYPE.name, "is required; it names the Java class");
        }
        let item = read(alias, &settings, &mut found);
        problems.absorb(&prefix, found);
        (alias, item)
    };
    aliases.into_iter().map(read_one).collect()
}

impl Action {
    fn read(config: &Config, problems: &mut Problems) -> Option<Self> {
        let class = classes::chosen(config, &TYPE, TRANSFORMATION, problems)?;
        let side = if class.ends_with("$Key") { Side::Key } else { Side::Value };
        let read = match class.split('$').next()? {
            "Cast" => read::<cast::Cast>,
            "DropHeaders" => read::<headers::DropHeaders>,
            "ExtractField" => read::<nesting::ExtractField>,
            "Flatten" => read::<nesting::Flatten>,
            "HeaderFrom" => read::<headers::HeaderFrom>,
            "HoistField" => read::<nesting::HoistField>,
            "InsertField" => read::<fields::InsertField>,
            "InsertHeader" => read::<headers::InsertHeader>,
            "MaskField" => read::<fields::MaskField>,
            "RegexRouter" => read::<route::RegexRouter>,
            "ReplaceField" => read::<fields::ReplaceField>,
            "SetSchemaMetadata" => read::<fields::SetSchemaMetadata>,
            "TimestampConverter" => read::<timestamp::TimestampConverter>,
            "TimestampRouter" => read::<route::TimestampRouter>,
            "ValueToKey" => read::<nesting::ValueToKey>,
            _filter => {
                check(config, &[], problems);
                return Some(Self::Drop);
            }
        };
        Some(Self::Apply(read(config, problems)?, side))
    }
}

fn read<T: Settings>(config: &Config, problems: &mut Problems) -> Option<Box<dyn Transform>> {
    check(config, T::KEYS, problems);
    Some(Box::new(T::read(config, problems)?))
}

fn check(config: &Config, own: &[Key], problems: &mut Problems) {
    config::check(config, &own.iter().chain(COMMON).collect::<Vec<_>>(), problems);
}

fn names(config: &Config, key: &Key) -> Vec<String> {
    config.list(key).into_iter().map(str::to_owned).collect()
}

/// For the keys where blank is a value.
fn text_or_blank<'c>(config: &'c Config, key: &Key) -> Option<&'c str> {
    config.raw(key).map(str::trim).or(key.default)
}

/// Reads `key` with `parse`, and reports a value that it refuses.
fn parsed<T>(
    config: &Config,
    key: &Key,
    allowed: &str,
    problems: &mut Problems,
    parse: impl FnOnce(&str) -> Option<T>,
) -> Option<T> {
    parse(config.text(key)?).ok_or_else(|| problems.invalid(config, key, allowed)).ok()
}

const JAVA_PATTERN: &str = "a Java regular expression";
const JAVA_DATE: &str = "a SimpleDateFormat pattern, with other letters in single quotes";
