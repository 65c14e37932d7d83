//! Answers other ranks' questions, and passes on their probes for a deadlock.

use std::sync::atomic::Ordering::Relaxed;

use bytemuck::Zeroable;

use super::Health;
use super::journal::Page;
use super::notes::{Answer, Kind, Note, Probe, Question};
use super::queries::Stuck;
use crate::sync::lock;

impl Health<'_> {
    fn stuck(&self) -> Option<Stuck> {
        lock(&self.queries).stuck.filter(|stuck| stuck.activity == self.peers.activity())
    }

    /// Acts on a note from another rank.
    pub(crate) fn take_note(&self, note: &Note) {
        if let Some(Question { serial, team, sequence }) = Question::from_note(note) {
            let page =
                lock(&self.journals).find(team).map(|journal| journal.page(Some(sequence as u32)));
            let wait = self.stuck().map_or(0, |stuck| stuck.wait);
            let answer = Answer { serial, wait, page: page.unwrap_or(Page::zeroed()) };
            self.peers.tell(note.from, Answer::KIND, bytemuck::bytes_of(&answer));
        } else if let Some(answer) = Answer::from_note(note) {
            lock(&self.queries).deliver(answer);
        } else if let Some(probe) = Probe::from_note(note) {
            self.take_probe(probe);
        } else {
            self.failures.take_note(note);
        }
    }

    fn take_probe(&self, probe: Probe) {
        match self.stuck().filter(|stuck| stuck.wait == probe.wait) {
            Some(stuck) if stuck.wait == probe.origin => {
                let own = &mut lock(&self.queries).stuck;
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
        self.peers.mention(stuck.waiting.peer as usize, Probe::KIND, bytemuck::bytes_of(&probe));
    }

    /// Whether no other thread can make a call for this rank while one waits.
    pub(super) fn is_single_threaded(&self) -> bool {
        self.settings.is_single_threaded
            || crate::sync::thread_count() == Some(self.lone_threads.load(Relaxed))
    }
}
