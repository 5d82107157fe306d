//! The one list of sources and destinations.

use offtake_runtime::Plugins;

pub const PLUGINS: Plugins = Plugins {
    sources: &[
        offtake_kinesis::KINESIS,
        offtake_pubsub::PUBSUB,
        offtake_s2::S2,
        offtake_file::FILE_STREAM,
        offtake_database::OUTBOX,
    ],
    destinations: &[
        offtake_kafka::KAFKA,
        offtake_file::STDOUT,
        offtake_file::FILE,
        offtake_nats::NATS,
        offtake_database::SQL,
    ],
    more_worker_keys: offtake_api::keys::WORKER,
};
