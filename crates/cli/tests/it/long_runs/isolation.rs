//! A connector harms only itself.

use std::process::Stdio;

use offtake_testkit::kafka::Topic;
use offtake_testkit::kinesis::Stream;
use offtake_testkit::orders::{self, Audit};
use offtake_testkit::pubsub::Subscription;
use offtake_testkit::pubsub::fake::FakeSubscription;
use offtake_testkit::rest::Rest;
use offtake_testkit::{eventually, merged, until};
use serde_json::{Value, json};

use crate::api::serving;
use crate::{ALONE, sandbox, with_connector};

const MIB: f64 = (1 << 20) as f64;

/// The values of the metric's series whose labels hold `labels`.
async fn series(rest: &Rest, metric: &str, labels: &str) -> Vec<f64> {
    let page = rest.get("/metrics").await;
    let lines = page.as_str().unwrap().lines();
    let own = lines.filter(|line| line.starts_with(metric) && line.contains(labels));
    own.map(|line| line.rsplit(' ').next().unwrap().parse().unwrap()).collect()
}

fn rows(set: &str) -> Value {
    json!({"input.format": "json", "input.format.update_format": "raw", "output.format.update_format": "raw", "row.fields": "%", "row.set": set})
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs kafka"]
async fn tasks_that_backtrack_hold_up_neither_another_connector_nor_health_nor_sigterm() {
    let (slow, other) = (Stream::local(2).await, Stream::local(1).await);
    slow.put_orders(0..2000).await;
    let sandbox = sandbox().env("TOKIO_WORKER_THREADS", "2");
    sandbox.write(
        "w.properties",
        Topic::shared(1).await.worker("task.shutdown.graceful.timeout.ms=200"),
    );
    let (mut worker, rest) = serving(&sandbox, &["w.properties"]).await;
    let router = json!({
        "tasks.max": 2,
        "kafka.topic": "a".repeat(40),
        "errors.tolerance": "all",
        "value.converter": "org.apache.kafka.connect.json.JsonConverter",
        "key.converter": "org.apache.kafka.connect.json.JsonConverter",
        "transforms": "route",
        "transforms.route.type": "org.apache.kafka.connect.transforms.RegexRouter",
        "transforms.route.regex": r"(a*)*\1b",
        "transforms.route.replacement": "b",
    });
    rest.create("slow", slow.connector(router)).await;
    until("both tasks to have records", async || {
        let read = series(&rest, "offtake_records_read", r#""slow""#).await;
        read.len() == 2 && read.iter().all(|records| *records > 0.0)
    })
    .await;

    rest.create("other", other.connector(json!({"destination.type": "stdout"}))).await;
    other.put_orders(0..5).await;
    worker.until_printed(5).await;
    assert!(rest.is_healthy().await);
    let skipped: f64 = series(&rest, "offtake_records_skipped", r#""slow""#).await.iter().sum();
    assert!(skipped < 2000.0, "the pattern was not slow");
    worker.terminate().await.failure(1, &["still unconfirmed"]);
}

#[tokio::test(flavor = "multi_thread")]
async fn records_that_expand_are_charged_to_the_budget_and_wait_for_the_destination() {
    let stream = Stream::local(1).await;
    stream.put_orders(0..300).await;
    let padded =
        merged(rows("padding = LPAD('', 16000000, 'x')"), json!({"task.buffer.bytes": 64 << 20}));
    let sandbox = with_connector(&stream.connector(padded));
    let mut command = sandbox.command(&["standalone", "--listen", "127.0.0.1:0", "c.json"]);
    // Nothing reads its output, so no record is ever confirmed.
    command.stdout(Stdio::piped()).stderr(std::fs::File::create(sandbox.path("log")).unwrap());
    let _worker = tokio::process::Command::from(command).kill_on_drop(true).spawn().unwrap();
    let rest = eventually("the API's address", async || {
        Some(Rest::new(sandbox.read("log").split_once("REST API at ")?.1.split_once('\n')?.0))
    })
    .await;
    until("its health", async || rest.is_healthy().await).await;

    let used =
        async || series(&rest, "offtake_budget_used_bytes", "").await.iter().sum::<f64>() / MIB;
    until("the budget to fill", async || used().await > 64.0).await;
    // All 300 rows would be charged 9 GiB. One row is charged 31 MiB.
    assert!(used().await < 64.0 + 32.0, "{}", used().await);
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs pubsub"]
async fn a_batch_that_is_passed_on_in_parts_is_delivered_and_acknowledged_up_to_its_bad_record() {
    let padded = |tolerance| {
        let rows = rows("padding = LPAD('', IF(id = 70, 99000000, 100000), 'x')");
        merged(rows, json!({"task.buffer.bytes": 1 << 20, "errors.tolerance": tolerance}))
    };
    let (stream, strict, real) =
        (Stream::local(1).await, FakeSubscription::start().await, Subscription::shared().await);
    stream.put_orders(0..100).await;
    strict.publish_orders(0..100);
    real.publish_orders(0..100).await;
    let good = || (0..100).filter(|id| *id != 70);

    let sandbox = with_connector(&stream.connector(padded("none")));
    let failed = sandbox.catch_up(ALONE).await.failure(1, &["the limit is 16 MiB"]);
    Audit::of(0..70, orders::ids(&failed.stdout())).assert_exactly_once();
    sandbox.write_json("c.json", &stream.connector(padded("all")));
    let resumed = sandbox.catch_up(ALONE).await.success();
    Audit::of(71..100, orders::ids(&resumed.stdout())).assert_exactly_once();

    let failed =
        with_connector(&strict.connector(padded("none"))).catch_up(ALONE).await.failure(1, &[]);
    Audit::of(0..70, orders::ids(&failed.stdout())).assert_exactly_once();
    assert_eq!(strict.state().backlog(), 30);

    let sandbox = with_connector(&real.connector(padded("all")));
    let mut delivered = orders::ids(&sandbox.catch_up(ALONE).await.success().stdout());
    delivered.sort();
    assert_eq!(delivered, Vec::from_iter(good()));
}

#[tokio::test(flavor = "multi_thread")]
async fn an_expression_that_would_take_all_memory_or_time_makes_a_bad_record_in_a_table_too() {
    let stream = Stream::local(1).await;
    let long = json!({"id": 1, "text": "a".repeat(300_000), "pattern": format!("%{}b", "a".repeat(250_000))});
    stream.put("key", long.to_string().as_bytes()).await;
    let nested =
        format!("value = {}LPAD(text, 11000000, 'x'){}", "HEX(".repeat(40), ")".repeat(40));
    let sandbox = sandbox();
    let table = "CREATE TABLE t (id INT, text TEXT, pattern TEXT, value TEXT)";
    sandbox.run(&["sql", "--db", "sqlite:t.db", "-e", table]).await.success();
    let to_table = json!({"destination.type": "sql", "destination.sql.url": "sqlite:t.db", "destination.sql.table": "t"});

    sandbox.write_json("c.json", &stream.connector(rows(&nested)));
    sandbox.catch_up(ALONE).await.failure(1, &["bad record", "limit of 64 MiB"]);
    sandbox.write_json(
        "c.json",
        &stream.connector(merged(rows("value = text LIKE pattern"), to_table)),
    );
    sandbox.catch_up(ALONE).await.failure(1, &["bad record", "too costly to match"]);
}

#[tokio::test(flavor = "multi_thread")]
async fn the_workers_limit_is_shared_out_among_the_running_tasks() {
    let (stream, sandbox) = (Stream::local(2).await, sandbox());
    sandbox.write("w.properties", format!("worker.buffer.bytes={}", 100 << 20));
    let (_worker, rest) = serving(&sandbox, &["w.properties"]).await;
    let are = async |name: &str, mebibytes: &[f64]| {
        let labels = format!("connector=\"{name}\"");
        let limits = async || series(&rest, "offtake_budget_limit_bytes", &labels).await;
        until("the budgets", async || {
            limits().await.iter().map(|bytes| bytes / MIB).eq(mebibytes.iter().copied())
        })
        .await;
    };
    rest.create("large", stream.connector(json!({"tasks.max": 2}))).await;
    are("large", &[50.0, 50.0]).await;
    rest.create("small", stream.connector(json!({"task.buffer.bytes": 10 << 20}))).await;
    are("large", &[45.0, 45.0]).await;
    are("small", &[10.0]).await;
    rest.tell("DELETE /connectors/small").await;
    are("large", &[50.0, 50.0]).await;
}
