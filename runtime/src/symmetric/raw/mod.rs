//! The symmetric heap without types, for bindings to other languages such as the C library.
//!
//! Rust programs use [`Heap`](super::Heap), which is safe. Here offsets and spans are handed out as
//! they are, so making a [`Space`] is `unsafe`.
#![allow(unsafe_code)]

mod exit;
mod heap;
mod teams;

use std::cell::Cell;
use std::collections::HashMap;
use std::sync::atomic::AtomicPtr;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::sync::{Mutex, OnceLock};

use scoll::SpanMut;
use scoll::active::{
    ActiveSet, Buffer, OneSided, SetCall, SetError, SetFacts, SyncArray, Table, board_bytes,
};
use scoll::kernels::{ElementType, Kernel, Op, Reduction};

use super::allocator::Allocator;
use super::helper::Helper;
use super::mapping::{TEAM_BYTES, TEAMS};
pub use super::memory::Memory;
use super::statics::Image;
use crate::sync::lock;
use crate::{Error, Result, Team};

/// Reductions go through this much private memory.
const SCRATCH_BYTES: usize = 256 << 10;

thread_local!(static SCRATCH: Cell<Vec<u8>> = const { Cell::new(Vec::new()) });

/// A bit for each team's place in the library's memory.
type Places = [u64; TEAMS / 64];

/// An active set with a sync array of its own, so that calls may follow each other at once.
pub struct SetTeam {
    /// Its set and modules.
    pub table: Table,
    /// A number that no other team of this PE has, below [`Space::TEAMS`].
    pub place: usize,
}

/// Symmetric memory with its allocator and its sets.
pub struct Space {
    exit_watch: Option<Helper>,
    /// The operations on it.
    pub memory: Memory,
    /// The team of all PEs.
    pub world: SetTeam,
    /// The team of the PEs that share memory with this one if they are evenly spaced, and else of
    /// this PE alone.
    pub node: SetTeam,
    image: Image,
    allocator: Mutex<Allocator>,
    /// Tables are never removed, so they can be lent out, and the last one used remembered.
    sets: Mutex<HashMap<ActiveSet, std::sync::Arc<Table>>>,
    last_set: AtomicPtr<Table>,
    free_places: Mutex<Places>,
    failure: OnceLock<Error>,
}

/// Makes all later collectives fail if an operator or a component panics in one.
struct FailsOnPanic<'a>(&'a OnceLock<Error>);

impl Drop for FailsOnPanic<'_> {
    fn drop(&mut self) {
        self.0.get_or_init(|| scoll::Error::Panicked.into());
    }
}

/// `place` is that of a team, or `None` for a plain active set.
fn select(memory: &Memory, set: ActiveSet, place: Option<usize>) -> Result<Table> {
    let (process, mut facts) = (&memory.process, SetFacts::new(set));
    let settings = &process.settings().symmetric;
    let board = if memory.is_threaded { place } else { Some(0) };
    let board = board.map(|board| {
        memory.mapping.layout.boards + board * board_bytes(process.endpoint.node.members.len())
    });
    facts.board = board.filter(|_| set.members().all(|pe| memory.mapped(pe).is_some()));
    facts.is_on_one_host = set.members().all(|pe| process.hosts[pe] == process.hosts[memory.pe()]);
    facts.forced = settings.forced;
    let _configured = process.settings().configure_components();
    Ok(Table::select(&settings.components, facts, memory.pe())?)
}

impl From<SetError> for Error {
    fn from(error: SetError) -> Self {
        match error {
            SetError::Call(error) => error.into(),
            _ => Self::Symmetric(error.to_string()),
        }
    }
}

impl Space {
    /// The most teams of a PE.
    pub const TEAMS: usize = TEAMS;

    /// A heap of `bytes` on each PE, for one thread at a time.
    ///
    /// # Safety
    /// Peers may use symmetric memory at any time. While one might, the caller neither reads nor
    /// writes those bytes through a span, nor reduces them; puts, gets and atomics are always fine.
    pub unsafe fn new(world: &Team, bytes: usize) -> Result<Self> {
        // SAFETY: the image is empty.
        unsafe { Self::open(world, bytes, Image::default(), false) }
    }

    /// A heap, and the program's variables made symmetric too. If it `is_threaded`, threads may
    /// share it, though it is not `Sync`. `flush` and then `exit` are called, on another thread,
    /// when some PE [begins a global exit](Self::begin_exit).
    ///
    /// # Safety
    /// As for [`new`](Self::new), and it is called once in a process.
    pub unsafe fn for_program(
        world: &Team,
        bytes: usize,
        is_threaded: bool,
        (flush, exit): (fn(), fn(i32) -> !),
    ) -> Result<Self> {
        // SAFETY: the caller's promise.
        let mut space = unsafe { Self::open(world, bytes, Image::of_program(), is_threaded) }?;
        space.exit_watch = Some(space.watch_for_exit(flush, exit)?);
        Ok(space)
    }

    /// # Safety
    /// Unless `image` is empty, as for [`for_program`](Self::for_program).
    unsafe fn open(world: &Team, bytes: usize, image: Image, is_threaded: bool) -> Result<Self> {
        // SAFETY: the caller's promise.
        let memory = unsafe { super::open::open(world, bytes, &image, is_threaded) }?;
        let (pes, members) = (memory.pes(), &memory.process.endpoint.node.members);
        let stride = members.get(1).map_or(1, |second| second - members[0]);
        let node = match members.windows(2).all(|pair| pair[1] - pair[0] == stride) {
            true => ActiveSet::strided(
                members[0] as isize,
                stride as isize,
                members.len() as isize,
                pes,
            ),
            false => ActiveSet::strided(memory.pe() as isize, 1, 1, pes),
        };
        let team =
            |set, place| select(&memory, set, Some(place)).map(|table| SetTeam { table, place });
        let mut free_places = [u64::MAX; _];
        free_places[0] <<= 2;
        Ok(Self {
            exit_watch: None,
            world: team(ActiveSet::strided(0, 1, pes as isize, pes)?, 0)?,
            node: team(node?, 1)?,
            image,
            allocator: Mutex::new(Allocator::new(memory.mapping.layout.heap_end)),
            sets: Mutex::default(),
            last_set: AtomicPtr::default(),
            free_places: Mutex::new(free_places),
            failure: OnceLock::new(),
            memory,
        })
    }

    /// The first cause of a failed operation.
    #[cold]
    pub fn trace(&self, error: scoll::Error) -> Error {
        self.memory.process.endpoint.health().trace(error)
    }

    /// The caller's own bytes of a buffer.
    #[inline]
    pub fn local(&self, buffer: Buffer) -> SpanMut<'_> {
        self.memory.mapping.region(self.memory.place).clip(buffer.at..buffer.at + buffer.len)
    }

    /// The symmetric bytes from an address of the caller's on, to the end of the heap or of the
    /// program's variables.
    #[inline]
    pub fn find(&self, address: usize) -> Option<Buffer> {
        let layout = &self.memory.mapping.layout;
        let at = address.wrapping_sub(self.local(Buffer::default()).as_ptr().addr());
        if at < layout.heap_end {
            return Some(Buffer { at, len: layout.heap_end - at });
        }
        self.image
            .find(address)
            .map(|found| Buffer { at: layout.statics + found.start, len: found.len() })
    }

    /// The kernel of a reduction.
    #[inline]
    pub fn kernel<'a>(&'a self, reduction: Reduction<'a>) -> scoll::Result<Kernel<'a>> {
        self.memory.process.settings().framework().kernels().kernel(reduction)
    }

    /// The table of an active set, which is selected on first use.
    #[inline]
    pub fn table(&self, set: ActiveSet) -> Result<&Table> {
        // SAFETY: it is null, or a table in `sets`, which stays there for as long as `self` lives.
        match unsafe { self.last_set.load(Acquire).as_ref() } {
            Some(table) if table.set() == set => Ok(table),
            _ => self.look_up(set),
        }
    }

    fn look_up(&self, set: ActiveSet) -> Result<&Table> {
        let mut sets = lock(&self.sets);
        let table = match sets.entry(set) {
            std::collections::hash_map::Entry::Occupied(entry) => entry.into_mut(),
            entry => entry.or_insert(select(&self.memory, set, None)?.into()),
        };
        let table = std::sync::Arc::as_ptr(table);
        self.last_set.store(table.cast_mut(), Release);
        // SAFETY: as in `table`.
        Ok(unsafe { &*table })
    }

    /// The sync array of a team.
    #[inline]
    pub fn sync_of(&self, team: &SetTeam) -> SyncArray {
        SyncArray::Own(self.memory.mapping.layout.teams + team.place * TEAM_BYTES)
    }

    /// Makes a collective call. After one that has failed part-way, all fail.
    #[inline]
    pub fn run(&self, table: &Table, call: &SetCall<'_>, sync: SyncArray) -> Result<usize> {
        if let Some(failure) = self.failure.get() {
            return Err(failure.clone());
        }
        let run = |scratch: SpanMut<'_>| {
            self.memory.process.endpoint.failures.check()?;
            table.run(&self.memory, call, sync, scratch)
        };
        let unwinding = FailsOnPanic(&self.failure);
        let outcome = match call {
            SetCall::Reduce { .. } => {
                // A destructor may call after the thread's own memory has gone.
                let mut scratch = SCRATCH.try_with(Cell::take).unwrap_or_default();
                scratch.resize(SCRATCH_BYTES, 0);
                let outcome = run(SpanMut::new(&mut scratch));
                _ = SCRATCH.try_with(|kept| kept.set(scratch));
                outcome
            }
            _ => run(SpanMut::EMPTY),
        };
        std::mem::forget(unwinding);
        outcome.map_err(|error| self.fail(error))
    }

    #[cold]
    fn fail(&self, error: SetError) -> Error {
        use scoll::Error::{Deadlock, PeerLost};
        match error {
            SetError::Call(error @ (PeerLost { .. } | Deadlock { .. })) => {
                self.failure.get_or_init(|| self.trace(error)).clone()
            }
            SetError::Mismatch { .. } => self.failure.get_or_init(|| error.into()).clone(),
            _ => error.into(),
        }
    }

    /// Makes a collective call on a team.
    #[inline]
    pub fn run_on(&self, team: &SetTeam, call: &SetCall<'_>) -> Result<usize> {
        self.run(&team.table, call, self.sync_of(team))
    }

    /// The AND of all members' words.
    fn agree(&self, team: &SetTeam, words: Places) -> Result<Places> {
        let (at, len) =
            (self.memory.mapping.layout.teams + team.place * TEAM_BYTES + 64, size_of::<Places>());
        let (source, target) = (Buffer { at, len }, Buffer { at: at + len, len });
        self.local(source).write(0, words);
        let kernel = self.kernel(Reduction::Builtin(Op::And, ElementType::Uint64))?;
        self.run_on(team, &SetCall::Reduce { target, source, kernel })?;
        Ok(self.local(target).read(0))
    }
}
