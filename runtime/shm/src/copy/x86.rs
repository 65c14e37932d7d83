//! The copy loops for x86-64.

use std::arch::asm;
use std::arch::x86_64::{_mm_sfence, _mm256_zeroupper};

use scoll::shared::prefetch;

use super::{LINE, Stores};

/// How far ahead a loop asks for lines. The CPU's own prefetcher stops at every page.
const AHEAD: usize = 4 << 10;

/// # Safety
/// The CPU has AVX2. Both are valid for `len` bytes, at least a line, and do not overlap.
#[inline(always)]
pub(super) unsafe fn copy(to: *mut u8, from: *const u8, len: usize, stores: Stores) {
    // SAFETY: the caller's promise.
    unsafe {
        match stores {
            Stores::String => copy_string(to, from, len),
            Stores::Vector => copy_lines::<false>(to, from, len),
            Stores::Streaming => copy_lines::<true>(to, from, len),
        }
    }
}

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

/// Moves one line. It is assembly so that the compiler cannot turn the loop into `memcpy`.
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

/// # Safety
/// As for [`copy`].
#[target_feature(enable = "avx2")]
unsafe fn copy_lines<const STREAMS: bool>(to: *mut u8, from: *const u8, len: usize) {
    let head = to.addr().wrapping_neg() % LINE;
    let end = head + (len - head) / LINE * LINE;
    let ask_for = |at: usize| {
        prefetch::to_read(from.wrapping_add(at));
        if !STREAMS {
            prefetch::to_write(to.wrapping_add(at));
        }
    };
    // SAFETY: every line lies within `len`, and those from `head` on are aligned in `to`.
    unsafe {
        let whole_line = |at: usize| match STREAMS {
            true => move_line!("vmovntdq", to, from, at),
            false => move_line!("vmovdqa", to, from, at),
        };
        (0..AHEAD.min(len)).step_by(LINE).for_each(ask_for);
        if STREAMS {
            // The parts of lines at both ends go through the cache, and would stall the fence.
            [(head, 0), (len - end, end)]
                .iter()
                .filter(|part| part.0 != 0)
                .for_each(|part| prefetch::to_write(to.add(part.1)));
        } else if head != 0 {
            move_line!("vmovdqu", to, from, 0usize);
        }
        let mut at = head;
        while at + AHEAD < end {
            ask_for(at + AHEAD);
            whole_line(at);
            at += LINE;
        }
        while at < end {
            whole_line(at);
            at += LINE;
        }
        if STREAMS {
            // A store that reached into a streamed line would fetch it back from memory.
            to.copy_from_nonoverlapping(from, head);
            to.add(end).copy_from_nonoverlapping(from.add(end), len - end);
            // Nothing else orders these stores before the flag that follows.
            _mm_sfence();
        } else if end != len {
            move_line!("vmovdqu", to, from, len - LINE);
        }
    }
    _mm256_zeroupper();
}
