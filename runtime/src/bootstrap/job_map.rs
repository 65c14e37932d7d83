//! What rank 0 works out from every rank's entry: who shares a host, and whether all are set alike.

use std::collections::HashMap;
use std::os::unix::fs::MetadataExt;

use rustix::thread::CpuSet;
use serde::{Deserialize, Serialize};

use crate::cpus::{self, Domain};
use crate::settings::{Fingerprint, Pretence, Settings, digest};

#[derive(Serialize, Deserialize)]
pub(super) struct RankInfo {
    /// The running kernel, whose CPUs its ranks share.
    machine: u64,
    /// The kernel and the network namespace, within which ranks can share memory.
    host: u64,
    /// The CPUs that the rank may run on.
    cpus: Vec<u32>,
    /// The rank's control group, and how many CPUs that can keep busy.
    quota: (u64, usize),
    /// The NUMA node and the cache that hold its CPUs.
    place: [u16; 2],
    pretence: Pretence,
    fingerprint: Fingerprint,
}

#[derive(Serialize, Deserialize)]
pub(super) struct JobMap {
    /// Makes the job's key.
    pub(super) salt: [u8; 32],
    /// The host of each rank. Hosts are numbered in the order of their lowest ranks.
    pub(super) hosts: Vec<u32>,
    /// For each host, whether its machine has more ranks than CPUs for them.
    pub(super) oversubscribed: Vec<bool>,
    /// The NUMA node and the cache of each rank.
    pub(super) places: Vec<[u16; 2]>,
}

impl RankInfo {
    pub(super) fn new(settings: &Settings) -> Result<Self, String> {
        let failed = |error: std::io::Error| {
            format!("telling which host this is, which needs /proc: {error}")
        };
        let boot = std::fs::read("/proc/sys/kernel/random/boot_id").map_err(failed)?;
        let network = std::fs::metadata("/proc/thread-self/ns/net").map_err(failed)?.ino();
        let allowed =
            cpus::allowed().map_err(|error| format!("reading the CPU affinity: {error}"))?;
        let mut cpus = vec![0; CpuSet::MAX_CPU / 32];
        allowed.iter().for_each(|cpu| cpus[cpu / 32] |= 1 << (cpu % 32));
        let place = [Domain::Node, Domain::Cache].map(|domain| domain.holding(&allowed));
        let host = digest((&boot, network, &settings.cluster.host));
        // Containers see different groups under one path, and kernels may lack either file.
        let namespace =
            std::fs::metadata("/proc/thread-self/ns/cgroup").map(|file| file.ino()).ok();
        let group = digest((&boot, namespace, std::fs::read("/proc/self/cgroup").ok()));
        let (quota, pretence) = ((group, cpus::capacity()), settings.pretence);
        Ok(Self {
            machine: digest(boot),
            host,
            cpus,
            quota,
            place,
            pretence,
            fingerprint: settings.fingerprint(),
        })
    }
}

impl JobMap {
    /// The error says how some rank's settings differ.
    pub(super) fn new(entries: Vec<RankInfo>, salt: [u8; 32]) -> Result<Self, String> {
        let mut machines: HashMap<u64, (usize, Vec<u32>)> = HashMap::new();
        let (mut groups, mut numbers) = (HashMap::<u64, usize>::new(), HashMap::new());
        let (mut hosts, mut places, mut local_ranks) = (Vec::new(), Vec::new(), Vec::new());
        for (rank, entry) in entries.iter().enumerate() {
            Settings::compare(entries[0].fingerprint, rank, entry.fingerprint)?;
            let (ranks, cpus) =
                machines.entry(entry.machine).or_insert_with(|| (0, entry.cpus.clone()));
            *ranks += 1;
            cpus.iter_mut().zip(&entry.cpus).for_each(|(all, own)| *all |= own);
            *groups.entry(entry.quota.0).or_default() += 1;
            let host = *numbers.entry(entry.host).or_insert_with(|| {
                local_ranks.push(0);
                local_ranks.len() - 1
            });
            hosts.push(host as u32);
            places.push(entry.pretence.place(local_ranks[host]).unwrap_or(entry.place));
            local_ranks[host] += 1;
        }
        let mut oversubscribed = vec![false; local_ranks.len()];
        for (entry, &host) in entries.iter().zip(&hosts) {
            let (ranks, cpus) = &machines[&entry.machine];
            let lacks_cpus = *ranks > cpus.iter().map(|word| word.count_ones() as usize).sum();
            let lacks_quota = groups[&entry.quota.0] > entry.quota.1;
            oversubscribed[host as usize] |=
                entry.pretence.oversubscribed.unwrap_or(lacks_cpus || lacks_quota);
        }
        Ok(Self { salt, hosts, oversubscribed, places })
    }

    pub(super) fn is_for(&self, size: usize) -> bool {
        self.hosts.len() == size
            && self.places.len() == size
            && self.hosts.iter().all(|&host| (host as usize) < self.oversubscribed.len())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Config;

    /// Ranks of one host with 32 CPUs, each in the given control group with its quota.
    fn job_map(config: Config, quotas: &[(u64, usize)]) -> JobMap {
        let settings = config.resolve().unwrap();
        let entry =
            |&quota| RankInfo { cpus: vec![u32::MAX], quota, ..RankInfo::new(&settings).unwrap() };
        JobMap::new(quotas.iter().map(entry).collect(), [0; 32]).unwrap()
    }

    #[test]
    fn ranks_are_oversubscribed_beyond_their_cpus_or_their_own_groups_quota() {
        let is_oversubscribed = |quotas: &[_]| job_map(Config::new(), quotas).oversubscribed[0];
        assert!(!is_oversubscribed(&[(1, 64); 32]) && is_oversubscribed(&[(1, 64); 33]));
        assert!(!is_oversubscribed(&[(1, 2); 2]) && is_oversubscribed(&[(1, 2); 3]));
        assert!(!is_oversubscribed(&[(1, 1), (2, 1), (3, 1)]));
    }

    #[test]
    fn settings_pretend_a_topology_and_a_core_for_each_rank() {
        let config = Config::new().set("SCOLL_TOPOLOGY", "2 X 2").set("SCOLL_OVERSUBSCRIBED", "No");
        let job_map = job_map(config, &[(1, 1); 7]);
        assert_eq!(job_map.oversubscribed, [false]);
        assert_eq!(job_map.places, [[1, 1], [1, 1], [1, 2], [1, 2], [2, 3], [2, 3], [2, 4]]);
    }
}
