//! Making teams out of teams.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use bitvec::prelude::*;
use bytemuck::{Pod, Zeroable};
use scoll::hier::{Hosts, Placement};
use scoll::{Error, Group, TeamSpec};

use super::Team;
use super::placement::Seating;
use crate::Result;
use crate::health::{Alarms, Journal, Member};
use crate::process::Process;
use crate::shm::{LaneId, Lease, TeamRegion};
use crate::sync::lock;

/// The most teams that one rank can have at a time.
const MAX_TEAMS: usize = 4096;
const TOO_MANY: Error = Error::Capacity { what: "teams on one of the ranks", limit: MAX_TEAMS };

/// What a `scoll::Team` borrows.
pub(super) struct Parts {
    pub(super) members: Vec<u32>,
    pub(super) remote: Option<Vec<u32>>,
    seating: Option<Seating>,
    /// That of all members, or with two levels of those on this host.
    region: Option<TeamRegion>,
    pub(super) journal: Arc<Journal>,
    pub(super) process: Arc<Process>,
}

impl Parts {
    /// What the team has in common with its levels.
    fn spec(&self, id: u64) -> scoll::Result<TeamSpec<'_>> {
        let (process, mut seen) = (&self.process, bitvec![u32, Lsb0; 0; self.process.hosts.len()]);
        let group = Group::listed(&self.members, &mut seen)?;
        let rank = group
            .rank_of(process.station.address)
            .ok_or(Error::Invalid("this rank is not in the team"))?;
        let mut spec =
            TeamSpec::new(group, rank, process.messages(), process.settings().scratch_bytes());
        spec.id = id;
        spec.remote =
            self.remote.as_ref().map(|remote| Group::listed(remote, &mut seen)).transpose()?;
        spec.region = self.region.as_ref().map(|region| region as _);
        Ok(spec)
    }

    fn levels(&self, id: u64) -> scoll::Result<Option<Box<Hosts<'_>>>> {
        let Some(Seating { seats, local, leaders }) = &self.seating else { return Ok(None) };
        let group =
            |members| Group::listed(members, &mut bitvec![u32, Lsb0; 0; self.process.hosts.len()]);
        let placement = Placement { seats, local: group(local)?, leaders: group(leaders)? };
        Ok(Some(Box::new(Hosts::new(
            self.process.settings().framework(),
            self.spec(id)?,
            placement,
        )?)))
    }
}

impl Drop for Parts {
    fn drop(&mut self) {
        self.process.live_teams.fetch_sub(1, Relaxed);
    }
}

type Inner<'a> = scoll::Team<'a>;

type Levels<'a> = Option<Box<Hosts<'a>>>;

self_cell::self_cell! {
    pub(super) struct Base {
        owner: Parts,
        #[covariant]
        dependent: Levels,
    }
}

self_cell::self_cell! {
    pub(super) struct Core {
        owner: Base,
        #[covariant]
        dependent: Inner,
    }
}

/// What each rank tells the others when a team is made.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(super) struct Entry {
    color: u64,
    key: u64,
    /// Unused in the whole job. A team takes that of its rank 0.
    pub(super) id: u64,
    lane: LaneId,
    flags: u32,
}

const JOINS: u32 = 1;
const HAS_LANE: u32 = 2;
const IS_FULL: u32 = 4;

pub(super) fn check_room(entries: &[Entry]) -> scoll::Result<()> {
    if entries.iter().any(|entry| entry.flags & IS_FULL != 0) { Err(TOO_MANY) } else { Ok(()) }
}

impl Entry {
    pub(super) fn new(
        process: &Process,
        color: Option<usize>,
        key: usize,
        lease: Option<&Lease>,
    ) -> Self {
        let full = color.is_some() && process.live_teams.load(Relaxed) >= MAX_TEAMS;
        let flags = [(color.is_some(), JOINS), (lease.is_some(), HAS_LANE), (full, IS_FULL)];
        Self {
            color: color.unwrap_or(0) as u64,
            key: key as u64,
            id: (process.teams_made.fetch_add(1, Relaxed) + 1) * crate::MAX_RANKS as u64
                + process.station.address as u64,
            lane: lease.map_or(LaneId::zeroed(), Lease::id),
            flags: flags.into_iter().map(|(set, flag)| if set { flag } else { 0 }).sum(),
        }
    }
}

#[allow(unsafe_code)]
impl Team {
    /// `lanes` has this rank's lease, and the lane that each member has leased, if it has one.
    ///
    /// # Safety
    /// All members give the same lanes, which they have leased for this team alone.
    pub(super) unsafe fn assemble(
        process: Arc<Process>,
        id: u64,
        (members, remote): (Vec<u32>, Option<Vec<u32>>),
        lanes: Option<(Lease, Vec<Option<LaneId>>)>,
    ) -> Result<Self> {
        let seating = Seating::of(&process, &members).filter(|_| remote.is_none());
        let region = lanes.and_then(|(lease, lanes)| {
            let is_near = |&(&member, _): &(&u32, _)| {
                process.station.node.index_of(member as usize).is_some()
            };
            let near: Vec<_> = members
                .iter()
                .zip(lanes)
                .filter(is_near)
                .map(|(_, lane)| lane)
                .collect::<Option<_>>()?;
            let sharers = seating.as_ref().map_or(members.len(), |seating| seating.local.len());
            // SAFETY: the caller's promise; and `Core` drops the team and its levels first.
            (near.len() == sharers).then(|| unsafe { TeamRegion::new(lease, near) })
        });
        let all = || members.iter().chain(remote.iter().flatten());
        let is_first = all().min() == Some(&(process.station.address as u32));
        let weight = if is_first { all().count() as i64 - 1 } else { -1 };
        let journal = lock(&process.station.journals).open(Member {
            team: id,
            is_between_groups: remote.is_some(),
            weight,
        });
        process.live_teams.fetch_add(1, Relaxed);
        let alarms = Alarms::new(&process.station.node);
        let base =
            Base::try_new(Parts { members, remote, seating, region, journal, process }, |parts| {
                parts.levels(id)
            })?;
        let core = Core::try_new(base, |base| {
            let (parts, hosts) = (base.borrow_owner(), base.borrow_dependent().as_deref());
            let mut spec = parts.spec(id)?;
            (spec.region, spec.hosts) = (spec.region.filter(|_| hosts.is_none()), hosts);
            spec.journal = Some(&*parts.journal);
            scoll::Team::new(parts.process.settings().framework(), spec)
        })?;
        Ok(Self {
            core,
            alarms,
            endpoint: super::transfers::Endpoint::new(),
            calls: Default::default(),
        })
    }

    pub(super) fn between(
        process: Arc<Process>,
        id: u64,
        members: Vec<u32>,
        remote: Vec<u32>,
    ) -> Result<Self> {
        // SAFETY: it has no lanes.
        unsafe { Self::assemble(process, id, (members, Some(remote)), None) }
    }

    /// The first team of a process.
    pub(crate) fn world(process: Arc<Process>) -> Result<Self> {
        let (node, addresses) = (&process.station.node, 0..process.hosts.len());
        let lanes =
            addresses.clone().map(|address| node.index_of(address).map(LaneId::first)).collect();
        let (members, lanes) = (
            addresses.map(|address| address as u32).collect(),
            Lease::take(&process).zip(Some(lanes)),
        );
        // SAFETY: this is every rank's first lease.
        unsafe { Self::assemble(process, 0, (members, None), lanes) }
    }

    /// The entries of all ranks, or between groups of the other group's.
    pub(super) fn gather_entries(&self, own: Entry) -> Result<Vec<Entry>> {
        let mut entries = vec![Entry::zeroed(); self.remote_size().unwrap_or(self.size())];
        self.allgather_into(&[own], &mut entries)?;
        Ok(entries)
    }

    fn check_within_group(&self) -> Result<()> {
        let between = Error::Invalid(
            "a team between groups cannot be split into two new groups: merge it first",
        );
        self.remote_size().map_or(Ok(()), |_| Err(between.into()))
    }

    /// The addresses and entries of the ranks that chose `color`, in their new order.
    pub(super) fn of_color(&self, entries: &[Entry], color: usize) -> (Vec<u32>, Vec<Entry>) {
        let address = |rank| self.inner().spec().group.address(rank) as u32;
        let all = entries.iter().enumerate().map(|(rank, entry)| (address(rank), *entry));
        let mut chosen: Vec<_> = all
            .filter(|(_, entry)| entry.flags & JOINS != 0 && entry.color == color as u64)
            .collect();
        chosen.sort_by_key(|(_, entry)| entry.key);
        chosen.into_iter().unzip()
    }

    /// Makes one team for each color, in which ranks keep their order. All ranks call it.
    pub fn split(&self, color: usize) -> Result<Self> {
        let alone = Error::Invalid("no rank of the other group has this color: use split_by");
        Ok(self.split_by(Some(color), 0)?.ok_or(alone)?)
    }

    /// Makes one team for each color, ordered by `key` and then by rank. All ranks call it, and
    /// those with no color get no team. Between groups the new teams are between groups too, and
    /// a color that only one group has gets none.
    pub fn split_by(&self, color: Option<usize>, key: usize) -> Result<Option<Self>> {
        if let Some(remote) = &self.parts().remote {
            return self.split_both(remote, color, key);
        }
        let process = self.process();
        let lease = color.and_then(|_| Lease::take(process));
        let entries = match self.gather_entries(Entry::new(process, color, key, lease.as_ref())) {
            Ok(entries) => entries,
            Err(error) => {
                // Some peer may have got through and be using the lane, so it is never lent again.
                lease.into_iter().for_each(Lease::abandon);
                return Err(error);
            }
        };
        color.map(|color| self.of_entries(&entries, color, lease)).transpose()
    }

    /// The team of one color, from the entries of all ranks. This rank's has `lease`.
    pub(super) fn of_entries(
        &self,
        entries: &[Entry],
        color: usize,
        lease: Option<Lease>,
    ) -> Result<Self> {
        let (members, entries) = self.of_color(entries, color);
        check_room(&entries)?;
        let lanes = entries
            .iter()
            .map(|entry| (entry.flags & HAS_LANE != 0).then_some(entry.lane))
            .collect();
        let lanes = lease.filter(|_| members.len() > 1).zip(Some(lanes));
        // SAFETY: each member leased its lane for this team, and all have the same entries.
        unsafe { Self::assemble(self.process().clone(), entries[0].id, (members, None), lanes) }
    }

    /// Makes one team for each host, in which ranks keep their order. All ranks call it.
    pub fn split_shared(&self) -> Result<Self> {
        self.split(self.host_of(self.rank()))
    }

    /// Makes a team of the `size` ranks `start`, `start + stride`, and so on. All ranks call it
    /// with the same arguments, and the others get no team.
    pub fn strided(&self, start: usize, stride: usize, size: usize) -> Result<Option<Self>> {
        let subset = Group::strided(start, stride, size)?;
        let last = subset.address(size - 1);
        if last >= self.size() {
            return Err(Error::RankOutOfRange { rank: last, size: self.size() }.into());
        }
        self.split_by(subset.rank_of(self.rank()).map(|_| 0), 0)
    }

    /// Makes a team between two groups: the ranks that pass `false`, and those that pass `true`.
    /// All ranks call it. In its collectives data crosses to the other group, and its
    /// point-to-point calls name ranks of the other group.
    pub fn split_between(&self, side: bool) -> Result<Self> {
        self.check_within_group()?;
        let process = self.process().clone();
        let entries = self.gather_entries(Entry::new(&process, Some(side.into()), 0, None))?;
        check_room(&entries)?;
        let [members, remote] = [side, !side].map(|side| self.of_color(&entries, side.into()).0);
        Self::between(process, entries[0].id, members, remote)
    }

    /// Makes another team of the same ranks, whose calls never meet this one's. All ranks call it.
    pub fn dup(&self) -> Result<Self> {
        let Parts { members, remote: Some(remote), process, .. } = self.parts() else {
            return self.split(0);
        };
        // A group hears only the other, so each echoes what it has heard.
        let summary = |entries: Vec<Entry>| Entry {
            flags: entries.iter().fold(0, |all, entry| all | entry.flags),
            ..entries[0]
        };
        let theirs = summary(self.gather_entries(Entry::new(process, Some(0), 0, None))?);
        let ours = summary(self.gather_entries(theirs)?);
        check_room(&[ours, theirs])?;
        Self::between(process.clone(), ours.id.min(theirs.id), members.clone(), remote.clone())
    }
}
