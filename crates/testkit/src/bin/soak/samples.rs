//! What the worker uses, second by second, and whether that is level.

use std::fs;
use std::path::Path;
use std::time::{Duration, Instant};

use offtake_testkit::process::Process;

/// Each measure, with the rise that is allowed whatever its size.
const MEASURES: [(&str, f64); 4] =
    [("Resident MiB", 2.0), ("Descriptors", 2.0), ("Threads", 1.0), ("State KiB", 4.0)];
/// The further rise that is allowed, as a share of the middle third's mean.
const TOLERANCE: f64 = 0.05;
const ROWS: usize = 10;

type Sample = [f64; MEASURES.len()];

pub struct Samples {
    all: Vec<Sample>,
    in_a_row: usize,
    /// When the last row ended, and the worker's CPU time by then.
    row_ended: (Instant, Duration),
}

impl Samples {
    /// Prints the head of a Markdown table, whose rows follow as time passes.
    pub fn new(length: Duration) -> Self {
        println!(
            "| Up to minute | {} | CPU, % of a core |",
            MEASURES.map(|(name, _)| name).join(" | ")
        );
        println!("|---|---|---|---|---|---|");
        let in_a_row = length.as_secs() as usize / ROWS;
        Self { all: Vec::new(), in_a_row, row_ended: (Instant::now(), Duration::ZERO) }
    }

    pub fn take(&mut self, worker: &Process, state: &Path) {
        let status = fs::read_to_string(format!("/proc/{}/status", worker.id())).unwrap();
        let number = |line: &str| -> f64 {
            status.split_once(line).unwrap().1.split_whitespace().next().unwrap().parse().unwrap()
        };
        let descriptors = fs::read_dir(format!("/proc/{}/fd", worker.id())).unwrap().count();
        let state = bytes_in(state) as f64 / 1024.0;
        self.all.push([number("VmRSS:") / 1024.0, descriptors as f64, number("Threads:"), state]);
        if self.all.len().is_multiple_of(self.in_a_row) {
            let (began, used) =
                std::mem::replace(&mut self.row_ended, (Instant::now(), worker.cpu_time()));
            let cpu = 100.0 * (self.row_ended.1 - used).div_duration_f64(began.elapsed());
            let means =
                means(&self.all[self.all.len() - self.in_a_row..]).map(|mean| format!("{mean:.1}"));
            println!("| {} | {} | {cpu:.1} |", self.all.len() as f64 / 60.0, means.join(" | "));
        }
    }

    /// Compares the last third with the middle one. The first is left out, as the warm-up.
    pub fn judge(&self) -> bool {
        let third = self.all.len() / 3;
        let (middle, last) = (means(&self.all[third..2 * third]), means(&self.all[2 * third..]));
        println!("\n| Mean | Middle third | Last third | Limit | Level |\n|---|---|---|---|---|");
        let mut all_are_level = true;
        for (((name, slack), middle), last) in MEASURES.into_iter().zip(middle).zip(last) {
            let limit = middle * (1.0 + TOLERANCE) + slack;
            let verdict = if last <= limit { "Yes" } else { "No" };
            println!("| {name} | {middle:.1} | {last:.1} | {limit:.1} | {verdict} |");
            all_are_level &= last <= limit;
        }
        all_are_level
    }
}

fn means(samples: &[Sample]) -> Sample {
    std::array::from_fn(|at| {
        samples.iter().map(|sample| sample[at]).sum::<f64>() / samples.len() as f64
    })
}

/// A file may be replaced while it is looked at.
fn bytes_in(folder: &Path) -> u64 {
    let size = |entry: fs::DirEntry| match entry.metadata() {
        Ok(found) if found.is_dir() => bytes_in(&entry.path()),
        found => found.map_or(0, |file| file.len()),
    };
    fs::read_dir(folder).into_iter().flatten().flatten().map(size).sum()
}
