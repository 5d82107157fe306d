//! What Confluent Cloud adds to a connector's config, and so must be added when that config moves here.

use offtake_core::config::{CLOUD_API_SECRET, CLOUD_AUTH_MODE, Config, Problems};
use offtake_format::keys::{KEY_CONVERTER, VALUE_CONVERTER};

use crate::keys::CLOUD_DATA_FORMAT;

/// Cloud takes an API key as the mode when none is named. Sources know its configs by that key.
pub fn name_auth_mode(config: &mut Config) {
    if config.is_set(&CLOUD_API_SECRET) && !config.is_set(&CLOUD_AUTH_MODE) {
        config.set(CLOUD_AUTH_MODE.name, "KAFKA_API_KEY");
    }
}

/// The converters that stand in for the worker's, whose own would write other bytes than Cloud did.
pub fn converters(config: &Config) -> Option<Config> {
    config.is_set(&CLOUD_AUTH_MODE).then(|| {
        Config::from_iter([
            (KEY_CONVERTER.name, "org.apache.kafka.connect.storage.StringConverter"),
            (VALUE_CONVERTER.name, "org.apache.kafka.connect.converters.ByteArrayConverter"),
        ])
    })
}

/// Only a config that is known as Cloud's writes the bytes that this key asks for.
pub fn check_data_format(config: &Config, problems: &mut Problems) {
    if config.is_set(&CLOUD_DATA_FORMAT) && !config.is_set(&CLOUD_AUTH_MODE) {
        let advice = format!(
            "is Confluent Cloud's key, and applies only beside {}; set that, or remove this and set the converters",
            CLOUD_AUTH_MODE.name
        );
        problems.error(CLOUD_DATA_FORMAT.name, advice);
    }
}
