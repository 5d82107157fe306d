//! A standalone worker's state folder, Connect's offsets file, and connectors made over REST.

use offtake_testkit::orders::{self, Audit};
use offtake_testkit::process::Process;
use offtake_testkit::rest::Rest;
use serde_json::json;

use super::installation::{AFTER, BEFORE, Installation, to_file};

const FILES: &[&str] = &["w.properties", "c.json"];

async fn resumes_from(fixture: &str, worker: &str) {
    if let Some(release) = Installation::released(fixture).await {
        release.sandbox.write("w.properties", worker);
        release.sandbox.write_json("c.json", &release.connector(to_file("out.jsonl")));
        release.sandbox.catch_up(FILES).await.success();
        let listed = release.sandbox.run(&["offsets", "--json"]).await.success();
        release.save("offsets.txt", &listed.stdout());
        release.save_folder();
    }
    let today = Installation::today(fixture).await;
    today.restore_folder();
    let listed = today.sandbox.run(&["offsets", "--json"]).await.success();
    assert_eq!(listed.stdout(), today.load("offsets.txt"));
    today.sandbox.catch_up(FILES).await.success();
    Audit::of(0..AFTER, orders::ids(&today.sandbox.read("out.jsonl"))).assert_exactly_once();
}

#[tokio::test(flavor = "multi_thread")]
async fn a_state_folder() {
    resumes_from("state-folder", "offset.flush.interval.ms=500").await;
}

#[tokio::test(flavor = "multi_thread")]
async fn connects_offsets_file() {
    resumes_from("offsets-file", "offset.storage.file.filename=connect.offsets").await;
}

async fn serve(installation: &Installation) -> (Process, Rest) {
    let arguments = ["standalone", "w.properties", "--listen", "127.0.0.1:0"];
    let mut worker = installation.sandbox.spawn(&arguments);
    let rest = Rest::of(&mut worker).await;
    (worker, rest)
}

async fn until_written(worker: &mut Process, installation: &Installation, count: u64) {
    let lines = || installation.sandbox.read("out.jsonl").matches('\n').count() as u64;
    worker.until("the orders", async |_| lines() >= count).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn connectors_made_over_rest() {
    let names = ["orders", "paused", "stopped"];
    if let Some(release) = Installation::released("rest-connectors").await {
        release.sandbox.write("w.properties", "rest.allowed.paths=.");
        let (mut worker, rest) = serve(&release).await;
        rest.create("orders", release.connector(to_file("out.jsonl"))).await;
        for name in ["paused", "stopped"] {
            let config = release.connector(json!({"name": name}));
            let body = json!({"name": name, "config": config, "initial_state": name});
            rest.ok("POST /connectors", body).await;
        }
        until_written(&mut worker, &release, BEFORE).await;
        for name in names {
            let config = rest.get(&format!("/connectors/{name}/config")).await;
            release.save(&format!("{name}.json"), &config.to_string());
        }
        worker.terminate().await.success();
        release.save_folder();
    }
    let today = Installation::today("rest-connectors").await;
    today.restore_folder();
    let (mut worker, rest) = serve(&today).await;
    assert_eq!(rest.get("/connectors").await, json!(names));
    for name in names {
        let config = rest.get(&format!("/connectors/{name}/config")).await;
        assert_eq!(config.to_string(), today.load(&format!("{name}.json")));
    }
    rest.until_state("paused", "PAUSED", 1).await;
    rest.until_state("stopped", "STOPPED", 0).await;
    until_written(&mut worker, &today, AFTER).await;
    assert_eq!(worker.terminate().await.success().stdout(), "");
    Audit::of(0..AFTER, orders::ids(&today.sandbox.read("out.jsonl"))).assert_exactly_once();
}
