//! A global exit, in which one PE ends all.

use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags};
use scoll::active::{Atomic, OneSided, Word};

use super::Space;
use crate::Result;
use crate::symmetric::helper::Helper;
use crate::sync::lock;

/// The steps of a global exit, as bits above the status. A launcher may kill all PEs at the first
/// exit, so none exits until all have flushed their output.
const FLUSH: u64 = 1 << 8;
const FLUSHED: u64 = 1 << 9;
const EXIT: u64 = 1 << 10;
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
            while !stop.is_due() {
                let apply =
                    |operation| mapping.atomic(place, Word::Narrow(mapping.layout.exit), operation);
                let word = apply(Atomic::Fetch).unwrap_or(0);
                if word & EXIT != 0 {
                    // The launcher is told, or it would take a status of 0 for a failure.
                    lock(&process.presence)
                        .iter_mut()
                        .for_each(|presence| presence.launcher = None);
                    exit(word as u8 as i32);
                } else if word & (FLUSH | FLUSHED) == FLUSH {
                    flush();
                    _ = apply(Atomic::Or(FLUSHED));
                }
                let mut watched = [PollFd::new(&stop.descriptor, PollFlags::IN)];
                _ = rustix::event::poll(&mut watched, EXIT_TICK.try_into().ok().as_ref());
            }
        })
    }

    /// Makes every PE exit with `status`. It returns only if that fails for the caller.
    pub fn exit_all(&self, status: i32) {
        let (word, start) = (Word::Narrow(self.memory.mapping.layout.exit), Instant::now());
        // A PE that cannot be reached has gone already. The caller's own turn is the last.
        let all = (1..=self.memory.pes()).map(|step| (self.memory.pe() + step) % self.memory.pes());
        let tell_all = |order| all.clone().for_each(|pe| _ = self.memory.atomic(pe, word, order));
        let is_flushing =
            |pe| self.memory.atomic(pe, word, Atomic::Fetch).is_ok_and(|word| word & FLUSHED == 0);
        tell_all(Atomic::CompareSwap(0, FLUSH | u64::from(status as u8)));
        for pe in all.clone() {
            while is_flushing(pe) && start.elapsed() < FLUSH_PATIENCE {
                std::thread::sleep(EXIT_TICK / 8);
            }
        }
        tell_all(Atomic::Or(EXIT));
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
