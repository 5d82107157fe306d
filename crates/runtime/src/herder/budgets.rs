//! Keeps the sum of the tasks' budgets within the worker's. Each task has a share of its own, so one
//! whose destination is stuck cannot take the room of the others.

use std::fs::read_to_string;
use std::path::Path;

use offtake_core::config::Config;

use crate::keys::WORKER_BUDGET;
use crate::{Task, TaskState};

/// Where each version of cgroups is mounted, the controller that names it, and its limit's file.
const CGROUPS: [(&str, &str, &str); 2] = [
    ("sys/fs/cgroup", "", "memory.max"),
    ("sys/fs/cgroup/memory", "memory", "memory.limit_in_bytes"),
];

pub fn worker_budget(worker: &Config) -> u64 {
    if worker.is_set(&WORKER_BUDGET) {
        return worker.int(&WORKER_BUDGET);
    }
    memory_limit(Path::new("/")).map_or(u64::MAX, |bytes| bytes / 2)
}

/// The least of the machine's memory and the limits of this process's cgroups. `None` outside Linux.
fn memory_limit(root: &Path) -> Option<u64> {
    let read = |path: &Path| read_to_string(root.join(path)).unwrap_or_default();
    let mut limits = Vec::new();
    let machine = read(Path::new("proc/meminfo"));
    let kibibytes =
        machine.strip_prefix("MemTotal:").and_then(|rest| rest.split_whitespace().next());
    limits.extend(kibibytes.and_then(|text| text.parse().ok()).map(|number: u64| number << 10));
    let memberships = read(Path::new("proc/self/cgroup"));
    for (mount, controller, file) in CGROUPS {
        let own = memberships.lines().find_map(|line| line.split_once(&format!(":{controller}:/")));
        // A parent's limit binds too, and in a container the top of the mount is its own group.
        for group in own.into_iter().flat_map(|(_, group)| Path::new(group).ancestors()) {
            limits.extend(read(&Path::new(mount).join(group).join(file)).trim().parse::<u64>());
        }
    }
    limits.into_iter().min()
}

/// A task that asks for less than an even share leaves the rest to the others.
pub fn share<'a>(worker_budget: u64, tasks: impl Iterator<Item = &'a Task>) {
    let mut running: Vec<_> =
        tasks.filter(|task| matches!(task.state(), TaskState::Running)).collect();
    running.sort_by_key(|task| task.wanted_budget);
    let mut left = worker_budget;
    for (served, task) in running.iter().enumerate() {
        let even_share = left / (running.len() - served) as u64;
        let share = even_share.min(task.wanted_budget.into());
        task.budget.resize(share.max(1) as u32);
        left -= share;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn limit_with(files: &[(&str, &str)]) -> Option<u64> {
        let root = tempfile::tempdir().unwrap();
        for (name, text) in files {
            let path = root.path().join(name);
            std::fs::create_dir_all(path.parent().unwrap()).unwrap();
            std::fs::write(path, text).unwrap();
        }
        memory_limit(root.path())
    }

    #[test]
    fn the_tightest_limit_around_the_process_counts() {
        let machine = ("proc/meminfo", "MemTotal:       8000 kB\nMemFree: 1 kB\n");
        assert_eq!(limit_with(&[]), None);
        assert_eq!(limit_with(&[machine]), Some(8_192_000));
        let container =
            [machine, ("proc/self/cgroup", "0::/\n"), ("sys/fs/cgroup/memory.max", "5000\n")];
        assert_eq!(limit_with(&container), Some(5000));
        let service = [
            machine,
            ("proc/self/cgroup", "0::/system.slice/offtake.service\n"),
            ("sys/fs/cgroup/system.slice/offtake.service/memory.max", "max\n"),
            ("sys/fs/cgroup/system.slice/memory.max", "6000\n"),
        ];
        assert_eq!(limit_with(&service), Some(6000));
        let first_version = [
            machine,
            ("proc/self/cgroup", "5:cpu:/docker/1f\n4:memory:/docker/1f\n"),
            ("sys/fs/cgroup/memory/memory.limit_in_bytes", "7000\n"),
        ];
        assert_eq!(limit_with(&first_version), Some(7000));
    }
}
