//! What rank 0 works out from every rank's card: who shares a host, and whether all are set alike.

use std::collections::HashMap;
use std::os::unix::fs::MetadataExt;

use rustix::thread::CpuSet;
use serde::{Deserialize, Serialize};

use crate::cpus::{self, Domain};
use crate::settings::{Fingerprint, Settings, digest};

#[derive(Serialize, Deserialize)]
pub(super) struct Card {
    /// The running kernel, whose CPUs its ranks share.
    machine: u64,
    /// The same and the network namespace, within which ranks can share memory.
    host: u64,
    /// The CPUs that the rank may run on.
    cpus: Vec<u32>,
    /// The NUMA node and the cache that hold them.
    place: [u16; 2],
    fingerprint: Fingerprint,
}

#[derive(Serialize, Deserialize)]
pub(super) struct Roster {
    /// Makes the job's key.
    pub(super) salt: [u8; 32],
    /// The host of each rank. Hosts are numbered in the order of their lowest ranks.
    pub(super) hosts: Vec<u32>,
    /// For each host, whether its machine has more ranks than CPUs for them.
    pub(super) crowded: Vec<bool>,
    /// The NUMA node and the cache of each rank.
    pub(super) places: Vec<[u16; 2]>,
}

impl Card {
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
        Ok(Self { machine: digest(boot), host, cpus, place, fingerprint: settings.fingerprint() })
    }
}

impl Roster {
    /// The error says how some rank's settings differ.
    pub(super) fn new(cards: Vec<Card>, salt: [u8; 32]) -> Result<Self, String> {
        let mut machines: HashMap<u64, (usize, Vec<u32>)> = HashMap::new();
        let (mut numbers, mut machine_of_host, mut hosts) =
            (HashMap::new(), Vec::new(), Vec::new());
        for (rank, card) in cards.iter().enumerate() {
            Settings::compare(cards[0].fingerprint, rank, card.fingerprint)?;
            let (ranks, cpus) =
                machines.entry(card.machine).or_insert_with(|| (0, card.cpus.clone()));
            *ranks += 1;
            cpus.iter_mut().zip(&card.cpus).for_each(|(all, own)| *all |= own);
            hosts.push(*numbers.entry(card.host).or_insert_with(|| {
                machine_of_host.push(card.machine);
                machine_of_host.len() as u32 - 1
            }));
        }
        let is_crowded = |(ranks, cpus): &(usize, Vec<u32>)| {
            *ranks > cpus.iter().map(|word| word.count_ones() as usize).sum()
        };
        Ok(Self {
            salt,
            hosts,
            places: cards.iter().map(|card| card.place).collect(),
            crowded: machine_of_host.iter().map(|machine| is_crowded(&machines[machine])).collect(),
        })
    }

    pub(super) fn is_for(&self, size: usize) -> bool {
        self.hosts.len() == size
            && self.places.len() == size
            && self.hosts.iter().all(|&host| (host as usize) < self.crowded.len())
    }
}
