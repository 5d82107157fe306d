//! The path of records to the brokers, the same with and without transactions.
//!
//! Each partition has at most one batch in flight. When a broker refuses it, nothing later has been
//! sent, so it can be divided until the record at fault stands alone, and order holds. librdkafka
//! would gain nothing from more: with idempotence it keeps one request in flight for a partition,
//! and spins while further messages wait behind it.

mod batching;
mod callbacks;
mod lane;
mod pause;
mod polling;
mod producer;
mod refusal;
mod steps;
mod topics;
mod writer;

pub use self::producer::{DeliveryReport, Phase, Producer, noting_stalls, taken_over};
pub use self::writer::{Writer, WriterPlan};
