//! What a module is given to run a call.

use core::ops::Range;

use scoll_op_kernels::Kernel;
use scoll_topo::pattern::{doublings, reduction_split};

use super::{SetFacts, Table};
use crate::active::{Buffer, OneSided, Result, SetCall, SyncArray};
use crate::{Error, Span, SpanMut};

/// What a module has to run a call with. The call has been checked, and has something to do.
#[derive(Clone, Copy)]
#[non_exhaustive]
pub struct SetContext<'a> {
    /// The job's symmetric memory.
    pub memory: &'a dyn OneSided,
    /// The set.
    pub facts: &'a SetFacts,
    /// The caller's index in it.
    pub index: usize,
    /// The words to signal through.
    pub sync: SyncArray,
    /// Private memory, for reductions.
    pub scratch: SpanMut<'a>,
    pub(in crate::active) own: SpanMut<'a>,
    pub(super) table: &'a Table,
    pub(super) level: usize,
}

impl<'a> SetContext<'a> {
    /// Hands the call to the next module down that fills its slot.
    #[inline]
    pub fn pass_down(&self, call: &SetCall<'_>) -> Result<usize> {
        let (level, module) = self.table.under(self.level, call.slot())?;
        module.run(&Self { level, ..*self }, call)
    }

    /// The caller's own bytes of a buffer.
    #[inline]
    pub fn local(&self, buffer: Buffer) -> SpanMut<'a> {
        self.own.clip(buffer.range())
    }

    #[inline]
    pub(in crate::active) fn size(&self) -> usize {
        self.facts.set.size()
    }

    #[inline]
    pub(in crate::active) fn pe(&self, index: usize) -> usize {
        self.facts.set.member(index)
    }

    /// Cuts `range` into pieces of whole elements, of at most `most` bytes, of which `rooms` fit
    /// the scratch memory.
    #[inline]
    pub(in crate::active) fn pieces(
        &self,
        range: Range<usize>,
        kernel: Kernel<'_>,
        rooms: usize,
        most: usize,
    ) -> Result<impl Iterator<Item = Range<usize>> + use<>> {
        let (element, end) = (kernel.element_size(), range.end);
        let step = match range.len() {
            len if len <= most && len * rooms <= self.scratch.len() => len.max(1),
            _ => (self.scratch.len() / rooms).min(most.max(element)) / element * element,
        };
        if step == 0 {
            let limit = self.scratch.len() / rooms;
            return Err(Error::Capacity {
                what: "bytes in an element for the scratch memory",
                limit,
            }
            .into());
        }
        let starts = core::iter::successors(Some(range.start), move |start| Some(start + step));
        Ok(starts
            .take_while(move |&start| start < end)
            .map(move |start| start..end.min(start + step)))
    }

    /// The rooms that [`fold`](Self::fold) needs.
    #[inline]
    pub(in crate::active) fn fold_rooms(&self) -> usize {
        2 * doublings(self.size()).len().max(1)
    }

    /// Reduces one operand of each member along the one tree, `((0+1)+(2+3))+4`. `operand` finds
    /// a member's, and may fetch it into the room that it is lent. Only the last step writes `out`.
    #[inline]
    pub(in crate::active) fn fold(
        &self,
        kernel: Kernel<'_>,
        out: SpanMut<'a>,
        operand: &impl Fn(usize, SpanMut<'a>) -> Result<Span<'a>>,
    ) -> Result<()> {
        let result = fold(kernel, 0..self.size(), out, self.scratch, operand)?;
        if !result.starts_at(*out) {
            self.memory.copy(out, result);
        }
        Ok(())
    }
}

fn fold<'a>(
    kernel: Kernel<'_>,
    members: Range<usize>,
    out: SpanMut<'a>,
    scratch: SpanMut<'a>,
    operand: &impl Fn(usize, SpanMut<'a>) -> Result<Span<'a>>,
) -> Result<Span<'a>> {
    let (middle, len) = (members.start + reduction_split(members.len()), out.len());
    let side = |members: Range<usize>, room| match members.len() {
        1 => operand(members.start, room),
        _ => fold(kernel, members, room, scratch.clip(2 * len..usize::MAX), operand),
    };
    if members.len() == 1 {
        return side(members, out);
    }
    let left = side(members.start..middle, scratch.clip(0..len))?;
    kernel.apply(left, side(middle..members.end, scratch.clip(len..2 * len))?, out);
    Ok(*out)
}
