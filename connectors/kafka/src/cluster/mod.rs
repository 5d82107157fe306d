//! A cluster of workers, coordinated by Kafka: a consumer group says who is alive, and Connect's
//! config and status topics hold everything else.

mod group;
mod records;
mod roll;
mod session;

use std::sync::{Arc, Mutex};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use async_trait::async_trait;
use offtake_core::cluster::{Cluster, Event, Member, View};
use offtake_core::config::Config;
use offtake_core::{Monitor, Result, lock};
use tokio::sync::watch;
use tokio_util::task::AbortOnDropHandle;

use self::group::Group;
use self::records::{Decoded, Place};
use self::roll::Roll;
use self::session::SessionState;
use crate::internal::{Connection, Entry, InternalTopic, Log, Outgoing, keys};

const ROLL_CALL: Duration = Duration::from_millis(500);
const ANNOUNCING: &str = "announcing this worker";

pub struct KafkaCluster {
    shared: Arc<Shared>,
    roll_call: AbortOnDropHandle<()>,
}

struct Shared {
    me: Member,
    view: watch::Sender<View>,
    roll: Arc<Mutex<Roll>>,
    configs: Log,
    statuses: Log,
    group: Group,
    /// A worker that no broker has answered for this long is itself cut off.
    longest_silence: Duration,
}

impl KafkaCluster {
    /// Creates or checks the topics, reads them to their ends, and starts to join the group.
    pub async fn join(
        connection: &Arc<Connection>,
        worker: &Config,
        worker_id: String,
    ) -> Result<Self> {
        let started = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().as_micros();
        let me = Member { id: format!("{worker_id}/{started:x}"), worker_id };
        let view = watch::Sender::new(View::default());
        let roll = Arc::<Mutex<Roll>>::default();
        let monitor = Monitor::default();
        let open = async |key, place| {
            let topic = InternalTopic::of_worker(worker, key);
            let reader = || reader(place, topic.name.clone(), view.clone(), roll.clone());
            monitor.retry(&topic.name, || Log::open(connection, &topic, reader())).await
        };
        let slots = InternalTopic::of_worker(worker, &keys::OFFSET_TOPIC);
        let (configs, statuses, _) = tokio::try_join!(
            open(&keys::CONFIG_TOPIC, Place::Configs),
            open(&keys::STATUS_TOPIC, Place::Statuses),
            monitor.retry(&slots.name, || connection.ensure(&slots)),
        )?;
        let group = Group::join(connection, worker, &me, &slots.name)?;
        let longest_silence = worker.millis(&keys::SESSION_TIMEOUT) / 2;
        let shared = Arc::new(Shared { me, view, roll, configs, statuses, group, longest_silence });
        Ok(Self {
            roll_call: AbortOnDropHandle::new(tokio::spawn(shared.clone().keep_roll())),
            shared,
        })
    }
}

/// What takes one topic's records into the view.
fn reader(
    place: Place,
    topic: String,
    view: watch::Sender<View>,
    roll: Arc<Mutex<Roll>>,
) -> impl FnMut(Entry) + Send + 'static {
    move |entry| match records::decode(place, entry.key, entry.value) {
        Some(Decoded::Event(event)) => {
            view.send_modify(|view| view.apply(event, entry.offset as u64))
        }
        Some(Decoded::Claim(id, claim)) => {
            let mut roll = lock(&roll);
            roll.apply(id, claim, entry.offset as u64);
            view.send_modify(|view| view.members = roll.members());
        }
        Some(Decoded::OnlyForJava) => {}
        None => entry.report_unreadable(&topic),
    }
}

impl Shared {
    /// Keeps the roll true to what the coordinator has given this worker.
    async fn keep_roll(self: Arc<Self>) {
        let monitor = Monitor::default();
        loop {
            match self.correct_roll().await {
                Ok(()) => monitor.recovered(ANNOUNCING),
                Err(error) => monitor.retrying(ANNOUNCING, error),
            }
            let _ = tokio::time::timeout(ROLL_CALL, self.group.changed()).await;
        }
    }

    async fn correct_roll(&self) -> Result<()> {
        let Some((slots, lapse)) = self.group.slots() else { return Ok(()) };
        // To read its own claim back, a worker must first read every claim made during the lapse.
        let corrections = lock(&self.roll).corrections(&self.me, &slots, lapse.is_some());
        let records = corrections.iter().map(|(id, claim)| records::claim(id, claim.as_ref()));
        self.statuses.append(records.collect()).await?;
        if let Some(lapse) = lapse {
            self.group.settle(lapse);
            tracing::info!("this worker is back in its group");
        }
        Ok(())
    }
}

#[async_trait]
impl Cluster for KafkaCluster {
    fn me(&self) -> &Member {
        &self.shared.me
    }

    fn view(&self) -> watch::Receiver<View> {
        self.shared.view.subscribe()
    }

    async fn catch_up(&self) -> Result<()> {
        tokio::try_join!(self.shared.configs.catch_up(), self.shared.statuses.catch_up()).map(drop)
    }

    async fn append(&self, events: Vec<Event>) -> Result<()> {
        let (mut configs, mut statuses): (Vec<Outgoing>, Vec<Outgoing>) = Default::default();
        for (place, records) in events.into_iter().map(records::encode) {
            if place == Place::Configs { configs.extend(records) } else { statuses.extend(records) }
        }
        self.shared.configs.append(configs).await?;
        self.shared.statuses.append(statuses).await
    }

    fn is_in_touch(&self) -> bool {
        self.shared.group.state() == SessionState::Live
    }

    fn membership_id(&self) -> Option<u64> {
        let Shared { me, roll, statuses, group, longest_silence, .. } = &*self.shared;
        let may_be_member = match group.state() {
            SessionState::Live => true,
            // If other brokers answer, the fault is likely the coordinator's, and if it is not, the
            // status topic will tell of a takeover.
            SessionState::InDoubt => statuses.has_heard_a_broker_within(*longest_silence),
            SessionState::Lost => false,
        };
        if may_be_member { lock(roll).admitted_at(me) } else { None }
    }

    async fn leave(&self) {
        self.roll_call.abort();
        // The others act on this at once; from the coordinator they would hear only at a heartbeat.
        let _ = self.shared.statuses.append(vec![records::claim(&self.shared.me.id, None)]).await;
        self.shared.group.leave().await;
    }
}
