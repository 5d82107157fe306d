//! The release's commands, flags, config keys, metrics and routes are all still there.

use std::collections::BTreeSet;

use offtake_testkit::process::Process;
use offtake_testkit::rest::Rest;
use regex::Regex;
use serde_json::json;

use super::installation::Installation;

/// Every route of the release. Requests go in this order, so the connector is deleted last.
const ROUTES: &str = "
    GET /, GET /health, GET /metrics, GET /ui,
    GET /admin/loggers, GET /admin/loggers/root, PUT /admin/loggers/root,
    GET /connector-plugins, GET /connector-plugins/KinesisSourceConnector/config,
    PUT /connector-plugins/KinesisSourceConnector/config/validate,
    GET /offtake/offsets, GET /offtake/status, POST /offtake/shape, POST /offtake/preview,
    GET /offtake/connectors/orders, GET /offtake/connectors/orders/dead-letters,
    GET /connectors, POST /connectors, GET /connectors/orders, GET /connectors/orders/status,
    GET /connectors/orders/config, PUT /connectors/orders/config, PATCH /connectors/orders/config,
    GET /connectors/orders/tasks, GET /connectors/orders/tasks/0/status,
    POST /connectors/orders/tasks/0/restart, POST /connectors/orders/restart,
    GET /connectors/orders/topics, PUT /connectors/orders/topics/reset,
    PUT /connectors/orders/pause, PUT /connectors/orders/resume, PUT /connectors/orders/stop,
    GET /connectors/orders/offsets, PATCH /connectors/orders/offsets,
    DELETE /connectors/orders/offsets, DELETE /connectors/orders";

/// Each command with each of its flags, as `--help` lists them.
async fn commands(installation: &Installation) -> BTreeSet<String> {
    let flag = Regex::new(r"(?m)^ +(?:(-\w), )?(--[\w-]+)").unwrap();
    let subcommand = Regex::new(r"(?m)^  ([a-z][\w-]+)  ").unwrap();
    let (mut found, mut unvisited) = (BTreeSet::new(), vec!["offtake".to_owned()]);
    while let Some(command) = unvisited.pop() {
        let arguments: Vec<_> = command.split(' ').skip(1).chain(["--help"]).collect();
        let help = installation.sandbox.run(&arguments).await.success().stdout();
        for names in flag.captures_iter(&help) {
            let names = names.iter().skip(1).flatten();
            found.extend(names.map(|name| format!("{command} {}", name.as_str())));
        }
        for name in subcommand.captures_iter(&help).filter(|name| &name[1] != "help") {
            unvisited.push(format!("{command} {}", &name[1]));
        }
    }
    found
}

/// Each name and alias in the reference, with the values of those that take only a few.
async fn keys(installation: &Installation) -> BTreeSet<String> {
    let reference = installation.sandbox.run(&["reference"]).await.success().stdout();
    let mut found = BTreeSet::new();
    for row in reference.lines().filter_map(|line| line.strip_prefix("| `")) {
        let cells: Vec<_> = row.split(" | ").collect();
        for name in cells[0].trim_end_matches('`').split("`<br>`") {
            found.insert(name.to_owned());
            if cells[1].contains(", ") {
                found.extend(cells[1].split(", ").map(|value| format!("{name}={value}")));
            }
        }
    }
    found
}

/// Each series that a connector at rest has, with its labels.
async fn metrics(installation: &Installation) -> BTreeSet<String> {
    let (_worker, rest) = serve(installation).await;
    let series = async || -> BTreeSet<String> {
        let page = rest.get("/metrics").await;
        let samples = page.as_str().unwrap().lines().filter(|line| !line.starts_with('#'));
        samples.map(|sample| sample.rsplit_once(' ').unwrap().0.to_owned()).collect()
    };
    let lags = async || series().await.iter().filter(|name| name.contains("_lag_")).count();
    offtake_testkit::until("both shards' lags", async || lags().await == 2).await;
    series().await
}

async fn serve(installation: &Installation) -> (Process, Rest) {
    installation.sandbox.write_json("c.json", &installation.connector(json!({})));
    let mut worker =
        installation.sandbox.spawn(&["standalone", "c.json", "--listen", "127.0.0.1:0"]);
    let rest = Rest::of(&mut worker).await;
    rest.until_state("orders", "RUNNING", 1).await;
    (worker, rest)
}

async fn assert_kept(fixture: &str, list: impl AsyncFn(&Installation) -> BTreeSet<String>) {
    if let Some(release) = Installation::released(fixture).await {
        let names = list(&release).await.into_iter().map(|name| name + "\n");
        release.save("names.txt", &names.collect::<String>());
    }
    let today = Installation::today(fixture).await;
    let (released, present) = (today.load("names.txt"), list(&today).await);
    let missing: Vec<_> = released.lines().filter(|name| !present.contains(*name)).collect();
    assert!(!released.is_empty() && missing.is_empty(), "{missing:#?}");
}

#[tokio::test(flavor = "multi_thread")]
async fn commands_and_flags() {
    assert_kept("commands", commands).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn config_keys() {
    assert_kept("keys", keys).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn metric_names() {
    assert_kept("metrics", metrics).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn routes() {
    // A request with no body may be refused, but by its route, and with the status of the release.
    assert_kept("routes", async |installation| {
        let (_worker, rest) = serve(installation).await;
        let mut answers = BTreeSet::new();
        for route in ROUTES.split(',').map(str::trim) {
            let status = rest.request(route).send().await.unwrap().status().as_u16();
            assert!(![404, 405].contains(&status), "{route}: {status}");
            answers.insert(format!("{route} {status}"));
        }
        answers
    })
    .await;
}
