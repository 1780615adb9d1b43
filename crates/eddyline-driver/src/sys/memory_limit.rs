//! How much memory the process may use: the machine's, or less if its control group or a resource limit says so.

use std::fs;
use std::path::{Path, PathBuf};

use rustix::process::{Resource, getrlimit};

/// How many bytes of memory the process may use: the machine's, or less under a limit on its control group, as in a
/// container, or on its data or address space, as from `ulimit`. It reads files under `/proc` and `/sys`.
#[expect(unsafe_code, reason = "`sysconf` has no safe interface")]
pub fn memory_limit() -> u64 {
    // SAFETY: it takes no pointer.
    let ask = |name| u64::try_from(unsafe { libc::sysconf(name) }).unwrap_or(u64::MAX);
    let machine = ask(libc::_SC_PHYS_PAGES).saturating_mul(ask(libc::_SC_PAGESIZE));
    // A system without control groups has neither file.
    let read = |path| fs::read(path).map(|bytes| String::from_utf8_lossy(&bytes).into_owned()).unwrap_or_default();
    let group = group_limit(&read("/proc/self/cgroup"), &read("/proc/self/mountinfo"));
    [group, getrlimit(Resource::Data).current, getrlimit(Resource::As).current]
        .into_iter()
        .flatten()
        .fold(machine, u64::min)
}

/// The arguments are the contents of the process's `cgroup` and `mountinfo` files, which proc(5) describes.
fn group_limit(groups: &str, mounts: &str) -> Option<u64> {
    let limits_under = |line| {
        let mount = Mount::parse(line)?;
        // A container's mount often shows only its own part of the hierarchy.
        let group = Path::new(mount.group_in(groups)?).strip_prefix(&mount.root).ok()?;
        let limit = |folder| fs::read_to_string(mount.point.join(folder).join(mount.limit_file())).ok();
        // Version 2 writes "max" for no limit, which does not parse.
        group.ancestors().filter_map(|folder| limit(folder)?.trim().parse::<u64>().ok()).min()
    };
    mounts.lines().filter_map(limits_under).min()
}

/// A mounted hierarchy of control groups that can limit memory.
struct Mount {
    /// The group that is at the mount point.
    root: PathBuf,
    point: PathBuf,
    is_version_2: bool,
}

impl Mount {
    fn parse(line: &str) -> Option<Self> {
        let (place, file_system) = line.split_once(" - ")?;
        let mut file_system = file_system.split(' ');
        let is_version_2 = match file_system.next()? {
            "cgroup2" => true,
            "cgroup" if lists_memory(file_system.nth(1)?) => false,
            _ => return None,
        };
        let mut paths = place.split(' ').skip(3).map(|path| path.replace("\\040", " ").replace("\\134", "\\").into());
        Some(Self { root: paths.next()?, point: paths.next()?, is_version_2 })
    }

    /// The process's group in this hierarchy.
    fn group_in<'a>(&self, groups: &'a str) -> Option<&'a str> {
        groups.lines().find_map(|line| {
            let (controllers, group) = line.split_once(':')?.1.split_once(':')?;
            if self.is_version_2 { controllers.is_empty() } else { lists_memory(controllers) }.then_some(group)
        })
    }

    fn limit_file(&self) -> &'static str {
        if self.is_version_2 { "memory.max" } else { "memory.limit_in_bytes" }
    }
}

fn lists_memory(names: &str) -> bool {
    names.split(',').any(|name| name == "memory")
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The limit, with `files` under one mount of the group `root`.
    fn limit(groups: &str, root: &str, file_system: &str, files: &[(&str, &str)]) -> Option<u64> {
        let point = tempfile::tempdir().unwrap();
        for (name, contents) in files {
            let path = point.path().join(name);
            fs::create_dir_all(path.parent().unwrap()).and_then(|()| fs::write(&path, contents)).unwrap();
        }
        let mount = format!("40 36 0:36 {root} {} rw shared:9 - {file_system}", point.path().display());
        group_limit(groups, &format!("22 1 8:1 / / rw - ext4 /dev/sda1 rw\n{mount}\n"))
    }

    #[test]
    fn in_version_2_the_lowest_limit_of_the_group_and_its_parents_applies() {
        let files = [
            ("a/memory.max", "3000\n"),
            ("a/b/memory.max", "max\n"),
            ("a/b/c/memory.max", "5000\n"),
            ("other/memory.max", "1\n"),
        ];
        assert_eq!(limit("0::/a/b/c\n", "/", "cgroup2 cgroup2 rw", &files), Some(3000));
        assert_eq!(limit("0::/\n", "/", "cgroup2 cgroup2 rw", &files), None);
        assert_eq!(limit("0::/\n", "/", "cgroup2 cgroup2 rw", &[("memory.max", "700\n")]), Some(700));
    }

    #[test]
    fn in_version_1_only_the_memory_hierarchy_counts_and_a_container_sees_part_of_it() {
        let groups = "5:cpu,cpuacct:/elsewhere\n4:memory:/docker/a\\x2db/job\n0::/\n";
        let files = [("memory.limit_in_bytes", "2000\n"), ("job/memory.limit_in_bytes", "9223372036854771712\n")];
        assert_eq!(limit(groups, "/docker/a\\134x2db", "cgroup cgroup rw,memory", &files), Some(2000));
        assert_eq!(limit(groups, "/docker/a\\134x2db", "cgroup cgroup rw,cpu,cpuacct", &files), None);
    }

    #[test]
    fn this_machine_has_memory() {
        assert!((16 << 20..1 << 50).contains(&memory_limit()));
    }
}
