//! Blocks of the pool that any rank may give back and any may take again.
//!
//! It is a stack without a lock (Treiber, 1986), so a rank that dies in the middle holds up nobody.
#![allow(unsafe_code)]

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use scoll::Result;

use crate::segment::{ALIGN, END, Offset, Segment};

/// The low bits of a head name the top block. The others count its changes, so that a rank which was
/// interrupted does not take a block that has been away and come back for one that never left.
const BLOCK: u64 = END / ALIGN - 1;

/// The blocks of one kind. The first eight bytes of each belong to the list.
pub(crate) struct FreeList<'s> {
    pub(crate) segment: &'s Segment,
    pub(crate) head: &'s AtomicU64,
}

impl FreeList<'_> {
    fn link(&self, block: Offset) -> Result<&AtomicU64> {
        // SAFETY: a block is aligned and stays mapped, and its first word is only used atomically.
        Ok(unsafe { self.segment.at(block)?.cast().as_ref() })
    }

    /// A block as its last user left it, or else a zeroed one of `bytes` bytes.
    pub(crate) fn take(&self, bytes: usize) -> Result<Offset> {
        let mut head = self.head.load(Acquire);
        while head & BLOCK != 0 {
            let block = (head & BLOCK) * ALIGN;
            let next = (head | BLOCK).wrapping_add(1) | self.link(block)?.load(Relaxed);
            match self.head.compare_exchange(head, next, Acquire, Acquire) {
                Ok(_) => return Ok(block),
                Err(newer) => head = newer,
            }
        }
        self.segment.allocate(bytes)
    }

    /// Gives back a block that came from this list, and that the caller has mapped.
    pub(crate) fn give(&self, block: Offset) {
        let Ok(link) = self.link(block) else { return };
        _ = self.head.fetch_update(Release, Relaxed, |head| {
            link.store(head & BLOCK, Relaxed);
            Some((head | BLOCK).wrapping_add(1) | (block / ALIGN))
        });
    }
}

#[test]
fn no_block_is_held_twice_and_none_is_lost() {
    const THREADS: usize = 4;
    let held = std::sync::Mutex::new(std::collections::HashMap::new());
    std::thread::scope(|scope| {
        for segment in Segment::for_each_of(THREADS) {
            let held = &held;
            scope.spawn(move || {
                let list =
                    FreeList { segment: &segment, head: &segment.host().pool.0.free_anchors };
                for _ in 0..5000 {
                    let blocks = [(); 3].map(|()| list.take(128).unwrap());
                    for is_held in [true, false] {
                        let mut held = held.lock().unwrap();
                        assert!(
                            blocks
                                .iter()
                                .all(|&block| held.insert(block, is_held) != Some(is_held))
                        );
                    }
                    blocks.into_iter().for_each(|block| list.give(block));
                }
            });
        }
    });
    assert!(held.into_inner().unwrap().len() <= 3 * THREADS);
}
