//! What a worker meets when it runs for months.

mod aws;
mod edges;
mod google;
mod history;
mod isolation;
mod kafka;
mod process;
mod rotation;
