//! One script of requests, put to a JVM worker and to ours. docs/rest-api.md lists the differences.

mod forms;
mod script;
mod shape;

use offtake_testkit::cluster::Cluster;
use offtake_testkit::kafka::Topic;
use offtake_testkit::kinesis::{CLASS, Stream};
use offtake_testkit::rest::Rest;
use offtake_testkit::{services, unique};
use serde_json::{Value, json};

use super::serving;
use crate::cluster::handover::JvmWorker;
use crate::jvm::worker::JSON_CONVERTERS;
use crate::sandbox;

const FORM_DIFFERENCES: [&str; 10] = [
    "converter.type: not listed",
    "errors.retry.delay.max.ms: default_value",
    "offset.field: not listed",
    "org.apache.kafka.connect.file.FileStreamSinkConnector is no \"sink\"",
    "replace.null.with.default: not listed",
    "schemas.cache.size: type",
    "topic: required",
    "value.converter.converter.type: not listed",
    "value.converter.schemas.cache.size: type",
    "value.literal: required",
];

async fn connector(topic: &Topic) -> Value {
    let stream = Stream::create(&services::address("kinesis"), &unique("stream"), 1).await;
    stream.put_orders(0..3).await;
    stream.connector(json!({"kafka.topic": topic.name, "kinesis.region": "us-east-1"}))
}

/// `deliberate` has the requests that the JVM answers with 500, and our status for each.
async fn compare(
    ours: &Rest,
    theirs: &Rest,
    is_distributed: bool,
    config: &Value,
    deliberate: &[(&str, u16)],
) {
    let forms = forms::differences(ours, theirs, config).await;
    let run = |rest| script::run(rest, is_distributed, config);
    let (ours, theirs) = tokio::join!(run(ours), run(theirs));
    assert!(ours.len() >= 100 && ours.len() == theirs.len());
    let mut differences = Vec::new();
    for ((line, our_status, ours), (_, their_status, theirs)) in ours.iter().zip(&theirs) {
        if (our_status, ours) != (their_status, theirs) {
            let (only_ours, only_theirs) = (ours - theirs, theirs - ours);
            differences.push(format!(
                "{line}: ours {our_status} {only_ours:?}, theirs {their_status} {only_theirs:?}"
            ));
        }
    }
    differences.extend(forms);
    let expected =
        deliberate.iter().map(|(line, ours)| format!("{line}: ours {ours} {{}}, theirs 500 {{}}"));
    let expected: Vec<_> = expected.chain(FORM_DIFFERENCES.map(String::from)).collect();
    assert!(differences == expected, "{differences:#?}");
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs connect and kinesis"]
async fn standalone_workers_give_the_same_status_codes_and_body_shapes() {
    let (topic, sandbox) = (Topic::shared(1).await, sandbox());
    let config = connector(&topic).await;
    sandbox.write("w.properties", topic.worker(JSON_CONVERTERS));
    let ((_worker, ours), theirs) =
        (serving(&sandbox, &["w.properties"]).await, Rest::new(&services::address("connect")));
    // The JVM worker may have served an earlier run.
    for name in ["a", "b", "c"] {
        theirs
            .call(
                "POST /connectors",
                json!({"name": name, "config": config, "initial_state": "STOPPED"}),
            )
            .await;
        for line in
            ["PUT /connectors/_/stop", "DELETE /connectors/_/offsets", "DELETE /connectors/_"]
        {
            theirs.tell(&line.replace('_', name)).await;
        }
    }
    let deliberate = [
        ("PUT /connectors/x/stop", 404),
        ("POST /connectors/x/restart", 404),
        ("POST /connectors/x/tasks/0/restart", 404),
        ("POST /connectors", 400),
        (&format!("PUT /connector-plugins/{CLASS}/config/validate"), 400),
    ];
    compare(&ours, &theirs, false, &config, &deliberate).await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs connect and kinesis"]
async fn distributed_workers_give_the_same_status_codes_and_body_shapes() {
    let topic = Topic::shared(1).await;
    let config = connector(&topic).await;
    let settings = format!("{JSON_CONVERTERS}\noffset.flush.interval.ms=500");
    let [mut ours, theirs] = [(); 2].map(|()| Cluster::new(sandbox(), &topic.servers, &settings));
    let (jvm, ()) = tokio::join!(JvmWorker::start(&theirs), ours.grow_to(1));
    let deliberate = [
        ("POST /connectors", 400),
        (&format!("PUT /connector-plugins/{CLASS}/config/validate"), 400),
    ];
    compare(ours.rest(0), &jvm.rest, true, &config, &deliberate).await;
}
