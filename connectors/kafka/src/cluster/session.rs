//! What a worker knows of its session with the group's coordinator.
//!
//! A session expires when the worker is cut off, and also when the coordinator's broker dies, since
//! Kafka takes about as long to replace that one as a session lasts. Only in the first case do the
//! others take its tasks. The worker cannot tell at once, so it stays in doubt until it has joined
//! again and read the membership.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

/// How long after a session has expired a new coordinator may still be expected.
const COORDINATOR_FAILOVER: Duration = Duration::from_secs(30);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SessionState {
    Live,
    /// It has expired, perhaps only because the coordinator is moving.
    InDoubt,
    Lost,
}

/// A time without a session, in which the others may have taken this worker's tasks.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Lapse {
    /// When the session was last found gone. This tells one lapse from the next.
    noticed: Instant,
    in_doubt_until: Instant,
}

pub struct Session {
    /// `None` until the coordinator has admitted this worker, and after it may have dropped it.
    partitions: Option<BTreeSet<i32>>,
    lapse: Option<Lapse>,
    last_poll: Instant,
    /// When the rebalance that is under way began.
    joining_since: Option<Instant>,
    timeout: Duration,
    /// A stall this long may have cost the session, before librdkafka has had a chance to notice.
    longest_stall: Duration,
}

impl Session {
    pub fn new(timeout: Duration, longest_stall: Duration, now: Instant) -> Self {
        Self {
            partitions: None,
            lapse: None,
            last_poll: now,
            joining_since: None,
            timeout,
            longest_stall,
        }
    }

    pub fn state(&self, now: Instant) -> SessionState {
        match self.lapse {
            _ if self.is_stalled(now) => SessionState::Lost,
            None if self.partitions.is_some() => SessionState::Live,
            Some(lapse) if now < lapse.in_doubt_until => SessionState::InDoubt,
            _ => SessionState::Lost,
        }
    }

    pub fn partitions(&self, now: Instant) -> Option<(BTreeSet<i32>, Option<Lapse>)> {
        if self.is_stalled(now) { None } else { Some((self.partitions.clone()?, self.lapse)) }
    }

    pub fn assign(&mut self, partitions: BTreeSet<i32>) {
        self.partitions = Some(partitions);
        self.joining_since = None;
    }

    pub fn revoke(&mut self, revoked: impl Iterator<Item = i32>) {
        if let Some(partitions) = &mut self.partitions {
            for partition in revoked {
                partitions.remove(&partition);
            }
        }
    }

    pub fn expire(&mut self, now: Instant) {
        self.begin_lapse(now, now + COORDINATOR_FAILOVER);
    }

    /// Returns whether the worker was stalled since the last poll. That leaves no room for doubt,
    /// because its silence was its own.
    pub fn note_poll(&mut self, now: Instant) -> bool {
        let was_stalled = self.is_stalled(now);
        if was_stalled {
            self.begin_lapse(now, now);
        }
        self.last_poll = now;
        was_stalled
    }

    /// librdkafka watches the session only between rebalances, so one that outlasts it must be
    /// noticed here. Returns whether the session has just expired.
    pub fn note_joining(&mut self, is_joining: bool, now: Instant) -> bool {
        if !is_joining || self.partitions.is_none() {
            self.joining_since = None;
            return false;
        }
        let has_expired = now - *self.joining_since.get_or_insert(now) >= self.timeout;
        if has_expired {
            self.expire(now);
        }
        has_expired
    }

    /// Ends `lapse`, unless another has followed it. The caller has joined again since, and has then
    /// read the membership, so it knows whether it was taken off.
    pub fn settle(&mut self, lapse: Lapse) {
        if self.lapse == Some(lapse) {
            self.lapse = None;
        }
    }

    fn begin_lapse(&mut self, now: Instant, until: Instant) {
        let in_doubt_until = self.lapse.map_or(until, |earlier| earlier.in_doubt_until.min(until));
        self.partitions = None;
        self.lapse = Some(Lapse { noticed: now, in_doubt_until });
    }

    fn is_stalled(&self, now: Instant) -> bool {
        now.duration_since(self.last_poll) >= self.longest_stall
    }
}

#[cfg(test)]
mod tests {
    use super::SessionState::{InDoubt, Live, Lost};
    use super::*;

    /// A live session, and the time at each second from its start.
    fn live(longest_stall: u64) -> (Session, impl Fn(u64) -> Instant) {
        let start = Instant::now();
        let mut session =
            Session::new(Duration::from_secs(10), Duration::from_secs(longest_stall), start);
        session.assign([0].into());
        (session, move |seconds| start + Duration::from_secs(seconds))
    }

    fn rejoin(session: &mut Session, now: Instant) -> Lapse {
        session.assign([0].into());
        session.partitions(now).unwrap().1.unwrap()
    }

    #[test]
    fn doubt_lasts_until_the_latest_lapse_is_settled_and_no_longer_than_a_failover() {
        let (mut session, at) = live(1000);
        session.expire(at(1));
        let first = rejoin(&mut session, at(2));
        assert_eq!(session.state(at(2)), InDoubt);

        session.expire(at(20));
        let second = rejoin(&mut session, at(21));
        session.settle(first);
        assert_eq!([30, 31].map(|second| session.state(at(second))), [InDoubt, Lost]);
        session.settle(second);
        assert_eq!(session.state(at(32)), Live);
    }

    #[test]
    fn a_rebalance_that_outlasts_the_session_puts_it_in_doubt() {
        let (mut session, at) = live(1000);
        let polls = [(true, 1), (false, 9), (true, 10), (true, 19), (true, 20), (true, 21)];
        let expiries =
            polls.map(|(is_joining, second)| session.note_joining(is_joining, at(second)));
        assert_eq!(expiries, [false, false, false, false, true, false]);
        assert_eq!(session.state(at(21)), InDoubt);
    }

    #[test]
    fn a_stall_loses_the_session_before_any_poll_notices_it() {
        let (mut session, at) = live(7);
        assert_eq!([6, 7].map(|second| session.state(at(second))), [Live, Lost]);
        assert_eq!(session.partitions(at(7)), None);

        assert!(session.note_poll(at(8)));
        session.expire(at(8));
        let lapse = rejoin(&mut session, at(9));
        assert_eq!(session.state(at(9)), Lost);
        session.settle(lapse);
        assert_eq!(session.state(at(9)), Live);
    }
}
