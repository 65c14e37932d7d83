//! Copies into and out of shared memory.
//!
//! `memcpy` is made for memory that one core owns. Into lines that another core holds, its string
//! instruction is the quickest way on some CPUs and several times the slowest on others. And when
//! that core is behind another cache, it is quicker to write past the caches than to take its lines
//! away. So [`Copier`](super::copier::Copier) measures, and chooses among the ways here.
#![allow(unsafe_code)]

use scoll::{Span, SpanMut};

/// An output this long would not stay in the caches anyway.
pub(crate) const UNCACHEABLE: usize = 8 << 20;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Stores {
    /// To lines that this core may have.
    Plain,
    /// To lines that another core has, which are asked for ahead.
    Claiming,
    /// Past the caches.
    Streaming,
    /// The CPU's string instruction.
    String,
}

/// Copies `data` into a part of an output, which may be [`UNCACHEABLE`].
#[inline]
pub(crate) fn deliver(output: SpanMut<'_>, data: Span<'_>, is_uncacheable: bool) {
    copy(output, data, if is_uncacheable { Stores::Streaming } else { Stores::Plain });
}

#[inline]
#[cfg_attr(not(target_arch = "x86_64"), allow(unused_variables))]
pub(super) fn copy(to: SpanMut<'_>, from: Span<'_>, stores: Stores) {
    #[cfg(target_arch = "x86_64")]
    {
        let len = to.len().min(from.len());
        let is_plain = to.is_contiguous() && from.is_contiguous();
        if len >= x86::LEAST && is_plain && !to.overlaps(from) && is_x86_feature_detected!("avx2") {
            let copy = match stores {
                Stores::Plain => x86::copy::<false, false>,
                Stores::Claiming => x86::copy::<true, false>,
                Stores::Streaming => x86::copy::<false, true>,
                Stores::String => x86::copy_string,
            };
            // SAFETY: the CPU has AVX2, and the spans are contiguous, apart and long enough.
            return unsafe { copy(to.as_mut_ptr(), from.as_ptr(), len) };
        }
    }
    to.copy_from(from);
}

#[cfg(target_arch = "x86_64")]
mod x86 {
    use std::arch::asm;
    use std::arch::x86_64::_mm_sfence;

    use scoll::shared::prefetch;

    const LINE: usize = 64;
    pub(super) const LEAST: usize = 8 * LINE;
    /// How far ahead lines are asked for. The CPU's own prefetcher stops at every page.
    const AHEAD: usize = 64 * LINE;

    /// # Safety
    /// Both are valid for `len` bytes, and do not overlap.
    pub(super) unsafe fn copy_string(to: *mut u8, from: *const u8, len: usize) {
        // SAFETY: the caller's promise. Later stores stay behind all those of a string instruction.
        unsafe {
            asm!(
                "rep movsb",
                inout("rdi") to => _,
                inout("rsi") from => _,
                inout("rcx") len => _,
                options(nostack, preserves_flags),
            )
        };
    }

    /// Moves one line. It is assembly so that the compiler cannot turn the loop into `memcpy`.
    macro_rules! move_line {
        ($store:literal, $to:expr, $from:expr) => {
            asm!(
                "vmovdqu {a}, [{from}]",
                "vmovdqu {b}, [{from} + 32]",
                concat!($store, " [{to}], {a}"),
                concat!($store, " [{to} + 32], {b}"),
                to = in(reg) $to,
                from = in(reg) $from,
                a = out(ymm_reg) _,
                b = out(ymm_reg) _,
                options(nostack, preserves_flags),
            )
        };
    }

    /// # Safety
    /// The CPU has AVX2. Both are valid for `len` bytes, at least [`LEAST`], and do not overlap.
    #[target_feature(enable = "avx2")]
    pub(super) unsafe fn copy<const CLAIM: bool, const STREAM: bool>(
        to: *mut u8,
        from: *const u8,
        len: usize,
    ) {
        let head = to.addr().wrapping_neg() % LINE;
        let end = head + (len - head) / LINE * LINE;
        // SAFETY: every line lies within `len`, and those from `head` on are aligned in `to`.
        unsafe {
            let whole_line = |at: usize| {
                if STREAM {
                    move_line!("vmovntdq", to.add(at), from.add(at))
                } else {
                    move_line!("vmovdqa", to.add(at), from.add(at))
                }
            };
            for at in (0..AHEAD.min(len)).step_by(LINE) {
                if CLAIM { prefetch::to_write(to.add(at)) } else { prefetch::to_read(from.add(at)) }
            }
            if head != 0 {
                move_line!("vmovdqu", to, from);
            }
            let mut at = head;
            while at + AHEAD < end {
                prefetch::to_read(from.add(at + AHEAD));
                if CLAIM {
                    prefetch::to_write(to.add(at + AHEAD));
                }
                whole_line(at);
                at += LINE;
            }
            while at < end {
                whole_line(at);
                at += LINE;
            }
            if end != len {
                move_line!("vmovdqu", to.add(len - LINE), from.add(len - LINE));
            }
            if STREAM {
                // Nothing else orders these stores before the flag that follows.
                _mm_sfence();
            }
        }
        std::arch::x86_64::_mm256_zeroupper();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_kind_of_store_copies_exactly_its_bytes() {
        let source: Vec<u8> = (0..5010).map(|at| (at % 251 + 1) as u8).collect();
        for stores in [Stores::Plain, Stores::Claiming, Stores::Streaming, Stores::String] {
            for len in (500..650).chain([0, 1, 4096, 4159, 4160, 4161, 4999]) {
                for skew in 0..65 {
                    let (data, mut expected) = (&source[skew % 7..][..len], vec![0; len + 200]);
                    let mut found = expected.clone();
                    expected[skew..][..len].copy_from_slice(data);
                    copy(SpanMut::new(&mut found[skew..]), Span::new(data), stores);
                    assert!(found == expected, "{len} bytes at {skew}");
                }
            }
        }
    }
}
