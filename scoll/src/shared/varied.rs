//! The exchanges in which the length of a block is known only to its writer and its reader.

use core::cell::Cell;
use core::future::poll_fn;
use core::ops::Range;
use core::task::Poll;

use super::board::LINE;
use super::exchange::{Bcast, Exchange, Route, behind, cell};
use super::lanes::{Stall, Turn};
use super::pipeline::{Stage, Stages, first_step};
use crate::{Error, Result, Span};

/// What leads each cell of an opening post: the length of the block that the cell is from, and of
/// the longest block that the writer knows of.
type Lengths = [u64; 2];
const LENGTHS: usize = size_of::<Lengths>();
/// The most data in a cell of an opening post.
const OPENING_BYTES: usize = 16 << 10;

static_assertions::const_assert!(LENGTHS < LINE);

/// The first step of a call in which only pairs of ranks know each block's length. It checks
/// those, carries the first bytes, and tells everyone the longest block.
struct Opening<R> {
    route: R,
    longest: Cell<usize>,
    mismatch: Cell<Option<Error>>,
}

impl<R: Route> Opening<R> {
    #[inline(always)]
    fn new(turn: &Turn<'_>, route: R) -> Self {
        let longest = Cell::new(turn.args.input.longest().max(turn.args.output.longest()));
        Self { route, longest, mismatch: Cell::new(None) }
    }

    #[inline(never)]
    fn take(&self, turn: &mut Turn<'_>, posted: &mut bool) -> Option<Stall> {
        first_step(turn, self, posted, || ())
    }

    /// The bytes of the longest block that it does not carry, as far as this rank knows yet.
    #[inline(always)]
    fn rest(&self, turn: &Turn<'_>) -> Range<usize> {
        self.longest_piece(turn)..self.longest.get()
    }

    /// The root of a gather alone knows the longest block, so it posts too, and the others read.
    #[inline(always)]
    fn writers(turn: &Turn<'_>) -> Range<usize> {
        if R::TO_ROOT && R::writes(turn) { Bcast::writers(turn) } else { R::writers(turn) }
    }

    #[inline(always)]
    fn cell_len(&self, turn: &Turn<'_>) -> usize {
        LENGTHS + if R::writes(turn) { self.longest.get().min(self.longest_piece(turn)) } else { 0 }
    }
}

impl<R: Route> Stages for Opening<R> {
    const ONE_WAY: bool = Exchange::<R>::ONE_WAY;

    #[inline(always)]
    fn bytes(&self, turn: &Turn<'_>) -> Range<usize> {
        0..self.longest_piece(turn)
    }

    #[inline(always)]
    fn longest_piece(&self, turn: &Turn<'_>) -> usize {
        (R::longest_cell(turn) - LENGTHS).min(OPENING_BYTES)
    }

    #[inline(always)]
    fn post_len(&self, stage: &Stage<'_, '_>) -> Option<usize> {
        let posts = stage.index == 0 && (R::TO_ROOT || R::writes(stage.turn));
        posts.then(|| R::cells(stage.turn) * self.cell_len(stage.turn))
    }

    #[inline(always)]
    fn likely_len(&self, turn: &Turn<'_>) -> usize {
        LENGTHS + if R::writers(turn).is_empty() { 0 } else { self.longest.get() }
    }

    /// The ranks do not know the same lengths.
    #[inline(always)]
    fn trades_slots(&self, _: &Turn<'_>) -> bool {
        true
    }

    #[inline(always)]
    fn sources(&self, stage: &Stage<'_, '_>) -> impl Iterator<Item = usize> {
        behind(stage.turn, Self::writers(stage.turn))
    }

    #[inline(always)]
    fn work(&self, stage: &Stage<'_, '_>) {
        let (turn, args) = (stage.turn, stage.turn.args);
        if stage.index == 0 {
            R::publish_cells(
                stage,
                self,
                self.cell_len(turn),
                #[inline(always)]
                |cell, block| {
                    let block = if R::writes(turn) { block } else { Span::EMPTY };
                    cell.write::<Lengths>(0, [block.len() as u64, self.longest.get() as u64]);
                    turn.stage(cell.clip(LENGTHS..usize::MAX), block);
                },
            );
            R::keep_own(turn, self.bytes(turn));
            return;
        }
        for distance in Self::writers(turn) {
            let from = turn.ring().behind(turn.rank(), distance);
            let post = stage.read(from);
            let ours = if R::PERSONAL {
                post.clip(cell(distance, post.len() / R::cells(turn)))
            } else {
                post
            };
            let ([sent, longest], room) = (ours.read::<Lengths>(0), R::room(args, from));
            if sent != room.len() as u64 {
                let [ours, theirs] =
                    [room.len(), sent as usize].map(|bytes| args.signature.with_bytes(bytes));
                return self.mismatch.set(Some(turn.mismatch(ours, from, theirs)));
            }
            self.longest.set(self.longest.get().max(longest as usize));
            turn.deliver(room, ours.clip(LENGTHS..usize::MAX));
        }
    }

    #[inline(always)]
    fn hears_from_all(&self, turn: &Turn<'_>) -> bool {
        Self::writers(turn).len() == turn.size() - 1
    }
}

/// Finishes a call that needs no more than its opening and no long wait, and says whether it did.
#[inline(always)]
pub(super) fn attempt(turn: Turn<'_>, route: impl Route) -> bool {
    // Firmware would rather have less code.
    match turn.as_pair().filter(|_| !cfg!(target_os = "none")) {
        Some(pair) => attempt_as::<true>(pair, route),
        None => attempt_as::<false>(turn, route),
    }
}

/// An opening that is `FLAT` is compiled in, and so loses its loops if the team's size is known.
#[inline(always)]
fn attempt_as<const FLAT: bool>(turn: Turn<'_>, route: impl Route) -> bool {
    let opening = Opening::new(&turn, route);
    if !opening.rest(&turn).is_empty() {
        return false;
    }
    let (mut turn, mut posted) = (turn.queued(), false);
    let stall = match FLAT {
        true => first_step(&mut turn, &opening, &mut posted, || ()),
        false => opening.take(&mut turn, &mut posted),
    };
    let is_all =
        stall.is_none() && opening.mismatch.get().is_none() && opening.rest(&turn).is_empty();
    if is_all {
        turn.retire_first();
    } else {
        turn.hand_over(posted);
    }
    turn.end(is_all && opening.hears_from_all(&turn));
    is_all
}

/// An opening, of which an [`attempt`] may have `posted` this rank's part, and then an exchange of
/// the rest.
pub(super) async fn run(mut turn: Turn<'_>, route: impl Route, mut posted: bool) -> Result<()> {
    let opening = Opening::new(&turn, route);
    poll_fn(|_| {
        let stall = opening.take(&mut turn, &mut posted);
        stall.map_or(Poll::Ready(Ok(())), |stall| turn.diagnose(stall))
    })
    .await?;
    turn.retire_first();
    opening.mismatch.get().map_or(Ok(()), Err)?;
    let rest = opening.rest(&turn);
    if !rest.is_empty() {
        Exchange(opening.route, rest).run(&turn.with_blocks_of(opening.longest.get())).await?;
    }
    turn.end(opening.hears_from_all(&turn));
    Ok(())
}
