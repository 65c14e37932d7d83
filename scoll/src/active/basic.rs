//! The `basic` component: every collective from puts, gets and signals.
//!
//! No member returns from a call before all have entered it. That is why two sync arrays in turn
//! are enough, and why no member can leave the job while another still counts arrivals.

use core::ops::Range;

use scoll_op_kernels::Kernel;
use scoll_topo::pattern::{Ring, binomial_subtree, doublings, reduction_split};
use scoll_topo::{Node, Shape};

use super::call::check_room;
use super::signals::{Counter, Signals};
use super::table::set_component;
use super::{
    Algorithm, Buffer, Result, SetCall, SetContext, SetFacts, SetModule, Slot, Strides, SyncArray,
    Writers,
};
use crate::logging::ALGORITHM;
use crate::verbose;

set_component!(BASIC: Basic, "basic", 75, |_| true);

/// From this size on, the adaptive barrier of a set that spans hosts is recursive doubling.
const LARGE_SET: usize = 32;

// SAFETY: it moves data by `OneSided` and by the call's kernel.
#[allow(unsafe_code)]
unsafe impl SetModule for Basic {
    fn provides(&self, _: &SetFacts, _: Slot) -> bool {
        true
    }

    fn run(&self, cx: &SetContext<'_>, call: &SetCall<'_>) -> Result<usize> {
        let array = match cx.sync {
            SyncArray::Given(array) => array,
            SyncArray::Own(array) if call.slot() == Slot::Barrier => array,
            // After this barrier, the other words and all targets are free.
            SyncArray::Own(array) => Signals { cx, array }.barrier().map(|()| array + 8)?,
        };
        let signals = Signals { cx, array };
        match *call {
            SetCall::Barrier | SetCall::Sync => signals.barrier(),
            SetCall::Broadcast { target, source, root, writes_root } => {
                signals.broadcast(target.clip(0..source.len), source, root)?;
                if writes_root && cx.index == root {
                    cx.memory.copy(cx.local(target), *cx.local(source));
                }
                Ok(())
            }
            SetCall::Fcollect { target, source } => {
                signals.fcollect(target.clip(0..source.len * cx.size()), source)
            }
            SetCall::Collect { target, source } => return signals.collect(target, source),
            SetCall::Reduce { target, source, kernel } => {
                signals.reduce(target.clip(0..source.len), source, kernel)
            }
            SetCall::Alltoall { target, source, count, by } => {
                signals.alltoall(target, source, count, by)
            }
        }
        .map(|()| 0)
    }
}

impl Signals<'_, '_> {
    fn choose(&self, slot: Slot, default: Algorithm) -> Algorithm {
        let facts = self.cx.facts;
        let algorithm = match facts.forced.get(slot).unwrap_or(default) {
            Algorithm::Adaptive if facts.is_on_one_host || facts.set.size() < LARGE_SET => {
                Algorithm::Basic
            }
            Algorithm::Adaptive => Algorithm::RecursiveDoubling,
            other => other,
        };
        verbose!(ALGORITHM, "{} runs {}", slot.name(), algorithm.name());
        algorithm
    }

    fn node(&self, shape: Shape, root: usize) -> Result<Node> {
        Ok(Node::new(shape, self.cx.size(), self.cx.index, root)?)
    }

    /// The corners of the largest hypercube, which are the first indices, and the member that
    /// the caller is paired with across its edge, if any.
    fn hypercube(&self) -> (usize, Option<usize>) {
        let corners = reduction_split(self.cx.size() + 1);
        (corners, Some(self.cx.index ^ corners).filter(|&other| other < self.cx.size()))
    }

    /// Returns on index 0 once all have called it, and on the others at once.
    fn count_in(&self) -> Result<()> {
        match self.cx.index {
            0 => self.take(None, Counter::ARRIVALS, self.cx.size() - 1),
            _ => self.send(0, Counter::ARRIVALS, 1),
        }
    }

    /// Returns once all under the caller in a tree have called it.
    fn fan_in(&self, node: &Node) -> Result<()> {
        self.take(None, Counter::ARRIVALS, node.children().len())?;
        node.parent().map_or(Ok(()), |parent| self.send(parent, Counter::ARRIVALS, 1))
    }

    /// Hands the root's `len` bytes of `source` down a tree into `target`, and returns the root's
    /// `len`. Bytes that `target` has no room for are left out.
    fn fan_out(
        &self,
        node: &Node,
        target: Buffer,
        mut source: Buffer,
        mut len: usize,
    ) -> Result<usize> {
        if let Some(parent) = node.parent() {
            (source, len) =
                (target, self.watch(Writers::One(self.cx.pe(parent)), Counter::DELIVERY, 1)? - 1);
            self.take(Some(parent), Counter::DELIVERY, len + 1)?;
        }
        for child in node.children() {
            self.put(child, target, source.clip(0..len))?;
            self.send(child, Counter::DELIVERY, len + 1)?;
        }
        Ok(len)
    }

    /// Gives all members the target of index 0.
    fn share(&self, target: Buffer) -> Result<()> {
        self.fan_out(&self.node(Shape::Binomial, 0)?, target, target, target.len).map(drop)
    }

    fn release(&self, mut members: impl Iterator<Item = usize>) -> Result<()> {
        members.try_for_each(|member| self.send(member, Counter::RELEASE, 1))
    }

    fn barrier(&self) -> Result<()> {
        let (index, size, ring) = (self.cx.index, self.cx.size(), Ring::new(self.cx.size()));
        match self.choose(Slot::Barrier, Algorithm::Adaptive) {
            // The last to arrive clears the counter, and lets the others go.
            Algorithm::CentralCounter => {
                if self.change(0, Counter::ARRIVALS, 1)? + 1 < size {
                    // Others may be let go, and leave, before this member is.
                    self.watch(Writers::Anyone, Counter::RELEASE, 1)?;
                    return self.change(index, Counter::RELEASE, -1).map(drop);
                }
                self.change(0, Counter::ARRIVALS, -(size as isize))?;
                self.release(ring.others(index))
            }
            Algorithm::Tournament => {
                let node = self.node(Shape::InOrderBinomial, 0)?;
                self.fan_in(&node)?;
                self.take(node.parent(), Counter::RELEASE, node.parent().iter().len())?;
                self.release(node.children().rev())
            }
            Algorithm::RecursiveDoubling => {
                let (corners, partner) = self.hypercube();
                if index >= corners {
                    self.send(index - corners, Counter::EXTRA, 1)?;
                    return self.take(partner, Counter::RELEASE, 1);
                }
                self.take(partner, Counter::EXTRA, partner.iter().len())?;
                doublings(corners)
                    .try_for_each(|bit| self.meet(index ^ bit, Counter::round(bit)))?;
                self.release(partner.into_iter())
            }
            Algorithm::Dissemination => doublings(size).try_for_each(|distance| {
                self.send(ring.ahead(index, distance), Counter::round(distance), 1)?;
                self.take(Some(ring.behind(index, distance)), Counter::round(distance), 1)
            }),
            _ if index == 0 => self.count_in().and_then(|()| self.release(1..size)),
            _ => self.count_in().and_then(|()| self.take(Some(0), Counter::RELEASE, 1)),
        }
    }

    fn broadcast(&self, target: Buffer, source: Buffer, root: usize) -> Result<()> {
        if self.choose(Slot::Broadcast, Algorithm::Binomial) == Algorithm::Binomial {
            let node = self.node(Shape::Binomial, root)?;
            self.fan_in(&node)?;
            return self.fan_out(&node, target, source, source.len).map(drop);
        }
        if self.cx.index == root {
            Ring::new(self.cx.size())
                .others(root)
                .try_for_each(|to| self.put(to, target, source))?;
            self.cx.memory.quiet()?;
        }
        self.barrier()
    }

    fn fcollect(&self, target: Buffer, source: Buffer) -> Result<()> {
        let (cx, index, size) = (self.cx, self.cx.index, self.cx.size());
        let blocks = |run: Range<usize>| target.clip(run.start * source.len..run.end * source.len);
        let fetch = |from, run| self.get(from, blocks(Range::clone(&run)), cx.local(blocks(run)));
        let hand = |to, run, counter| {
            self.put(to, blocks(Range::clone(&run)), blocks(run))?;
            self.send(to, counter, 1)
        };
        cx.memory.copy(cx.local(blocks(index..index + 1)), *cx.local(source));
        match self.choose(Slot::Collect, Algorithm::RecursiveDoubling) {
            Algorithm::CentralCounter => {
                self.count_in()?;
                (1..size)
                    .filter(|_| index == 0)
                    .try_for_each(|from| fetch(from, from..from + 1))?;
                self.share(target)
            }
            Algorithm::Tournament => {
                self.climb(Shape::InOrderBinomial, |child| {
                    fetch(child, binomial_subtree(child, size))
                })?;
                self.share(target)
            }
            Algorithm::Ring => {
                let ring = Ring::new(size);
                (0..size - 1).map(|step| ring.behind(index, step)).try_for_each(|block| {
                    hand(ring.ahead(index, 1), block..block + 1, Counter::ARRIVALS)?;
                    self.take(Some(ring.behind(index, 1)), Counter::ARRIVALS, 1)
                })
            }
            _ => {
                let (corners, partner) = self.hypercube();
                if index >= corners {
                    (0..corners).try_for_each(|to| hand(to, index..index + 1, Counter::SPARE))?;
                    return self.take(partner, Counter::RELEASE, 1);
                }
                self.take(None, Counter::SPARE, size - corners)?;
                for bit in doublings(corners) {
                    let first = index & !(bit - 1);
                    hand(index ^ bit, first..first + bit, Counter::round(bit))?;
                    self.take(Some(index ^ bit), Counter::round(bit), 1)?;
                }
                partner.map_or(Ok(()), |extra| hand(extra, 0..size, Counter::RELEASE))
            }
        }
    }

    /// Goes up a binomial tree to index 0. Each member absorbs its children as they are ready.
    fn climb(&self, shape: Shape, absorb: impl Fn(usize) -> Result<()>) -> Result<()> {
        let (node, index) = (self.node(shape, 0)?, self.cx.index);
        for child in node.children() {
            self.take(Some(child), Counter::round(child - index), 1)?;
            absorb(child)?;
        }
        node.parent().map_or(Ok(()), |parent| self.send(parent, Counter::round(index - parent), 1))
    }

    /// Index 0 reads each member's length, and fetches its block.
    fn collect(&self, target: Buffer, source: Buffer) -> Result<usize> {
        let (cx, mut total) = (self.cx, 0);
        self.change(cx.index, Counter::SPARE, source.len as isize)?;
        self.count_in()?;
        for from in (0..cx.size()).filter(|_| cx.index == 0) {
            let len = self.change(from, Counter::SPARE, 0)?;
            self.get(from, Buffer { len, ..source }, cx.local(target.clip(total..total + len)))?;
            total += len;
        }
        let total = self.fan_out(&self.node(Shape::Binomial, 0)?, target, target, total)?;
        self.change(cx.index, Counter::SPARE, -(source.len as isize))?;
        check_room("the target", target, total).map(|()| total)
    }

    fn reduce(&self, target: Buffer, source: Buffer, kernel: Kernel<'_>) -> Result<()> {
        let (cx, index, size) = (self.cx, self.cx.index, self.cx.size());
        // With members outside the hypercube, recursive doubling does not follow the one tree.
        let keeps_bits = kernel.is_exact() || size.is_power_of_two();
        let default = if keeps_bits { Algorithm::RecursiveDoubling } else { Algorithm::Tournament };
        let algorithm = match self.choose(Slot::Reduce, default) {
            Algorithm::RecursiveDoubling | Algorithm::Log if !kernel.is_commutative() => {
                Algorithm::Tournament
            }
            algorithm => algorithm,
        };
        let pieces = |rooms| cx.pieces(0..target.len, kernel, rooms, usize::MAX);
        // Combines a member's target into the caller's. `fetched` runs before each piece changes.
        let absorb = |from: usize, fetched: &dyn Fn() -> Result<()>| {
            pieces(1)?.map(|piece| target.clip(piece)).try_for_each(|piece| {
                self.get(from, piece, cx.scratch)?;
                fetched()?;
                let (own, theirs) = (cx.local(piece), *cx.scratch);
                let [left, right] = if from < index { [theirs, *own] } else { [*own, theirs] };
                kernel.apply(left, right, own);
                Ok(())
            })
        };
        let absorb_idle = |from| absorb(from, &|| Ok(()));
        pieces(cx.fold_rooms()).map(drop)?;
        cx.memory.copy(cx.local(target), *cx.local(source));
        match algorithm {
            Algorithm::CentralCounter => {
                self.count_in()?;
                for piece in
                    pieces(cx.fold_rooms())?.filter(|_| index == 0).map(|piece| target.clip(piece))
                {
                    cx.fold(kernel, cx.local(piece), &|from, room| {
                        self.get(from, piece, room).map(|()| *room)
                    })?;
                }
            }
            Algorithm::Linear => {
                self.count_in()?;
                (1..size).filter(|_| index == 0).try_for_each(absorb_idle)?;
            }
            Algorithm::Tournament => self.climb(Shape::InOrderBinomial, absorb_idle)?,
            Algorithm::Log => self.climb(Shape::Binomial, absorb_idle)?,
            _ => {
                let (corners, partner) = self.hypercube();
                if index >= corners {
                    self.send(index - corners, Counter::EXTRA, 1)?;
                    return self.take(partner, Counter::RELEASE, 1);
                }
                self.take(partner, Counter::EXTRA, partner.iter().len())?;
                partner.map_or(Ok(()), absorb_idle)?;
                for bit in doublings(corners) {
                    let meet = || self.meet(index ^ bit, Counter::round(bit));
                    meet().and_then(|()| absorb(index ^ bit, &meet))?;
                }
                partner.map_or(Ok(()), |extra| self.put(extra, target, target))?;
                return self.release(partner.into_iter());
            }
        }
        self.share(target)
    }

    fn alltoall(&self, target: Buffer, source: Buffer, count: usize, by: Strides) -> Result<()> {
        let (cx, ring) = (self.cx, Ring::new(self.cx.size()));
        self.choose(Slot::Alltoall, Algorithm::Direct);
        let at = target.at + cx.index * count * by.target;
        for to in (0..cx.size()).map(|distance| ring.ahead(cx.index, distance)) {
            let block = cx.local(source.clip(to * count * by.source..usize::MAX));
            cx.memory.put_strided(cx.pe(to), at, *block, by, count)?;
        }
        cx.memory.quiet()?;
        self.barrier()
    }
}
