//! Stderr, behind a queue and a thread, so that a reader who stops reading holds up nothing else.

use std::collections::VecDeque;
use std::io::Write;
use std::sync::{Condvar, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use offtake_core::lock;

/// Past this the oldest lines go, since the newest say how things stand, and why the process ended.
const MOST_BYTES: usize = 1 << 20;
/// A reader that takes no line for this long is not waited for.
const PATIENCE: Duration = Duration::from_secs(2);
const LONGEST_FLUSH: Duration = Duration::from_secs(10);

static QUEUE: Mutex<Queue> = Mutex::new(Queue {
    lines: VecDeque::new(),
    bytes: 0,
    dropped: 0,
    pushed: 0,
    written: 0,
    is_stuck: false,
});
static PUSHED: Condvar = Condvar::new();
static WRITTEN: Condvar = Condvar::new();

struct Queue {
    /// Each with its number.
    lines: VecDeque<(u64, String)>,
    bytes: usize,
    /// How many lines before the first of `lines` were dropped, and not yet reported.
    dropped: u64,
    /// The numbers of the last line that was pushed, and of the last that was written.
    pushed: u64,
    written: u64,
    /// Whether the line being written has outlasted somebody's patience.
    is_stuck: bool,
}

/// `gap` makes the line that stands for so many dropped ones.
pub fn start(gap: impl Fn(u64) -> String + Send + 'static) -> std::io::Result<()> {
    let write_all = move || {
        loop {
            let waited = PUSHED.wait_while(lock(&QUEUE), |queue| queue.lines.is_empty());
            let mut queue = waited.unwrap_or_else(PoisonError::into_inner);
            let Some((number, mut line)) = queue.lines.pop_front() else { continue };
            queue.bytes -= line.len();
            let dropped = std::mem::take(&mut queue.dropped);
            drop(queue);
            if dropped > 0 {
                line.insert_str(0, &gap(dropped));
            }
            // A closed pipe or a full disk leaves nowhere to report to.
            let _ = std::io::stderr().write_all(line.as_bytes());
            let mut queue = lock(&QUEUE);
            (queue.written, queue.is_stuck) = (number, false);
            WRITTEN.notify_all();
        }
    };
    std::thread::Builder::new().name("stderr".into()).spawn(write_all).map(drop)
}

/// Never waits. `line` has its line break.
pub fn push(line: String) {
    let mut queue = lock(&QUEUE);
    while queue.bytes + line.len() > MOST_BYTES
        && let Some((_, oldest)) = queue.lines.pop_front()
    {
        queue.bytes -= oldest.len();
        queue.dropped += 1;
    }
    queue.bytes += line.len();
    queue.pushed += 1;
    let number = queue.pushed;
    queue.lines.push_back((number, line));
    PUSHED.notify_one();
}

/// Waits until what has been pushed is written, for as long as the reader keeps reading.
pub fn flush() {
    wait(lock(&QUEUE));
}

/// As `flush`, but a reader who has been waited for in vain is not waited for again.
pub fn flush_unless_stuck() {
    let queue = lock(&QUEUE);
    if !queue.is_stuck {
        wait(queue);
    }
}

fn wait(mut queue: MutexGuard<'_, Queue>) {
    let (last, began) = (queue.pushed, Instant::now());
    while queue.written < last && began.elapsed() < LONGEST_FLUSH {
        let before = queue.written;
        let waited = WRITTEN.wait_timeout_while(queue, PATIENCE, |queue| queue.written == before);
        queue = waited.unwrap_or_else(PoisonError::into_inner).0;
        if queue.written == before {
            queue.is_stuck = true;
            return;
        }
    }
}
