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

/// For each member, the slots that nobody has claimed after it.
#[derive(Default)]
pub struct Roll(BTreeMap<String, Claim>);

impl Roll {
    pub fn apply(&mut self, id: String, claim: Option<Claim>) {
        self.0.remove(&id);
        if let Some(claim) = claim {
            self.0.values_mut().for_each(|earlier| earlier.slots = &earlier.slots - &claim.slots);
            self.0.insert(id, claim);
        }
    }

    /// By their lowest slots, so that the holder of the very lowest leads.
    pub fn members(&self) -> Vec<Member> {
        let member = |(id, claim): (&String, &Claim)| {
            Some((
                *claim.slots.first()?,
                Member { id: id.clone(), worker_id: claim.worker_id.clone() },
            ))
        };
        self.0.iter().filter_map(member).collect::<BTreeMap<_, _>>().into_values().collect()
    }

    /// What `me`, holding `slots`, has to write: its own claim, and as the leader, removals of the dead.
    pub fn corrections(&self, me: &Member, slots: &BTreeSet<i32>) -> Vec<(String, Option<Claim>)> {
        let mut corrections = Vec::new();
        if !slots.is_empty()
            && self.0.get(&me.id).is_none_or(|claim| !claim.slots.is_superset(slots))
        {
            corrections.push((
                me.id.clone(),
                Some(Claim { worker_id: me.worker_id.clone(), slots: slots.clone() }),
            ));
        } else if slots.contains(&0) {
            corrections.extend(
                self.0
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

    #[test]
    fn a_stale_claim_is_corrected_and_its_maker_removed() {
        let member = |id: &str| Member { id: id.into(), worker_id: id.into() };
        let claim = |id: &str, slots: &[i32]| {
            Some(Claim { worker_id: id.into(), slots: slots.iter().copied().collect() })
        };
        let (mut roll, slots) = (Roll::default(), BTreeSet::from([0, 1]));
        roll.apply("live".into(), claim("live", &[0, 1]));
        roll.apply("stalled".into(), claim("stalled", &[0]));
        assert_eq!(roll.members(), [member("stalled"), member("live")]);

        assert_eq!(
            roll.corrections(&member("live"), &slots),
            [("live".into(), claim("live", &[0, 1]))]
        );
        roll.apply("live".into(), claim("live", &[0, 1]));
        assert_eq!(roll.members(), [member("live")]);
        assert_eq!(roll.corrections(&member("live"), &slots), [("stalled".into(), None)]);
    }
}
