//! Chooses the CPUs of each rank.

use std::collections::{HashMap, HashSet};

use anyhow::{Context, Result, ensure};
use scoll_runtime::cpus::{self, Domain};

/// What a rank is bound to.
#[derive(Clone, Copy, Debug, Default, PartialEq, clap::ValueEnum)]
pub(crate) enum Bind {
    /// An equal share of the CPUs
    #[default]
    Share,
    /// A core
    Core,
    /// A hardware thread
    Hwthread,
    /// The CPUs of a last-level cache
    #[value(alias = "l3cache")]
    Cache,
    /// The CPUs of a NUMA node
    Numa,
    /// The CPUs of a socket
    #[value(alias = "package")]
    Socket,
    /// Nothing
    #[value(alias = "machine", alias = "board")]
    None,
}

/// Where the ranks of a job go.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Placement {
    pub(crate) bind: Bind,
    /// How many cores or hardware threads each rank gets, if not one or a share.
    pub(crate) width: Option<usize>,
    /// Ranks go round the domains of this kind, so many at a time.
    pub(crate) round: Option<(Domain, usize)>,
    /// The CPUs to choose from, if not all that the launcher may use.
    pub(crate) cpus: Option<Vec<usize>>,
}

const LEVELS: [Domain; 4] = [Domain::Package, Domain::Node, Domain::Cache, Domain::Core];
const CORE: usize = 3;
const THREAD: usize = 4;

/// A CPU's domain at each of the `LEVELS`, named by its first CPU, and then the CPU itself.
type Position = [usize; 5];

fn level(domain: Domain) -> usize {
    LEVELS.iter().position(|&level| level == domain).unwrap_or(THREAD)
}

/// The positions of `allowed`, in order, so that those which share a domain are neighbours.
fn survey(allowed: &[usize]) -> Vec<Position> {
    let mut firsts: [HashMap<usize, usize>; 4] = Default::default();
    let position = |&cpu: &usize| {
        let mut position = [0, 0, 0, cpu, cpu];
        for (level, domain) in LEVELS.into_iter().enumerate() {
            if !firsts[level].contains_key(&cpu) {
                let sharers = domain.sharers(cpu).unwrap_or_default();
                firsts[level].extend(sharers.iter().map(|&sharer| (sharer, sharers[0])));
            }
            position[level] = *firsts[level].get(&cpu).unwrap_or(&position[level]);
        }
        position
    };
    let mut positions = Vec::from_iter(allowed.iter().map(position));
    positions.sort_unstable();
    positions
}

fn domains(cpus: &[Position], level: usize) -> impl Iterator<Item = &[Position]> {
    cpus.chunk_by(move |one, other| one[..=level] == other[..=level])
}

impl Placement {
    fn machine(&self) -> Result<Vec<Position>> {
        let mut allowed = cpus::allowed().context("reading the CPU affinity")?;
        if let Some(chosen) = &self.cpus {
            allowed.retain(|cpu| chosen.contains(cpu));
            ensure!(!allowed.is_empty(), "this process may use none of the chosen CPUs");
        }
        Ok(survey(&allowed))
    }

    /// How many domains of this kind the job can use.
    pub(crate) fn count(&self, domain: Domain) -> Result<usize> {
        Ok(domains(&self.machine()?, level(domain)).count())
    }

    /// The CPUs of each rank. Ranks that outnumber the CPUs, or a container's quota, all get all.
    pub(super) fn choose(&self, ranks: usize) -> Result<Vec<Vec<usize>>> {
        let machine = self.machine()?;
        let usable = within_quota(&machine, cpus::capacity(), rustix::thread::sched_getcpu());
        let all = || vec![machine.iter().map(|cpu| cpu[THREAD]).collect(); ranks];
        Ok(self.place(&usable, ranks).unwrap_or_else(all))
    }

    fn place(&self, cpus: &[Position], ranks: usize) -> Option<Vec<Vec<usize>>> {
        let (groups, run) = match self.round {
            Some((domain, run)) => (domains(cpus, level(domain)).collect(), run),
            None => (vec![cpus], 1),
        };
        let group_of = |rank: usize| rank / run % groups.len();
        let mut chosen = Vec::new();
        for (index, group) in groups.iter().enumerate() {
            let members = (0..ranks).filter(|&rank| group_of(rank) == index).count();
            chosen.push(self.place_within(group, members, cpus)?.into_iter());
        }
        let numbers = |own: Vec<Position>| own.iter().map(|cpu| cpu[THREAD]).collect();
        (0..ranks).map(|rank| chosen[group_of(rank)].next().map(numbers)).collect()
    }

    fn place_within(
        &self,
        group: &[Position],
        ranks: usize,
        all: &[Position],
    ) -> Option<Vec<Vec<Position>>> {
        let width = self.width.unwrap_or(1);
        let needed = ranks.checked_mul(width).filter(|&needed| needed <= group.len())?;
        let widen = |own: &[Position], level: usize| {
            let is_near = |cpu: &&Position| own.iter().any(|one| one[..=level] == cpu[..=level]);
            Vec::from_iter(all.iter().filter(is_near).copied())
        };
        let each =
            |level| Some(pack(group, needed).chunks(width).map(|own| widen(own, level)).collect());
        let around = |domain| {
            Some(divide(group, ranks).iter().map(|own| widen(&own[..1], level(domain))).collect())
        };
        match self.bind {
            Bind::None => None,
            Bind::Share if self.width.is_none() => Some(divide(group, ranks)),
            Bind::Share | Bind::Core if needed <= domains(group, CORE).count() => each(CORE),
            Bind::Share | Bind::Core | Bind::Hwthread => each(THREAD),
            Bind::Cache => around(Domain::Cache),
            Bind::Numa => around(Domain::Node),
            Bind::Socket => around(Domain::Package),
        }
    }
}

/// As many of `cpus` as a quota can keep busy. They start at the cache of the CPU `current`, where
/// the scheduler has found room, so that the containers of one host do not all take its first CPUs.
fn within_quota(cpus: &[Position], quota: usize, current: usize) -> Vec<Position> {
    let here = cpus.iter().find(|cpu| cpu[THREAD] == current).unwrap_or(&cpus[0]);
    let mut nearest = cpus.to_vec();
    nearest.sort_by_key(|cpu| {
        let is_further_thread = cpu[THREAD] != cpu[CORE];
        (
            is_further_thread,
            cpu[0] != here[0],
            cpu[1] != here[1],
            cpu[2] != here[2],
            cpu[CORE] < here[CORE],
        )
    });
    nearest.truncate(quota);
    nearest.sort_unstable();
    nearest
}

/// The first `count` CPUs, with one hardware thread of every core taken before a second of any.
/// Neighbouring ranks get CPUs that are close, since they are the first to meet in a reduction.
fn pack(cpus: &[Position], count: usize) -> Vec<Position> {
    let threads = domains(cpus, CORE).flat_map(|core| core.iter().enumerate());
    let mut order = Vec::from_iter(threads);
    order.sort_unstable();
    let chosen = HashSet::<_>::from_iter(order.into_iter().take(count).map(|(_, cpu)| cpu));
    cpus.iter().filter(|cpu| chosen.contains(cpu)).copied().collect()
}

/// Divides `cpus` among `ranks`, which are no more than they, level by level: a share is either
/// some whole domains or part of one, so that it spans no more caches than it must.
fn divide(cpus: &[Position], ranks: usize) -> Vec<Vec<Position>> {
    if ranks <= 1 {
        return vec![cpus.to_vec(); ranks];
    }
    let level = (0..THREAD).find(|&level| domains(cpus, level).count() > 1).unwrap_or(THREAD);
    let (mut shares, mut given) = (Vec::<Vec<Position>>::new(), 0);
    for domain in domains(cpus, level) {
        given += domain.len();
        match ((given * ranks).div_ceil(cpus.len()) - shares.len(), shares.last_mut()) {
            (0, Some(last)) => last.extend(domain),
            (own, _) => shares.extend(divide(domain, own)),
        }
    }
    shares
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Two sockets whose CPU numbers alternate, each with two cores of two threads.
    fn machine() -> Vec<Position> {
        let mut cpus = Vec::from_iter((0..8).map(|cpu| [cpu % 2, cpu % 2, cpu % 2, cpu % 4, cpu]));
        cpus.sort_unstable();
        cpus
    }

    #[track_caller]
    fn check(placement: Placement, ranks: usize, expected: &str) {
        let digits = |cpus: &Vec<usize>| String::from_iter(cpus.iter().map(usize::to_string));
        let chosen = placement.place(&machine(), ranks).unwrap_or_default();
        assert_eq!(Vec::from_iter(chosen.iter().map(digits)).join(" "), expected);
    }

    fn to(bind: Bind) -> Placement {
        Placement { bind, ..Placement::default() }
    }

    #[test]
    fn shares_cover_the_machine_and_keep_to_its_domains() {
        check(to(Bind::Share), 1, "04261537");
        check(to(Bind::Share), 2, "0426 1537");
        check(to(Bind::Share), 3, "04 26 1537");
        check(to(Bind::Share), 8, "0 4 2 6 1 5 3 7");
        check(to(Bind::Share), 9, "");
    }

    #[test]
    fn ranks_fill_a_socket_first_and_share_a_core_only_when_they_must() {
        check(to(Bind::Core), 2, "04 26");
        check(to(Bind::Core), 5, "0 4 2 1 3");
        check(to(Bind::Hwthread), 4, "0 2 1 3");
        check(to(Bind::Socket), 4, "0426 0426 1537 1537");
        check(Placement { width: Some(2), ..to(Bind::Core) }, 2, "0426 1537");
        check(to(Bind::None), 2, "");
    }

    #[test]
    fn ranks_go_round_the_sockets() {
        let round = |run| Placement { round: Some((Domain::Package, run)), ..to(Bind::Core) };
        check(round(1), 3, "04 15 26");
        check(round(2), 3, "04 26 15");
    }

    #[test]
    fn a_quota_is_spent_on_whole_cores_near_the_launcher() {
        let chosen = |quota, current| {
            Vec::from_iter(within_quota(&machine(), quota, current).iter().map(|cpu| cpu[THREAD]))
        };
        assert_eq!((chosen(1, 7), chosen(2, 5), chosen(2, 2)), (vec![3], vec![1, 3], vec![0, 2]));
        assert_eq!(chosen(usize::MAX, 0).len(), 8);
    }
}
