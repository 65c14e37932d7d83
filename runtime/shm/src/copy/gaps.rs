//! Packs and unpacks data with gaps.

use scoll::shared::prefetch;
use scoll::{Span, SpanMut};

use super::LINE;

const PIECE: usize = 4 << 10;

/// The loops for gaps are too slow to overlap the cache misses on the contiguous side by themselves.
/// So the copy goes in pieces, each of which first asks for the lines of the next.
#[inline(never)]
pub(super) fn copy(to: SpanMut<'_>, from: Span<'_>) {
    let len = to.len().min(from.len());
    let ask = |start: usize| {
        let lines = (start..len.min(start + PIECE)).step_by(LINE);
        if to.is_contiguous() {
            lines.for_each(|at| prefetch::to_write(to.as_ptr().wrapping_add(at)));
        } else if from.is_contiguous() {
            lines.for_each(|at| prefetch::to_read(from.as_ptr().wrapping_add(at)));
        }
    };
    ask(0);
    for at in (0..len).step_by(PIECE) {
        ask(at + PIECE);
        to.clip(at..at + PIECE).copy_from(from.clip(at..at + PIECE));
    }
}
