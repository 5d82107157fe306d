//! Dead letters in a file and on a topic, and how far they have been replayed.

use offtake_testkit::kafka::Topic;
use offtake_testkit::orders::{self, Audit};
use offtake_testkit::{merged, services, unique};
use serde_json::{Value, json};

use super::installation::{AFTER, BEFORE, Installation};
use super::topics;

const FILES: &[&str] = &["w.properties", "c.json"];
/// The release has replayed the letters of the orders below this id.
const REPLAYED: u64 = 2;

/// No order is a change event, so under this config each becomes a dead letter.
fn write_broken(installation: &Installation, queue: &Value) {
    let broken = json!({"input.format": "json", "output.value.field": null});
    installation.sandbox.write_json("c.json", &merged(corrected(installation, queue), broken));
}

fn corrected(installation: &Installation, queue: &Value) -> Value {
    let tolerant = json!({"errors.tolerance": "all", "destination.type": "stdout"});
    installation.connector(merged(tolerant, queue.clone()))
}

async fn replay(installation: &Installation, queue: &Value) -> Vec<u64> {
    installation.sandbox.write_json("c.json", &corrected(installation, queue));
    let replayed = installation.sandbox.run(&[&["dead-letters", "replay"], FILES].concat()).await;
    orders::ids(&replayed.success().stdout())
}

async fn list(installation: &Installation) -> String {
    let arguments = [&["dead-letters", "list", "--json"], FILES].concat();
    installation.sandbox.run(&arguments).await.success().stdout()
}

async fn leave_letters(release: &Installation, worker: &str, queue: &Value) {
    release.sandbox.write("w.properties", worker);
    release.publish_up_to(REPLAYED);
    write_broken(release, queue);
    release.sandbox.catch_up(FILES).await.success();
    Audit::of(0..REPLAYED, replay(release, queue).await).assert_exactly_once();
    release.publish_up_to(BEFORE);
    write_broken(release, queue);
    release.sandbox.catch_up(FILES).await.success();
    release.save("pending.jsonl", &list(release).await);
    release.save_folder();
}

/// Today's letters join the released ones, and each that is pending is replayed once.
async fn take_letters_over(today: &Installation, queue: &Value) {
    today.restore_folder();
    assert_eq!(list(today).await, today.load("pending.jsonl"));
    today.sandbox.catch_up(FILES).await.success();
    Audit::of(REPLAYED..AFTER, replay(today, queue).await).assert_exactly_once();
}

#[tokio::test(flavor = "multi_thread")]
async fn in_a_file() {
    let queue = json!({"errors.deadletterqueue.file": "dead.jsonl"});
    if let Some(release) = Installation::released("dead-letter-file").await {
        leave_letters(&release, "offset.flush.interval.ms=500", &queue).await;
    }
    take_letters_over(&Installation::today("dead-letter-file").await, &queue).await;
}

async fn letter_topic(installation: &mut Installation) -> (Topic, Value) {
    let topic = Topic::create(&services::address("kafka"), &unique("dead"), 1, &[]).await;
    installation.vary("topic", &topic.name);
    installation.vary("brokers", &topic.servers);
    let queue = json!({"errors.deadletterqueue.topic.name": topic.name});
    (topic, queue)
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs kafka"]
async fn on_a_topic() {
    if let Some(mut release) = Installation::released("dead-letter-topic").await {
        let (topic, queue) = letter_topic(&mut release).await;
        leave_letters(&release, &topic.worker(""), &queue).await;
        release.save("topic.jsonl", &topics::dump(&topic).await);
    }
    let mut today = Installation::today("dead-letter-topic").await;
    let (topic, queue) = letter_topic(&mut today).await;
    topics::restore(&topic, &today.load("topic.jsonl")).await;
    take_letters_over(&today, &queue).await;
}
