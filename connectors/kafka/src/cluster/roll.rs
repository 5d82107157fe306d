//! Who is in the group.
//!
//! The coordinator tells a member only its own partitions, so each member writes those down. A dead
//! member's partitions go to others, whose claims replace its own, and it is off the roll.

use std::collections::{BTreeMap, BTreeSet};

use offtake_core::cluster::Member;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Claim {
    pub worker_id: String,
    pub slots: BTreeSet<i32>,
}

#[derive(Default)]
pub struct Roll {
    /// For each member, the slots that nobody has claimed after it.
    claims: BTreeMap<String, Claim>,
    /// For each member that has slots, the position of the claim since which it always had some.
    admitted: BTreeMap<String, u64>,
}

impl Roll {
    /// `position` is the claim's place in its log.
    pub fn apply(&mut self, id: String, claim: Option<Claim>, position: u64) {
        self.claims.remove(&id);
        if let Some(claim) = claim {
            for earlier in self.claims.values_mut() {
                earlier.slots = &earlier.slots - &claim.slots;
            }
            self.admitted.entry(id.clone()).or_insert(position);
            self.claims.insert(id, claim);
        }
        self.admitted
            .retain(|id, _| self.claims.get(id).is_some_and(|claim| !claim.slots.is_empty()));
    }

    /// `None` while the member is off the roll, and a new number each time that it comes back.
    pub fn admitted_at(&self, member: &Member) -> Option<u64> {
        self.admitted.get(&member.id).copied()
    }

    /// By their lowest slots, so that the holder of the very lowest leads.
    pub fn members(&self) -> Vec<Member> {
        let member = |(id, claim): (&String, &Claim)| {
            Some((
                *claim.slots.first()?,
                Member { id: id.clone(), worker_id: claim.worker_id.clone() },
            ))
        };
        self.claims.iter().filter_map(member).collect::<BTreeMap<_, _>>().into_values().collect()
    }

    /// What `me`, holding `slots`, has to write: its own claim, and as the leader, removals of the dead.
    /// With `must_claim`, it writes its claim even if this roll has it.
    pub fn corrections(
        &self,
        me: &Member,
        slots: &BTreeSet<i32>,
        must_claim: bool,
    ) -> Vec<(String, Option<Claim>)> {
        let mut corrections = Vec::new();
        let is_listed = slots.is_empty()
            || self.claims.get(&me.id).is_some_and(|claim| claim.slots.is_superset(slots));
        if must_claim || !is_listed {
            corrections.push((
                me.id.clone(),
                Some(Claim { worker_id: me.worker_id.clone(), slots: slots.clone() }),
            ));
        } else if slots.contains(&0) {
            corrections.extend(
                self.claims
                    .iter()
                    .filter(|(_, claim)| claim.slots.is_empty())
                    .map(|(id, _)| (id.clone(), None)),
            );
        }
        corrections
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn member(id: &str) -> Member {
        Member { id: id.into(), worker_id: id.into() }
    }

    fn claim(id: &str, slots: &[i32]) -> Option<Claim> {
        Some(Claim { worker_id: id.into(), slots: slots.iter().copied().collect() })
    }

    #[test]
    fn a_stale_claim_is_corrected_and_its_maker_removed() {
        let (mut roll, slots) = (Roll::default(), BTreeSet::from([0, 1]));
        roll.apply("live".into(), claim("live", &[0, 1]), 0);
        roll.apply("stalled".into(), claim("stalled", &[0]), 1);
        assert_eq!(roll.members(), [member("stalled"), member("live")]);

        assert_eq!(
            roll.corrections(&member("live"), &slots, false),
            [("live".into(), claim("live", &[0, 1]))]
        );
        roll.apply("live".into(), claim("live", &[0, 1]), 2);
        assert_eq!(roll.members(), [member("live")]);
        assert_eq!(roll.corrections(&member("live"), &slots, false), [("stalled".into(), None)]);
    }

    #[test]
    fn a_member_is_admitted_anew_only_after_it_has_lost_every_slot() {
        let mut roll = Roll::default();
        let claims: [(_, &[i32]); 5] =
            [("a", &[0, 1]), ("b", &[1]), ("a", &[0]), ("b", &[0, 1]), ("a", &[0])];
        let mut admissions = Vec::new();
        for ((id, slots), position) in claims.into_iter().zip(0..) {
            roll.apply(id.into(), claim(id, slots), position);
            admissions.push(roll.admitted_at(&member("a")));
        }
        assert_eq!(admissions, [Some(0), Some(0), Some(0), None, Some(4)]);
    }
}
