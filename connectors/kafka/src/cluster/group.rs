//! Membership of a consumer group that consumes nothing. The offsets topic's partitions serve as
//! partitions for the coordinator to hand out, so no new topic or permission is needed.
//!
//! The group has the same id as a JVM cluster would, and another protocol type, so the coordinator
//! keeps the two kinds of worker from ever running together.

use std::collections::BTreeSet;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use offtake_core::cluster::Member;
use offtake_core::config::Config;
use offtake_core::{Error, Result, TaskMetrics, lock};
use rdkafka::consumer::{BaseConsumer, Consumer, ConsumerContext, Rebalance};
use rdkafka::error::{KafkaError, RDKafkaErrorCode as Code};
use tokio::sync::{Notify, SetOnce};

use super::session::{Lapse, Session, SessionState};
use crate::client::ClientSettings;
use crate::context::{Context, STATISTICS_INTERVAL};
use crate::internal::{Connection, keys};

const POLL: Duration = Duration::from_millis(100);
/// How long a worker that is leaving waits for a rebalance to finish.
const LEAVE_TIMEOUT: Duration = Duration::from_secs(2);
const SUBJECT: &str = "group";

type GroupConsumer = BaseConsumer<Context<Rebalances>>;

struct Shared {
    session: Mutex<Session>,
    changed: Notify,
    is_leaving: AtomicBool,
    has_left: SetOnce<()>,
}

struct Rebalances(Arc<Shared>);

impl ConsumerContext for Context<Rebalances> {
    fn pre_rebalance(&self, consumer: &GroupConsumer, rebalance: &Rebalance<'_>) {
        let Rebalance::Revoke(revoked) = rebalance else { return };
        let mut session = lock(&self.state.0.session);
        if consumer.assignment_lost() {
            tracing::warn!("this worker's session with its group has expired; joining again");
            session.expire(Instant::now());
        } else {
            session.revoke(revoked.elements().iter().map(|partition| partition.partition()));
        }
    }

    fn post_rebalance(&self, consumer: &GroupConsumer, rebalance: &Rebalance<'_>) {
        if let (Rebalance::Assign(_), Ok(assigned)) = (rebalance, consumer.assignment()) {
            // If this fails, the records that arrive are merely ignored.
            let _ = consumer.pause(&assigned);
            let partitions =
                assigned.elements().iter().map(|partition| partition.partition()).collect();
            lock(&self.state.0.session).assign(partitions);
            self.state.0.changed.notify_one();
        }
    }
}

pub struct Group(Arc<Shared>);

impl Group {
    pub fn join(
        connection: &Connection,
        worker: &Config,
        me: &Member,
        topic: &str,
    ) -> Result<Self> {
        let (session, heartbeat) =
            (keys::SESSION_TIMEOUT.millis(worker), keys::HEARTBEAT.millis(worker));
        let longest_stall = session.saturating_sub(heartbeat).max(session / 2);
        let shared = Arc::new(Shared {
            session: Mutex::new(Session::new(session, longest_stall, Instant::now())),
            changed: Notify::new(),
            is_leaving: AtomicBool::new(false),
            has_left: SetOnce::new(),
        });
        let mut settings = connection.consumer.clone();
        settings.set("group.id", worker.text(&keys::GROUP).unwrap_or_default());
        // A static member that joins again gets its own partitions back at once. Any other would count as
        // new, and a coordinator that has just taken over would first wait out its old session.
        settings.set("group.instance.id", me.id.replace(|c: char| !c.is_ascii_alphanumeric(), "-"));
        settings.set_default("client.id", format!("offtake-{}", me.worker_id));
        settings.set("partition.assignment.strategy", "cooperative-sticky");
        settings.set("session.timeout.ms", session.as_millis());
        settings.set("heartbeat.interval.ms", heartbeat.as_millis());
        settings.set(
            "max.poll.interval.ms",
            keys::REBALANCE_TIMEOUT.millis(worker).max(session).as_millis(),
        );
        settings.set("auto.offset.reset", "latest");
        settings.set("statistics.interval.ms", STATISTICS_INTERVAL.as_millis());
        let poller = Poller {
            consumer: settings.create(Context::with(Rebalances(shared.clone())))?,
            shared: shared.clone(),
            settings,
            topic: topic.to_owned(),
            is_subscribed: false,
            monitor: TaskMetrics::default(),
        };
        let thread = std::thread::Builder::new().name("group".into()).spawn(move || poller.run());
        thread.map(|_| Self(shared)).map_err(Error::fatal)
    }

    pub fn state(&self) -> SessionState {
        lock(&self.0.session).state(Instant::now())
    }

    /// The partitions that this worker holds, if it has a session, and the lapse that came before it.
    pub fn partitions(&self) -> Option<(BTreeSet<i32>, Option<Lapse>)> {
        lock(&self.0.session).partitions(Instant::now())
    }

    /// See `Session::settle`.
    pub fn settle(&self, lapse: Lapse) {
        lock(&self.0.session).settle(lapse);
    }

    pub async fn changed(&self) {
        self.0.changed.notified().await;
    }

    pub async fn leave(&self) {
        self.0.is_leaving.store(true, Ordering::Relaxed);
        self.0.has_left.wait().await;
    }
}

impl Drop for Group {
    fn drop(&mut self) {
        self.0.is_leaving.store(true, Ordering::Relaxed);
    }
}

/// The thread that serves the consumer.
struct Poller {
    consumer: GroupConsumer,
    shared: Arc<Shared>,
    settings: ClientSettings,
    topic: String,
    is_subscribed: bool,
    monitor: TaskMetrics,
}

impl Poller {
    fn run(mut self) {
        while !self.shared.is_leaving.load(Ordering::Relaxed) {
            self.poll();
        }
        self.unsubscribe();
        drop(self.consumer);
        let _ = self.shared.has_left.set(());
    }

    fn poll(&mut self) {
        let was_stalled = lock(&self.shared.session).note_poll(Instant::now());
        if was_stalled {
            tracing::warn!(
                "this worker was stalled for most of session.timeout.ms; joining the group again"
            );
            self.consumer.unsubscribe();
            self.is_subscribed = false;
        }
        if let Some((_, cause)) = self.consumer.client().fatal_error() {
            self.monitor.retrying(SUBJECT, cause);
            self.replace_consumer();
        }
        self.is_subscribed = self.is_subscribed || self.consumer.subscribe(&[&self.topic]).is_ok();
        let error = self.consumer.poll(POLL).and_then(Result::err);
        let is_joining = self.consumer.context().is_joining();
        if lock(&self.shared.session).note_joining(is_joining, Instant::now()) {
            tracing::warn!("this worker's session with its group has expired during a rebalance");
        }
        let has_session = lock(&self.shared.session).state(Instant::now()) == SessionState::Live;
        match error {
            _ if has_session => self.monitor.recovered(SUBJECT),
            Some(error) => self.monitor.retrying(SUBJECT, self.explain(&error)),
            None => {}
        }
    }

    /// A coordinator that dies in a rebalance can leave its successor with an older member id for
    /// this worker. That one then fences the consumer, which librdkafka takes as final.
    fn replace_consumer(&mut self) {
        lock(&self.shared.session).expire(Instant::now());
        match self.settings.create(Context::with(Rebalances(self.shared.clone()))) {
            Ok(consumer) => (self.consumer, self.is_subscribed) = (consumer, false),
            Err(error) => self.monitor.retrying(SUBJECT, error),
        }
    }

    fn explain(&self, error: &KafkaError) -> String {
        match error.rdkafka_error_code() {
            Some(Code::InconsistentGroupProtocol) => {
                "JVM workers still hold this group.id; stop all of them first".into()
            }
            Some(Code::GroupAuthorizationFailed) => format!(
                "Kafka denies Read on group {}; grant it to this worker",
                self.settings.get("group.id").unwrap_or_default()
            ),
            _ => match self.consumer.context().recent_fault() {
                Some(fault) if !fault.is_transient() => fault.message,
                _ => error.to_string(),
            },
        }
    }

    /// A static member that merely closes stays in the group until its session expires, and holds
    /// up every rebalance until then. One that unsubscribes leaves, once its partitions are revoked.
    fn unsubscribe(&self) {
        self.consumer.unsubscribe();
        let deadline = Instant::now() + LEAVE_TIMEOUT;
        while Instant::now() < deadline {
            let is_revoked =
                self.consumer.assignment().is_ok_and(|partitions| partitions.count() == 0);
            // librdkafka sends the request just after the revocation, so one more poll follows it.
            if self.consumer.poll(POLL).is_none() && is_revoked {
                break;
            }
        }
    }
}
