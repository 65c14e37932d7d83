//! The layout of a lane, and the trait through which a host lends the lanes of a team.
#![allow(unsafe_code)]

use core::cell::UnsafeCell;
use core::ops::Range;
use core::ptr::NonNull;
use core::sync::atomic::AtomicU32;

use super::Puller;
use super::lanes::Extent;
use crate::{Signature, Span, SpanMut, sync};

pub(super) const LINE: usize = 64;
/// A post uses the slot and the chunk whose numbers are its step's, modulo these.
pub(super) const SLOTS: usize = if cfg!(loom) { 4 } else { 128 };
pub(super) const CHUNKS: usize = if cfg!(loom) { 4 } else { 16 };
/// The bytes of a slot before its data.
pub(super) const HEADER: usize = core::mem::offset_of!(Slot, data);
/// Data up to this length lies in the slot.
pub(super) const INLINE: usize = 480;

/// The flag of one post, with its short data.
#[repr(C, align(128))]
pub(super) struct Slot {
    /// The step's low bits, stored last.
    pub(super) flag: sync::AtomicU32,
    pub(super) extent: UnsafeCell<Extent>,
    pub(super) signature: UnsafeCell<Signature>,
    pub(super) data: UnsafeCell<[u8; INLINE]>,
}

impl Slot {
    /// The cache line of the flag, the extent and the signature.
    #[inline(always)]
    pub(super) fn first_line(&self) -> *const u8 {
        core::ptr::from_ref(self).cast()
    }

    /// The cache lines after the flag's own that `len` bytes of short data lie in.
    #[inline(always)]
    pub(super) fn later_lines(&self, len: usize) -> impl Iterator<Item = *const u8> {
        let (start, end) = (self.first_line(), HEADER + len);
        let lines = if len <= INLINE { end.div_ceil(LINE) } else { 0 };
        (1..lines).map(move |line| start.wrapping_add(line * LINE))
    }
}

/// CPUs fetch cache lines in pairs, so a word that is to be alone takes two.
#[repr(C, align(128))]
pub(super) struct Alone(pub(super) sync::AtomicU32);

/// The front of a lane: its flags and short posts. A new one is all zero bytes.
#[repr(C)]
pub struct Board {
    /// The owner has finished reading the posts of this many steps. It may lag a little.
    pub(super) retired: Alone,
    /// Not zero once the owner will post and read no more.
    pub(super) closed: Alone,
    pub(super) slots: [Slot; SLOTS],
    /// The owner holds it at first, if the team [trades slots](Region::trades_slots).
    pub(super) traded: Slot,
}

static_assertions::assert_eq_size!(Slot, [u8; 8 * LINE]);
static_assertions::const_assert_eq!(HEADER, LINE / 2);

/// Where one member's lane is: a [`Board`], and chunks that start on a cache line.
#[derive(Clone, Copy, Debug)]
pub struct Lane {
    /// The board.
    pub board: NonNull<Board>,
    /// The first of [`Lane::CHUNKS`] chunks, which lie side by side.
    pub chunks: NonNull<u8>,
}

impl Lane {
    /// The number of chunks in a lane.
    pub const CHUNKS: usize = CHUNKS;
}

/// Where a member runs. Members with equal numbers share that part of the machine.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Place {
    pub(super) node: u32,
    cache: u32,
}

impl Place {
    /// On this NUMA node, behind this cache of the last level.
    pub const fn new(node: u32, cache: u32) -> Self {
        Self { node, cache }
    }
}

/// Where bytes lie that are copied into a call's output.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
#[doc(hidden)]
pub enum Source {
    /// In the caller's own memory.
    Own,
    /// In a chunk that another member has written.
    Post,
    /// The same, if the caller [will write it next](Region::longest_traded).
    Traded,
}

/// Does what [`SpanMut::copy_from`] does.
#[doc(hidden)]
pub type ShortCopy = fn(SpanMut<'_>, Span<'_>);

/// About how many nanoseconds a peer takes over a post in a [traded slot](Region::trades_slots): at
/// the least, and more for each cache line.
#[derive(Clone, Copy, Debug, Default)]
#[doc(hidden)]
pub struct Pace {
    /// To write it.
    pub writing: [u8; 2],
    /// To read another before that.
    pub reading: [u8; 2],
    /// Whether an early look is known to delay even a post that lies in one line. Then these times
    /// begin only when the other cores can see this rank's own.
    pub minds_one_line: bool,
    /// The [fences](super::prefetch::fences) for which a look at one line waits, if that is no answer.
    pub fences_before: u8,
    /// Those between looks at a post of one line, and at any other, where a spin would be too long.
    pub fences_between: [u8; 2],
}

/// The memory that the members of one team share, and the host's help in using it.
///
/// # Safety
/// All members' regions give the same lanes, chunk size, places and crowding, always. While any
/// member's [`Team`](crate::Team) lives, the lanes stay valid and coherent, and nothing else uses
/// them. Before a member makes its `Team`, every board is zeroed and every chunk initialised.
// The hidden methods are the runtime's, for speed. All members give the same `longest_traded`,
// `rotates_posts` and `trades_slots`, and all or none have a puller.
pub unsafe trait Region {
    /// The lane of each member, by rank.
    fn lanes(&self) -> &[Lane];

    /// The bytes in a chunk: a multiple of 64.
    fn chunk_bytes(&self) -> usize;

    /// Where the member `rank` runs. Members that are close meet first.
    fn place(&self, _rank: usize) -> Place {
        Place::default()
    }

    /// Whether ranks take turns on the cores, so that each should do all it can before it waits.
    fn is_crowded(&self) -> bool {
        false
    }

    /// In a call that moves up to so many bytes between a team of two, each member writes into
    /// chunks that it has read from the other. Such *trading* spares a cache line the way back.
    #[doc(hidden)]
    fn longest_traded(&self) -> usize {
        0
    }

    /// Whether a team that trades chunks spreads its posts over many pages. That is for CPUs whose
    /// prefetcher does not go through a page again that it still remembers.
    #[doc(hidden)]
    fn rotates_posts(&self) -> bool {
        false
    }

    /// Whether a team of two also trades the slots of its short calls.
    #[doc(hidden)]
    fn trades_slots(&self) -> bool {
        false
    }

    /// That of a near peer, and of a [far](Self::peers_are_far) one.
    #[doc(hidden)]
    fn paces(&self) -> [Pace; 2] {
        Default::default()
    }

    /// Spins for about so many nanoseconds. Only a team that trades slots asks for it.
    #[doc(hidden)]
    fn pause(&self, _nanos: usize) {}

    /// A post of up to so many bytes is *demoted* if a member is likely to be waiting for it: moved
    /// to the cache that all share. That is for CPUs which have an instruction for it.
    #[doc(hidden)]
    fn longest_demoted(&self) -> usize {
        0
    }

    /// What lets members read each other's own memory, if anything may.
    #[doc(hidden)]
    fn puller(&self) -> Option<&dyn Puller> {
        None
    }

    /// Whether the other members are behind another cache. It is asked now and then, and may time
    /// `load`, which reads a cache line that one of them has just written. Only hints depend on it.
    #[doc(hidden)]
    fn peers_are_far(&self, _load: &dyn Fn()) -> bool {
        false
    }

    /// A word that is not zero while any member may be asleep.
    fn sleepers(&self) -> &AtomicU32 {
        static NONE: AtomicU32 = AtomicU32::new(0);
        &NONE
    }

    /// Called after each write that a sleeping member may be waiting for, and every few steps
    /// even if none sleeps, which shows that the call is advancing.
    fn wake(&self) {}

    /// Says that a call can go no further until the process at `address` does.
    fn awaits(&self, _address: usize) {}

    /// Copies `data` into the caller's chunk, which may be [traded](Self::longest_traded), for other
    /// cores to read. When it returns, a releasing store must be enough to publish the bytes.
    #[doc(hidden)]
    fn stage(&self, chunk: SpanMut<'_>, data: Span<'_>, _is_traded: bool) {
        chunk.copy_from(data);
    }

    /// What takes the place of [`stage`](Self::stage) and [`deliver`](Self::deliver) for a few
    /// kilobytes, into lines that the caller has or has asked for.
    #[doc(hidden)]
    fn short_copy(&self) -> Option<ShortCopy> {
        None
    }

    /// Says that the caller will probably stage `len` bytes at `chunk` soon. Others may still be
    /// reading there, so it is only a hint for the cache.
    #[doc(hidden)]
    fn expect(&self, _chunk: *const u8, _len: usize) {}

    /// Whether it pays to [hand back](Self::hand_back) posts.
    #[doc(hidden)]
    fn hands_back(&self) -> bool {
        false
    }

    /// Says that a near writer will soon want back the lines of a `post` that the caller has read.
    /// It changes no byte.
    ///
    /// # Safety
    /// `post` lies in a chunk, and nobody writes it during the call.
    #[doc(hidden)]
    unsafe fn hand_back(&self, _post: Span<'_>) {}

    /// Says that another member is about to read a long post that the caller has just written, and
    /// that the caller has time to push it out of its nearest cache.
    #[doc(hidden)]
    fn push_out(&self) {}

    /// Whether long operands are reduced more quickly in both halves at once.
    #[doc(hidden)]
    fn folds_halves(&self) -> bool {
        false
    }

    /// The length from which a call's output would not stay in the caches.
    #[doc(hidden)]
    fn uncacheable_bytes(&self) -> usize {
        usize::MAX
    }

    /// Copies `data` into a part of a call's output, which may be [that long](Self::uncacheable_bytes).
    #[doc(hidden)]
    fn deliver(&self, output: SpanMut<'_>, data: Span<'_>, _from: Source, _is_uncacheable: bool) {
        output.copy_from(data);
    }

    /// Whether sums for such an output should be [streamed](Self::stream).
    #[doc(hidden)]
    fn streams_sums(&self) -> bool {
        false
    }

    /// Fills a piece of such an output in parts of whole elements. `make` gives the bytes of each,
    /// which last until it is called again.
    #[doc(hidden)]
    fn stream<'a>(
        &self,
        output: SpanMut<'_>,
        _element: usize,
        make: &dyn Fn(Range<usize>) -> Span<'a>,
    ) {
        output.copy_from(make(0..output.len()));
    }

    /// The length of an output from which a pair should [interleave](Self::interleave) its copies,
    /// and the same if one of them is of a sum. Members need not agree.
    #[doc(hidden)]
    fn interleaved_from(&self) -> [usize; 2] {
        [usize::MAX; 2]
    }

    /// [Stages](Self::stage) the first of `copies` in a chunk that is not traded, and
    /// [delivers](Self::deliver) the others, in any order. None writes what another reads or writes.
    #[doc(hidden)]
    fn interleave(&self, copies: &[(SpanMut<'_>, Span<'_>)], _is_uncacheable: bool) {
        copies.iter().for_each(|(to, from)| to.copy_from(*from));
    }
}
