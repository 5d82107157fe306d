//! Standing in for a JVM worker: its security settings, its bytes and its files.

mod avro;
mod bytes;
mod creation;
mod files;
mod security;
mod transforms;
pub mod worker;
