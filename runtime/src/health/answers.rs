//! Answers other ranks' questions, and passes on their probes for a deadlock.

use std::collections::HashMap;
use std::sync::atomic::Ordering::Relaxed;

use bytemuck::Zeroable;

use super::Station;
use super::journal::Page;
use super::notes::{Answer, Kind, Probe, Question, Waiting};
use crate::messages::MORSEL;
use crate::sync::lock;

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
pub(super) struct Desk {
    serials: u32,
    /// The questions that are out, and the answers that have not been collected.
    answers: HashMap<u64, Option<Answer>>,
    pub(super) stuck: Option<Stuck>,
    /// The description of the last deadlock that was found.
    pub(super) deadlock: Option<String>,
}

impl Desk {
    pub(super) fn collect(&mut self, serial: u64) -> Option<Answer> {
        self.answers.get(&serial)?.is_some().then(|| self.answers.remove(&serial))??
    }

    pub(super) fn forget(&mut self, serial: u64) {
        self.answers.remove(&serial);
    }
}

impl Station {
    /// Not zero, and unlike any other in the job. The higher rank has the higher ones.
    pub(super) fn serial(&self) -> u64 {
        let mut desk = lock(&self.desk);
        desk.serials = desk.serials.wrapping_add(1);
        (self.address as u64 + 1) << 32 | u64::from(desk.serials)
    }

    /// Asks for a page of a peer's journal. The answer is to be collected or forgotten.
    pub(super) fn ask(&self, peer: usize, team: u64, sequence: u32) -> u64 {
        let question = Question { serial: self.serial(), team, sequence: sequence.into() };
        lock(&self.desk).answers.insert(question.serial, None);
        self.messages.tell(peer, Question::KIND, bytemuck::bytes_of(&question));
        question.serial
    }

    fn stuck(&self) -> Option<Stuck> {
        lock(&self.desk).stuck.filter(|stuck| stuck.activity == self.node.bell.activity())
    }

    /// Takes in all that has come, wanted or not, and acts on the notes.
    pub(crate) fn serve(&self) {
        self.serve_up_to(usize::MAX);
    }

    /// The same for a rank that will soon look again, and may have a receive for the rest by then.
    pub(crate) fn serve_briefly(&self) {
        self.serve_up_to(MORSEL);
    }

    fn serve_up_to(&self, bytes: usize) {
        let first = self.messages.take_in(bytes);
        for note in std::iter::successors(first, |_| self.messages.next_note()) {
            if let Some(Question { serial, team, sequence }) = Question::from_note(&note) {
                let page = lock(&self.journals)
                    .find(team)
                    .map(|journal| journal.page(Some(sequence as u32)));
                let wait = self.stuck().map_or(0, |stuck| stuck.wait);
                let answer = Answer { serial, wait, page: page.unwrap_or(Page::zeroed()) };
                self.messages.tell(note.from, Answer::KIND, bytemuck::bytes_of(&answer));
            } else if let Some(answer) = Answer::from_note(&note) {
                lock(&self.desk)
                    .answers
                    .entry(answer.serial)
                    .and_modify(|slot| *slot = Some(answer));
            } else if let Some(probe) = Probe::from_note(&note) {
                self.take_probe(probe);
            } else {
                self.fates.take_note(&note);
            }
        }
    }

    fn take_probe(&self, probe: Probe) {
        match self.stuck().filter(|stuck| stuck.wait == probe.wait) {
            Some(stuck) if stuck.wait == probe.origin => {
                let own = &mut lock(&self.desk).stuck;
                own.iter_mut()
                    .filter(|own| own.wait == stuck.wait)
                    .for_each(|own| own.returned = Some(probe));
            }
            // Only the probe of a circle's highest rank goes all the way round.
            Some(stuck) if stuck.wait < probe.origin && (probe.hops as usize) < self.size => {
                self.pass_probe(stuck, probe)
            }
            _ => {}
        }
    }

    /// Sends a probe on to the peer that this rank waits for, if that is stuck too.
    pub(super) fn pass_probe(&self, stuck: Stuck, mut probe: Probe) {
        if stuck.peers_wait == 0 {
            return;
        }
        if let Some(hop) = probe.first_hops.get_mut(probe.hops as usize) {
            *hop = stuck.waiting;
        }
        probe.digest = stuck.waiting.call.digest(probe.digest ^ stuck.wait);
        (probe.wait, probe.hops) = (stuck.peers_wait, probe.hops + 1);
        probe.is_doubtful |= u32::from(!self.is_single_threaded());
        self.messages.mention(stuck.waiting.peer as usize, Probe::KIND, bytemuck::bytes_of(&probe));
    }

    /// Whether no other thread can make a call for this rank while one waits.
    pub(super) fn is_single_threaded(&self) -> bool {
        self.settings.is_single_threaded
            || crate::sync::thread_count() == Some(self.lone_threads.load(Relaxed))
    }
}
