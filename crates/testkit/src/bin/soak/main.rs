//! Runs one worker for a long time under resharding, connector churn and bad records, and checks
//! that what it uses stays level. Run it with `scripts/chaos soak`.

mod churn;
mod samples;
mod steady;

use std::process::ExitCode;
use std::time::Duration;

use offtake_testkit::process::Sandbox;
use offtake_testkit::rest::Rest;
use offtake_testkit::services;
use tokio::time::{Instant, sleep, sleep_until};

use self::churn::Churn;
use self::samples::Samples;
use self::steady::Steady;

const USAGE: &str = "usage: OFFTAKE_BINARY=PATH soak MINUTES";

#[tokio::main(flavor = "multi_thread", worker_threads = 1)]
async fn main() -> ExitCode {
    let minutes = std::env::args().nth(1).and_then(|text| text.parse().ok());
    let length = Duration::from_mins(minutes.expect(USAGE));
    let sandbox = Sandbox::new(&std::env::var("OFFTAKE_BINARY").expect(USAGE));
    let properties = format!(
        "bootstrap.servers={}\nrest.allowed.paths={}\n",
        services::address("kafka"),
        sandbox.path("").display()
    );
    sandbox.write("w.properties", properties);
    let mut worker = sandbox.spawn(&["standalone", "--listen", "127.0.0.1:0", "w.properties"]);
    let rest = Rest::of(&mut worker).await;
    let mut steady = Steady::start(&sandbox, &rest, length).await;
    let churn = Churn::new(&sandbox, &rest, &steady.kinesis).await;

    let (began, mut samples) = (Instant::now(), Samples::new(length));
    let feeding = async {
        for second in 1..=length.as_secs() {
            sleep_until(began + Duration::from_secs(second)).await;
            steady.feed(second);
            samples.take(&worker, &sandbox.path("offtake-state"));
            assert_none_failed(&rest).await;
        }
    };
    let mut rounds = 0;
    // The churn ends with the feeding, or its last connector would wait for records in vain.
    tokio::select! {
        () = feeding => {}
        () = churn.run(&mut rounds) => {}
    }
    while !steady.has_caught_up() && began.elapsed() < length + offtake_testkit::WAIT_LIMIT {
        sleep(Duration::from_millis(500)).await;
    }
    assert_none_failed(&rest).await;
    let log = worker.terminate().await.success().stderr;
    let errors: Vec<_> = log.lines().filter(|line| line.contains(" ERROR ")).collect();

    let is_level = samples.judge();
    let is_whole = steady.audit().await;
    println!("{rounds} other connectors came and went. The log has {} errors.", errors.len());
    errors.iter().for_each(|line| println!("{line}"));
    if is_level && is_whole && errors.is_empty() { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}

async fn assert_none_failed(rest: &Rest) {
    let statuses = rest.get("/connectors?expand=status").await.to_string();
    assert!(!statuses.contains(r#""FAILED""#), "a task failed: {statuses}");
}
