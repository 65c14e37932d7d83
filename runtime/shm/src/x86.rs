//! The loops of [`copy`](super::copy), for x86-64.
#![allow(unsafe_code)]

use std::arch::asm;
use std::arch::x86_64::_mm_sfence;

use scoll::shared::prefetch;

use super::copy::{LONG_COPY, Stores};

pub(super) const LINE: usize = 64;
const PAGE: usize = 4096;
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

/// The same for a line that is aligned in its target, with the instruction for these stores.
macro_rules! move_whole_line {
    ($stores:expr, $to:expr, $from:expr, $at:expr) => {
        if $stores == Stores::Streaming as u8 {
            move_line!("vmovntdq", $to, $from, $at)
        } else {
            move_line!("vmovdqa", $to, $from, $at)
        }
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

/// Asks for the lines that these stores will need at `at`.
#[inline(always)]
fn ask_for(stores: u8, to: usize, from: usize, at: usize, source_is_here: bool) {
    let is = |kind: Stores| stores == kind as u8;
    // SAFETY: a prefetch does nothing to the program's state, at any address.
    unsafe {
        if !source_is_here {
            ask!("prefetcht0", from, at)
        }
        if is(Stores::Claiming) {
            ask!("prefetchw", to, at);
        }
    }
}

/// The function for these stores, which may take both halves of a long copy at once.
#[inline]
pub(super) fn copier<const HALVES: bool>(stores: Stores) -> unsafe fn(*mut u8, *const u8, usize) {
    match stores {
        Stores::Plain => copy::<{ Stores::Plain as u8 }, HALVES>,
        Stores::Claiming => copy::<{ Stores::Claiming as u8 }, HALVES>,
        Stores::Streaming => copy::<{ Stores::Streaming as u8 }, HALVES>,
        Stores::String | Stores::Library => copy_string,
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
/// The CPU has AVX2. Both are valid for `len` bytes, at least a line, and do not overlap.
#[target_feature(enable = "avx2")]
unsafe fn copy<const STORES: u8, const HALVES: bool>(to: *mut u8, from: *const u8, len: usize) {
    let is = |stores: Stores| STORES == stores as u8;
    // What a short copy sends has only just been written.
    let source_is_here = is(Stores::Claiming) && len <= LONG_COPY;
    let head = to.addr().wrapping_neg() % LINE;
    let end = head + (len - head) / LINE * LINE;
    let (half, ahead) = match HALVES {
        true => (half_of(end - head), HALVES_AHEAD),
        false => (0, scoll::shared::tune(13, 4096)),
    };
    // SAFETY: every line lies within `len`, and those from `head` on are aligned in `to`.
    unsafe {
        let ask_for = |offset: usize, at: usize| {
            ask_for(STORES, to.addr() + offset, from.addr() + offset, at, source_is_here)
        };
        let whole_line = |offset: usize, at: usize| {
            move_whole_line!(STORES, to.add(offset), from.add(offset), at)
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
