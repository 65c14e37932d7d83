//! Making teams out of teams.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use bitvec::prelude::*;
use bytemuck::{Pod, Zeroable};
use scoll::{Error, Group, TeamSpec};

use super::Team;
use crate::Result;
use crate::process::Process;
use crate::shm::{LaneId, Lease, TeamRegion};

/// The most teams that one rank can have at a time.
const MAX_TEAMS: usize = 4096;
const TOO_MANY: Error = Error::Capacity { what: "teams on one of the ranks", limit: MAX_TEAMS };

/// What a `scoll::Team` borrows.
pub(super) struct Parts {
    members: Vec<u32>,
    remote: Option<Vec<u32>>,
    region: Option<TeamRegion>,
    pub(super) process: Arc<Process>,
}

impl Drop for Parts {
    fn drop(&mut self) {
        self.process.live_teams.fetch_sub(1, Relaxed);
    }
}

type Inner<'a> = scoll::Team<'a>;

self_cell::self_cell! {
    pub(super) struct Core {
        owner: Parts,
        #[covariant]
        dependent: Inner,
    }
}

/// What each rank tells the others when a team is made.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Entry {
    color: u64,
    key: u64,
    /// Unused in the whole job. A team takes that of its rank 0.
    id: u64,
    lane: LaneId,
    flags: u32,
}

const JOINS: u32 = 1;
const HAS_LANE: u32 = 2;
const IS_FULL: u32 = 4;

impl Entry {
    fn new(process: &Process, color: Option<usize>, key: usize, lease: Option<&Lease>) -> Self {
        let full = color.is_some() && process.live_teams.load(Relaxed) >= MAX_TEAMS;
        let flags = [(color.is_some(), JOINS), (lease.is_some(), HAS_LANE), (full, IS_FULL)];
        Self {
            color: color.unwrap_or(0) as u64,
            key: key as u64,
            id: (process.teams_made.fetch_add(1, Relaxed) + 1) * crate::MAX_RANKS as u64
                + process.address as u64,
            lane: lease.map_or(LaneId::zeroed(), Lease::id),
            flags: flags.into_iter().map(|(set, flag)| if set { flag } else { 0 }).sum(),
        }
    }
}

#[allow(unsafe_code)]
impl Team {
    fn assemble(id: u64, parts: Parts) -> Result<Self> {
        parts.process.live_teams.fetch_add(1, Relaxed);
        let core = Core::try_new(parts, |Parts { members, remote, region, process }| {
            let mut seen = bitvec![u32, Lsb0; 0; process.segment.ranks()];
            let group = Group::listed(members, &mut seen)?;
            let rank = group
                .rank_of(process.address)
                .ok_or(Error::Invalid("this rank is not in the team"))?;
            let mut spec =
                TeamSpec::new(group, rank, &process.messages, process.settings.scratch_bytes());
            spec.id = id;
            spec.remote =
                remote.as_ref().map(|remote| Group::listed(remote, &mut seen)).transpose()?;
            spec.region = region.as_ref().map(|region| region as _);
            scoll::Team::new(process.settings.framework(), spec)
        })?;
        Ok(Self { core, memory: Default::default() })
    }

    /// The first team of a process.
    pub(crate) fn world(process: Arc<Process>) -> Result<Self> {
        let members: Vec<u32> = (0..process.segment.ranks() as u32).collect();
        let lanes = members.iter().copied().map(LaneId::first).collect();
        // SAFETY: this is every rank's first lease, and `Core` drops the team before the region.
        let region = Lease::take(&process).map(|lease| unsafe { TeamRegion::new(lease, lanes) });
        Self::assemble(0, Parts { members, remote: None, region, process })
    }

    /// The entries of all ranks, or between groups of the other group's.
    fn gather_entries(&self, own: Entry) -> Result<Vec<Entry>> {
        let mut entries = vec![Entry::zeroed(); self.remote_size().unwrap_or(self.size())];
        self.allgather_into(&[own], &mut entries)?;
        Ok(entries)
    }

    fn check_within_group(&self) -> Result<()> {
        let between = Error::Invalid(
            "a team between groups cannot be split: split the team that it was made from",
        );
        self.remote_size().map_or(Ok(()), |_| Err(between.into()))
    }

    /// The addresses and entries of the ranks that chose `color`, in their new order.
    fn of_color(&self, entries: &[Entry], color: usize) -> (Vec<u32>, Vec<Entry>) {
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
        Ok(self.split_by(Some(color), 0)?.expect("a rank with a color gets a team"))
    }

    /// Makes one team for each color, ordered by `key` and then by rank. All ranks call it, and
    /// those with no color get no team.
    pub fn split_by(&self, color: Option<usize>, key: usize) -> Result<Option<Self>> {
        self.check_within_group()?;
        let process = self.process().clone();
        let lease = color.and_then(|_| Lease::take(&process));
        let entries = match self.gather_entries(Entry::new(&process, color, key, lease.as_ref())) {
            Ok(entries) => entries,
            Err(error) => {
                // Some peer may have got through and be using the lane, so it is never lent again.
                lease.into_iter().for_each(Lease::abandon);
                return Err(error);
            }
        };
        let Some(color) = color else { return Ok(None) };
        let (members, entries) = self.of_color(&entries, color);
        if entries.iter().any(|entry| entry.flags & IS_FULL != 0) {
            return Err(TOO_MANY.into());
        }
        let lease = lease.filter(|_| {
            entries.len() > 1 && entries.iter().all(|entry| entry.flags & HAS_LANE != 0)
        });
        let lanes = entries.iter().map(|entry| entry.lane).collect();
        // SAFETY: each member leased its lane for this team, and `Core` drops the team first.
        let region = lease.map(|lease| unsafe { TeamRegion::new(lease, lanes) });
        Self::assemble(entries[0].id, Parts { members, remote: None, region, process }).map(Some)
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
        if entries.iter().any(|entry| entry.flags & IS_FULL != 0) {
            return Err(TOO_MANY.into());
        }
        let [members, remote] = [side, !side].map(|side| self.of_color(&entries, side.into()).0);
        Self::assemble(
            entries[0].id,
            Parts { members, remote: Some(remote), region: None, process },
        )
    }

    /// Makes another team of the same ranks, whose calls never meet this one's. All ranks call it.
    pub fn dup(&self) -> Result<Self> {
        let Parts { members, remote: remote @ Some(_), process, .. } = self.core.borrow_owner()
        else {
            return self.split(0);
        };
        // A group hears only the other, so each echoes what it has heard.
        let summary = |entries: Vec<Entry>| Entry {
            flags: entries.iter().fold(0, |all, entry| all | entry.flags),
            ..entries[0]
        };
        let theirs = summary(self.gather_entries(Entry::new(process, Some(0), 0, None))?);
        let ours = summary(self.gather_entries(theirs)?);
        if (ours.flags | theirs.flags) & IS_FULL != 0 {
            return Err(TOO_MANY.into());
        }
        let parts = Parts {
            members: members.clone(),
            remote: remote.clone(),
            region: None,
            process: process.clone(),
        };
        Self::assemble(ours.id.min(theirs.id), parts)
    }
}
