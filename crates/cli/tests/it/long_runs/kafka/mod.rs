//! Many Kafka connectors in one worker, and a login that changes.

mod access;
mod resources;
mod silence;

use offtake_testkit::kafka::Topic;
use offtake_testkit::orders::Audit;
use offtake_testkit::process::Process;

const STANDALONE: &[&str] = &["standalone", "--listen", "127.0.0.1:0", "w.properties"];

#[derive(Clone, Copy, PartialEq, Eq)]
enum Mode {
    Plain,
    Transactions,
}

impl Mode {
    /// The lines of a standalone worker's file. Its offsets topic is named after `topic`.
    fn worker(self, topic: &Topic) -> String {
        match self {
            Self::Plain => "offset.flush.interval.ms=100\n".into(),
            Self::Transactions => format!(
                "exactly.once.source.support=enabled\noffset.storage.topic={}-offsets\noffset.storage.partitions=1\noffset.storage.replication.factor=-1\n",
                topic.name
            ),
        }
    }
}

/// No test restarts a task, so this also shows that none has failed.
async fn until_delivered(worker: &mut Process, topic: &Topic, count: u64) {
    let has_all = async |_: &_| Audit::of(0..count, topic.order_ids().await).lost == 0;
    worker.until(&format!("{count} orders"), has_all).await;
}
