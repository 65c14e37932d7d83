//! Data that is not contiguous: where its bytes lie. [`Scattered`](crate::Scattered) makes a span of it.
#![allow(unsafe_code)]

mod runs;

use alloc::sync::Arc;
use alloc::vec::Vec;
use core::ops::Range;

pub use runs::Runs;

/// Runs of bytes in a set order, at offsets from an origin. Its *packed* form is those bytes with
/// no gaps. Repetitions are stored once, and any part is found in logarithmic time.
///
/// Offsets wrap. The constructors return `None` if the size would not fit an `isize`.
#[derive(Clone, Debug)]
pub struct Layout {
    offset: isize,
    size: usize,
    shape: Shape,
}

#[derive(Clone, Debug)]
enum Shape {
    Run,
    Repeat {
        stride: isize,
        item: Arc<Layout>,
    },
    /// Each part, none of them empty, with its place in the packed form.
    List(Arc<[(usize, Layout)]>),
}

impl Layout {
    /// `size` bytes at the origin.
    pub const fn run(size: usize) -> Self {
        Self { offset: 0, size, shape: Shape::Run }
    }

    /// This layout, `by` bytes further from the origin.
    #[must_use]
    pub fn shifted(self, by: isize) -> Self {
        Self { offset: self.offset.wrapping_add(by), ..self }
    }

    /// `count` copies, each `stride` bytes after the one before.
    pub fn repeated(&self, count: usize, stride: isize) -> Option<Self> {
        let size = self.size.checked_mul(count).filter(|&size| size <= isize::MAX as usize)?;
        Some(match self.shape {
            _ if size == 0 => Self::run(0),
            _ if count == 1 => self.clone(),
            Shape::Run if stride == self.size as isize => Self::run(size).shifted(self.offset),
            _ => {
                Self { offset: 0, size, shape: Shape::Repeat { stride, item: self.clone().into() } }
            }
        })
    }

    /// The parts, one after the other in the packed form.
    pub fn joined(parts: impl IntoIterator<Item = Self>) -> Option<Self> {
        let (mut list, mut size) = (Vec::<(usize, Self)>::new(), 0usize);
        for part in parts.into_iter().filter(|part| part.size > 0) {
            let at = size;
            size = size.checked_add(part.size).filter(|&size| size <= isize::MAX as usize)?;
            match list.last_mut() {
                Some((_, last)) if last.is_continued_by(&part) => last.size += part.size,
                _ => list.push((at, part)),
            }
        }
        Some(match list.len() {
            0 | 1 => list.pop().map_or(Self::run(0), |(_, only)| only),
            _ => Self { offset: 0, size, shape: Shape::List(list.into()) },
        })
    }

    /// The number of bytes.
    pub const fn size(&self) -> usize {
        self.size
    }

    /// The offset of its only run, if it has no gaps.
    pub fn as_run(&self) -> Option<isize> {
        matches!(self.shape, Shape::Run).then_some(self.offset)
    }

    fn is_continued_by(&self, next: &Self) -> bool {
        let end = self.as_run().map(|start| start.wrapping_add_unsigned(self.size));
        end.is_some() && end == next.as_run()
    }

    /// Moves the bytes `part` of the packed form to or from `packed`.
    ///
    /// # Safety
    /// `part` is within the size, `packed` is valid for its length, and the runs are valid when
    /// counted from `origin`.
    unsafe fn transfer<const PACK: bool>(
        &self,
        origin: *mut u8,
        part: Range<usize>,
        packed: *mut u8,
    ) {
        let origin = origin.wrapping_offset(self.offset);
        let packed_at = |at: usize| packed.wrapping_add(at - part.start);
        let mut at = part.start;
        // SAFETY: each step stays within one run or item, and within `part`.
        unsafe {
            match &self.shape {
                Shape::Run => move_runs::<PACK>(origin.wrapping_add(at), 0, part.len(), 1, packed),
                Shape::Repeat { stride, item } => {
                    item.transfer_copies::<PACK>(origin, *stride, part, packed);
                }
                Shape::List(list) => {
                    let first = list.partition_point(|(start, item)| start + item.size <= at);
                    for (start, item) in list[first..].iter().take_while(|item| item.0 < part.end) {
                        let end = part.end.min(start + item.size);
                        match item.as_run() {
                            Some(offset) => {
                                let run = origin.wrapping_offset(offset).wrapping_add(at - start);
                                move_runs::<PACK>(run, 0, end - at, 1, packed_at(at));
                            }
                            None => item.transfer::<PACK>(
                                origin,
                                at - start..end - start,
                                packed_at(at),
                            ),
                        }
                        at = end;
                    }
                }
            }
        }
    }

    /// [`transfer`](Self::transfer) for copies of this layout that lie `stride` bytes apart.
    ///
    /// # Safety
    /// As for `transfer`, in each copy that `part` reaches. The layout is not empty.
    pub(crate) unsafe fn transfer_copies<const PACK: bool>(
        &self,
        origin: *mut u8,
        stride: isize,
        part: Range<usize>,
        packed: *mut u8,
    ) {
        let (mut index, mut skip) = (part.start / self.size, part.start % self.size);
        let mut at = part.start;
        while at < part.end {
            let start = origin.wrapping_offset(stride.wrapping_mul(index as isize));
            let (left, packed) = (part.end - at, packed.wrapping_add(at - part.start));
            if let (Some(offset), 0, true) = (self.as_run(), skip, left >= self.size) {
                let (first, count) = (start.wrapping_offset(offset), left / self.size);
                // SAFETY: these copies lie wholly within `part`.
                unsafe { move_runs::<PACK>(first, stride, self.size, count, packed) };
                (index, at) = (index + count, at + count * self.size);
            } else {
                let len = left.min(self.size - skip);
                // SAFETY: these bytes lie within one copy, and within `part`.
                unsafe { self.transfer::<PACK>(start, skip..skip + len, packed) };
                (index, skip, at) = (index + 1, 0, at + len);
            }
        }
    }
}

/// Moves `count` runs of `len` bytes, `stride` apart, to or from `packed`.
///
/// # Safety
/// All those bytes are valid.
#[inline(always)]
unsafe fn move_runs<const PACK: bool>(
    first: *mut u8,
    stride: isize,
    len: usize,
    count: usize,
    packed: *mut u8,
) {
    let one = |index: usize, len: usize| {
        let run = first.wrapping_offset(stride.wrapping_mul(index as isize));
        let packed = packed.wrapping_add(index * len);
        // SAFETY: the caller promises it.
        unsafe { if PACK { packed.copy_from(run, len) } else { run.copy_from(packed, len) } }
    };
    // With a constant length a copy is a move or two, and not a call. A loop around so little is much
    // of the time, so each turn makes four.
    macro_rules! constant {
        ($($len:literal)*) => {
            match len {
                $($len => {
                    for turn in 0..count / 4 {
                        (0..4).for_each(|index| one(4 * turn + index, $len));
                    }
                    (count / 4 * 4..count).for_each(|index| one(index, $len));
                })*
                _ => (0..count).for_each(|index| one(index, len)),
            }
        };
    }
    constant!(1 2 4 8 12 16 24 32);
}
