//! The parts of Java's library that Connect's configs and output depend on.

mod date;
pub mod https;
pub mod jaas;
pub mod keystore;
pub mod number;
mod pattern;
pub mod ssl;

pub use date::{DAY, DateFormat};
pub use pattern::{Pattern, Replacement};
