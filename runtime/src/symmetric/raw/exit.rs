//! A global exit, in which one PE ends all.

use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags};
use scoll::active::{Atomic, OneSided, Word};

use super::Space;
use crate::symmetric::helper::Helper;
use crate::sync::lock;
use crate::{Error, Result};

/// The steps of a global exit, as bits above the status. A launcher may kill all PEs at the first
/// exit, so none exits until all have flushed their output.
const FLUSH: u64 = 1 << 8;
const FLUSHED: u64 = 1 << 9;
const EXIT: u64 = 1 << 10;
/// The PE has begun the exit itself, and flushes once its exit handlers have run.
const LEADS: u64 = 1 << 11;
/// How long exit handlers may take.
const EXIT_PATIENCE: Duration = Duration::from_secs(10);
/// How long a PE that does not flush may hold up the others.
const FLUSH_PATIENCE: Duration = Duration::from_secs(3);
/// How late a PE may see that it is to exit.
const EXIT_TICK: Duration = Duration::from_millis(50);

impl Space {
    /// Starts the thread that does this PE's part of it.
    pub(super) fn watch_for_exit(&self, flush: fn(), exit: fn(i32) -> !) -> Result<Helper> {
        let (mapping, place, process) =
            (self.memory.mapping.clone(), self.memory.place, self.memory.process.clone());
        Helper::start("scoll exit", &self.memory.process.endpoint, move |stop| {
            let mut begun = None;
            while !stop.is_due() {
                let apply =
                    |operation| mapping.atomic(place, Word::Narrow(mapping.layout.exit), operation);
                let word = apply(Atomic::Fetch).unwrap_or(0);
                let is_overdue =
                    word != 0 && begun.get_or_insert_with(Instant::now).elapsed() > EXIT_PATIENCE;
                if word & EXIT != 0 || is_overdue {
                    if word & FLUSHED == 0 && is_overdue {
                        flush();
                    }
                    // The launcher is told, or it would take a status of 0 for a failure.
                    lock(&process.presence)
                        .iter_mut()
                        .for_each(|presence| presence.launcher = None);
                    exit(word as u8 as i32);
                } else if word & (FLUSH | FLUSHED | LEADS) == FLUSH {
                    flush();
                    _ = apply(Atomic::Or(FLUSHED));
                }
                let mut watched = [PollFd::new(&stop.descriptor, PollFlags::IN)];
                _ = rustix::event::poll(&mut watched, EXIT_TICK.try_into().ok().as_ref());
            }
        })
    }

    /// Applies `operation` to the exit word of every PE, the caller's last. A PE that cannot be
    /// reached has gone already.
    fn tell_all(&self, operation: Atomic) {
        let (own, pes) = (self.memory.pe(), self.memory.pes());
        (1..=pes).for_each(|step| _ = self.tell((own + step) % pes, operation));
    }

    fn tell(&self, pe: usize, operation: Atomic) -> scoll::Result<u64> {
        self.memory.atomic(pe, Word::Narrow(self.memory.mapping.layout.exit), operation)
    }

    /// Tells every other PE to flush its output, since the job is to end with `status`. From here on
    /// collectives fail. The caller has ten seconds to call [`finish_exit`](Self::finish_exit).
    pub fn begin_exit(&self, status: i32) {
        self.failure.get_or_init(|| Error::Symmetric("a global exit is under way".into()));
        let order = FLUSH | u64::from(status as u8);
        for step in
            [Atomic::CompareSwap(0, order | LEADS), Atomic::Or(LEADS), Atomic::And(!FLUSHED)]
        {
            _ = self.tell(self.memory.pe(), step);
        }
        self.tell_all(Atomic::CompareSwap(0, order));
    }

    /// Makes every PE exit once all have flushed their output, as the caller has done by now. It
    /// returns only if that fails for the caller.
    pub fn finish_exit(&self) {
        let start = Instant::now();
        _ = self.tell(self.memory.pe(), Atomic::Or(FLUSHED));
        for pe in 0..self.memory.pes() {
            while self.tell(pe, Atomic::Fetch).is_ok_and(|word| word & FLUSHED == 0)
                && start.elapsed() < FLUSH_PATIENCE
            {
                std::thread::sleep(EXIT_TICK / 8);
            }
        }
        self.tell_all(Atomic::Or(EXIT));
        self.await_exit();
    }

    /// If a global exit is under way, which would explain why peers are gone, gives it time to end
    /// this process too.
    pub fn await_exit(&self) {
        if self.memory.load(Word::Narrow(self.memory.mapping.layout.exit)) != Ok(0) {
            std::thread::sleep(FLUSH_PATIENCE);
        }
    }
}
