//! The systemd unit.

use offtake_testkit::cluster::Cluster;
use offtake_testkit::rest::Rest;
use offtake_testkit::services::{self, repository};
use tokio::process::Command;

use crate::sandbox;

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs deployment and kafka"]
async fn systemd_accepts_the_unit_and_its_command_starts_a_worker() {
    let unit = std::fs::read_to_string(repository().join("deploy/offtake.service")).unwrap();
    // The check looks for the program.
    let unit = unit.replace("/usr/local/bin/offtake", env!("CARGO_BIN_EXE_offtake"));
    let cluster =
        Cluster::new(sandbox(), &services::address("kafka"), "listeners=http://127.0.0.1:0");
    let verdict = Command::new(services::address("systemd_analyze"))
        .args(["verify", "--recursive-errors=no"])
        .arg(cluster.sandbox.write("offtake.service", &unit))
        .output()
        .await
        .unwrap();
    // A misspelt setting is only a warning.
    assert_eq!(String::from_utf8_lossy(&verdict.stderr), "");
    assert!(verdict.status.success());

    let start = format!("ExecStart={} ", env!("CARGO_BIN_EXE_offtake"));
    let arguments = unit.lines().find_map(|line| line.strip_prefix(&start)).unwrap();
    let arguments = arguments.replace("/etc/offtake/worker.properties", "w.properties");
    let mut worker = cluster.sandbox.spawn(&arguments.split(' ').collect::<Vec<_>>());
    Rest::of(&mut worker).await;
    // Any other code would make a clean stop count as a failure.
    worker.terminate().await.success();
}
