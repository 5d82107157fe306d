//! The Java plugins that are built in. A class is listed together with what it does, so none can be
//! offered and then act as another.

use offtake_core::config::{self, Config, Key, Problems};

use crate::{converter, transform};

pub const PLUGIN_VERSION: Key =
    Key::text("plugin.version", "Each plugin has one version.").no_effect();

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum PluginType {
    Converter,
    HeaderConverter,
    Transformation,
    Predicate,
}

impl PluginType {
    /// As Connect's REST API spells it.
    pub fn name(self) -> &'static str {
        match self {
            Self::Converter => "converter",
            Self::HeaderConverter => "header_converter",
            Self::Transformation => "transformation",
            Self::Predicate => "predicate",
        }
    }
}

/// A built-in class, as the REST API describes it.
pub struct Plugin {
    pub class: &'static str,
    pub kind: PluginType,
    /// Its own settings, without their prefix.
    pub keys: Vec<Key>,
}

/// A class that is both a converter and a header converter is listed as each.
pub fn plugins() -> Vec<Plugin> {
    let mut plugins = Vec::new();
    let mut add = |class, kind, keys| plugins.push(Plugin { class, kind, keys });
    for (name, class) in converter::classes() {
        add(name, PluginType::Converter, class.keys());
    }
    for (name, class) in converter::header_classes() {
        add(name, PluginType::HeaderConverter, class.keys());
    }
    for (name, class) in transform::CLASSES {
        add(name, PluginType::Transformation, class.keys.to_vec());
    }
    for (name, class) in transform::PREDICATES {
        add(name, PluginType::Predicate, class.keys().to_vec());
    }
    plugins
}

/// The full name of a class of Kafka Connect's own.
macro_rules! connect_class {
    ($($part:literal),+) => {
        concat!("org.apache.kafka.connect.", $($part),+)
    };
}
pub(crate) use connect_class;

/// What the class that `key` names stands for. Any other is refused with the list of ours.
pub fn chosen<T: Copy>(
    config: &Config,
    key: &Key,
    classes: &[(&'static str, T)],
    problems: &mut Problems,
) -> Option<T> {
    let names: Vec<_> = classes.iter().map(|(name, _)| *name).collect();
    let Some(found) = config::find_class(config.text(key)?, names.iter().copied()) else {
        let allowed = format!("one of {}; Java classes cannot be loaded", names.join(", "));
        problems.invalid(config, key, allowed);
        return None;
    };
    classes.iter().find(|(name, _)| *name == found).map(|(_, meaning)| *meaning)
}
