//! What one call does on the ring: claim, publish, wait and acknowledge.
//!
//! A [`Claim`] is the only way to write, and publishing uses it up. [`Posts`] are the only way to
//! read, and they borrow the operation, so that none can outlive an acknowledgement.
//!
//! None of these steps returns an error. One that fails leaves the error in the ring and stays
//! pending, and the driver then asks for it.

use core::future::{Pending, pending};
use core::marker::PhantomData;
use core::ops::Range;
use core::pin::{Pin, pin};
use core::ptr::from_ref;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use core::task::{Context, Poll, Waker};

use super::board::{Board, HEADER, INLINE, ROWS, Slot};
use super::{ACKNOWLEDGE_EVERY, Ring, SCRUB_EVERY, Stall, Target, flag};
use crate::shared::domains::Domains;
use crate::shared::form::{Form, General};
use crate::shared::limits::Limits;
use crate::shared::touch;
use crate::{Args, Collective, Result, Signature, Span, SpanMut};

/// One call's use of the ring. Its steps count from 0.
pub(in crate::shared) struct Operation<'a, F: Form = General> {
    form: PhantomData<F>,
    ring: &'a Ring<'a>,
    board: Board,
    /// The team's count of the step that is 0 here.
    first: u64,
    /// What a blocking call does while it waits. Any other call is pending meanwhile.
    idle: Option<&'a dyn Fn() -> Result<()>>,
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
    ring: &'o Ring<'o>,
    signature: &'o Signature,
    slot: &'o Slot,
    step: u64,
    room: SpanMut<'o>,
}

/// The posts of one step that have been waited for.
#[derive(Clone, Copy)]
pub(in crate::shared) struct Posts<'o> {
    ring: &'o Ring<'o>,
    board: &'o Board,
    step: u64,
}

/// Repeats an attempt until it gives something. The compiler would not inline a `poll_fn`.
struct Until<'o, F> {
    ring: &'o Ring<'o>,
    idle: Option<&'o dyn Fn() -> Result<()>>,
    attempt: F,
}

impl<F> Unpin for Until<'_, F> {}

impl<T, F: FnMut() -> Option<T>> Future for Until<'_, F> {
    type Output = T;

    #[inline(always)]
    fn poll(mut self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<T> {
        loop {
            if let Some(found) = (self.attempt)() {
                return Poll::Ready(found);
            }
            if !self.ring.may_retry(self.idle) {
                return Poll::Pending;
            }
        }
    }
}

/// Polls the future of a blocking call, which is pending only if it has failed.
#[inline(always)]
pub(in crate::shared) fn poll_once(future: impl Future<Output = ()>) -> Poll<()> {
    pin!(future).poll(&mut Context::from_waker(Waker::noop()))
}

impl<'t> Ring<'t> {
    /// Begins a call, once no earlier one is left.
    #[inline(always)]
    pub(in crate::shared) fn begin<F: Form>(
        &'t self,
        args: &'t Args<'t>,
        scratch: SpanMut<'t>,
        idle: Option<&'t dyn Fn() -> Result<()>>,
    ) -> Result<Operation<'t, F>> {
        let board = loop {
            match self.board.get() {
                Some(board) => break board,
                None => self.attach()?,
            }
        };
        self.call.set(args.signature);
        Ok(Operation {
            form: PhantomData,
            ring: self,
            board,
            first: self.steps.get(),
            idle,
            args,
            scratch,
        })
    }
}

impl<'a, F: Form> Operation<'a, F> {
    /// The call's collective, which for a short call is a constant.
    #[inline(always)]
    pub(in crate::shared) fn collective(&self) -> Collective {
        F::SHORT.unwrap_or(self.args.collective)
    }

    /// Whether the team has more than one domain.
    #[inline(always)]
    pub(in crate::shared) fn has_totals(&self) -> bool {
        F::SHORT.is_none() && self.domains().count > 1
    }

    #[inline(always)]
    fn until<T, A: FnMut() -> Option<T>>(&self, attempt: A) -> Until<'_, A> {
        Until { ring: self.ring, idle: self.idle, attempt }
    }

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
        let (ring, step) = (self.ring, self.first + step as u64);
        self.until(
            #[inline(always)]
            move || {
                let is_free = step < ring.credit.get() + ROWS as u64
                    || ring.renew_credit(step + 1 - ROWS as u64);
                let slot = is_free.then_some(self.board.slot(column, step))?;
                let start = match len <= INLINE {
                    true => slot.data.get().cast(),
                    // SAFETY: the slot is claimed.
                    false => unsafe { ring.take_fragment(slot, step, len) }?.as_ptr(),
                };
                touch::writes(start, len);
                // SAFETY: all have acknowledged the memory's last post, and wait for the next flag.
                let room = unsafe { SpanMut::from_raw(start, len) };
                Some(Claim { ring, signature: &self.args.signature, slot, step, room })
            },
        )
    }

    /// Waits until these columns have their posts of `step`, from this same call.
    #[inline(always)]
    pub(in crate::shared) fn wait(
        &self,
        mut columns: impl Iterator<Item = usize>,
        step: usize,
    ) -> impl Future<Output = Posts<'_>> {
        let (mut next, step) = (columns.next(), self.first + step as u64);
        debug_assert!(step >= self.ring.steps.get(), "it has been acknowledged");
        self.until(
            #[inline(always)]
            move || {
                while let Some(column) = next {
                    if !self.has_arrived(column, step) {
                        self.ring.stalls[0].set(Stall::Post { column, step });
                        return None;
                    }
                    next = columns.next();
                }
                Some(Posts { ring: self.ring, board: &self.board, step })
            },
        )
    }

    #[inline(always)]
    fn has_arrived(&self, column: usize, step: u64) -> bool {
        let slot = self.board.slot(column, step);
        if slot.flag.load(Acquire) != flag(step)
            && !self.ring.linger(slot, flag(step), self.args.bytes)
        {
            return false;
        }
        touch::polls(&slot.flag);
        touch::reads(from_ref(slot).cast(), HEADER);
        // SAFETY: the flag shows that they are written, and they stay until they are acknowledged.
        let (signature, len) = unsafe { (&*slot.signature.get(), *slot.len.get()) };
        if *signature != self.args.signature {
            self.ring.disagree(column, signature);
            return false;
        }
        // Mapping a fragment can fail, which must stop the call before it uses the post.
        // SAFETY: the post has arrived, and is a long one.
        len as usize <= INLINE || unsafe { self.ring.fragment_of(slot) }.is_some()
    }

    /// Fails the call, since `rank` has another length for the block that they share.
    #[inline(always)]
    pub(in crate::shared) fn refuse_length(&self, rank: usize, lengths: [usize; 2]) -> Pending<()> {
        let [ours, theirs] = lengths.map(|bytes| self.args.signature.with_bytes(bytes));
        self.ring.call.set(ours);
        self.ring.disagree(rank, &theirs);
        pending()
    }

    /// Gives up the posts of the first `steps` steps.
    #[inline(always)]
    pub(in crate::shared) fn acknowledge(&mut self, steps: usize) {
        let steps = self.first + steps as u64;
        let changed = self.ring.steps.replace(steps) ^ steps;
        if changed >= ACKNOWLEDGE_EVERY {
            self.ring.announce(&self.board);
            if changed >= SCRUB_EVERY {
                self.ring.scrub();
            }
        }
    }

    /// Takes the credit that comes for free with having heard from every rank, directly or not.
    /// Each must have acknowledged `steps` steps before it published what was heard.
    #[inline(always)]
    pub(in crate::shared) fn heard_from_all(&mut self, steps: usize) {
        self.ring.credit.set(self.ring.credit.get().max(self.first + steps as u64));
    }

    /// The rest of the call, whose steps count from 0 again after those that have been acknowledged.
    #[inline(always)]
    pub(in crate::shared) fn rest(&mut self) -> Operation<'_> {
        let Self { ring, board, idle, args, scratch, .. } = *self;
        Operation { form: PhantomData, ring, board, first: ring.steps.get(), idle, args, scratch }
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
        let Self { ring, signature, slot, step, room } = self;
        touch::writes(from_ref(slot).cast(), HEADER);
        // SAFETY: the slot is claimed, and its readers wait for the flag.
        unsafe {
            slot.len.get().write(room.len() as u32);
            slot.signature.get().write(*signature);
        }
        slot.flag.store(flag(step), Release);
        if ring.sleepers.load(Relaxed) != 0 {
            ring.wake_readers(step, audience.readers, audience.together);
        }
    }
}

impl<'o> Posts<'o> {
    /// A part of the data of a post that was waited for, or that this rank has published.
    #[inline(always)]
    pub(in crate::shared) fn part(self, column: usize, part: Range<usize>) -> Span<'o> {
        let slot = self.board.slot(column, self.step);
        assert!(slot.flag.load(Acquire) == flag(self.step), "the post was not waited for");
        // SAFETY: the flag shows that the post is written. It stays until it is acknowledged, which
        // the borrow of the operation rules out, and its writer has checked its length.
        let data = unsafe {
            match *slot.len.get() as usize {
                len @ ..=INLINE => Span::from_raw(slot.data.get().cast(), len),
                len => match self.ring.fragment_of(slot) {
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
