//! What one call does on the ring: claim, publish, wait and acknowledge.
//!
//! A [`Claim`] is the only way to write, and publishing uses it up. [`Posts`] are the only way to
//! read, and they borrow the operation, so that none can outlive an acknowledgement.
//!
//! None of these steps returns an error. One that cannot go on leaves the reason in the ring and
//! stays pending, and the driver then [asks for it](Ring::must_wait).

use core::future::{pending, poll_fn};
use core::ops::Range;
use core::ptr::{NonNull, from_ref};
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use core::task::Poll;

use super::board::{Board, HEADER, INLINE, LINE, ROWS, Slot};
use super::{ACKNOWLEDGE_EVERY, Ring, SCRUB_EVERY, Stall, flag};
use crate::shared::domains::Domains;
use crate::shared::{Limits, Target, prefetch, touch, tune};
use crate::sync::fence;
use crate::{Args, Result, Signature, Span, SpanMut};

/// Looks at a flag within one poll. Most waits end within them, and sooner than by a new poll.
const LOOKS: usize = if cfg!(loom) { 0 } else { 64 };

/// One call's use of the ring. Its steps count from 0.
pub(in crate::shared) struct Operation<'a> {
    ring: &'a Ring<'a>,
    board: Board,
    /// The team's count of the step that is 0 here.
    first: u64,
    pub(in crate::shared) args: &'a Args<'a>,
    pub(in crate::shared) scratch: SpanMut<'a>,
}

/// Who may be asleep until a post is published.
pub(in crate::shared) struct Audience {
    pub(in crate::shared) readers: Range<usize>,
    /// The columns whose posts of this step the readers need all of. Only the last to be published
    /// wakes them, so that ranks which arrive one by one cost one wake-up and not one each.
    pub(in crate::shared) together: Range<usize>,
}

/// The room for one post, which only its holder touches.
#[must_use = "readers wait until it is published"]
pub(in crate::shared) struct Claim<'o> {
    operation: &'o Operation<'o>,
    slot: &'o Slot,
    step: u64,
    room: SpanMut<'o>,
}

/// The posts of one step that have been waited for.
#[derive(Clone, Copy)]
pub(in crate::shared) struct Posts<'o> {
    operation: &'o Operation<'o>,
    step: u64,
}

impl<'t> Ring<'t> {
    /// Begins the call that the queue is serving.
    #[inline(always)]
    pub(in crate::shared) fn begin(
        &'t self,
        args: &'t Args<'t>,
        scratch: SpanMut<'t>,
    ) -> Result<Operation<'t>> {
        let board = match self.board.get() {
            Some(board) => board,
            None => self.attach()?,
        };
        Ok(Operation { ring: self, board, first: self.steps.get(), args, scratch })
    }

    #[cold]
    fn attach(&self) -> Result<Board> {
        let board = self.region.board()?;
        crate::Error::check_length("the region's board", board.size(), self.group.size())?;
        self.board.set(Some(board));
        Ok(board)
    }

    /// Ends a call that has acknowledged all its steps.
    #[inline(always)]
    pub(in crate::shared) fn end(&self) {
        if self.has_read_fragment.get() || self.fragments.get().is_some() {
            self.give_up_fragments();
        }
    }

    #[inline(never)]
    fn give_up_fragments(&self) {
        self.has_read_fragment.set(false);
        self.board.get().inspect(|board| self.announce(board));
        if self.fragments.take().is_some() {
            self.region.return_fragments(self.steps.get() as u32);
        }
    }

    /// Keeps an error of the region for the driver.
    #[inline(always)]
    fn or_stop<T>(&self, result: Result<T>) -> Option<T> {
        result.inspect_err(|&error| self.error.set(Some(error))).ok()
    }
}

impl<'a> Operation<'a> {
    #[inline(always)]
    pub(in crate::shared) fn rank(&self) -> usize {
        self.ring.rank
    }

    #[inline(always)]
    pub(in crate::shared) fn size(&self) -> usize {
        self.board.size()
    }

    #[inline(always)]
    pub(in crate::shared) fn domains(&self) -> &'a Domains {
        &self.ring.domains
    }

    #[inline(always)]
    pub(in crate::shared) fn limits(&self) -> &'a Limits {
        &self.ring.limits
    }

    #[inline(always)]
    pub(in crate::shared) fn is_oversubscribed(&self) -> bool {
        self.ring.is_oversubscribed
    }

    /// The columns of the domains' totals. Those before them are the ranks'.
    #[inline(always)]
    pub(in crate::shared) fn totals(&self) -> Range<usize> {
        self.size()..self.size() + self.domains().count
    }

    /// Waits for room for this rank's post of `len` bytes, at most a fragment.
    #[inline(always)]
    pub(in crate::shared) fn claim(
        &self,
        step: usize,
        len: usize,
    ) -> impl Future<Output = Claim<'_>> {
        self.claim_in(self.rank(), step, len)
    }

    /// Counts this rank's post of `step`, which it has published, among those of its domain. The
    /// last rank to do so gets room for the domain's total, and must publish that.
    pub(in crate::shared) async fn claim_total(
        &self,
        step: usize,
        len: usize,
    ) -> Option<Claim<'_>> {
        let domain = self.domains().of(self.rank());
        let column = self.size() + domain;
        let arrivals = self.board.arrivals(column, self.first + step as u64);
        touch::signals(arrivals);
        // Without this instruction, the component takes only teams of one domain.
        #[cfg(target_has_atomic = "32")]
        if arrivals.fetch_add(1, core::sync::atomic::Ordering::AcqRel) as usize + 1
            != self.domains().members(domain).len()
        {
            return None;
        }
        arrivals.store(0, Relaxed);
        Some(self.claim_in(column, step, len).await)
    }

    #[inline(always)]
    fn claim_in(&self, column: usize, step: usize, len: usize) -> impl Future<Output = Claim<'_>> {
        poll_fn(
            #[inline(always)]
            move |_| {
                let (ring, step) = (self.ring, self.first + step as u64);
                let is_free = step < ring.credit.get() + ROWS as u64
                    || ring.renew_credit(&self.board, step + 1 - ROWS as u64);
                if !is_free {
                    return Poll::Pending;
                }
                let slot = self.board.slot(column, step);
                let start = match len <= INLINE {
                    true => slot.data.get().cast(),
                    false => match self.take_fragment(slot, step, len) {
                        Some(fragment) => fragment.as_ptr(),
                        None => return Poll::Pending,
                    },
                };
                touch::writes(start, len);
                // SAFETY: all have acknowledged the memory's last post, and wait for the next flag.
                let room = unsafe { SpanMut::from_raw(start, len) };
                Poll::Ready(Claim { operation: self, slot, step, room })
            },
        )
    }

    /// Takes a fragment that nobody reads for the post in `slot`, which has been claimed.
    #[inline(never)]
    fn take_fragment(&self, slot: &Slot, step: u64, len: usize) -> Option<NonNull<u8>> {
        let (ring, bytes) = (self.ring, self.limits().fragment);
        assert!(len <= bytes);
        let (offset, start) = match ring.fragments.get() {
            Some(borrowed) => borrowed,
            None => {
                let offset = ring.or_stop(ring.region.borrow_fragments())?;
                (offset, ring.or_stop(ring.region.resolve(offset))?)
            }
        };
        ring.fragments.set(Some((offset, start)));
        let free_at = &ring.fragment_is_free_at;
        let oldest = || (0..free_at.len()).min_by_key(|&index| free_at[index].get()).unwrap_or(0);
        // The first that is free, so that a rank touches no more of them than it has to.
        let is_free =
            |at: &core::cell::Cell<u64>| at.get() + tune(0, 0) as u64 <= ring.credit.get();
        let index = free_at.iter().position(is_free).or_else(|| {
            Some(oldest()).filter(|&index| {
                free_at[index].get() <= ring.credit.get()
                    || ring.renew_credit(&self.board, free_at[index].get())
            })
        })?;
        free_at[index].set(step + 1);
        touch::writes(from_ref(slot).cast(), HEADER + size_of::<u64>());
        // SAFETY: the slot is claimed, its data is aligned for a `u64`, and the fragments are
        // `FRAGMENTS` of this length from `start` on.
        unsafe {
            slot.data.get().cast::<u64>().write(offset + (index * bytes) as u64);
            Some(start.add(index * bytes))
        }
    }

    #[cold]
    fn wake(&self, step: u64, Audience { readers, mut together }: Audience) {
        // Of two ranks that publish at once, at least one must see the other's flag.
        fence(SeqCst);
        let is_there = |column| {
            readers == (column..column + 1)
                || self.board.slot(column, step).flag.load(Relaxed) == flag(step)
        };
        if together.all(is_there) {
            self.ring.region.wake(readers);
        }
    }

    /// Waits until these columns have their posts of `step`, from this same call.
    #[inline(always)]
    pub(in crate::shared) fn wait(
        &self,
        mut columns: impl Iterator<Item = usize>,
        step: usize,
    ) -> impl Future<Output = Posts<'_>> {
        let mut next = columns.next();
        poll_fn(
            #[inline(always)]
            move |_| {
                let step = self.first + step as u64;
                debug_assert!(step >= self.ring.steps.get(), "it has been acknowledged");
                while let Some(column) = next {
                    if !self.has_arrived(column, step) {
                        self.ring.stalls[0].set(Stall::Post { column, step });
                        return Poll::Pending;
                    }
                    next = columns.next();
                }
                Poll::Ready(Posts { operation: self, step })
            },
        )
    }

    #[inline(always)]
    fn has_arrived(&self, column: usize, step: u64) -> bool {
        let slot = self.board.slot(column, step);
        if slot.flag.load(Acquire) != flag(step) && !self.linger(slot, flag(step)) {
            return false;
        }
        touch::polls(&slot.flag);
        touch::reads(from_ref(slot).cast(), HEADER);
        // SAFETY: the flag shows that they are written, and they stay until they are acknowledged.
        let (signature, len) = unsafe { (&*slot.signature.get(), *slot.len.get()) };
        if *signature != self.args.signature {
            return self.disagree(column, *signature);
        }
        // Mapping a fragment can fail, which must stop the call before it uses the post.
        len as usize <= INLINE || self.fragment_of(slot).is_some()
    }

    /// Looks at a flag a few times more, and fetches the lines after it that the call will need.
    #[inline(never)]
    fn linger(&self, slot: &Slot, flag: u32) -> bool {
        let len = self.args.bytes;
        let lines =
            if len <= INLINE && tune(1, 0) == 1 { (HEADER + len).div_ceil(LINE) } else { 0 };
        (0..if self.is_oversubscribed() { 0 } else { LOOKS }).any(|_| {
            (0..tune(2, 1)).for_each(|_| core::hint::spin_loop());
            (1..lines).for_each(|line| {
                prefetch::to_read(from_ref(slot).cast::<u8>().wrapping_add(line * LINE))
            });
            slot.flag.load(Acquire) == flag
        })
    }

    /// The fragment of a long post that has arrived.
    #[inline(never)]
    fn fragment_of(&self, slot: &Slot) -> Option<NonNull<u8>> {
        self.ring.has_read_fragment.set(true);
        // SAFETY: the post has arrived, and a long one has an aligned offset in the place of data.
        let offset = unsafe { slot.data.get().cast::<u64>().read() };
        self.ring.or_stop(self.ring.region.resolve(offset))
    }

    /// Notes that the post in `column` is from another call, and returns false.
    #[cold]
    fn disagree(&self, column: usize, theirs: Signature) -> bool {
        // Every member of a domain has made the call that its total is from.
        let first_member = |domain| self.domains().members(domain).start;
        let rank = column.checked_sub(self.size()).map_or(column, first_member);
        self.ring.error.set(Some(self.ring.mismatch(self.args.signature, rank, theirs)));
        false
    }

    /// Fails the call, since `rank` has another length for the block that they share.
    pub(in crate::shared) async fn refuse_length(&self, rank: usize, lengths: [usize; 2]) {
        let [ours, theirs] = lengths.map(|bytes| self.args.signature.with_bytes(bytes));
        self.ring.error.set(Some(self.ring.mismatch(ours, rank, theirs)));
        pending().await
    }

    /// Gives up the posts of the first `steps` steps.
    #[inline(always)]
    pub(in crate::shared) fn acknowledge(&mut self, steps: usize) {
        let steps = self.first + steps as u64;
        let changed = self.ring.steps.replace(steps) ^ steps;
        if changed >= ACKNOWLEDGE_EVERY {
            self.ring.announce(&self.board);
            if changed >= SCRUB_EVERY {
                self.ring.scrub(&self.board);
            }
        }
    }

    /// Takes the credit that comes for free with having heard from every rank, directly or not.
    /// Each must have acknowledged `steps` steps before it published what was heard.
    #[inline(always)]
    pub(in crate::shared) fn heard_from_all(&mut self, steps: usize) {
        self.ring.credit.set(self.ring.credit.get().max(self.first + steps as u64));
    }

    /// Counts from 0 again, after the steps that have been acknowledged.
    #[inline(always)]
    pub(in crate::shared) fn restart(&mut self) {
        self.first = self.ring.steps.get();
    }

    /// Copies into a claimed room.
    #[inline(always)]
    pub(in crate::shared) fn copy_in(&self, room: SpanMut<'_>, data: Span<'_>) {
        self.copy(room, data, Target::Fragment);
    }

    /// Copies into a part of the call's output.
    #[inline(always)]
    pub(in crate::shared) fn copy_out(&self, output: SpanMut<'_>, data: Span<'_>) {
        self.copy(output, data, Target::Output { total: self.args.output.all.len() });
    }

    #[inline(always)]
    fn copy(&self, to: SpanMut<'_>, from: Span<'_>, target: Target) {
        if from.len() <= INLINE {
            to.copy_from(from)
        } else {
            self.ring.region.copy(to, from, target)
        }
    }
}

impl Claim<'_> {
    #[inline(always)]
    pub(in crate::shared) fn room(&self) -> SpanMut<'_> {
        self.room
    }

    /// Makes the post visible to all.
    #[inline(always)]
    pub(in crate::shared) fn publish(self, audience: Audience) {
        let Self { operation, slot, step, room } = self;
        touch::writes(from_ref(slot).cast(), HEADER);
        // SAFETY: the slot is claimed, and its readers wait for the flag.
        unsafe {
            slot.len.get().write(room.len() as u32);
            slot.signature.get().write(operation.args.signature);
        }
        slot.flag.store(flag(step), Release);
        if operation.ring.sleepers.load(Relaxed) != 0 {
            operation.wake(step, audience);
        }
        if tune(3, 0) > 0 {
            let later = from_ref(operation.board.slot(operation.rank(), step + tune(3, 0) as u64))
                .cast::<u8>();
            let lines = if room.len() <= INLINE { (HEADER + room.len()).div_ceil(LINE) } else { 1 };
            (tune(4, 0)..lines)
                .for_each(|line| prefetch::to_write(later.wrapping_add(line * LINE)));
        }
    }
}

impl<'o> Posts<'o> {
    /// A part of the data of a post that was waited for, or that this rank has published.
    #[inline(always)]
    pub(in crate::shared) fn part(self, column: usize, part: Range<usize>) -> Span<'o> {
        let slot = self.operation.board.slot(column, self.step);
        assert!(slot.flag.load(Acquire) == flag(self.step), "the post was not waited for");
        // SAFETY: the flag shows that the post is written. It stays until it is acknowledged, which
        // the borrow of the operation rules out, and its writer has checked its length.
        let data = unsafe {
            match *slot.len.get() as usize {
                len @ ..=INLINE => Span::from_raw(slot.data.get().cast(), len),
                len => match self.operation.fragment_of(slot) {
                    Some(fragment) => Span::from_raw(fragment.as_ptr(), len),
                    None => Span::EMPTY,
                },
            }
        };
        let data = data.clip(part);
        touch::reads(data.as_ptr(), data.len());
        data
    }

    /// The whole data of such a post.
    #[inline(always)]
    pub(in crate::shared) fn of(self, column: usize) -> Span<'o> {
        self.part(column, 0..usize::MAX)
    }
}
