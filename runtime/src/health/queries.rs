//! The questions that a rank has asked its peers, and what it would answer of its own wait.

use std::collections::HashMap;

use super::notes::{Answer, Probe, Waiting};

/// A wait in which the rank is blocked, with nothing to do until one peer goes on.
#[derive(Clone, Copy)]
pub(super) struct Stuck {
    /// Its serial number.
    pub(super) wait: u64,
    /// It is over as soon as the rank's activity differs from this.
    pub(super) activity: u32,
    pub(super) waiting: Waiting,
    /// The wait that the peer was stuck in, once all that it had sent had come here.
    pub(super) peers_wait: u64,
    /// Its own probe, if that has come back.
    pub(super) returned: Option<Probe>,
}

#[derive(Default)]
pub(super) struct Queries {
    serials: u32,
    /// The questions that are out, and the answers that have not been collected.
    answers: HashMap<u64, Option<Answer>>,
    pub(super) stuck: Option<Stuck>,
    /// The description of the last deadlock that was found.
    pub(super) deadlock: Option<String>,
}

impl Queries {
    pub(super) fn next_serial(&mut self) -> u32 {
        self.serials = self.serials.wrapping_add(1);
        self.serials
    }

    pub(super) fn expect(&mut self, serial: u64) {
        self.answers.insert(serial, None);
    }

    /// Keeps an answer, unless its question has been forgotten.
    pub(super) fn deliver(&mut self, answer: Answer) {
        self.answers.entry(answer.serial).and_modify(|slot| *slot = Some(answer));
    }

    pub(super) fn collect(&mut self, serial: u64) -> Option<Answer> {
        self.answers.get(&serial)?.is_some().then(|| self.answers.remove(&serial))??
    }

    pub(super) fn forget(&mut self, serial: u64) {
        self.answers.remove(&serial);
    }
}
