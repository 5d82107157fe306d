//! The conformance suite for files and Kafka, and the task loop's own controls.

use std::sync::Arc;

use futures::future::join_all;
use offtake_core::OffsetRow;
use offtake_core::config::Config;
use offtake_core::{MemoryStore, OffsetStore};
use offtake_file::FILE;
use offtake_kafka::{KAFKA, TopicStores};
use offtake_runtime::{Task, TaskOptions, TaskState};
use offtake_testkit::conformance::{self, Case, Flaw, Guarantee, ORDERS, SIZE_LIMIT, Setup};
use offtake_testkit::kafka::Topic;
use offtake_testkit::orders::{self, Audit};
use offtake_testkit::{services, unique, until};
use serde_json::json;

use crate::sandbox;

#[tokio::test(flavor = "multi_thread")]
async fn a_file_of_json_lines_conforms() {
    for case in conformance::cases(&[Flaw::NotJson]) {
        let sandbox = sandbox();
        let setup = Setup::new(&[FILE], json!({"destination.file.path": sandbox.path("out")}));
        case.check(setup, Guarantee::AtLeastOnce, async || orders::ids(&sandbox.read("out"))).await;
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_csv_file_with_typed_columns_conforms() {
    for case in conformance::cases(&[Flaw::TextAmount, Flaw::NotJson]) {
        let sandbox = sandbox();
        let config = json!({
            "destination.file.path": sandbox.path("out"),
            "input.format": "json",
            "input.format.update_format": "raw",
            "output.format": "csv",
            "output.format.columns": "id:bigint, amount:double",
            "output.value.field": null,
        });
        let setup = Setup::new(&[FILE], config);
        let id = |row: &str| -> u64 { row.split_once(',').unwrap().0.parse().unwrap() };
        let read = async || sandbox.read("out").lines().map(id).collect::<Vec<_>>();
        case.check(setup, Guarantee::AtLeastOnce, read).await;
    }
}

/// The producer does not know the topic's rules, so it is the broker that refuses.
async fn check_kafka(case: Case, guarantee: Guarantee, rules: &[(&str, &str)]) {
    let topic = Topic::create(&services::address("kafka"), &unique("topic"), 3, rules).await;
    let mut setup = Setup::new(&[KAFKA, FILE], json!({"kafka.topic": topic.name}));
    setup.worker.set("bootstrap.servers", topic.servers.as_str());
    if guarantee == Guarantee::ExactlyOnce {
        setup.worker.extend(Config::from_iter([
            ("exactly.once.source.support", "enabled"),
            ("offset.storage.topic", unique("offsets").as_str()),
            ("offset.storage.partitions", "1"),
            ("offset.storage.replication.factor", "1"),
        ]));
        let stores = TopicStores::standalone(&setup.worker, || Ok(MemoryStore::default()));
        setup.stores = Arc::new(stores.unwrap());
    }
    case.check(setup, guarantee, async || topic.order_ids().await).await;
}

async fn kafka_conforms(guarantee: Guarantee, flaws: &[Flaw], rules: &[(&str, &str)]) {
    join_all(conformance::cases(flaws).map(|case| check_kafka(case, guarantee, rules))).await;
}

async fn with_a_size_limit(guarantee: Guarantee) {
    let limit = SIZE_LIMIT.to_string();
    kafka_conforms(guarantee, &[Flaw::TooLarge], &[("max.message.bytes", &limit)]).await;
}

async fn with_rules_for_each_record(guarantee: Guarantee) {
    let a_day = "86400000";
    let rules = [
        ("message.timestamp.before.max.ms", a_day),
        ("cleanup.policy", "compact"),
        ("min.compaction.lag.ms", a_day),
    ];
    kafka_conforms(guarantee, &[Flaw::TooOld, Flaw::NoKey], &rules).await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs kafka"]
async fn kafka_conforms_with_a_size_limit() {
    with_a_size_limit(Guarantee::AtLeastOnce).await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs kafka"]
async fn kafka_conforms_with_rules_for_each_record() {
    with_rules_for_each_record(Guarantee::AtLeastOnce).await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs kafka"]
async fn kafka_transactions_conform_with_a_size_limit() {
    with_a_size_limit(Guarantee::ExactlyOnce).await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs kafka"]
async fn kafka_transactions_conform_with_rules_for_each_record() {
    with_rules_for_each_record(Guarantee::ExactlyOnce).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_paused_task_has_committed_all_it_wrote_and_resumes_there() {
    let sandbox = sandbox();
    let config =
        json!({"destination.file.path": sandbox.path("out"), "task.buffer.bytes": "40000"});
    let plan = Arc::new(conformance::plan(&[FILE], &config));
    let options = TaskOptions { until_idle: None, ..conformance::options() };
    let store = Arc::new(MemoryStore::default());
    let task = Task::spawn(plan.clone(), 0, store.clone(), options);
    until("a first record", async || task.monitor.records_out.get() > 0).await;

    task.set_paused(true);
    until("the pause", async || matches!(task.state(), TaskState::Paused)).await;
    let rows = OffsetRow::list(&plan.name, &store.load(&plan.name).await.unwrap());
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
