//! Runs connectors: checks their configs, supervises their tasks and keeps a standalone worker's state.

mod confine;
pub mod dead_letters;
pub mod encode;
pub mod files;
pub mod herder;
pub mod keys;
mod offset_edits;
mod planner;
mod preview;
pub mod references;
mod session;
pub mod state;
mod task;
mod watched;
mod worker;

pub use planner::{ConnectorPlan, Planner, Plugins};
pub use preview::preview;
pub use task::{Task, TaskOptions, TaskState};
pub use worker::Worker;
