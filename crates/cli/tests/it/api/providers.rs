//! What the REST API is handed from outside: bodies, secrets, and mounts that are slow.

use offtake_testkit::kinesis::Stream;
use offtake_testkit::rest::answer;
use serde_json::json;

use super::serving;
use crate::sandbox;

const PROVIDERS: &str = "config.providers=dir
config.providers.dir.class=org.apache.kafka.common.config.provider.DirectoryConfigProvider";

#[tokio::test(flavor = "multi_thread")]
async fn a_slow_mount_holds_up_only_the_connector_that_reads_it() {
    let (stream, sandbox) = (Stream::local(1).await, sandbox());
    sandbox.write("w.properties", PROVIDERS);
    let secret = sandbox.write("mount/topic", "from-the-mount");
    let (worker, rest) = serving(&sandbox, &["w.properties"]).await;
    let slow = stream.connector(json!({"kafka.topic": "${dir:mount:topic}"}));
    rest.create("slow", slow.clone()).await;
    worker.terminate().await.success();

    // Reading a pipe blocks until something writes it.
    std::fs::remove_file(&secret).unwrap();
    assert!(std::process::Command::new("mkfifo").arg(&secret).status().unwrap().success());
    let (mut worker, rest) = serving(&sandbox, &["w.properties"]).await;
    rest.create("other", stream.connector(json!({}))).await;
    stream.put_orders(0..1).await;
    worker.until_printed(1).await;
    assert!(rest.get("/metrics").await.as_str().unwrap().contains(r#"connector="other""#));
    assert_eq!(rest.get("/connectors/slow/status").await["connector"]["state"], "UNASSIGNED");

    std::fs::write(&secret, "from-the-mount").unwrap();
    worker.until_printed(2).await;
    assert!(worker.terminate().await.success().stdout().contains("from-the-mount"));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_body_or_a_secret_that_is_not_utf8_is_refused_and_no_secret_is_rewritten() {
    let (stream, sandbox) = (Stream::local(1).await, sandbox());
    sandbox.write("w.properties", PROVIDERS);
    sandbox.write("mount/latin", b"caf\xe9");
    sandbox.write("mount/odd", "a\rb\x1a");
    let (mut worker, rest) = serving(&sandbox, &["w.properties"]).await;

    let request =
        rest.request("PUT /connectors/c/config").header("content-type", "application/json");
    let (status, reply) = answer(request.body(&b"{\"kafka.topic\": \"caf\xe9\"}"[..])).await;
    assert_eq!((status, &reply["message"]), (400, &json!("The body is not UTF-8 text")));

    let config =
        |file: &str| stream.connector(json!({"kafka.topic": format!("${{dir:mount:{file}}}")}));
    let (status, reply) = rest.call("PUT /connectors/c/config", config("latin")).await;
    assert!(status == 400 && reply.to_string().contains("is not UTF-8"), "{reply}");

    rest.create("c", config("odd")).await;
    stream.put_orders(0..1).await;
    worker.until_printed(1).await;

    // A stopped connector reads its secrets anew.
    rest.tell("PUT /connectors/c/stop").await;
    sandbox.write("mount/odd", "rotated");
    rest.tell("PUT /connectors/c/resume").await;
    stream.put_orders(1..2).await;
    worker.until_printed(2).await;
    let printed = worker.terminate().await.success().documents();
    assert_eq!([&printed[0]["topic"], &printed[1]["topic"]], ["a\rb\x1a", "rotated"]);
}
