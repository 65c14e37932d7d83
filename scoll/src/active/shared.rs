//! The `shared` component: collectives among PEs that map each other's memory.
//!
//! Short data travels in a note, so the call is one exchange. For longer data the notes say where
//! the buffers are; the members then work on each other's buffers in place, and a second exchange
//! frees them. No buffer is touched before its owner has entered the call or after it has left,
//! and the sync array is not touched at all.

use core::ops::Range;

use scoll_op_kernels::Kernel;
use scoll_topo::pattern::{Ring, doublings};

use super::board::{Board, NOTE_BYTES, Neighbour};
use super::call::check_room;
use super::table::set_component;
use super::{Buffer, Result, SetCall, SetContext, SetFacts, SetModule, Slot, Strides};
use crate::logging::ALGORITHM;
use crate::{Span, SpanMut, verbose};

set_component!(SHARED: Shared, "shared", 85, |facts| facts.board.is_some());

/// Up to this size, a barrier is one note to every other member.
const FLAT_BARRIER: usize = 4;
/// From this length on, the root of a broadcast writes a share of each target itself.
const ROOT_HELPS: usize = 8 << 10;
/// Up to this many bytes in all sources, each member reduces everything for itself.
const REDUCED_BY_ALL: usize = 16 << 10;
/// A piece of a result is still in the nearest cache when it is handed on.
const PIECE: usize = 16 << 10;
const LINE: usize = 64;

// SAFETY: it moves data by `OneSided` and by the call's kernel. Its board is no symmetric memory.
#[allow(unsafe_code)]
unsafe impl SetModule for Shared {
    fn provides(&self, facts: &SetFacts, slot: Slot) -> bool {
        facts.forced.get(slot).is_none()
    }

    fn run(&self, cx: &SetContext<'_>, call: &SetCall<'_>) -> Result<usize> {
        verbose!(ALGORITHM, "{} runs in shared memory", call.slot().name());
        let board = Board::new(cx, call.signature())?;
        match *call {
            SetCall::Barrier | SetCall::Sync => board.barrier(),
            SetCall::Broadcast { target, source, root, writes_root } => {
                board.broadcast(target.clip(0..source.len), source, root, writes_root)
            }
            SetCall::Fcollect { target, source } => board.fcollect(target, source),
            SetCall::Collect { target, source } => return board.collect(target, source),
            SetCall::Reduce { target, source, kernel } => {
                board.reduce(target.clip(0..source.len), source, kernel)
            }
            SetCall::Alltoall { target, source, count, by } => {
                board.alltoall(target, source, count, by)
            }
        }
        .map(|()| 0)
    }
}

/// A note that says where a member's buffers are.
fn places(target: Buffer, source: Buffer) -> [usize; 4] {
    [target.at, target.len, source.at, source.len]
}

impl<'a> Neighbour<'a, '_> {
    /// Its target and source, by its next note.
    #[inline(always)]
    fn buffers(&self) -> Result<(SpanMut<'a>, Span<'a>)> {
        let [target, target_len, source, source_len] = self.peek()?.read(0);
        let span = |at, len| self.memory.clip(Buffer { at, len }.range());
        Ok((span(target, target_len), *span(source, source_len)))
    }
}

impl<'a> Board<'a, '_> {
    #[inline(always)]
    fn each(&self, mut visit: impl FnMut(usize, Neighbour<'a, '_>) -> Result<()>) -> Result<()> {
        for index in Ring::new(self.cx.size()).others(self.cx.index) {
            visit(index, self.neighbour(index)?)?;
        }
        Ok(())
    }

    fn tell_all(&self, bytes: Span<'_>) -> Result<()> {
        self.each(|_, other| other.send(bytes))
    }

    fn hear_all(&self) -> Result<()> {
        self.each(|_, other| other.hear())
    }

    /// Tells the others that the caller has finished with their buffers.
    fn let_go(&self) -> Result<()> {
        self.each(|_, other| {
            other.hear()?;
            other.send(Span::EMPTY)
        })
    }

    fn barrier(&self) -> Result<()> {
        let (index, size) = (self.cx.index, self.cx.size());
        if size <= FLAT_BARRIER {
            return self.tell_all(Span::EMPTY).and_then(|()| self.hear_all());
        }
        doublings(size).try_for_each(|distance| {
            self.neighbour(Ring::new(size).ahead(index, distance))?.send(Span::EMPTY)?;
            self.neighbour(Ring::new(size).behind(index, distance))?.hear()
        })
    }

    fn broadcast(
        &self,
        target: Buffer,
        source: Buffer,
        root: usize,
        writes_root: bool,
    ) -> Result<()> {
        let (cx, len, note) = (self.cx, source.len, places(target, source));
        let (target, source) = (cx.local(target), *cx.local(source));
        let pulled = if len < ROOT_HELPS { len } else { (len - len / cx.size()) / LINE * LINE };
        if cx.index != root {
            let root = self.neighbour(root)?;
            if len <= NOTE_BYTES {
                cx.memory.copy(target, root.peek()?);
                return root.hear();
            }
            if pulled < len {
                root.send(Span::new(&note))?;
            }
            cx.memory.copy(target.clip(0..pulled), root.buffers()?.1);
            root.dismiss();
            root.send(Span::EMPTY)?;
            return if pulled < len { root.hear() } else { Ok(()) };
        }
        self.tell_all(if len <= NOTE_BYTES { source } else { Span::new(&note) })?;
        if pulled < len {
            self.each(|_, other| {
                cx.memory.copy(other.buffers()?.0.clip(pulled..len), source.clip(pulled..len));
                other.dismiss();
                other.send(Span::EMPTY)
            })?;
        }
        // A target that overlaps the source can be written only once all have read that.
        let (own, overlaps) =
            (target.clip(0..if writes_root { len } else { 0 }), target.overlaps(source));
        if !overlaps {
            cx.memory.copy(own, source);
        }
        if len > NOTE_BYTES {
            self.hear_all()?;
        }
        if overlaps {
            cx.memory.copy(own, source);
        }
        Ok(())
    }

    fn fcollect(&self, target: Buffer, source: Buffer) -> Result<()> {
        let (cx, len) = (self.cx, source.len);
        let block = |index: usize| target.clip(index * len..(index + 1) * len);
        let (own, data) = (block(cx.index), *cx.local(source));
        if len <= NOTE_BYTES {
            self.tell_all(data)?;
            cx.memory.copy(cx.local(own), data);
            return self.each(|index, other| {
                cx.memory.copy(cx.local(block(index)), other.peek()?);
                other.dismiss();
                Ok(())
            });
        }
        // A source that other blocks will overwrite moves to its place first.
        let source = if source.overlaps(target.clip(0..len * cx.size())) { own } else { source };
        if source == own {
            cx.memory.copy(cx.local(own), data);
        }
        self.tell_all(Span::new(&places(target, source)))?;
        cx.memory.copy(cx.local(own), *cx.local(source));
        self.each(|index, other| {
            other.buffers().map(|theirs| cx.memory.copy(cx.local(block(index)), theirs.1))
        })?;
        self.let_go().and_then(|()| self.hear_all())
    }

    fn collect(&self, target: Buffer, source: Buffer) -> Result<usize> {
        let (cx, mut total) = (self.cx, 0);
        self.tell_all(Span::new(&places(target, source)))?;
        for index in 0..cx.size() {
            let block = if index == cx.index {
                *cx.local(source)
            } else {
                self.neighbour(index)?.buffers()?.1
            };
            cx.memory.copy(cx.local(target.clip(total..total + block.len())), block);
            total += block.len();
        }
        self.let_go().and_then(|()| self.hear_all())?;
        check_room("the target", target, total).map(|()| total)
    }

    fn reduce(&self, target: Buffer, source: Buffer, kernel: Kernel<'_>) -> Result<()> {
        let (cx, len) = (self.cx, source.len);
        let (out, own, is_short) = (cx.local(target), *cx.local(source), len <= NOTE_BYTES);
        let pieces = |range| cx.pieces(range, kernel, cx.fold_rooms(), PIECE);
        let reduce = |piece: Range<usize>| {
            cx.fold(kernel, out.clip(piece.clone()), &|index, _| {
                let whole = match index == cx.index {
                    true => own,
                    false if is_short => self.neighbour(index)?.peek()?,
                    false => self.neighbour(index)?.buffers()?.1,
                };
                Ok(whole.clip(piece.clone()))
            })
        };
        let mut whole = pieces(0..len)?;
        if is_short {
            self.tell_all(own)?;
            return whole.try_for_each(reduce).and_then(|()| self.hear_all());
        }
        self.tell_all(Span::new(&places(target, source)))?;
        let mut is_in_place = target.at == source.at;
        self.each(|_, other| {
            other.buffers().map(|(target, source)| is_in_place |= target.overlaps(source))
        })?;
        if !is_in_place && len.saturating_mul(cx.size()) <= REDUCED_BY_ALL {
            whole.try_for_each(reduce)?;
        } else {
            // Each member alone reads and writes its share of all buffers, so in place is safe.
            let unit = LINE.next_multiple_of(kernel.element_size());
            let share = len.div_ceil(cx.size()).next_multiple_of(unit);
            for piece in pieces(len.min(cx.index * share)..len.min((cx.index + 1) * share))? {
                reduce(piece.clone())?;
                let result = *out.clip(piece.clone());
                self.each(|_, other| {
                    other
                        .buffers()
                        .map(|theirs| cx.memory.copy(theirs.0.clip(piece.clone()), result))
                })?;
            }
        }
        self.let_go().and_then(|()| self.hear_all())
    }

    fn alltoall(&self, target: Buffer, source: Buffer, count: usize, by: Strides) -> Result<()> {
        let (cx, len) = (self.cx, count * by.element);
        let is_dense = (by.source, by.target) == (by.element, by.element);
        let block =
            |source: Span<'a>, index: usize| source.clip(index * count * by.source..usize::MAX);
        let place = |index: usize, block: Span<'_>| {
            let room = cx.local(target.clip(index * count * by.target..usize::MAX));
            if is_dense {
                cx.memory.copy(room.clip(0..len), block)
            } else {
                by.elements(room, block, count).for_each(|(to, from)| cx.memory.copy(to, from))
            }
        };
        let own = *cx.local(source);
        if is_dense && len <= NOTE_BYTES {
            self.each(|index, other| other.send(block(own, index).clip(0..len)))?;
            place(cx.index, block(own, cx.index));
            return self.each(|index, other| {
                place(index, other.peek()?);
                other.dismiss();
                Ok(())
            });
        }
        self.tell_all(Span::new(&places(target, source)))?;
        place(cx.index, block(own, cx.index));
        self.each(|index, other| {
            other.buffers().map(|theirs| place(index, block(theirs.1, cx.index)))
        })?;
        self.let_go().and_then(|()| self.hear_all())
    }
}
