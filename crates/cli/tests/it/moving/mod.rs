//! What people bring from the Connect deployments that they run.

mod client_settings;
mod confluent_cloud;
mod harmless_keys;
mod rolling_exactly_once;
