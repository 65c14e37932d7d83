//! Lends a rank's lanes to its teams, and takes them back once no peer can read them.
#![allow(unsafe_code)]

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use bitvec::prelude::*;
use bytemuck::{Pod, Zeroable};
use scoll::shared::{Lane, Pace, Place, Puller, Region, ShortCopy, Source};
use scoll::{Span, SpanMut};

use super::copier::Copier;
use super::copy::{self, LONG_COPY, Stores};
use super::cpu::{self, CPU};
use super::puller::KernelPuller;
use super::segment::{LANES, WIDE_CHUNK};
use super::{Host, Node, Segment};
use crate::process::Process;
use crate::sync::lock;

/// One use of one rank's lane.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct LaneId {
    /// Its rank's index in the segment.
    index: u32,
    lane: u32,
    releases: u32,
}

impl LaneId {
    /// What the first lease of the rank at `index` gives.
    pub(crate) fn first(index: usize) -> Self {
        Self { index: index as u32, lane: 0, releases: 0 }
    }

    fn is_released(&self, segment: &Segment) -> bool {
        segment.rank(self.index as usize).releases[self.lane as usize].load(Acquire)
            != self.releases
    }
}

#[derive(Default)]
pub(crate) struct LanePool {
    taken: BitArr!(for LANES, in u32),
    /// Lanes that this rank has given up, each with the lanes of the peers that may still read it.
    draining: Vec<(usize, Vec<LaneId>)>,
}

/// A lane of this rank, with a zeroed board. It returns to the pool when all of `team` have let
/// go of theirs.
pub(crate) struct Lease {
    process: Arc<Process>,
    id: LaneId,
    team: Vec<LaneId>,
}

impl Lease {
    /// The widest lane that is free.
    pub(crate) fn take(process: &Arc<Process>) -> Option<Self> {
        if !process.settings().uses_lanes() {
            return None;
        }
        let Node { ref segment, index, .. } = *process.station.node;
        let LanePool { taken, draining } = &mut *lock(&process.lanes);
        for (lane, _) in
            draining.extract_if(.., |(_, team)| team.iter().all(|id| id.is_released(segment)))
        {
            // SAFETY: it is this rank's board, and every team that had it has been dropped.
            unsafe { segment.lane(index, lane, false).0.board.write_bytes(0, 1) };
            taken.set(lane, false);
        }
        let lane = taken[..LANES].first_zero()?;
        taken.set(lane, true);
        let releases = segment.rank(index).releases[lane].load(Acquire);
        let id = LaneId { index: index as u32, lane: lane as u32, releases };
        Some(Self { process: process.clone(), id, team: Vec::new() })
    }

    pub(crate) fn id(&self) -> LaneId {
        self.id
    }

    /// Keeps the lane from ever being lent again, by making it wait for a release that never comes.
    pub(crate) fn abandon(mut self) {
        self.team = vec![LaneId { releases: self.id.releases.wrapping_add(1), ..self.id }];
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        let (process, lane) = (&self.process, self.id.lane as usize);
        let node = &process.station.node;
        node.segment.rank(node.index).releases[lane].fetch_add(1, Release);
        lock(&process.lanes).draining.push((lane, std::mem::take(&mut self.team)));
    }
}

/// The lanes of one team.
pub(crate) struct TeamRegion {
    lanes: Vec<Lane>,
    chunk_bytes: usize,
    /// A bit for each member's index.
    members: BitVec<u32>,
    copier: Copier,
    puller: KernelPuller,
    /// These two are those of the lease, without the way there.
    node: Arc<Node>,
    host: Host,
    lease: Lease,
}

impl TeamRegion {
    /// # Safety
    /// `team` lists, by rank, leases that the members took for this one team, `lease` among them.
    /// Each member makes one `scoll::Team` on its region, and drops that first.
    pub(crate) unsafe fn new(mut lease: Lease, team: Vec<LaneId>) -> Self {
        let node = lease.process.station.node.clone();
        let (segment, host) = (&node.segment, Host::of(&node.segment));
        let staggers = cpu::agreed(&host.cpu).staggers_chunks;
        let lane = |id: &LaneId| segment.lane(id.index as usize, id.lane as usize, staggers);
        let lanes = team.iter().map(lane);
        let chunk_bytes = lanes.clone().map(|(_, bytes)| bytes).min().unwrap_or(0);
        let lanes = lanes.map(|(lane, _)| lane).collect();
        let mut members = bitvec![u32, Lsb0; 0; segment.ranks().next_multiple_of(32)];
        team.iter().for_each(|id| members.set(id.index as usize, true));
        lease.team = team;
        let (copier, puller) = (Copier::default(), KernelPuller::new());
        Self { lanes, chunk_bytes, members, copier, puller, node, host, lease }
    }

    /// Whether the system reports one cache for all members.
    fn are_close(&self) -> bool {
        (1..self.lanes.len()).all(|rank| self.place(rank) == self.place(0))
    }
}

// SAFETY: by `new`, all members name the same lanes, whose boards were zero when leased. The
// lease keeps the mapping, and no lane is leased again until every member has dropped its lease.
unsafe impl Region for TeamRegion {
    fn lanes(&self) -> &[Lane] {
        &self.lanes
    }

    fn chunk_bytes(&self) -> usize {
        self.chunk_bytes
    }

    fn place(&self, rank: usize) -> Place {
        self.node.places[self.lease.team[rank].index as usize]
    }

    fn is_crowded(&self) -> bool {
        self.lease.process.is_crowded
    }

    fn longest_traded(&self) -> usize {
        match self.chunk_bytes {
            WIDE_CHUNK => cpu::agreed(&self.host.cpu).longest_traded[usize::from(self.are_close())],
            _ => 0,
        }
    }

    fn rotates_posts(&self) -> bool {
        cpu::agreed(&self.host.cpu).remembers_pages
    }

    fn trades_slots(&self) -> bool {
        cpu::agreed(&self.host.cpu).trades_slots[usize::from(self.are_close())]
    }

    fn paces(&self) -> [Pace; 2] {
        CPU.paces
    }

    fn pause(&self, nanos: usize) {
        cpu::pause(nanos);
    }

    fn longest_demoted(&self) -> usize {
        if self.are_close() { CPU.longest_demoted } else { 0 }
    }

    fn puller(&self) -> Option<&dyn Puller> {
        Some(&self.puller)
    }

    fn peers_are_far(&self, load: &dyn Fn()) -> bool {
        self.copier.measure_distance(load)
    }

    fn sleepers(&self) -> &AtomicU32 {
        &self.host.sleeper_count
    }

    fn wake(&self) {
        let bell = &self.node.bell;
        bell.count();
        if self.sleepers().load(Relaxed) == 0 {
            return;
        }
        for (word, &members) in self.members.as_raw_slice().iter().enumerate() {
            bell.wake_among(word, members);
        }
    }

    fn awaits(&self, address: usize) {
        crate::health::awaits(Some(address));
    }

    fn stage(&self, chunk: SpanMut<'_>, data: Span<'_>, is_traded: bool) {
        // These lines are near, so the writer's clock cannot tell the ways apart. A kernel that has
        // read them has not taken them, though, and then the string instruction is the quicker.
        match is_traded {
            true if data.len() > LONG_COPY => copy::copy(chunk, data, Stores::String),
            true if CPU.prefers_memcpy => chunk.copy_from(data),
            true => copy::copy(chunk, data, Stores::Claiming),
            false => self.copier.stage(chunk, data),
        }
    }

    fn short_copy(&self) -> Option<ShortCopy> {
        copy::wide().filter(|_| CPU.copies_wide)
    }

    fn expect(&self, chunk: *const u8, len: usize) {
        self.copier.expect(chunk, len);
    }

    fn hands_back(&self) -> bool {
        CPU.hands_back
    }

    unsafe fn hand_back(&self, post: Span<'_>) {
        // SAFETY: chunks are contiguous and writable, and the caller's promise does the rest.
        unsafe { copy::rewrite(post) }
    }

    fn push_out(&self) {
        if CPU.hands_over_slowly {
            copy::fill_nearest_cache();
        }
    }

    fn folds_halves(&self) -> bool {
        CPU.folds_halves
    }

    fn uncacheable_bytes(&self) -> usize {
        if CPU.streams_well { copy::UNCACHEABLE } else { usize::MAX }
    }

    fn deliver(&self, output: SpanMut<'_>, data: Span<'_>, from: Source, is_uncacheable: bool) {
        match from {
            _ if is_uncacheable => copy::deliver(output, data, true),
            Source::Traded if !CPU.claims_by_string => copy::copy(output, data, Stores::Trading),
            Source::Own if CPU.prefers_memcpy || data.len() > LONG_COPY && CPU.streams_well => {
                output.copy_from(data)
            }
            _ => copy::deliver(output, data, false),
        }
    }

    fn streams_sums(&self) -> bool {
        CPU.streams_sums
    }

    fn stream<'a>(
        &self,
        output: SpanMut<'_>,
        element: usize,
        make: &dyn Fn(Range<usize>) -> Span<'a>,
    ) {
        copy::stream(output, element, make);
    }

    fn interleaved_from(&self) -> [usize; 2] {
        CPU.interleaved_from
    }

    fn interleave(&self, copies: &[(SpanMut<'_>, Span<'_>)], is_uncacheable: bool) {
        let Some(&(chunk, _)) = copies.first() else { return };
        let later = if is_uncacheable { Stores::Streaming } else { Stores::Plain };
        copy::interleave(copies, [self.copier.vector_stores_for(chunk), later]);
    }
}
