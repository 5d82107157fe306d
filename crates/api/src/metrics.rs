//! `/metrics`, in Prometheus's text format.

use std::fmt::{Display, Write};

use axum::http::header;
use axum::response::IntoResponse;
use offtake_core::cluster::State;
use offtake_core::{Counter, Monitor};
use offtake_runtime::{Task, TaskState};

use crate::Ready;

type Read = fn(&Monitor) -> &Counter;

const COUNTERS: [(&str, &str, Read); 8] = [
    ("records_read_total", "Records read from the source.", |monitor| &monitor.records_in),
    ("read_bytes_total", "Payload bytes read from the source.", |monitor| &monitor.bytes_in),
    ("records_committed_total", "Records confirmed by the destination, or skipped.", |monitor| {
        &monitor.records_out
    }),
    ("written_bytes_total", "Encoded bytes confirmed by the destination.", |monitor| {
        &monitor.bytes_out
    }),
    ("retries_total", "Failed attempts that were repeated.", |monitor| &monitor.retries),
    ("throttles_total", "Calls that the service throttled.", |monitor| &monitor.throttles),
    ("records_skipped_total", "Bad records that were skipped.", |monitor| &monitor.skipped),
    ("gaps_total", "Stretches of lost data that were passed over.", |monitor| &monitor.gaps),
];
const STATES: [&str; 5] = ["running", "retrying", "paused", "failed", "ended"];

/// The samples of one metric must stand together, so each is gathered apart.
#[derive(Default)]
struct Exposition(Vec<(&'static str, String)>);

impl Exposition {
    fn family(&mut self, name: &'static str, kind: &str, help: &str) -> Family<'_> {
        let index = self.0.iter().position(|(known, _)| *known == name).unwrap_or_else(|| {
            self.0.push((
                name,
                format!("# HELP offtake_{name} {help}\n# TYPE offtake_{name} {kind}\n"),
            ));
            self.0.len() - 1
        });
        Family { name, text: &mut self.0[index].1 }
    }

    fn add_task(&mut self, connector: &str, task: &Task) {
        let labels = format!("{},{}", label("connector", connector), label("task", task.id));
        let with = |name, value: &dyn Display| format!("{labels},{}", label(name, value));
        for (name, help, read) in COUNTERS {
            self.family(name, "counter", help).add("", &labels, read(&task.monitor).get());
        }
        self.family(
            "budget_used_bytes",
            "gauge",
            "The part of the task's budget that is reserved.",
        )
        .add("", &labels, task.budget.in_use());
        self.family("budget_limit_bytes", "gauge", "The task's budget.").add(
            "",
            &labels,
            task.budget_limit,
        );
        for (partition, millis) in task.monitor.lags() {
            let mut lag = self.family(
                "partition_lag_seconds",
                "gauge",
                "How far a partition is behind its newest record.",
            );
            lag.add("", &with("partition", &partition), millis as f64 / 1000.0);
        }
        let current = match task.state() {
            TaskState::Running if task.monitor.trouble().is_some() => "retrying",
            TaskState::Running => "running",
            TaskState::Paused => "paused",
            TaskState::Failed(_) => "failed",
            TaskState::CaughtUp | TaskState::Stopped => "ended",
        };
        let mut states = self.family("task_state", "gauge", "1 for the state that the task is in.");
        STATES
            .iter()
            .for_each(|state| states.add("", &with("state", state), u8::from(*state == current)));

        let mut commits = self.family(
            "commit_duration_seconds",
            "histogram",
            "The time from handing records over to their receipt.",
        );
        let times = task.monitor.commit_times.snapshot();
        for (bound, count) in &times.buckets {
            commits.add("_bucket", &with("le", &bound.as_secs_f64()), count);
        }
        commits.add("_bucket", &with("le", &"+Inf"), times.count);
        commits.add("_sum", &labels, times.sum.as_secs_f64());
        commits.add("_count", &labels, times.count);
    }
}

struct Family<'a> {
    name: &'static str,
    text: &'a mut String,
}

impl Family<'_> {
    fn add(&mut self, suffix: &str, labels: &str, value: impl Display) {
        // Writing to a String cannot fail.
        let _ = writeln!(self.text, "offtake_{}{suffix}{{{labels}}} {value}", self.name);
    }
}

fn label(name: &str, value: impl Display) -> String {
    format!(
        "{name}=\"{}\"",
        value.to_string().replace('\\', "\\\\").replace('"', "\\\"").replace('\n', "\\n")
    )
}

pub async fn scrape(Ready(herder): Ready) -> impl IntoResponse {
    let mut exposition = Exposition::default();
    herder.inspect(|connector, task| exposition.add_task(connector, task));
    for ((connector, _), status) in
        herder.view().borrow().statuses.iter().filter(|((_, task), _)| task.is_none())
    {
        let mut failed = exposition.family(
            "connector_failed",
            "gauge",
            "1 for a connector whose config cannot be started.",
        );
        failed.add("", &label("connector", connector), u8::from(status.state == State::Failed));
    }
    let text: String = exposition.0.into_iter().map(|(_, text)| text).collect();
    ([(header::CONTENT_TYPE, "text/plain; version=0.0.4")], text)
}
