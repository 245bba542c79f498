//! How much more memory Linux will let this process use.
//!
//! Linux grants an allocation that it cannot back, and kills the process when the pages are first
//! written. So a failed allocation is no guard, and the limits are read in advance.

use std::fs::read_to_string;
use std::path::Path;

/// The files of one version of the memory controller.
struct Controller {
    /// Its type in `/proc/self/mountinfo`.
    file_system: &'static str,
    /// Its name in `/proc/self/cgroup`, which is empty in version 2.
    name: &'static str,
    limit: &'static str,
    usage: &'static str,
    /// The lines of `memory.stat` that count cached files, which the kernel drops before it kills.
    cached: [&'static str; 2],
}

const CONTROLLERS: [Controller; 2] = [
    Controller {
        file_system: "cgroup",
        name: "memory",
        limit: "memory.limit_in_bytes",
        usage: "memory.usage_in_bytes",
        cached: ["total_inactive_file", "total_active_file"],
    },
    Controller {
        file_system: "cgroup2",
        name: "",
        limit: "memory.max",
        usage: "memory.current",
        cached: ["inactive_file", "active_file"],
    },
];

/// The least that the machine, the process's control groups and its resource limits leave, in bytes,
/// by the files under `root`. A limit that cannot be read counts as none.
pub(crate) fn headroom(root: &Path) -> f64 {
    let groups = CONTROLLERS
        .iter()
        .filter_map(|controller| controller.headroom(root));
    let address_space = under_resource_limit(root, "Max address space", "VmSize:");
    let data = under_resource_limit(root, "Max data size", "VmData:");
    groups
        .chain(on_machine(root))
        .chain(address_space)
        .chain(data)
        .fold(f64::INFINITY, f64::min)
        .max(0.0)
}

fn on_machine(root: &Path) -> Option<f64> {
    let text = read_to_string(root.join("proc/meminfo")).ok()?;
    Some(
        1024.0
            * (number_after(&text, "MemAvailable:")?
                + number_after(&text, "SwapFree:").unwrap_or(0.0)),
    )
}

fn under_resource_limit(root: &Path, limit: &str, usage: &str) -> Option<f64> {
    let limit = number_in(&root.join("proc/self/limits"), limit)?;
    Some(limit - 1024.0 * number_in(&root.join("proc/self/status"), usage)?)
}

impl Controller {
    /// The least over the process's own group and its ancestors: a scheduler limits the job, not its steps.
    fn headroom(&self, root: &Path) -> Option<f64> {
        let groups = read_to_string(root.join("proc/self/cgroup")).ok()?;
        let own = groups.lines().find_map(|line| {
            let (names, group) = line.split_once(':')?.1.split_once(':')?;
            names
                .split(',')
                .any(|name| name == self.name)
                .then_some(Path::new(group))
        })?;
        let mounts = read_to_string(root.join("proc/self/mountinfo")).ok()?;
        let (top, mount_point) = mounts.lines().find_map(|line| self.mount(line))?;
        let folder = root.join(mount_point.trim_start_matches('/'));
        // A container may mount only its own part of the hierarchy.
        let below_top = own.strip_prefix(top).unwrap_or(Path::new(""));
        below_top
            .ancestors()
            .filter_map(|group| self.headroom_of(&folder.join(group)))
            .reduce(f64::min)
    }

    /// The topmost group and its folder, if this line of `mountinfo` mounts the controller. See proc(5).
    fn mount<'a>(&self, line: &'a str) -> Option<(&'a str, &'a str)> {
        let (place, kind) = line.split_once(" - ")?;
        let mut kind = kind.split(' ');
        let file_system = kind.next()?;
        let is_named =
            self.name.is_empty() || kind.nth(1)?.split(',').any(|option| option == self.name);
        let mut place = place.split(' ').skip(3);
        (file_system == self.file_system && is_named).then_some((place.next()?, place.next()?))
    }

    fn headroom_of(&self, group: &Path) -> Option<f64> {
        // For "no limit", version 2 writes `max` and version 1 a number near 2⁶³.
        let limit = number_in(&group.join(self.limit), "").filter(|&limit| limit < 1e18)?;
        let usage = number_in(&group.join(self.usage), "").unwrap_or(0.0);
        let statistics = read_to_string(group.join("memory.stat")).unwrap_or_default();
        let cached: f64 = self
            .cached
            .iter()
            .filter_map(|line| number_after(&statistics, line))
            .sum();
        Some(limit - (usage - cached).max(0.0))
    }
}

fn number_in(file: &Path, label: &str) -> Option<f64> {
    number_after(&read_to_string(file).ok()?, label)
}

/// The number that follows `label` at the start of a line.
fn number_after(text: &str, label: &str) -> Option<f64> {
    text.lines()
        .find_map(|line| line.strip_prefix(label))?
        .split_whitespace()
        .next()?
        .parse()
        .ok()
}
