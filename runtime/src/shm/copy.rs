//! Copies into and out of shared memory.
//!
//! `memcpy` is made for memory that one core owns: its string instructions are several times
//! slower than a vector loop on lines that another core holds. And when that core is behind
//! another cache, it is quicker still to write past the caches than to take its lines away.
#![allow(unsafe_code)]

use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicU8, fence};
use std::time::{Duration, Instant};

use scoll::{Span, SpanMut};

/// Shorter data is not worth a trip through memory, however far away its reader is.
const STREAM_FROM: usize = 2 << 10;
/// The most of a later copy whose lines are asked for early. A longer one has time to ask itself.
#[cfg(target_arch = "x86_64")]
const CLAIMED_AHEAD: usize = 4 << 10;
/// An output this long would not stay in the caches anyway.
pub(crate) const UNCACHEABLE: usize = 8 << 20;

/// Taking a line from a core that shares a cache is quicker than this, and from any other slower.
const FAR: Duration = Duration::from_nanos(100);
/// Threads move, and so do the cores of a virtual machine, so the distance is measured again and
/// again: once in this many copies, which is odd so as not to fall in step with an algorithm.
const COPIES_PER_PROBE: u8 = 31;
/// The readers count as far from half of this many votes up.
const MOST_VOTES: u8 = 3;

#[derive(Clone, Copy, PartialEq)]
enum Stores {
    /// To lines that this core may have.
    Plain,
    /// To lines that another core has, which are asked for ahead.
    Claiming,
    /// Past the caches.
    Streaming,
}

/// Copies for one set of readers. The choice of stores is the writer's alone, and changes no byte.
#[derive(Default)]
pub(super) struct Copier {
    countdown: AtomicU8,
    far_votes: AtomicU8,
}

impl Copier {
    /// Copies `data` into `shared`, which its readers have finished with and will read again.
    #[inline]
    pub(super) fn stage(&self, shared: SpanMut<'_>, data: Span<'_>) {
        let streams = cfg!(target_arch = "x86_64")
            && data.len().min(shared.len()) >= STREAM_FROM
            && self.readers_are_far(shared);
        copy(shared, data, if streams { Stores::Streaming } else { Stores::Claiming });
    }

    /// Starts to take back the first lines of a later copy, unless that copy will pass the caches
    /// by or is to measure how long taking a line takes.
    #[inline]
    #[cfg_attr(not(target_arch = "x86_64"), allow(unused_variables))]
    pub(super) fn expect(&self, shared: *const u8, len: usize) {
        let is_cached = len < STREAM_FROM
            || self.far_votes.load(Relaxed) <= MOST_VOTES / 2 && self.countdown.load(Relaxed) > 1;
        #[cfg(target_arch = "x86_64")]
        if is_cached {
            x86::claim(shared, len.min(CLAIMED_AHEAD));
        }
    }

    #[inline]
    fn readers_are_far(&self, shared: SpanMut<'_>) -> bool {
        match self.countdown.load(Relaxed).checked_sub(1) {
            Some(left) => self.countdown.store(left, Relaxed),
            None => self.probe(shared),
        }
        self.far_votes.load(Relaxed) > MOST_VOTES / 2
    }

    /// Times a store to a line that the readers had last.
    #[cold]
    fn probe(&self, shared: SpanMut<'_>) {
        let time = |store: &dyn Fn()| {
            fence(SeqCst);
            let start = Instant::now();
            store();
            fence(SeqCst);
            start.elapsed()
        };
        let overhead = time(&|| ());
        let taken = time(&|| shared.write(shared.len() / 2, 0u8)).saturating_sub(overhead);
        let votes = self.far_votes.load(Relaxed);
        self.far_votes.store(
            if taken > FAR { MOST_VOTES.min(votes + 1) } else { votes.saturating_sub(1) },
            Relaxed,
        );
        self.countdown.store(COPIES_PER_PROBE - 1, Relaxed);
    }
}

/// Copies `data` into a part of an output, which may be [`UNCACHEABLE`].
#[inline]
pub(crate) fn deliver(output: SpanMut<'_>, data: Span<'_>, is_uncacheable: bool) {
    copy(output, data, if is_uncacheable { Stores::Streaming } else { Stores::Plain });
}

#[inline]
#[cfg_attr(not(target_arch = "x86_64"), allow(unused_variables))]
fn copy(to: SpanMut<'_>, from: Span<'_>, stores: Stores) {
    #[cfg(target_arch = "x86_64")]
    {
        let len = to.len().min(from.len());
        let is_plain = to.is_contiguous() && from.is_contiguous();
        if len >= x86::LEAST && is_plain && !to.overlaps(from) && is_x86_feature_detected!("avx2") {
            let copy = match stores {
                Stores::Plain => x86::copy::<false, false>,
                Stores::Claiming => x86::copy::<true, false>,
                Stores::Streaming => x86::copy::<false, true>,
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
    use std::arch::x86_64::{_MM_HINT_T0, _mm_prefetch, _mm_sfence};

    const LINE: usize = 64;
    pub(super) const LEAST: usize = 8 * LINE;
    /// How far ahead lines are asked for. The CPU's own prefetcher stops at every page.
    const AHEAD: usize = 16 * LINE;

    /// Asks for lines in order to write them.
    #[inline]
    pub(super) fn claim(start: *const u8, len: usize) {
        for at in (0..len).step_by(LINE) {
            // SAFETY: a prefetch has no effect that a program can see, whatever its address.
            unsafe {
                asm!("prefetchw [{}]", in(reg) start.addr() + at, options(nomem, nostack, preserves_flags))
            };
        }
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
                if CLAIM {
                    claim(to.add(at), LINE)
                } else {
                    _mm_prefetch::<_MM_HINT_T0>(from.add(at).cast())
                }
            }
            if head != 0 {
                move_line!("vmovdqu", to, from);
            }
            let mut at = head;
            while at + AHEAD < end {
                _mm_prefetch::<_MM_HINT_T0>(from.add(at + AHEAD).cast());
                if CLAIM {
                    claim(to.add(at + AHEAD), LINE);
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
        let source: Vec<u8> = (0..5000).map(|at| (at % 251 + 1) as u8).collect();
        for stores in [Stores::Plain, Stores::Claiming, Stores::Streaming] {
            for len in (500..650).chain([0, 1, 1024, 1087, 1088, 1089, 4099]) {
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
