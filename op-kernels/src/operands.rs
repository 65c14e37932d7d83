//! The buffers of one kernel call, and the loop over them that every kernel shares.
#![allow(unsafe_code)]

use bytemuck::Pod;
use scoll_core_types::{Error, Result, Span, SpanMut};

/// Buffers at least this long start with a few single elements and short vectors, so that no later
/// store straddles two cache lines.
const ALIGN_FROM: usize = 1024;
const CACHE_LINE: usize = 64;
const SHORT_VECTOR: usize = 16;

/// The buffers of `out = left op right`, at any alignment. `out` may be one of the other two.
#[derive(Clone, Copy, Debug)]
pub struct Operands<'a> {
    /// At least as long as `out`, and so is `right`.
    left: Span<'a>,
    right: Span<'a>,
    out: SpanMut<'a>,
}

impl<'a> Operands<'a> {
    /// As many bytes as all three spans have.
    #[inline]
    pub fn new(left: Span<'a>, right: Span<'a>, out: SpanMut<'a>) -> Self {
        let out = out.clip(0..left.len().min(right.len()));
        Self { left, right, out }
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
        self.left.clip(0..self.out.len())
    }

    /// The right operand: `out` itself in a 2-buffer kernel.
    #[inline]
    pub fn right(&self) -> Span<'a> {
        self.right.clip(0..self.out.len())
    }

    /// Where the result goes.
    #[inline]
    pub fn out(&self) -> SpanMut<'a> {
        self.out
    }

    /// Sets each whole `T` of `out` to `combine(left, right)`.
    ///
    /// # Panics
    /// If a buffer is not [contiguous](Span::is_contiguous).
    #[inline(always)]
    pub fn map<T: Pod>(&self, combine: impl Fn(T, T) -> T) {
        let out = self.out.as_mut_ptr().cast::<T>();
        let (left, right) = (self.left.as_ptr().cast::<T>(), self.right.as_ptr().cast::<T>());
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
            let lanes = if matches!(size_of::<T>(), 1 | 2 | 4 | 8) {
                SHORT_VECTOR / size_of::<T>()
            } else {
                usize::MAX
            };
            let mut at = head % lanes;
            run(0, at, right);
            while at < head {
                // SAFETY: the lanes fill a short vector, and end within the head.
                unsafe {
                    let result = part::<T, SHORT_VECTOR>(
                        left.add(at).cast(),
                        right.add(at).cast(),
                        &combine,
                    );
                    out.add(at).cast::<[u8; SHORT_VECTOR]>().write(result);
                }
                at += lanes;
            }
        }
        // The compiler vectorises only if it sees that the buffers are the same or apart.
        if right == out { run(head, count, out) } else { run(head, count, right) }
    }
}

/// The results for `PART` bytes of each operand, which the compiler can make in one vector.
///
/// # Safety
/// Both point to `PART` bytes.
#[inline(always)]
pub(crate) unsafe fn part<T: Pod, const PART: usize>(
    left: *const u8,
    right: *const u8,
    combine: impl Fn(T, T) -> T,
) -> [u8; PART] {
    let mut result = [0; PART];
    for lane in 0..PART / size_of::<T>() {
        // SAFETY: the lane lies within all three, and any bytes are a valid `T`.
        unsafe {
            let read = |from: *const u8| from.cast::<T>().add(lane).read_unaligned();
            let to = result.as_mut_ptr().cast::<T>().add(lane);
            to.write_unaligned(combine(read(left), read(right)));
        }
    }
    result
}
