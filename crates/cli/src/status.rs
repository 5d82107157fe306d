//! `offtake status`.

use std::io::IsTerminal;
use std::time::{Duration, Instant};

use offtake_api::StatusRow;
use serde_json::json;

use crate::exit::{Outcome, print};
use crate::table;

/// The time over which a rate is measured.
const INTERVAL: Duration = Duration::from_secs(1);
const CLEAR_SCREEN: &str = "\x1b[H\x1b[2J";

#[derive(clap::Args)]
pub struct Args {
    /// The worker's REST API
    #[arg(long, value_name = "URL", default_value = "http://127.0.0.1:8083")]
    worker: String,
    /// Print a JSON array
    #[arg(long)]
    json: bool,
    /// Keep printing, once a second
    #[arg(long)]
    watch: bool,
}

pub async fn run(args: Args) -> Outcome {
    let worker = crate::flags::worker_client(&args.worker)?;
    let sample =
        async || worker.report::<Vec<StatusRow>>("status").await.map(|rows| (rows, Instant::now()));
    let (mut earlier, mut since) = sample().await?;
    loop {
        tokio::time::sleep(INTERVAL).await;
        let (rows, now) = sample().await?;
        let rate = |row: &StatusRow| {
            let before = earlier.iter().find(|before| {
                (&before.connector, before.task_id) == (&row.connector, row.task_id)
            })?;
            let records =
                row.progress.as_ref()?.records.checked_sub(before.progress.as_ref()?.records)?;
            Some((records as f64 / (now - since).as_secs_f64()).round() as u64)
        };
        if args.json {
            let with_rate = |row| {
                let mut shown = json!(row);
                shown["records_per_second"] = json!(rate(row));
                shown
            };
            print(json!(rows.iter().map(with_rate).collect::<Vec<_>>()).to_string())?;
        } else {
            let header = [
                "CONNECTOR",
                "TASK",
                "STATE",
                "WORKER",
                "RECORDS",
                "PER SECOND",
                "SKIPPED",
                "LAG",
                "LAST ERROR",
            ];
            let clear =
                if args.watch && std::io::stdout().is_terminal() { CLEAR_SCREEN } else { "" };
            print(
                clear.to_owned()
                    + &table::render(&header, rows.iter().map(|row| cells(row, rate(row)))),
            )?;
        }
        if !args.watch {
            return Ok(());
        }
        (earlier, since) = (rows, now);
    }
}

fn cells(row: &StatusRow, rate: Option<u64>) -> Vec<String> {
    let number = |value: Option<u64>| value.map_or_else(String::new, |value| value.to_string());
    let progress = row.progress.as_ref();
    let furthest =
        progress.and_then(|progress| progress.lag_ms.iter().max_by_key(|(_, lag)| **lag));
    let lag = furthest.map(|(partition, lag)| {
        if *lag == 0 { "0 s".into() } else { format!("{} ({partition})", seconds(*lag)) }
    });
    vec![
        row.connector.clone(),
        number(row.task_id.map(u64::from)),
        format!("{:?}", row.state).to_uppercase(),
        row.worker_id.clone(),
        number(progress.map(|progress| progress.records)),
        number(rate),
        number(progress.map(|progress| progress.skipped)),
        lag.unwrap_or_default(),
        // It may quote a remote server, which must not get to steer the terminal.
        row.error
            .as_deref()
            .unwrap_or_default()
            .replace(|c: char| c.is_control() && c != '\n', " "),
    ]
}

pub fn seconds(millis: i64) -> String {
    format!("{:.1} s", millis as f64 / 1000.0)
}
