//! The worker under test: its tasks' statuses, and a wall clock that can be set.

use std::time::{Duration, Instant};

use offtake_core::now_millis;
use offtake_testkit::process::{Process, Sandbox};
use offtake_testkit::rest::Rest;
use offtake_testkit::{WAIT_LIMIT, services};
use serde_json::{Value, json};

pub const FILES: &[&str] = &["w.properties", "c.json"];
const CLOCK: &str = "clock";
/// It is generous, because only a failing pair spends it.
const RECOVERY_LIMIT: Duration = Duration::from_secs(300);

/// For the binary in `OFFTAKE_BINARY`, or the one that was built with the tests. libfaketime shifts
/// its wall clock by the seconds in a file, and leaves the monotonic clock alone.
pub fn sandbox() -> Sandbox {
    let sandbox = std::env::var("OFFTAKE_BINARY")
        .map_or_else(|_| crate::sandbox(), |path| Sandbox::new(&path));
    let clock = sandbox.write(CLOCK, "+0");
    sandbox
        .env("LD_PRELOAD", services::address("faketime"))
        .env("FAKETIME_TIMESTAMP_FILE", clock)
        .env("FAKETIME_CACHE_DURATION", "1")
        .env("FAKETIME_DONT_FAKE_MONOTONIC", "1")
        .env("FAKETIME_FORCE_MONOTONIC_FIX", "0")
        .env("NO_FAKE_STAT", "1")
}

/// So that a reader never meets half a file.
pub fn replace_file(sandbox: &Sandbox, name: &str, content: String) {
    std::fs::rename(sandbox.write("new", content), sandbox.path(name)).unwrap();
}

pub struct Worker {
    pub process: Process,
    rest: Rest,
}

impl Worker {
    pub async fn start(sandbox: &Sandbox) -> Self {
        let mut process =
            sandbox.spawn(&[&["standalone", "--listen", "127.0.0.1:0"], FILES].concat());
        let rest = Rest::of(&mut process).await;
        // libfaketime keeps these for child processes, and a killed worker would leave them behind.
        for name in ["faketime_shm", "sem.faketime_sem"] {
            let _ = std::fs::remove_file(format!("/dev/shm/{name}_{}", process.id()));
        }
        Self { process, rest }
    }

    /// The statuses of its tasks, as text. None may have failed.
    pub async fn statuses(&self) -> String {
        let request = self.rest.request("GET /connectors?expand=status").timeout(WAIT_LIMIT);
        let answer = async { request.send().await?.text().await };
        let statuses =
            answer.await.unwrap_or_else(|error| panic!("{error}\n{}", self.last_words()));
        assert!(
            !statuses.contains(r#""FAILED""#),
            "a task failed: {statuses}\n{}",
            self.last_words()
        );
        statuses
    }

    /// Fails as soon as a task does. It looks less and less often, since looking costs CPU.
    pub async fn until(&self, what: &str, mut condition: impl AsyncFnMut() -> bool) {
        let began = Instant::now();
        while !condition().await {
            let statuses = self.statuses().await;
            assert!(
                began.elapsed() < RECOVERY_LIMIT,
                "never saw {what}: {statuses}\n{}",
                self.last_words()
            );
            let pause =
                (began.elapsed() / 4).clamp(Duration::from_millis(100), Duration::from_secs(2));
            tokio::time::sleep(pause).await;
        }
    }

    pub async fn has_every_task_delivered(&self) -> bool {
        let metrics = self.rest.get("/metrics").await;
        let is_none = |line: &str| {
            line.starts_with("offtake_records_committed_total{") && line.ends_with(" 0")
        };
        !metrics.as_str().unwrap().lines().any(is_none)
    }

    /// Returns once the worker's own clock is so far from the true time.
    pub async fn set_clock(&self, sandbox: &Sandbox, seconds: i64) {
        replace_file(sandbox, CLOCK, format!("{seconds:+}"));
        let is_set = async || (self.time().await - now_millis() - seconds * 1000).abs() < 60_000;
        self.until("the step of the clock", is_set).await;
    }

    /// The API tells when a logger's level was set.
    async fn time(&self) -> i64 {
        self.rest.ok("PUT /admin/loggers/clock", json!({"level": "INFO"})).await;
        let logger: Value = self.rest.get("/admin/loggers/clock").await;
        logger["last_modified"].as_i64().unwrap()
    }

    fn last_words(&self) -> String {
        let log = self.process.stderr();
        let lines: Vec<_> = log.lines().filter(|line| !line.contains("bad record")).collect();
        lines[lines.len().saturating_sub(12)..].join("\n")
    }
}
