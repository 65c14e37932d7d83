//! The operand of a reduction as one run of bytes, and the part of the result that a rank gets.
//! The operand of a reduce-scatter is its blocks, one after the other.

use core::ops::Range;

use super::form::Form;
use super::ring::Operation;
use crate::{Collective, Span, SpanMut};

/// The bytes of the result that fill this rank's output.
#[inline(always)]
pub(super) fn wanted<F: Form>(op: &Operation<'_, F>) -> Range<usize> {
    let (args, len) = (op.args, op.args.output.all.len());
    let start = match op.collective() {
        Collective::Reduce if op.rank() != args.root_rank() => return 0..0,
        Collective::ReduceScatterBlock => op.rank() * len,
        Collective::ReduceScatter => args.input.lengths().take(op.rank()).sum(),
        _ => 0,
    };
    start..start + len
}

/// These bytes of the operand, unless it is a reduce-scatter's listed blocks, which may lie anywhere.
#[inline(always)]
pub(super) fn part<'a, F: Form>(op: &Operation<'a, F>, bytes: Range<usize>) -> Option<Span<'a>> {
    (op.collective() != Collective::ReduceScatter).then(|| op.args.input.all.clip(bytes))
}

/// Copies these bytes of the operand into a claimed room.
#[inline(always)]
pub(super) fn copy_in<F: Form>(op: &Operation<'_, F>, room: SpanMut<'_>, bytes: Range<usize>) {
    match part(op, bytes.clone()) {
        Some(data) => op.copy_in(room, data),
        None => pack(op, room, bytes),
    }
}

#[inline(always)]
fn pack<F: Form>(op: &Operation<'_, F>, room: SpanMut<'_>, bytes: Range<usize>) {
    let mut start = 0;
    for block in (0..op.size()).map(|rank| op.args.input.block(rank)) {
        let (of_block, of_room) = overlap(&(start..start + block.len()), &bytes);
        op.copy_in(room.clip(of_room), block.clip(of_block));
        start += block.len();
    }
}

/// The bytes that two ranges share, counted from the start of the one and of the other.
#[inline(always)]
pub(super) fn overlap(one: &Range<usize>, other: &Range<usize>) -> (Range<usize>, Range<usize>) {
    let start = one.start.max(other.start);
    let end = one.end.min(other.end).max(start);
    (start - one.start..end - one.start, start - other.start..end - other.start)
}
