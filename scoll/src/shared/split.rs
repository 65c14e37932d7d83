//! Long reductions, in which the ranks share out the work: a reduce-scatter and an allgather
//! (Rabenseifner, 2004), domain by domain.
//!
//! A round takes one piece through four stages:
//!
//! 1. Every rank posts the piece.
//! 2. Each rank of a domain reduces one *slice* of its domain's posts, and posts that.
//! 3. The round's *owner*, which is each domain in turn, reduces the slices of all domains. Each of
//!    its ranks takes one, and posts the result. A team of one domain skips this.
//! 4. Every rank copies what it wants out of the owner's posts.
//!
//! So a slice does not get shorter as the team grows, and a rank reads about 16 flags in a round.
//! The whole operands stay within their domains. A domain's slices cross to one other, and the
//! result to each. In every post a slice lies where it does in the piece.

use core::ops::Range;

use super::limits::LINE;
use super::pipeline::{Pieces, cell, others};
use super::ring::{Audience, Operation};
use super::vector;
use crate::fold::fold;

struct Plan {
    pieces: Pieces,
    /// The length of a slice.
    slice: usize,
    /// The ranks of the caller's domain.
    home: Range<usize>,
    /// The bytes of the result that the caller gets.
    wanted: Range<usize>,
}

/// An allreduce, a reduce or a reduce-scatter.
pub(super) async fn reduce(op: &mut Operation<'_>, bytes: Range<usize>) {
    let plan = Plan::new(op, bytes);
    let posts_per_tick = if op.domains().count > 1 { 3 } else { 2 };
    // Each stage works a tick behind the one before, so that what it reads is usually there.
    let lag = usize::from(plan.pieces.count > 1);
    for tick in 0..plan.pieces.count + posts_per_tick * lag {
        let round =
            |stage| tick.checked_sub(stage * lag).filter(|&round| round < plan.pieces.count);
        // The first step that is posted in this tick, and the first that is read.
        let (posted, read) = (tick * posts_per_tick, tick.saturating_sub(lag) * posts_per_tick);
        if let Some(round) = round(0) {
            plan.post_piece(op, round, posted).await;
        }
        if let Some(round) = round(1) {
            plan.reduce_domain(op, round, read, posted + 1).await;
        }
        if let Some(round) = round(2).filter(|&round| posts_per_tick == 3 && plan.owns(op, round)) {
            plan.reduce_team(op, round, read + 1, posted + 2).await;
        }
        if let Some(round) = round(posts_per_tick)
            && plan.deliver(op, round, read + posts_per_tick - 1).await
        {
            // Every rank has done its stage 2 of this round, and so has finished the tick before.
            op.heard_from_all(round * posts_per_tick);
        }
        op.acknowledge((tick + 1 - lag) * posts_per_tick);
    }
}

impl Plan {
    fn new(op: &Operation<'_>, bytes: Range<usize>) -> Self {
        let (domains, limits, element) = (op.domains(), op.limits(), op.args.element_size());
        let longest = (limits.fragment / domains.width).min(limits.operand) / element * element;
        let pieces = Pieces::new(op, bytes, longest * domains.width);
        let even = pieces.len.div_ceil(domains.width).next_multiple_of(LINE);
        Self {
            pieces,
            slice: even.next_multiple_of(element).min(longest),
            home: domains.members(domains.of(op.rank())),
            wanted: vector::wanted(op),
        }
    }

    /// The ranks that make the result of a round.
    fn owner(op: &Operation<'_>, round: usize) -> Range<usize> {
        op.domains().members(round % op.domains().whole())
    }

    fn owns(&self, op: &Operation<'_>, round: usize) -> bool {
        Self::owner(op, round) == self.home
    }

    /// The slices that this rank reduces within its domain: one, unless the domain is short of ranks.
    fn own_slices(&self, op: &Operation<'_>) -> impl Iterator<Item = Range<usize>> {
        let indices = (op.rank() - self.home.start..op.domains().width).step_by(self.home.len());
        indices.map(|index| cell(index, self.slice))
    }

    async fn post_piece(&self, op: &Operation<'_>, round: usize, step: usize) {
        let piece = self.pieces.get(round);
        let claim = op.claim(step, piece.len()).await;
        let mut start = 0;
        // This rank reads its own slices from its input, if that is one run of bytes.
        let kept = self.own_slices(op).filter(|_| vector::part(op, 0..0).is_some());
        for slice in kept.chain(core::iter::once(piece.len()..piece.len())) {
            let end = slice.start.min(piece.len());
            if start < end {
                let room = claim.room().clip(start..end);
                vector::copy_in(op, room, piece.start + start..piece.start + end);
            }
            start = slice.end;
        }
        claim.publish(Audience { readers: self.home.clone(), together: self.home.clone() });
    }

    async fn reduce_domain(&self, op: &Operation<'_>, round: usize, read: usize, step: usize) {
        let (home, piece) = (self.home.clone(), self.pieces.get(round));
        let posts = op.wait(others(home.clone(), op.rank()), read).await;
        let claim = op.claim(step, piece.len()).await;
        for slice in self.own_slices(op) {
            let operand = |index| match vector::part(op, piece.clone()) {
                Some(input) if home.start + index == op.rank() => input.clip(slice.clone()),
                _ => posts.part(home.start + index, slice.clone()),
            };
            fold(op.args.kernel, op.scratch, home.len(), claim.room().clip(slice.clone()), operand);
        }
        claim.publish(Audience { readers: Self::owner(op, round), together: home });
    }

    async fn reduce_team(&self, op: &Operation<'_>, round: usize, read: usize, step: usize) {
        let (domains, index) = (op.domains(), op.rank() - self.home.start);
        let writer = |domain| {
            let members = domains.members(domain);
            members.start + index % members.len()
        };
        let posts = op.wait((0..domains.count).map(writer), read).await;
        let (claim, slice) =
            (op.claim(step, self.pieces.get(round).len()).await, cell(index, self.slice));
        let operand = |domain| posts.part(writer(domain), slice.clone());
        fold(op.args.kernel, op.scratch, domains.count, claim.room().clip(slice.clone()), operand);
        claim.publish(Audience { readers: 0..op.size(), together: self.home.clone() });
    }

    /// Says whether this rank wanted any of the round's result.
    async fn deliver(&self, op: &Operation<'_>, round: usize, read: usize) -> bool {
        let (piece, owner) = (self.pieces.get(round), Self::owner(op, round));
        let (wanted, of_output) = vector::overlap(&piece, &self.wanted);
        if wanted.is_empty() {
            return false;
        }
        let (posts, output) =
            (op.wait(owner.clone(), read).await, op.args.output.all.clip(of_output));
        for (index, writer) in owner.enumerate() {
            let (part, _) = vector::overlap(&wanted, &cell(index, self.slice));
            let data = posts.part(writer, wanted.start + part.start..wanted.start + part.end);
            op.copy_out(output.clip(part), data);
        }
        true
    }
}
