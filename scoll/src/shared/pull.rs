//! A second way for a long exchange: each rank copies its blocks straight out of the writers'
//! buffers, with the host's help. That is one copy in the place of two, and the readers of a scatter
//! or a broadcast share it. But it may be refused, and it is not always quicker, so a [`Contest`]
//! decides.
//!
//! A call that is pulled or timed lies between two *meetings*, in which every rank posts. In a
//! *full* meeting it also reads all posts, so all ranks come to the same verdicts. Outside a trial,
//! the readers of a root need only its first post, and go on as soon as they have pulled. The root
//! stages the call for any that were refused, in steps that the others skip.

use core::cell::Cell;
use core::ops::Range;

use super::board::CHUNKS;
use super::contest::{Contest, Outcome, Timing};
use super::deal::Deal;
use super::exchange::{Exchange, Route, behind};
use super::lanes::Turn;
use super::pipeline::{Stage, Stages};
use super::rounds::{rounds, skip};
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

/// Shorter blocks are worth neither the meetings nor the kernel's set-up.
const LEAST_BYTES: usize = 48 << 10;
/// Each doubling of the length is judged on its own, up to the last of these.
const LENGTHS: usize = 10;
/// Broadcasts, scatters, allgathers and alltoalls are too.
const ROUTES: usize = 4;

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

/// Whether pulling has a chance to win.
fn is_worth_trying<R: Route>(turn: &Turn<'_>, bytes: usize) -> bool {
    match turn.size() - 1 {
        0 => false,
        // One reader would do all the copying.
        _ if R::TO_ROOT => false,
        _ if R::overwrites_input(turn) => false,
        // Each meeting costs a turn on the core. A writer whose chunks hold the whole call is better off
        // going on, and finds its input still there, which a trial would not show.
        _ if turn.is_crowded() => {
            !R::IS_BCAST && bytes >= LEAST_BYTES.max(CHUNKS * R::longest_cell(turn))
        }
        // The meetings grow with the team, and a broadcast's work does not.
        peers => bytes >= LEAST_BYTES * if R::IS_BCAST { peers } else { 1 },
    }
}

/// Moves the bytes of `exchange` in the way that is due.
pub(super) async fn or_stage<R: Route>(turn: &Turn<'_>, exchange: &Exchange<R>) -> Result<()> {
    let bytes = exchange.bytes(turn);
    let route = usize::from(R::PERSONAL) + 2 * usize::from(R::FROM_ROOT);
    let mut meeting = None;
    if let Some(pulls) = turn.pulls().filter(|_| is_worth_trying::<R>(turn, bytes.len())) {
        let length = (bytes.len() / LEAST_BYTES).ilog2() as usize;
        let contest = &pulls.contests[route][length.min(LENGTHS - 1)];
        if contest.get().is_on_trial() || contest.get().pulls() {
            meeting = Some((Meeting::new::<R>(turn, pulls.puller, bytes, contest.get()), contest));
        } else {
            contest.set(contest.get().after(Outcome::Unseen));
        }
    }
    let mut is_done = false;
    if let Some((meeting, _)) = &meeting {
        is_done = meeting.open(turn).await?;
    }
    match Deal::of(turn, exchange) {
        Some(deal) if is_done => skip(turn, &deal),
        None if is_done => skip(turn, exchange),
        Some(deal) => rounds(turn, &deal).await?,
        None => rounds(turn, exchange).await?,
    }
    if let Some((meeting, contest)) = &meeting {
        if !meeting.pulls {
            rounds(turn, meeting).await?;
        }
        contest.set(contest.get().after(meeting.outcome()));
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
    is_full: bool,
    is_from_root: bool,
    is_personal: bool,
    writers: Range<usize>,
    data: for<'b> fn(&Args<'b>, usize) -> Span<'b>,
    room: for<'b> fn(&Args<'b>, usize) -> SpanMut<'b>,
    keep_own: fn(&Turn<'_>, Range<usize>),
    /// When the last rank that this one heard from came to the first meeting, once that is over.
    opened: Cell<Option<u64>>,
    timing: Cell<Timing>,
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
            is_full: contest.is_on_trial() || !R::FROM_ROOT,
            is_from_root: R::FROM_ROOT,
            is_personal: R::PERSONAL,
            writers: R::writers(turn),
            data: R::data,
            room: R::room,
            keep_own: R::keep_own,
            opened: Cell::new(None),
            timing: Cell::default(),
            is_served: Cell::new(true),
        }
    }

    /// Holds the first meeting, and after pulls the second. Says whether nothing is left to stage
    /// for or by this rank.
    async fn open(&self, turn: &Turn<'_>) -> Result<bool> {
        for _ in 0..1 + usize::from(self.pulls) {
            rounds(turn, self).await?;
        }
        Ok(self.pulls && self.is_served.get())
    }

    fn outcome(&self) -> Outcome {
        match self.is_served.get() {
            _ if !self.is_full => Outcome::Unseen,
            true => Outcome::Timed(self.timing.get()),
            false => Outcome::Refused,
        }
    }

    /// From the posts of a full second meeting.
    fn time(&self, stage: &Stage<'_, '_>, opened: u64) -> Timing {
        let (turn, came) = (stage.turn, |rank| stage.read(rank).read::<Head>(0)[0]);
        let closed = (0..turn.size()).map(came).max().unwrap_or(0);
        // Outside a trial a rank goes on when it is done, unless others pull from it.
        let is_kept = |rank| self.pulls && (!self.is_from_root || rank == turn.args.root_rank());
        let left = (0..turn.size()).map(|rank| if is_kept(rank) { closed } else { came(rank) });
        let busy = left.map(|left| left.saturating_sub(opened) / turn.size() as u64).sum();
        Timing { opened, closed, busy, bytes: self.bytes.len(), is_crowded: turn.is_crowded() }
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
        let turn = stage.turn;
        let distances = match self.opened.get() {
            None if !self.is_full => self.writers.clone(),
            Some(_) if !self.is_full && !turn.is_root() => 0..0,
            _ => 1..turn.size(),
        };
        behind(turn, distances)
    }

    fn work(&self, stage: &Stage<'_, '_>) {
        let turn = stage.turn;
        if stage.index == 0 {
            stage.publish(self, |post| {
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
            // The others have yet to come, and the input is still in the cache.
            if self.pulls && self.opened.get().is_none() {
                (self.keep_own)(turn, self.bytes.clone());
            }
            return;
        }
        let heads = || {
            self.sources(stage).chain([turn.rank()]).map(|rank| stage.read(rank).read::<Head>(0))
        };
        if let Some(opened) = self.opened.get() {
            self.is_served.set(heads().all(|head| head[1] != 0));
            if self.is_full {
                self.timing.set(self.time(stage, opened));
            }
            return;
        }
        self.opened.set(heads().map(|head| head[0]).max());
        if self.pulls {
            self.is_served
                .set(self.writers.clone().all(|distance| self.pull_from(stage, distance)));
        }
    }

    fn hears_from_all(&self, _: &Turn<'_>) -> bool {
        self.is_full
    }
}
