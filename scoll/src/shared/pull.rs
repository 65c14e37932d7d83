//! A second way for a long exchange: each rank copies its blocks straight out of the writers'
//! buffers, with the host's help. That is one copy in the place of two, and the readers of a scatter
//! share it. But it may be refused, and whether it is quicker depends on the machine and on what the
//! program does with its buffers. So a team times both ways now and then, and keeps to the winner.
//!
//! A call that is pulled or timed lies between two *meetings*, in which every rank posts and reads
//! all posts. So all ranks come to the same verdicts.

use core::cell::Cell;
use core::ops::Range;

use super::board::CHUNKS;
use super::exchange::{Exchange, Route, behind};
use super::lanes::Turn;
use super::pipeline::{Stage, Stages, rounds};
use crate::{Args, Result, Span, SpanMut};

/// What lets ranks read each other's own memory.
///
/// # Safety
/// `pull` writes only to its output, and is true only if that has the bytes of the named process.
#[allow(unsafe_code)]
pub unsafe trait Puller {
    /// What another member needs to find this one's memory.
    fn name(&self) -> [u64; 3];

    /// Fills `output`, which is contiguous, from `address` on in another member's memory.
    fn pull(&self, name: [u64; 3], address: usize, output: SpanMut<'_>) -> bool;

    /// Nanoseconds, on a clock that all members share.
    fn now(&self) -> u64;
}

/// Shorter blocks are worth neither the meetings nor the kernel's set-up,
const LEAST_BYTES: usize = 32 << 10;
/// and nor are those that take no more than this many pieces.
const FEW_PIECES: usize = 4;
/// Each power of two is judged on its own, up to the last of these.
const LENGTHS: usize = 10;
/// Scatters, allgathers and alltoalls are too.
const ROUTES: usize = 3;

/// The calls of each way in a trial. The first finds the caches as the other way left them.
const TRIES: u8 = 2;
/// The calls after a trial. They double while trials agree.
const GAPS: Range<u8> = 8..250;
/// After such a lead in a trial that agrees with the one before, the longest gap comes at once.
const CLEAR_WIN: f32 = 1.3;
/// Pulling also takes the input out of its writer's cache, which the program pays for later.
const HANDICAP: f32 = 1.05;

/// What a team knows of one kind of call.
#[derive(Clone, Copy)]
struct Contest {
    /// Since the last trial began.
    calls: u8,
    gap: u8,
    pulling_wins: bool,
    /// The trial's least nanoseconds per byte, for staging and for pulling.
    paces: [f32; 2],
}

impl Default for Contest {
    fn default() -> Self {
        Self { calls: 0, gap: GAPS.start, pulling_wins: false, paces: [f32::INFINITY; 2] }
    }
}

impl Contest {
    fn is_on_trial(&self) -> bool {
        self.calls < 2 * TRIES
    }

    fn pulls(&self) -> bool {
        if self.is_on_trial() { self.calls >= TRIES } else { self.pulling_wins }
    }

    /// Counts a call. It has no pace if it was not timed, or if a pull was refused.
    fn after(mut self, pace: Option<f32>) -> Self {
        let best = &mut self.paces[usize::from(self.calls >= TRIES)];
        *best = best.min(pace.unwrap_or(f32::INFINITY));
        self.pulling_wins &= pace.is_some();
        self.calls += 1;
        if self.calls == 2 * TRIES {
            let wins = HANDICAP * self.paces[1] < self.paces[0];
            let [staging, pulling] = self.paces;
            self.gap = match wins == self.pulling_wins {
                true if staging.max(pulling) > CLEAR_WIN * staging.min(pulling)
                    && self.gap > GAPS.start =>
                {
                    GAPS.end
                }
                true => 2 * self.gap.min(GAPS.end / 2),
                false => GAPS.start,
            };
            self.pulling_wins = wins;
        } else if self.calls == 2 * TRIES + self.gap {
            (self.calls, self.paces) = (0, [f32::INFINITY; 2]);
        }
        self
    }
}

/// A team's means to pull, and its verdicts.
pub(super) struct Pulls<'t> {
    puller: &'t dyn Puller,
    contests: [[Cell<Contest>; LENGTHS]; ROUTES],
}

impl<'t> Pulls<'t> {
    pub(super) fn new(puller: &'t dyn Puller) -> Self {
        Self { puller, contests: Default::default() }
    }
}

/// Moves the bytes of `exchange` in the way that is due.
pub(super) async fn or_stage<R: Route>(turn: &Turn<'_>, exchange: &Exchange<R>) -> Result<()> {
    let bytes = exchange.bytes(turn);
    // A root that can stage all its blocks at once, or that has one reader, is better off going on.
    // So are the writers of any broadcast or gather. A rank that shares its core can then stage its
    // input while that is still in the cache, which a trial would not show.
    let pieces = if R::FROM_ROOT || turn.is_crowded() { CHUNKS } else { FEW_PIECES };
    let is_worthwhile = (R::PERSONAL || !Exchange::<R>::ONE_WAY)
        && turn.size() > 1 + usize::from(R::FROM_ROOT)
        && bytes.len() >= LEAST_BYTES.max(pieces * exchange.longest_piece(turn) + 1);
    let overwrites_input = R::PERSONAL && !R::FROM_ROOT && turn.args.in_place;
    let route = usize::from(R::PERSONAL) + usize::from(R::FROM_ROOT);
    let mut meeting = None;
    if let Some(pulls) = turn.pulls().filter(|_| is_worthwhile && !overwrites_input) {
        let length = (bytes.len() / LEAST_BYTES).ilog2() as usize;
        let contest = &pulls.contests[route][length.min(LENGTHS - 1)];
        if contest.get().is_on_trial() || contest.get().pulls() {
            meeting = Some((Meeting::new::<R>(turn, pulls.puller, bytes, contest.get()), contest));
        } else {
            contest.set(contest.get().after(None));
        }
    }
    let mut is_done = false;
    if let Some((meeting, _)) = &meeting {
        is_done = meeting.open(turn).await?;
    }
    if !is_done {
        rounds(turn, exchange).await?;
    }
    if let Some((meeting, contest)) = &meeting {
        if !meeting.pulls {
            rounds(turn, meeting).await?;
        }
        contest.set(contest.get().after(meeting.pace()));
    }
    Ok(())
}

/// What leads a post: the time, whether all of the rank's pulls were served, and its name. The
/// address of each cell's bytes follows, or 0 if they have gaps.
type Head = [u64; 5];
const HEAD_BYTES: usize = size_of::<Head>();

/// The two meetings of a call. It knows the route only at run time, so that it is compiled once.
struct Meeting<'a> {
    puller: &'a dyn Puller,
    bytes: Range<usize>,
    pulls: bool,
    is_personal: bool,
    writers: Range<usize>,
    data: for<'b> fn(&Args<'b>, usize) -> Span<'b>,
    room: for<'b> fn(&Args<'b>, usize) -> SpanMut<'b>,
    keep_own: fn(&Turn<'_>, Range<usize>),
    /// When the last rank came to each meeting that is over.
    opened: Cell<Option<u64>>,
    closed: Cell<u64>,
    is_served: Cell<bool>,
}

impl<'a> Meeting<'a> {
    fn new<R: Route>(
        turn: &Turn<'_>,
        puller: &'a dyn Puller,
        bytes: Range<usize>,
        contest: Contest,
    ) -> Self {
        Self {
            puller,
            bytes,
            pulls: contest.pulls(),
            is_personal: R::PERSONAL,
            writers: R::writers(turn),
            data: R::data,
            room: R::room,
            keep_own: R::keep_own,
            opened: Cell::new(None),
            closed: Cell::new(0),
            is_served: Cell::new(true),
        }
    }

    /// Holds the first meeting, and after pulls the second. Says whether all ranks have their data.
    async fn open(&self, turn: &Turn<'_>) -> Result<bool> {
        for _ in 0..1 + usize::from(self.pulls) {
            rounds(turn, self).await?;
        }
        Ok(self.pulls && self.is_served.get())
    }

    fn pace(&self) -> Option<f32> {
        let time = self.closed.get().saturating_sub(self.opened.get()?);
        self.is_served.get().then_some(time as f32 / self.bytes.len() as f32)
    }

    fn cells(&self, turn: &Turn<'_>) -> usize {
        if self.is_personal { turn.size() - 1 } else { 1 }
    }

    fn pull_from(&self, stage: &Stage<'_, '_>, distance: usize) -> bool {
        let turn = stage.turn;
        let from = turn.ring().behind(turn.rank(), distance);
        let (post, room) =
            (stage.read(from), (self.room)(turn.args, from).clip(self.bytes.clone()));
        let [_, _, name @ ..] = post.read::<Head>(0);
        let cell = if self.is_personal { distance - 1 } else { 0 };
        let address = post.clip(HEAD_BYTES..usize::MAX).read::<u64>(cell) as usize;
        // A writer whose call has failed may have used its buffer again.
        room.is_empty()
            || address != 0
                && room.is_contiguous()
                && self.puller.pull(name, address, room)
                && !turn.has_failed(from)
    }
}

impl Stages for Meeting<'_> {
    const ONE_WAY: bool = false;

    fn bytes(&self, _: &Turn<'_>) -> Range<usize> {
        0..0
    }

    fn longest_piece(&self, turn: &Turn<'_>) -> usize {
        turn.chunk_bytes()
    }

    fn post_len(&self, stage: &Stage<'_, '_>) -> Option<usize> {
        (stage.index == 0).then(|| HEAD_BYTES + self.cells(stage.turn) * size_of::<u64>())
    }

    fn sources(&self, stage: &Stage<'_, '_>) -> impl Iterator<Item = usize> {
        behind(stage.turn, 1..stage.turn.size())
    }

    fn work(&self, stage: &Stage<'_, '_>) {
        let turn = stage.turn;
        if stage.index == 0 {
            return stage.publish(self, |post| {
                let [a, b, c] = self.puller.name();
                post.write::<Head>(0, [self.puller.now(), self.is_served.get().into(), a, b, c]);
                for cell in 0..self.cells(turn) {
                    let data = (self.data)(turn.args, turn.ring().ahead(turn.rank(), cell + 1));
                    let data = data.clip(self.bytes.clone());
                    let address =
                        if data.is_contiguous() { data.as_ptr().expose_provenance() } else { 0 };
                    post.clip(HEAD_BYTES..usize::MAX).write(cell, address as u64);
                }
            });
        }
        let heads = || (0..turn.size()).map(|rank| stage.read(rank).read::<Head>(0));
        let latest = heads().map(|head| head[0]).max();
        if self.opened.get().is_some() {
            self.closed.set(latest.unwrap_or(0));
            self.is_served.set(heads().all(|head| head[1] != 0));
            return;
        }
        self.opened.set(latest);
        if self.pulls {
            self.is_served
                .set(self.writers.clone().all(|distance| self.pull_from(stage, distance)));
            (self.keep_own)(turn, self.bytes.clone());
        }
    }

    fn hears_from_all(&self, _: &Turn<'_>) -> bool {
        true
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// How many of so many calls are pulled, if each way has this pace.
    fn pulled(contest: &mut Contest, calls: usize, staging: f32, pulling: Option<f32>) -> usize {
        let call = |_: &usize| {
            let pulls = contest.pulls();
            *contest = contest.after(if pulls {
                pulling
            } else {
                contest.is_on_trial().then_some(staging)
            });
            pulls
        };
        (0..calls).filter(call).count()
    }

    #[test]
    fn the_quicker_way_takes_nearly_all_calls_and_a_change_is_noticed() {
        let contest = &mut Contest::default();
        assert!(pulled(contest, 1000, 1.0, Some(0.5)) > 970);
        assert!(pulled(contest, 150, 1.0, Some(2.0)) < 140);
        assert!(pulled(contest, 1000, 1.0, Some(2.0)) < 30);
        assert!(pulled(contest, 1000, 1.0, Some(0.98)) < 30, "a tie goes to staging");
    }

    #[test]
    fn one_refusal_ends_the_pulls() {
        let contest = &mut Contest::default();
        assert_eq!(pulled(contest, 6, 1.0, Some(0.5)), 4);
        assert_eq!(pulled(contest, 5, 1.0, None), 1);
    }
}
