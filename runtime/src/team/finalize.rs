//! Leaving a job together, with a last check that all ranks have made the same calls.

use std::collections::HashMap;

use bytemuck::Zeroable;
use scoll::{Call, Error, Signature};

use super::Team;
use crate::Result;
use crate::sync::lock;

/// The teams of one rank among which a disagreement is looked for.
const TEAMS_COMPARED: usize = 128;

impl Team {
    /// Returns once all ranks have called it on the team that [`init`](crate::init) gave them.
    ///
    /// Dropping that team waits for nobody. This does, and so can give as an error what no other
    /// call may notice: that ranks disagreed, on any team, on a call in which they only sent.
    pub fn finalize(self) -> Result<()> {
        self.meet_to_finalize()
    }

    /// Does all that [`finalize`](Self::finalize) does but drop the team, for a binding that has
    /// last calls of its own to make.
    pub fn meet_to_finalize(&self) -> Result<()> {
        if self.inner().spec().id != 0 {
            return Err(
                Error::Invalid("only the team of all ranks is finalized: drop any other").into()
            );
        }
        let journals = &self.process().endpoint.monitor.journals;
        let mut balance = [lock(journals).balance()];
        let mut own = Vec::from_iter(lock(journals).digests().take(TEAMS_COMPARED));
        let world = self.journal().all();
        self.run(Call::finalize(&mut balance))?;
        if balance == [0] {
            // Between groups the digests leave out the roots.
            self.process().endpoint.serve();
            return Ok(self.process().endpoint.health().check_strays()?);
        }

        own.resize(TEAMS_COMPARED, own[0]);
        let mut all = vec![[0; 2]; TEAMS_COMPARED * self.size()];
        self.allgather_into(&own, &mut all)?;
        let mut firsts = HashMap::new();
        let found = all.iter().enumerate().find_map(|(at, &[team, digest])| {
            let (first, expected) = *firsts.entry(team).or_insert((at / TEAMS_COMPARED, digest));
            (digest != expected).then_some((team, [first, at / TEAMS_COMPARED]))
        });
        let (team, ranks) = found.ok_or(Error::Invalid(
            "mismatched calls: ranks disagreed on a team that was freed long ago; all ranks must make the same calls in the same order",
        ))?;
        let own =
            lock(journals).find(team).filter(|_| team != 0).map_or(world, |journal| journal.all());
        let mut calls = [own; 2];
        calls.iter_mut().zip(ranks).try_for_each(|(calls, rank)| self.bcast(calls, rank))?;
        Err(first_difference(team, ranks, calls.each_ref().map(|calls| &calls[..])).into())
    }
}

/// `calls` has those of the two ranks, the newest first.
fn first_difference(team: u64, [rank, peer]: [usize; 2], calls: [&[Signature]; 2]) -> Error {
    let [ours, theirs] =
        calls.map(|calls| calls.iter().copied().filter(|call| *call != Signature::zeroed()));
    let pairs = ours.filter_map(|ours| {
        Some((ours, theirs.clone().find(|theirs| theirs.sequence() == ours.sequence())?))
    });
    let mut unlike =
        pairs.filter(|(ours, theirs)| ours.differs_from(theirs) || !ours.has_trail_of(theirs));
    match unlike.next_back() {
        Some((ours, theirs)) => Error::Mismatch { team, rank, ours, peer, theirs },
        // One has made more calls, so the other's next one was this.
        None => {
            let made = calls.map(|calls| calls[0].sequence());
            let (longer, next) = (usize::from(made[1] > made[0]), made[0].min(made[1]) + 1);
            let mut both = [Signature::FINALIZE.with_sequence(next); 2];
            both[longer] = *calls[longer]
                .iter()
                .find(|call| call.sequence() == next)
                .unwrap_or(&calls[longer][0]);
            Error::Mismatch { team, rank, ours: both[0], peer, theirs: both[1] }
        }
    }
}
