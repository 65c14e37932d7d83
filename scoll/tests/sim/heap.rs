//! Lanes on the heap, for ranks that are all in one process.

use std::alloc::{Layout, alloc_zeroed, dealloc};
use std::cell::{Cell, RefCell};
use std::collections::BTreeSet;
use std::ops::Range;
use std::ptr::{NonNull, with_exposed_provenance};

use scoll::shared::{Board, Lane, Pace, Place, Puller, Region, ShortCopy};
use scoll::{Span, SpanMut};

use crate::job::{Job, framework};
use crate::network::Links;

pub(crate) struct Heap {
    lanes: Vec<Lane>,
    layout: Layout,
    chunk_bytes: usize,
    crowded: bool,
    /// It changes at each measurement.
    far: Cell<bool>,
    pub(crate) longest_traded: usize,
    pub(crate) trades_slots: bool,
    /// How often a rank has held off or looked again at a traded slot.
    pub(crate) pauses: Cell<usize>,
    /// The posts that went into the lane's own chunks, and into traded ones.
    pub(crate) staged: [Cell<usize>; 2],
    pub(crate) handed_back: Cell<usize>,
    pub(crate) pushed_out: Cell<usize>,
    pub(crate) rotates_posts: bool,
    /// Where staged posts have lain: in the lane's own chunks, and in traded ones.
    pub(crate) places: [RefCell<BTreeSet<usize>>; 2],
    pub(crate) puller: Option<Reader>,
    /// How many of the next ranks to ask are told to interleave.
    pub(crate) interleaving: Cell<usize>,
    /// How often one, two and three copies were made at once.
    pub(crate) interleaved: [Cell<usize>; 3],
    pub(crate) uncacheable_bytes: usize,
    /// The parts that have been streamed, if any are to be.
    pub(crate) streamed: Option<Cell<usize>>,
    pub(crate) has_short_copy: bool,
}

/// All ranks are in one process, so it only copies. On its clock only staging takes time.
#[derive(Default)]
pub(crate) struct Reader {
    /// One pull in so many is refused, or none if it is 0,
    pub(crate) refuses: usize,
    /// once there have been this many.
    pub(crate) served_first: usize,
    pub(crate) pulls: Cell<usize>,
    pub(crate) clock: Cell<u64>,
}

// SAFETY: it copies the bytes at the address.
unsafe impl Puller for Reader {
    fn name(&self) -> [u64; 3] {
        [0; 3]
    }

    fn pull(&self, _: [u64; 3], address: usize, output: SpanMut<'_>) -> bool {
        self.pulls.set(self.pulls.get() + 1);
        let is_served =
            self.pulls.get() <= self.served_first || !self.pulls.get().is_multiple_of(self.refuses);
        // A refusal may come halfway.
        let len = if is_served { output.len() } else { output.len() / 2 };
        // SAFETY: the tests keep every buffer until all ranks have ended the call.
        output.copy_from(unsafe { Span::from_raw(with_exposed_provenance(address), len) });
        is_served
    }

    fn now(&self) -> u64 {
        self.clock.get()
    }
}

impl Heap {
    pub(crate) fn new(size: usize, chunk_bytes: usize, crowded: bool) -> Self {
        let layout = Layout::from_size_align(
            size_of::<Board>() + Lane::CHUNKS * chunk_bytes,
            align_of::<Board>(),
        )
        .unwrap();
        // SAFETY: the layout is not empty, and has room for the chunks after the board.
        let lane = |_| unsafe {
            let start = NonNull::new(alloc_zeroed(layout)).unwrap();
            Lane { board: start.cast(), chunks: start.add(size_of::<Board>()) }
        };
        Self {
            lanes: (0..size).map(lane).collect(),
            layout,
            chunk_bytes,
            crowded,
            far: Cell::new(true),
            longest_traded: 0,
            trades_slots: true,
            pauses: Cell::new(0),
            staged: Default::default(),
            handed_back: Cell::new(0),
            pushed_out: Cell::new(0),
            rotates_posts: false,
            places: Default::default(),
            puller: None,
            interleaving: Cell::new(0),
            interleaved: Default::default(),
            uncacheable_bytes: usize::MAX,
            streamed: None,
            has_short_copy: false,
        }
    }
}

impl Drop for Heap {
    fn drop(&mut self) {
        // SAFETY: they were allocated with this layout.
        self.lanes
            .iter()
            .for_each(|lane| unsafe { dealloc(lane.board.as_ptr().cast(), self.layout) });
    }
}

// SAFETY: the lanes are zeroed, and each test uses them for one set of teams.
unsafe impl Region for Heap {
    fn lanes(&self) -> &[Lane] {
        &self.lanes
    }

    fn chunk_bytes(&self) -> usize {
        self.chunk_bytes
    }

    /// Caches of an awkward size, on nodes that alternate, in teams of every other size.
    fn place(&self, rank: usize) -> Place {
        match self.lanes.len() / 2 % 2 {
            0 => Place::new(rank as u32 % 2, rank as u32 / 6),
            _ => Place::default(),
        }
    }

    fn peers_are_far(&self, load: &dyn Fn()) -> bool {
        load();
        self.far.replace(!self.far.get())
    }

    fn is_crowded(&self) -> bool {
        self.crowded
    }

    fn longest_traded(&self) -> usize {
        self.longest_traded
    }

    fn rotates_posts(&self) -> bool {
        self.rotates_posts
    }

    fn trades_slots(&self) -> bool {
        self.trades_slots
    }

    fn paces(&self) -> [Pace; 2] {
        [false, true].map(|is_far| Pace {
            minds_one_line: is_far,
            fences_between: [u8::from(!is_far); 2],
            ..Pace::default()
        })
    }

    fn pause(&self, _: usize) {
        self.pauses.update(|pauses| pauses + 1);
    }

    fn short_copy(&self) -> Option<ShortCopy> {
        self.has_short_copy.then_some(|to, from| to.copy_from(from))
    }

    fn hands_back(&self) -> bool {
        true
    }

    unsafe fn hand_back(&self, _: Span<'_>) {
        self.handed_back.update(|posts| posts + 1);
    }

    fn folds_halves(&self) -> bool {
        true
    }

    fn uncacheable_bytes(&self) -> usize {
        self.uncacheable_bytes
    }

    fn streams_sums(&self) -> bool {
        self.streamed.is_some()
    }

    fn stream<'a>(
        &self,
        output: SpanMut<'_>,
        element: usize,
        make: &dyn Fn(Range<usize>) -> Span<'a>,
    ) {
        for start in (0..output.len()).step_by(7 * element).rev() {
            let part = start..output.len().min(start + 7 * element);
            output.clip(part.clone()).copy_from(make(part));
            self.streamed.as_ref().unwrap().update(|parts| parts + 1);
        }
    }

    fn interleaved_from(&self) -> [usize; 2] {
        let left = self.interleaving.replace(self.interleaving.get().saturating_sub(1));
        [if left > 0 { 0 } else { usize::MAX }; 2]
    }

    fn interleave(&self, copies: &[(SpanMut<'_>, Span<'_>)], _: bool) {
        self.interleaved[copies.len() - 1].update(|times| times + 1);
        for (index, &(to, from)) in copies.iter().enumerate() {
            assert!(copies.iter().all(|other| !to.overlaps(other.1)));
            assert!(copies[..index].iter().all(|other| !to.overlaps(*other.0)));
            to.copy_from(from);
        }
    }

    fn push_out(&self) {
        self.pushed_out.update(|posts| posts + 1);
    }

    fn puller(&self) -> Option<&dyn Puller> {
        Some(self.puller.as_ref()?)
    }

    fn stage(&self, chunk: SpanMut<'_>, data: Span<'_>, is_traded: bool) {
        self.staged[usize::from(is_traded)].update(|posts| posts + 1);
        self.places[usize::from(is_traded)].borrow_mut().insert(chunk.as_ptr().addr());
        self.puller.iter().for_each(|puller| puller.clock.update(|time| time + 1000));
        chunk.copy_from(data);
    }
}

/// With no component under `shared`, nothing can fall back unseen.
pub(crate) fn with_job<R>(
    size: usize,
    chunk_bytes: usize,
    list: &str,
    body: impl FnOnce(Job<'_>) -> R,
) -> R {
    with_job_on(&Heap::new(size, chunk_bytes, size % 2 == 1), list, body)
}

pub(crate) fn with_job_on<R>(heap: &Heap, list: &str, body: impl FnOnce(Job<'_>) -> R) -> R {
    let (framework, size) = (framework(list), heap.lanes.len());
    body(Job {
        region: Some(heap),
        scratch_bytes: 16 << 10,
        ..Job::new(&framework, size, Links::seeded(size))
    })
}
