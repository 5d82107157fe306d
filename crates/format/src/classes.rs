//! The Java plugins that are built in. A class is listed together with what it does, so none can be
//! offered and then act as another.

use offtake_core::config::{self, Config, Key, Problems};

pub const PLUGIN_VERSION: Key =
    Key::text("plugin.version", "Each plugin has one version.").no_effect();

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
