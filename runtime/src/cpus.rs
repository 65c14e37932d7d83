//! Which CPUs a thread may use, and which share a core, a cache or a NUMA node, as the kernel reports it.

use std::fs::{read_dir, read_to_string};
use std::path::{Path, PathBuf};

use rustix::thread::{CpuSet, sched_getaffinity, sched_setaffinity};

/// The CPUs that the calling thread may run on, in ascending order.
pub fn allowed() -> std::io::Result<Vec<usize>> {
    let set = sched_getaffinity(None)?;
    Ok((0..CpuSet::MAX_CPU).filter(|&cpu| set.is_set(cpu)).collect())
}

/// How many CPUs this process's control group can keep busy: those of its cpuset, or fewer under a
/// container's quota of CPU time.
pub fn capacity() -> usize {
    // The standard library gives the lesser of the quota and the affinity, so that is lifted briefly.
    let unbound = || {
        let (own, mut all) = (sched_getaffinity(None).ok()?, CpuSet::new());
        (0..CpuSet::MAX_CPU).for_each(|cpu| all.set(cpu));
        sched_setaffinity(None, &all).ok()?;
        let capacity = std::thread::available_parallelism();
        sched_setaffinity(None, &own).ok().and(capacity.ok())
    };
    unbound().map_or(usize::MAX, usize::from)
}

/// Reads the kernel's form of a set of CPUs, such as `0-3,8`.
pub fn parse_list(text: &str) -> Option<Vec<usize>> {
    let number =
        |text: &str| text.trim().parse::<usize>().ok().filter(|&cpu| cpu < CpuSet::MAX_CPU);
    let mut cpus = Vec::new();
    for range in text.split(',') {
        let (first, last) = range.split_once('-').unwrap_or((range, range));
        cpus.extend(number(first)?..=number(last)?);
    }
    Some(cpus)
}

/// Something that CPUs share.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Domain {
    /// A core, whose CPUs are its hardware threads.
    Core,
    /// A cache of the last level.
    Cache,
    /// A NUMA node.
    Node,
    /// A socket.
    Package,
}

impl Domain {
    /// The CPUs that share it with `cpu`, in ascending order. Not every machine tells.
    pub fn sharers(self, cpu: usize) -> Option<Vec<usize>> {
        self.read(&Path::new("/sys/devices/system/cpu").join(format!("cpu{cpu}")))
    }

    /// A number for the one that holds all of `cpus`, or 0 if none is known to.
    pub(crate) fn holding(self, cpus: &[usize]) -> u16 {
        let sharers = cpus.first().and_then(|&cpu| self.sharers(cpu));
        let holds_all =
            |sharers: &Vec<_>| cpus.iter().all(|cpu| sharers.binary_search(cpu).is_ok());
        sharers.filter(holds_all).map_or(0, |sharers| sharers[0] as u16 + 1)
    }

    fn read(self, cpu: &Path) -> Option<Vec<usize>> {
        let list = match self {
            Self::Core => cpu.join("topology/thread_siblings_list"),
            Self::Cache => highest(&cpu.join("cache"), "index")?.join("shared_cpu_list"),
            Self::Node => highest(cpu, "node")?.join("cpulist"),
            Self::Package => cpu.join("topology/core_siblings_list"),
        };
        parse_list(&read_to_string(list).ok()?)
    }
}

/// The entry whose name is `stem` and the highest number.
fn highest(directory: &Path, stem: &str) -> Option<PathBuf> {
    let numbered = read_dir(directory).ok()?.flatten().filter_map(|entry| {
        let number: u32 = entry.file_name().to_str()?.strip_prefix(stem)?.parse().ok()?;
        Some((number, entry.path()))
    });
    Some(numbered.max()?.1)
}

#[test]
fn the_last_cache_and_the_node_are_found() {
    let cpu = tempfile::tempdir().unwrap();
    assert_eq!(Domain::Node.read(cpu.path()), None);
    for (file, text) in [
        ("topology/thread_siblings_list", "4,68\n"),
        ("cache/index2/shared_cpu_list", "4,68\n"),
        ("cache/index3/shared_cpu_list", "4-5,68-69\n"),
        ("cache/uevent", ""),
        ("node1/cpulist", "4-7\n"),
    ] {
        let path = cpu.path().join(file);
        std::fs::create_dir_all(path.parent().unwrap()).unwrap();
        std::fs::write(path, text).unwrap();
    }
    let found =
        [Domain::Core, Domain::Cache, Domain::Node].map(|domain| domain.read(cpu.path()).unwrap());
    assert_eq!(found, [vec![4, 68], vec![4, 5, 68, 69], vec![4, 5, 6, 7]]);
}
