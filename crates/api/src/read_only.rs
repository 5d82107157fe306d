//! What a read-only user is shown of a config.

use offtake_core::config::Config;
use offtake_core::secrets::HIDDEN;
use offtake_runtime::Planner;

use crate::form::Form;
use crate::users::Role;

/// Families of keys that have no definitions, and never hold a secret.
const HARMLESS: [&str; 2] = ["pipeline.", "topic.creation."];

/// A read-only user gets only the values that are known to be no secret. A key that we do not know,
/// such as one of a Java connector in the cluster's config topic, could hold anything.
pub fn shown_to(role: Role, planner: &Planner, config: &Config) -> Config {
    if role == Role::Full {
        return config.clone();
    }
    let form = Form::of(planner, config);
    let mut shown = planner.plugins.masked(config);
    for name in config.values().keys() {
        let is_harmless = match form.field(name) {
            Some(field) => !field.is_secret(config),
            None => HARMLESS.iter().any(|prefix| name.starts_with(prefix)),
        };
        if !is_harmless {
            shown.set(name, HIDDEN);
        }
    }
    shown
}
