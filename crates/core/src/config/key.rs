/// The definition of one config key.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Key {
    pub name: &'static str,
    /// Other spellings of the same key.
    pub aliases: &'static [&'static str],
    pub kind: Kind,
    pub default: Option<&'static str>,
    pub required: bool,
    pub support: Support,
    /// For a key that is not supported, why not and what to use instead.
    pub help: &'static str,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Text,
    Secret,
    /// A file on the worker's machine.
    Path,
    Bool,
    Int {
        min: i64,
        max: i64,
    },
    Choice(&'static [&'static str]),
    /// Comma-separated.
    List,
    /// Every key that starts with this name. Whoever reads them checks them.
    Family,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Support {
    Full,
    /// Harmless to ignore; draws a warning.
    NoEffect,
    /// Ignoring it would change data or security, so any value but its default is an error.
    Refused,
}

impl Key {
    const fn new(name: &'static str, kind: Kind, help: &'static str) -> Self {
        Self {
            name,
            aliases: &[],
            kind,
            default: None,
            required: false,
            support: Support::Full,
            help,
        }
    }

    pub const fn text(name: &'static str, help: &'static str) -> Self {
        Self::new(name, Kind::Text, help)
    }

    pub const fn secret(name: &'static str, help: &'static str) -> Self {
        Self::new(name, Kind::Secret, help)
    }

    pub const fn path(name: &'static str, help: &'static str) -> Self {
        Self::new(name, Kind::Path, help)
    }

    pub const fn flag(name: &'static str, default: bool, help: &'static str) -> Self {
        Self::new(name, Kind::Bool, help).or(if default { "true" } else { "false" })
    }

    pub const fn int(name: &'static str, min: i64, max: i64, help: &'static str) -> Self {
        Self::new(name, Kind::Int { min, max }, help)
    }

    pub const fn choice(
        name: &'static str,
        choices: &'static [&'static str],
        help: &'static str,
    ) -> Self {
        Self::new(name, Kind::Choice(choices), help)
    }

    pub const fn list(name: &'static str, help: &'static str) -> Self {
        Self::new(name, Kind::List, help)
    }

    pub const fn family(prefix: &'static str, help: &'static str) -> Self {
        Self::new(prefix, Kind::Family, help)
    }

    /// Sets the default.
    pub const fn or(self, default: &'static str) -> Self {
        Self { default: Some(default), ..self }
    }

    pub const fn also(self, aliases: &'static [&'static str]) -> Self {
        Self { aliases, ..self }
    }

    pub const fn required(self) -> Self {
        Self { required: true, ..self }
    }

    pub const fn no_effect(self) -> Self {
        Self { support: Support::NoEffect, ..self }
    }

    pub const fn refused(self) -> Self {
        Self { support: Support::Refused, ..self }
    }

    pub fn names(&self) -> impl Iterator<Item = &'static str> + use<> {
        std::iter::once(self.name).chain(self.aliases.iter().copied())
    }

    pub fn matches(&self, name: &str) -> bool {
        self.names().any(|own| match self.kind {
            Kind::Family => name.starts_with(own),
            _ => name == own,
        })
    }

    /// What this key allows, if `text` is not that.
    pub(super) fn objection(&self, text: &str) -> Option<String> {
        match self.kind {
            Kind::Bool if parse_bool(text).is_none() => Some("true or false".into()),
            Kind::Int { min, max } if self.parse_int(text).is_none() => Some(match max {
                i64::MAX => format!("a whole number of at least {min}"),
                _ => format!("a whole number from {min} to {max}"),
            }),
            Kind::Choice(choices) if self.parse_choice(text).is_none() => {
                Some(format!("one of {}", choices.join(", ")))
            }
            _ => None,
        }
    }

    pub(super) fn parse_int(&self, text: &str) -> Option<i64> {
        let Kind::Int { min, max } = self.kind else {
            return None;
        };
        // Tools that hold every JSON number as a float write 3 as 3.0.
        let digits = text.strip_suffix(".0").unwrap_or(text);
        digits.parse().ok().filter(|value| (min..=max).contains(value))
    }

    pub(super) fn parse_choice(&self, text: &str) -> Option<&'static str> {
        let Kind::Choice(choices) = self.kind else {
            return None;
        };
        let fold = |text: &str| text.to_ascii_lowercase().replace([' ', '-'], "_");
        choices.iter().copied().find(|choice| fold(choice) == fold(text))
    }
}

pub(super) fn parse_bool(text: &str) -> Option<bool> {
    text.to_ascii_lowercase().parse().ok()
}
