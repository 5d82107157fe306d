//! Where Confluent's connector, self-managed or in its cloud, has other defaults than SingleStore's.

use offtake_core::config::{CLOUD_AUTH_MODE, Config, Key};

pub const CLASS: &str = "io.confluent.connect.kinesis.KinesisSourceConnector";
pub const CLOUD_REGION: &str = "us-west-2";

pub const RECORD_SHAPE: Key = Key::choice(
    "kinesis.record.shape",
    &["struct", "bytes"],
    "What converters and their transforms get: two structs, or the partition key as a string and the payload as bytes. The default is `bytes` for Confluent's class and with `kafka.auth.mode`, and otherwise `struct`.",
);

/// Confluent Cloud's class is `KinesisSource`, which is also a short name of SingleStore's.
pub fn is_from_cloud(config: &Config) -> bool {
    config.is_set(&CLOUD_AUTH_MODE)
}

pub fn converts_bare_payload(config: &Config) -> bool {
    if config.is_set(&RECORD_SHAPE) {
        return config.choice(&RECORD_SHAPE) == "bytes";
    }
    let class = config.get("connector.class").unwrap_or_default();
    class.eq_ignore_ascii_case(CLASS) || is_from_cloud(config)
}
