//! The SQL destination for SQLite, PostgreSQL and the MySQL protocol, and the source that reads a
//! view's changes.

mod address;
mod catalog;
mod destination;
mod driver;
mod ledger;
mod names;
mod outbox;
mod plan;
mod settings;
mod slice;
mod store;
pub mod view;
mod writer;

pub use address::Address;
pub use driver::{Database, Reply};
pub use ledger::{Incident, Ledger, Progress};
pub use outbox::OUTBOX;
pub use plan::SQL;
pub use store::Store;
