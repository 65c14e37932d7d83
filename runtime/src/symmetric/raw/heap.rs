//! Allocation, which all PEs do together.

use scoll::SpanMut;
use scoll::active::{Buffer, OneSided, SetCall};

use super::Space;
use crate::symmetric::mapping;
use crate::sync::lock;
use crate::{Error, Result};

impl Space {
    /// A barrier of all PEs, and an error on all unless they have the same `arguments`.
    fn meet(&self, arguments: [usize; 2]) -> Result<()> {
        self.memory.quiet().map_err(|error| self.trace(error))?;
        let [first, second] = arguments.map(|argument| argument as u64);
        let own = [first, !first, second, !second];
        match self.agree(&self.world, own)? {
            [a, not_a, b, not_b] if (a, b) == (!not_a, !not_b) => Ok(()),
            _ => Err(Error::Symmetric("the PEs differ in the size, alignment or address that they give to the symmetric heap: all must make the same calls in the same order".into())),
        }
    }

    fn exhausted(&self, len: usize) -> Error {
        let (bytes, free) =
            (self.memory.mapping.layout.heap_end, lock(&self.allocator).longest_gap());
        Error::Symmetric(format!(
            "the symmetric heap is exhausted: {len} bytes are wanted, but the longest free run of its {bytes} is {free}"
        ))
    }

    /// Allocates on all PEs, and returns the offset once all have. The inner error is a refusal,
    /// which all get. `prepare` is given the block, and the part of it that may not be zeros.
    pub fn allocate(
        &self,
        len: usize,
        alignment: usize,
        prepare: impl FnOnce(SpanMut<'_>, usize),
    ) -> Result<Result<usize>> {
        let most = self.memory.mapping.layout.alignment;
        let block = if alignment.is_power_of_two() && alignment <= most {
            let untouched = lock(&self.allocator).untouched;
            let at = lock(&self.allocator).allocate(len, alignment);
            at.inspect(|&at| prepare(self.local(Buffer { at, len }), untouched.saturating_sub(at)))
                .ok_or_else(|| self.exhausted(len))
        } else {
            Err(Error::Symmetric(format!(
                "an alignment of {alignment} is no power of two up to {most}"
            )))
        };
        self.meet([len, alignment])
            .inspect_err(|_| _ = block.as_ref().map(|&at| lock(&self.allocator).free(at)))?;
        Ok(block)
    }

    /// [`allocate`](Self::allocate), filled with zeros.
    pub fn allocate_zeroed(&self, len: usize, alignment: usize) -> Result<Result<usize>> {
        self.allocate(len, alignment, |block, used| mapping::clear(block.clip(0..used)))
    }

    fn len_of(&self, at: usize) -> Result<usize> {
        let unknown = scoll::Error::Invalid(
            "the address is not that of a block of the symmetric heap, or the block has been freed",
        );
        Ok(lock(&self.allocator).len_of(at).ok_or(unknown)?)
    }

    /// Frees a block once all PEs have called it.
    pub fn free(&self, at: usize) -> Result<()> {
        self.len_of(at)?;
        self.meet([at, 0]).map(|()| _ = lock(&self.allocator).free(at))
    }

    /// Changes the length of a block on all PEs, and returns its new offset.
    pub fn resize(&self, at: usize, len: usize) -> Result<Result<usize>> {
        let old = self.local(Buffer { at, len: self.len_of(at)? });
        self.meet([at, len])?;
        let moved = lock(&self.allocator).resize(at, len);
        moved.inspect(|&at| self.local(Buffer { at, len }).copy_from(*old));
        self.run_on(&self.world, &SetCall::Sync)?;
        Ok(moved.ok_or_else(|| self.exhausted(len)))
    }
}
