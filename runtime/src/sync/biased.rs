//! A lock that costs plain loads and stores for as long as one thread uses it.
//!
//! A thread that has taken the mutex many times in a row becomes the lock's *owner*. From then on
//! it only sets a flag that says that it is inside, and checks that it is still the owner. Another
//! thread takes the mutex, clears the owner, and has the kernel run a memory barrier on all of the
//! process's threads (`membarrier`). After that either it sees the flag, and waits, or the owner
//! sees that it is the owner no more. This is Dekker's algorithm with all the cost on one side.
#![allow(unsafe_code)]

use std::cell::UnsafeCell;
use std::marker::PhantomData;
use std::ops::{Deref, DerefMut};
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicUsize, compiler_fence};
use std::sync::{LazyLock, Mutex, MutexGuard};

use rustix::thread::{MembarrierCommand, membarrier};

use super::{lock, try_lock};

/// So many turns at the mutex cost about as much as the barrier that ends an ownership.
const OWNER_AFTER: u32 = 128;
/// The threads that can ever own one lock. A former owner may set its flag at any later time, so
/// no flag passes to another thread. The flag's number fits the low bits of a thread's id.
const FLAGS: usize = 8;

/// Without the kernel's barrier no lock gets an owner.
static HAS_BARRIER: LazyLock<bool> =
    LazyLock::new(|| membarrier(MembarrierCommand::RegisterPrivateExpedited).is_ok());

/// A mutex that needs no atomic read-modify-write while one thread uses it. It ignores panics.
#[repr(C)]
pub(crate) struct BiasedLock<T> {
    /// The owner's id plus the number of its flag, or 0.
    owner: AtomicUsize,
    is_inside: [AtomicBool; FLAGS],
    value: UnsafeCell<T>,
    history: Mutex<History>,
}

// SAFETY: it lets one thread at a time reach the value.
unsafe impl<T: Send> Sync for BiasedLock<T> {}

struct History {
    last_thread: usize,
    turns: u32,
    /// The thread that each flag belongs to, or 0.
    flag_holders: [usize; FLAGS],
}

/// Access to the value of a [`BiasedLock`].
pub(crate) struct BiasedGuard<'l, T> {
    lock: &'l BiasedLock<T>,
    entry: Entry<'l>,
    value: PhantomData<&'l mut T>,
}

enum Entry<'l> {
    Owner(&'l AtomicBool),
    Guest(MutexGuard<'l, History>),
}

/// The address of the calling thread's control block: aligned, and not 0.
#[inline(always)]
pub(crate) fn thread_id() -> usize {
    let id: usize;
    // SAFETY: the ABI for thread-local storage keeps the thread pointer there. In a shared library
    // a `thread_local!` would cost a call.
    #[cfg(target_arch = "x86_64")]
    unsafe {
        std::arch::asm!("mov {}, fs:0", out(reg) id, options(pure, nomem, nostack, preserves_flags));
    }
    #[cfg(not(target_arch = "x86_64"))]
    {
        thread_local!(static MARK: u64 = const { 0 });
        id = MARK.with(|mark| std::ptr::from_ref(mark).addr());
    }
    id
}

impl<T> BiasedLock<T> {
    /// A lock with no owner yet.
    pub(crate) const fn new(value: T) -> Self {
        Self {
            owner: AtomicUsize::new(0),
            is_inside: [const { AtomicBool::new(false) }; FLAGS],
            value: UnsafeCell::new(value),
            history: Mutex::new(History { last_thread: 0, turns: 0, flag_holders: [0; FLAGS] }),
        }
    }

    /// Asks the kernel for its barrier now. That takes milliseconds once there are other threads.
    pub(crate) fn prepare() {
        LazyLock::force(&HAS_BARRIER);
    }

    /// Waits for the value. A thread that holds it already waits for ever.
    #[inline(always)]
    pub(crate) fn lock(&self) -> BiasedGuard<'_, T> {
        let entry = match self.enter_as_owner() {
            Some(flag) => Entry::Owner(flag),
            None => Entry::Guest(self.enter_as_guest()),
        };
        BiasedGuard { lock: self, entry, value: PhantomData }
    }

    /// Gives the value to `work` if the thread is the owner. That is quicker than a guard, which has
    /// to allow for guests too.
    #[inline(always)]
    pub(crate) fn if_owner<R>(&self, work: impl FnOnce(&mut T) -> Option<R>) -> Option<R> {
        struct Leaves<'l>(&'l AtomicBool);
        impl Drop for Leaves<'_> {
            #[inline(always)]
            fn drop(&mut self) {
                self.0.store(false, Release);
            }
        }
        let _inside = Leaves(self.enter_as_owner()?);
        // SAFETY: the owner is inside, so nobody else is.
        work(unsafe { &mut *self.value.get() })
    }

    /// Takes the value, unless it is held.
    #[inline(always)]
    pub(crate) fn try_lock(&self) -> Option<BiasedGuard<'_, T>> {
        let entry = match self.enter_as_owner() {
            Some(flag) => Entry::Owner(flag),
            None => Entry::Guest(self.try_as_guest()?),
        };
        Some(BiasedGuard { lock: self, entry, value: PhantomData })
    }

    #[inline(always)]
    fn enter_as_owner(&self) -> Option<&AtomicBool> {
        let owner = self.owner.load(Relaxed);
        let flag = self.is_inside.get(owner ^ thread_id()).filter(|flag| !flag.load(Relaxed))?;
        flag.store(true, Relaxed);
        // A guest's `membarrier` makes this a full fence whenever that matters.
        compiler_fence(SeqCst);
        if self.owner.load(Acquire) == owner {
            return Some(flag);
        }
        flag.store(false, Release);
        None
    }

    #[inline(never)]
    fn enter_as_guest(&self) -> MutexGuard<'_, History> {
        let history = lock(&self.history);
        self.end_ownership();
        while self.is_owner_inside() {
            std::thread::yield_now();
        }
        history
    }

    #[inline(never)]
    fn try_as_guest(&self) -> Option<MutexGuard<'_, History>> {
        let history = try_lock(&self.history).filter(|_| !self.is_owner_inside())?;
        self.end_ownership();
        (!self.is_owner_inside()).then_some(history)
    }

    fn is_owner_inside(&self) -> bool {
        self.is_inside.iter().any(|flag| flag.load(Acquire))
    }

    /// The caller holds the mutex.
    fn end_ownership(&self) {
        if self.owner.load(Relaxed) != 0 {
            self.owner.store(0, SeqCst);
            // It fails only for lack of memory, or in a forked child that has not asked for it.
            while membarrier(MembarrierCommand::PrivateExpedited).is_err()
                && membarrier(MembarrierCommand::RegisterPrivateExpedited).is_ok()
            {}
        }
    }

    /// Counts a guest's turn as it ends, and makes the guest the owner if it has had enough.
    #[inline(never)]
    fn count_turn(&self, history: &mut History) {
        let id = thread_id();
        let turns = if history.last_thread == id { history.turns.saturating_add(1) } else { 1 };
        (history.last_thread, history.turns) = (id, turns);
        if turns == OWNER_AFTER
            && *HAS_BARRIER
            && let Some(flag) = history.flag_holders.iter().position(|&had| had == id || had == 0)
        {
            (history.flag_holders[flag], history.turns) = (id, 0);
            self.owner.store(id + flag, Release);
        }
    }
}

impl<T> BiasedGuard<'_, T> {
    /// Whether no other thread has wanted the lock for a while.
    #[inline(always)]
    pub(crate) fn is_owner(&self) -> bool {
        matches!(self.entry, Entry::Owner(_))
    }
}

impl<T> Drop for BiasedGuard<'_, T> {
    #[inline(always)]
    fn drop(&mut self) {
        match &mut self.entry {
            Entry::Owner(flag) => flag.store(false, Release),
            Entry::Guest(history) => self.lock.count_turn(history),
        }
    }
}

impl<T> Deref for BiasedGuard<'_, T> {
    type Target = T;

    #[inline(always)]
    fn deref(&self) -> &T {
        // SAFETY: there is one guard at a time.
        unsafe { &*self.lock.value.get() }
    }
}

impl<T> DerefMut for BiasedGuard<'_, T> {
    #[inline(always)]
    fn deref_mut(&mut self) -> &mut T {
        // SAFETY: there is one guard at a time, and it is borrowed.
        unsafe { &mut *self.lock.value.get() }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_update_is_lost_while_the_ownership_changes_hands() {
        let counter = BiasedLock::new(0u64);
        let add = |mut count: BiasedGuard<'_, u64>| *count = std::hint::black_box(*count) + 1;
        std::thread::scope(|scope| {
            for _ in 0..FLAGS + 2 {
                scope.spawn(|| {
                    for _ in 0..100 {
                        (0..999).for_each(|_| add(counter.lock()));
                        add(std::iter::repeat_with(|| counter.try_lock())
                            .flatten()
                            .next()
                            .unwrap());
                        std::thread::yield_now();
                    }
                });
            }
        });
        assert_eq!(*counter.lock(), (FLAGS as u64 + 2) * 100_000);
    }

    #[test]
    fn the_owner_cannot_enter_twice() {
        let lock = BiasedLock::new(());
        for _ in 0..2 * OWNER_AFTER {
            let _held = lock.lock();
            assert!(lock.try_lock().is_none());
        }
        assert_eq!(lock.owner.load(Relaxed) != 0, *HAS_BARRIER);
    }
}
