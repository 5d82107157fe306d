//! The conformance suite for each destination, and the task loop's own controls.

use std::sync::Arc;

use offtake_core::OffsetRow;
use offtake_runtime::{Task, TaskOptions, TaskState};
use offtake_testkit::conformance::{self, ORDERS};
use offtake_testkit::kafka::Topic;
use offtake_testkit::orders::{self, Audit};
use offtake_testkit::process::Sandbox;
use offtake_testkit::until;
use serde_json::json;

use crate::sandbox;

fn file_plan(sandbox: &Sandbox) -> offtake_runtime::ConnectorPlan {
    conformance::plan(
        &[offtake_file::FILE],
        &json!({"destination.file.path": sandbox.path("out"), "task.buffer.bytes": "40000"}),
    )
}

#[tokio::test(flavor = "multi_thread")]
async fn a_file_loses_nothing() {
    for (seed, owners) in [(1, 1), (2, 1), (3, 2)] {
        let sandbox = sandbox();
        conformance::run(file_plan(&sandbox), owners, seed).await;
        Audit::of(ORDERS, orders::ids(&sandbox.read("out"))).assert_at_least_once();
    }
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs kafka"]
async fn kafka_loses_nothing() {
    for (seed, owners) in [(1, 1), (2, 2)] {
        let topic = Topic::shared(3).await;
        let config = json!({"kafka.topic": topic.name, "producer.override.bootstrap.servers": topic.servers});
        conformance::run(conformance::plan(&[offtake_kafka::KAFKA], &config), owners, seed).await;
        Audit::of(ORDERS, topic.order_ids().await).assert_at_least_once();
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_paused_task_has_committed_all_it_wrote_and_resumes_there() {
    let sandbox = sandbox();
    let plan = Arc::new(file_plan(&sandbox));
    let options = TaskOptions { until_idle: None, ..conformance::options() };
    let task = Task::spawn(plan.clone(), 0, options.clone(), false);
    until("a first record", async || task.monitor.records_out.get() > 0).await;

    task.set_paused(true);
    until("the pause", async || matches!(task.state(), TaskState::Paused)).await;
    let rows = OffsetRow::list(&plan.name, &options.store.load(&plan.name).await.unwrap());
    let committed: u64 = rows.iter().map(|row| row.value["next"].as_u64().unwrap()).sum();
    assert_eq!((committed, task.budget.in_use()), (sandbox.read("out").lines().count() as u64, 0));

    task.set_paused(false);
    until("the rest", async || task.monitor.records_out.get() == ORDERS.end).await;
    task.stop().await.unwrap();
    Audit::of(ORDERS, orders::ids(&sandbox.read("out"))).assert_exactly_once();
}

#[test]
fn the_audit_notices_each_kind_of_fault() {
    assert_eq!(Audit::of(0..102, [101, 0, 0]), Audit { lost: 100, repeated: 1, out_of_order: 1 });
}
