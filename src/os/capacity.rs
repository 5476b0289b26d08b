//! How much memory this process could still get.

use rustix::process::{Resource, getrlimit};
use std::fs;
use std::path::Path;

/// The least of what the machine has available, and the limits of the control group and of the address space.
pub fn available_memory() -> Option<usize> {
    let limits = [machine(), control_group(), getrlimit(Resource::As).current];
    limits.into_iter().flatten().min().map(|bytes| bytes as usize)
}

fn machine() -> Option<u64> {
    let report = fs::read_to_string("/proc/meminfo").ok()?;
    let line = report.lines().find_map(|line| line.strip_prefix("MemAvailable:"))?;
    line.trim_end_matches("kB").trim().parse::<u64>().ok().map(|kibibytes| kibibytes << 10)
}

/// A container's or a batch job's limit may be set on any group above ours.
fn control_group() -> Option<u64> {
    let mut limits = Vec::new();
    for line in fs::read_to_string("/proc/self/cgroup").ok()?.lines() {
        let (root, file, group) = match line.splitn(3, ':').collect::<Vec<_>>()[..] {
            [_, "", group] => ("/sys/fs/cgroup", "memory.max", group),
            [_, "memory", group] => ("/sys/fs/cgroup/memory", "memory.limit_in_bytes", group),
            _ => continue,
        };
        for group in Path::new(group.trim_start_matches('/')).ancestors() {
            let text = fs::read_to_string(Path::new(root).join(group).join(file)).unwrap_or_default();
            limits.extend(text.trim().parse::<u64>());
        }
    }
    limits.into_iter().min()
}
