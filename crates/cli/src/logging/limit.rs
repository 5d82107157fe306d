//! Limits how often each task may log each message, and counts what it leaves out.

use std::collections::HashMap;
use std::fmt::Debug;
use std::sync::{LazyLock, Mutex};
use std::time::{Duration, Instant};

use offtake_core::lock;
use tracing::callsite::Identifier;
use tracing::field::{Field, Visit};
use tracing::span::{Attributes, Id};
use tracing::{Event, Level, Subscriber};
use tracing_subscriber::layer::{Context, Layer};
use tracing_subscriber::registry::LookupSpan;

const WINDOW: Duration = Duration::from_secs(60);
const REPORT_INTERVAL: Duration = Duration::from_secs(5);
const LONGEST_EXAMPLE: usize = 200;

/// By the place in the code that logs, and on whose behalf. It holds only the last minute's.
static WINDOWS: LazyLock<Mutex<HashMap<(Identifier, Speaker), Window>>> =
    LazyLock::new(Mutex::default);

/// Empty for the worker itself.
#[derive(Clone, Default, PartialEq, Eq, Hash)]
struct Speaker {
    connector: Option<String>,
    task: Option<u64>,
}

impl Visit for Speaker {
    fn record_str(&mut self, field: &Field, value: &str) {
        if field.name() == "connector" {
            self.connector = Some(value.to_owned());
        }
    }

    fn record_u64(&mut self, field: &Field, value: u64) {
        if field.name() == "id" {
            self.task = Some(value);
        }
    }

    fn record_debug(&mut self, _: &Field, _: &dyn Debug) {}
}

struct Window {
    began: Instant,
    level: Level,
    logged: u64,
    /// Since the last report.
    left_out: u64,
    /// The first message of those.
    example: String,
}

impl Visit for Window {
    fn record_debug(&mut self, field: &Field, value: &dyn Debug) {
        if field.name() == "message" {
            self.example = format!("{value:?}");
        }
    }
}

pub struct RateLimit {
    /// 0 is no limit.
    pub lines_a_minute: u64,
}

impl<S: Subscriber + for<'a> LookupSpan<'a>> Layer<S> for RateLimit {
    fn on_new_span(&self, attributes: &Attributes<'_>, id: &Id, context: Context<'_, S>) {
        let mut speaker = Speaker::default();
        attributes.record(&mut speaker);
        if let Some(span) = context.span(id).filter(|_| speaker.connector.is_some()) {
            span.extensions_mut().insert(speaker);
        }
    }

    fn event_enabled(&self, event: &Event<'_>, context: Context<'_, S>) -> bool {
        let metadata = event.metadata();
        if self.lines_a_minute == 0 || metadata.target() == module_path!() {
            return true;
        }
        let mut spans = context.event_scope(event).into_iter().flatten();
        let speaker = spans.find_map(|span| span.extensions().get::<Speaker>().cloned());
        let speaker = speaker.unwrap_or_else(|| {
            let mut named = Speaker::default();
            event.record(&mut named);
            Speaker { task: None, ..named }
        });
        let mut windows = lock(&WINDOWS);
        let window = windows.entry((metadata.callsite(), speaker)).or_insert_with(|| Window {
            began: Instant::now(),
            level: *metadata.level(),
            logged: 0,
            left_out: 0,
            example: String::new(),
        });
        if window.logged < self.lines_a_minute {
            window.logged += 1;
            return true;
        }
        if window.left_out == 0 {
            event.record(window);
        }
        window.left_out += 1;
        false
    }
}

pub async fn keep_reporting() {
    loop {
        tokio::time::sleep(REPORT_INTERVAL).await;
        report();
    }
}

/// Logs how many lines have been left out since the last call, and forgets the windows that are over.
pub fn report() {
    // Held while it logs, so that an exit cannot come between taking a count and queueing its line.
    let mut windows = lock(&WINDOWS);
    windows.retain(|(_, speaker), window| {
        let left_out = std::mem::take(&mut window.left_out);
        if left_out > 0 {
            let (connector, id) = (speaker.connector.as_deref(), speaker.task);
            // Masked first, since half a secret would not be known for one.
            let example = offtake_core::secrets::mask(&window.example);
            let example = &example[..example.floor_char_boundary(LONGEST_EXAMPLE)];
            if window.level == Level::ERROR {
                tracing::error!(connector, id, left_out, "too many lines like: {example}");
            } else {
                tracing::warn!(connector, id, left_out, "too many lines like: {example}");
            }
        }
        window.began.elapsed() < WINDOW
    });
}
