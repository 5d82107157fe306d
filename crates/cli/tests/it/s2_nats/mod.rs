//! S2, NATS, row formats and Feldera's form.

mod feldera;
pub mod formats;
mod nats;
mod nats_access;
mod nats_faults;
mod replays;
mod s2;
mod s2_faults;
pub mod support;
