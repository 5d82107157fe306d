//! What people bring from the Connect deployments that they run.

mod client_settings;
mod confluent_cloud;
mod confluent_credentials;
mod foreign_offsets;
mod harmless_keys;
mod listeners;
mod offset_translation;
mod rolling_exactly_once;
mod start_times;
