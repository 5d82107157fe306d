//! Today's binary goes on from what release 0.1.0 stored, with no gap and no repeat.
//!
//! Each test has two halves. The first runs the released binary and saves what it stored under
//! `tests/fixtures/0.1.0`, and does so only if `OFFTAKE_RELEASED_BINARY` names that binary. The
//! second restores the fixture and runs today's.

mod cluster;
mod dead_letters;
mod installation;
mod output;
mod pipelines;
mod standalone;
mod surface;
mod topics;
