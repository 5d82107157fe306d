//! Spreads tasks over members, moving as few as it can.

use std::collections::BTreeMap;

use offtake_core::cluster::Assignment;

type TaskId<'a> = (&'a str, u32);

/// Afterwards no member has two tasks more than another.
pub fn assign<'a>(
    task_counts: impl Iterator<Item = (&'a str, u32)>,
    members: &[&str],
    previous: &Assignment,
) -> Assignment {
    let mut loads: BTreeMap<&str, Vec<TaskId>> =
        members.iter().map(|member| (*member, Vec::new())).collect();
    let mut homeless = Vec::new();
    for task @ (connector, id) in
        task_counts.flat_map(|(connector, count)| (0..count).map(move |id| (connector, id)))
    {
        let owner = previous.get(connector).and_then(|owners| owners.get(id as usize));
        owner.and_then(|owner| loads.get_mut(owner.as_str())).unwrap_or(&mut homeless).push(task);
    }
    homeless.into_iter().for_each(|task| place(task, &mut loads));
    while let Some(task) = take_surplus(&mut loads) {
        place(task, &mut loads);
    }
    let owners: BTreeMap<TaskId, &str> = loads
        .iter()
        .flat_map(|(member, tasks)| tasks.iter().map(move |task| (*task, *member)))
        .collect();
    let mut assignment = Assignment::new();
    for ((connector, _), member) in owners {
        assignment.entry(connector.to_owned()).or_default().push(member.to_owned());
    }
    assignment
}

fn siblings(tasks: &[TaskId], of: TaskId) -> usize {
    tasks.iter().filter(|task| task.0 == of.0).count()
}

/// Tasks of one connector are alike in cost, so among equal loads they are kept apart.
fn place<'a>(task: TaskId<'a>, loads: &mut BTreeMap<&str, Vec<TaskId<'a>>>) {
    if let Some(lightest) =
        loads.values_mut().min_by_key(|tasks| (tasks.len(), siblings(tasks, task)))
    {
        lightest.push(task);
    }
}

fn take_surplus<'a>(loads: &mut BTreeMap<&str, Vec<TaskId<'a>>>) -> Option<TaskId<'a>> {
    let lightest = loads.values().map(Vec::len).min()?;
    let heaviest = loads
        .values_mut()
        .max_by_key(|tasks| tasks.len())
        .filter(|tasks| tasks.len() > lightest + 1)?;
    let index = (0..heaviest.len()).max_by_key(|index| siblings(heaviest, heaviest[*index]))?;
    Some(heaviest.remove(index))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    const MEMBERS: [&str; 6] = ["a", "b", "c", "d", "e", "f"];

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn loads_are_even_and_only_a_leavers_or_a_joiners_tasks_move(counts in prop::array::uniform3(0..12u32), size in 2..=6usize) {
            let assign = |size, previous: &_| assign(["x", "y", "z"].into_iter().zip(counts), &MEMBERS[..size], previous);
            let before = assign(size - 1, &Assignment::new());
            let joined = assign(size, &before);
            let left = assign(size - 1, &joined);
            for (assignment, size) in [(&before, size - 1), (&joined, size), (&left, size - 1)] {
                let loads: Vec<_> = MEMBERS[..size].iter().map(|member| assignment.values().flatten().filter(|owner| owner == member).count()).collect();
                prop_assert_eq!(loads.iter().sum::<usize>(), counts.iter().sum::<u32>() as usize);
                prop_assert!(loads.iter().max().unwrap() - loads.iter().min().unwrap() <= 1);
                prop_assert_eq!(&assign(size, assignment), assignment);
            }
            for other in [&before, &left] {
                let mut pairs = joined.values().flatten().zip(other.values().flatten());
                prop_assert!(pairs.all(|(with, without)| with == without || with == MEMBERS[size - 1]));
            }
        }
    }
}
