//! Copies into and out of shared memory.
//!
//! `memcpy` is made for memory that one core owns. Into lines that another core holds, its string
//! instruction is the quickest way on some CPUs and several times the slowest on others. And when
//! that core is behind another cache, it can be quicker to write past the caches than to take its
//! lines away. So [`Copier`](crate::Copier) measures, and chooses among the ways here. CPUs other
//! than x86-64 with AVX2 use `memcpy`.
#![allow(unsafe_code)]

mod gaps;
#[cfg(target_arch = "x86_64")]
mod x86;

use std::mem::MaybeUninit;

use scoll::{Span, SpanMut};

/// The bytes in a cache line.
const LINE: usize = 64;

/// An output this long would not stay in the caches anyway.
const UNCACHEABLE: usize = 8 << 20;

/// A shorter copy is left to `memcpy`.
const SHORTEST: usize = 512;

/// A way to write the target of a copy.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stores {
    /// A vector loop that asks for its lines ahead.
    Vector,
    /// The CPU's string instruction.
    String,
    /// A vector loop that writes past the caches.
    Streaming,
}

/// Copies `data` into a part of an output that has `total` bytes in all.
#[inline(always)]
pub fn from_shared(output: SpanMut<'_>, data: Span<'_>, total: usize) {
    match total {
        _ if !output.is_contiguous() => gaps::copy(output, data),
        UNCACHEABLE.. => copy(output, data, Stores::Streaming),
        _ => output.copy_from(data),
    }
}

/// The most bytes of a [`tiny`] copy.
pub const TINY: usize = 16;

/// Copies contiguous `data` with two moves that may overlap, where a call would cost several times as
/// much. It does nothing, and says so, unless the data is [`TINY`] and fits.
#[inline(always)]
pub fn tiny(output: SpanMut<'_>, data: Span<'_>) -> bool {
    let len = data.len();
    if len > TINY || len > output.len() || !output.is_contiguous() || !data.is_contiguous() {
        return false;
    }
    let (to, from) = (output.as_mut_ptr(), data.as_ptr());
    macro_rules! ends {
        ($word:ty) => {{
            let last = len - size_of::<$word>();
            // SAFETY: both words lie within both spans, and are read before either is written.
            unsafe {
                let head = from.cast::<MaybeUninit<$word>>().read_unaligned();
                let tail = from.add(last).cast::<MaybeUninit<$word>>().read_unaligned();
                to.cast::<MaybeUninit<$word>>().write_unaligned(head);
                to.add(last).cast::<MaybeUninit<$word>>().write_unaligned(tail);
            }
        }};
    }
    match len {
        8.. => ends!(u64),
        4.. => ends!(u32),
        2.. => ends!(u16),
        1 => ends!(u8),
        0 => {}
    }
    true
}

#[inline(always)]
#[cfg_attr(not(target_arch = "x86_64"), allow(unused_variables))]
pub(crate) fn copy(to: SpanMut<'_>, from: Span<'_>, stores: Stores) {
    let len = to.len().min(from.len());
    if !from.is_contiguous() {
        return gaps::copy(to, from);
    }
    if len >= SHORTEST && to.is_contiguous() && from.is_contiguous() && !to.overlaps(from) {
        #[cfg(target_arch = "x86_64")]
        if is_x86_feature_detected!("avx2") {
            // A string instruction may take twenty times as long if its target begins just after its
            // source within a page.
            let skew = to.as_ptr().addr().wrapping_sub(from.as_ptr().addr()) % 4096;
            let stalls = stores == Stores::String && (1..64).contains(&skew);
            let stores = if stalls { Stores::Vector } else { stores };
            // SAFETY: the CPU has AVX2, and both are contiguous, apart and long enough.
            return unsafe { x86::copy(to.as_mut_ptr(), from.as_ptr(), len, stores) };
        }
    }
    to.copy_from(from);
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_kind_of_store_copies_exactly_its_bytes() {
        use Stores::*;
        for stores in [Vector, Streaming, String] {
            check_exactness(|to, from| copy(to, from, stores));
        }
    }

    fn check_exactness(copy: impl Fn(SpanMut<'_>, Span<'_>)) {
        let source: Vec<u8> = (0..20_010).map(|at| (at % 251 + 1) as u8).collect();
        let edges = [0, 1, 255, 256, 257, 320, 1087, 1088, 1089, 4096, 4159, 4160, 4161];
        for len in (500..650).chain(edges).chain([8193, 9280, 16_384, 19_999]) {
            for skew in 0..65 {
                let (data, mut expected) = (&source[skew % 7..][..len], vec![0; len + 200]);
                let mut found = expected.clone();
                expected[skew..][..len].copy_from_slice(data);
                copy(SpanMut::new(&mut found[skew..]), Span::new(data));
                assert!(found == expected, "{len} bytes at {skew}");
            }
        }
    }
}
