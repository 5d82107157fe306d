//! Standing in for a JVM worker: its security settings, its bytes and its files.

mod creation;
mod security;
