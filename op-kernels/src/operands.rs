//! The buffers of one kernel call, and the loop over them that every kernel shares.
#![allow(unsafe_code)]

use bytemuck::Pod;
use scoll_core_types::{Error, Result, Span, SpanMut};

/// Buffers at least this long start with a few single elements, so that no vector store
/// straddles two cache lines.
const ALIGN_FROM: usize = 1024;
const CACHE_LINE: usize = 64;

/// The buffers of `out = left op right`, at any alignment. `out` may be one of the other two.
#[derive(Clone, Copy, Debug)]
pub struct Operands<'a> {
    left: *const u8,
    right: *const u8,
    out: SpanMut<'a>,
}

impl<'a> Operands<'a> {
    /// As many bytes as all three spans have.
    #[inline]
    pub fn new(left: Span<'a>, right: Span<'a>, out: SpanMut<'a>) -> Self {
        let out = out.clip(0..left.len().min(right.len()));
        Self { left: left.as_ptr(), right: right.as_ptr(), out }
    }

    #[inline]
    pub(crate) fn two<T: Pod>(input: &'a [T], inout: &'a mut [T]) -> Result<Self> {
        Error::check_length("the input", input.len(), inout.len())?;
        let inout = SpanMut::new(inout);
        Ok(Self::new(Span::new(input), *inout, inout))
    }

    #[inline]
    pub(crate) fn three<T: Pod>(left: &'a [T], right: &'a [T], out: &'a mut [T]) -> Result<Self> {
        Error::check_length("the left operand", left.len(), out.len())?;
        Error::check_length("the right operand", right.len(), out.len())?;
        Ok(Self::new(Span::new(left), Span::new(right), SpanMut::new(out)))
    }

    /// The left operand: the input of a 2-buffer kernel.
    #[inline]
    pub fn left(&self) -> Span<'a> {
        // SAFETY: it came from a span of this lifetime that was at least this long.
        unsafe { Span::from_raw(self.left, self.out.len()) }
    }

    /// The right operand: `out` itself in a 2-buffer kernel.
    #[inline]
    pub fn right(&self) -> Span<'a> {
        // SAFETY: as for `left`.
        unsafe { Span::from_raw(self.right, self.out.len()) }
    }

    /// Where the result goes.
    #[inline]
    pub fn out(&self) -> SpanMut<'a> {
        self.out
    }

    /// Sets each whole `T` of `out` to `combine(left, right)`.
    #[inline(always)]
    pub fn map<T: Pod>(&self, combine: impl Fn(T, T) -> T) {
        let out = self.out.as_mut_ptr().cast::<T>();
        let (left, right) = (self.left.cast::<T>(), self.right.cast::<T>());
        let count = self.out.len().checked_div(size_of::<T>()).unwrap_or(0);
        let run = |from: usize, to: usize, right: *const T| {
            for i in from..to {
                // SAFETY: all three buffers hold `count` elements, and any bytes are a valid `T`.
                unsafe {
                    let result =
                        combine(left.add(i).read_unaligned(), right.add(i).read_unaligned());
                    out.add(i).write_unaligned(result);
                }
            }
        };
        let mut head = 0;
        if cfg!(any(target_arch = "x86_64", target_arch = "aarch64"))
            && self.out.len() >= ALIGN_FROM
        {
            head = out.addr().wrapping_neg() % CACHE_LINE / size_of::<T>().max(1);
            run(0, head, right);
        }
        // The compiler vectorises only if it sees that the buffers are the same or apart.
        if right == out { run(head, count, out) } else { run(head, count, right) }
    }
}
