//! The signals that ask for a clean stop, and the deadline for that stop.

use std::sync::{Mutex, OnceLock};
use std::task::Poll;
use std::time::Duration;

use offtake_core::lock;
use tokio::runtime::{Builder, Handle};
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::oneshot;

use crate::exit::{self, ExitError, Outcome};

/// Signals are heard on a thread of their own, which no task can hold up.
struct Watcher {
    runtime: Handle,
    stop_timeout: Duration,
}

static WATCHER: OnceLock<Watcher> = OnceLock::new();
static GRACE: Mutex<Duration> = Mutex::new(Duration::ZERO);

/// Returns the watcher's runtime, for other work that must go on whatever the tasks do.
pub fn start(stop_timeout: Duration) -> std::io::Result<Handle> {
    let runtime = Builder::new_current_thread().enable_all().build()?;
    let handle = runtime.handle().clone();
    {
        let _entered = handle.enter();
        // Once this is caught, which lasts, a write past the limit of file size returns an error.
        drop(signal(SignalKind::from_raw(nix::libc::SIGXFSZ))?);
    }
    std::thread::Builder::new()
        .name("signals".into())
        .spawn(move || runtime.block_on(std::future::pending::<()>()))?;
    let _ = WATCHER.set(Watcher { runtime: handle.clone(), stop_timeout });
    Ok(handle)
}

/// Adds the time that the worker's config gives a drain to the deadline of a stop.
pub fn allow_for_drain(grace: Duration) {
    *lock(&GRACE) = grace;
}

/// Resolves at SIGTERM, SIGHUP or SIGINT. They are caught from this call on, not from the first poll.
/// If the process then does not end in time, it is ended with code 1.
pub fn stop_requested() -> Outcome<impl Future<Output = ()>> {
    watch(true)
}

/// As `stop_requested`, or without SIGINT for a shell, where Ctrl-C ends only a statement.
pub fn watch(with_interrupt: bool) -> Outcome<impl Future<Output = ()>> {
    let Watcher { runtime, stop_timeout } = WATCHER.get().expect("main starts the watcher");
    let kinds = [
        Some(SignalKind::terminate()),
        with_interrupt.then(SignalKind::interrupt),
        hangup_would_kill().then(SignalKind::hangup),
    ];
    let _entered = runtime.enter();
    let signals: Result<Vec<_>, _> = kinds.into_iter().flatten().map(signal).collect();
    let mut signals =
        signals.map_err(|error| ExitError::Run(format!("cannot listen for signals: {error}")))?;
    let (request, requested) = oneshot::channel();
    runtime.spawn(async move {
        std::future::poll_fn(|context| {
            let has_come = signals.iter_mut().any(|signal| signal.poll_recv(context).is_ready());
            if has_come { Poll::Ready(()) } else { Poll::Pending }
        })
        .await;
        tracing::info!("stopping");
        let _ = request.send(());
        let limit = stop_timeout.saturating_add(*lock(&GRACE));
        tokio::time::sleep(limit).await;
        exit::end(Err(ExitError::Run(format!(
            "still not stopped {:.1} s after the signal, so something is stuck; what is not committed will be read again at the next start. See --stop-timeout",
            limit.as_secs_f64()
        ))));
    });
    Ok(async move { _ = requested.await })
}

/// Not under `nohup`, which a handler would undo. Only Linux tells without `unsafe`, so elsewhere
/// SIGHUP is left as it is.
fn hangup_would_kill() -> bool {
    let status = std::fs::read_to_string("/proc/self/status").unwrap_or_default();
    let ignored = status.lines().find_map(|line| line.strip_prefix("SigIgn:"));
    let ignored = ignored.and_then(|mask| u128::from_str_radix(mask.trim(), 16).ok());
    ignored.is_some_and(|mask| mask & (1 << (nix::libc::SIGHUP - 1)) == 0)
}
