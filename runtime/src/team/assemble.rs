//! Puts a team together, once its members have agreed on it.
#![allow(unsafe_code)]

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use bitvec::prelude::*;
use scoll::hier::{Hosts, Placement};
use scoll::shared::Region;
use scoll::{Error, Group, TeamSpec};
use scoll_shm::{AnchorId, TeamRegion};

use super::Team;
use super::placement::Seating;
use super::transfers::Mailbox;
use crate::Result;
use crate::health::{Alarms, Journal, Member};
use crate::p2p::Shard;
use crate::process::Process;
use crate::sync::lock;

/// The world ranks of a team's members.
#[derive(Clone)]
pub(super) struct Groups {
    pub(super) members: Arc<[u32]>,
    /// The other group, for a team between groups.
    pub(super) remote: Option<Arc<[u32]>>,
}

/// What a `scoll::Team` borrows.
pub(super) struct Parts {
    pub(super) groups: Groups,
    seating: Option<Seating>,
    shard: Arc<Shard>,
    /// The memory of all members, or with two levels of those on this host.
    region: Option<TeamRegion>,
    /// The non-blocking duplications that have been started.
    pub(super) duplications: AtomicU64,
    pub(super) journal: Arc<Journal>,
    pub(super) process: Arc<Process>,
}

impl Parts {
    fn region(&self) -> Option<&dyn Region> {
        self.region.as_ref().map(|region| region as _)
    }

    /// What the team has in common with its levels.
    fn spec(&self, id: u64) -> scoll::Result<TeamSpec<'_>> {
        let (process, mut seen) = (&self.process, bitvec![u32, Lsb0; 0; self.process.hosts.len()]);
        let group = Group::listed(&self.groups.members, &mut seen)?;
        let rank = group
            .rank_of(process.endpoint.address)
            .ok_or(Error::Invalid("this rank is not in the team"))?;
        let mut spec = TeamSpec::new(group, rank, &*self.shard, process.settings().scratch_bytes());
        spec.id = id;
        let remote = self.groups.remote.as_ref();
        spec.remote = remote.map(|remote| Group::listed(remote, &mut seen)).transpose()?;
        Ok(spec)
    }

    /// # Safety
    /// The region serves nothing else.
    unsafe fn levels(&self, id: u64) -> scoll::Result<Levels<'_>> {
        let Some(Seating { seats, local, leaders }) = &self.seating else { return Ok(None) };
        let group =
            |members| Group::listed(members, &mut bitvec![u32, Lsb0; 0; self.process.hosts.len()]);
        let placement = Placement { seats, local: group(local)?, leaders: group(leaders)? };
        let (framework, spec) = (self.process.settings().framework(), self.spec(id)?);
        // SAFETY: the region is that of the local members, who all do this, and the caller's promise.
        Ok(Some(Box::new(unsafe { Hosts::new(framework, spec, placement, self.region()) }?)))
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

impl Team {
    /// # Safety
    /// The members on this node give the same anchor, which was offered for this team alone.
    pub(super) unsafe fn assemble(
        process: Arc<Process>,
        id: u64,
        groups: Groups,
        anchor: Option<AnchorId>,
    ) -> Result<Self> {
        let (Groups { members, remote }, node) = (&groups, &process.endpoint.node);
        let seating = Seating::of(&process, members).filter(|_| remote.is_none());
        let sharers = seating.as_ref().map_or(members, |seating| &seating.local);
        let is_near = |&member: &u32| node.index_of(member as usize).is_some();
        let near: Arc<[u32]> = match sharers.iter().all(is_near) {
            true => sharers.clone(),
            false => members.iter().copied().filter(is_near).collect(),
        };
        let has_ring = near.len() == sharers.len() && near.len() > 1;
        let awaits = |peer| crate::health::awaits(Some(peer));
        // SAFETY: the caller's promise, and `near` is the same on all of them. A region that is not
        // needed is dropped at once, which gives the anchor back.
        let region = anchor.map(|anchor| unsafe {
            TeamRegion::new(node.clone(), anchor, near, process.is_oversubscribed, awaits)
        });
        let region = region.filter(|_| has_ring);
        let all = || members.iter().chain(remote.iter().flat_map(|remote| remote.iter()));
        let is_first = all().min() == Some(&(process.endpoint.address as u32));
        let weight = if is_first { all().count() as i64 - 1 } else { -1 };
        let member = Member { team: id, is_between_groups: remote.is_some(), weight };
        let journal = lock(&process.endpoint.monitor.journals).open(member);
        process.live_teams.fetch_add(1, Relaxed);
        let (alarms, duplications) = (Alarms::new(node), 0.into());
        let settings = process.endpoint.settings.clone();
        let shard = process.messages().shard(id, all()).clone();
        let parts = Parts { groups, seating, shard, region, duplications, journal, process };
        let _configured = settings.configure_components();
        // SAFETY: a team with levels does not use the region itself.
        let base = Base::try_new(parts, |parts| unsafe { parts.levels(id) })?;
        let core = Core::try_new(base, |base| {
            let (parts, hosts) = (base.borrow_owner(), base.borrow_dependent().as_deref());
            let (framework, mut spec) = (parts.process.settings().framework(), parts.spec(id)?);
            spec.hosts = hosts;
            spec.journal = Some(&*parts.journal);
            match parts.region().filter(|_| hosts.is_none()) {
                // SAFETY: the region has just been made for this team, by all members alike.
                Some(region) => unsafe { scoll::Team::with_region(framework, spec, region) },
                None => scoll::Team::new(framework, spec),
            }
        })?;
        let Parts { process, shard, groups, .. } = core.borrow_owner().borrow_owner();
        let peers = groups.remote.as_ref().unwrap_or(&groups.members).clone();
        let channel = core.borrow_dependent().message_channel();
        let mailbox = Mailbox::new(process.clone(), shard.clone(), peers, channel);
        Ok(Self { core, alarms, mailbox, calls: Default::default() })
    }

    /// A team whose collectives use messages.
    pub(super) fn without_ring(process: Arc<Process>, id: u64, groups: Groups) -> Result<Self> {
        // SAFETY: there is no anchor.
        unsafe { Self::assemble(process, id, groups, None) }
    }

    /// The first team of a process.
    pub(crate) fn world(process: Arc<Process>) -> Result<Self> {
        let groups = Groups { members: (0..process.hosts.len() as u32).collect(), remote: None };
        let anchor = process.settings().uses_rings().then_some(AnchorId::FIRST);
        // SAFETY: every rank of the node does this once, with the same settings.
        unsafe { Self::assemble(process, 0, groups, anchor) }
    }
}
