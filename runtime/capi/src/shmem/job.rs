//! What a PE has between `shmem_init` and `shmem_finalize`.
#![allow(unsafe_code)]

use std::ffi::c_int;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed};
use std::sync::atomic::{AtomicBool, AtomicI32, AtomicPtr};

use scoll_runtime::symmetric::raw::{SetTeam, Space};

use super::{Result, fail};

pub(super) struct Job {
    pub(super) space: Space,
    pub(super) teams: Teams,
    pub(super) level: c_int,
    pub(super) process: u32,
}

pub(super) static JOB: AtomicPtr<Job> = AtomicPtr::new(std::ptr::null_mut());
pub(super) static HAS_STARTED: AtomicBool = AtomicBool::new(false);

#[inline]
pub(super) fn job() -> Result<&'static Job> {
    // SAFETY: it lives until `shmem_finalize`, with which the standard lets no call overlap. It lets
    // threads share it only at a level for which the space has been made.
    unsafe { JOB.load(Acquire).as_ref() }.ok_or_else(|| match HAS_STARTED.load(Relaxed) {
        true => fail!("it was called after shmem_finalize"),
        false => fail!("it was called before shmem_init"),
    })
}

/// The teams that the program has made, each with the `num_contexts` that it was given.
pub(super) struct Teams(pub(super) [(AtomicPtr<SetTeam>, AtomicI32); Space::TEAMS]);

impl Teams {
    pub(super) fn new() -> Self {
        Self(std::array::from_fn(|_| Default::default()))
    }

    pub(super) fn take(&self, place: usize) -> Option<SetTeam> {
        let team = self.0.get(place)?.0.swap(std::ptr::null_mut(), AcqRel);
        // SAFETY: it came from a box, and the standard lets no call on a team overlap with its end.
        (!team.is_null()).then(|| *unsafe { Box::from_raw(team) })
    }
}

impl Drop for Teams {
    fn drop(&mut self) {
        (0..Space::TEAMS).for_each(|place| drop(self.take(place)));
    }
}
