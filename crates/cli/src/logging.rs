//! Logs, on stderr.

use std::io::IsTerminal;

use offtake_api::Loggers;
use tracing::level_filters::LevelFilter;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;
use tracing_subscriber::{fmt, reload};

/// `OFFTAKE_LOG` sets the level of our own crates only, since the SDKs log request headers.
pub fn start(as_json: bool) -> Loggers {
    let level = std::env::var("OFFTAKE_LOG")
        .ok()
        .and_then(|level| level.trim().parse().ok())
        .unwrap_or(LevelFilter::INFO);
    let (filter, handle) = reload::Layer::new(Targets::new().with_target("offtake", level));
    let lines =
        fmt::layer().with_target(false).with_writer(std::io::stderr).log_internal_errors(false);
    let lines = match as_json {
        true => lines.json().flatten_event(true).with_span_list(false).boxed(),
        false => lines.with_ansi(std::io::stderr().is_terminal()).boxed(),
    };
    tracing_subscriber::registry().with(filter).with(lines).init();
    Loggers::new(
        level,
        Box::new(move |levels| _ = handle.reload(Targets::new().with_targets(levels))),
    )
}
