//! Which CPUs a thread may use, and which share a core, a cache or a NUMA node, as the kernel reports it.

use std::fs::{read_dir, read_to_string};
use std::path::{Path, PathBuf};

use rustix::thread::CpuSet;

/// The CPUs that the calling thread may run on, in ascending order.
pub fn allowed() -> std::io::Result<Vec<usize>> {
    let set = rustix::thread::sched_getaffinity(None)?;
    Ok((0..CpuSet::MAX_CPU).filter(|&cpu| set.is_set(cpu)).collect())
}

/// Something that CPUs share.
#[derive(Clone, Copy)]
pub enum Domain {
    /// Its hardware threads.
    Core,
    /// That of the last level.
    Cache,
    /// A NUMA node.
    Node,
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
        };
        let mut cpus = Vec::new();
        for range in read_to_string(list).ok()?.trim().split(',') {
            let (first, last) = range.split_once('-').unwrap_or((range, range));
            cpus.extend(first.parse::<usize>().ok()?..=last.parse().ok()?);
        }
        Some(cpus)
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
