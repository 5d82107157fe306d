//! Cost follows the live work, not what has gone before.

mod keeping;
mod listing;
mod offsets;

use offtake_testkit::process::Process;

/// How many bytes a process has read (`rchar`) or written (`wchar`).
fn bytes_of(process: &Process, counter: &str) -> usize {
    let counters = std::fs::read_to_string(format!("/proc/{}/io", process.id())).unwrap();
    let line = counters.lines().find_map(|line| line.strip_prefix(counter)).unwrap();
    line.trim_start_matches([':', ' ']).parse().unwrap()
}
