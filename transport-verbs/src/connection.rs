//! Messages under credit flow control, and RDMA, on one reliable connection.
//!
//! Each end has a ring of posted receives, and the other a credit for each. Credits return in the
//! immediate data of messages, or by themselves once half are owed. So at most two messages of
//! credits alone are ever unread, and two more receives are posted for them.
#![allow(unsafe_code)]

use std::collections::VecDeque;
use std::ops::Range;
use std::os::fd::{AsFd, BorrowedFd};
use std::ptr::NonNull;

use ibverbs_sys::{self as sys, ibv_wr_opcode as Opcode};
use scoll_core_types::{Span, SpanMut};

use crate::queues::Queues;
use crate::{Access, Device, Endpoint, Error, Registration, Result, Window};

/// The messages that may be unread, if the device allows as many.
const DEPTH: u32 = 16;
const SPARE_RECEIVES: u32 = 2;
/// In immediate data: there is no message, only credits.
const ONLY_CREDITS: u32 = 1 << 31;
/// The id of every request of the send queue. That of a receive is its slot.
const SENT: u64 = u64::MAX;

/// What to do to a peer's memory.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub enum Remote {
    /// Copies the local bytes there.
    Write,
    /// Copies from there into the local bytes.
    Read,
    /// Adds to the aligned `u64` there. The eight local bytes get what it was.
    FetchAdd(u64),
    /// Replaces the aligned `u64` there by the second number if it is the first. The eight local
    /// bytes get what it was.
    CompareSwap(u64, u64),
}

/// A request that has been started. Requests finish in the order in which they were.
#[derive(Clone, Copy, Debug, Default)]
pub struct Started(u64);

/// Memory that the device reads and writes, so that no reference to it is ever made.
struct Slots(NonNull<[u8]>);

// SAFETY: it owns the memory.
unsafe impl Send for Slots {}

impl Drop for Slots {
    fn drop(&mut self) {
        // SAFETY: it came from a box, and its registration has been dropped.
        drop(unsafe { Box::from_raw(self.0.as_ptr()) });
    }
}

/// One end of a reliable connection. No call blocks.
///
/// Its descriptor becomes readable when something has completed after [`arm`](Self::arm).
pub struct Connection {
    // Fields are dropped in this order, so the device stops before the memory goes.
    queues: Queues,
    registration: Registration,
    /// The slots for receiving, and then `depth` for sending.
    slots: Slots,
    depth: u32,
    /// The slot and the length of each message that has come.
    received: VecDeque<(u32, usize)>,
    /// The send of each sending slot that is in use, the oldest first.
    sending: VecDeque<Started>,
    /// It waits until the messages before it have been passed on.
    failure: Option<Error>,
    next_slot: u32,
    credits: u32,
    owed: u32,
    started: u64,
    finished: u64,
}

impl Connection {
    /// The longest message.
    pub const LONGEST_MESSAGE: usize = (8 << 10) + 64;

    /// An end that is ready to be [connected](Self::connect).
    pub fn new(device: &Device) -> Result<Self> {
        let limits = &device.0.limits;
        let depth = DEPTH.min(limits.max_qp_wr.min(limits.max_cqe / 2) as u32 / 2).max(2) & !1;
        let len = (2 * depth + SPARE_RECEIVES) as usize * Self::LONGEST_MESSAGE;
        let slots = Slots(NonNull::from(Box::leak(vec![0; len].into_boxed_slice())));
        // SAFETY: the slots outlive it, and each is either the device's or the program's.
        let registration = unsafe { device.register(slots.0.as_ptr().cast(), len, Access::Local) }?;
        let queues = Queues::new(device, 2 * depth, depth + SPARE_RECEIVES)?;
        let (received, sending, failure, (next_slot, credits, owed, started, finished)) =
            Default::default();
        let connection = Self {
            queues,
            registration,
            slots,
            depth,
            received,
            sending,
            failure,
            next_slot,
            credits,
            owed,
            started,
            finished,
        };
        (0..depth + SPARE_RECEIVES).try_for_each(|slot| connection.offer(slot)).map(|()| connection)
    }

    /// What the other end must be given, by any other means.
    pub fn endpoint(&self) -> Endpoint {
        self.queues.endpoint(self.depth)
    }

    /// Neither end may send until both have called it.
    pub fn connect(&mut self, other: &Endpoint) -> Result<()> {
        self.queues.connect(other).map(|()| self.credits = other.depth)
    }

    fn bytes(slot: u32, len: usize) -> Range<usize> {
        let start = slot as usize * Self::LONGEST_MESSAGE;
        start..start + len
    }

    /// # Safety
    /// The device does not have the slot while the span is used.
    unsafe fn slot(&self, slot: u32, len: usize) -> SpanMut<'_> {
        // SAFETY: the caller's promise; and `clip` stays within the memory.
        unsafe { SpanMut::from_raw(self.slots.0.as_ptr().cast(), self.slots.0.len()) }
            .clip(Self::bytes(slot, len))
    }

    fn offer(&self, slot: u32) -> Result<()> {
        self.queues.post_receive(
            slot.into(),
            self.registration.part(Self::bytes(slot, Self::LONGEST_MESSAGE)),
        )
    }

    fn has_room(&self) -> bool {
        self.started - self.finished < 2 * u64::from(self.depth)
    }

    fn post(&mut self, request: sys::ibv_send_wr, data: sys::ibv_sge) -> Result<Started> {
        self.queues.post_send(sys::ibv_send_wr { wr_id: SENT, ..request }, data)?;
        self.started += 1;
        Ok(Started(self.started))
    }

    fn post_message(&mut self, flag: u32, bytes: Range<usize>) -> Result<Started> {
        let is_inline = (1..=self.queues.inline_bytes).contains(&bytes.len());
        let send_flags = if is_inline { sys::ibv_send_flags::IBV_SEND_INLINE.0 } else { 0 };
        let mut request = sys::ibv_send_wr {
            opcode: Opcode::IBV_WR_SEND_WITH_IMM,
            send_flags,
            ..Default::default()
        };
        request.__bindgen_anon_1.imm_data = (flag | std::mem::take(&mut self.owed)).to_be();
        self.post(request, self.registration.part(bytes))
    }

    /// Takes in all completions, and returns credits if that is due.
    pub fn advance(&mut self) -> Result<()> {
        while let Some(completion) = self.queues.poll()? {
            if completion.wr_id() == SENT {
                self.finished += 1;
                continue;
            }
            let (slot, word) = (completion.wr_id() as u32, u32::from_be(completion.imm_data));
            self.credits = self.credits.saturating_add(word & !ONLY_CREDITS);
            match word & ONLY_CREDITS {
                0 => self.received.push_back((slot, completion.len())),
                _ => self.offer(slot)?,
            }
        }
        self.return_credits()
    }

    fn return_credits(&mut self) -> Result<()> {
        if self.owed >= self.depth / 2 && self.has_room() {
            self.post_message(ONLY_CREDITS, 0..0)?;
        }
        Ok(())
    }

    /// Sends one message made of `parts`, if there is room for it now. They are copied.
    pub fn send(&mut self, parts: &[Span<'_>]) -> Result<bool> {
        let len = parts.iter().map(|part| part.len()).sum();
        if len > Self::LONGEST_MESSAGE {
            return Err(Error::Unsuitable(format!(
                "a message of {len} bytes is too long: send at most {}",
                Self::LONGEST_MESSAGE
            )));
        }
        let can_send = |this: &mut Self| {
            while this.sending.front().is_some_and(|&send| this.has_finished(send)) {
                this.sending.pop_front();
            }
            this.credits > 0 && this.has_room() && this.sending.len() < this.depth as usize
        };
        if !can_send(self) && !self.advance().map(|()| can_send(self))? {
            return Ok(false);
        }
        let slot = self.depth + SPARE_RECEIVES + self.next_slot;
        // SAFETY: the slots are used in turn, and this one's last send has finished.
        parts.iter().fold(unsafe { self.slot(slot, len) }, |room, &part| {
            room.copy_from(part);
            room.clip(part.len()..len)
        });
        let send = self.post_message(0, Self::bytes(slot, len))?;
        self.sending.push_back(send);
        (self.credits, self.next_slot) = (self.credits - 1, (self.next_slot + 1) % self.depth);
        Ok(true)
    }

    /// Passes the next message to `take`, if one has come. Messages that came before a failure are
    /// still passed on.
    pub fn receive<R>(&mut self, take: impl FnOnce(Span<'_>) -> R) -> Result<Option<R>> {
        if self.received.is_empty() && self.failure.is_none() {
            self.failure = self.advance().err();
        }
        let Some((slot, len)) = self.received.pop_front() else {
            return self.failure.take().map_or(Ok(None), Err);
        };
        // SAFETY: its receive has completed, and is posted again only afterwards.
        let taken = take(*unsafe { self.slot(slot, len) });
        self.owed += 1;
        if self.failure.is_none() {
            self.failure = self.offer(slot).and_then(|()| self.return_credits()).err();
        }
        Ok(Some(taken))
    }

    /// Starts an operation between `bytes` of `local` and the peer's memory `at`, if there is room
    /// for it now. A later message arrives after it has taken effect, unless it is a read.
    ///
    /// # Panics
    /// If `bytes` do not lie within `local`.
    pub fn start(
        &mut self,
        operation: Remote,
        local: &Registration,
        bytes: Range<usize>,
        at: Window,
    ) -> Result<Option<Started>> {
        if !self.has_room() && !self.advance().map(|()| self.has_room())? {
            return Ok(None);
        }
        let (mut request, Window { address: remote_addr, key: rkey }) =
            (sys::ibv_send_wr::default(), at);
        let atomic = |compare_add, swap| sys::ibv_send_wr__bindgen_ty_2 {
            atomic: sys::ibv_send_wr__bindgen_ty_2__bindgen_ty_2 {
                remote_addr,
                compare_add,
                swap,
                rkey,
            },
        };
        let copy = sys::ibv_send_wr__bindgen_ty_2 {
            rdma: sys::ibv_send_wr__bindgen_ty_2__bindgen_ty_1 { remote_addr, rkey },
        };
        (request.opcode, request.wr) = match operation {
            Remote::Write => (Opcode::IBV_WR_RDMA_WRITE, copy),
            Remote::Read => (Opcode::IBV_WR_RDMA_READ, copy),
            Remote::FetchAdd(term) => (Opcode::IBV_WR_ATOMIC_FETCH_AND_ADD, atomic(term, 0)),
            Remote::CompareSwap(old, new) => (Opcode::IBV_WR_ATOMIC_CMP_AND_SWP, atomic(old, new)),
        };
        self.post(request, local.part(bytes)).map(Some)
    }

    /// Whether a request had finished at the last [`advance`](Self::advance).
    pub fn has_finished(&self, request: Started) -> bool {
        request.0 <= self.finished
    }

    /// Whether the peer's device has all that has been started or sent.
    pub fn is_idle(&self) -> bool {
        self.finished == self.started
    }

    /// Empties the descriptor. The caller then advances once more before it sleeps on that.
    pub fn arm(&mut self) -> Result<()> {
        self.queues.arm()
    }
}

impl AsFd for Connection {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.queues.descriptor()
    }
}
