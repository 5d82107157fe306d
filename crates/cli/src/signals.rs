//! The signals that ask for a clean stop.

use tokio::signal::unix::{SignalKind, signal};

use crate::exit::{ExitError, Outcome};

/// Resolves at SIGTERM or SIGINT. They are caught from this call on, not from the first poll.
pub fn stop_requested() -> Outcome<impl Future<Output = ()>> {
    let listen = |kind| {
        signal(kind).map_err(|error| ExitError::Run(format!("cannot listen for signals: {error}")))
    };
    let (mut terminate, mut interrupt) =
        (listen(SignalKind::terminate())?, listen(SignalKind::interrupt())?);
    Ok(async move {
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
        tracing::info!("stopping");
    })
}
