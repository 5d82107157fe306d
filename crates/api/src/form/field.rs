//! One key of a form, and its JSON as Connect's `ConfigKeyInfo` and `ConfigValueInfo`.

use offtake_core::config::{Config, Key, Kind, Support};
use offtake_core::secrets::{HIDDEN, holds_secret};
use serde_json::{Value, json};

#[derive(Clone, Copy)]
pub enum Importance {
    High,
    Medium,
    Low,
}

pub struct Field {
    /// With its prefix, and spelt as the config spells it.
    pub name: String,
    pub key: Key,
    pub group: String,
    /// Connect's `ConfigDef.Type`.
    pub type_name: &'static str,
    pub display_name: String,
    pub importance: Importance,
    pub choices: Vec<&'static str>,
    /// The fields that come and go with this one's value.
    pub dependents: Vec<String>,
    /// Whether the key does anything, given the rest of the config.
    pub applies: bool,
    /// Tools send defaults back as if the user had typed them, so a default is offered only where
    /// that is the same as leaving the key out.
    pub offers_default: bool,
    pub shows_value: bool,
}

impl Field {
    pub fn new(name: String, key: Key, group: &str) -> Self {
        let type_name = match key.kind {
            Kind::Secret => "PASSWORD",
            Kind::Bool => "BOOLEAN",
            Kind::Int { max, .. } if max > i32::MAX.into() => "LONG",
            Kind::Int { .. } => "INT",
            Kind::List => "LIST",
            Kind::Text | Kind::Path | Kind::Choice(_) | Kind::Family => "STRING",
        };
        Self {
            display_name: name.clone(),
            name,
            key,
            group: group.to_owned(),
            type_name,
            importance: if key.required { Importance::High } else { Importance::Low },
            choices: if let Kind::Choice(choices) = key.kind {
                choices.to_vec()
            } else {
                Vec::new()
            },
            dependents: Vec::new(),
            applies: key.support == Support::Full,
            offers_default: true,
            shows_value: true,
        }
    }

    pub fn is_secret(&self, config: &Config) -> bool {
        let value = config.get(&self.name).unwrap_or_default();
        self.key.kind == Kind::Secret || holds_secret(&[&self.key], &self.name, value)
    }

    fn default(&self) -> Option<&'static str> {
        self.key.default.filter(|_| self.applies && self.offers_default)
    }

    /// `order` is its place in its group.
    pub fn definition(&self, order: usize) -> Value {
        let help = self.key.help;
        let documentation = match (self.key.support, self.key.default, self.default()) {
            (Support::NoEffect, ..) => format!("It has no effect here. {help}"),
            (_, Some(withheld), None) => format!("{help} The usual default is `{withheld}`."),
            _ => help.to_owned(),
        };
        let importance = match self.importance {
            Importance::High => "HIGH",
            Importance::Medium => "MEDIUM",
            Importance::Low => "LOW",
        };
        let width = match self.key.kind {
            _ if self.type_name == "CLASS" => "LONG",
            Kind::Bool | Kind::Int { .. } | Kind::Choice(_) => "SHORT",
            Kind::Text | Kind::Secret => "MEDIUM",
            Kind::Path | Kind::List | Kind::Family => "LONG",
        };
        json!({
            "name": self.name,
            "type": self.type_name,
            "required": self.key.required && self.applies,
            "default_value": self.default(),
            "importance": importance,
            "documentation": documentation,
            "group": self.group,
            "order_in_group": order,
            // Its name up to Connect 4.1, which Redpanda Console and kafka-ui read.
            "order": order,
            "width": width,
            "display_name": self.display_name,
            "dependents": self.dependents,
        })
    }

    pub fn value(&self, config: &Config, errors: Vec<&str>) -> Value {
        let value = match config.values().get(&self.name) {
            _ if !self.shows_value => None,
            Some(_) if self.is_secret(config) => Some(HIDDEN),
            Some(written) => Some(written.trim()),
            None => self.default(),
        };
        json!({
            "name": self.name,
            "value": value,
            "recommended_values": self.choices,
            "visible": self.applies || !errors.is_empty(),
            "errors": errors,
        })
    }
}
