//! Which bytes of the heap are in use. The books are private, and the same on all PEs since all
//! make the same calls.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::ops::Range;

/// Blocks start on cache lines, so that two never share one.
pub(super) const UNIT: usize = 64;

#[derive(Default)]
pub(super) struct Allocator {
    /// The length of each gap by its start, and the two the other way round.
    gaps: BTreeMap<usize, usize>,
    by_length: BTreeSet<(usize, usize)>,
    blocks: HashMap<usize, usize>,
    /// No byte from here on has been in a block, so all are zero.
    pub(super) untouched: usize,
}

impl Allocator {
    pub(super) fn new(bytes: usize) -> Self {
        let mut allocator = Self::default();
        allocator.add_gap(0..bytes);
        allocator
    }

    fn add_gap(&mut self, gap: Range<usize>) {
        if !gap.is_empty() {
            self.gaps.insert(gap.start, gap.len());
            self.by_length.insert((gap.len(), gap.start));
        }
    }

    fn remove_gap(&mut self, start: usize) -> Option<Range<usize>> {
        let len = self.gaps.remove(&start)?;
        self.by_length.remove(&(len, start));
        Some(start..start + len)
    }

    /// Makes a block at `at`, if that much is free there.
    fn claim(&mut self, at: usize, len: usize) -> Option<usize> {
        let (&start, &room) = self.gaps.range(..=at).next_back()?;
        let end = at.checked_add(len).filter(|&end| end <= start + room)?;
        self.remove_gap(start);
        self.add_gap(start..at);
        self.add_gap(end..start + room);
        self.blocks.insert(at, len);
        self.untouched = self.untouched.max(end);
        Some(at)
    }

    /// Takes from the shortest gap that will do.
    pub(super) fn allocate(&mut self, len: usize, alignment: usize) -> Option<usize> {
        let len = len.max(1).checked_next_multiple_of(UNIT)?;
        let at = self.by_length.range((len, 0)..).find_map(|&(room, start)| {
            Some(start.next_multiple_of(alignment)).filter(|at| at - start <= room - len)
        })?;
        self.claim(at, len)
    }

    /// The length of the block that starts at `at`, if one does.
    pub(super) fn len_of(&self, at: usize) -> Option<usize> {
        self.blocks.get(&at).copied()
    }

    pub(super) fn free(&mut self, at: usize) -> Option<usize> {
        let len = self.blocks.remove(&at)?;
        let before = self.gaps.range(..at).next_back().filter(|(start, room)| *start + *room == at);
        let start = before.map_or(at, |(&start, _)| start);
        self.remove_gap(start);
        let end = self.remove_gap(at + len).map_or(at + len, |after| after.end);
        self.add_gap(start..end);
        Some(len)
    }

    /// Where the block is now, which may overlap where it was. With no room it stays as it is.
    pub(super) fn resize(&mut self, at: usize, len: usize) -> Option<usize> {
        let len = len.max(1).checked_next_multiple_of(UNIT)?;
        let old = self.free(at)?;
        let moved = self.claim(at, len).or_else(|| self.allocate(len, UNIT));
        if moved.is_none() {
            self.claim(at, old);
        }
        moved
    }

    pub(super) fn longest_gap(&self) -> usize {
        self.by_length.last().map_or(0, |gap| gap.0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn blocks_never_overlap_and_all_comes_back() {
        const BYTES: usize = 1 << 14;
        let (mut random, mut allocator) = (fastrand::Rng::with_seed(7), Allocator::new(BYTES));
        let (mut live, mut refusals) = (Vec::<Range<usize>>::new(), 0);
        for _ in 0..5000 {
            let (len, alignment) = (random.usize(1..2000), 1 << random.u32(0..11));
            let old = (!live.is_empty() && random.bool())
                .then(|| live.swap_remove(random.usize(..live.len())));
            let block = match old {
                Some(old) if random.bool() => allocator.free(old.start).and(None),
                Some(old) => allocator.resize(old.start, len).map(|at| at..at + len).or(Some(old)),
                None => {
                    let at = allocator.allocate(len, alignment);
                    refusals += usize::from(at.is_none());
                    at.inspect(|at| assert_eq!(at % alignment, 0)).map(|at| at..at + len)
                }
            };
            if let Some(block) = block {
                let is_apart =
                    |other: &Range<usize>| other.end <= block.start || block.end <= other.start;
                assert!(block.end <= BYTES && live.iter().all(is_apart));
                live.push(block);
            }
        }
        assert!(refusals > 0 && live.iter().all(|block| allocator.free(block.start).is_some()));
        assert_eq!(
            (allocator.allocate(usize::MAX, 1), allocator.allocate(BYTES, 1)),
            (None, Some(0))
        );
    }
}
