//! Copies into and out of shared memory.
//!
//! `memcpy` is made for memory that one core owns. Into lines that another core holds, its string
//! instruction is the quickest way on some CPUs and several times the slowest on others. And when
//! that core is behind another cache, it is quicker to write past the caches than to take its lines
//! away. So [`Copier`](crate::Copier) measures, and chooses among the ways here.
#![allow(unsafe_code)]

use scoll::shared::tune;
use scoll::{Span, SpanMut};

/// An output this long would not stay in the caches anyway.
const UNCACHEABLE: usize = 8 << 20;

/// A shorter copy is left to `memcpy`.
const LOOPS_FROM: usize = 512;

/// Above this a copy makes up for a slow start, such as the string instruction has.
pub(crate) const LONG_COPY: usize = 8 << 10;

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Stores {
    /// To lines that this core may have.
    Plain,
    /// To lines that another core has, which are asked for ahead.
    Claiming,
    /// Past the caches.
    Streaming,
    /// The CPU's string instruction.
    String,
    Library,
}

pub(crate) fn tuned(index: usize, default: Stores) -> Stores {
    [Stores::Plain, Stores::Claiming, Stores::Streaming, Stores::String, Stores::Library]
        [tune(index, default as usize)]
}

/// Copies `data` into a part of an output that has `total` bytes in all.
#[inline(always)]
pub fn from_shared(output: SpanMut<'_>, data: Span<'_>, total: usize) {
    let stores = match data.len() {
        _ if total >= UNCACHEABLE => tuned(14, Stores::Streaming),
        ..=LONG_COPY => tuned(15, Stores::Plain),
        _ => tuned(16, Stores::Plain),
    };
    copy(output, data, stores);
}

#[inline(always)]
pub(crate) fn copy(to: SpanMut<'_>, from: Span<'_>, stores: Stores) {
    if from.len() < LOOPS_FROM || stores == Stores::Library {
        to.copy_from(from)
    } else {
        copy_with(to, from, stores)
    }
}

#[cfg_attr(not(target_arch = "x86_64"), allow(unused_variables))]
fn copy_with(to: SpanMut<'_>, from: Span<'_>, stores: Stores) {
    #[cfg(target_arch = "x86_64")]
    {
        let len = to.len().min(from.len());
        let are_plain = to.is_contiguous() && from.is_contiguous() && !to.overlaps(from);
        if len >= LOOPS_FROM && are_plain && is_x86_feature_detected!("avx2") {
            // A string instruction may take twenty times as long if its target begins just after its
            // source within a page.
            let skew = to.as_ptr().addr().wrapping_sub(from.as_ptr().addr()) % 4096;
            let stalls = stores == Stores::String && (1..64).contains(&skew);
            let stores = if stalls { Stores::Claiming } else { stores };
            let copy = match len > LONG_COPY && tune(17, 0) == 1 {
                true => crate::x86::copier::<true>(stores),
                false => crate::x86::copier::<false>(stores),
            };
            // SAFETY: the CPU has AVX2, and both are contiguous, apart and long enough.
            return unsafe { copy(to.as_mut_ptr(), from.as_ptr(), len) };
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
        for stores in [Plain, Claiming, Streaming, String] {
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
