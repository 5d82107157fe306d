//! Connect's internal topics: compacted logs that a worker reads whole and appends to.

mod connection;
pub mod keys;
mod log;
mod offsets;
mod on_demand;

pub(crate) use self::connection::Owner;
pub use self::connection::{Connection, InternalTopic, cluster_id};
pub use self::log::{Log, LogRecord, Outgoing};
pub use self::offsets::TopicStores;
