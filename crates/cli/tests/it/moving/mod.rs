//! What people bring from the Connect deployments that they run.

mod client_settings;
mod confluent_cloud;
mod confluent_credentials;
mod confluent_records;
mod file_stream;
mod file_stream_jvm;
mod foreign_offsets;
mod forms;
mod google_kafka;
mod harmless_keys;
mod kubernetes;
mod lifecycle;
mod listeners;
mod msk_topics;
mod oauth;
mod offset_translation;
mod read_only;
mod registry_login;
mod rolling_exactly_once;
mod secrets_manager;
mod start_times;
mod strimzi;
mod survey;
mod variables;
