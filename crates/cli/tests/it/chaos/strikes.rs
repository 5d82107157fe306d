//! How each fault is dealt. None is over until it has been seen to reach the worker.

use std::time::Duration;

use fastrand::Rng;
use nix::sys::signal::Signal;
use offtake_testkit::process::Process;
use offtake_testkit::tcp::{Link, Relay};
use offtake_testkit::tripwire::Loss;
use offtake_testkit::unique;
use tokio::time::sleep;

use super::accounts::{Account, DESTINATION_FILE, SECRET_PREFIX, SOURCE_FILE};
use super::run::Run;
use super::schedule::{Fault, Side};
use super::worker::{Worker, replace_file};

const OFFSETS: &str = "offtake-state/offsets.json";
/// In seconds. AWS refuses signatures that are five minutes off, and a stream keeps records for a day.
const SMALL_STEP: i64 = 7 * 60;
const LARGE_STEP: i64 = 2 * 24 * 3600;

impl Run {
    /// Returns the worker that runs afterwards.
    pub async fn strike(&self, fault: Fault, mut worker: Worker, random: &mut Rng) -> Worker {
        let length = Duration::from_millis(random.u64(800..2000));
        let step = if random.bool() { SMALL_STEP } else { LARGE_STEP };
        match fault {
            Fault::Kill(loss) => worker = self.kill(loss, length, worker.process).await,
            Fault::FreezeWorker => {
                worker.process.signal(Signal::SIGSTOP);
                sleep(length).await;
                worker.process.signal(Signal::SIGCONT);
            }
            Fault::Throttle => {
                self.source.throttle(true);
                self.disturb(Side::Source, Link::Slow, length, &worker).await;
                self.source.throttle(false);
            }
            Fault::Cut(side) => self.disturb(side, Link::Down, length, &worker).await,
            Fault::Freeze(side) => self.disturb(side, Link::Frozen, length, &worker).await,
            Fault::Silence(side) => {
                let (relay, before) = (self.relay(side), self.relay(side).disturbances());
                let has_struck = async || {
                    relay.silence_open_connections();
                    sleep(Duration::from_millis(50)).await;
                    relay.disturbances() > before
                };
                worker.until("a connection to silence", has_struck).await;
                sleep(length).await;
            }
            Fault::Refusal(side) => {
                let secret = self.secret(side);
                self.change_secret(side, &worker).await;
                sleep(length).await;
                self.accept(side, &secret).await;
            }
            Fault::Rotation(side) => {
                let secret = self.change_secret(side, &worker).await;
                self.hand_over(side, &secret);
            }
            Fault::ClockForward => self.step_clock(step, length, &worker).await,
            Fault::ClockBack => self.step_clock(-step, length, &worker).await,
            Fault::LeaderChange => {
                self.destination.move_leaders().await;
                sleep(length).await;
            }
        }
        // Messages that were on their way would come again only when their leases had run out.
        const THERE: Side = Side::Source;
        if let Fault::Kill(_)
        | Fault::Throttle
        | Fault::Cut(THERE)
        | Fault::Silence(THERE)
        | Fault::Refusal(THERE)
        | Fault::Rotation(THERE) = fault
        {
            self.source.expire_leases();
        }
        worker
    }

    fn relay(&self, side: Side) -> &Relay {
        match side {
            Side::Source => &self.source.relay,
            Side::Destination => self.destination.relay.as_ref().unwrap(),
        }
    }

    async fn disturb(&self, side: Side, link: Link, length: Duration, worker: &Worker) {
        let (relay, before) = (self.relay(side), self.relay(side).disturbances());
        relay.set(link);
        sleep(length).await;
        worker.until("a connection to disturb", async || relay.disturbances() > before).await;
        relay.set(Link::Up);
    }

    /// Steps the clock, and steps it back to the true time.
    async fn step_clock(&self, seconds: i64, length: Duration, worker: &Worker) {
        worker.set_clock(&self.sandbox, seconds).await;
        sleep(length).await;
        // Kafka takes no offsets that are dated over an hour ahead, so then the worker can only wait.
        if seconds != LARGE_STEP {
            self.until_delivered(worker, "orders while the clock is wrong").await;
        }
        worker.set_clock(&self.sandbox, 0).await;
    }

    pub async fn issue_secret(&self, side: Side) {
        let secret = self.next_secret(side);
        self.accept(side, &secret).await;
        self.hand_over(side, &secret);
    }

    /// Has the service take only a new secret, and returns it once the worker has been refused.
    async fn change_secret(&self, side: Side, worker: &Worker) -> String {
        let secret = self.next_secret(side);
        let (logged, refusals) = (worker.process.stderr().len(), self.source.gate.rules().refusals);
        self.accept(side, &secret).await;
        // Databases and open streams do not ask for the secret again.
        self.relay(side).cut();
        let is_refused = async || match side {
            Side::Source => self.source.gate.rules().refusals > refusals,
            Side::Destination => {
                self.account().is_refused_in(&worker.process.stderr()[logged..])
                    || self.account().is_refused_in(&worker.statuses().await)
            }
        };
        worker.until("a refusal", is_refused).await;
        secret
    }

    fn account(&self) -> &Account {
        self.destination.account.as_ref().unwrap()
    }

    /// The one that the worker has.
    fn secret(&self, side: Side) -> String {
        self.sandbox.read(file_of(side)).replace("secret=", "")
    }

    fn next_secret(&self, side: Side) -> String {
        match side {
            Side::Source => unique(SECRET_PREFIX),
            Side::Destination => self.account().secret_after(&self.secret(side)),
        }
    }

    async fn accept(&self, side: Side, secret: &str) {
        match side {
            Side::Source => self.source.gate.rules().secret = secret.into(),
            Side::Destination => self.account().accept(secret).await,
        }
    }

    fn hand_over(&self, side: Side, secret: &str) {
        replace_file(&self.sandbox, file_of(side), format!("secret={secret}"));
    }

    /// Kills the worker with orders in flight, and starts another.
    async fn kill(&self, loss: Loss, length: Duration, mut worker: Process) -> Worker {
        if let Some(trap) = &self.destination.trap {
            trap.arm(loss);
            trap.until_caught(&mut worker).await;
            // Time for a worker that commits ahead of delivery to do so.
            sleep(length).await;
            self.destination.collect(worker.kill().await);
            trap.release();
        } else {
            self.source.hold_acks(true);
            self.freeze_before_commit(&mut worker).await;
            self.destination.collect(worker.kill().await);
            self.source.hold_acks(false);
        }
        Worker::start(&self.sandbox).await
    }

    /// Freezes the worker at a moment when it has written more since it last saved offsets.
    async fn freeze_before_commit(&self, worker: &mut Process) {
        let mut earlier: Option<(String, u64)> = None;
        let is_uncommitted = async |worker: &Process| {
            worker.signal(Signal::SIGSTOP);
            let (offsets, written) =
                (self.sandbox.read(OFFSETS), self.destination.arrived(worker).await);
            let is_ahead = earlier
                .as_ref()
                .is_some_and(|(saved, before)| *saved == offsets && written > *before);
            if !is_ahead {
                earlier = Some((offsets, written));
                worker.signal(Signal::SIGCONT);
            }
            is_ahead
        };
        worker.until("output ahead of the saved offsets", is_uncommitted).await;
    }
}

fn file_of(side: Side) -> &'static str {
    match side {
        Side::Source => SOURCE_FILE,
        Side::Destination => DESTINATION_FILE,
    }
}
