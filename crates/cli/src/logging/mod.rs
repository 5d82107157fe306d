//! Logs, on stderr: limited in rate, masked, and never waited for.

pub mod limit;

use std::backtrace::{Backtrace, BacktraceStatus};
use std::io::{self, IsTerminal};

use chrono::{SecondsFormat, Utc};
use offtake_api::Loggers;
use offtake_core::secrets::mask;
use serde_json::{Value, json};
use tracing::level_filters::LevelFilter;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;
use tracing_subscriber::{fmt, reload};

use self::limit::RateLimit;
use crate::exit::tell;
use crate::stderr;

/// `OFFTAKE_LOG` sets the level of our own crates only, since the SDKs log request headers. Without
/// it, `default_level` does.
pub fn start(
    as_json: bool,
    lines_a_minute: u64,
    default_level: Option<LevelFilter>,
) -> io::Result<Loggers> {
    stderr::start(move |dropped| gap(dropped, as_json))?;
    // The standard hook writes to stderr itself, and would wait for its reader.
    std::panic::set_hook(Box::new(|panic| {
        let (thread, trace) = (std::thread::current(), Backtrace::capture());
        tell(format!("thread '{}' {panic}", thread.name().unwrap_or_default()));
        if trace.status() == BacktraceStatus::Captured {
            tell(trace);
        }
    }));
    let level = std::env::var("OFFTAKE_LOG")
        .ok()
        .and_then(|level| level.trim().parse().ok())
        .or(default_level)
        .unwrap_or(LevelFilter::INFO);
    let (filter, handle) = reload::Layer::new(Targets::new().with_target("offtake", level));
    let lines = fmt::layer()
        .with_target(false)
        .with_writer(move || LineWriter { as_json })
        .log_internal_errors(false);
    let lines = match as_json {
        true => lines.json().flatten_event(true).with_span_list(false).boxed(),
        false => lines.with_ansi(io::stderr().is_terminal()).boxed(),
    };
    tracing_subscriber::registry()
        .with(filter)
        .with(RateLimit { lines_a_minute })
        .with(lines)
        .init();
    Ok(Loggers::new(
        level,
        Box::new(move |levels| _ = handle.reload(Targets::new().with_targets(levels))),
    ))
}

/// The subscriber hands it each line in one call.
struct LineWriter {
    as_json: bool,
}

impl io::Write for LineWriter {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        // Masked as text, a JSON line could lose a quote.
        let object = self.as_json.then(|| serde_json::from_slice(bytes).ok()).flatten();
        stderr::push(match object {
            Some(mut object) => {
                mask_strings(&mut object);
                format!("{object}\n")
            }
            None => format!("{}\n", mask(String::from_utf8_lossy(bytes).trim_end_matches('\n'))),
        });
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

fn mask_strings(value: &mut Value) {
    match value {
        Value::String(text) => *text = mask(text).into_owned(),
        Value::Object(members) => members.values_mut().for_each(mask_strings),
        _ => {}
    }
}

/// It is written where the lines are missing, so it cannot go through the queue as they do.
fn gap(dropped: u64, as_json: bool) -> String {
    let now = Utc::now().to_rfc3339_opts(SecondsFormat::Micros, true);
    let message = "dropped lines, because stderr was not being read";
    if as_json {
        let line =
            json!({"timestamp": now, "level": "WARN", "message": message, "dropped": dropped});
        format!("{line}\n")
    } else {
        format!("{now}  WARN {message} dropped={dropped}\n")
    }
}
