//! Membership of a consumer group that consumes nothing. The offsets topic's partitions serve as
//! slots for the coordinator to hand out, so no new topic or permission is needed.
//!
//! The group has the same id as a JVM cluster would, and another protocol type, so the coordinator
//! keeps the two kinds of worker from ever running together.

use std::collections::BTreeSet;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use offtake_core::cluster::Member;
use offtake_core::config::Config;
use offtake_core::{Error, Monitor, Result, lock};
use rdkafka::consumer::{BaseConsumer, Consumer, ConsumerContext, Rebalance};
use rdkafka::error::RDKafkaErrorCode as Code;
use tokio::sync::{Notify, SetOnce};

use crate::context::Context;
use crate::internal::{Connection, keys};

const POLL: Duration = Duration::from_millis(100);

struct Standing {
    /// `None` until the coordinator has admitted this worker, and after it may have dropped it.
    slots: Mutex<Option<BTreeSet<i32>>>,
    last_poll: Mutex<Instant>,
    /// A stall this long may have cost the session, before librdkafka has had a chance to notice.
    longest_stall: Duration,
    changed: Notify,
    is_leaving: AtomicBool,
    has_left: SetOnce<()>,
}

struct Rebalances(Arc<Standing>);

impl ConsumerContext for Context<Rebalances> {
    fn pre_rebalance(&self, consumer: &BaseConsumer<Self>, rebalance: &Rebalance<'_>) {
        let mut slots = lock(&self.state.0.slots);
        match (rebalance, &mut *slots) {
            (Rebalance::Revoke(_), _) if consumer.assignment_lost() => {
                tracing::warn!("the group has dropped this worker; joining again");
                *slots = None;
            }
            (Rebalance::Revoke(revoked), Some(slots)) => {
                revoked.elements().iter().for_each(|slot| _ = slots.remove(&slot.partition()))
            }
            _ => {}
        }
    }

    fn post_rebalance(&self, consumer: &BaseConsumer<Self>, rebalance: &Rebalance<'_>) {
        if let (Rebalance::Assign(_), Ok(assigned)) = (rebalance, consumer.assignment()) {
            // If this fails, the records that arrive are merely ignored.
            let _ = consumer.pause(&assigned);
            *lock(&self.state.0.slots) =
                Some(assigned.elements().iter().map(|slot| slot.partition()).collect());
            self.state.0.changed.notify_one();
        }
    }
}

pub struct Group(Arc<Standing>);

impl Group {
    pub fn join(
        connection: &Connection,
        worker: &Config,
        me: &Member,
        topic: &str,
    ) -> Result<Self> {
        let (session, heartbeat) =
            (worker.millis(&keys::SESSION_TIMEOUT), worker.millis(&keys::HEARTBEAT));
        let standing = Arc::new(Standing {
            slots: Mutex::default(),
            last_poll: Mutex::new(Instant::now()),
            longest_stall: session.saturating_sub(heartbeat).max(session / 2),
            changed: Notify::new(),
            is_leaving: AtomicBool::new(false),
            has_left: SetOnce::new(),
        });
        let mut settings = connection.consumer.clone();
        settings.set("group.id", worker.text(&keys::GROUP).unwrap_or_default());
        settings.set("client.id", format!("offtake-{}", me.worker_id));
        settings.set("partition.assignment.strategy", "cooperative-sticky");
        settings.set("session.timeout.ms", session.as_millis());
        settings.set("heartbeat.interval.ms", heartbeat.as_millis());
        settings.set(
            "max.poll.interval.ms",
            worker.millis(&keys::REBALANCE_TIMEOUT).max(session).as_millis(),
        );
        settings.set("auto.offset.reset", "latest");
        let consumer: BaseConsumer<_> =
            settings.create(Context::with(Rebalances(standing.clone())))?;
        let (polled, topic) = (standing.clone(), topic.to_owned());
        let thread = std::thread::Builder::new().name("group".into()).spawn(move || {
            polled.poll_until_leaving(&consumer, &topic);
            drop(consumer);
            let _ = polled.has_left.set(());
        });
        thread.map(|_| Self(standing)).map_err(Error::fatal)
    }

    pub fn is_in_touch(&self) -> bool {
        // In this order, since the polling thread clears the slots before it renews the time.
        lock(&self.0.last_poll).elapsed() < self.0.longest_stall && lock(&self.0.slots).is_some()
    }

    pub fn slots(&self) -> BTreeSet<i32> {
        self.is_in_touch().then(|| lock(&self.0.slots).clone()).flatten().unwrap_or_default()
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

impl Standing {
    fn poll_until_leaving(&self, consumer: &BaseConsumer<Context<Rebalances>>, topic: &str) {
        let monitor = Monitor::default();
        let mut is_subscribed = false;
        while !self.is_leaving.load(Ordering::Relaxed) {
            if lock(&self.last_poll).elapsed() >= self.longest_stall {
                tracing::warn!(
                    "this worker was stalled for most of session.timeout.ms; joining the group again"
                );
                *lock(&self.slots) = None;
                consumer.unsubscribe();
                is_subscribed = false;
            }
            *lock(&self.last_poll) = Instant::now();
            is_subscribed = is_subscribed || consumer.subscribe(&[topic]).is_ok();
            match consumer.poll(POLL) {
                Some(Err(error))
                    if error.rdkafka_error_code() == Some(Code::InconsistentGroupProtocol) =>
                {
                    monitor.retrying(
                        "group",
                        "JVM workers still hold this group.id; stop all of them first",
                    );
                }
                Some(Err(error)) if lock(&self.slots).is_none() => monitor.retrying("group", error),
                _ if lock(&self.slots).is_some() => monitor.recovered("group"),
                _ => {}
            }
        }
    }
}
