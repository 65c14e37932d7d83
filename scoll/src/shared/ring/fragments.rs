//! The fragments that hold a member's long posts. The slot of such a post has the fragment's offset.

use core::ptr::{NonNull, from_ref};

use super::Ring;
use super::board::{HEADER, Slot};
use crate::shared::touch;

impl Ring<'_> {
    /// Takes a fragment that nobody reads for a post of `len` bytes, and notes it in the post's slot.
    ///
    /// # Safety
    /// The caller has claimed `slot` for `step`.
    #[inline(never)]
    pub(super) unsafe fn take_fragment(
        &self,
        slot: &Slot,
        step: u64,
        len: usize,
    ) -> Option<NonNull<u8>> {
        assert!(len <= self.limits.fragment);
        let (offset, start) = self.fragments.get().or_else(|| self.borrow_fragments())?;
        let free_at = |index: usize| self.fragment_is_free_at[index].get();
        let mut indices = 0..self.fragment_is_free_at.len();
        // The first that is free, so that a rank touches no more of them than it has to.
        let index =
            indices.clone().find(|&index| free_at(index) <= self.credit.get()).or_else(|| {
                let oldest = indices.by_ref().min_by_key(|&index| free_at(index))?;
                self.renew_credit(free_at(oldest)).then_some(oldest)
            })?;
        self.fragment_is_free_at[index].set(step + 1);
        let within = index * self.limits.fragment;
        touch::writes(from_ref(slot).cast(), HEADER + size_of::<u64>());
        // SAFETY: the slot is the caller's, and its data is aligned for a `u64`. The region has lent a
        // fragment for each index.
        unsafe {
            slot.data.get().cast::<u64>().write(offset + within as u64);
            Some(start.add(within))
        }
    }

    #[inline(always)]
    fn borrow_fragments(&self) -> Option<(u64, NonNull<u8>)> {
        let offset = self.or_stop(self.region.borrow_fragments())?;
        self.has_used_fragment.set(true);
        self.fragments.set(Some((offset, self.or_stop(self.region.resolve(offset))?)));
        self.fragments.get()
    }

    /// The fragment of a post.
    ///
    /// # Safety
    /// The post in `slot` has arrived, is not acknowledged, and is too long for the slot.
    #[inline(always)]
    pub(super) unsafe fn fragment_of(&self, slot: &Slot) -> Option<NonNull<u8>> {
        // SAFETY: such a post has an aligned offset in the place of data.
        let offset = unsafe { slot.data.get().cast::<u64>().read() };
        self.has_used_fragment.set(true);
        match self.last_resolved.get() {
            Some((known, start)) if known == offset => Some(start),
            _ => self.resolve(offset),
        }
    }

    #[inline(never)]
    fn resolve(&self, offset: u64) -> Option<NonNull<u8>> {
        let start = self.or_stop(self.region.resolve(offset))?;
        self.last_resolved.set(Some((offset, start)));
        Some(start)
    }

    /// Lets other teams have the fragments that the call has written or read.
    #[inline(never)]
    pub(super) fn give_up_fragments(&self) {
        self.has_used_fragment.set(false);
        self.board.get().inspect(|board| self.announce(board));
        if self.fragments.take().is_some() {
            self.region.return_fragments(self.steps.get() as u32);
        }
    }
}
