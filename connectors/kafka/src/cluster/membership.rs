//! Who is in the group.
//!
//! The coordinator tells a member only its own partitions, so each member writes those down. A dead
//! member's partitions go to others, whose claims replace its own, and it is no longer a member.

use std::collections::{BTreeMap, BTreeSet};

use offtake_core::cluster::Member;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Claim {
    pub worker_id: String,
    #[serde(rename = "slots")]
    pub partitions: BTreeSet<i32>,
}

#[derive(Default)]
pub struct Membership {
    /// For each member, the partitions that nobody has claimed after it.
    claims: BTreeMap<String, Claim>,
    /// For each member that has partitions, the position of the claim since which it always had some.
    admitted: BTreeMap<String, u64>,
}

impl Membership {
    /// `position` is the claim's place in its log.
    pub fn apply(&mut self, id: String, claim: Option<Claim>, position: u64) {
        self.claims.remove(&id);
        if let Some(claim) = claim {
            for earlier in self.claims.values_mut() {
                earlier.partitions = &earlier.partitions - &claim.partitions;
            }
            self.admitted.entry(id.clone()).or_insert(position);
            self.claims.insert(id, claim);
        }
        self.admitted
            .retain(|id, _| self.claims.get(id).is_some_and(|claim| !claim.partitions.is_empty()));
    }

    /// `None` while the member is no longer a member, and a new number each time that it comes back.
    pub fn admitted_at(&self, member: &Member) -> Option<u64> {
        self.admitted.get(&member.id).copied()
    }

    /// By their lowest partitions, so that the holder of the very lowest leads.
    pub fn members(&self) -> Vec<Member> {
        let member = |(id, claim): (&String, &Claim)| {
            Some((
                *claim.partitions.first()?,
                Member { id: id.clone(), worker_id: claim.worker_id.clone() },
            ))
        };
        self.claims.iter().filter_map(member).collect::<BTreeMap<_, _>>().into_values().collect()
    }

    /// What `me`, holding `partitions`, has to write: its own claim, and as the leader, removals of the dead.
    /// With `must_claim`, it writes its claim even if this membership has it.
    pub fn corrections(
        &self,
        me: &Member,
        partitions: &BTreeSet<i32>,
        must_claim: bool,
    ) -> Vec<(String, Option<Claim>)> {
        let mut corrections = Vec::new();
        let is_listed = partitions.is_empty()
            || self
                .claims
                .get(&me.id)
                .is_some_and(|claim| claim.partitions.is_superset(partitions));
        if must_claim || !is_listed {
            corrections.push((
                me.id.clone(),
                Some(Claim { worker_id: me.worker_id.clone(), partitions: partitions.clone() }),
            ));
        } else if partitions.contains(&0) {
            corrections.extend(
                self.claims
                    .iter()
                    .filter(|(_, claim)| claim.partitions.is_empty())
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

    fn claim(id: &str, partitions: &[i32]) -> Option<Claim> {
        Some(Claim { worker_id: id.into(), partitions: partitions.iter().copied().collect() })
    }

    #[test]
    fn a_stale_claim_is_corrected_and_its_maker_removed() {
        let (mut membership, partitions) = (Membership::default(), BTreeSet::from([0, 1]));
        membership.apply("live".into(), claim("live", &[0, 1]), 0);
        membership.apply("stalled".into(), claim("stalled", &[0]), 1);
        assert_eq!(membership.members(), [member("stalled"), member("live")]);

        assert_eq!(
            membership.corrections(&member("live"), &partitions, false),
            [("live".into(), claim("live", &[0, 1]))]
        );
        membership.apply("live".into(), claim("live", &[0, 1]), 2);
        assert_eq!(membership.members(), [member("live")]);
        assert_eq!(
            membership.corrections(&member("live"), &partitions, false),
            [("stalled".into(), None)]
        );
    }

    #[test]
    fn a_member_is_admitted_anew_only_after_it_has_lost_every_partition() {
        let mut membership = Membership::default();
        let claims: [(_, &[i32]); 5] =
            [("a", &[0, 1]), ("b", &[1]), ("a", &[0]), ("b", &[0, 1]), ("a", &[0])];
        let mut admissions = Vec::new();
        for ((id, partitions), position) in claims.into_iter().zip(0..) {
            membership.apply(id.into(), claim(id, partitions), position);
            admissions.push(membership.admitted_at(&member("a")));
        }
        assert_eq!(admissions, [Some(0), Some(0), Some(0), None, Some(4)]);
    }
}
