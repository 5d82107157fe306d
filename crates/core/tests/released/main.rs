//! A connector crate as it was written against release 0.1.0 of `offtake-core`.
//!
//! Never edit these files to follow a change: if they stop compiling, so do other people's crates.

#![expect(deprecated, reason = "it uses the names of that release")]

mod connector;
mod exports;
