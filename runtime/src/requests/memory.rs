//! The memory that a running call borrows. An idle team has none.

use std::cell::Cell;
use std::mem::MaybeUninit;
use std::ptr::NonNull;

use scoll::{Args, Workspace};

thread_local! {
    /// For the thread's blocking calls, on whichever team, so that they need no lock or allocation.
    static OF_THREAD: Cell<Option<Box<Memory>>> = const { Cell::new(None) };
}

/// All that one call needs besides its buffers.
pub(crate) struct Memory {
    /// Where a non-blocking call keeps its arguments.
    pub(super) args: MaybeUninit<Args<'static>>,
    pub(super) arena: [MaybeUninit<u8>; Workspace::TWO_LEVEL_ARENA_BYTES],
    pub(super) scratch: Box<[u8]>,
}

/// A thread's [`Memory`], which goes back to it when this is dropped.
pub(crate) struct ThreadMemory {
    memory: Option<Box<Memory>>,
    /// The thread's variable. Finding it is a call in a shared library, so that is done only once.
    home: Option<NonNull<Cell<Option<Box<Memory>>>>>,
}

impl Memory {
    #[cold]
    #[allow(unsafe_code)]
    pub(super) fn new(scratch_bytes: usize) -> Box<Self> {
        // Built in place, since the arena is large for a small stack.
        let mut memory = Box::<Self>::new_uninit();
        // SAFETY: this writes the only field that needs a value.
        unsafe {
            (&raw mut (*memory.as_mut_ptr()).scratch).write(vec![0; scratch_bytes].into());
            memory.assume_init()
        }
    }

    /// The memory of the calling thread. A call made by an operator, or by an exit handler after
    /// the thread's variables are gone, gets new memory.
    #[inline(always)]
    pub(crate) fn of_thread(scratch_bytes: usize) -> ThreadMemory {
        let (home, kept) =
            OF_THREAD.try_with(|home| (NonNull::from(home), home.take())).ok().unzip();
        let kept = kept.flatten();
        let fitting = kept.filter(|memory| memory.scratch.len() >= scratch_bytes);
        ThreadMemory { memory: Some(fitting.unwrap_or_else(|| Self::new(scratch_bytes))), home }
    }
}

impl ThreadMemory {
    #[inline(always)]
    pub(crate) fn workspace(&mut self) -> Workspace<'_> {
        let memory = self.memory.as_mut().expect("only `drop` takes the memory");
        Workspace { arena: &mut memory.arena, scratch: &mut memory.scratch }
    }
}

impl Drop for ThreadMemory {
    #[inline(always)]
    #[allow(unsafe_code)]
    fn drop(&mut self) {
        if let Some(home) = self.home {
            // SAFETY: this lives only within one call on its thread, in which the variable stays.
            unsafe { home.as_ref() }.set(self.memory.take());
        }
    }
}
