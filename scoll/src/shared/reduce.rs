//! Reductions and the barrier. Kernels read their operands straight out of the peers' posts, and
//! always along the one tree.

use core::ops::Range;

use super::driver::Driver;
use super::exchange::{behind, cell};
use super::grouping::{Hop, Hops, RADIX};
use super::lanes::Turn;
use super::pipeline::{Stage, Stages};
use crate::call::Blocks;
use crate::fold::fold;
use crate::{Collective, Span, SpanMut, TeamFacts};

/// About the bytes that a rank could read in the time of one more hop, if it has a core to itself
/// and if it has not, and in the time of looking at one more flag.
const HOP_BYTES: [usize; 2] = [8 << 10, 32 << 10];
const FLAG_BYTES: usize = 256;

/// Up to this length, ranks that take turns on cores lose more by waiting for each other than a root
/// does by reducing alone.
const CROWDED_REDUCE_BYTES: usize = 256 << 10;

/// Above this length the [`Butterfly`] for [`ALL`], [`ROOT`] or [`ABOVE`] is beaten. In it a rank
/// reads the length from each of a few peers, and in [`Split`] about twice the length and two flags
/// of every rank.
pub(super) fn longest_butterfly(team: &TeamFacts, to: u8) -> usize {
    if to == ROOT && team.is_crowded && (3..=RADIX).contains(&team.size) {
        return CROWDED_REDUCE_BYTES;
    }
    // No rank of a scan waits for a higher one, so a hop need not cost a turn.
    let hop_bytes = HOP_BYTES[usize::from(team.is_crowded && to != ABOVE)];
    let others = team.size - 1;
    let full_hops = others.checked_ilog(RADIX).unwrap_or(0);
    let peers = (RADIX - 1) * full_hops as usize + others / RADIX.pow(full_hops);
    let overhead = hop_bytes + 2 * FLAG_BYTES * (others - peers);
    overhead.checked_div(peers.saturating_sub(1)).unwrap_or(usize::MAX)
}

#[inline(always)]
pub(super) fn is_long(turn: &Turn<'_>, to: u8) -> bool {
    turn.size() > 2 && turn.block_bytes() > turn.longest_butterfly(to)
}

/// Hands the algorithm for a reduce or an allreduce to `driver`.
#[inline(always)]
pub(super) fn dispatch<'a, const TO: u8, D: Driver<'a>>(turn: Turn<'a>, driver: D) -> D::Output {
    if is_long(&turn, TO) {
        driver.drive(turn, Split::<TO>::new(&turn))
    } else {
        driver.drive(turn, Butterfly::<TO>)
    }
}

/// Only a closure that is an argument can be told to be inlined.
#[inline(always)]
fn operands<'a, F: Fn(usize) -> Span<'a>>(operand: F) -> F {
    operand
}

// Who gets the result. They are constants, so that each case is compiled on its own.
pub(super) const ALL: u8 = 0;
pub(super) const ROOT: u8 = 1;
/// Each rank gets the reduction of those below it, as in a scan.
pub(super) const ABOVE: u8 = 2;
/// Each rank gets the reduction of its own block.
pub(super) const OWNER: u8 = 3;
/// There is no data, as in a barrier.
pub(super) const NOBODY: u8 = 4;

/// A rank's place at one hop of the butterfly: among up to [`RADIX`] runs of ranks, each of which
/// knows its own total.
#[derive(Clone, Copy)]
struct Level<'a> {
    runs: usize,
    own: usize,
    /// With none, each run is the rank of that number.
    hop: Option<&'a Hop>,
}

impl Level<'_> {
    /// The rank whose post gives the total of `run`.
    #[inline(always)]
    fn speaker(self, run: usize) -> usize {
        match self.hop {
            Some(hop) => hop.speakers[run].into(),
            None => run,
        }
    }
}

/// Those of the first runs but the own one. The compiler would not inline a `map`.
struct Speakers<'a> {
    level: Level<'a>,
    next: usize,
    end: usize,
}

impl Iterator for Speakers<'_> {
    type Item = usize;

    #[inline(always)]
    fn next(&mut self) -> Option<usize> {
        if self.next == self.end {
            return None;
        }
        self.next += 1;
        Some(self.level.speaker(self.next - usize::from(self.next <= self.level.own)))
    }
}

/// At each hop every rank posts the total of its run, and reduces those of the neighbouring
/// runs. Up to [`RADIX`] ranks take a single hop.
pub(super) struct Butterfly<const TO: u8>;

impl<const TO: u8> Butterfly<TO> {
    #[inline(always)]
    fn grouped<'a>(turn: &Turn<'a>) -> &'a Hops {
        let is_exact = turn.args.kernel.is_none_or(|kernel| kernel.is_exact());
        if TO != ABOVE && is_exact {
            &turn.grouping().in_any_order
        } else {
            &turn.grouping().in_order
        }
    }

    /// That of the hop which a stage reads.
    #[inline(always)]
    fn level<'a>(stage: &Stage<'_, 'a>) -> Level<'a> {
        if stage.hops == 1 {
            return Level { runs: stage.turn.size(), own: stage.turn.rank(), hop: None };
        }
        let hop = &Self::grouped(stage.turn)[stage.index - 1];
        Level { runs: hop.runs.into(), own: hop.own.into(), hop: Some(hop) }
    }

    /// The number of runs whose totals a stage needs.
    #[inline(always)]
    fn wanted(stage: &Stage<'_, '_>, level: Level<'_>) -> usize {
        match TO {
            _ if stage.index < stage.hops => level.runs,
            ROOT if !stage.turn.is_root() => 0,
            ABOVE => level.own,
            _ => level.runs,
        }
    }
}

impl<const TO: u8> Stages for Butterfly<TO> {
    const ONE_WAY: bool = TO == ROOT || TO == ABOVE;

    #[inline(always)]
    fn hops(&self, turn: &Turn<'_>) -> usize {
        if turn.size() <= RADIX { 1 } else { Self::grouped(turn).len() }
    }

    #[inline(always)]
    fn bytes(&self, turn: &Turn<'_>) -> Range<usize> {
        0..if TO == NOBODY { 0 } else { turn.args.input.all.len() }
    }

    #[inline(always)]
    fn longest_piece(&self, turn: &Turn<'_>) -> usize {
        turn.chunk_bytes().min(turn.fold_bytes())
    }

    #[inline(always)]
    fn post_len(&self, stage: &Stage<'_, '_>) -> Option<usize> {
        let is_read = match TO {
            _ if stage.index == stage.hops => false,
            ROOT if stage.hops == 1 => !stage.turn.is_root(),
            ABOVE if stage.hops == 1 => stage.turn.rank() + 1 < stage.turn.size(),
            _ => true,
        };
        is_read.then_some(stage.len)
    }

    #[inline(always)]
    fn sources(&self, stage: &Stage<'_, '_>) -> impl Iterator<Item = usize> {
        let level = Self::level(stage);
        let wanted = Self::wanted(stage, level);
        Speakers { level, next: 0, end: wanted - usize::from(level.own < wanted) }
    }

    #[inline(always)]
    fn work(&self, stage: &Stage<'_, '_>) {
        let (turn, args) = (stage.turn, stage.turn.args);
        if TO == NOBODY {
            stage.publish(self, |_| ());
            return;
        }
        let (input, output) =
            (args.input.all.clip(stage.piece.clone()), args.output.all.clip(stage.piece.clone()));
        if stage.index == 0 {
            stage.publish(
                self,
                #[inline(always)]
                |post| turn.stage(post, input),
            );
            return;
        }
        let level = Self::level(stage);
        let total = operands(
            #[inline(always)]
            |run| {
                if stage.index == 1 && run == level.own {
                    input
                } else {
                    stage.read(level.speaker(run))
                }
            },
        );
        stage.publish(
            self,
            #[inline(always)]
            |post| fold(args.kernel, turn.scratch, level.runs, post, total),
        );
        if TO == ABOVE {
            // The prefix within the own run, if there is one yet, follows the lower runs.
            let has_inner =
                args.collective == Collective::Scan || level.hop.is_some_and(|hop| !hop.leads);
            let inner = if stage.index == 1 { input } else { *output };
            let operand = operands(
                #[inline(always)]
                |run| if run == level.own { inner } else { stage.read(level.speaker(run)) },
            );
            turn.deliver_fold(output, level.own + usize::from(has_inner), operand);
        } else if stage.index == stage.hops {
            turn.deliver_fold(output, Self::wanted(stage, level), total);
        }
    }

    /// A pair's do if stage 1 ends in a copy.
    #[inline(always)]
    fn joins(&self, turn: &Turn<'_>, len: usize) -> bool {
        match TO {
            ALL => turn.interleaves_sums(len),
            ABOVE => {
                turn.interleaves(len)
                    && turn.rank() == 0
                    && turn.args.collective == Collective::Scan
            }
            _ => false,
        }
    }

    fn work_together<'a>(&self, writing: &Stage<'_, 'a>, reading: Option<&Stage<'_, 'a>>) {
        let (turn, args) = (writing.turn, writing.turn.args);
        let input = |stage: &Stage<'_, '_>| args.input.all.clip(stage.piece.clone());
        let delivered = reading.and_then(|stage| {
            let output = args.output.all.clip(stage.piece.clone());
            let operand = |rank| if rank == turn.rank() { input(stage) } else { stage.read(rank) };
            Some((output, turn.fold_towards(output, if TO == ALL { 2 } else { 1 }, operand)?))
        });
        writing.publish(self, |post| turn.interleave((post, input(writing)), [delivered, None]));
    }

    #[inline(always)]
    fn finish(&self, turn: &Turn<'_>) {
        if TO == ROOT && !turn.is_root() {
            turn.push_out();
        }
    }

    #[inline(always)]
    fn hears_from_all(&self, turn: &Turn<'_>) -> bool {
        match TO {
            ROOT => turn.is_root(),
            ABOVE => turn.rank() + 1 == turn.size(),
            _ => true,
        }
    }
}

/// Every rank posts the other ranks' shares, and reduces its own out of their posts. Unless it is
/// the only receiver of that share, it then posts the result.
pub(super) struct Split<const TO: u8> {
    /// The length of a share, or of the longest.
    share: usize,
}

impl<const TO: u8> Split<TO> {
    #[inline(always)]
    pub(super) fn new(turn: &Turn<'_>) -> Self {
        let (input, element) = (&turn.args.input, turn.args.element_size());
        Self {
            share: if TO == OWNER {
                input.longest()
            } else {
                input.all.len().div_ceil(turn.size()).next_multiple_of(element)
            },
        }
    }

    #[inline(always)]
    fn input<'a>(&self, stage: &Stage<'_, 'a>, owner: usize) -> Span<'a> {
        let input = stage.turn.args.input;
        if TO == OWNER { input } else { Blocks::equal(input.all, self.share) }
            .block(owner)
            .clip(stage.piece.clone())
    }

    #[inline(always)]
    fn output<'a>(&self, stage: &Stage<'_, 'a>, owner: usize) -> SpanMut<'a> {
        let output = stage.turn.args.output.all;
        if TO == OWNER { output } else { Blocks::equal(output, self.share).block(owner) }
            .clip(stage.piece.clone())
    }

    #[inline(always)]
    fn receives(turn: &Turn<'_>) -> bool {
        TO != ROOT || turn.is_root()
    }

    /// What `from` contributes to this rank's share.
    #[inline(always)]
    fn operand<'a>(&self, stage: &Stage<'_, 'a>, from: usize) -> Span<'a> {
        match stage.turn.ring().behind(stage.turn.rank(), from) {
            0 => self.input(stage, from),
            distance => stage.read_part(from, cell(distance, stage.len)),
        }
    }
}

impl<const TO: u8> Stages for Split<TO> {
    const ONE_WAY: bool = false;

    #[inline(always)]
    fn hops(&self, _: &Turn<'_>) -> usize {
        if TO == OWNER { 1 } else { 2 }
    }

    #[inline(always)]
    fn bytes(&self, _: &Turn<'_>) -> Range<usize> {
        0..self.share
    }

    #[inline(always)]
    fn longest_piece(&self, turn: &Turn<'_>) -> usize {
        turn.cell_bytes().min(turn.fold_bytes())
    }

    #[inline(always)]
    fn post_len(&self, stage: &Stage<'_, '_>) -> Option<usize> {
        match stage.index {
            0 => Some((stage.turn.size() - 1) * stage.len),
            1 if TO == ALL || !Self::receives(stage.turn) => {
                Some(self.input(stage, stage.turn.rank()).len())
            }
            _ => None,
        }
    }

    #[inline(always)]
    fn sources(&self, stage: &Stage<'_, '_>) -> impl Iterator<Item = usize> {
        behind(
            stage.turn,
            1..if stage.index == 1 || Self::receives(stage.turn) { stage.turn.size() } else { 1 },
        )
    }

    #[inline(always)]
    fn work(&self, stage: &Stage<'_, '_>) {
        let (turn, rank) = (stage.turn, stage.turn.rank());
        let operand = operands(
            #[inline(always)]
            |from| self.operand(stage, from),
        );
        match stage.index {
            0 => stage.publish(
                self,
                #[inline(always)]
                |post| {
                    for distance in 1..turn.size() {
                        turn.stage(
                            post.clip(cell(distance, stage.len)),
                            self.input(stage, turn.ring().ahead(rank, distance)),
                        );
                    }
                },
            ),
            1 if TO == ALL => {
                // The result is read again at once, so it stays in the cache.
                let output = self.output(stage, rank);
                fold(turn.kernel_for(stage.len), turn.scratch, turn.size(), output, operand);
                stage.publish(self, |post| turn.stage(post, *output));
            }
            1 if Self::receives(turn) => {
                turn.deliver_fold(self.output(stage, rank), turn.size(), operand)
            }
            1 => stage.publish(self, |post| {
                fold(turn.kernel_for(stage.len), turn.scratch, turn.size(), post, operand)
            }),
            _ => self
                .sources(stage)
                .for_each(|from| turn.deliver(self.output(stage, from), stage.read(from))),
        }
    }

    /// A pair's do if stage 1 ends in a copy.
    #[inline(always)]
    fn joins(&self, turn: &Turn<'_>, len: usize) -> bool {
        TO == OWNER && turn.interleaves_sums(len)
    }

    fn work_together<'a>(&self, writing: &Stage<'_, 'a>, reading: Option<&Stage<'_, 'a>>) {
        let (turn, rank) = (writing.turn, writing.turn.rank());
        let delivered = reading.and_then(|stage| {
            let output = self.output(stage, rank);
            Some((output, turn.fold_towards(output, 2, |from| self.operand(stage, from))?))
        });
        let sent = self.input(writing, 1 - rank);
        writing.publish(self, |post| turn.interleave((post, sent), [delivered, None]));
    }

    #[inline(always)]
    fn hears_from_all(&self, _: &Turn<'_>) -> bool {
        true
    }
}
