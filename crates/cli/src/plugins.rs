//! The one list of sources and destinations.

use offtake_runtime::Plugins;

pub const PLUGINS: Plugins = Plugins {
    sources: &[offtake_kinesis::KINESIS, offtake_pubsub::PUBSUB],
    destinations: &[offtake_kafka::KAFKA, offtake_file::STDOUT, offtake_file::FILE],
};
