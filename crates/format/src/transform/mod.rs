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

pub use self::predicate::CLASSES as PREDICATES;
use self::predicate::Predicate;
use crate::classes::{self, PLUGIN_VERSION, connect_class};
use crate::data::{Side, SourceRecord};
use crate::{EncodeError, keys};

pub const TYPE: Key = Key::text("type", "The Java class.").required();
pub const PREDICATE: Key = Key::text("predicate", "Apply it only where this predicate holds.");
pub const NEGATE: Key = Key::flag("negate", false, "Apply it where the predicate does not hold.");
const COMMON: &[Key] = &[
    TYPE,
    PREDICATE,
    NEGATE,
    PLUGIN_VERSION,
    Key::flag("replace.null.with.default", true, "A null is never replaced with a default."),
];

pub trait Transform: Send + Sync {
    /// `side` is the class's `$Key` or `$Value`; a class with neither ignores it.
    fn apply<'a>(&'a self, record: &mut SourceRecord<'a>, side: Side) -> Result<(), EncodeError>;

    /// The fields of that side which it names, and passes over in silence if they are not there.
    fn named_fields(&self) -> Vec<&str> {
        Vec::new()
    }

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

pub enum Action {
    Drop,
    Apply(Box<dyn Transform>, Side),
}

struct Stage {
    alias: String,
    /// A predicate, and the result on which the action is taken.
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
            let action = classes::chosen(settings, &TYPE, CLASSES, problems)
                .and_then(|class| class.plan(settings, problems));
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

    /// Warns of each named field that `sample` lacks, since no record can have it then. `advice` says what to do.
    pub fn check_fields<'a>(
        &'a self,
        mut sample: SourceRecord<'a>,
        advice: &str,
        problems: &mut Problems,
    ) {
        for Stage { alias, condition, action } in &self.0 {
            let Action::Apply(transform, side) = action else { continue };
            let datum = sample.side(*side);
            for name in
                transform.named_fields().into_iter().filter(|name| datum.field(name).is_none())
            {
                let message = format!("names the field {name:?}, which the records lack; {advice}");
                problems.warn(&format!("transforms.{alias}"), message);
            }
            // Past a stage that only some records take, their fields are no longer known.
            let may_reshape = condition.is_some() && transform.rewrites(*side).is_some();
            if may_reshape
                || transform.apply(&mut sample, *side).is_err()
                    && transform.rewrites(*side).is_some()
            {
                return;
            }
        }
    }

    /// `None` if the record is filtered out.
    pub fn apply<'a>(
        &'a self,
        mut record: SourceRecord<'a>,
    ) -> Result<Option<SourceRecord<'a>>, EncodeError> {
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

/// What a transform's class name stands for.
#[derive(Clone, Copy)]
pub struct Class {
    pub keys: &'static [Key],
    read: fn(&Config, &mut Problems) -> Option<Action>,
}

impl Class {
    const FILTER: Self = Self { keys: &[], read: |_, _| Some(Action::Drop) };

    const fn on_key<T: Settings>() -> Self {
        Self { keys: T::KEYS, read: |config, problems| applying::<T>(Side::Key, config, problems) }
    }

    const fn on_value<T: Settings>() -> Self {
        Self {
            keys: T::KEYS,
            read: |config, problems| applying::<T>(Side::Value, config, problems),
        }
    }

    fn plan(self, config: &Config, problems: &mut Problems) -> Option<Action> {
        config::check(config, &self.keys.iter().chain(COMMON).collect::<Vec<_>>(), problems);
        (self.read)(config, problems)
    }
}

fn applying<T: Settings>(side: Side, config: &Config, problems: &mut Problems) -> Option<Action> {
    Some(Action::Apply(Box::new(T::read(config, problems)?), side))
}

pub const CLASSES: &[(&str, Class)] = &[
    (connect_class!("transforms.Cast$Key"), Class::on_key::<cast::Cast>()),
    (connect_class!("transforms.Cast$Value"), Class::on_value::<cast::Cast>()),
    (connect_class!("transforms.ExtractField$Key"), Class::on_key::<nesting::ExtractField>()),
    (connect_class!("transforms.ExtractField$Value"), Class::on_value::<nesting::ExtractField>()),
    (connect_class!("transforms.Flatten$Key"), Class::on_key::<nesting::Flatten>()),
    (connect_class!("transforms.Flatten$Value"), Class::on_value::<nesting::Flatten>()),
    (connect_class!("transforms.HeaderFrom$Key"), Class::on_key::<headers::HeaderFrom>()),
    (connect_class!("transforms.HeaderFrom$Value"), Class::on_value::<headers::HeaderFrom>()),
    (connect_class!("transforms.HoistField$Key"), Class::on_key::<nesting::HoistField>()),
    (connect_class!("transforms.HoistField$Value"), Class::on_value::<nesting::HoistField>()),
    (connect_class!("transforms.InsertField$Key"), Class::on_key::<fields::InsertField>()),
    (connect_class!("transforms.InsertField$Value"), Class::on_value::<fields::InsertField>()),
    (connect_class!("transforms.MaskField$Key"), Class::on_key::<fields::MaskField>()),
    (connect_class!("transforms.MaskField$Value"), Class::on_value::<fields::MaskField>()),
    (connect_class!("transforms.ReplaceField$Key"), Class::on_key::<fields::ReplaceField>()),
    (connect_class!("transforms.ReplaceField$Value"), Class::on_value::<fields::ReplaceField>()),
    (
        connect_class!("transforms.SetSchemaMetadata$Key"),
        Class::on_key::<fields::SetSchemaMetadata>(),
    ),
    (
        connect_class!("transforms.SetSchemaMetadata$Value"),
        Class::on_value::<fields::SetSchemaMetadata>(),
    ),
    (
        connect_class!("transforms.TimestampConverter$Key"),
        Class::on_key::<timestamp::TimestampConverter>(),
    ),
    (
        connect_class!("transforms.TimestampConverter$Value"),
        Class::on_value::<timestamp::TimestampConverter>(),
    ),
    (connect_class!("transforms.DropHeaders"), Class::on_value::<headers::DropHeaders>()),
    (connect_class!("transforms.Filter"), Class::FILTER),
    (connect_class!("transforms.InsertHeader"), Class::on_value::<headers::InsertHeader>()),
    (connect_class!("transforms.RegexRouter"), Class::on_value::<route::RegexRouter>()),
    (connect_class!("transforms.TimestampRouter"), Class::on_value::<route::TimestampRouter>()),
    (connect_class!("transforms.ValueToKey"), Class::on_value::<nesting::ValueToKey>()),
];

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
