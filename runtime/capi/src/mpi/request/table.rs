//! The table behind request handles.
//!
//! Requests come and go with every message, so unlike other handles they cost no allocation, lock or
//! atomic read-modify-write. A request lives in its slot, each thread has free slots of its own, and
//! a request does not count as an owner of its communicator: see [`retire`].
#![allow(unsafe_code)]

use std::cell::{Cell, UnsafeCell};
use std::collections::HashSet;
use std::mem::MaybeUninit;
use std::ptr;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicUsize};

use super::callbacks::Generalized;
use crate::mpi::comm::Comm;
use crate::mpi::handle::{PREDEFINED, SLOTS, constant_handles};
use crate::mpi::prelude::*;

type Core = scoll_mpi::request::Request<'static>;

constant_handles!("Request");

/// The handle of every send and collective that was over at once. It has no slot.
pub(super) const COMPLETE: Handle<Request> = Handle::new(SLOTS + 1);
/// Set in the stamp of a slot that is in use.
const IN_USE: usize = 1 << 62;
/// How many slots move between a thread and the common pool at a time.
const BATCH: usize = 64;
/// The most free slots that a thread keeps.
const MOST_KEPT: usize = 32 * BATCH;

/// A slot. A handle is its index, below a count of how often it has been used.
#[repr(align(64))]
pub(crate) struct Request {
    /// Its latest handle, with [`IN_USE`] until that is freed.
    stamp: AtomicUsize,
    /// Its communicator while it is in use, and else the next free slot of its thread.
    link: AtomicPtr<()>,
    core: UnsafeCell<MaybeUninit<Core>>,
    generalized: UnsafeCell<Option<Arc<Generalized>>>,
}

// SAFETY: the standard lets one thread at a time use a request. Others may cancel it, or complete a
// generalized one, which only reads the slot.
unsafe impl Sync for Request {}

/// It starts as zeros, so only the pages in use take memory.
static TABLE: [Request; SLOTS] = [const {
    Request {
        stamp: AtomicUsize::new(0),
        link: AtomicPtr::new(ptr::null_mut()),
        core: UnsafeCell::new(MaybeUninit::zeroed()),
        generalized: UnsafeCell::new(None),
    }
}; _];

static_assertions::const_assert_eq!(size_of::<Request>(), 64);

struct Pool {
    /// How many slots were ever handed to a thread, and those that threads have given back.
    used: usize,
    free: Vec<&'static Request>,
    /// Freed communicators that requests may still need, and how many came since the last look.
    retired: Vec<Arc<Comm>>,
    newly_retired: usize,
}

static POOL: Mutex<Pool> =
    Mutex::new(Pool { used: 0, free: Vec::new(), retired: Vec::new(), newly_retired: 0 });
/// Whether the pool has no slot left. It changes under the pool's lock.
static IS_EXHAUSTED: AtomicBool = AtomicBool::new(false);

/// A thread's free slots: the first of a list, and its length.
struct Free(Cell<Option<&'static Request>>, Cell<usize>);

/// Gives a thread's slots back when it ends. [`Free`] does not, since using it would then cost more.
struct Farewell;

thread_local! {
    static FREE: Free = const { Free(Cell::new(None), Cell::new(0)) };
    static FAREWELL: Farewell = const { Farewell };
}

impl Drop for Farewell {
    fn drop(&mut self) {
        FREE.with(|free| free.give_back(usize::MAX));
    }
}

impl Free {
    #[inline(always)]
    fn push(&self, slot: &'static Request) {
        let next = self.0.replace(Some(slot)).map_or(ptr::null(), ptr::from_ref);
        // `retire` learns from this store that the request has let go of its communicator.
        slot.link.store(next.cast_mut().cast(), Release);
        self.1.set(self.1.get() + 1);
    }

    #[inline(always)]
    fn pop(&self) -> Option<&'static Request> {
        let slot = self.0.get()?;
        // SAFETY: `push` stored null or a slot of the table.
        self.0.set(unsafe { slot.link.load(Relaxed).cast::<Request>().as_ref() });
        self.1.set(self.1.get() - 1);
        Some(slot)
    }

    /// Sees to it that there is a free slot.
    #[cold]
    fn refill(&self) -> Result {
        _ = FAREWELL.try_with(|_| ());
        let mut pool = lock(&POOL);
        for _ in self.1.get()..BATCH {
            let Some(slot) = pool.free.pop().or_else(|| {
                let fresh = TABLE.get(PREDEFINED + pool.used)?;
                fresh.stamp.store(PREDEFINED + pool.used, Relaxed);
                pool.used += 1;
                Some(fresh)
            }) else {
                break;
            };
            self.push(slot);
        }
        IS_EXHAUSTED.store(pool.free.is_empty() && PREDEFINED + pool.used == SLOTS, Relaxed);
        ensure!(self.1.get() > 0, ERR_NO_MEM, "{} requests exist: free some", SLOTS - PREDEFINED);
        Ok(())
    }

    #[cold]
    fn give_back(&self, count: usize) {
        let mut pool = lock(&POOL);
        pool.free.extend(std::iter::from_fn(|| self.pop()).take(count));
        IS_EXHAUSTED.fetch_and(pool.free.is_empty(), Relaxed);
    }
}

/// The slots that have ever been used.
fn used(pool: &Pool) -> &'static [Request] {
    &TABLE[PREDEFINED..][..pool.used]
}

impl Request {
    /// Gives the caller a handle for the request that `make` gives, or [`COMPLETE`] if it gives none.
    /// Nothing is made if the handle could not be given.
    #[inline(always)]
    pub(in crate::mpi) fn create<'c>(
        comm: &'c Comm,
        made: Out<Handle<Self>>,
        make: impl FnOnce() -> Result<Option<scoll_mpi::request::Request<'c>>>,
    ) -> Result {
        let made = made.required()?;
        if IS_EXHAUSTED.load(Relaxed) {
            FREE.with(Free::refill)?;
        }
        let Some(core) = make()? else { return made.set(COMPLETE) };
        let slot = match FREE.with(Free::pop) {
            Some(slot) => slot,
            None => {
                FREE.with(|free| free.refill().map(|()| free.pop().expect("it was refilled")))?
            }
        };
        // Threads that share a communicator then only read its line.
        if !comm.has_had_requests.load(Relaxed) {
            comm.has_had_requests.store(true, Relaxed);
        }
        // SAFETY: the slot was free. `retire` keeps the communicator for as long as the slot names it.
        unsafe { slot.core.get().cast::<scoll_mpi::request::Request<'c>>().write(core) };
        slot.link.store(ptr::from_ref(comm).cast_mut().cast(), Relaxed);
        let handle = slot.stamp.load(Relaxed) + SLOTS;
        slot.stamp.store(handle | IN_USE, Release);
        made.set(Handle::new(handle))
    }

    /// The request itself. Like any slot, this is used only until its handle is freed.
    #[inline(always)]
    pub(super) fn core(&self) -> &Core {
        // SAFETY: only a slot in use is found from a handle.
        unsafe { (*self.core.get()).assume_init_ref() }
    }

    #[inline(always)]
    pub(super) fn generalized(&self) -> Option<&Arc<Generalized>> {
        // SAFETY: it changes only before the program has the handle, and after it has freed it.
        unsafe { (*self.generalized.get()).as_ref() }
    }

    /// Marks a new request as a generalized one.
    pub(super) fn set_generalized(&self, generalized: Option<Arc<Generalized>>) {
        // SAFETY: see `generalized`.
        unsafe { *self.generalized.get() = generalized };
    }

    #[inline(always)]
    fn comm(&self) -> &Comm {
        // SAFETY: see `create`.
        unsafe { &*self.link.load(Relaxed).cast() }
    }

    /// Sends an error to the handler of its communicator.
    #[cold]
    pub(super) fn blame(&self, failure: Failure) -> Failure {
        let comm = self.link.load(Relaxed).cast::<Comm>().cast_const();
        // SAFETY: every communicator is in an `Arc`, and this one is alive.
        failure.on(unsafe {
            Arc::increment_strong_count(comm);
            Arc::from_raw(comm)
        })
    }

    /// Frees the handle of a request that is not a generalized one, and passes the request on.
    #[inline(always)]
    pub(super) fn remove<T>(&'static self, dispose: impl FnOnce(Core) -> T) -> T {
        self.stamp.store(self.stamp.load(Relaxed) & !IN_USE, Relaxed);
        // SAFETY: the slot was in use, and no handle leads to it now.
        let result = dispose(unsafe { self.core.get().cast::<Core>().read() });
        FREE.with(|free| {
            free.push(self);
            if free.1.get() > MOST_KEPT {
                free.give_back(BATCH);
            }
        });
        result
    }

    /// Frees the handle of a request that is not a generalized one, and lets it finish by itself.
    pub(super) fn detach(&'static self) -> Result {
        // SAFETY: the slot names the request's communicator, the standard keeps its buffers, and
        // what it holds may be dropped on any thread.
        self.remove(|core| unsafe { core.detach(self.comm()) })
    }
}

impl Handle<Request> {
    /// Its slot, if it has one. That is valid until the handle is freed, which the standard forbids
    /// while a call is using it.
    #[inline(always)]
    pub(super) fn slot(self) -> Option<&'static Request> {
        let slot = &TABLE[self.value() % SLOTS];
        (slot.stamp.load(Acquire) == self.value() ^ IN_USE).then_some(slot)
    }

    /// The error of a call that needs a handle with a slot.
    #[cold]
    pub(super) fn invalid(self) -> Failure {
        match self {
            _ if self == REQUEST_NULL => fail!(ERR_REQUEST, "the request is null"),
            _ if self == COMPLETE => {
                fail!(ERR_REQUEST, "the request is neither persistent nor generalized")
            }
            _ => fail!(ERR_REQUEST, "{:#x} is no request, or it was freed", self.value()),
        }
    }
}

/// An `int` has room for only the low bits of a handle's count.
pub(crate) fn request_toint(handle: Handle<Request>) -> c_int {
    (handle.value() % (1 << 31)) as c_int
}

pub(crate) fn request_fromint(number: c_int) -> Handle<Request> {
    let latest = Handle::new(TABLE[number as usize % SLOTS].stamp.load(Relaxed) & !IN_USE);
    if request_toint(latest) == number { latest } else { Handle::new(number as usize) }
}

/// Drops a communicator that the program has freed, once no request names it.
///
/// That takes a look through the table, which is put off until enough have come to pay for it.
pub(in crate::mpi) fn retire(comm: Arc<Comm>) {
    if !comm.has_had_requests.load(Relaxed) {
        return;
    }
    let mut pool = lock(&POOL);
    pool.retired.push(comm);
    pool.newly_retired += 1;
    if 4 * BATCH * pool.newly_retired >= pool.used + pool.retired.len() {
        let in_use = used(&pool).iter().map(|slot| slot.link.load(Acquire).cast_const());
        let table = TABLE.as_ptr_range();
        let needed = HashSet::<_>::from_iter(in_use.filter(|link| !table.contains(&link.cast())));
        let is_unneeded = |comm: &mut Arc<Comm>| !needed.contains(&Arc::as_ptr(comm).cast());
        let unneeded = Vec::from_iter(pool.retired.extract_if(.., is_unneeded));
        pool.newly_retired = 0;
        drop((pool, unneeded));
    }
}

/// Frees the requests that the program has left, and drops the communicators that they kept.
pub(in crate::mpi) fn clear() {
    let slots = used(&lock(&POOL));
    for slot in slots.iter().filter(|slot| slot.stamp.load(Acquire) & IN_USE != 0) {
        slot.set_generalized(None);
        _ = slot.detach();
    }
    let retired = std::mem::take(&mut lock(&POOL).retired);
    drop(retired);
}
