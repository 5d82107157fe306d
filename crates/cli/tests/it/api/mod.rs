//! The REST API.

mod console;
mod life;
mod parity;
mod providers;
mod security;
mod watching;

use offtake_testkit::process::{Process, Sandbox};
use offtake_testkit::rest::Rest;

/// Starts a standalone worker whose API is on a free port.
pub async fn serving(sandbox: &Sandbox, files: &[&str]) -> (Process, Rest) {
    let mut worker = sandbox.spawn(&[&["standalone", "--listen", "127.0.0.1:0"], files].concat());
    let rest = Rest::of(&mut worker).await;
    (worker, rest)
}
