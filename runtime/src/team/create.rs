//! Making teams out of teams, by one allgather.
#![allow(unsafe_code)]

use std::sync::atomic::Ordering::Relaxed;

use bytemuck::{Pod, Zeroable};
use scoll::{Call, Error, Group};
use scoll_shm::{Anchor, AnchorId};

use super::Team;
use super::assemble::Groups;
use crate::Result;
use crate::process::Process;

/// The most teams that one rank can have at a time.
const MAX_TEAMS: usize = 1 << 18;
const TOO_MANY: Error = Error::Capacity { what: "teams on one of the ranks", limit: MAX_TEAMS };

/// What each rank tells the others when a team is made.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(super) struct Entry {
    color: u64,
    key: u64,
    /// The flags, which are the low bits, and above them an id that is unused in the whole job. A team
    /// takes the id of its rank 0.
    id_and_flags: u64,
    /// The members on each host take that of the first of them.
    anchor: AnchorId,
}

// An allgather of entries this short stays within the cache lines of its flags.
static_assertions::assert_eq_size!(Entry, [u8; 32]);

const JOINS: u64 = 1;
const HAS_ANCHOR: u64 = 2;
const IS_FULL: u64 = 4;
const FLAG_BITS: u32 = 3;

pub(super) fn check_room(entries: &[Entry]) -> scoll::Result<()> {
    if entries.iter().any(|entry| entry.has(IS_FULL)) { Err(TOO_MANY) } else { Ok(()) }
}

impl Entry {
    /// An entry for a team that will have no ring.
    pub(super) fn new(process: &Process, color: Option<usize>, key: usize) -> Self {
        let is_full = process.live_teams.load(Relaxed) >= MAX_TEAMS;
        let flags = color.map_or(0, |_| if is_full { JOINS | IS_FULL } else { JOINS });
        let serial = process.teams_made.fetch_add(1, Relaxed) + 1;
        let id = serial * crate::MAX_RANKS as u64 + process.endpoint.address as u64;
        let (color, key) = (color.unwrap_or(0) as u64, key as u64);
        Self { color, key, id_and_flags: id << FLAG_BITS | flags, anchor: AnchorId::zeroed() }
    }

    pub(super) fn id(&self) -> u64 {
        self.id_and_flags >> FLAG_BITS
    }

    fn has(&self, flag: u64) -> bool {
        self.id_and_flags & flag != 0
    }
}

/// The anchor that this rank offers to a team that is being made, if it can have a ring.
pub(super) struct Offer(Option<Anchor>);

impl Offer {
    /// An offer, and the entry that tells the others of it.
    pub(super) fn new(process: &Process, color: Option<usize>, key: usize) -> (Self, Entry) {
        let (mut entry, node) = (Entry::new(process, color, key), &process.endpoint.node);
        let may_share =
            color.is_some() && node.members.len() > 1 && process.settings().uses_rings();
        // If shared memory has run out, the team uses messages.
        let anchor = may_share.then(|| Anchor::new(&node.segment).ok()).flatten();
        if let Some(anchor) = &anchor {
            (entry.anchor, entry.id_and_flags) = (anchor.id(), entry.id_and_flags | HAS_ANCHOR);
        }
        (Self(anchor), entry)
    }
}

impl Team {
    /// The entries of all ranks, or between groups of the other group's.
    pub(super) fn gather_entries(&self, own: Entry) -> Result<Vec<Entry>> {
        let mut entries = vec![Entry::zeroed(); self.remote_size().unwrap_or(self.size())];
        let call = Call::allgather_into(std::slice::from_ref(&own), &mut entries);
        // SAFETY: every caller is making a team.
        self.run(unsafe { call.making_team() })?;
        Ok(entries)
    }

    fn check_within_group(&self) -> Result<()> {
        let between = Error::Invalid(
            "a team between groups cannot be split into two new groups: merge it first",
        );
        self.remote_size().map_or(Ok(()), |_| Err(between.into()))
    }

    /// The world ranks and entries of the ranks that chose `color`, in their new order.
    pub(super) fn of_color(&self, entries: &[Entry], color: usize) -> (Vec<u32>, Vec<Entry>) {
        let address = |rank| self.inner().spec().group.address(rank) as u32;
        let all = entries.iter().enumerate().map(|(rank, entry)| (address(rank), *entry));
        let mut chosen: Vec<_> =
            all.filter(|(_, entry)| entry.has(JOINS) && entry.color == color as u64).collect();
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
        if let Some(remote) = &self.parts().groups.remote {
            return self.split_both(remote, color, key);
        }
        let (offer, entry) = Offer::new(self.process(), color, key);
        let entries = self.gather_entries(entry)?;
        color.map(|color| self.of_entries(&entries, color, offer)).transpose()
    }

    /// The team of one color, from the entries of all ranks. This rank's tells of `offer`.
    pub(super) fn of_entries(&self, entries: &[Entry], color: usize, offer: Offer) -> Result<Self> {
        let (process, (members, entries)) = (self.process(), self.of_color(entries, color));
        let is_near =
            |&(&member, _): &(&u32, _)| process.endpoint.node.index_of(member as usize).is_some();
        let first_near = members.iter().zip(&entries).find(is_near).map(|(_, entry)| entry);
        let room = check_room(&entries);
        let anchor = first_near
            .filter(|entry| room.is_ok() && entry.has(HAS_ANCHOR))
            .map(|entry| entry.anchor);
        offer.0.into_iter().for_each(|offered| offered.withdraw(anchor));
        room?;
        // Duplicates share one list.
        let ours = &self.parts().groups.members;
        let members = if **ours == *members { ours.clone() } else { members.into() };
        let groups = Groups { members, remote: None };
        // SAFETY: all members have the same entries, so those of this host all take this anchor, which
        // was offered for this team alone.
        unsafe { Self::assemble(process.clone(), entries[0].id(), groups, anchor) }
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
        let entries = self.gather_entries(Entry::new(&process, Some(side.into()), 0))?;
        check_room(&entries)?;
        let [members, remote] = [side, !side].map(|side| self.of_color(&entries, side.into()).0);
        let groups = Groups { members: members.into(), remote: Some(remote.into()) };
        Self::without_ring(process, entries[0].id(), groups)
    }

    /// Makes another team of the same ranks, whose calls never meet this one's. All ranks call it.
    pub fn dup(&self) -> Result<Self> {
        if self.remote_size().is_none() {
            return self.split(0);
        }
        // A group hears only the other, so each echoes what it has heard.
        let summary = |entries: Vec<Entry>| {
            let flags = if check_room(&entries).is_ok() { 0 } else { IS_FULL };
            Entry { id_and_flags: entries[0].id_and_flags | flags, ..entries[0] }
        };
        let theirs = summary(self.gather_entries(Entry::new(self.process(), Some(0), 0))?);
        let ours = summary(self.gather_entries(theirs)?);
        check_room(&[ours, theirs])?;
        let id = ours.id().min(theirs.id());
        Self::without_ring(self.process().clone(), id, self.parts().groups.clone())
    }
}

#[test]
fn if_one_rank_has_too_many_teams_all_are_told_and_can_go_on() {
    crate::threads(3, |world| {
        let (live, others) =
            (&world.process().live_teams, if world.rank() == 1 { MAX_TEAMS - 2 } else { 0 });
        live.fetch_add(others, Relaxed);
        let last = world.dup()?;
        let refusal = world.dup().unwrap_err().to_string();
        assert_eq!(refusal, "too many teams on one of the ranks: the limit is 262144");
        drop(last);
        world.dup()?.barrier()?;
        live.fetch_sub(others, Relaxed);
        Ok(())
    })
    .unwrap();
}
