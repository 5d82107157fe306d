//! Makes sure that the process has threads and descriptors to spare before a client is made.
//!
//! librdkafka aborts the process if it cannot start certain of its threads. The margin also leaves
//! the REST API enough to delete a connector.

use std::io;
use std::sync::{Mutex, RwLock};
use std::thread;

use offtake_core::lock;

const SPARE_THREADS: usize = 16;
const SPARE_DESCRIPTORS: usize = 64;

/// Calls `create` if the spare resources can be had, and as many more as `brokers` need.
pub fn with_headroom<T>(brokers: usize, create: impl FnOnce() -> T) -> io::Result<T> {
    // Limits come from rlimits, cgroups and the kernel, so taking what is needed is the one sure
    // test. No other client may be starting its threads meanwhile.
    static TURN: Mutex<()> = Mutex::new(());
    let _turn = lock(&TURN);
    // For each broker, librdkafka has a thread, a pipe and a socket.
    try_descriptors(SPARE_DESCRIPTORS + 3 * brokers)?;
    try_threads(SPARE_THREADS + brokers)?;
    Ok(create())
}

fn try_descriptors(count: usize) -> io::Result<()> {
    let (pipe, _) = io::pipe()?;
    (0..count).map(|_| pipe.try_clone()).collect::<io::Result<Vec<_>>>().map(drop)
}

fn try_threads(count: usize) -> io::Result<()> {
    let gate = RwLock::new(());
    thread::scope(|scope| {
        let closed = gate.write();
        let (mut started, mut outcome) = (Vec::new(), Ok(()));
        while started.len() < count && outcome.is_ok() {
            let waiter = thread::Builder::new().spawn_scoped(scope, || drop(gate.read()));
            outcome = waiter.map(|waiter| started.push(waiter));
        }
        drop(closed);
        // The scope's own wait ends before the system has the threads back.
        for waiter in started {
            let _ = waiter.join();
        }
        outcome
    })
}
