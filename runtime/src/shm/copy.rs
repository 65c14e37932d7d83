//! Copies into and out of shared memory.
//!
//! `memcpy` is made for memory that one core owns. Into lines that another core holds, its string
//! instruction is the quickest way on some CPUs and several times the slowest on others. And when
//! that core is behind another cache, it is quicker to write past the caches than to take its lines
//! away. So [`Copier`](super::copier::Copier) measures, and chooses among the ways here.
#![allow(unsafe_code)]

use std::hint::black_box;

use scoll::{Span, SpanMut};

use super::cpu::CPU;

/// An output this long would not stay in the caches anyway.
pub(crate) const UNCACHEABLE: usize = 8 << 20;

/// Above this a copy makes up for a slow start, such as the string instruction has.
pub(super) const LONG_COPY: usize = 8 << 10;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Stores {
    /// To lines that this core may have.
    Plain,
    /// To lines that another core has, which are asked for ahead.
    Claiming,
    /// The same, from lines that this core will write next and so takes for its own.
    Trading,
    /// Past the caches.
    Streaming,
    /// The CPU's string instruction.
    String,
}

/// Copies `data` into a part of an output, which may be [`UNCACHEABLE`].
#[inline]
pub(crate) fn deliver(output: SpanMut<'_>, data: Span<'_>, is_uncacheable: bool) {
    let stores = match is_uncacheable {
        true if CPU.streams_well => Stores::Streaming,
        _ if data.len() > LONG_COPY => CPU.long_outputs,
        _ => Stores::Plain,
    };
    copy(output, data, stores);
}

#[inline]
#[cfg_attr(not(target_arch = "x86_64"), allow(unused_variables))]
pub(super) fn copy(to: SpanMut<'_>, from: Span<'_>, stores: Stores) {
    #[cfg(target_arch = "x86_64")]
    {
        let len = to.len().min(from.len());
        let is_plain = to.is_contiguous() && from.is_contiguous();
        if len >= x86::LEAST && is_plain && !to.overlaps(from) && is_x86_feature_detected!("avx2") {
            let stalls = stores == Stores::String && to.stalls_string_copy(from);
            let stores = if stalls { Stores::Claiming } else { stores };
            let copy = match len > LONG_COPY && CPU.copies_halves {
                true => x86::copier::<true>(stores),
                false => x86::copier::<false>(stores),
            };
            // SAFETY: the CPU has AVX2, and the spans are contiguous, apart and long enough.
            return unsafe { copy(to.as_mut_ptr(), from.as_ptr(), len) };
        }
        if stores == Stores::Streaming && to.is_contiguous() && !from.is_contiguous() {
            return pack_and_stream(to.clip(0..len), from);
        }
    }
    to.copy_from(from);
}

/// Only whole lines can be streamed, so data with gaps is packed in the nearest cache first.
#[cfg(target_arch = "x86_64")]
#[inline(never)]
fn pack_and_stream(to: SpanMut<'_>, from: Span<'_>) {
    const PIECE: usize = 16 << 10;
    let mut buffer = std::mem::MaybeUninit::<[u8; PIECE]>::uninit();
    // SAFETY: it is this function's own, and only what has been written is read.
    let buffer = unsafe { SpanMut::from_raw(buffer.as_mut_ptr().cast(), PIECE) };
    for at in (0..to.len()).step_by(PIECE) {
        let to = to.clip(at..at + PIECE);
        let packed = buffer.clip(0..to.len());
        packed.copy_from(from.clip(at..at + PIECE));
        copy(to, *packed, Stores::Streaming);
    }
}

/// Marks the lines of `data` as written, by storing a byte of each again.
///
/// # Safety
/// It is contiguous and writable, and nobody writes it meanwhile.
#[cfg_attr(not(target_arch = "x86_64"), allow(unused_variables))]
pub(super) unsafe fn rewrite(data: Span<'_>) {
    #[cfg(target_arch = "x86_64")]
    for at in (0..data.len()).step_by(x86::LINE) {
        // SAFETY: the byte keeps its value, so to any other reader this is only a read.
        unsafe {
            std::arch::asm!("or byte ptr [{}], 0", in(reg) data.as_ptr().add(at), options(nostack));
        }
    }
}

/// Replaces what the first-level cache holds, which moves on to the second.
pub(super) fn fill_nearest_cache() {
    // Zeros could all lie in one page.
    static BALLAST: [[u8; 256]; 208] = [[1; _]; _];
    let read = |lines: &[u8; 256]| lines[0] ^ lines[64] ^ lines[128] ^ lines[192];
    black_box(black_box(&BALLAST).iter().fold(0, |sum, lines| sum ^ read(lines)));
}

#[cfg(target_arch = "x86_64")]
mod x86 {
    use std::arch::asm;
    use std::arch::x86_64::_mm_sfence;

    use scoll::shared::prefetch;

    use super::{CPU, LONG_COPY, Stores};

    pub(super) const LINE: usize = 64;
    const PAGE: usize = 4096;
    pub(super) const LEAST: usize = 8 * LINE;
    /// How far ahead lines are asked for in each of two halves, where the CPU does the rest.
    const HALVES_AHEAD: usize = 8 * LINE;

    /// # Safety
    /// Both are valid for `len` bytes, and do not overlap.
    unsafe fn copy_string(to: *mut u8, from: *const u8, len: usize) {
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

    /// Moves one line. It is assembly so that the compiler cannot turn the loop into `memcpy`. With
    /// one index for all addresses, a loop has little else to do.
    macro_rules! move_line {
        ($store:literal, $to:expr, $from:expr, $at:expr) => {
            asm!(
                "vmovdqu {a}, [{from} + {at}]",
                "vmovdqu {b}, [{from} + {at} + 32]",
                concat!($store, " [{to} + {at}], {a}"),
                concat!($store, " [{to} + {at} + 32], {b}"),
                to = in(reg) $to,
                from = in(reg) $from,
                at = in(reg) $at,
                a = out(ymm_reg) _,
                b = out(ymm_reg) _,
                options(nostack, preserves_flags),
            )
        };
    }

    /// A prefetch with such an index.
    macro_rules! ask {
        ($hint:literal, $base:expr, $at:expr) => {
            asm!(
                concat!($hint, " [{} + {}]"),
                in(reg) $base,
                in(reg) $at,
                options(nomem, nostack, preserves_flags),
            )
        };
    }

    /// The function for these stores, which may take both halves of a long copy at once.
    #[inline]
    pub(super) fn copier<const HALVES: bool>(
        stores: Stores,
    ) -> unsafe fn(*mut u8, *const u8, usize) {
        match stores {
            Stores::Plain => copy::<{ Stores::Plain as u8 }, HALVES>,
            Stores::Claiming => copy::<{ Stores::Claiming as u8 }, HALVES>,
            Stores::Trading => copy::<{ Stores::Trading as u8 }, HALVES>,
            Stores::Streaming => copy::<{ Stores::Streaming as u8 }, HALVES>,
            Stores::String => copy_string,
        }
    }

    /// Where the second half of `len` bytes begins. Halves that are nearly whole pages apart would
    /// compete for the same places in the caches.
    fn half_of(len: usize) -> usize {
        let half = len / 2 / LINE * LINE;
        match (half + HALVES_AHEAD) % PAGE {
            excess if excess < 2 * HALVES_AHEAD => half.saturating_sub(excess),
            _ => half,
        }
    }

    /// # Safety
    /// The CPU has AVX2. Both are valid for `len` bytes, at least [`LEAST`], and do not overlap.
    #[target_feature(enable = "avx2")]
    unsafe fn copy<const STORES: u8, const HALVES: bool>(to: *mut u8, from: *const u8, len: usize) {
        let is = |stores: Stores| STORES == stores as u8;
        // What a short copy sends has only just been written.
        let source_is_here = is(Stores::Claiming) && len <= LONG_COPY;
        let head = to.addr().wrapping_neg() % LINE;
        let end = head + (len - head) / LINE * LINE;
        let (half, ahead) = match HALVES {
            true => (half_of(end - head), HALVES_AHEAD),
            false => (0, CPU.ahead),
        };
        // SAFETY: every line lies within `len`, and those from `head` on are aligned in `to`.
        unsafe {
            let ask_for = |offset: usize, at: usize| {
                let (to, from) = (to.addr() + offset, from.addr() + offset);
                if is(Stores::Trading) {
                    ask!("prefetchw", from, at)
                } else if !source_is_here {
                    ask!("prefetcht0", from, at)
                }
                if is(Stores::Trading) || is(Stores::Claiming) {
                    ask!("prefetchw", to, at);
                }
            };
            let whole_line = |offset: usize, at: usize| {
                if is(Stores::Streaming) {
                    move_line!("vmovntdq", to.add(offset), from.add(offset), at)
                } else {
                    move_line!("vmovdqa", to.add(offset), from.add(offset), at)
                }
            };
            for at in (0..ahead.min(len)).step_by(LINE) {
                if is(Stores::Claiming) {
                    prefetch::to_write(to.add(at))
                } else {
                    ask_for(0, at)
                }
                if HALVES {
                    ask_for(half, at);
                }
            }
            if is(Stores::Streaming) {
                // The parts of lines at both ends go through the cache, and would stall the fence.
                for (part, at) in [(head, 0), (len - end, end)] {
                    if part != 0 {
                        prefetch::to_write(to.add(at));
                    }
                }
            } else if head != 0 {
                move_line!("vmovdqu", to, from, 0usize);
            }
            let mut at = head;
            while at < head + half {
                if at + ahead < head + half {
                    ask_for(ahead, at);
                    ask_for(half + ahead, at);
                }
                whole_line(0, at);
                whole_line(half, at);
                at += LINE;
            }
            at += half;
            while at < end.saturating_sub(ahead) {
                ask_for(ahead, at);
                whole_line(0, at);
                at += LINE;
            }
            while at < end {
                whole_line(0, at);
                at += LINE;
            }
            if is(Stores::Streaming) {
                // A store that reached into a streamed line would fetch it back from memory.
                to.copy_from_nonoverlapping(from, head);
                to.add(end).copy_from_nonoverlapping(from.add(end), len - end);
                // Nothing else orders these stores before the flag that follows.
                _mm_sfence();
            } else if end != len {
                move_line!("vmovdqu", to, from, len - LINE);
            }
        }
        std::arch::x86_64::_mm256_zeroupper();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rewriting_changes_no_byte() {
        let expected: Vec<u8> = (0..1000).map(|at| (at % 251) as u8).collect();
        for skew in 0..65 {
            let mut found = expected.clone();
            // SAFETY: it is writable, and borrowed for the call.
            unsafe { rewrite(*SpanMut::new(&mut found[skew..])) };
            assert!(found == expected, "at {skew}");
        }
    }

    #[test]
    fn data_with_gaps_is_streamed_whole() {
        use scoll_core_types::layout::{Layout, Scattered};
        let mut source: Vec<u8> = (0..100_000).map(|at| (at % 251 + 1) as u8).collect();
        let packed = Vec::from_iter(source.chunks(10).flat_map(|item| &item[..7]).copied());
        let layout = Layout::run(7).repeated(10_000, 10).unwrap();
        // SAFETY: the layout lies within `source`, which is only copied from.
        let data = unsafe { Scattered::new(source.as_mut_ptr(), layout) }.unwrap();
        for len in [0, 100, 16_384, 16_385, 40_000, 69_997] {
            let mut found = vec![0; 70_100];
            copy(SpanMut::new(&mut found[5..]), *data.span().clip(3..3 + len), Stores::Streaming);
            assert!(
                found == [&[0; 5], &packed[3..][..len], &vec![0; 70_095 - len]].concat(),
                "{len}"
            );
        }
    }

    #[test]
    fn every_kind_of_store_copies_exactly_its_bytes() {
        let source: Vec<u8> = (0..20_010).map(|at| (at % 251 + 1) as u8).collect();
        for stores in
            [Stores::Plain, Stores::Claiming, Stores::Trading, Stores::Streaming, Stores::String]
        {
            for len in (500..650)
                .chain([0, 1, 1087, 1088, 1089, 4096, 4159, 4160, 4161, 8193, 9280, 16_384, 19_999])
            {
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
