//! The parts of Java's library that Connect's configs and output depend on.

mod pattern;

pub use pattern::{Pattern, Replacement};
