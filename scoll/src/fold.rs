//! Reduces operands that come in rank order along the one tree: `((0+1)+(2+3))+4`.

use core::iter::successors;

use heapless::Vec;
use scoll_op_kernels::Kernel;

use crate::{Group, Span, SpanMut};

const MAX_DEPTH: usize = Group::MAX_SIZE.ilog2() as usize + 1;
/// Of so many operands, a whole level of the tree fits in its [buffers](Fold::buffers).
pub(crate) const FEW: usize = 8;

/// The last ranks of the whole subtrees that cover all below `rank`, from the nearest on.
pub(crate) fn subtrees_below(rank: usize) -> impl Iterator<Item = usize> {
    successors(rank.checked_sub(1), |&nearer| (nearer & (nearer + 1)).checked_sub(1))
}

/// A binary counter of finished subtrees: two of one height merge as soon as both are there, and
/// what is left at the end merges from the right.
pub(crate) struct Fold<'a> {
    kernel: Option<Kernel<'a>>,
    scratch: SpanMut<'a>,
    out: SpanMut<'a>,
    pushed: usize,
    count: usize,
    subtrees: Vec<Span<'a>, MAX_DEPTH>,
}

impl<'a> Fold<'a> {
    /// The buffers of scratch memory that `count` operands need, each as long as the output.
    #[inline]
    pub(crate) const fn buffers(count: usize) -> usize {
        count.ilog2() as usize + 1
    }

    /// Only the last step writes `out`, so it may be one of the `count` operands.
    #[inline(always)]
    pub(crate) fn new(
        kernel: Option<Kernel<'a>>,
        scratch: SpanMut<'a>,
        count: usize,
        out: SpanMut<'a>,
    ) -> Self {
        Self { kernel, scratch, out, pushed: 0, count, subtrees: Vec::new() }
    }

    /// Where the next operand may be received.
    #[inline(always)]
    pub(crate) fn room(&self) -> SpanMut<'a> {
        if self.count == 1 {
            return self.out;
        }
        let start = self.subtrees.len() * self.out.len();
        self.scratch.clip(start..start + self.out.len())
    }

    pub(crate) fn push(&mut self, mut operand: Span<'a>) {
        self.pushed += 1;
        let last = self.pushed == self.count;
        let merges = if last { self.subtrees.len() } else { self.pushed.trailing_zeros() as usize };
        for _ in 0..merges {
            let Some(left) = self.subtrees.pop() else { break };
            let merged = if last && self.subtrees.is_empty() { self.out } else { self.room() };
            combine(self.kernel, left, operand, merged);
            operand = *merged;
        }
        if last {
            self.out.copy_from(operand);
        } else {
            // There is room for a subtree of every height.
            _ = self.subtrees.push(operand);
        }
    }
}

/// `out = left op right`, if the call has an operator.
#[inline(always)]
pub(crate) fn combine(
    kernel: Option<Kernel<'_>>,
    left: Span<'_>,
    right: Span<'_>,
    out: SpanMut<'_>,
) {
    if let Some(kernel) = kernel {
        kernel.apply(left, right, out);
    }
}

/// Reduces `count` operands that are all at hand. With none, `out` is left as it is.
#[inline(always)]
pub(crate) fn fold<'a>(
    kernel: Option<Kernel<'a>>,
    scratch: SpanMut<'a>,
    count: usize,
    out: SpanMut<'a>,
    operand: impl Fn(usize) -> Span<'a>,
) {
    match count {
        0 => {}
        1 => out.copy_from(operand(0)),
        2 => combine(kernel, operand(0), operand(1), out),
        3..=FEW => fold_few(kernel, scratch, &mut listed(count, operand)[..count], out),
        _ => {
            let mut fold = Fold::new(kernel, scratch, count, out);
            for index in 0..count {
                fold.push(operand(index));
            }
        }
    }
}

/// The first `count` places hold the operands, which are [`FEW`] at most.
#[inline(always)]
pub(crate) fn listed<'a>(count: usize, operand: impl Fn(usize) -> Span<'a>) -> [Span<'a>; FEW] {
    let mut operands = [Span::EMPTY; FEW];
    for (index, place) in operands[..count].iter_mut().enumerate() {
        *place = operand(index);
    }
    operands
}

/// Goes up the same tree level by level, which takes fewer instructions than a [`Fold`].
#[inline(never)]
fn fold_few<'a>(
    kernel: Option<Kernel<'a>>,
    scratch: SpanMut<'a>,
    mut level: &mut [Span<'a>],
    out: SpanMut<'a>,
) {
    let Some(kernel) = kernel else { return };
    while level.len() > 2 {
        let (nodes, mut rooms) = (level.len(), scratch);
        for pair in 0..nodes / 2 {
            let room = rooms.clip(0..out.len());
            kernel.apply(level[2 * pair], level[2 * pair + 1], room);
            (level[pair], rooms) = (*room, rooms.clip(room.len()..usize::MAX));
        }
        level[nodes / 2] = level[nodes - 1];
        level = &mut level[..nodes.div_ceil(2)];
    }
    kernel.apply(level[0], level[1], out);
}
